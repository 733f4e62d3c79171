//! Sweeps over one device's ops, and counts each instant once however many ops overlap in it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::activity::HostActivity;
use super::interval::Interval;

/// An op may be listed this many places late.
const WINDOW: usize = 512;
/// This many of the longest gaps are kept, to be explained.
const GAPS: usize = 8192;
/// This many of them are listed.
pub(super) const LISTED_GAPS: usize = 10;
/// This many of the host's activities in them are kept, beside those of the listed gaps.
const ACTIVITIES: usize = 64;

/// What a device does in an interval. The first four keep it busy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Compute,
    /// A GPU's copy or fill, which hides no collective.
    Copy,
    /// A loop, a branch or a call, whose own ops may be listed too.
    Container,
    /// An op that runs a collective, or waits for one.
    Collective,
    /// An asynchronous collective, from its start to its end.
    InFlight,
    /// A run of a whole program. A gap inside one is not the host's doing.
    Program,
}

/// Takes a device's ops in the order of their starts, or nearly so.
#[derive(Default)]
pub struct DeviceLog {
    /// In the order of their starts. Each has what to add to its times to get the host's.
    waiting: Vec<(Interval, Work, i64)>,
    /// Everything before this has been counted.
    now: Option<i64>,
    /// The latest end of each kind of work.
    reached: [Option<i64>; 6],
    /// From the first op's start to the latest end, since the clock last started over.
    ops_so_far: Option<Interval>,
    program: Interval,
    gaps: BinaryHeap<Reverse<Idle>>,
    sums: DeviceUse,
}

/// How one device spent a trace. Times are in picoseconds.
#[derive(Clone, Debug, Default)]
pub struct DeviceUse {
    pub name: String,
    pub(super) ops: u64,
    pub(super) span: i128,
    /// When its first op began, by the host's clock. It is unknown if the clock has started over.
    pub(super) began: Option<i64>,
    /// How far its clock may be from the host's.
    pub(super) clock_doubt: i64,
    pub(super) idle: i128,
    pub(super) idle_in_programs: i128,
    pub(super) computing: i128,
    pub(super) only_copying: i128,
    pub(super) in_collectives: i128,
    pub(super) exposed: i128,
    /// The longest first.
    pub(super) gaps: Vec<Idle>,
    /// What the host did in gaps, each with the time that it took of them.
    pub(super) activities: Vec<(HostActivity, i128)>,
}

/// A gap. Of two, the longer or else the earlier is the greater.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Idle {
    pub(super) length: i64,
    pub(super) from_first_op: Reverse<i128>,
    pub(super) on_host: Interval,
    pub(super) is_in_program: bool,
    /// The index of its longest activity among the device's, and the time that this took of it.
    pub(super) activity: Option<usize>,
    pub(super) in_activity: i64,
}

impl DeviceUse {
    /// Takes all of a device's ops, in any order.
    pub fn of(name: String, mut ops: Vec<(Interval, Work)>) -> DeviceUse {
        ops.sort_by_key(|(during, _)| during.start);
        let mut log = DeviceLog::default();
        ops.into_iter().for_each(|(during, work)| log.add(during, work, 0));
        log.finish(name)
    }

    pub fn has_ops(&self) -> bool {
        self.ops > 0
    }

    /// Drops what no timeline shows, since a trace can have thousands of devices.
    pub(super) fn trim(&mut self) {
        self.gaps.truncate(LISTED_GAPS);
        self.gaps.shrink_to_fit();
        let mut all = Vec::from_iter(std::mem::take(&mut self.activities).into_iter().enumerate());
        all.sort_by_key(|(_, (_, time))| Reverse(*time));
        let mut listed = Vec::from_iter(self.gaps.iter_mut().map(|gap| (gap.activity.take(), gap)));
        for (rank, (at, activity)) in all.into_iter().enumerate() {
            let mut is_kept = rank < ACTIVITIES;
            for (_, gap) in listed.iter_mut().filter(|(its, _)| *its == Some(at)) {
                (gap.activity, is_kept) = (Some(self.activities.len()), true);
            }
            self.activities.extend(is_kept.then_some(activity));
        }
    }
}

