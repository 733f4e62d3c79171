//! Gathers the traces of a run's ranks, one file at a time, and takes the mean of their devices.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use cyclelens_machine::Microseconds;
use cyclelens_model::timeline::{Compile, DeviceUse, LeftOut, PeakMemory, StepTimes};
use cyclelens_model::{Steps, Timeline, format};
use serde::Deserialize;

use super::calls::{Calls, Count, Key, Launched};
use super::card::Card;
use super::events::Trace;
use super::host::Process;
use super::kernels::{self, OnDevices};
use crate::{Error, Profile};

/// Which process of a distributed program a trace is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct Rank {
    pub rank: u32,
    pub world_size: u32,
}

#[derive(Default)]
pub struct PyTorchRun {
    /// The name of the only device, or the only rank, to take.
    wanted: Option<String>,
    known_devices: Vec<String>,
    /// The numbers of the steps that the first trace has marked.
    window: Option<Vec<Option<i64>>>,
    calls: BTreeMap<Key, OnDevices>,
    devices: Vec<Device>,
    hosts: Vec<OnHost>,
    /// The runs that have a length and no start.
    undated: u64,
    /// The runs that were launched before the profiler started.
    early: u64,
}

struct Device {
    sum: Count,
    /// It ran a kernel, and not only copies.
    computes: bool,
    used: DeviceUse,
    peak: Option<PeakMemory>,
}

/// What one process tells.
struct OnHost {
    devices: Vec<String>,
    steps: Option<StepTimes>,
    compiles: Option<Vec<Compile>>,
}

impl Rank {
    /// Looks only at both ends of a trace, which is where PyTorch writes this.
    pub fn of(path: &Path) -> io::Result<Option<Rank>> {
        const END: u64 = 1 << 18;
        let mut file = File::open(path)?;
        for start in [0, file.metadata()?.len().saturating_sub(END)] {
            let mut bytes = Vec::new();
            file.seek(SeekFrom::Start(start))?;
            (&mut file).take(END).read_to_end(&mut bytes)?;
            let text = cyclelens_text::decode(&bytes);
            let after = text.split_once("\"distributedInfo\"").and_then(|it| it.1.split_once(':'));
            if let Some((_, value)) = after {
                return Ok(Rank::deserialize(&mut serde_json::Deserializer::from_str(value)).ok());
            }
        }
        Ok(None)
    }
}

impl PyTorchRun {
    /// With `device`, such as `GPU:1` or `rank3`, the others are left out.
    pub fn new(device: Option<&str>) -> PyTorchRun {
        PyTorchRun { wanted: device.map(str::to_owned), ..PyTorchRun::default() }
    }

    /// Takes in a trace, whose devices are named after its `rank` if it is one of several. Returns
    /// false, and leaves it out, if it is of other steps than the first.
    pub fn add(&mut self, path: &Path, rank: Option<u32>) -> Result<bool, Error> {
        let Trace { cards, events } = Trace::read(File::open(path)?)?;
        if events.runs.is_empty() {
            return Err(Error::KinetoSawNoKernel);
        }
        let window = Vec::from_iter(events.steps.iter().map(|step| step.number));
        if self.window.get_or_insert_with(|| window.clone()).first() != window.first() {
            return Ok(false);
        }
        let name = |device: i64| match rank {
            Some(rank) => format!("rank{rank}/GPU:{device}"),
            None => format!("GPU:{device}"),
        };
        let all = BTreeSet::from_iter(events.runs.iter().map(|run| run.device));
        self.known_devices.extend(all.iter().map(|&device| name(device)));
        let mut sums = BTreeMap::<i64, Count>::new();
        sums.extend(
            all.iter().filter(|&&it| self.is_wanted(&name(it))).map(|&it| (it, Count::default())),
        );
        if sums.is_empty() {
            return Ok(true);
        }

        let calls = Calls::of(&events);
        let mut working = BTreeSet::new();
        for &Launched { run, predates_trace, .. } in &calls.launched {
            let Some(sum) = sums.get_mut(&run.device) else { continue };
            sum.time += run.microseconds;
            working.extend((!events.shapes[run.shape].is_copy).then_some(run.device));
            self.early += u64::from(predates_trace);
            self.undated += u64::from(run.start.is_none());
        }
        for (key, device, sum) in calls.sums(&cards) {
            let Some(all) = sums.get_mut(&device) else { continue };
            all.runs += sum.calls.runs;
            let (devices, name) = (self.calls.entry(key).or_default(), name(device));
            match devices.iter_mut().find(|(known, _)| *known == name) {
                Some((_, known)) => known.add(&sum),
                None => devices.push((name, sum)),
            }
        }
        let process = Process::of(&events, &calls.launched);
        // Copies to a device that does nothing else make no step longer.
        let main = sums.keys().copied().filter(|it| working.is_empty() || working.contains(it));
        let main = Vec::from_iter(main);
        for (&device, &sum) in &sums {
            // ROCm numbers the device of an allocation in another way than that of a kernel.
            let is_own = |id: i64| id == device || main.len() == all.len();
            let used = events.peak_memory.iter().filter(|it| is_own(*it.0)).map(|it| *it.1).max();
            let capacity = Card::of(&cards, device).and_then(|card| card.memory);
            self.devices.push(Device {
                sum,
                computes: working.contains(&device),
                used: process.device(device, name(device)),
                peak: used.map(|used| PeakMemory { used, capacity }),
            });
        }
        self.hosts.push(OnHost {
            devices: main.iter().map(|&device| name(device)).collect(),
            steps: process.steps(&main),
            compiles: process.compiles(),
        });
        Ok(true)
    }

