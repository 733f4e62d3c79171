//! Adds the compiler's own code around a kernel's body: the copies that its `BlockSpec`s ask for.
//!
//! The order is that of the compiler's listings. Each step of the grid
//!
//! 1. starts to read the next step's blocks, where those are other blocks than its own;
//! 2. waits for its own blocks, where those were read;
//! 3. runs the body;
//! 4. starts to write its output blocks, where the next step has others;
//! 5. waits for the writes of the step before, whose buffers the next step needs.
//!
//! The compiler's loop has two more iterations than the grid, which only fill and drain the pipeline.

use cyclelens_model::Guess;
use cyclelens_timing::Launch;
use cyclelens_timing::arithmetic::{Arithmetic, Relation};

use super::builder::Builder;
use super::grid::Grid;
use super::program::{Action, Origin, Place, Register, Transfer, View};
use super::regions::Decoder;
use crate::interface::{Argument, Interface, Memory, Role, Window};
use crate::tiles::tile_height;

/// A window, and the registers that carry its state from step to step.
struct Stream<'a> {
    argument: &'a Argument,
    window: &'a Window,
    /// The whole operand, and the buffer that its blocks are copied to or from.
    array: View,
    buffer: View,
    semaphore: Place,
    /// What the index map gave for the present step.
    index: Vec<Register>,
    /// The present step's block is another than the step before had.
    is_new: Register,
    /// The step before started a write.
    was_written: Register,
}

pub(super) fn add_launch(
    decoder: &mut Decoder,
    interface: &Interface,
    launch: &Launch,
    cores: u32,
) {
    let grid = Grid::begin(&mut decoder.code, interface, cores);
    decoder.bounds = grid.bounds.iter().map(|&bound| decoder.code.constant(bound)).collect();
    add_arguments(decoder, interface, launch);
    decoder.code.program.body = decoder.code.label();
    if grid.bounds.contains(&0) {
        return;
    }
    let stream = |(argument, window)| Stream::new(decoder, interface, &grid, argument, window);
    let streams = Vec::from_iter(interface.windows().map(stream));
    let (outputs, inputs): (Vec<_>, Vec<_>) =
        (0..streams.len()).partition(|&at| streams[at].window.is_output);
    let (code, has_loop) = (&mut decoder.code, !interface.has_one_step());
    let keep_books = |code: &mut Builder, is_needed: bool| {
        code.origin = Origin::Pipeline;
        is_needed.then(|| code.push(Action::Bookkeeping));
    };
    keep_books(code, has_loop || !streams.is_empty());
    let always = code.constant(1);
    for stream in inputs.iter().map(|&at| &streams[at]) {
        if !stream.is_synchronous(code) {
            stream.start(code, always, &stream.index, false);
        }
    }

    let number = code.begin_loop(None);
    keep_books(code, has_loop);
    let next = grid.next(code);
    let goes_on = code.not(next.is_past_end);
    let indices = Vec::from_iter(
        streams
            .iter()
            .map(|it| index_of(decoder, interface, it.argument, it.window, &next.indices)),
    );
    let code = &mut decoder.code;
    let changes = Vec::from_iter(
        streams.iter().zip(&indices).map(|(stream, next)| stream.changes(code, next)),
    );
    let is_read = |stream: &&Stream| !stream.window.is_output || stream.window.is_revisited;
    for stream in streams.iter().filter(is_read) {
        if stream.window.is_output || stream.is_synchronous(code) {
            stream.start(code, stream.is_new, &stream.index, false);
        }
    }
    // What a branch assumes of an unknown condition is in its register, so the wait must test a copy of that.
    let mut renewals = changes.clone();
    for &at in &inputs {
        renewals[at] = code.both(changes[at], goes_on);
        if !streams[at].is_synchronous(code) {
            streams[at].start(code, renewals[at], &indices[at], false);
        }
    }
    streams.iter().filter(is_read).for_each(|stream| stream.wait(code, stream.is_new));

    add_body(decoder, &streams, &grid);

    let code = &mut decoder.code;
    for &at in &outputs {
        renewals[at] = code.either(changes[at], next.is_past_end);
        streams[at].start(code, renewals[at], &streams[at].index, true);
    }
    for &at in &outputs {
        let stream = &streams[at];
        stream.wait(
            code,
            if stream.is_synchronous(code) { renewals[at] } else { stream.was_written },
        );
        code.assign(&[stream.was_written], &[renewals[at]]);
    }
    code.origin = Origin::Pipeline;
    for ((stream, index), renewal) in streams.iter().zip(&indices).zip(renewals) {
        code.assign(&[stream.is_new], &[renewal]);
        code.assign(&stream.index, index);
    }
    code.stay_in_loop(number, goes_on);
    grid.advance(code, &next);
    code.end_loop(number);

    keep_books(code, has_loop);
    for stream in outputs.iter().map(|&at| &streams[at]) {
        if !stream.is_synchronous(code) {
            stream.wait(code, always);
        }
    }
}

