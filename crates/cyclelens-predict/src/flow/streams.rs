//! The copies of one window: which block it has in a step, and the actions that move that block.

use cyclelens_timing::arithmetic::{Arithmetic, Relation};

use super::builder::Builder;
use super::grid::Grid;
use super::program::{Action, Origin, Place, Register, Transfer, View};
use super::regions::Decoder;
use crate::interface::{Argument, Interface, Memory, Window};
use crate::tiles::tile_height;

/// A window, and the registers that carry its state from step to step.
pub(super) struct Stream<'a> {
    pub(super) argument: &'a Argument,
    pub(super) window: &'a Window,
    /// The whole operand, and the buffer that its blocks are copied to or from.
    array: View,
    buffer: View,
    semaphore: Place,
    /// What the index map gave for the present step.
    pub(super) index: Vec<Register>,
    /// The present step's block is another than the step before had.
    pub(super) is_new: Register,
    /// The step before started a write.
    pub(super) was_written: Register,
}

impl<'a> Stream<'a> {
    pub(super) fn new(
        decoder: &mut Decoder,
        interface: &Interface,
        grid: &Grid,
        argument: &'a Argument,
        window: &'a Window,
    ) -> Self {
        let first = index_of(decoder, interface, argument, window, &grid.indices);
        let (code, graph) = (&mut decoder.code, decoder.graph);
        let ops = window.index_map.iter().flat_map(|&function| &graph.op(function).regions[0].ops);
        let is_free = |name: &str| {
            matches!(name, "arith.constant" | "arith.index_cast" | "arith.extui" | "func.return")
        };
        code.program.index_ops += ops.filter(|&&id| !is_free(&graph.op(id).name)).count();
        let own = &decoder.views[&argument.value];
        let mut array = in_memory(code, own, Memory::Hbm, argument.operand);
        array
            .dimensions
            .iter_mut()
            .zip(&window.whole)
            .for_each(|(it, &whole)| it.whole = Some(whole));
        let carry = |first: Register| {
            if code.constant_in(first).is_some() { first } else { code.copy_of(first) }
        };
        let index = first.into_iter().map(carry).collect();
        let (no, yes) = (code.constant(0), code.constant(1));
        Stream {
            argument,
            window,
            array,
            buffer: in_memory(code, own, argument.memory, None),
            semaphore: Place { buffer: code.buffer(Memory::Other, None), offset: no },
            index,
            is_new: code.copy_of(yes),
            was_written: code.copy_of(no),
        }
    }

    fn is_constant(&self, code: &Builder) -> bool {
        self.index.iter().all(|&index| code.constant_in(index).is_some())
    }

    /// A block that never changes needs no second buffer to be copied early.
    pub(super) fn is_synchronous(&self, code: &Builder) -> bool {
        self.window.is_synchronous && !self.is_constant(code)
    }

    pub(super) fn changes(&self, code: &mut Builder, next: &[Register]) -> Register {
        let mut is_same = code.constant(1);
        for (&own, &next) in self.index.iter().zip(next).filter(|(own, next)| own != next) {
            let is_equal = code.compare(Relation::EQUAL, own, next);
            is_same = code.both(is_same, is_equal);
        }
        code.not(is_same)
    }

    /// Returns the part of the array that a block covers. One at an edge may be short.
    pub(super) fn block(&self, code: &mut Builder, index: &[Register]) -> View {
        let (mut starts, mut sizes) = (Vec::new(), Vec::new());
        for (at, (&block, &whole)) in self.argument.shape.iter().zip(&self.window.whole).enumerate()
        {
            // The pipeline copies the last row of tiles whole, with its padding.
            let is_rows = at + 2 == index.len();
            let height = if is_rows { tile_height(whole, self.argument.bits) } else { 1 };
            let (mut size, end) =
                (code.size(block), code.size(whole.div_ceil(height).saturating_mul(height)));
            let mut start = match &self.window.padding {
                Some(padding) => code.with(
                    Arithmetic::Subtract,
                    index[at],
                    padding.get(at).map_or(0, |&it| it as u32),
                ),
                None => code.binary(Arithmetic::Multiply, index[at], size),
            };
            if self.window.padding.is_some() || !whole.is_multiple_of(block) {
                let own_end = code.binary(Arithmetic::Add, start, size);
                let own_end = code.binary(Arithmetic::Minimum { is_signed: true }, own_end, end);
                start = code.with(Arithmetic::Maximum { is_signed: true }, start, 0);
                size = code.binary(Arithmetic::Subtract, own_end, start);
            }
            starts.push(start);
            sizes.push(size);
        }
        code.slice(&self.array, &starts, &sizes)
    }

    pub(super) fn start(
        &self,
        code: &mut Builder,
        condition: Register,
        index: &[Register],
        is_write: bool,
    ) {
        self.when(code, condition, |code| {
            let (block, buffer) = (self.block(code, index), self.buffer.clone());
            let (from, to) = if is_write { (buffer, block) } else { (block, buffer) };
            let transfer =
                Transfer { from, to, semaphore: self.semaphore, sender: None, device: None };
            code.push(Action::Start(transfer.into()));
        });
    }

    pub(super) fn wait(&self, code: &mut Builder, condition: Register) {
        let wait = Action::AwaitTransfer { semaphore: self.semaphore, amount: None };
        self.when(code, condition, |code| code.push(wait));
    }

    fn when(&self, code: &mut Builder, condition: Register, add: impl FnOnce(&mut Builder)) {
        code.origin = self.argument.operand.map_or(Origin::Pipeline, Origin::Window);
        let is_whole = self.window.whole == self.argument.shape;
        if self.window.is_output || !is_whole || !is_passed_by_value(self.argument) {
            code.when(condition, add);
        }
    }
}

/// Adds the actions of a window's index map, for the step with these `indices`.
pub(super) fn index_of(
    decoder: &mut Decoder,
    interface: &Interface,
    argument: &Argument,
    window: &Window,
    indices: &[Register],
) -> Vec<Register> {
    let mut index = Vec::new();
    if let Some(function) = window.index_map {
        let region = &decoder.graph.op(function).regions[0];
        for (&own, prefetched) in
            region.arguments.iter().skip(indices.len()).zip(&interface.arguments)
        {
            decoder.views.insert(own, decoder.views[&prefetched.value].clone());
        }
        decoder.is_in_index_map = true;
        index = decoder.region(region, indices);
        decoder.is_in_index_map = false;
    }
    index.resize(argument.shape.len(), decoder.code.constant(0));
    index
}

/// XLA hands the kernel a single scalar in a register.
pub(super) fn is_passed_by_value(argument: &Argument) -> bool {
    argument.memory == Memory::Smem && argument.shape.iter().all(|&size| size == 1)
}

/// Returns the same part of a new buffer.
pub(super) fn in_memory(
    code: &mut Builder,
    view: &View,
    memory: Memory,
    operand: Option<usize>,
) -> View {
    View { start: Place { buffer: code.buffer(memory, operand), ..view.start }, ..view.clone() }
}
