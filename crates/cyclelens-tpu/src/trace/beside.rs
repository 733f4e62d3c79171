//! Walks the lines of a TPU's programs and asynchronous ops beside its line of ops.

use std::io;
use std::path::Path;

use cyclelens_model::timeline::{Interval, Work};
use rustc_hash::FxHashMap;

use super::plane::{Cursor, Event, Plane, Stat, program_of};
use super::steps::PROGRAMS_LINE;
use super::usage::{ASYNC_LINE, Program, Recorder, Task};

pub(super) struct Beside<'a> {
    plane: &'a Plane,
    lines: Vec<Line<'a>>,
    /// The id of `device_duration_ps`.
    stated: Option<i64>,
    /// What each kind of event is, once one has been seen. Most are neither of the two.
    kinds: FxHashMap<i64, Option<Listed<'a>>>,
    /// How often each program has run.
    pub(super) runs: FxHashMap<Program<'a>, u64>,
}

struct Line<'a> {
    is_async: bool,
    cursor: Cursor,
    /// An event that was read and is not due yet, with its length by the device's clock.
    ahead: Option<(Listed<'a>, Interval, Option<i64>)>,
}

#[derive(Clone, Copy)]
enum Listed<'a> {
    Run(Program<'a>),
    Collective,
}

impl<'a> Beside<'a> {
    pub(super) fn new(plane: &'a Plane, path: &Path) -> io::Result<Beside<'a>> {
        let mut lines = Vec::new();
        for line in plane.lines.iter().filter(|it| [PROGRAMS_LINE, ASYNC_LINE].contains(&&*it.name))
        {
            let is_async = line.name == ASYNC_LINE;
            lines.push(Line { is_async, cursor: line.cursor(path)?, ahead: None });
        }
        let (stated, (kinds, runs)) = (plane.id_of("device_duration_ps"), Default::default());
        Ok(Beside { plane, lines, stated, kinds, runs })
    }

    /// Tells the recorder of all that comes before an op that starts at `time`.
    #[inline]
    pub(super) fn catch_up(&mut self, time: i64, recorder: &mut Recorder) -> io::Result<()> {
        for line in &mut self.lines {
            loop {
                match line.ahead {
                    Some((_, during, _)) if during.start + i64::from(line.is_async) > time => break,
                    Some((Listed::Run(program), during, stated)) => {
                        *self.runs.entry(program).or_default() += 1;
                        recorder.tpu_run(program, during, stated);
                    }
                    Some((Listed::Collective, during, _)) => recorder.tpu_async(during),
                    None => {}
                }
                line.ahead = None;
                let Some(event) = line.cursor.next()? else { break };
                let listed = self.kinds.entry(event.kind);
                let listed = *listed.or_insert_with(|| identify(self.plane, &event, line.is_async));
                line.ahead = listed.map(|listed| {
                    let stated = event.stat(self.stated).and_then(Stat::integer);
                    (listed, event.during(), stated.filter(|&time| time >= 0))
                });
            }
        }
        Ok(())
    }
}

fn identify<'a>(plane: &'a Plane, event: &Event, is_async: bool) -> Option<Listed<'a>> {
    if !is_async {
        return program_of(plane.kind_name(event.kind)).map(Listed::Run);
    }
    let category = plane.text(plane.stat_of(event, "hlo_category"));
    let task = Task::of_op(plane.op_name(event.kind), category.as_deref());
    (task.work() == Work::Collective).then_some(Listed::Collective)
}
