//! When one process's devices worked, what its host did in their gaps, and how long its steps took.

use std::collections::BTreeMap;

use cyclelens_model::Place;
use cyclelens_model::timeline::{
    Call, Cause, Compile, DeviceUse, Host, HostLog, Interval, Step, StepTimes, Work,
};
use cyclelens_text::frames::is_library;

use super::calls::Launched;
use super::category::is_exchange;
use super::compiles::{self, Found};
use super::events::{Events, Shape, Span};
use super::names::{DATA_LOADER, Name};

/// In picoseconds. Code that launches a kernel this often does little but launch them.
const DISPATCH_INTERVAL: i64 = 200_000_000;

/// A call's key is its name together with its place in this list.
const CAUSES: [Cause; 7] = {
    use Cause::*;
    [Other, Dispatch, Sync, Transfer, Wait, Input, Compile]
};

/// The ops that wait for a value from the device.
const READS: [&str; 5] =
    ["aten::item", "aten::_local_scalar_dense", "aten::is_nonzero", "aten::nonzero", "aten::equal"];
/// The ops that may copy between the host and a device.
const COPIES: [&str; 3] = ["aten::to", "aten::_to_copy", "aten::copy_"];
const WAITS: [&str; 7] = ["sleep", "acquire", "poll", "select", "recv", "recv_into", "waitpid"];

/// The launches of each thread in order, each with what it makes of the call around it.
type Launches = BTreeMap<u32, Vec<(i64, Cause)>>;

pub(super) struct Process<'a> {
    events: &'a Events,
    launched: &'a [Launched<'a>],
    host: Host,
    compiles: Found,
}

impl<'a> Process<'a> {
    pub(super) fn of(events: &'a Events, launched: &'a [Launched<'a>]) -> Process<'a> {
        let (mut log, mut launches) = (HostLog::default(), Launches::new());
        for (run, at) in launched.iter().filter_map(|it| Some((it.run, it.at?))) {
            log.add_dispatch(at.thread as usize, at.time);
            let cause = cause_of_launch(&events.shapes[run.shape]);
            launches.entry(at.thread).or_default().push((at.time, cause));
        }
        for launches in launches.values_mut() {
            launches.sort_unstable();
            launches.dedup();
        }
        let named = Vec::from_iter(events.names.iter().map(cause_of_name));
        let index = |cause| CAUSES.iter().take_while(|it| **it != cause).count() as u64;
        for (thread, spans) in events.threads.iter().enumerate() {
            let launches = launches.get(&(thread as u32)).map_or(&[][..], Vec::as_slice);
            for span in spans {
                let cause = named[span.name as usize]
                    .unwrap_or_else(|| cause_by_launches(&events.names[span.name], span, launches));
                log.add(
                    thread,
                    span.during,
                    u64::from(span.name) * CAUSES.len() as u64 + index(cause),
                );
            }
        }
        let compiles = Found::of(events);
        compiles.add_to(&mut log);
        let host = log.finish(|key| {
            let count = CAUSES.len() as u64;
            call(&events.names[(key / count) as u32], CAUSES[(key % count) as usize])
        });
        Process { events, launched, host, compiles }
    }

    pub(super) fn device(&self, device: i64, name: String) -> DeviceUse {
        let kinds = Vec::from_iter(self.events.shapes.iter().map(|shape| match shape.is_copy {
            true => Work::Copy,
            false if is_exchange(&shape.name) => Work::Collective,
            false => Work::Compute,
        }));
        let runs = self.launched.iter().map(|it| it.run).filter(|run| run.device == device);
        let ops = runs.filter_map(|run| Some((run.during()?, kinds[run.shape as usize])));
        let mut used = DeviceUse::of(name, ops.collect());
        // Kineto has put the device's times on the host's clock.
        self.host.explain(&mut used, 0);
        used
    }

    /// They are unknown in a trace of the devices alone.
    pub(super) fn compiles(&self) -> Option<Vec<Compile>> {
        let mut compiles = self.host.compiles(&self.events.steps);
        self.compiles.mark_recompiles(&mut compiles);
        (!self.events.ops.is_empty() || !compiles.is_empty()).then_some(compiles)
    }

    /// The host may run far ahead of the devices. So a step lasts until its own kernels have ended
    /// too, and the next one counts from then.
    pub(super) fn steps(&self, devices: &[i64]) -> Option<StepTimes> {
        let marks = marked_steps(self.events, self.launched);
        // The first entry is for the kernels that were launched before any step.
        let mut ends = vec![i64::MIN; marks.len() + 1];
        for it in self.launched.iter().filter(|it| devices.contains(&it.run.device)) {
            let Some((time, during)) = it.time().zip(it.run.during()) else { continue };
            let begun = marks.partition_point(|step| step.during.start <= time);
            if begun == 0 || time <= marks[begun - 1].during.end {
                ends[begun] = ends[begun].max(during.end);
            }
        }
        let mut reached = ends[0];
        let steps = marks.iter().zip(&ends[1..]).map(|(mark, &end)| {
            let start = mark.during.start.max(reached);
            reached = mark.during.end.max(end).max(start);
            Step { during: Interval { start, end: reached }, ..*mark }
        });
        StepTimes::of_marks(&Vec::from_iter(steps))
    }
}

/// The profiler can stop in a step that has launched nothing yet, which does not count.
fn marked_steps<'a>(events: &'a Events, launched: &[Launched]) -> &'a [Step] {
    let last = launched.iter().filter_map(Launched::time).max().unwrap_or(i64::MAX);
    &events.steps[..events.steps.partition_point(|step| step.during.start <= last)]
}

