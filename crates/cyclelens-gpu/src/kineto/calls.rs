//! Joins the kernels that one op launches into a call, and adds up the calls that are alike.

use std::collections::BTreeMap;
use std::rc::Rc;

use cyclelens_model::short_name;
use cyclelens_text::file_name;
use rustc_hash::FxHashMap;

use super::card::Card;
use super::category::is_exchange;
use super::context::{Contexts, Site};
use super::events::{Events, Moment, Run, Shape};
use super::work::{Element, Moved, Work};

/// What calls must share to be added up, on any device of any rank.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    /// Each of its kernels once.
    pub(super) shapes: Vec<Rc<Shape>>,
    pub(super) op: Option<String>,
    /// Inductor names a file by a hash of its code, in a folder that may differ between ranks.
    pub(super) kernel_file_name: Option<String>,
    pub(super) site: Rc<Site>,
    pub(super) card: Option<Card>,
}

/// Times are in microseconds.
#[derive(Clone, Copy, Default)]
pub(super) struct Count {
    pub(super) runs: u64,
    pub(super) time: f64,
}

/// The calls of one kind on one device.
#[derive(Clone, Default)]
pub(super) struct Sum {
    pub(super) calls: Count,
    pub(super) before_steps: Count,
    /// In the order of the key's shapes.
    pub(super) kernels: Vec<Count>,
    pub(super) work: WorkSum,
    pub(super) kernel_file: Option<String>,
}

/// Each figure is summed over the calls that tell it, whose number is beside it.
#[derive(Clone, Copy, Default)]
pub(super) struct WorkSum {
    pub(super) flops: (f64, u64),
    pub(super) read: (f64, u64),
    pub(super) written: (f64, u64),
    pub(super) both_ways: (f64, u64),
    pub(super) operands: Option<Element>,
}

/// A run, and where on the host it comes from.
#[derive(Clone, Copy)]
pub(super) struct Launched<'a> {
    pub(super) run: &'a Run,
    /// The start of the call that launched it, or else that of its op.
    pub(super) at: Option<Moment>,
    /// It was still queued when the profiler started.
    pub(super) predates_trace: bool,
    op: Option<u32>,
    site: u32,
}

impl Count {
    pub(super) fn add(&mut self, other: Count) {
        self.runs += other.runs;
        self.time += other.time;
    }
}

impl Sum {
    pub(super) fn add(&mut self, other: &Sum) {
        self.calls.add(other.calls);
        self.before_steps.add(other.before_steps);
        self.kernels.resize(other.kernels.len(), Count::default());
        self.kernels.iter_mut().zip(&other.kernels).for_each(|(sum, more)| sum.add(*more));
        self.work.add(other.work);
        self.kernel_file = self.kernel_file.take().or_else(|| other.kernel_file.clone());
    }
}

impl WorkSum {
    fn of(Work { flops, bytes, operands }: Work) -> WorkSum {
        let once = |figure: u64| (figure as f64, 1);
        let mut sum =
            WorkSum { flops: flops.map_or((0.0, 0), once), operands, ..WorkSum::default() };
        match bytes {
            Some(Moved::Apart { read, written }) => {
                (sum.read, sum.written) = (once(read), once(written))
            }
            Some(Moved::Together(bytes)) => sum.both_ways = once(bytes),
            None => {}
        }
        sum
    }

    fn add(&mut self, other: WorkSum) {
        let ours = [&mut self.flops, &mut self.read, &mut self.written, &mut self.both_ways];
        for (sum, more) in
            ours.into_iter().zip([other.flops, other.read, other.written, other.both_ways])
        {
            *sum = (sum.0 + more.0, sum.1 + more.1);
        }
        self.operands = self.operands.or(other.operands);
    }
}

impl Launched<'_> {
    /// Returns when it was launched. A trace without the host has only when it ran.
    pub(super) fn time(&self) -> Option<i64> {
        let unrecorded = if self.predates_trace { Some(i64::MIN) } else { self.run.start };
        self.at.map(|at| at.time).or(unrecorded)
    }
}

pub(super) struct Calls<'a> {
    events: &'a Events,
    contexts: Contexts,
    /// The runs of one op on one device stand together.
    pub(super) launched: Vec<Launched<'a>>,
}

