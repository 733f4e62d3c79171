//! Finds the actions of a launch that a guess decides, whether directly or through a scalar.
//!
//! After `pl.when(data)` has set `s[0]`, the length of `pl.loop(0, s[0])` is as unknown as the data.
//! So all that a doubtful action could write is in doubt, and so is all that follows from that. The
//! order of the actions is ignored and a buffer counts as a whole, which can only lower a floor.

use std::collections::BTreeSet;
use std::ops::Range;

use cyclelens_model::Guess;
use rustc_hash::FxHashMap;

use crate::flow::{Action, Origin, Program, Register};
use crate::graph::{Graph, OpId};
use crate::play::Run;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Holder {
    Register(u32),
    Buffer(usize),
}

/// For each action, the guess that decides it, if any: a branch, a loop's length or a size.
pub(super) fn doubts(graph: &Graph, program: &Program, run: &Run) -> Vec<Option<Origin>> {
    let mut doubts = vec![None; program.actions.len()];
    let mut in_doubt = FxHashMap::<Holder, Origin>::default();
    loop {
        let before = in_doubt.len();
        for (index, (action, &origin)) in program.actions.iter().zip(&program.origins).enumerate() {
            let cause =
                |holders: Vec<Holder>| holders.iter().find_map(|it| in_doubt.get(it).copied());
            if run.taken[index] > 0
                && let Some((steered, guesses, inputs)) = steering(graph, program, index)
            {
                let is_guessed = guesses.iter().any(|&it| run.guesses.contains_key(&(origin, it)));
                if let Some(cause) = is_guessed.then_some(origin).or_else(|| cause(inputs)) {
                    doubts[steered].fill(Some(cause));
                }
            }
            if let Some((written, read)) = effect(action)
                && let Some(cause) = doubts[index].or_else(|| cause(read))
            {
                in_doubt.entry(written).or_insert(cause);
            }
        }
        if in_doubt.len() == before {
            return doubts;
        }
    }
}

/// Returns the actions that the one at `index` steers, the guesses that it may need, and its inputs.
fn steering(
    graph: &Graph,
    program: &Program,
    index: usize,
) -> Option<(Range<usize>, &'static [Guess], Vec<Holder>)> {
    Some(match (&program.actions[index], program.origins[index]) {
        (&Action::Branch { condition, end, .. }, _) => {
            (index..program.at(end), &[Guess::BodyRuns], registers([condition]))
        }
        (&Action::Stay { condition, number }, _) => {
            (program.extent(&program.loops[number]), &[Guess::LoopRunsOnce], registers([condition]))
        }
        (Action::Start(it), _) => {
            let sizes = registers(it.from.sizes().chain(it.to.sizes()));
            (index..index + 1, &[Guess::UnknownSize, Guess::BodyRuns], sizes)
        }
        // A grid of an unknown size may have no steps.
        (Action::Guess(Guess::LoopRunsOnce), _) => {
            (index..program.actions.len(), &[Guess::LoopRunsOnce], Vec::new())
        }
        (Action::Guess(Guess::UnknownEffect), Origin::Op(op)) => {
            let inside = ops_inside(graph, op);
            let after = program.origins[index + 1..].iter();
            let count = after.take_while(|origin| inside.contains(origin)).count();
            (index..index + 1 + count, &[Guess::UnknownEffect], Vec::new())
        }
        _ => return None,
    })
}

/// Returns what an action writes, and all that decides the value.
fn effect(action: &Action) -> Option<(Holder, Vec<Holder>)> {
    let register = |it: Register| Holder::Register(it.0);
    Some(match *action {
        Action::Compute { to, inputs, .. } => (register(to), registers(inputs)),
        Action::Select { to, condition, choices: [a, b] } => {
            (register(to), registers([condition, a, b]))
        }
        Action::Move { to, from } => (register(to), registers([from])),
        Action::Load { to, from } | Action::ReadSemaphore { to, semaphore: from } => {
            (register(to), vec![register(from.offset), Holder::Buffer(from.buffer)])
        }
        Action::Store { to, value }
        | Action::Signal { semaphore: to, amount: value }
        | Action::AwaitSignals { semaphore: to, amount: value } => {
            (Holder::Buffer(to.buffer), registers([to.offset, value]))
        }
        Action::Forget(buffer) => (Holder::Buffer(buffer), Vec::new()),
        Action::Start(ref it) => {
            let (from, to) = (it.from.start, it.to.start);
            let read =
                vec![register(from.offset), register(to.offset), Holder::Buffer(from.buffer)];
            (Holder::Buffer(to.buffer), read)
        }
        _ => return None,
    })
}

fn ops_inside(graph: &Graph, op: OpId) -> BTreeSet<Origin> {
    let (mut all, mut open) = (BTreeSet::new(), vec![op]);
    while let Some(op) = open.pop() {
        all.insert(Origin::Op(op));
        open.extend(graph.op(op).regions.iter().flat_map(|region| &region.ops));
    }
    all
}

fn registers(all: impl IntoIterator<Item = Register>) -> Vec<Holder> {
    all.into_iter().map(|register| Holder::Register(register.0)).collect()
}
