//! Judges a GPU kernel by how near each part of the chip came to its peak.

use crate::bound::SATURATED;
use crate::format::percent;
use crate::{Bound, Shares, StallReason, Throughput, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Resource {
    Dram,
    L2,
    L1,
    Sm,
    Tensor,
    Fp64,
}

/// The counters come from different runs of the kernel, so two of one thing differ by this much.
const NOISE: f64 = 0.01;

impl Throughput {
    /// Global memory is read and written in pieces of this size.
    pub const SECTOR_BYTES: f64 = 32.0;

    pub(crate) fn known(&self) -> impl Iterator<Item = (Resource, f64)> + use<> {
        use Resource::*;
        let Throughput { dram, l2, l1, sm, tensor, fp64 } = *self;
        let all = [(Dram, dram), (L2, l2), (L1, l1), (Sm, sm), (Tensor, tensor), (Fp64, fp64)];
        all.into_iter().filter_map(|(resource, share)| Some((resource, share?)))
    }

    /// Returns the same figures, for the coarser resources that every chip has.
    pub fn shares(&self) -> Shares {
        let of = |bound| {
            let own = self.distinct().filter(|(resource, _)| resource.bound() == bound);
            own.map(|(_, share)| share).reduce(f64::max)
        };
        Shares {
            mxu: self.tensor,
            vector: of(Bound::Vector),
            hbm: self.dram,
            cache: of(Bound::Cache),
        }
    }

    /// Leaves out the multiprocessors where their figure is only that of one of their parts.
    fn distinct(&self) -> impl Iterator<Item = (Resource, f64)> + use<> {
        let parts = [self.tensor, self.fp64, self.l1];
        self.known().filter(move |&(resource, share)| {
            resource != Resource::Sm
                || parts.iter().flatten().all(|part| (share - part).abs() > NOISE)
        })
    }

    pub(crate) fn busiest(&self) -> Option<(Resource, f64)> {
        self.distinct().max_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// Returns the most of the kernel's time that a cure can save, if it takes work only off the
    /// resources that it `relieves`. Each of the others still needs the time that it is busy for.
    pub(crate) fn most_saved(&self, relieves: impl Fn(Resource) -> bool) -> f64 {
        let others = self.distinct().filter(|&(resource, _)| !relieves(resource));
        (1.0 - others.map(|(_, share)| share).fold(0.0, f64::max)).max(0.0)
    }

    /// There is none if nothing that was counted is full, and something else may be.
    pub fn verdict(&self) -> Option<Verdict> {
        let (resource, of_limit) = self.busiest()?;
        let (name, share) = (resource.name(), percent(of_limit));
        if of_limit >= SATURATED {
            let message = format!("Bound by {name}, at {share} of its peak. {}", resource.cure());
            return Some(Verdict { bound: resource.bound(), of_limit, message });
        }
        self.dram.and(self.l2).and(self.l1).and(self.sm)?;
        let message = format!(
            "Bound by latency: nothing is full. The nearest limit is {name}, at {share} of its peak."
        );
        Some(Verdict { bound: Bound::Latency, of_limit, message })
    }
}

impl Resource {
    /// Follows "bound by".
    pub(crate) fn name(self) -> &'static str {
        match self {
            Resource::Dram => "DRAM bandwidth",
            Resource::L2 => "L2 bandwidth",
            Resource::L1 => "L1 and shared memory bandwidth",
            Resource::Sm => "instruction throughput",
            Resource::Tensor => "the tensor pipe",
            Resource::Fp64 => "the FP64 pipe",
        }
    }

    pub(crate) fn label(self) -> &'static str {
        match self {
            Resource::Dram => "DRAM",
            Resource::L2 => "L2",
            Resource::L1 => "L1",
            Resource::Sm => "SM",
            Resource::Tensor => "tensor pipe",
            Resource::Fp64 => "FP64 pipe",
        }
    }

    fn bound(self) -> Bound {
        match self {
            Resource::Dram => Bound::Hbm,
            Resource::L2 | Resource::L1 => Bound::Cache,
            Resource::Tensor => Bound::Mxu,
            Resource::Sm | Resource::Fp64 => Bound::Vector,
        }
    }

    /// What helps when it is full, in any language.
    pub(crate) fn cure(self) -> &'static str {
        match self {
            Resource::Dram => {
                "Move fewer bytes: use narrower types, or fuse the kernel with its neighbours."
            }
            Resource::L2 => "Load less: reuse data within a block, and keep accesses contiguous.",
            Resource::L1 => {
                "Make fewer and wider accesses, free of bank conflicts, and keep more in registers."
            }
            Resource::Sm => "Run fewer instructions for each element.",
            Resource::Tensor => "Do fewer FLOPs, or use narrower operands.",
            Resource::Fp64 => "Use 32-bit floats, and check that no constant is a double.",
        }
    }

    /// Whether the cure for this stall takes work off the resource. Any other only hides a wait.
    pub(crate) fn is_relieved_with(self, reason: StallReason) -> bool {
        use StallReason::*;
        match self {
            Resource::L1 => matches!(reason, ShortScoreboard | MioThrottle | LgThrottle),
            Resource::Fp64 => reason == TexThrottle,
            Resource::Dram | Resource::L2 | Resource::Sm | Resource::Tensor => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of([dram, l2, l1, sm, tensor]: [f64; 5]) -> Throughput {
        let [dram, l2, l1, sm, tensor] = [dram, l2, l1, sm, tensor].map(Some);
        Throughput { dram, l2, l1, sm, tensor, fp64: None }
    }

    #[test]
    fn the_fullest_part_is_the_bound() {
        for (shares, bound, of_limit) in [
            ([0.9, 0.4, 0.3, 0.3, 0.0], Bound::Hbm, 0.9),
            ([0.2, 0.8, 0.3, 0.3, 0.0], Bound::Cache, 0.8),
            ([0.2, 0.3, 0.4, 0.885, 0.88], Bound::Mxu, 0.88),
            ([0.2, 0.3, 0.4, 0.9, 0.5], Bound::Vector, 0.9),
            ([0.2, 0.3, 0.4, 0.1, 0.1], Bound::Latency, 0.4),
        ] {
            let verdict = of(shares).verdict().unwrap();
            assert_eq!((verdict.bound, verdict.of_limit), (bound, of_limit));
        }
    }

    #[test]
    fn latency_is_no_verdict_while_a_part_is_unknown() {
        let only_dram = |share| Throughput { dram: Some(share), ..Throughput::default() };
        assert_eq!(only_dram(0.3).verdict(), None);
        assert_eq!(only_dram(0.9).verdict().map(|it| it.bound), Some(Bound::Hbm));
    }
}
