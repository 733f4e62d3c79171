//! Walks a TPU plane's ops beside its other lines, and gives each launch the events inside it.

use std::io;
use std::path::Path;

use super::inside::Mark;
use super::plane::{Cursor, Event, Plane};

pub(super) const SYNC_LINE: &str = "Tensor Core Sync Flag";

/// The lines that say what happens inside ops.
pub(super) struct Marked<'a> {
    plane: &'a Plane,
    lines: Vec<Line<'a>>,
    /// The ids of `instrumentation_id`, `instruction_ordinal` and `bundle_number`.
    stats: [Option<i64>; 3],
    marks: Vec<(i64, i64, Mark<'a>)>,
}

struct Line<'a> {
    role: Role,
    cursor: Cursor,
    /// An event that was read, and belongs to a later op.
    ahead: Option<(i64, i64, Option<Mark<'a>>)>,
}

#[derive(Clone, Copy)]
enum Role {
    Markers,
    Scopes,
    Lane,
    Waits,
}

impl<'a> Marked<'a> {
    /// Without `has_code`, only waits are of use.
    pub(super) fn new(plane: &'a Plane, path: &Path, has_code: bool) -> io::Result<Marked<'a>> {
        let mut lines = Vec::new();
        for line in &plane.lines {
            let role = match line.name.as_str() {
                SYNC_LINE => Role::Waits,
                _ if !has_code => continue,
                "Tensor Core" => Role::Markers,
                "XLA TraceMe" => Role::Scopes,
                name if name.ends_with(" Instructions") => Role::Lane,
                _ => continue,
            };
            lines.push(Line { role, cursor: line.cursor(path)?, ahead: None });
        }
        let stats = ["instrumentation_id", "instruction_ordinal", "bundle_number"]
            .map(|name| plane.id_of(name));
        Ok(Marked { plane, lines, stats, marks: Vec::new() })
    }

    /// The events that start from `start` and before `end`, in order. Calls must go forward in time.
    pub(super) fn within(&mut self, start: i64, end: i64) -> io::Result<&[(i64, i64, Mark<'a>)]> {
        self.marks.clear();
        for line in &mut self.lines {
            loop {
                let next = match line.ahead.take() {
                    Some(ahead) => ahead,
                    None => match line.cursor.next()? {
                        Some(event) => (
                            event.start,
                            event.end(),
                            mark(self.plane, self.stats, line.role, &event),
                        ),
                        None => break,
                    },
                };
                match next {
                    (from, ..) if from >= end => {
                        line.ahead = Some(next);
                        break;
                    }
                    (from, to, Some(mark)) if from >= start => {
                        self.marks.push((from, to.min(end), mark))
                    }
                    _ => {}
                }
            }
        }
        self.marks.sort_by_key(|&(start, ..)| start);
        Ok(&self.marks)
    }
}

fn mark<'a>(
    plane: &'a Plane,
    [id, ordinal, bundle]: [Option<i64>; 3],
    role: Role,
    event: &Event,
) -> Option<Mark<'a>> {
    let number = |stat: Option<i64>, name: &str| {
        let shared = || plane.find(&plane.kinds.get(&event.kind)?.stats, name);
        event.stat(stat).or_else(shared)?.integer()
    };
    match role {
        Role::Markers => number(id, "instrumentation_id").map(Mark::Marker),
        Role::Scopes => Some(Mark::Scope(plane.kind_name(event.kind))),
        Role::Lane => Some(Mark::Lane(
            number(ordinal, "instruction_ordinal"),
            number(bundle, "bundle_number"),
        )),
        Role::Waits => plane.kind_name(event.kind).starts_with("SyncWait").then_some(Mark::Wait),
    }
}
