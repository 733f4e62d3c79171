//! Adds the cycles that the real compiler loses against our schedule, as timed kernels show them.
//!
//! Each loss goes to the ops that it comes from, in proportion to their part in it.

use cyclelens_machine::Machine;
use cyclelens_model::{PerUnit, Unit};

use super::priced::{Cost, Priced};
use super::task::capacity;

pub(super) fn add(priced: &mut Priced, machine: &Machine) {
    let (capacity, overhead) = (capacity(machine), &machine.core.overhead);
    let mut needed = PerUnit::default();
    priced.costs.iter().for_each(|cost| needed[cost.unit] += cost.busy / capacity[cost.unit]);
    let length = priced.cycles;

    // We hide more of the VALUs' work behind the MXUs than the compiler does. A unit that is busy all
    // the time leaves nothing to hide.
    let idle = length - needed[Unit::Valu].max(needed[Unit::Mxu]);
    let hidden = if needed[Unit::Mxu] > 0.0 { needed[Unit::Valu].min(idle) } else { 0.0 };
    let valu_work = |cost: &Cost| if cost.unit == Unit::Valu { cost.busy } else { 0.0 };
    spread(priced, hidden.min(overhead.unhidden.value), valu_work, false);

    // The compiler spills more than is needed, which shows where the stores outlast all computing.
    let spills = |cost: &Cost| if cost.unit == Unit::Store { cost.spills as f64 } else { 0.0 };
    let spilling = priced.costs.iter().map(spills).sum::<f64>() / capacity[Unit::Store];
    let exposed = needed[Unit::Store] - needed[Unit::Mxu].max(needed[Unit::Valu]);
    spread(priced, overhead.spill.value * spilling.min(exposed), spills, true);

    let mxu_work = |cost: &Cost| if cost.unit == Unit::Mxu { cost.busy } else { 0.0 };
    spread(priced, machine.mxu.loss.value * needed[Unit::Mxu], mxu_work, false);

    if priced.cycles > length {
        let factor = priced.cycles / length;
        priced.timeline.iter_mut().for_each(|stretch| stretch.cycles *= factor);
        priced.costs.iter_mut().for_each(|cost| cost.start *= factor);
        priced.issued.iter_mut().for_each(|(_, cycle)| *cycle *= factor);
    }
}

fn spread(priced: &mut Priced, cycles: f64, weight: impl Fn(&Cost) -> f64, is_spilling: bool) {
    if cycles <= 0.0 {
        return;
    }
    let whole: f64 = priced.costs.iter().map(&weight).sum();
    for cost in &mut priced.costs {
        let part = cycles * weight(cost) / whole;
        cost.work += part;
        cost.spill_bound += if is_spilling { part } else { 0.0 };
    }
    priced.cycles += cycles;
}
