//! What a kernel's function says of its launch: the grid, and what each argument is.
//!
//! The arguments are the grid's indices, the prefetched scalars, the inputs, the outputs and the
//! scratch buffers. A launch's operands are the grid's dynamic bounds, and then the three in between.

use std::ops::Range;

use cyclelens_timing::Launch;

use crate::graph::{Graph, OpId, Type, ValueId, integers};

pub(crate) struct Interface {
    pub(crate) grid: Vec<Axis>,
    /// All the arguments after the grid's indices.
    pub(crate) arguments: Vec<Argument>,
}

#[derive(Clone, Copy)]
pub(crate) struct Axis {
    /// A dynamic bound has none if the launch does not tell its value.
    pub(crate) steps: Option<u32>,
    pub(crate) is_dynamic: bool,
    pub(crate) is_parallel: bool,
}

pub(crate) struct Argument {
    pub(crate) value: ValueId,
    pub(crate) name: Option<String>,
    /// Its index among the launch's operands. Scratch has none.
    pub(crate) operand: Option<usize>,
    pub(crate) memory: Memory,
    pub(crate) shape: Vec<u64>,
    pub(crate) bits: u64,
    pub(crate) role: Role,
}

pub(crate) enum Role {
    Prefetched,
    /// The compiler's own pipeline copies it.
    Window(Window),
    /// Scratch, or an operand that stays where it is.
    InPlace,
    /// The launch lacks its operand, so not even the direction of its copies is known.
    Missing,
}

pub(crate) struct Window {
    /// The whole array's shape. It has as many dimensions as the block's.
    pub(crate) whole: Vec<u64>,
    /// Without an index map, all steps have the same block.
    pub(crate) index_map: Option<OpId>,
    /// If the map gives elements rather than blocks, this has the padding before each dimension.
    pub(crate) padding: Option<Vec<i64>>,
    pub(crate) is_output: bool,
    /// It has one buffer, so its copies cannot overlap the kernel's work.
    pub(crate) is_synchronous: bool,
    /// It is an output whose blocks are read back, since the grid may return to them.
    pub(crate) is_revisited: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Memory {
    Hbm,
    Vmem,
    Smem,
    /// Such as semaphores, or the host's memory.
    Other,
}

impl Memory {
    pub(crate) fn named(space: &str) -> Memory {
        match space {
            "hbm" | "any" => Memory::Hbm,
            "vmem" => Memory::Vmem,
            "smem" => Memory::Smem,
            _ => Memory::Other,
        }
    }

    pub(crate) fn of(of: &Type) -> Memory {
        if let Type::Memref { space, .. } = of { Memory::named(space) } else { Memory::Other }
    }
}

impl Interface {
    pub(crate) fn of(graph: &Graph, launch: &Launch) -> Interface {
        let function = graph.op(graph.functions[0]);
        let values = &function.regions[0].arguments;
        let grid = grid(graph, launch);
        let bounds = grid.iter().filter(|axis| axis.is_dynamic).count();
        let count =
            |name| function.integer(name).and_then(|it| usize::try_from(it).ok()).unwrap_or(0);
        let (prefetched, scratch) = (count("scalar_prefetch"), count("scratch_operands"));
        let parameters = function.attribute("window_params").unwrap_or_default();
        let parameters = Vec::from_iter(parameters.split('{').skip(1));
        let argument = |(index, &value): (usize, &ValueId)| {
            let position = grid.len() + index;
            let operand = (values.len() - position > scratch).then_some(bounds + index);
            let of = graph.type_of(value);
            let (memory, shape) = (Memory::of(of), static_shape(of));
            let role = match operand.map(|operand| launch.operands.get(operand)) {
                Some(_) if !matches!(memory, Memory::Vmem | Memory::Smem) => Role::InPlace,
                None => Role::InPlace,
                Some(None) => Role::Missing,
                Some(Some(_)) if index < prefetched => Role::Prefetched,
                Some(Some(operand)) => {
                    let text = parameters.get(index - prefetched).copied().unwrap_or_default();
                    // A random key has more dimensions in the kernel than in the program.
                    let side = |(at, &block): (usize, &u64)| {
                        operand.shape.get(at).copied().unwrap_or(block)
                    };
                    let whole = shape.iter().enumerate().map(side).collect();
                    Role::Window(window(graph, text, whole, operand.is_output))
                }
            };
            let name =
                graph.argument_names.get(position).cloned().flatten().filter(|it| !it.is_empty());
            Argument { value, name, operand, memory, shape, bits: of.element().bits() as u64, role }
        };
        Interface {
            arguments: values.iter().skip(grid.len()).enumerate().map(argument).collect(),
            grid,
        }
    }

    pub(crate) fn windows(&self) -> impl Iterator<Item = (&Argument, &Window)> {
        self.arguments.iter().filter_map(|argument| match &argument.role {
            Role::Window(window) => Some((argument, window)),
            _ => None,
        })
    }

    /// Whether the compiler makes no loop for the grid.
    pub(crate) fn has_one_step(&self) -> bool {
        self.grid.iter().all(|axis| !axis.is_dynamic && axis.steps == Some(1))
    }

    /// Returns the axes that two cores share as if they were one: the first parallel ones.
    pub(crate) fn shared_axes(&self) -> Range<usize> {
        let is_shared = |axis: &Axis| axis.is_parallel && axis.steps != Some(1);
        let first = self.grid.iter().position(is_shared).unwrap_or(self.grid.len());
        first..first + self.grid[first..].iter().take_while(|axis| axis.is_parallel).count()
    }
}

/// A size that is only known when the kernel runs counts as none.
pub(crate) fn static_shape(of: &Type) -> Vec<u64> {
    let Type::Memref { shape, .. } = of else { return Vec::new() };
    shape.iter().map(|size| size.unwrap_or(0)).collect()
}

fn grid(graph: &Graph, launch: &Launch) -> Vec<Axis> {
    let function = graph.op(graph.functions[0]);
    let mut semantics = function.attribute("dimension_semantics").unwrap_or_default().split(',');
    let mut dynamic =
        launch.operands.iter().map(|operand| operand.values.as_ref()?.first().copied());
    let axis = |bound: i64| {
        let steps = if bound < 0 { dynamic.next().flatten() } else { Some(bound) };
        Axis {
            steps: steps.and_then(|steps| i32::try_from(steps.max(0)).ok()).map(i32::cast_unsigned),
            is_dynamic: bound < 0,
            is_parallel: semantics.next().is_some_and(|text| text.contains("parallel>")),
        }
    };
    let bounds = function.integers("iteration_bounds").unwrap_or_default();
    bounds.into_iter().take(function.regions[0].arguments.len()).map(axis).collect()
}

/// `text` is the window's entry in `window_params`.
fn window(graph: &Graph, text: &str, whole: Vec<u64>, is_output: bool) -> Window {
    let name = text.split_once('@').and_then(|(_, rest)| rest.split([',', '}']).next());
    let is_named = |function: &OpId| {
        let own = graph.op(*function).attribute("sym_name").map(|own| own.trim_matches('"'));
        own.is_some() && own == name
    };
    let padding = text.split_once("element_window<").and_then(|(_, rest)| rest.split(']').next());
    Window {
        whole,
        index_map: graph.functions.iter().skip(1).copied().find(is_named),
        padding: padding.map(integers),
        is_output,
        is_synchronous: text.contains("<synchronous>"),
        is_revisited: is_output && text.contains("revisit_mode<any>"),
    }
}
