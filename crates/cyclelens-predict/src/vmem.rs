//! Adds up the buffers that a kernel needs in VMEM.
//!
//! The compiler also needs room for spills, which only it knows. So the sum is the least that the
//! kernel can use, and a kernel whose sum is over the limit cannot compile.

use cyclelens_machine::{Bytes, Machine};
use cyclelens_model::{Sources, Span, Vmem, VmemBuffer};
use cyclelens_timing::Launch;

use crate::graph::{Graph, Op, OpId, Region, Uses};
use crate::interface::{Argument, Axis, Interface, Memory, Role, Window, static_shape};
use crate::tiles::padded_size;

/// Returns what the compiler lets the kernel use.
pub(crate) fn limit(launch: &Launch, machine: &Machine) -> Bytes {
    let asked = launch.requested_vmem.or(launch.vmem_limit);
    asked.unwrap_or(machine.vmem.usual_limit.value).min(machine.vmem.capacity.value)
}

pub(crate) fn usage(buffers: &[VmemBuffer], launch: &Launch, machine: &Machine) -> Vmem {
    Vmem {
        used: total(buffers),
        limit: limit(launch, machine),
        capacity: machine.vmem.capacity.value,
    }
}

/// Lists the buffers of a kernel that finds the operands `in_vmem` there already. It needs the graph
/// both before and after it was prepared, since only the first has the scopes that tell which buffers are
/// alive together.
pub(crate) fn buffers(
    [graph, prepared]: [&Graph; 2],
    launch: &Launch,
    in_vmem: &[usize],
    sources: &mut Sources,
) -> Vec<VmemBuffer> {
    let (interface, uses) = (Interface::of(graph, launch), Uses::of(graph));
    let buffer = |argument: &Argument| {
        let copies = match &argument.role {
            _ if argument.operand.is_some_and(|operand| in_vmem.contains(&operand)) => return None,
            Role::Window(window) => {
                1 + u32::from(has_two_buffers(graph, &interface, argument, window))
            }
            _ if uses.users(argument.value).is_empty() => return None,
            _ => 1,
        };
        let of_operand = argument.operand.map(|operand| launch.name_of(operand));
        Some(VmemBuffer {
            name: of_operand.or(argument.name.clone()).unwrap_or("scratch".to_owned()),
            size: padded_size(&argument.shape, argument.bits),
            copies,
            span: argument.operand.and_then(|operand| launch.operands.get(operand)?.block_spec),
        })
    };
    let (later, later_uses) = (Interface::of(prepared, launch), Uses::of(prepared));
    let arguments = (interface.arguments.iter().zip(&later.arguments))
        .filter(|(it, later)| {
            it.memory == Memory::Vmem && !is_forwarded(prepared, &later_uses, later)
        })
        .map(|(argument, _)| argument);
    let mut buffers = Vec::from_iter(arguments.filter_map(buffer));
    let mut span_of = |op: &Op| graph.spans(op, sources).first().copied();
    buffers.extend(scoped(graph, &uses, &graph.op(graph.functions[0]).regions[0], &mut span_of));
    buffers
}

/// Whether it is scratch that one stretch of code fills, and then only loads and stores whole. The
/// compiler hands such values on without it: timed kernels fit in VMEM only so. That takes elementwise
/// users, since any other may need all of the values at once.
fn is_forwarded(graph: &Graph, uses: &Uses, argument: &Argument) -> bool {
    let users = uses.users(argument.value);
    let is_whole = |&user: &OpId| {
        let op = graph.op(user);
        let vector = match op.name.as_str() {
            "vector.load" | "tpu.vector_load" => op.results.first(),
            "vector.store" | "tpu.vector_store" => op.operands.first(),
            _ => None,
        };
        let is_unmasked = op.operands.len() + op.results.len() == 2 + argument.shape.len();
        let Some(shape) = vector.and_then(|&it| graph.type_of(it).vector_shape()) else {
            return false;
        };
        let mut readers = op.results.iter().flat_map(|&loaded| uses.users(loaded));
        let is_streamed = readers.all(|&it| {
            ["arith.", "math.", "tpu.vector_store"]
                .iter()
                .any(|name| graph.op(it).name.starts_with(name))
        });
        is_unmasked
            && is_streamed
            && shape.iter().map(|&size| size as u64).eq(argument.shape.iter().copied())
    };
    let (Some(&first), Some(&last)) = (users.first(), users.last()) else { return false };
    // An op that was pruned has no parent.
    let mut between = (first.0..last.0).map(OpId).filter(|&id| uses.parent(id).is_some());
    let is_straight = between
        .all(|id| uses.parent(id) == uses.parent(last) && !graph.op(id).name.contains("wait"));
    let is_scratch = argument.operand.is_none();
    is_scratch && graph.op(first).results.is_empty() && is_straight && users.iter().all(is_whole)
}

/// A block needs a second buffer only if it can change from one step to the next.
fn has_two_buffers(
    graph: &Graph,
    interface: &Interface,
    argument: &Argument,
    window: &Window,
) -> bool {
    let Some(function) = window.index_map else { return false };
    let map = &graph.op(function).regions[0];
    let inner = map.ops.iter().map(|&id| graph.op(id));
    let used = Vec::from_iter(inner.flat_map(|op| &op.operands));
    let moves = |(index, axis): (_, &Axis)| {
        (axis.is_dynamic || axis.steps != Some(1)) && used.contains(&index)
    };
    !window.is_synchronous
        && window.whole != argument.shape
        && map.arguments.iter().zip(&interface.grid).any(moves)
}

/// Lists a region's own allocations, and those of the inner region that needs most.
fn scoped(
    graph: &Graph,
    uses: &Uses,
    region: &Region,
    span_of: &mut dyn FnMut(&Op) -> Option<Span>,
) -> Vec<VmemBuffer> {
    let ops = || region.ops.iter().map(|&id| graph.op(id));
    let inner = ops().flat_map(|op| &op.regions).map(|inner| scoped(graph, uses, inner, span_of));
    let mut buffers = inner.max_by_key(|buffers| total(buffers)).unwrap_or_default();
    for op in ops().filter(|op| op.name == "memref.alloca") {
        let used = op.results.iter().filter(|&&result| !uses.users(result).is_empty());
        for of in
            used.map(|&result| graph.type_of(result)).filter(|of| Memory::of(of) == Memory::Vmem)
        {
            let shape = static_shape(of);
            let sizes = Vec::from_iter(shape.iter().map(u64::to_string)).join(",");
            let size = padded_size(&shape, of.element().bits() as u64);
            buffers.push(VmemBuffer {
                name: format!("{}[{sizes}]", of.element().0),
                size,
                copies: 1,
                span: span_of(op),
            });
        }
    }
    buffers
}

fn total(buffers: &[VmemBuffer]) -> Bytes {
    buffers.iter().fold(Bytes(0), |sum, buffer| sum.plus(buffer.total()))
}
