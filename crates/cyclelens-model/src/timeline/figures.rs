//! What a timeline tells. Every figure is for one device, or the mean of those that worked.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use cyclelens_machine::{Bytes, Microseconds};

use super::activity::{Call, Cause, HostActivity};
use super::device::{DeviceUse, Idle, LISTED_GAPS};
use super::interval::microseconds;
use super::steps::StepTimes;
use crate::Place;

/// Idle time is reported from this share of the span.
pub(super) const MUCH_IDLE: f64 = 0.2;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Timeline {
    /// From the first op's start to the last one's end.
    pub span: Microseconds,
    /// The same for all of a host's devices together. It is given only where it is clearly longer,
    /// because they work at different times.
    pub joint_span: Option<Microseconds>,
    /// The part of the span in which no op ran.
    pub idle: Microseconds,
    /// The part of the idle time that lies inside the runs of a TPU's programs.
    pub idle_in_programs: Microseconds,
    /// The time in which a GPU's copies ran with no computing and no collective beside them.
    pub only_copying: Microseconds,
    /// The longest stretches of idle time on the device that was idle longest, the longest first.
    pub gaps: Vec<Gap>,
    /// What the host did in the idle time, as far as the trace tells. The most time is first.
    pub causes: Vec<IdleCause>,
    pub steps: Option<StepTimes>,
    /// It is unknown where the trace does not record the host.
    pub compiles: Option<Vec<Compile>>,
    /// A trace with no collective has none.
    pub collectives: Option<Collectives>,
    pub peak_memory: Option<PeakMemory>,
    pub devices: Vec<DeviceFigures>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gap {
    /// From the start of the span.
    pub start: Microseconds,
    pub time: Microseconds,
    /// What the host did longest in it, where the trace tells what it did for most of it.
    pub host: Option<HostActivity>,
    /// How long it did that, if for no more than half of the gap.
    pub host_time: Option<Microseconds>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct IdleCause {
    pub host: HostActivity,
    /// The idle time in which the host did this.
    pub time: Microseconds,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Compile {
    /// The name of the function, which is empty where the trace has none.
    pub name: String,
    /// The compiler's time.
    pub time: Microseconds,
    /// The time of tracing and lowering the function before that, where the trace shows it apart.
    pub tracing: Option<Microseconds>,
    /// The call that caused it.
    pub place: Option<Place>,
    /// The step that it fell in.
    pub step: Option<i64>,
    /// The function had been compiled before.
    pub is_recompile: bool,
    /// The calls around it, the outermost first. A saved report has none.
    pub stack: Vec<Call>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Collectives {
    /// The time in which any was under way.
    pub time: Microseconds,
    /// The part of that time in which the device computed nothing.
    pub exposed: Microseconds,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PeakMemory {
    pub used: Bytes,
    pub capacity: Option<Bytes>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeviceFigures {
    pub name: String,
    /// How many times an op ran on it.
    pub runs: u64,
    pub span: Microseconds,
    pub idle: Microseconds,
    /// The time in which it ran anything but collectives and a GPU's copies.
    pub computing: Microseconds,
    /// The time in which it computed nothing while a collective was under way.
    pub exposed: Microseconds,
}

impl Compile {
    pub fn with_tracing(&self) -> Microseconds {
        Microseconds(self.time.0 + self.tracing.unwrap_or_default().0)
    }
}

impl Timeline {
    /// Takes the devices that worked. There is no timeline if there are none. The steps, the
    /// compiles and the memory are left for the reader to fill in.
    pub fn of(mut devices: Vec<DeviceUse>) -> Option<Timeline> {
        devices.retain(DeviceUse::has_ops);
        devices.sort_by(|a, b| (a.name.len(), &a.name).cmp(&(b.name.len(), &b.name)));
        let share = |time: i128| Microseconds(microseconds(time).0 / devices.len() as f64);
        let mean = |time: fn(&DeviceUse) -> i128| share(devices.iter().map(time).sum());
        let idlest = devices.iter().min_by_key(|device| Reverse(device.idle))?;
        let gap = |gap: &Idle| Gap {
            start: microseconds(gap.from_first_op.0),
            time: microseconds(gap.length),
            host: gap.activity.map(|at| idlest.activities[at].0.clone()),
            host_time: (gap.activity.is_some() && gap.in_activity <= gap.length / 2)
                .then(|| microseconds(gap.in_activity)),
        };
        let causes = devices.iter().flat_map(|device| &device.activities);
        let causes =
            causes.map(|(host, time)| IdleCause { host: host.clone(), time: share(*time) });
        let collectives =
            Collectives { time: mean(|it| it.in_collectives), exposed: mean(|it| it.exposed) };
        let figures = |device: &DeviceUse| DeviceFigures {
            name: device.name.clone(),
            runs: device.ops,
            span: microseconds(device.span),
            idle: microseconds(device.idle),
            computing: microseconds(device.computing),
            exposed: microseconds(device.exposed),
        };
        Some(Timeline {
            span: mean(|it| it.span),
            joint_span: joint_span(&devices).map(share),
            idle: mean(|it| it.idle),
            idle_in_programs: mean(|it| it.idle_in_programs),
            only_copying: mean(|it| it.only_copying),
            gaps: idlest.gaps.iter().take(LISTED_GAPS).map(gap).collect(),
            causes: added_up(causes.collect()),
            collectives: (collectives.time.0 > 0.0).then_some(collectives),
            devices: devices.iter().map(figures).collect(),
            ..Timeline::default()
        })
    }

    /// Returns a time's share of the span.
    pub fn share_of(&self, time: Microseconds) -> f64 {
        if self.span.0 > 0.0 { time.0 / self.span.0 } else { 0.0 }
    }

    pub fn compile_time(&self) -> Option<Microseconds> {
        Some(Microseconds(self.compiles.as_ref()?.iter().fold(0.0, |sum, it| sum + it.time.0)))
    }

    /// Lists the recompiles of each function from each line with their time, the most time first.
    pub(super) fn recompiles_by_line(&self) -> Vec<(Microseconds, Vec<&Compile>)> {
        let mut alike: BTreeMap<_, Vec<&Compile>> = BTreeMap::new();
        for compile in self.recompiles() {
            alike.entry((&compile.name, &compile.place)).or_default().push(compile);
        }
        let mut alike = Vec::from_iter(alike.into_values().map(|compiles| {
            (Microseconds(compiles.iter().map(|compile| compile.with_tracing().0).sum()), compiles)
        }));
        alike.sort_by(|a, b| b.0.0.total_cmp(&a.0.0));
        alike
    }

    pub fn recompiles(&self) -> impl Iterator<Item = &Compile> {
        self.compiles.iter().flatten().filter(|compile| compile.is_recompile)
    }

    /// Lists the lines of the user's code that it names.
    pub fn places(&self) -> impl Iterator<Item = &Place> {
        let gaps = self.gaps.iter().flat_map(|gap| &gap.host);
        let hosts = gaps.chain(self.causes.iter().map(|cause| &cause.host));
        let compiles = self.compiles.iter().flatten().flat_map(|compile| &compile.place);
        hosts.flat_map(|host| &host.place).chain(compiles)
    }

    /// Lists the calls of all its stacks.
    pub fn calls_mut(&mut self) -> impl Iterator<Item = &mut Call> {
        let gaps = self.gaps.iter_mut().flat_map(|gap| &mut gap.host);
        let hosts = gaps.chain(self.causes.iter_mut().map(|cause| &mut cause.host));
        let compiles = self.compiles.iter_mut().flatten().flat_map(|compile| &mut compile.stack);
        hosts.flat_map(|host| &mut host.stack).chain(compiles)
    }

    /// Settles which lines it names, and drops the stacks. `identify` may find that a call is the
    /// user's, and where it is. Then `rename` is given each place that is named.
    pub fn locate(&mut self, identify: impl FnMut(&mut Call), rename: impl Fn(&mut Place)) {
        self.calls_mut().for_each(identify);
        let mut callers: BTreeMap<&str, BTreeSet<&Option<Place>>> = BTreeMap::new();
        for compile in self.compiles.iter_mut().flatten() {
            let caller = std::mem::take(&mut compile.stack).into_iter().rfind(|call| call.is_users);
            compile.place = compile.place.take().or(caller.and_then(|call| call.place));
            compile.place.iter_mut().for_each(&rename);
            callers.entry(&compile.name).or_default().insert(&compile.place);
        }
        let gaps = self.gaps.iter_mut().flat_map(|gap| &mut gap.host);
        for host in gaps.chain(self.causes.iter_mut().map(|cause| &mut cause.host)) {
            if let Some(found) = HostActivity::of(std::mem::take(&mut host.stack)) {
                *host = HostActivity { stack: Vec::new(), ..found };
            }
            host.place.iter_mut().for_each(&rename);
            // A compile may know the very line of its call, where a stack has only the function's.
            if let Some(places) = callers.get(&*host.name).filter(|_| host.cause == Cause::Compile)
                && let [Some(place)] = Vec::from_iter(places.iter().copied())[..]
            {
                host.place = Some(place.clone());
            }
        }
        self.causes = added_up(std::mem::take(&mut self.causes));
    }
}

/// Adds up, for each device, the span of all its host's devices. Hosts' clocks are never compared.
fn joint_span(devices: &[DeviceUse]) -> Option<i128> {
    let mut hosts: BTreeMap<Option<&str>, Vec<&DeviceUse>> = BTreeMap::new();
    for device in devices {
        hosts.entry(device.name.rsplit_once('/').map(|it| it.0)).or_default().push(device);
    }
    let (mut joint, mut own, mut doubt) = (0, 0, 0);
    for devices in hosts.values() {
        let (mut start, mut end) = (i128::MAX, i128::MIN);
        for device in devices {
            let began = i128::from(device.began?);
            (start, end) = (start.min(began), end.max(began + device.span));
            own += device.span;
            doubt += 2 * i128::from(device.clock_doubt);
        }
        joint += (end - start) * devices.len() as i128;
    }
    (joint - own > doubt && (joint - own) as f64 >= MUCH_IDLE * joint as f64).then_some(joint)
}

fn added_up(mut causes: Vec<IdleCause>) -> Vec<IdleCause> {
    causes.sort_by(|a, b| a.host.cmp(&b.host));
    causes.dedup_by(|next, kept| {
        let is_same = next.host == kept.host;
        kept.time.0 += if is_same { next.time.0 } else { 0.0 };
        is_same
    });
    causes.sort_by(|a, b| b.time.0.total_cmp(&a.time.0));
    causes
}