impl<'a> Calls<'a> {
    pub(super) fn of(events: &'a Events) -> Calls<'a> {
        let named_op = |run: &Run| events.op_indices.get(&run.external_id?).copied();
        let moment = |run: &Run| {
            let launch = run.correlation.and_then(|id| events.launches.get(&id).copied());
            launch.or_else(|| Some(events.ops[named_op(run)? as usize].start))
        };
        let mut contexts = Contexts::of(events, events.runs.iter().filter_map(moment));
        let nowhere = contexts.sites.number(Site::default());
        // The host numbers its calls in order.
        let first_launch = events.launches.keys().min();
        let launched = events.runs.iter().map(|run| {
            let at = moment(run);
            let context = at.and_then(|at| contexts.at.get(&at));
            // On ROCm, many kernels have no `External id`.
            let op = named_op(run).or(context.and_then(|it| it.op));
            let predates_trace = at.is_none()
                && run.correlation.zip(first_launch).is_some_and(|(own, first)| own < *first);
            Launched { run, at, predates_trace, op, site: context.map_or(nowhere, |it| it.site) }
        });
        let mut launched = Vec::from_iter(launched);
        launched.sort_by_key(|it| (it.op, it.run.device, it.run.correlation));
        contexts.at = FxHashMap::default();
        Calls { events, contexts, launched }
    }

    /// Returns the sum of each kind of call on each device.
    pub(super) fn sums(&self, cards: &[Card]) -> Vec<(Key, i64, Sum)> {
        let events = self.events;
        let first_step = events.steps.first().map(|step| step.during.start);
        let is_plain = Vec::from_iter(events.shapes.iter().map(may_be_the_users));
        let mut sums = BTreeMap::<_, Sum>::new();
        for of_op in self.launched.chunk_by(|a, b| (a.op, a.run.device) == (b.op, b.run.device)) {
            let op = of_op[0].op.map(|op| &events.ops[op as usize]);
            let name = op.map(|op| events.names[op.name].text());
            let file = op.and_then(|op| events.details[op.detail].kernel_file.as_ref());
            let is_one = name.is_some_and(|name| is_one_call(name, of_op, &is_plain));
            for call in of_op.chunks(if is_one { of_op.len() } else { 1 }) {
                let mut shapes = Vec::from_iter(call.iter().map(|it| it.run.shape));
                shapes.sort_by_key(|&shape| &events.shapes[shape]);
                shapes.dedup();
                let mut kernels = vec![Count::default(); shapes.len()];
                for Launched { run, .. } in call {
                    let at =
                        shapes.partition_point(|&it| events.shapes[it] < events.shapes[run.shape]);
                    kernels[at].add(Count { runs: 1, time: run.microseconds });
                }
                let calls = Count { runs: 1, time: kernels.iter().map(|it| it.time).sum() };
                let is_early = call[0].time().zip(first_step).is_some_and(|(at, step)| at < step);
                let work = self.work(call, call.len() == of_op.len());
                let key = (shapes, name, file, call[0].site, call[0].run.device);
                sums.entry(key).or_default().add(&Sum {
                    calls,
                    before_steps: if is_early { calls } else { Count::default() },
                    kernels,
                    work: work.map(WorkSum::of).unwrap_or_default(),
                    kernel_file: None,
                });
            }
        }
        let sums = sums.into_iter().map(|((shapes, op, file, site, device), sum)| {
            let key = Key {
                shapes: shapes.into_iter().map(|shape| events.shapes[shape].clone()).collect(),
                op: op.map(str::to_owned),
                kernel_file_name: file.map(|file| file_name(file).to_owned()),
                site: self.contexts.sites[site].clone(),
                card: Card::of(cards, device),
            };
            (key, device, Sum { kernel_file: file.cloned(), ..sum })
        });
        sums.collect()
    }

    /// An op's work is that of a call only if the call `is_whole`: it has all of the op's kernels.
    fn work(&self, call: &[Launched], is_whole: bool) -> Option<Work> {
        let events = self.events;
        let own = |it: &Launched| events.details[it.run.detail].work;
        if call.iter().all(|it| events.shapes[it.run.shape].is_copy) {
            let (mut all_read, mut all_written) = (0_u64, 0_u64);
            for copy in call {
                let Moved::Apart { read, written } = own(copy)?.bytes? else { return None };
                all_read = all_read.checked_add(read)?;
                all_written = all_written.checked_add(written)?;
            }
            return Work::moving(all_read, all_written);
        }
        let op = call[0].op.filter(|op| is_whole && !self.contexts.delegating.contains(op));
        let of_op = op.and_then(|op| events.details[events.ops[op as usize].detail].work);
        of_op.or_else(|| own(&call[0]).filter(|_| call.len() == 1))
    }
}

/// Whether a kernel keeps a row of its own under an op that is not PyTorch's. A name with no C++ in
/// it may be that of the user's Triton function, and a collective is no part of the work around it.
fn may_be_the_users(shape: &Shape) -> bool {
    !shape.is_copy && (short_name(&shape.name) == shape.name || is_exchange(&shape.name))
}

/// Only an operator makes one call of its kernels. Other events, such as an autograd function or a
/// compiled graph, are whole stretches of a model. So is a CUDA graph, whose kernels share a launch.
fn is_one_call(op: &str, runs: &[Launched], is_plain: &[bool]) -> bool {
    let shares_launch = |pair: &[Launched]| {
        pair[0].run.correlation.is_some() && pair[0].run.correlation == pair[1].run.correlation
    };
    let is_operator = op.split("::").count() == 2 && !op.contains(' ');
    let has_own_row = |it: &Launched| is_plain[it.run.shape as usize];
    op.starts_with("aten::")
        || (is_operator && !runs.iter().any(has_own_row) && !runs.windows(2).any(shares_launch))
}
