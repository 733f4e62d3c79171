//! The places where a launch takes a size or a count that a search may change.

use cyclelens_source::code::{ExpressionId, Form, ScopeId, Source, Step};

use super::calls::{Calls, Part};
use super::program::Program;
use super::reach::Reach;
use super::vocabulary::{is_general, passes_sizes_on, suggests_no_size};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Use {
    Block(Along),
    /// An argument of a library that launches the kernel.
    Library,
    Slice,
    Buffers,
    Unroll,
    Scratch,
    /// A bound of `ref[a:b]`, which may just as well be an offset.
    Bound,
}

/// What moves a block along one of its array's axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Along {
    GridAxis(usize),
    Unknown,
    /// The block spans the axis, so its size is the problem's.
    Nothing,
}

impl Use {
    /// Returns the distance from which its sources count. The nearest are tried first.
    pub(super) fn distance(self) -> u32 {
        match self {
            Use::Block(Along::GridAxis(_) | Along::Unknown) | Use::Library => 0,
            Use::Slice => 2,
            Use::Buffers | Use::Unroll => 10,
            Use::Scratch | Use::Bound => 15,
            Use::Block(Along::Nothing) => 30,
        }
    }
}

pub(super) fn find(program: &Program, calls: &Calls, reach: &Reach) -> Vec<(Use, Part)> {
    let mut uses = Vec::new();
    for &id in &reach.relevant {
        let mut add = |kind, value: Option<ExpressionId>| {
            uses.extend(value.map(|it| (kind, (it, Vec::new()))))
        };
        if let Form::Slice(bounds) = program.form(id)
            && reach.is_in_kernel(id)
        {
            bounds.iter().for_each(|bound| add(Use::Bound, Some(*bound)));
        }
        if !calls.callees(id).is_empty() {
            continue;
        }
        add(
            Use::Unroll,
            program.keyword(id, "unroll").filter(|_| reach.is_in_kernel(id) || !reach.has_launch),
        );
        match program.called(id) {
            "BlockSpec" => {
                let Some(shape) = program.argument(id, 0, "block_shape") else { continue };
                let axes = block_axes(program, calls, id);
                if axes.is_empty() {
                    add(Use::Block(Along::Unknown), Some(shape));
                }
                let items = axes.into_iter().enumerate();
                uses.extend(
                    items.map(|(at, along)| (Use::Block(along), (shape, vec![Step::Item(at)]))),
                );
            }
            "Buffered" => add(Use::Buffers, program.argument(id, 0, "buffer_count")),
            "ds" | "dslice" | "Slice" => add(Use::Slice, program.argument(id, 1, "size")),
            "loop" | "parallel_loop" | "range" if reach.is_in_kernel(id) => {
                add(Use::Slice, program.argument(id, 2, "step"));
            }
            _ if is_scratch(program, id) => add(Use::Scratch, program.argument(id, 0, "shape")),
            _ if !reach.has_launch && may_launch(program, calls, id) => {
                for argument in program.arguments(id) {
                    let is_size = !argument.keyword.as_deref().is_some_and(suggests_no_size);
                    add(Use::Library, is_size.then_some(argument.value));
                }
            }
            _ => {}
        }
    }
    uses
}

pub(super) fn is_scratch(program: &Program, call: ExpressionId) -> bool {
    matches!(program.called(call), "VMEM" | "SMEM" | "VMEM_SHARED" | "MemoryRef")
}

/// Returns the function that is a `BlockSpec`'s index map.
pub(super) fn index_map(program: &Program, calls: &Calls, spec: ExpressionId) -> Option<ScopeId> {
    calls.functions(program.argument(spec, 1, "index_map")?).first().copied()
}

/// Tells what moves a `BlockSpec`'s block along each axis, if its index map shows that.
pub(super) fn block_axes(program: &Program, calls: &Calls, spec: ExpressionId) -> Vec<Along> {
    if program.argument(spec, 1, "index_map").is_none() {
        let shape = program.argument(spec, 0, "block_shape").map(|it| program.resolved(it));
        if let Some(Form::Sequence(sizes)) = shape.map(|it| program.form(it)) {
            return vec![Along::Nothing; sizes.len()];
        }
    }
    let Some(function) = index_map(program, calls, spec) else { return Vec::new() };
    let [result] = program.code[function].results[..] else { return Vec::new() };
    let indices = match program.form(result) {
        Form::Sequence(indices) => indices.clone(),
        Form::Name(_) if !matches!(program.form(program.resolved(result)), Form::Sequence(_)) => {
            vec![result]
        }
        _ => return Vec::new(),
    };
    if indices.iter().any(|it| matches!(program.form(*it), Form::Unpacked(_))) {
        return Vec::new();
    }
    let along = |index: ExpressionId| {
        let bindings = program.inwards(index).into_iter().flat_map(|it| program.bindings(it));
        let axes = bindings.filter_map(|it| match program.code[it].source {
            Source::Parameter(axis) if program.code[it].scope == function => Some(axis),
            _ => None,
        });
        // Prefetched scalars follow the grid's indices, so the least is an index.
        let unknown = if program.count(index).is_some() { Along::Nothing } else { Along::Unknown };
        axes.min().map_or(unknown, Along::GridAxis)
    };
    indices.into_iter().map(along).collect()
}

/// Whether a call may hand its arguments to a library that has kernels.
fn may_launch(program: &Program, calls: &Calls, call: ExpressionId) -> bool {
    let Form::Call(callee, _) = program.form(call) else { return false };
    let first = program.positional(call).next();
    if first.is_some_and(|it| !calls.functions(it).is_empty()) {
        return false;
    }
    let function = first.filter(|_| program.called(call) == "partial").unwrap_or(*callee);
    match program.import_path(program.resolved(function)) {
        Some(path) => !is_general(&path) && program.bindings(function).is_empty(),
        // It is a method, or the result of a wrapper. A name that nothing binds is Python's own.
        None => {
            let is_builtin = matches!(program.form(function), Form::Name(_))
                && program.bindings(function).is_empty();
            !is_builtin && passes_sizes_on(program, call)
        }
    }
}