fn cause_of_launch(shape: &Shape) -> Cause {
    match shape.is_copy {
        true if shape.name.contains("HtoD") => Cause::Transfer,
        true if shape.name.contains("DtoH") => Cause::Sync,
        _ => Cause::Dispatch,
    }
}

fn cause_of_name(name: &Name) -> Option<Cause> {
    let is_in = |file: &str| matches!(name, Name::Function(it) if it.file.ends_with(file));
    let text = name.text();
    Some(match name {
        _ if compiles::is_compiling(name) => Cause::Compile,
        _ if text.starts_with(DATA_LOADER) || is_in("torch/utils/data/dataloader.py") => {
            Cause::Input
        }
        Name::Op(_) if READS.contains(&text) => Cause::Sync,
        Name::Runtime(_) if text.ends_with("Synchronize") => Cause::Sync,
        Name::Runtime(_) if text.contains("Launch") => Cause::Dispatch,
        Name::Builtin(_) if WAITS.contains(&text) => Cause::Wait,
        _ => return None,
    })
}

/// The same op may run on the host, launch a kernel or copy in either direction.
fn cause_by_launches(name: &Name, span: &Span, launches: &[(i64, Cause)]) -> Cause {
    let [first, end] =
        [span.during.start, span.during.end].map(|at| launches.partition_point(|it| it.0 < at));
    let may_copy = matches!(name, Name::Runtime(_)) || COPIES.contains(&name.text());
    match launches[first..end] {
        [] => Cause::Other,
        [(_, cause @ (Cause::Transfer | Cause::Sync)), ..] if may_copy => cause,
        ref inside if span.during.length() / inside.len() as i64 <= DISPATCH_INTERVAL => {
            Cause::Dispatch
        }
        _ => Cause::Other,
    }
}

fn call(name: &Name, cause: Cause) -> Call {
    let place = if let Name::Function(frame) = name {
        Some(Place { file: frame.file.clone(), line: frame.line })
    } else {
        None
    };
    Call {
        name: if cause == Cause::Input { "DataLoader" } else { name.text() }.to_owned(),
        is_users: place.as_ref().is_some_and(|place| !is_library(&place.file)),
        place,
        cause,
    }
}