impl DeviceLog {
    /// `to_host` is what to add to the device's times to get the host's.
    #[inline]
    pub fn add(&mut self, during: Interval, work: Work, to_host: i64) {
        let before = self.waiting.iter().rposition(|(other, ..)| other.start <= during.start);
        self.waiting.insert(before.map_or(0, |at| at + 1), (during, work, to_host));
        if self.waiting.len() >= 4 * WINDOW {
            self.sweep(WINDOW);
        }
    }

    /// Says that the clock starts over, as where two recordings are joined. Their spans are added.
    pub fn start_over(&mut self) {
        self.sweep(0);
        if let Some(last) = self.reached.into_iter().flatten().max() {
            self.advance(last);
        }
        self.sums.span += i128::from(self.ops_so_far.take().map_or(0, Interval::length));
        (self.now, self.reached, self.program) = Default::default();
    }

    pub fn finish(mut self, name: String) -> DeviceUse {
        self.start_over();
        let gaps = self.gaps.into_sorted_vec().into_iter().map(|Reverse(gap)| gap);
        DeviceUse { name, gaps: gaps.collect(), ..self.sums }
    }

    /// Counts all that wait but the `kept` latest.
    fn sweep(&mut self, kept: usize) {
        let mut waiting = std::mem::take(&mut self.waiting);
        for (during, work, to_host) in waiting.drain(..waiting.len() - kept) {
            self.advance(during.start);
            let reached = &mut self.reached[work as usize];
            *reached = Some(during.end).max(*reached);
            match work {
                Work::InFlight => {}
                Work::Program => self.program = during,
                _ => self.count_op(during, to_host),
            }
        }
        self.waiting = waiting;
    }

    fn count_op(&mut self, during: Interval, to_host: i64) {
        if self.ops_so_far.is_none() {
            self.sums.began = (self.sums.ops == 0).then_some(during.start + to_host);
        }
        self.sums.ops += 1;
        let before = self.ops_so_far.unwrap_or(during);
        self.ops_so_far = Some(Interval { end: before.end.max(during.end), ..before });
        let gap = Interval { start: before.end, end: during.start };
        let length = gap.length();
        if length <= 0 {
            return;
        }
        let in_program = self.program.overlap(gap);
        self.sums.idle += i128::from(length);
        self.sums.idle_in_programs += i128::from(in_program);
        if self.gaps.len() == GAPS {
            if self.gaps.peek().is_some_and(|Reverse(shortest)| shortest.length >= length) {
                return;
            }
            self.gaps.pop();
        }
        self.gaps.push(Reverse(Idle {
            length,
            from_first_op: Reverse(self.sums.span + i128::from(before.length())),
            on_host: Interval { start: gap.start + to_host, end: gap.end + to_host },
            is_in_program: in_program > length / 2,
            activity: None,
            in_activity: 0,
        }));
    }

    /// All the work so far has begun by now, so each kind covers a first part of the time to come.
    fn advance(&mut self, to: i64) {
        let now = self.now.unwrap_or(to);
        self.now = Some(now.max(to));
        if to <= now {
            return;
        }
        let covered = |work| self.reached[work as usize].map_or(0, |end| end.clamp(now, to) - now);
        let [compute, container, collective, in_flight] =
            [Work::Compute, Work::Container, Work::Collective, Work::InFlight].map(covered);
        let beyond = |time: i64, other: i64| i128::from((time - other).max(0));
        // A loop computes wherever none of its ops is listed.
        self.sums.computing += i128::from(compute) + beyond(container, compute.max(collective));
        let others = compute.max(container).max(collective).max(in_flight);
        self.sums.only_copying += beyond(covered(Work::Copy), others);
        self.sums.in_collectives += i128::from(collective.max(in_flight));
        self.sums.exposed +=
            beyond(collective, compute) + beyond(in_flight, compute.max(collective).max(container));
    }
}
