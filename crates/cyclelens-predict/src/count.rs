//! Counts the instructions of a kernel of straight-line code, for the check against Mosaic's passes.

use std::collections::{BTreeMap, BTreeSet};

use cyclelens_machine::Machine;
use serde::Serialize;

use crate::code::{Kind, Known};
use crate::expand::Module;
use crate::graph::Graph;

#[derive(Debug, Default, Serialize)]
pub struct Counts {
    /// The instructions that run, by their kind and then by their name.
    pub instructions: BTreeMap<String, BTreeMap<&'static str, u64>>,
    /// The ops among them whose expansions are guesses.
    pub guessed: BTreeSet<String>,
}

/// The kernel's whole body is taken as one block.
pub fn count_instructions(graph: &Graph, machine: &Machine) -> Counts {
    let mut counts = Counts::default();
    let Some(body) = graph.functions.first().and_then(|&it| graph.op(it).regions.first()) else {
        return counts;
    };
    let code = Module::new(graph, machine).expand(&body.ops);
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
    counts
}
