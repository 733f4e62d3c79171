//! Puts together the timeline of the devices that worked, from any number of hosts.

use std::collections::{BTreeMap, BTreeSet};

use cyclelens_model::timeline::{Call, StepTimes};
use cyclelens_model::{Kernel, Steps, Timeline};
use cyclelens_text::file_name;
use cyclelens_text::frames::is_library;

use super::compiles::Callers;
use super::functions::Functions;
use super::step_ends::Timing;
use super::totals::Totals;
use super::usage::Usage;

/// What the timeline needs of a trace's totals.
pub(super) struct Parts {
    devices: Vec<Usage>,
    callers: Callers,
    functions: Functions,
    /// The paths of the user's files that ops are in, by their last names and their functions.
    paths: BTreeMap<(String, String), BTreeSet<String>>,
}

impl Parts {
    pub(super) fn take(totals: &mut Totals) -> Parts {
        let devices = totals.devices.iter_mut().map(|device| std::mem::take(&mut device.usage));
        let devices = Vec::from_iter(devices);
        let has_compiles = devices.iter().any(|it| it.host.compiles.iter().flatten().count() > 0);
        let frames = totals.ops.values().flat_map(|op| &op.stack);
        let named = frames.filter(|frame| !frame.function.is_empty());
        let functions = BTreeSet::from_iter(named.map(|frame| (&frame.file, &frame.function)));
        let mut paths: BTreeMap<_, BTreeSet<String>> = BTreeMap::new();
        for (file, function) in functions.into_iter().filter(|(file, _)| !is_library(file)) {
            let own = function.rsplit('.').next().unwrap_or_default();
            let key = (file_name(file).to_owned(), own.to_owned());
            paths.entry(key).or_default().insert(file.clone());
        }
        let functions = Functions::of(totals.ops.values());
        for op in totals.ops.values_mut() {
            op.function = functions.number_of(&op.module, op.program);
        }
        let callers = Callers::of(totals.ops.values().filter(|_| has_compiles));
        Parts { devices, callers, functions, paths }
    }

    /// The `overview` lists the devices that worked.
    pub(super) fn into_timeline(mut self, overview: &Kernel, steps: &Steps) -> Option<Timeline> {
        let worked = BTreeSet::from_iter(overview.runs.devices.iter().map(|it| &it.device));
        self.devices.retain(|device| worked.contains(&device.time.name));
        self.devices.sort_by(|a, b| a.time.name.cmp(&b.time.name));
        let times = self.devices.iter_mut().map(|device| std::mem::take(&mut device.time));
        let mut timeline = Timeline::of(times.collect())?;
        timeline.steps = self.steps(steps);
        // Hosts compile the same programs side by side, so the slowest stands for them all.
        let compiling = |device: &&Usage| {
            let compiles = device.host.compiles.as_ref()?;
            Some(compiles.iter().map(|(compile, _)| (compile.time.0 * 1e3) as i128).sum::<i128>())
        };
        let slowest = self.devices.iter().max_by_key(compiling)?;
        timeline.compiles = self.callers.compiles(slowest, steps, &self.functions);
        let peaks = self.devices.iter().filter_map(|device| device.memory);
        timeline.peak_memory = peaks.max_by_key(|peak| peak.used);
        timeline.calls_mut().for_each(|call| self.identify(call));
        Some(timeline)
    }

    /// These are the steps that `diff` counts. They are unknown if only their launches are timed.
    fn steps(&self, counts: &Steps) -> Option<StepTimes> {
        let on_devices = self.mean(|device| device.steps.clone());
        let Some(on_hosts) = self.mean(|device| StepTimes::of_marks(&device.host.steps)) else {
            return on_devices.or_else(|| self.runs(counts));
        };
        // A host that does not wait for its steps marks only how long they take to launch.
        if let Some(own) = on_devices.filter(|it| it.count == on_hosts.count) {
            return Some(if own.median.0 > on_hosts.median.0 { own } else { on_hosts });
        }
        let longer = self.mean(|device| match &device.marked {
            Timing::Longer(times) if times.count == on_hosts.count => Some(times.clone()),
            _ => None,
        });
        let is_unknown = self.devices.iter().any(|it| matches!(it.marked, Timing::Unknown));
        if longer.is_some() || !is_unknown {
            return longer.or(Some(on_hosts));
        }
        // There may be too many runs to list, and yet one for each step.
        let runs = self.runs(counts).filter(|it| it.count == on_hosts.count)?;
        let marks = self.devices.iter().map(|it| &it.host.steps).max_by_key(|it| it.len())?;
        let slowest_step = marks.get(usize::try_from(runs.slowest_step).ok()?)?.number?;
        (runs.median.0 > on_hosts.median.0).then_some(StepTimes {
            slowest_step,
            program: None,
            ..runs
        })
    }

    /// Returns the runs of the repeated program.
    fn runs(&self, counts: &Steps) -> Option<StepTimes> {
        let program = counts.repeated_program()?;
        let named = Vec::from_iter(counts.programs.iter().filter(|it| it.name == program.name));
        let number = named.iter().position(|&it| std::ptr::eq(it, program))?;
        let times = self.mean(|device| {
            let runs = device.runs.get(&program.name)?;
            match named.len() {
                1 => Some(runs.all.clone()),
                _ => runs.of_some(|id| self.functions.number_of(&program.name, id) == number),
            }
        })?;
        // A trace can start or end inside a run. Beyond that, the runs were not told apart.
        (times.count.abs_diff(program.runs) <= 1).then(|| StepTimes {
            count: program.runs,
            program: Some(program.name.clone()),
            ..times
        })
    }

    fn mean(&self, of: impl Fn(&Usage) -> Option<StepTimes>) -> Option<StepTimes> {
        StepTimes::mean(self.devices.iter().filter_map(of).collect())
    }

    /// The Python tracer gives only the last name of a function's file.
    fn identify(&self, call: &mut Call) {
        let Some(place) = call.place.as_mut().filter(|_| !call.is_users) else { return };
        let paths = self.paths.get(&(place.file.clone(), call.name.clone()));
        // The line of a module is its first, which says nothing.
        let paths = paths.filter(|paths| paths.len() == 1 && call.name != "<module>");
        if let Some(path) = paths.and_then(BTreeSet::first) {
            (place.file, call.is_users) = (path.clone(), true);
        }
    }
}
