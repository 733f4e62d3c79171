//! Guesses which operands XLA keeps in VMEM, where the pipeline need not copy them.
//!
//! That is XLA's own decision, and nothing open tells it. In recorded compiles, once an op runs before
//! the kernel to make one of its inputs, that input stays in VMEM, and the others are fetched
//! there meanwhile. The measured kernels agree.

use cyclelens_machine::{Bytes, Machine};
use cyclelens_timing::{Launch, Operand};

use crate::interface::{Argument, Interface, Memory, Window};
use crate::tiles::padded_size;
use crate::vmem;

/// The other inputs are fetched while XLA's ops run, so small ops leave no time for a large one. It
/// may have this many times the bytes that the ops make. The measured kernels stay under 3 times, so
/// the limit itself is a guess, and the range covers both cases.
const MOST_FETCHED_PER_BYTE_MADE: u64 = 8;

/// Each case lists the operands that are in VMEM, by their indices.
pub(crate) struct Placements {
    pub(crate) likely: Vec<usize>,
    pub(crate) others: Vec<Vec<usize>>,
}

struct Candidate<'a> {
    index: usize,
    operand: &'a Operand,
    size: Bytes,
    unpadded_size: Bytes,
    /// An op of the program makes it, or takes it.
    is_near_an_op: bool,
}

pub(crate) fn placements(interface: &Interface, launch: &Launch, machine: &Machine) -> Placements {
    let candidate = |(argument, window): (&Argument, &Window)| {
        let index = argument.operand.filter(|_| argument.memory == Memory::Vmem)?;
        let operand = &launch.operands[index];
        let is_near_an_op = operand.is_made_by_xla
            || operand.is_used_by_xla
            || !window.is_output && is_stored_transposed(&window.whole, argument.bits);
        Some(Candidate {
            index,
            operand,
            size: padded_size(&window.whole, argument.bits),
            unpadded_size: Bytes(
                window.whole.iter().fold(argument.bits, |all, &it| all.saturating_mul(it)) / 8,
            ),
            is_near_an_op,
        })
    };
    let mut candidates = Vec::from_iter(interface.windows().filter_map(candidate));
    let is_pinned = |it: &&Candidate| it.operand.memory_space.as_deref() == Some("vmem");
    let pinned = Vec::from_iter(candidates.iter().filter(is_pinned).map(|it| it.index));
    if launch.is_vmem_closed {
        return Placements { likely: pinned, others: Vec::new() };
    }
    let is_aliased =
        |index: usize| launch.aliases.iter().any(|pair| pair.0 == index || pair.1 == index);
    candidates.retain(|it| it.operand.memory_space.is_none() && !is_aliased(it.index));
    candidates.retain(|it| it.is_near_an_op || !it.operand.is_output);
    candidates.sort_by_key(|it| (it.operand.is_output, !it.is_near_an_op, it.size));

    let fill = |takes: &dyn Fn(&Candidate) -> bool| {
        let mut room = machine.vmem.capacity.value.minus(vmem::limit(launch, machine));
        let mut chosen = pinned.clone();
        for candidate in candidates.iter().filter(|it| takes(it)) {
            if candidate.size <= room {
                room = room.minus(candidate.size);
                chosen.push(candidate.index);
            }
        }
        chosen
    };
    // Small integer arrays, such as an iota, are made at once and leave no time for other fetches.
    let takes_time = |it: &Candidate| {
        it.is_near_an_op && !it.operand.is_output && it.operand.dtype.contains("float")
    };
    let made = candidates.iter().filter(|it| takes_time(it));
    let made = made.fold(Bytes(0), |sum, it| sum.plus(it.unpadded_size));
    let is_in_time = |it: &Candidate| {
        let is_small = it.size.0 <= made.0.saturating_mul(MOST_FETCHED_PER_BYTE_MADE);
        made.0 > 0 && !it.operand.is_output && (it.is_near_an_op || is_small)
    };
    let likely = fill(&is_in_time);
    let most =
        if candidates.iter().any(|it| it.is_near_an_op) { fill(&|_| true) } else { pinned.clone() };
    let others = [pinned, most].into_iter().filter(|case| *case != likely).collect();
    Placements { likely, others }
}

/// XLA stores a program's argument with its last two dimensions swapped if that pads it less. It then
/// copies the array into the order that a kernel needs.
fn is_stored_transposed(shape: &[u64], bits: u64) -> bool {
    let [.., rows, columns] = *shape else { return false };
    padded_size(&[columns, rows], bits) < padded_size(&[rows, columns], bits)
}