    fn is_wanted(&self, device: &str) -> bool {
        let mut names = [device].into_iter().chain(device.split('/'));
        self.wanted.as_ref().is_none_or(|wanted| names.any(|it| it.eq_ignore_ascii_case(wanted)))
    }

    pub fn finish(mut self) -> Result<Profile, Error> {
        let order = |a: &String, b: &String| (a.len(), a).cmp(&(b.len(), b));
        self.known_devices.sort_by(order);
        let mut left_out = LeftOut::default();
        let times = self.devices.iter();
        let times = times.map(|it| (&*it.used.name, Microseconds(it.sum.time), it.computes));
        left_out.add(&Vec::from_iter(times));
        self.devices.retain(|device| !left_out.has(&device.used.name));
        self.hosts.retain(|host| host.devices.iter().any(|device| !left_out.has(device)));
        let mut sums = Vec::from_iter(self.devices.iter().map(|it| (it.used.name.clone(), it.sum)));
        if sums.is_empty() {
            return Err(match self.wanted {
                Some(wanted) => Error::NoSuchDevice { wanted, known: self.known_devices },
                None => Error::KinetoSawNoKernel,
            });
        }
        sums.sort_by(|a, b| order(&a.0, &b.0));
        self.calls.retain(|_, devices| {
            devices.retain(|(name, _)| !left_out.has(name));
            devices.sort_by(|a, b| order(&a.0, &b.0));
            !devices.is_empty()
        });
        let early = (self.early > 0).then(|| {
            let count = format::counted(self.early, "kernel was", "kernels were");
            format!(
                "{count} launched before the profiler started, with no known op, function or step."
            )
        });
        let remarks = Vec::from_iter(early.into_iter().chain(left_out.remarks()));
        let of_calls = |(key, devices)| kernels::of_calls(key, devices, sums.len() as f64);
        let kernels = Vec::from_iter(self.calls.iter().map(of_calls));
        let overview =
            kernels::overview(&Vec::from_iter(self.calls.keys().zip(&kernels)), &sums, &remarks);

        let steps = StepTimes::mean(self.hosts.iter().filter_map(|it| it.steps.clone()).collect());
        let marked = steps.as_ref().map(|steps| steps.count);
        // Every rank compiles for itself, and all wait for the one that takes longest.
        let taken = |compiles: &Vec<Compile>| compiles.iter().map(|it| it.time.0).sum::<f64>();
        let compiles = self.hosts.into_iter().filter_map(|host| host.compiles);
        let peaks = self.devices.iter().filter_map(|device| device.peak);
        let peak_memory = peaks.max_by_key(|peak| peak.used);
        let uses = self.devices.into_iter().map(|device| device.used).collect();
        let timeline = Timeline::of(uses).map(|timeline| Timeline {
            steps,
            compiles: compiles.max_by(|a, b| taken(a).total_cmp(&taken(b))),
            peak_memory,
            ..timeline
        });
        let undated = (self.undated > 0).then(|| {
            format!(
                "The trace has no start for {}. Their time is in the sums, and the device counts \
                 as idle while they ran.",
                format::counted(self.undated, "kernel", "kernels")
            )
        });
        Ok(Profile {
            kernels,
            overview: Some(overview),
            steps: Some(Steps { marked, programs: Vec::new() }),
            timeline,
            devices: self.known_devices,
            warnings: Vec::from_iter(undated),
            ..Profile::default()
        })
    }
}
