//! The instructions of a block that have to run, and which others each must follow.

use cyclelens_machine::Machine;

use super::batches::interleaved;
use super::queues::Queues;
use super::task::{NONE, Task, needs};
use crate::code::{Code, Kind, Operation};

/// The instructions that lead to an effect, in the order of the code as `batches` interleaves it.
pub(super) struct Tasks {
    pub(super) all: Vec<Task>,
    /// The users of task `n` are `users[starts[n]..starts[n + 1]]`.
    starts: Vec<u32>,
    users: Vec<u32>,
}

impl Tasks {
    pub(super) fn of(code: &Code, machine: &Machine) -> Tasks {
        let live = live(code);
        let count = |kind| {
            let all = code.instructions.iter().zip(&live);
            all.filter(|(it, is_live)| **is_live && it.operation.kind == kind).count()
        };
        // A few vregs stay in registers from one block to the next. Many go through memory.
        let many = machine.core.vregs.value as usize / 2;
        let (loads_incoming, stores_outgoing) =
            (count(Kind::Incoming) > many, count(Kind::Outgoing) > many);
        let mut numbers = vec![NONE; live.len()];
        let mut all: Vec<Task> = Vec::new();
        let mut queues = Queues::new(machine);
        let order = interleaved(code, machine).into_iter().map(|index| index as usize);
        for index in order.filter(|&index| live[index]) {
            let instruction = &code.instructions[index];
            let kind = match instruction.operation.kind {
                Kind::Incoming if loads_incoming => Kind::Load,
                Kind::Outgoing if stores_outgoing => Kind::Store,
                kind => kind,
            };
            let mut task = needs(Operation { kind, ..instruction.operation }, machine);
            task.instruction = index as u32;
            let mut filled = 0;
            for input in instruction.operation.inputs.into_iter().flatten() {
                let number = numbers[input.0 as usize];
                if number != NONE && !task.inputs.contains(&number) {
                    task.inputs[filled] = number;
                    filled += 1;
                }
            }
            if kind == Kind::Pop {
                task.unit = task.inputs().next().and_then(|push| all[push].unit);
            }
            queues.enter(&mut task, &all);
            numbers[index] = all.len() as u32;
            all.push(task);
        }
        Tasks::with_users(all)
    }

    pub(super) fn len(&self) -> usize {
        self.all.len()
    }

    pub(super) fn users(&self, task: usize) -> &[u32] {
        &self.users[self.starts[task] as usize..self.starts[task + 1] as usize]
    }

    /// Returns the first cycle in which `task` could start, given when the others do.
    pub(super) fn ready(&self, task: &Task, times: &[u32]) -> u32 {
        let inputs = task.inputs().map(|input| times[input] + u32::from(self.all[input].latency));
        let in_queue = task.previous().map_or(0, |previous| times[previous] + u32::from(task.gap));
        (inputs.max().unwrap_or(0) + u32::from(task.delay)).max(in_queue)
    }

    fn with_users(all: Vec<Task>) -> Tasks {
        let mut starts = vec![0_u32; all.len() + 2];
        all.iter().flat_map(Task::inputs).for_each(|input| starts[input + 2] += 1);
        for index in 1..starts.len() {
            starts[index] += starts[index - 1];
        }
        let mut users = vec![0; starts[all.len() + 1] as usize];
        for (user, task) in all.iter().enumerate() {
            for input in task.inputs() {
                users[starts[input + 1] as usize] = user as u32;
                starts[input + 1] += 1;
            }
        }
        Tasks { all, starts, users }
    }
}

/// Marks the instructions that lead to an effect. Constants need no scheduling, and are left out.
fn live(code: &Code) -> Vec<bool> {
    let mut live = vec![false; code.instructions.len()];
    code.effects.iter().for_each(|effect| live[effect.0 as usize] = true);
    for (index, instruction) in code.instructions.iter().enumerate().rev() {
        live[index] &= instruction.operation.kind != Kind::Constant;
        if live[index] {
            let inputs = instruction.operation.inputs.into_iter().flatten();
            inputs.for_each(|input| live[input.0 as usize] = true);
        }
    }
    live
}
