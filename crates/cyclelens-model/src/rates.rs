//! Works out how near measured ops come to their chip's limits, from their work and their time.
//!
//! An op that does 90 GFLOP and moves 40 MB in 200 µs, on a chip of 900 TFLOP/s and 1,600 GB/s,
//! needs 100 µs of the MXU and 25 µs of HBM. Its floor is the longer of the two, so it is at 50% of
//! its limit, and 100 µs could be saved. The floor of several ops is the sum of their floors.

use std::collections::BTreeMap;

use cyclelens_machine::Microseconds;

use crate::bound::SATURATED;
use crate::breakdown::words::resource;
use crate::{Basis, Bound, Efficiency, KernelReport, OpKind, Shares, Verdict, format};

/// A figure that is known of this share of some ops' time stands for them all.
const NEARLY_ALL: f64 = 0.99;

impl KernelReport {
    /// Only a measured kernel has any of its figures.
    pub fn efficiency(&self) -> Efficiency {
        Efficiency::of(&[self])
    }
}

impl Efficiency {
    pub fn of(ops: &[&KernelReport]) -> Efficiency {
        let is_on_gpu = ops.iter().any(|op| op.hardware.is_gpu());
        let share = |of: fn(Shares) -> Option<f64>| mean(ops, |op| of(shares(op)));
        let verdict = match ops {
            [op] if op.verdict.is_some() => op.verdict.clone(),
            _ => verdict(ops, is_on_gpu),
        };
        let time: f64 = ops.iter().map(|op| op.weight()).sum();
        Efficiency {
            flops_per_second: mean(ops, flops_per_second),
            hbm_bytes_per_second: mean(ops, hbm_bytes_per_second),
            of_peak: Shares {
                mxu: share(|it| it.mxu),
                vector: share(|it| it.vector),
                hbm: share(|it| it.hbm),
                cache: share(|it| it.cache),
            },
            savable: (verdict.as_ref().filter(|_| ops.iter().all(|op| op.time.is_some())))
                .map(|verdict| Microseconds(time * (1.0 - verdict.of_limit))),
            verdict,
            is_on_gpu,
            is_collective: ops.iter().all(|op| is_collective(op)),
        }
    }
}

/// The resource that an op uses most.
#[derive(Clone, Copy)]
pub(crate) struct Limit {
    pub bound: Bound,
    pub share: f64,
    /// No resource whose use is unknown could change the verdict.
    pub is_certain: bool,
}

/// An op that seems to run above a peak has no limit: its stated work is not what it does.
pub(crate) fn limit(op: &KernelReport) -> Option<Limit> {
    let shares = shares(op);
    let highest = shares.highest();
    // The schedule of a kernel with lines tells of more units than its FLOPs and bytes do.
    if let Some(own) = op.verdict.as_ref().filter(|_| op.utilization.busiest().is_some()) {
        return Some(Limit { bound: own.bound, share: own.of_limit, is_certain: true });
    }
    let (bound, share) = highest.filter(|&(_, share)| share > 0.0 && share <= 1.0)?;
    let knows_both = shares.hbm.is_some() && shares.mxu.or(shares.vector).is_some();
    Some(Limit { bound, share, is_certain: knows_both || share >= SATURATED })
}

pub(crate) fn is_collective(op: &KernelReport) -> bool {
    op.runs.traced.as_ref().is_some_and(|traced| traced.kind == OpKind::Collective)
}

pub(crate) fn is_above_peak(op: &KernelReport) -> bool {
    shares(op).highest().is_some_and(|(_, share)| share > 1.0)
}

fn verdict(ops: &[&KernelReport], is_on_gpu: bool) -> Option<Verdict> {
    let certain = |op: &KernelReport| limit(op).filter(|limit| limit.is_certain);
    let of_limit = mean(ops, |op| Some(certain(op)?.share))?;
    let mut floors = BTreeMap::<Bound, f64>::new();
    for (op, limit) in ops.iter().filter_map(|op| Some((op, certain(op)?))) {
        *floors.entry(limit.bound).or_default() += op.weight() * limit.share;
    }
    let all: f64 = floors.values().sum();
    let (nearest, floor) = floors.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
    let (name, share) = (resource(nearest, is_on_gpu), format::percent(of_limit));
    let message = match (of_limit >= SATURATED, floor >= NEARLY_ALL * all) {
        (true, true) => format!("Bound by {name}, at {share} of that limit."),
        (true, false) => {
            format!("Bound mostly by {name}, with its ops at {share} of their limits.")
        }
        (false, true) if nearest != Bound::Latency => {
            format!("It is near no peak. The nearest limit is {name}, at {share}.")
        }
        (false, _) => {
            format!("It is near no peak: its ops are at {share} of their limits.")
        }
    };
    let bound = if of_limit >= SATURATED { nearest } else { Bound::Latency };
    Some(Verdict { bound, of_limit, message })
}

/// Weighs each op by its time. The ops of which the figure is unknown do not dilute it.
fn mean(ops: &[&KernelReport], figure: impl Fn(&KernelReport) -> Option<f64>) -> Option<f64> {
    if let [op] = ops {
        return figure(op);
    }
    let (mut sum, mut known, mut all) = (0.0, 0.0, 0.0);
    for op in ops {
        all += op.weight();
        if let Some(figure) = figure(op) {
            sum += figure * op.weight();
            known += op.weight();
        }
    }
    (known > 0.0 && known >= NEARLY_ALL * all).then(|| sum / known)
}

fn shares(op: &KernelReport) -> Shares {
    let (peaks, measured) = (op.work.peaks, op.work.throughput);
    let share = |rate: Option<f64>, peak: Option<f64>| {
        Some(rate? / peak?).filter(|share| share.is_finite() && *share >= 0.0)
    };
    let flops = flops_per_second(op);
    let none = (op.work.is_without_matmuls && peaks.hbm_bytes.is_some()).then_some(0.0);
    let busy =
        op.utilization.mxu.filter(|_| op.runs.traced.is_some() && op.hardware.tpu().is_some());
    Shares {
        mxu: measured.mxu.or(share(flops, peaks.matrix_flops)).or(busy).or(none),
        vector: measured.vector.or(share(flops, peaks.vector_flops)),
        hbm: measured.hbm.or(share(hbm_bytes_per_second(op), peaks.hbm_bytes)),
        cache: measured.cache,
    }
}

fn flops_per_second(op: &KernelReport) -> Option<f64> {
    per_second(op, op.work.flops?)
}

fn hbm_bytes_per_second(op: &KernelReport) -> Option<f64> {
    per_second(op, op.work.hbm_total()?.0 as f64)
}

fn per_second(op: &KernelReport, amount: f64) -> Option<f64> {
    let is_measured = matches!(op.origin.basis, Basis::Measured | Basis::Sampled);
    let Microseconds(time) = op.time.filter(|_| is_measured)?;
    Some(amount / time * 1e6).filter(|rate| rate.is_finite() && *rate >= 0.0)
}
