//! The links among the chips of a slice, and the way that data takes over them.
//!
//! The chips form a grid of two or three axes. Data goes along the first axis, then along the next.
//! On a large slice, a link also joins the two ends of each line, and data takes the shorter way.

use cyclelens_machine::{Bytes, Machine};
use cyclelens_model::Assumption;

/// A chip's coordinates.
pub type Chip = [u32; 3];

/// One direction of the link that leaves `chip` along `axis`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Link {
    pub chip: Chip,
    pub axis: usize,
    pub goes_up: bool,
}

#[derive(Clone, Copy)]
pub struct Network<'a> {
    pub machine: &'a Machine,
    sides: [u32; 3],
}

impl<'a> Network<'a> {
    /// `slice` has the chips along each axis. An empty one stands for the machine's smallest.
    pub fn new(machine: &'a Machine, slice: &[u32]) -> Self {
        let known = &machine.slices.value;
        let slice = known.iter().find(|it| *it == slice).or(known.first());
        let side = |axis: usize| slice.and_then(|it| it.get(axis)).copied().unwrap_or(1);
        Network { machine, sides: [0, 1, 2].map(side) }
    }

    /// Returns the chip with this number, if there is one. The first axis counts fastest.
    pub fn chip(&self, number: u32) -> Option<Chip> {
        let [x, y, _] = self.sides;
        Some([number % x, number / x % y, number / x / y]).filter(|chip| self.has(chip))
    }

    pub fn has(&self, chip: &Chip) -> bool {
        chip.iter().zip(self.sides).all(|(&at, side)| at < side)
    }

    pub fn is_ring(&self, axis: usize) -> bool {
        let rings = self.machine.link.rings.value;
        let fits = |side: &u32| side.is_multiple_of(rings.length);
        if rings.needs_every_axis { self.sides.iter().all(fits) } else { fits(&self.sides[axis]) }
    }

    /// Lists the links from one of its chips to another.
    pub fn route(&self, mut chip: Chip, to: Chip) -> Vec<Link> {
        let mut links = Vec::new();
        for (axis, side) in self.sides.into_iter().enumerate() {
            let upwards = (to[axis] + side - chip[axis]) % side;
            let goes_up = match self.is_ring(axis) {
                // Both ways are as long, so half of the chips take each.
                true if 2 * upwards == side => chip[axis].is_multiple_of(2),
                true => 2 * upwards < side,
                false => to[axis] > chip[axis],
            };
            while chip[axis] != to[axis] {
                links.push(Link { chip, axis, goes_up });
                chip[axis] = (chip[axis] + if goes_up { 1 } else { side - 1 }) % side;
            }
        }
        links
    }

    /// Returns the cycles in which one link carries this many bytes.
    pub fn crossing(&self, size: f64) -> f64 {
        let time = self.machine.link.bandwidth.value.time_to_move(Bytes(1));
        self.machine.clock.value.cycles_in(time).0 * size
    }

    /// Returns the cycles in which this many bytes pass between the two devices of a chip.
    pub fn crossing_within_chip(&self, size: f64) -> f64 {
        let link = &self.machine.link;
        let speed = link.within_chip.as_ref().unwrap_or(&link.bandwidth);
        self.crossing(size) * link.bandwidth.value.0 / speed.value.0
    }

    /// Returns the cycles by which this many hops delay the data.
    pub fn latency(&self, hops: usize) -> f64 {
        self.machine.clock.value.cycles_in(self.machine.link.latency.value).0 * hops as f64
    }
}

/// States the figures of a machine's links, and their source.
pub fn assumption(machine: &Machine) -> Assumption {
    let link = &machine.link;
    Assumption::Links {
        bandwidth: link.bandwidth.value,
        latency: link.latency.value.into(),
        source: link.bandwidth.source.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_large_slice_joins_the_ends_of_its_lines() {
        let hops = |chip, slice: &[u32], to| {
            Network::new(Machine::named(chip).unwrap(), slice).route([0; 3], to).len()
        };
        assert_eq!(hops("v6e", &[8, 16], [7, 15, 0]), 7 + 1);
        assert_eq!(hops("v5p", &[2, 4, 4], [1, 3, 3]), 1 + 3 + 3);
        assert_eq!(hops("v5p", &[4, 4, 4], [2, 3, 3]), 2 + 1 + 1);
    }
}
