//! How long a collective takes, from the links among its devices.
//!
//! An all-gather is limited by the chip that has the fewest links into it: one for each axis that
//! its group spans, or two where that axis is a ring. Groups that use the same link share it. A
//! reduce-scatter is the same in reverse, and an all-reduce is one after the other. A permutation or
//! an all-to-all sends each piece along its own route, and is limited by the busiest link.

use std::collections::{BTreeMap, BTreeSet};

use cyclelens_timing::network::{Chip, Link, Network};
use rustc_hash::FxHashMap;

use super::text::{Module, Op};
use super::{groups, types};

/// The three axes of a slice, and then the way between the devices of one chip.
pub(super) const WAYS: usize = 4;
const WITHIN_CHIP: usize = 3;

const OPCODES: [&str; 7] = [
    "all-gather",
    "all-reduce",
    "reduce-scatter",
    "all-to-all",
    "collective-permute",
    "ragged-all-to-all",
    "collective-broadcast",
];

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Exchange {
    /// The cycles for which it fills the links, and those that its hops add.
    pub(super) moving: f64,
    pub(super) latency: f64,
    pub(super) uses: [bool; WAYS],
}

/// A program's devices. Each is a chip's coordinates, and then its place on that chip.
#[derive(Clone, Copy)]
pub(super) struct Devices<'a> {
    pub(super) network: Network<'a>,
    pub(super) places: &'a [[u32; 4]],
}

/// Returns the collective that `op` is, starts, or has inside.
pub(super) fn within<'m, 'a>(module: &'m Module<'a>, op: &'m Op<'a>) -> Option<&'m Op<'a>> {
    [op].into_iter()
        .chain(module.inside(op))
        .find(|op| OPCODES.contains(&op.opcode.trim_end_matches("-start")))
}

