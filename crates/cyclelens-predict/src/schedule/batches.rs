//! Interleaves the vregs of an op that sends each through a slow unit more than once.
//!
//! A sigmoid is an `exp` and then a reciprocal, both in the EUP. In the order of the code, each
//! reciprocal would hold up the EUP's queue until its `exp` was done. So a batch of vregs takes the
//! first step together, and then the second.

use cyclelens_machine::Machine;

use crate::code::{Code, Kind};

/// Returns the indices of all instructions, each after those of its inputs.
pub(super) fn interleaved(code: &Code, machine: &Machine) -> Vec<u32> {
    let batch = (machine.core.vregs.value / 2).max(1);
    let mut order = Vec::from_iter(0..code.instructions.len() as u32);
    // How many results of slow units lie on the longest way to each instruction, within its batch.
    let mut steps = vec![0_u16; order.len()];
    let (mut first, mut entered) = (0, 0);
    for (index, instruction) in code.instructions.iter().enumerate() {
        let inputs = instruction.operation.inputs.into_iter().flatten();
        let after = inputs
            .filter(|input| input.0 as usize >= first)
            .map(|input| steps[input.0 as usize].saturating_add(is_slow(code.kind(input)).into()));
        let step = after.max().unwrap_or(0);
        if (entered >= batch && step == 0) || instruction.op != code.instructions[first].op {
            order[first..index].sort_by_key(|&it| steps[it as usize]);
            (first, entered) = (index, 0);
        } else {
            steps[index] = step;
        }
        entered += u32::from(is_slow(instruction.operation.kind) && steps[index] == 0);
    }
    order[first..].sort_by_key(|&it| steps[it as usize]);
    order
}

fn is_slow(kind: Kind) -> bool {
    matches!(kind, Kind::Eup | Kind::LaneReduce | Kind::LanePermute)
}
