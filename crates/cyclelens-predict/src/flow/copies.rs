//! Turns a kernel's own copies and semaphores into actions.

use cyclelens_model::Guess;

use super::builder::Builder;
use super::program::{Action, Register, Transfer, View};
use crate::graph::Op;

/// The groups of a DMA's operands, in their order. Each has one operand or none.
const SOURCE: usize = 0;
const SOURCE_SEMAPHORE: usize = 1;
const TARGET: usize = 2;
const TARGET_SEMAPHORE: usize = 3;
const DEVICE: usize = 4;

/// A signal with more than a semaphore and an amount goes to another core or device.
pub(super) fn is_foreign_signal(op: &Op) -> bool {
    op.name == "tpu.sem_signal" && op.operands.len() > 2
}

/// Returns whether the op is about copies or semaphores. `views` and `inputs` are by the position
/// of the operand.
pub(super) fn add(
    code: &mut Builder,
    op: &Op,
    views: &[Option<View>],
    inputs: &[Register],
) -> bool {
    let is_ours = op.name.contains("_dma") || op.name.starts_with("tpu.sem_");
    if is_ours && !is_foreign_signal(op) {
        code.push(action(op, views, inputs).unwrap_or(Action::Guess(Guess::UnknownEffect)));
    }
    is_ours
}

fn action(op: &Op, views: &[Option<View>], inputs: &[Register]) -> Option<Action> {
    let counts = op.integers("operandSegmentSizes").unwrap_or_default();
    let position = |group: usize| {
        (*counts.get(group)? == 1)
            .then(|| counts[..group].iter().filter(|&&count| count > 0).count())
    };
    let at = |position: usize| views.get(position)?.clone();
    let view = |group: usize| at(position(group)?);
    let awaits = |semaphore: View, amount: View| Action::AwaitTransfer {
        semaphore: semaphore.start,
        amount: Some(amount.into()),
    };
    Some(match op.name.as_str() {
        "tpu.enqueue_dma" => Action::Start(Box::new(Transfer {
            from: view(SOURCE)?,
            to: view(TARGET)?,
            semaphore: view(TARGET_SEMAPHORE)?.start,
            sender: view(SOURCE_SEMAPHORE).map(|view| view.start),
            device: position(DEVICE).and_then(|position| inputs.get(position).copied()),
        })),
        "tpu.wait_dma" if op.attribute("wait_target") == Some("false") => {
            awaits(view(SOURCE_SEMAPHORE)?, view(SOURCE)?)
        }
        "tpu.wait_dma" => awaits(view(TARGET_SEMAPHORE)?, view(TARGET)?),
        "tpu.wait_dma2" => awaits(at(0)?, at(2)?),
        "tpu.sem_signal" => Action::Signal { semaphore: at(0)?.start, amount: *inputs.get(1)? },
        "tpu.sem_wait" => Action::AwaitSignals { semaphore: at(0)?.start, amount: *inputs.get(1)? },
        _ => return None,
    })
}