impl Devices<'_> {
    /// Times the `collective` of `op`. There is no time for one whose sizes depend on the data.
    pub(super) fn exchange(&self, module: &Module, op: &Op, collective: &Op) -> Option<Exchange> {
        let groups = groups::of(collective, self.places.len())?;
        if !(0..self.places.len()).all(|device| self.network.has(&self.chip(device))) {
            return None;
        }
        let arrays =
            module.operands(collective).flat_map(|operand| types::elements(operand.result));
        let size: f64 = arrays.map(types::size).sum::<Option<f64>>()?;
        let members = groups.first().map_or(1, Vec::len) as f64;
        // XLA fuses an all-reduce with the slice that follows it, and then only scatters.
        let is_sliced = |user: &usize| module.ops[*user].opcode == "dynamic-slice";
        let only_scatters = op.opcode == "fusion" && collective.users.iter().any(is_sliced);
        Some(match collective.opcode.trim_end_matches("-start") {
            "all-gather" => self.gather(&groups, size * members),
            "reduce-scatter" => self.gather(&groups, size),
            "all-reduce" if only_scatters => self.gather(&groups, size),
            "all-reduce" => self.gather(&groups, size).times(2.0),
            "all-to-all" => {
                let pairs = groups.iter().flat_map(|all| {
                    all.iter().flat_map(move |&a| all.iter().map(move |&b| (a, b)))
                });
                self.send(pairs, size / members)
            }
            "collective-permute" => self
                .send(groups.iter().filter_map(|pair| Some((*pair.first()?, *pair.get(1)?))), size),
            _ => return None,
        })
    }

    fn chip(&self, device: usize) -> Chip {
        let [x, y, z, _] = self.places[device];
        [x, y, z]
    }

    /// Each device of a group ends up with `size` bytes, of which it had an equal part.
    fn gather(&self, groups: &[Vec<usize>], size: f64) -> Exchange {
        let blocks = groups.iter().map(|group| self.block(group));
        let Some(blocks) = blocks.collect::<Option<Vec<_>>>() else {
            // The devices pass their parts round, in the order in which they are listed.
            let members = groups.first().map_or(1, Vec::len) as f64;
            let pairs = groups
                .iter()
                .flat_map(|all| all.iter().copied().zip(all.iter().copied().cycle().skip(1)));
            return self.send(pairs, size / members).times(members - 1.0);
        };
        let mut sharers: FxHashMap<Link, u32> = FxHashMap::default();
        for block in &blocks {
            let links: BTreeSet<Link> =
                (0..3).flat_map(|axis| self.lines(block, axis)).flatten().collect();
            links.into_iter().for_each(|link| *sharers.entry(link).or_default() += 1);
        }
        let mut slowest = Exchange::default();
        for (group, block) in groups.iter().zip(&blocks) {
            let (mut links_in, mut hops) = (0.0, 0);
            for axis in (0..3).filter(|&axis| block[axis].len() > 1) {
                let lines = self.lines(block, axis);
                let shared = lines.iter().flatten().map(|link| sharers[link]).max().unwrap_or(1);
                let directions = if self.is_ring(block, axis) { 2 } else { 1 };
                links_in += directions as f64 / f64::from(shared);
                hops += lines[0].len() / directions;
                slowest.uses[axis] = true;
            }
            let chips = block.iter().map(Vec::len).product::<usize>() as f64;
            if chips > 1.0 {
                slowest.moving = slowest
                    .moving
                    .max(self.network.crossing(size * (chips - 1.0) / chips / links_in));
            }
            if group.len() as f64 > chips {
                slowest.moving = slowest.moving.max(self.network.crossing_within_chip(size / 2.0));
                slowest.uses[WITHIN_CHIP] = true;
                hops += 1;
            }
            slowest.latency = slowest.latency.max(self.network.latency(hops));
        }
        slowest
    }

    /// Lists a group's coordinates on each axis, if it has a chip at every combination of those.
    fn block(&self, group: &[usize]) -> Option<[Vec<u32>; 3]> {
        let chips: BTreeSet<Chip> = group.iter().map(|&device| self.chip(device)).collect();
        let block = [0, 1, 2]
            .map(|axis| Vec::from_iter(BTreeSet::from_iter(chips.iter().map(|chip| chip[axis]))));
        (block.iter().map(Vec::len).product::<usize>() == chips.len()).then_some(block)
    }

    /// Whether the way from a block's last chip on an axis back to its first goes round a ring.
    fn is_ring(&self, block: &[Vec<u32>; 3], axis: usize) -> bool {
        let at = |coordinate: u32| {
            std::array::from_fn(|other| if other == axis { coordinate } else { 0 })
        };
        let &[first, second, .., last] = &block[axis][..] else { return false };
        let back = self.network.route(at(last), at(first));
        back.iter().all(|link| link.goes_up) && back.len() as u32 <= second - first
    }

    /// Lists the links that lead up each of a block's lines along an axis.
    fn lines(&self, block: &[Vec<u32>; 3], axis: usize) -> Vec<Vec<Link>> {
        let [across, beyond] = [(axis + 1) % 3, (axis + 2) % 3];
        let mut stops = block[axis].clone();
        stops.extend(self.is_ring(block, axis).then(|| stops[0]));
        let line = |a: u32, b: u32| {
            let at = |coordinate| {
                let mut chip = [0; 3];
                (chip[axis], chip[across], chip[beyond]) = (coordinate, a, b);
                chip
            };
            stops.windows(2).flat_map(|pair| self.network.route(at(pair[0]), at(pair[1]))).collect()
        };
        block[across]
            .iter()
            .flat_map(|&a| block[beyond].iter().map(move |&b| (a, b)))
            .map(|(a, b)| line(a, b))
            .collect()
    }

    /// The first device of each pair sends `size` bytes to the second.
    fn send(&self, pairs: impl Iterator<Item = (usize, usize)>, size: f64) -> Exchange {
        let (mut exchange, mut hops) = (Exchange::default(), 0);
        let mut loads: BTreeMap<Link, f64> = BTreeMap::new();
        for (from, to) in pairs.filter(|(from, to)| from != to) {
            let route = self.network.route(self.chip(from), self.chip(to));
            hops = hops.max(route.len().max(1));
            if route.is_empty() {
                exchange.moving = self.network.crossing_within_chip(size);
                exchange.uses[WITHIN_CHIP] = true;
            }
            for link in route {
                *loads.entry(link).or_default() += size;
                exchange.uses[link.axis] = true;
            }
        }
        let busiest = self.network.crossing(loads.into_values().fold(0.0, f64::max));
        Exchange {
            moving: exchange.moving.max(busiest),
            latency: self.network.latency(hops),
            ..exchange
        }
    }
}

impl Exchange {
    fn times(self, count: f64) -> Exchange {
        Exchange { moving: self.moving * count, latency: self.latency * count, ..self }
    }
}
