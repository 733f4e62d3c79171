//! Tells how far the scalar code after a block can overlap with that block's vector code.
//!
//! The scalar unit issues every instruction, and puts those for the vector units into a short queue.
//! Once a block's last few are in there, it goes on with what follows, while they wait for their inputs.

use cyclelens_machine::Machine;
use cyclelens_model::Unit;

use super::registers::Packed;
use super::tasks::Tasks;
use crate::code::Kind;

/// Returns the `lead` and the `tail` of a [`super::Priced`].
pub(super) fn lead_and_tail(
    tasks: &Tasks,
    packed: &Packed,
    machine: &Machine,
) -> (Option<f64>, f64) {
    let timed = || tasks.all.iter().zip(packed.times.iter().copied());
    let is_vector = |unit: Option<Unit>| unit.is_some_and(|unit| unit != Unit::Scalar);
    let vector = timed().filter(|(task, _)| is_vector(task.unit)).map(|(_, time)| time);
    let mut cycles = Vec::from_iter(vector.chain(packed.spills.iter().map(|spill| spill.time)));
    cycles.sort_unstable();
    cycles.dedup();
    let (Some(&first), Some(&last)) = (cycles.first(), cycles.last()) else { return (None, 0.0) };
    let queued = &cycles[cycles.len().saturating_sub(machine.run_ahead.value.max(1))..];
    // It cannot go past an instruction that needs a vector's value, or a store that has been done.
    let awaits_vectors = |kind| matches!(kind, Kind::ToScalar | Kind::DmaStart | Kind::Signal);
    let held = timed().filter(|(task, _)| awaits_vectors(task.kind));
    let held = held.map(|(task, time)| time + u32::from(task.latency));
    // Issuing those last instructions takes it a cycle each.
    let free = held.fold(queued[0] + queued.len() as u32 - 1, u32::max);
    (Some(first.into()), last.saturating_sub(free).into())
}
