//! Counts a trace's marked steps and the runs of its programs, by which two traces are compared.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use cyclelens_machine::Picoseconds;
use cyclelens_model::{ProgramRuns, Steps};

use super::mean::Mean;
use super::plane::Plane;
use super::totals::{Family, Totals};

/// `jax.profiler.StepTraceAnnotation` gives its event on the host this stat.
const STEP_STAT: &str = "step_num";
/// A device's own line of steps.
pub(super) const STEPS_LINE: &str = "Steps";
/// A TPU's line of programs, whose events are named `module(program id)`.
pub(super) const PROGRAMS_LINE: &str = "XLA Modules";

#[derive(Clone, Copy)]
pub(super) struct MarkedSteps {
    pub(super) count: u64,
    /// When the first began, in picoseconds.
    pub(super) start: i64,
}

impl MarkedSteps {
    /// A device has a line for its steps. On a host, they are among the other events of a thread.
    pub(super) fn in_plane(plane: &Plane, path: &Path) -> io::Result<Option<MarkedSteps>> {
        let stat = plane.id_of(STEP_STAT).filter(|_| plane.name.starts_with("/host:"));
        let mut lines = Vec::new();
        for line in plane.lines.iter().filter(|line| stat.is_some() || line.name == STEPS_LINE) {
            let (mut cursor, mut steps) = (line.cursor(path)?, Vec::new());
            while let Some(event) = cursor.next()? {
                let is_step = line.name == STEPS_LINE || event.stat(stat).is_some();
                steps.extend(is_step.then(|| (event.start, event.end())));
            }
            lines.push(steps);
        }
        Ok(MarkedSteps::of(lines))
    }

    /// Takes the starts and ends of each line's steps. A step inside another is part of that, and
    /// several lines, such as a loader's thread and the main one, mark the same steps.
    pub(super) fn of(lines: impl IntoIterator<Item = Vec<(i64, i64)>>) -> Option<MarkedSteps> {
        let of_line = |mut steps: Vec<(i64, i64)>| {
            steps.sort_by_key(|&(start, end)| (start, -end));
            steps.dedup_by(|inner, outer| inner.1 <= outer.1);
            Some(MarkedSteps { count: steps.len() as u64, start: steps.first()?.0 })
        };
        lines.into_iter().filter_map(of_line).max_by_key(|steps| steps.count)
    }
}

/// Splits `jit_step(12)` into the program's name and its id.
pub(super) fn program_of(name: &str) -> Option<(&str, u64)> {
    let (name, id) = name.strip_suffix(')')?.rsplit_once('(')?;
    Some((name, id.parse().or_else(|_| id.parse().map(i64::cast_unsigned)).ok()?))
}

/// A function that was compiled several times is one program here.
pub(super) fn of(totals: &Totals, family: Family, mean: &Mean, eager: &BTreeSet<String>) -> Steps {
    let mut times: BTreeMap<&str, i128> = BTreeMap::new();
    // Where a trace does not list a program's runs, each op outside its loops and branches ran once
    // in each. A GPU's kernels can make an op seem to run more often, and never less.
    let mut least_runs: BTreeMap<(&str, u64, usize), u64> = BTreeMap::new();
    for ((of, ..), op) in &totals.ops {
        if *of != family || op.module.is_empty() {
            continue;
        }
        *times.entry(&op.module).or_default() += op.all_runs().own_time;
        let outermost = op.runs.iter().filter(|(_, runs)| !op.is_nested && runs.outer_time != 0);
        for &(device, runs) in outermost {
            let least = least_runs.entry((&op.module, op.program, device)).or_insert(runs.count);
            *least = runs.count.min(*least);
        }
    }
    let listed = totals.program_runs.iter();
    least_runs.extend(listed.map(|((name, id, device), &runs)| ((&**name, *id, *device), runs)));
    let mut on_devices: BTreeMap<&str, BTreeMap<usize, u64>> = BTreeMap::new();
    for ((name, _, device), runs) in least_runs {
        *on_devices.entry(name).or_default().entry(device).or_default() += runs;
    }
    let programs = times.into_iter().filter_map(|(name, time)| {
        Some(ProgramRuns {
            name: name.to_owned(),
            runs: *on_devices.get(name)?.values().max()?,
            time: Picoseconds(time as f64 / mean.count(family)).into(),
            is_eager: eager.contains(name),
        })
    });
    Steps {
        marked: totals.steps_on_hosts.or(totals.steps_on_devices),
        programs: programs.collect(),
    }
}
