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

use super::builder::Builder;
use super::grid::Grid;
use super::program::{Action, Origin, Place, Transfer};
use super::regions::Decoder;
use super::streams::{Stream, in_memory, index_of, is_passed_by_value};
use crate::interface::{Interface, Memory, Role};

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
