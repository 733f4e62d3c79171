//! Drops the actions that decide no branch, loop or transfer, such as a vector's address.

use super::program::{Action, Place, Program, Register};

/// A register by its index, or a buffer by its index after all the registers.
type Holder = usize;

pub(super) fn keep_what_steers(program: &mut Program) {
    let registers = program.registers.len();
    let mut writers = vec![Vec::new(); registers + program.buffers.len()];
    let mut needed: Vec<Holder> = Vec::new();
    for (index, action) in program.actions.iter().enumerate() {
        written_by(action, registers).into_iter().for_each(|holder| writers[holder].push(index));
        needed.extend(steered_by(action).into_iter().map(|register| register.0 as usize));
    }
    let mut is_needed = vec![false; writers.len()];
    while let Some(holder) = needed.pop() {
        if !std::mem::replace(&mut is_needed[holder], true) {
            let actions = writers[holder].iter().map(|&index| &program.actions[index]);
            needed.extend(actions.flat_map(|action| read_by(action, registers)));
        }
    }
    for (holder, buffer) in (registers..).zip(&mut program.buffers) {
        (buffer.steers, buffer.is_written) = (is_needed[holder], !writers[holder].is_empty());
    }

    let is_kept = |action: &Action| {
        matches!(action, Action::Start(_))
            || written_by(action, registers).is_none_or(|it| is_needed[it])
    };
    let mut moved_to = Vec::new();
    let old =
        std::mem::take(&mut program.actions).into_iter().zip(std::mem::take(&mut program.origins));
    for (action, origin) in old {
        moved_to.push(program.actions.len());
        if is_kept(&action) {
            program.actions.push(action);
            program.origins.push(origin);
        }
    }
    moved_to.push(program.actions.len());
    program.labels.iter_mut().for_each(|label| *label = moved_to[*label]);
}

fn written_by(action: &Action, registers: usize) -> Option<Holder> {
    match action {
        Action::Compute { to, .. }
        | Action::Select { to, .. }
        | Action::Move { to, .. }
        | Action::Load { to, .. }
        | Action::ReadSemaphore { to, .. } => Some(to.0 as usize),
        Action::Store { to: Place { buffer, .. }, .. } | Action::Forget(buffer) => {
            Some(registers + buffer)
        }
        Action::Start(transfer) => Some(registers + transfer.to.start.buffer),
        _ => None,
    }
}

/// Lists what decides the value that an action writes.
fn read_by(action: &Action, registers: usize) -> Vec<Holder> {
    let (inputs, buffer) = match *action {
        Action::Compute { inputs, .. } => (inputs.to_vec(), None),
        Action::Select { condition, choices: [a, b], .. } => (vec![condition, a, b], None),
        Action::Move { from, .. } => (vec![from], None),
        Action::Load { from, .. } => (vec![from.offset], Some(from.buffer)),
        Action::Store { to, value } => (vec![to.offset, value], None),
        Action::ReadSemaphore { semaphore, .. } => (vec![semaphore.offset], None),
        Action::Start(ref it) => {
            (vec![it.from.start.offset, it.to.start.offset], Some(it.from.start.buffer))
        }
        _ => (Vec::new(), None),
    };
    let inputs = inputs.into_iter().map(|register| register.0 as usize);
    inputs.chain(buffer.map(|buffer| registers + buffer)).collect()
}

/// Lists the registers that decide where an action leads, or how long it takes.
pub(crate) fn steered_by(action: &Action) -> Vec<Register> {
    match *action {
        Action::Branch { condition, .. } | Action::Stay { condition, .. } => vec![condition],
        Action::Start(ref transfer) => {
            let semaphores = [transfer.semaphore].into_iter().chain(transfer.sender);
            let sizes = transfer.from.sizes().chain(transfer.to.sizes());
            semaphores.map(|place| place.offset).chain(sizes).chain(transfer.device).collect()
        }
        Action::AwaitTransfer { semaphore, ref amount } => {
            amount.iter().flat_map(|view| view.sizes()).chain([semaphore.offset]).collect()
        }
        Action::Signal { semaphore, amount } | Action::AwaitSignals { semaphore, amount } => {
            vec![semaphore.offset, amount]
        }
        Action::Delay { nanoseconds } => vec![nanoseconds],
        _ => Vec::new(),
    }
}
