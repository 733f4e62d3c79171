//! Counts the instructions of a kernel, for the checks against real schedules and Mosaic's passes.

use std::collections::{BTreeMap, BTreeSet};

use cyclelens_machine::Machine;
use serde::Serialize;

use crate::code::{Code, Kind, Known};
use crate::expand::Module;
use crate::graph::{Graph, OpId};

#[derive(Debug, Default, Serialize)]
pub struct Counts {
    /// The instructions that run, by their kind and then by their name.
    pub instructions: BTreeMap<String, BTreeMap<&'static str, u64>>,
    /// The ops among them whose expansions are guesses.
    pub guessed: BTreeSet<String>,
}

/// Each op counts once, however often a loop runs it.
pub fn count_instructions(graph: &Graph, machine: &Machine) -> Counts {
    let (module, mut counts) = (Module::new(graph, machine), Counts::default());
    let mut holders = Vec::from_iter(graph.functions.first().copied());
    while let Some(holder) = holders.pop() {
        for region in &graph.op(holder).regions {
            let has_regions = |id: &OpId| !graph.op(*id).regions.is_empty();
            holders.extend(region.ops.iter().copied().filter(has_regions));
            for block in region.ops.split_inclusive(has_regions) {
                add(&mut counts, graph, &module.expand(block));
            }
        }
    }
    counts
}

fn add(counts: &mut Counts, graph: &Graph, code: &Code) {
    let mut is_needed = vec![false; code.instructions.len()];
    for effect in &code.effects {
        is_needed[effect.0 as usize] = true;
    }
    for (index, instruction) in code.instructions.iter().enumerate().rev() {
        if !is_needed[index] {
            continue;
        }
        let operation = instruction.operation;
        for input in operation.inputs.into_iter().flatten() {
            is_needed[input.0 as usize] = true;
        }
        if !matches!(operation.kind, Kind::Constant | Kind::Join) {
            let names = counts.instructions.entry(format!("{:?}", operation.kind)).or_default();
            *names.entry(operation.name).or_default() += 1;
            if code.known.get(&instruction.op).is_none_or(|&known| known == Known::Guess) {
                counts.guessed.insert(graph.op(instruction.op).name.clone());
            }
        }
    }
}
