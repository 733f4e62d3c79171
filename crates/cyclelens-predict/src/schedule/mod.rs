//! Places a block's instructions on the chip's units, and tells what each op costs.
//!
//! It goes through the stages that the real compiler's schedules show:
//!
//! 1. `tasks` finds what each instruction needs. The MXUs, the XLUs and the EUP are queues, which take
//!    their work in the order of the source. That is why two attention heads overlap so little.
//! 2. `order` lists the instructions so that each value is used soon after it is made.
//! 3. `slots` places them with no regard to registers, and then moves what can wait up to its use.
//! 4. `registers` goes through that schedule, spills what does not fit, and packs it all again.
//! 5. `costs` shares the cycles among the ops.
//! 6. `losses` adds what the real compiler is measured to lose against such a schedule.

mod batches;
mod bound;
mod costs;
mod ledger;
mod losses;
mod order;
mod priced;
mod queues;
mod registers;
mod run_ahead;
mod slots;
mod spill_room;
mod stalls;
mod task;
mod tasks;
#[cfg(test)]
mod tests;

use cyclelens_machine::Machine;

pub(crate) use self::priced::{Cost, Priced};
pub(crate) use self::task::capacity;
use self::tasks::Tasks;
use crate::code::Code;

pub(crate) fn schedule(code: &Code, machine: &Machine) -> Priced {
    if code.is_full() {
        return bound::busiest_unit(code, machine);
    }
    let tasks = Tasks::of(code, machine);
    let order = order::depth_first(code, &tasks);
    let order = slots::by_time(&tasks, order, machine);
    let packed = registers::pack(&tasks, &order, machine);
    let mut priced = costs::share(code, &tasks, &packed, machine);
    priced.spilled = spill_room::needed(code, &tasks, &order, machine);
    losses::add(&mut priced, machine);
    priced
}

/// Returns the scalar cycles that the compiler's own pipeline adds to each step of a grid of this many
/// `axes`. It copies this many `windows`, whose index maps have this many ops in all.
pub(crate) fn step_cycles(machine: &Machine, axes: usize, windows: usize, index_ops: usize) -> f64 {
    let overhead = &machine.core.overhead;
    overhead.step.value
        + overhead.axis.value * axes as f64
        + overhead.window.value * windows as f64
        + overhead.index_op.value * index_ops as f64
}
