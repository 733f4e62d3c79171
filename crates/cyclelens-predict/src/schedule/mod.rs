//! Places a block's instructions on the chip's units, and tells what each op costs.
//!
//! It goes through the stages that the real compiler's schedules show:
//!
//! 1. `tasks` finds what each instruction needs. The MXUs, the XLUs and the EUP are queues, which take
//!    their work in the order of the source. That is why two attention heads overlap so little.
//! 2. `order` lists the instructions so that each value is used soon after it is made.
//! 3. `slots` places them with no regard to registers, and then moves loads close to their uses.
//! 4. `registers` goes through that schedule, spills what does not fit, and packs it all again.
//! 5. `costs` shares the cycles among the ops.

mod bound;
mod costs;
mod order;
mod priced;
mod registers;
mod run_ahead;
mod slots;
mod tasks;
#[cfg(test)]
mod tests;

use cyclelens_machine::Machine;
use cyclelens_model::{PerUnit, Unit};

#[allow(unused_imports)]
pub(crate) use self::priced::{Cost, Priced, Stall, Stretch};
use self::tasks::Tasks;
use crate::code::Code;
#[allow(unused_imports)]
pub(crate) use crate::code::Multiplied;

pub(crate) fn knob(name: &str, default: u32) -> u32 {
    std::env::var(name).ok().and_then(|it| it.parse().ok()).unwrap_or(default)
}

pub(crate) fn schedule(code: &Code, machine: &Machine) -> Priced {
    if code.is_full() {
        return bound::busiest_unit(code, machine);
    }
    let tasks = Tasks::of(code, machine);
    let order = order::depth_first(code, &tasks);
    let order = slots::by_time(&tasks, order, machine);
    let packed = registers::pack(&tasks, &order, machine);
    costs::share(code, &tasks, &packed, machine)
}

/// Returns how many slots each unit has.
pub(crate) fn capacity(machine: &Machine) -> PerUnit {
    let slots = machine.core.slots.value;
    PerUnit(Unit::ALL.map(|unit| match unit {
        Unit::Mxu => machine.signature.mxus.into(),
        Unit::Xlu => machine.signature.xlus.into(),
        Unit::Eup => 1.0,
        Unit::Valu => slots.valu.into(),
        Unit::Load => slots.load.into(),
        Unit::Store => slots.store.into(),
        Unit::Scalar => slots.scalar.into(),
    }))
}

/// Returns the scalar cycles that the compiler's own pipeline adds to each step of a grid. It copies
/// this many `windows`, whose index maps have this many ops in all.
pub(crate) fn step_cycles(machine: &Machine, windows: usize, index_ops: usize) -> f64 {
    let overhead = &machine.core.overhead;
    overhead.step.value
        + overhead.window.value * windows as f64
        + overhead.index_op.value * index_ops as f64
}
