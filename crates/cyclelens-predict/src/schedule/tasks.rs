//! What each instruction of a block needs of the chip, and which others it must follow.

use cyclelens_machine::Machine;
use cyclelens_model::Unit;

use super::knob;
use crate::code::{Code, Kind, Operation};

/// A place in a cycle that only a few instructions can share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Slot {
    Valu,
    Load,
    Store,
    Pop,
    Scalar,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Task {
    pub(super) kind: Kind,
    /// Its index in the code.
    pub(super) instruction: u32,
    /// The tasks whose results it needs. Any that are missing are [`NONE`], and come last.
    inputs: [u32; 3],
    /// The task before it in its unit's queue.
    pub(super) previous: u32,
    /// The cycles from that task's start to its own.
    pub(super) gap: u16,
    /// The cycles from when its inputs are ready to its own start.
    pub(super) delay: u16,
    /// The cycles from its start until its result is ready.
    pub(super) latency: u16,
    /// The cycles for which it keeps its unit busy.
    pub(super) hold: u16,
    pub(super) slot: Option<Slot>,
    pub(super) unit: Option<Unit>,
    /// Its result takes a vector register.
    pub(super) has_vreg: bool,
}

pub(super) const NONE: u32 = u32::MAX;

/// The instructions that lead to an effect, in the order of the code.
pub(super) struct Tasks {
    pub(super) all: Vec<Task>,
    /// The users of task `n` are `users[starts[n]..starts[n + 1]]`.
    starts: Vec<u32>,
    users: Vec<u32>,
}

impl Task {
    pub(super) fn inputs(&self) -> impl Iterator<Item = usize> + Clone + use<> {
        self.inputs.into_iter().take_while(|&input| input != NONE).map(|input| input as usize)
    }

    pub(super) fn previous(&self) -> Option<usize> {
        (self.previous != NONE).then_some(self.previous as usize)
    }
}

