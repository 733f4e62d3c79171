//! Finds the `dot` of matmuls that have lost their location.
//!
//! libtpu 0.0.42 rewrites a narrow matmul for the 256-wide MXU into new instructions, and gives
//! them no location. Their operands' lines would take the cost. But ordinals follow program order
//! and the proto still lists the dead ones, so the `dot` lies between the instructions that feed
//! the new ones and those that use their results.

use std::collections::BTreeMap;

use cyclelens_model::{StackId, Unit};
use rustc_hash::FxHashMap;

use crate::bundles::Program;
use crate::dataflow::Dataflow;
use crate::opcode::Class;

/// How many unlocated instructions, such as packs and spills, to look through.
const REACH: usize = 4;

/// What the proto says of one ordinal, dead or alive.
pub(crate) struct Origin {
    pub(crate) stack: StackId,
    pub(crate) is_dot: bool,
}

/// Returns whether some matmul fitted several dots, so that its line is a guess.
pub(crate) fn restore(
    program: &Program,
    flow: &Dataflow,
    origins: &BTreeMap<u32, Origin>,
    stacks: &mut [Option<StackId>],
) -> bool {
    let groups = groups(program, stacks);
    if groups.is_empty() {
        return false;
    }
    let mut extents: FxHashMap<StackId, (u32, u32)> = FxHashMap::default();
    for (&ordinal, origin) in origins {
        extents.entry(origin.stack).or_insert((ordinal, ordinal)).1 = ordinal;
    }
    // The earliest and the latest place in program order of each nearest located neighbour.
    let neighbours = |group: &[usize], step: &dyn Fn(usize) -> Vec<usize>| {
        let (mut ring, mut found) = (group.to_vec(), Vec::new());
        for _ in 0..REACH {
            ring = ring.into_iter().flat_map(step).collect();
            // Addresses are shared by loads and stores from anywhere, so only data tells the order.
            ring.retain(|&other| {
                let class = program.instructions[other].class;
                class.handles_data() && !uses_mxu(class)
            });
            for &other in &ring {
                let ordinal = program.instructions[other].ordinal;
                let exact = origins.contains_key(&ordinal).then_some((ordinal, ordinal));
                found.extend(exact.or_else(|| extents.get(&stacks[other]?).copied()));
            }
            ring.retain(|&other| stacks[other].is_none());
        }
        found
    };
    let candidates = |group: &Vec<usize>| {
        let after = neighbours(group, &|i| flow.producers(i).to_vec())
            .iter()
            .map(|n| n.0)
            .max()
            .unwrap_or(0);
        // Late passes number other matmuls' pops among these, and their users may come earlier.
        let users = neighbours(group, &|i| flow.consumers(i).to_vec());
        let before = users.iter().map(|n| n.1).filter(|&end| end >= after).min();
        let between = origins
            .range(after..)
            .take_while(|(ordinal, _)| before.is_none_or(|end| **ordinal <= end));
        let mut dots: Vec<StackId> = Vec::new();
        for (_, origin) in between.filter(|(_, origin)| origin.is_dot) {
            if !dots.contains(&origin.stack) {
                dots.push(origin.stack);
            }
        }
        dots
    };
    let mut fits: Vec<Vec<StackId>> = groups.iter().map(candidates).collect();

    // A dot that is known to have its matmuls is no candidate for others.
    let located =
        program.instructions.iter().zip(&*stacks).filter(|(i, _)| i.class == Class::Matmul);
    let mut taken: Vec<StackId> = located.filter_map(|(_, stack)| *stack).collect();
    for _ in 0..REACH {
        taken.extend(fits.iter().filter(|dots| dots.len() == 1).map(|dots| dots[0]));
        taken.sort_unstable();
        taken.dedup();
        for dots in fits.iter_mut().filter(|dots| dots.iter().any(|dot| !taken.contains(dot))) {
            dots.retain(|dot| !taken.contains(dot));
        }
    }
    // Groups that still fit the same dots are dealt out to them in order.
    let mut alike: BTreeMap<&[StackId], Vec<&[usize]>> = BTreeMap::new();
    for (group, dots) in groups.iter().zip(&fits).filter(|(_, dots)| !dots.is_empty()) {
        alike.entry(dots).or_default().push(group);
    }
    for (dots, groups) in &alike {
        for (position, group) in groups.iter().enumerate() {
            group.iter().for_each(|&index| {
                stacks[index] = Some(dots[position * dots.len() / groups.len()])
            });
        }
    }
    alike.keys().any(|dots| dots.len() > 1)
}

fn uses_mxu(class: Class) -> bool {
    class.unit() == Some(Unit::Mxu)
}

/// The unlocated instructions of each rewritten matmul: weight pushes, then matmuls and pops.
fn groups(program: &Program, stacks: &[Option<StackId>]) -> Vec<Vec<usize>> {
    let class = |index: usize| program.instructions[index].class;
    let is_lost = |&index: &usize| {
        stacks[index].is_none() && uses_mxu(class(index)) && class(index) != Class::MatPrep
    };
    let mut lost: Vec<usize> = (0..stacks.len()).filter(is_lost).collect();
    lost.sort_by_key(|&index| program.instructions[index].ordinal);
    let continues =
        |&a: &usize, &b: &usize| class(b) != Class::MatPush || class(a) == Class::MatPush;
    let has_matmul = |group: &&[usize]| group.iter().any(|&index| class(index) == Class::Matmul);
    lost.chunk_by(continues).filter(has_matmul).map(<[usize]>::to_vec).collect()
}
