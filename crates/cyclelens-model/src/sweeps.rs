//! The variants of a Pallas kernel that a program launches to choose between them.

use crate::{Basis, Clue, FrontEnd, KernelReport, OperandTraffic};

/// Lists the indices of each set of variants that differ in their parameters and not in their
/// operands. The fastest comes first, but not before one that is surer or does more of the work.
pub fn sweeps(kernels: &[&KernelReport]) -> Vec<Vec<usize>> {
    let mut sets: Vec<Vec<usize>> = Vec::new();
    for (index, kernel) in kernels.iter().enumerate().filter(|(_, it)| may_be_swept(it)) {
        match sets.iter_mut().find(|set| problem(kernels[set[0]]) == problem(kernel)) {
            Some(set) => set.push(index),
            None => sets.push(vec![index]),
        }
    }
    let parameters = |index: usize| &kernels[index].identity.variant.parameters;
    let buffers = |index: usize| kernels[index].identity.variant.clues.get(&Clue::Buffers);
    let differs = |a: usize, b: usize| parameters(a) != parameters(b) || buffers(a) != buffers(b);
    sets.retain(|set| set.iter().any(|&index| differs(index, set[0])));
    for set in &mut sets {
        let all = Vec::from_iter(set.iter().map(|&index| kernels[index]));
        set.sort_by_cached_key(|&index| {
            let kernel = kernels[index];
            let is_less = does_less(kernel, &all);
            (kernel.total.is_none(), is_less, kernel.origin.is_uncertain(), kernel.total)
        });
    }
    sets
}

/// Whether it moves only a part of an operand, all of which another variant moves.
pub(crate) fn does_less(kernel: &KernelReport, sweep: &[&KernelReport]) -> bool {
    let is_whole = |it: &OperandTraffic| it.moved.read.max(it.moved.written) >= it.size;
    // An operand that XLA keeps in VMEM is not moved at all.
    let is_part = |it: &OperandTraffic| it.moved.total().0 > 0 && !is_whole(it);
    sweep.iter().any(|other| {
        let mut pairs = kernel.work.operands.iter().zip(&other.work.operands);
        pairs.any(|(own, others)| is_part(own) && is_whole(others))
    })
}

fn may_be_swept(kernel: &KernelReport) -> bool {
    kernel.identity.front_end == FrontEnd::Pallas
        && matches!(kernel.origin.basis, Basis::Estimated | Basis::Predicted)
        && kernel.program.is_none()
        && kernel.work.floor.is_none()
}

fn problem(kernel: &KernelReport) -> impl PartialEq {
    let identity = &kernel.identity;
    // A saved report has a variant only as text, where the shapes come before the grid.
    let text = identity.variant.plain();
    let shapes = text.split(" grid ").next().unwrap_or_default().to_owned();
    (&identity.id, &identity.target, shapes, identity.variant.clues.get(&Clue::Outputs))
}
