//! Checks an engine's result against a count of the same kernel that was made from its jaxpr.

use cyclelens_machine::{Bytes, Cycles, Machine};
use cyclelens_model::Violation;

use crate::launch::{CountedBytes, Launch};

/// What an engine found.
pub struct Outcome<'a> {
    pub cycles: Cycles,
    /// For each operand by its index, the bytes that it moved. An operand outside HBM has none.
    pub moved: &'a dyn Fn(usize) -> Option<Bytes>,
    /// The engine may have taken another path than the one that was counted.
    pub has_guessed: bool,
}

pub fn check(machine: &Machine, launch: &Launch, outcome: &Outcome) -> Option<Violation> {
    let in_hbm: Vec<(usize, CountedBytes, Bytes)> = (launch.counted.operands.iter().enumerate())
        .filter_map(|(index, counted)| Some((index, (*counted)?, (outcome.moved)(index)?)))
        .collect();
    for &(index, CountedBytes { least, most }, moved) in &in_hbm {
        if !outcome.has_guessed && !(least..=most).contains(&moved) {
            let implied = if moved < least { least } else { most };
            return Some(Violation::OtherBytes { operand: launch.name_of(index), moved, implied });
        }
    }
    let least = in_hbm.iter().fold(Bytes(0), |sum, (_, counted, _)| sum.plus(counted.least));
    let moving = machine.clock.value.cycles_in(machine.hbm.peak.value.time_to_move(least)).0;
    let floor = moving.max(multiplying(launch, machine) / f64::from(machine.cores.value));
    (outcome.cycles.0 < floor).then_some(Violation::TooFast { floor: floor.round() as u64 })
}

/// Returns the cycles that one core's MXUs need for the kernel's matmuls.
fn multiplying(launch: &Launch, machine: &Machine) -> f64 {
    let matmuls = launch.counted.matmuls.iter().flatten();
    let cycles = matmuls.map(|each| each.flops / machine.mxu.flops_per_cycle_for(&each.dtypes));
    cycles.sum::<f64>() / f64::from(machine.signature.mxus)
}