impl Tasks {
    pub(super) fn of(code: &Code, machine: &Machine) -> Tasks {
        let live = live(code);
        let count = |kind| {
            let all = code.instructions.iter().zip(&live);
            all.filter(|(it, is_live)| **is_live && it.operation.kind == kind).count()
        };
        // A few vregs stay in registers from one block to the next. Many go through memory.
        let many = machine.core.vregs.value as usize * knob("MANY", 4) as usize / 8;
        let (loads_incoming, stores_outgoing) =
            (count(Kind::Incoming) > many, count(Kind::Outgoing) > many);
        let mut numbers = vec![NONE; live.len()];
        let mut all: Vec<Task> = Vec::new();
        let mut queues = Queues::new(machine);
        for (index, instruction) in code.instructions.iter().enumerate() {
            if !live[index] {
                continue;
            }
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

/// Returns a task with no inputs yet.
pub(super) fn needs(operation: Operation, machine: &Machine) -> Task {
    let (latency, interval) = (&machine.core.latency, &machine.core.interval);
    let scalar = |hold, latency| (Some(Unit::Scalar), Some(Slot::Scalar), hold, latency);
    let xlu = |hold, latency| (Some(Unit::Xlu), None, hold, latency);
    let (unit, slot, hold, latency) = match operation.kind {
        Kind::Constant | Kind::Incoming | Kind::Outgoing | Kind::Join => (None, None, 0, 0),
        Kind::Valu | Kind::Mask => (Some(Unit::Valu), Some(Slot::Valu), 1, latency.valu.value),
        Kind::Load => (Some(Unit::Load), Some(Slot::Load), 1, 1),
        Kind::Store => {
            let reload = machine.store_to_load.as_ref().map_or(1, |cycles| cycles.value as u32);
            (Some(Unit::Store), Some(Slot::Store), 1, reload)
        }
        Kind::Eup => (Some(Unit::Eup), Some(Slot::Valu), interval.eup.value, latency.eup.value),
        Kind::LaneReduce => xlu(interval.lane_reduce.value, latency.lane_reduce.value),
        Kind::LanePermute => xlu(interval.lane_permute.value, latency.lane_permute.value),
        Kind::TransposeIn => xlu(interval.transpose.value, interval.transpose.value),
        Kind::TransposeOut => xlu(0, 0),
        // The first matmul may start in the last cycle of the push.
        Kind::Weights { cycles, .. } => {
            (Some(Unit::Mxu), None, cycles.into(), u32::from(cycles).saturating_sub(1))
        }
        Kind::Matmul { cycles, .. } => (Some(Unit::Mxu), None, cycles.into(), latency.mxu.value),
        Kind::Pop => (None, Some(Slot::Pop), 1, 1),
        Kind::Scalar | Kind::Signal | Kind::DmaStart | Kind::Branch => scalar(1, 1),
        Kind::Predicate => scalar(1, 2),
        Kind::Wait => scalar(2, 2),
        Kind::ScalarLoad => scalar(1, latency.scalar_load.value),
        Kind::ToScalar => scalar(1, latency.to_scalar.value),
    };
    Task {
        kind: operation.kind,
        instruction: 0,
        inputs: [NONE; 3],
        previous: NONE,
        gap: 0,
        delay: if operation.kind == Kind::Pop { operation.immediate as u16 } else { 0 },
        latency: latency as u16,
        hold: hold as u16,
        slot,
        unit,
        has_vreg: matches!(operation.kind, Kind::Incoming | Kind::Valu | Kind::Load | Kind::Pop),
    }
}

/// The last task in the queue of each unit that takes its work in the order of the source.
struct Queues<'a> {
    machine: &'a Machine,
    eup: u32,
    /// Each XLU's last task, and the cycles of work that it has been given.
    xlus: Vec<(u32, u64)>,
    /// The XLU of the transpose that is under way.
    transposer: usize,
    mxus: Vec<MxuQueue>,
    transfer: u32,
    /// The part of a cycle that the starts of transfers so far have left over.
    fraction: f64,
}

#[derive(Clone, Copy)]
struct MxuQueue {
    matmul: u32,
    /// The last push of weights, or the matmul that took those and so made room for the next.
    weights: u32,
}

impl<'a> Queues<'a> {
    fn new(machine: &'a Machine) -> Self {
        let idle = MxuQueue { matmul: NONE, weights: NONE };
        Queues {
            machine,
            eup: NONE,
            xlus: vec![(NONE, 0); machine.signature.xlus.max(1) as usize],
            transposer: 0,
            mxus: vec![idle; machine.signature.mxus.max(1) as usize],
            transfer: NONE,
            fraction: 0.5,
        }
    }

    /// Puts `task`, which is about to be added to `earlier`, at the end of its unit's queue.
    fn enter(&mut self, task: &mut Task, earlier: &[Task]) {
        let own = earlier.len() as u32;
        let follows = |kind| task.inputs().any(|input| earlier[input].kind == kind);
        let is_pushing = |last: u32| {
            earlier.get(last as usize).is_some_and(|it| matches!(it.kind, Kind::Weights { .. }))
        };
        task.previous = match task.kind {
            Kind::Eup => std::mem::replace(&mut self.eup, own),
            Kind::LaneReduce | Kind::LanePermute | Kind::TransposeIn => {
                let idlest = (0..self.xlus.len()).min_by_key(|&xlu| self.xlus[xlu].1).unwrap_or(0);
                if task.kind != Kind::TransposeIn || !follows(Kind::TransposeIn) {
                    self.transposer = idlest;
                }
                let (last, load) = &mut self.xlus[self.transposer];
                *load += u64::from(task.hold);
                std::mem::replace(last, own)
            }
            Kind::TransposeOut => {
                let core = &self.machine.core;
                let (first, next) = (core.latency.transpose.value, core.interval.transpose.value);
                let is_first = follows(Kind::TransposeIn);
                task.delay = if is_first { first.saturating_sub(next) } else { next } as u16;
                NONE
            }
            Kind::Weights { mxu, .. } => {
                std::mem::replace(&mut self.mxus[mxu as usize].weights, own)
            }
            Kind::Matmul { mxu, .. } => {
                let queue = &mut self.mxus[mxu as usize];
                if is_pushing(queue.weights) {
                    queue.weights = own;
                }
                std::mem::replace(&mut queue.matmul, own)
            }
            Kind::DmaStart => {
                let cycles = self.fraction + self.machine.core.overhead.dma_start.value;
                self.fraction = cycles.fract();
                task.hold = (cycles as u16).max(1);
                task.latency = task.hold;
                std::mem::replace(&mut self.transfer, own)
            }
            Kind::Signal | Kind::Wait => std::mem::replace(&mut self.transfer, own),
            _ => NONE,
        };
        task.gap = task.previous().map_or(0, |previous| match (task.kind, earlier[previous]) {
            (Kind::Weights { .. }, Task { kind: Kind::Matmul { .. }, .. }) => 1,
            (_, previous) => previous.hold,
        });
    }
}