/// Gives each argument its buffer, and copies the prefetched scalars.
fn add_arguments(decoder: &mut Decoder, interface: &Interface, launch: &Launch) {
    let code = &mut decoder.code;
    let semaphore = Place { buffer: code.buffer(Memory::Other, None), offset: code.constant(0) };
    let mut copied = Vec::new();
    for argument in &interface.arguments {
        let of = decoder.graph.type_of(argument.value);
        let is_block = matches!(argument.role, Role::Window(_)) && argument.memory == Memory::Vmem;
        let view = code.new_view(of, argument.operand.filter(|_| !is_block));
        let operand = argument.operand.and_then(|operand| launch.operands.get(operand));
        if let (Memory::Hbm, Some(space)) =
            (argument.memory, operand.and_then(|it| it.memory_space.as_ref()))
        {
            code.program.buffers[view.start.buffer].memory = Memory::named(space);
        }
        code.origin = argument.operand.map_or(Origin::Pipeline, Origin::Window);
        match argument.role {
            Role::Missing => code.push(Action::Guess(Guess::UnknownMemory)),
            Role::Prefetched if !is_passed_by_value(argument) => {
                let (from, to) = (
                    in_memory(code, &view, Memory::Hbm, argument.operand),
                    in_memory(code, &view, Memory::Smem, None),
                );
                code.push(Action::Start(
                    Transfer { from, to, semaphore, sender: None, device: None }.into(),
                ));
                copied.push(code.origin);
            }
            _ => {}
        }
        decoder.views.insert(argument.value, view);
    }
    for origin in copied {
        code.origin = origin;
        code.push(Action::AwaitTransfer { semaphore, amount: None });
    }
}

fn add_body(decoder: &mut Decoder, streams: &[Stream], grid: &Grid) {
    // The kernel's loads from a block in SMEM are taken from the operand's own values.
    for stream in streams.iter().filter(|stream| stream.argument.memory == Memory::Smem) {
        let block = stream.block(&mut decoder.code, &stream.index);
        if let Some(view) = decoder.views.get_mut(&stream.argument.value) {
            (view.start.offset, view.dimensions) = (block.start.offset, block.dimensions);
        }
    }
    decoder.code.place(decoder.code.program.body);
    let graph = decoder.graph;
    decoder.region(&graph.op(graph.functions[0]).regions[0], &grid.indices);
}

/// Adds the actions of a window's index map, for the step with these `indices`.
fn index_of(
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

impl<'a> Stream<'a> {
    fn new(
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
    fn is_synchronous(&self, code: &Builder) -> bool {
        self.window.is_synchronous && !self.is_constant(code)
    }

    fn changes(&self, code: &mut Builder, next: &[Register]) -> Register {
        let mut is_same = code.constant(1);
        for (&own, &next) in self.index.iter().zip(next).filter(|(own, next)| own != next) {
            let is_equal = code.compare(Relation::EQUAL, own, next);
            is_same = code.both(is_same, is_equal);
        }
        code.not(is_same)
    }

    /// Returns the part of the array that a block covers. One at an edge may be short.
    fn block(&self, code: &mut Builder, index: &[Register]) -> View {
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

    fn start(&self, code: &mut Builder, condition: Register, index: &[Register], is_write: bool) {
        self.when(code, condition, |code| {
            let (block, buffer) = (self.block(code, index), self.buffer.clone());
            let (from, to) = if is_write { (buffer, block) } else { (block, buffer) };
            let transfer =
                Transfer { from, to, semaphore: self.semaphore, sender: None, device: None };
            code.push(Action::Start(transfer.into()));
        });
    }

    fn wait(&self, code: &mut Builder, condition: Register) {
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

/// XLA hands the kernel a single scalar in a register.
fn is_passed_by_value(argument: &Argument) -> bool {
    argument.memory == Memory::Smem && argument.shape.iter().all(|&size| size == 1)
}

/// Returns the same part of a new buffer.
fn in_memory(code: &mut Builder, view: &View, memory: Memory, operand: Option<usize>) -> View {
    View { start: Place { buffer: code.buffer(memory, operand), ..view.start }, ..view.clone() }
}
