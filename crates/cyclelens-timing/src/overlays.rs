//! Code that is too long for the core is fetched in pieces, and the core waits between them.

use std::ops::Range;

use cyclelens_machine::{Gigahertz, Machine, Overlays};
use cyclelens_model::StallReason;

use crate::meter::Meter;
use crate::waits::{Clock, Wait, Waits};

pub struct Fetcher {
    overlays: Overlays,
    clock_rate: Gigahertz,
    /// The bundle at which each overlay but the first starts.
    starts: Vec<usize>,
    current: usize,
    pub waits: Waits,
}

impl Fetcher {
    /// `bundles` are those of the code that are not empty. There is no fetcher for code that fits,
    /// or on a machine whose overlays are not known.
    pub fn new(bundles: impl Iterator<Item = usize> + Clone, machine: &Machine) -> Option<Fetcher> {
        let overlays = machine.overlays.as_ref()?.value;
        (bundles.clone().count() > machine.code_capacity.value).then(|| Fetcher {
            overlays,
            clock_rate: machine.clock.value,
            starts: bundles.step_by(overlays.length.max(1)).skip(1).collect(),
            current: 0,
            waits: Waits::new(),
        })
    }

    pub fn show(&mut self, meter: &mut Meter) {
        meter.exactly(self.current);
        meter.sums(self.waits.values_mut());
    }

    /// Goes through the overlays that hold `bundles`, and holds `clock` at each change. `waiter`
    /// gives the instruction that waits at a bundle.
    pub fn fetch(
        &mut self,
        bundles: &Range<usize>,
        clock: &mut impl Clock,
        waiter: impl Fn(usize) -> usize,
    ) {
        let [first, last] = [bundles.start, bundles.end - 1]
            .map(|bundle| self.starts.partition_point(|&start| start <= bundle));
        for next in first..=last {
            let time = match next.abs_diff(std::mem::replace(&mut self.current, next)) {
                0 => continue,
                1 => self.overlays.switch,
                _ => self.overlays.switch + self.overlays.load,
            };
            let bundle = if next == first { bundles.start } else { self.starts[next - 1] };
            let instruction = waiter(bundle);
            let waited = clock.block_until(clock.now() + self.clock_rate.cycles_in(time).0);
            let wait = Wait { instruction, reason: StallReason::Overlay, operand: None };
            *self.waits.entry(wait).or_default() += waited;
        }
    }
}
