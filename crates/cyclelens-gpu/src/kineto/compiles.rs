//! Finds the compiles of `torch.compile` and of Triton among the host's events.
//!
//! Dynamo numbers a compile as `3/1`: the second one of the fourth function that it has met. The
//! number is in an annotation inside the compile, and in the name of the region that runs after it.

use cyclelens_model::timeline::{Compile, CompileEvent, HostLog};
use cyclelens_text::frames::is_library;

use super::events::{Events, Span};
use super::names::Name;

const REGION: &str = "Torch-Compiled Region";
/// The compiled code is entered within this many events after its compile.
const NEARBY: usize = 4096;

pub(super) struct Found(Vec<CompileEvent>);

#[derive(PartialEq)]
enum Kind {
    Forward,
    Backward,
    Triton,
}

impl Found {
    pub(super) fn of(events: &Events) -> Found {
        let kinds = Vec::from_iter(events.names.iter().map(kind));
        let mut found: Vec<CompileEvent> = Vec::new();
        for (thread, spans) in events.threads.iter().enumerate() {
            let mut reached = i64::MIN;
            for (index, span) in spans.iter().enumerate() {
                let Some(kind) = kinds[span.name as usize].as_ref() else { continue };
                if span.during.start >= reached {
                    reached = span.during.end;
                    found.push(describe(events, thread, kind, &spans[index..]));
                }
            }
        }
        found.sort_by_key(|compile| compile.during.order());
        Found(found)
    }

    pub(super) fn add_to(&self, log: &mut HostLog) {
        self.0.iter().for_each(|compile| log.add_compile(compile.clone()));
    }

    /// Many functions are called `forward`, so only Dynamo's numbers tell a recompile.
    pub(super) fn mark_recompiles(&self, compiles: &mut [Compile]) {
        for (compile, event) in compiles.iter_mut().zip(&self.0) {
            compile.is_recompile = event.has_run_before;
        }
    }
}

/// Whether this is other work of the compiler's, such as the tuning of a kernel. A compile itself
/// goes by its function's name, and not by that of its event.
pub(super) fn is_compiling(name: &Name) -> bool {
    kind(name).is_none() && name.text().ends_with("(dynamo_timed)")
}

fn kind(name: &Name) -> Option<Kind> {
    match (name, name.text()) {
        (Name::Function(frame), "compile") => {
            frame.file.ends_with("triton/compiler/compiler.py").then_some(Kind::Triton)
        }
        (Name::Op(_) | Name::Annotation(_), text) => match text.trim_end_matches(" (dynamo_timed)")
        {
            "entire_frame_compile"
            | "_compile.compile_inner"
            | "_compile.<locals>.compile_inner" => Some(Kind::Forward),
            "entire_backward_compile" | "backward._backward_impl" => Some(Kind::Backward),
            _ => None,
        },
        _ => None,
    }
}

/// `spans` start with the compile's own.
fn describe(events: &Events, thread: usize, kind: &Kind, spans: &[Span]) -> CompileEvent {
    let during = spans[0].during;
    let text = |span: &Span| events.names[span.name].text();
    let (inside, after) = spans.split_at(spans.partition_point(|it| it.during.start < during.end));
    let after = &after[..after.len().min(NEARBY)];
    let is_next = |span: &Span| {
        text(span).starts_with(REGION) || self::kind(&events.names[span.name]).is_some()
    };
    let region = after.iter().position(is_next).map(|at| &after[at..]);
    let region = region.filter(|it| *kind == Kind::Forward && text(&it[0]).starts_with(REGION));
    let stated = inside.iter().find_map(|span| Some(text(span).split_once("compile_id=")?.1));
    let entered = region.and_then(|it| Some(text(&it[0]).split_once(": ")?.1));
    let function = region.filter(|_| stated.is_none() || stated == entered).and_then(|spans| {
        let mut within = spans.iter().take_while(|it| it.during.start < spans[0].during.end);
        within.find_map(|span| match &*events.names[span.name] {
            Name::Function(frame) if !is_library(&frame.file) => Some(&*frame.function),
            _ => None,
        })
    });
    let attempt = stated.or(entered).and_then(|id| {
        let (_, count) = id.rsplit_once('/')?;
        count.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u32>().ok()
    });
    let name = match kind {
        Kind::Forward => function.unwrap_or_default(),
        Kind::Backward => "backward",
        Kind::Triton => "triton.compile",
    };
    CompileEvent {
        thread,
        during,
        name: name.to_owned(),
        has_run_before: attempt > Some(0),
        ..CompileEvent::default()
    }
}
