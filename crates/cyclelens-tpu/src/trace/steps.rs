//! Counts a trace's marked steps and the runs of its programs, by which two traces are compared.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use cyclelens_machine::Picoseconds;
use cyclelens_model::timeline::Step;
use cyclelens_model::{ProgramRuns, Steps};

use super::host::STEP;
use super::mean::Mean;
use super::plane::{Plane, Stat};
use super::totals::{Family, Totals};

/// A device's own line of steps.
pub(super) const STEPS_LINE: &str = "Steps";
/// A TPU's line of programs, whose events are named `module(program id)`.
pub(super) const PROGRAMS_LINE: &str = "XLA Modules";

/// Returns the steps on a device's own line of steps.
pub(super) fn on_device(plane: &Plane, path: &Path) -> io::Result<Vec<Step>> {
    let mut most = Vec::new();
    for line in plane.lines.iter().filter(|line| line.name == STEPS_LINE) {
        let (mut cursor, mut steps) = (line.cursor(path)?, Vec::new());
        while let Some(event) = cursor.next()? {
            let number = plane.stat_of(&event, STEP).and_then(Stat::integer).or_else(|| {
                let name = plane.text(plane.stat_of(&event, "step_name"));
                number_in(name.as_deref().unwrap_or(plane.kind_name(event.kind)))
            });
            steps.push(Step { during: event.during(), number });
        }
        most = std::cmp::max_by_key(most, Step::outermost(steps), Vec::len);
    }
    Ok(most)
}

/// A step on a device's line is named `503` or `train 503`.
pub(super) fn number_in(name: &str) -> Option<i64> {
    name.rsplit(' ').next()?.parse().ok()
}

/// A trace that marks no step tells nothing of their number.
pub(super) fn count(steps: &[Step]) -> Option<u64> {
    Some(steps.len() as u64).filter(|&count| count > 0)
}

/// A function that was compiled several times is one program here. Functions that share a name
/// are listed in the order of their numbers.
pub(super) fn of(totals: &Totals, family: Family, mean: &Mean, eager: &BTreeSet<String>) -> Steps {
    let mut times: BTreeMap<(&str, usize), i128> = BTreeMap::new();
    let mut numbers: BTreeMap<(&str, u64), usize> = BTreeMap::new();
    // Where a trace does not list a program's runs, each op outside its loops and branches ran once
    // in each. A GPU's kernels can make an op seem to run more often, and never less.
    let mut least_runs: BTreeMap<(&str, u64, usize), u64> = BTreeMap::new();
    for ((of, ..), op) in &totals.ops {
        if *of != family || op.module.is_empty() {
            continue;
        }
        // JAX's own function is the same one on whichever line it is called.
        let number = if eager.contains(&op.module) { 0 } else { op.function };
        numbers.insert((&op.module, op.program), number);
        *times.entry((&op.module, number)).or_default() += op.all_runs().own_time;
        let outermost = op.runs.iter().filter(|(_, runs)| !op.is_nested && runs.outer_time != 0);
        for &(device, runs) in outermost {
            let least = least_runs.entry((&op.module, op.program, device)).or_insert(runs.count);
            *least = runs.count.min(*least);
        }
    }
    let listed = totals.program_runs.iter();
    least_runs.extend(listed.map(|((name, id, device), &runs)| ((&**name, *id, *device), runs)));
    let mut on_devices: BTreeMap<(&str, usize), BTreeMap<usize, u64>> = BTreeMap::new();
    for ((name, id, device), runs) in least_runs {
        let number = numbers.get(&(name, id)).copied().unwrap_or(0);
        *on_devices.entry((name, number)).or_default().entry(device).or_default() += runs;
    }
    let programs = times.into_iter().filter_map(|(function @ (name, _), time)| {
        Some(ProgramRuns {
            name: name.to_owned(),
            runs: *on_devices.get(&function)?.values().max()?,
            time: Picoseconds(time as f64 / mean.count(family)).into(),
            is_eager: eager.contains(name),
        })
    });
    Steps {
        marked: totals.steps_on_hosts.or(totals.steps_on_devices),
        programs: programs.collect(),
    }
}
