//! Which memories a transfer joins, and how its data lies in them.

use cyclelens_machine::{Bytes, Dialect};
use cyclelens_timing::Shape;

use crate::bundles::Instruction;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Memory {
    Hbm,
    Vmem,
    Smem,
    /// Such as the host's memory, or the one that v4's cores share.
    Other,
}

/// An end is `None` where only the address, as the replay computes it, can tell its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Route {
    pub(super) from: Option<Memory>,
    pub(super) to: Option<Memory>,
    /// In place of strides, it has the sender's semaphore and the address of a table of strides.
    pub(super) is_general: bool,
}

/// One level of a strided transfer. Strides count granules. The innermost level's steps are the
/// length of a piece, and each other level's are the strides of the next level that fit in its own.
#[derive(Clone, Copy, Debug)]
pub(super) struct Level {
    pub(super) strides: [u32; 2],
    pub(super) steps: u32,
}

/// No table of strides has more levels than this.
pub(super) const MOST_LEVELS: u32 = 8;

/// The positions of a transfer's ends in [`Level::strides`].
pub(super) const SOURCE: usize = 0;
pub(super) const DESTINATION: usize = 1;

impl Memory {
    fn named(name: &str) -> Memory {
        match name {
            "hbm" => Memory::Hbm,
            "vmem" => Memory::Vmem,
            "smem" => Memory::Smem,
            _ => Memory::Other,
        }
    }

    /// Returns the memory that an instruction's result points into, if its mnemonic names one.
    pub(super) fn pointed_to_by(instruction: &Instruction) -> Option<Memory> {
        let (stem, memory) = instruction.mnemonic().split_once('.')?;
        matches!(stem, "int_to_ptr" | "scalar_lea" | "inlined_call_operand")
            .then(|| Memory::named(memory))
    }
}

impl Route {
    /// Reads what follows `dma.` in a mnemonic: `hbm_to_vmem`, or `general`.
    pub(super) fn named(name: &str) -> Option<Route> {
        if name == "general" {
            return Some(Route { from: None, to: None, is_general: true });
        }
        let (from, to) = name.split_once("_to_")?;
        let [from, to] = [from, to].map(|name| Some(Memory::named(name)));
        Some(Route { from, to, is_general: false })
    }

    /// A general DMA names no memories, but the instructions that make its addresses usually do.
    pub(super) fn find_ends<'a>(
        &mut self,
        arguments: &[&str],
        producers: impl Iterator<Item = &'a Instruction> + Clone,
    ) {
        let memory_of = |position: usize| {
            let name = *arguments.get(position)?;
            Memory::pointed_to_by(producers.clone().find(|producer| producer.name() == name)?)
        };
        self.from = self.from.or_else(|| memory_of(0));
        self.to = self.to.or_else(|| memory_of(2));
    }
}

/// Returns how a transfer lies at one `end`. Its `levels` go from the outermost to the innermost.
///
/// Pieces that touch are one piece. tpu7x uses three levels only to retile a contiguous block.
pub(super) fn shape(size: Bytes, levels: &[Level], end: usize, dialect: &Dialect) -> Shape {
    let Some((inner, outer)) = levels.split_last() else {
        return Shape { size, ..Shape::default() };
    };
    let stride_of = |level: &Level| dialect.granule.value.times(level.strides[end].into());
    let mut piece = dialect.piece_unit.value.times(inner.steps.into());
    // Each is a stride, and how often it is taken. The outermost is taken until the data ends.
    let counts = outer.iter().rev().map(|level| Some(level.steps)).chain([None]);
    let mut walks: Vec<_> = levels.iter().rev().map(stride_of).zip(counts).collect();
    walks.sort_by_key(|(stride, _)| stride.0);
    for (stride, count) in walks {
        match count {
            Some(1) => {}
            _ if stride > piece => return Shape { size, piece, stride },
            Some(count) => piece = piece.times(count.into()),
            None => break,
        }
    }
    Shape { size, ..Shape::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the piece and the stride of a read, in KiB. The tables are ones that libtpu wrote.
    fn read(table: &[[u32; 3]]) -> (u64, u64) {
        let level = |&[from, to, steps]: &[u32; 3]| Level { strides: [from, to], steps };
        let levels: Vec<Level> = table.iter().map(level).collect();
        let shape = shape(Bytes(1 << 20), &levels, SOURCE, Dialect::usual());
        (shape.piece.0 >> 10, shape.stride.0 >> 10)
    }

    #[test]
    fn pieces_that_touch_are_joined_at_every_level() {
        // Whole rows of bf16[…, 4096], and then 256 of their columns, retiled by tpu7x.
        assert_eq!(read(&[[4096, 4096, 2], [2048, 64, 32], [64, 128, 4]]), (0, 0));
        assert_eq!(read(&[[4096, 256, 2], [2048, 64, 2], [64, 128, 4]]), (4, 64));
        // The same columns of three slices, on v5p.
        assert_eq!(read(&[[131_072, 1024, 8], [2048, 128, 8]]), (4, 64));
        assert_eq!(read(&[]), (0, 0));
    }
}
