//! The cycles that the chip adds to a kernel's own code, and the lines that they go to.

use std::collections::BTreeMap;

use cyclelens_model::{Kernel, StackId, Stall, StallReason};
use serde::{Deserialize, Serialize};

use crate::launch::Launch;

/// A core's time, in cycles.
pub trait Clock {
    fn now(&self) -> f64;

    /// Holds the core until `time`, and returns for how long.
    fn block_until(&mut self, time: f64) -> f64;
}

pub type Waits = BTreeMap<Wait, f64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Wait {
    /// The index of the instruction that waits.
    pub instruction: usize,
    pub reason: StallReason,
    /// The index of the operand whose transfer it waits for.
    pub operand: Option<u32>,
}

/// Makes each wait a stall of its instruction. One that the compiler added, and that therefore has
/// the stack `bookkeeping`, goes to the `BlockSpec` of the operand that it waits for.
pub fn add_waits(
    kernel: &mut Kernel,
    launch: &Launch,
    waits: &Waits,
    bookkeeping: Option<StackId>,
) {
    for (wait, &cycles) in waits.iter().filter(|(_, cycles)| **cycles > 0.0) {
        let operand = wait.operand.and_then(|index| launch.operands.get(index as usize));
        let instruction = &mut kernel.code.instructions[wait.instruction];
        if let Some(spec) = operand.and_then(|operand| operand.block_spec)
            && instruction.stack == bookkeeping
        {
            instruction.stack = kernel.sources.stack_id(&[spec]);
        }
        let name =
            operand.and_then(|operand| operand.name.as_ref()).map(|name| format!("`{name}`"));
        let operand = name.or(wait.operand.map(|index| format!("operand {index}")));
        instruction.stalls.push(Stall { operand, ..Stall::new(wait.reason, cycles) });
    }
}
