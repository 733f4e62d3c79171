//! Reads a graph, and checks all that the rest of the crate relies on.

use serde::Deserialize;

use super::{Graph, OpId, Type, ValueId};

/// The newest form of `graph.json` that this release understands.
const FORMAT: u32 = 1;
/// Regions nest no deeper than this, so that walking them cannot overflow the stack.
const DEEPEST: usize = 100;
pub(crate) const MOST_DIMENSIONS: usize = 16;
/// No vector that fits in any VMEM has this many elements, nor any array in HBM that many.
const LARGEST_VECTOR: u64 = 1 << 34;
const LARGEST_ARRAY: u64 = 1 << 48;

#[derive(Debug, thiserror::Error)]
pub enum GraphError {
    #[error("it is not a graph's JSON: {0}")]
    Syntax(#[from] serde_json::Error),
    #[error("it has format {0}, from a newer cyclelens. Update cyclelens, or estimate it again")]
    Newer(u32),
    #[error("{0}")]
    Inconsistent(&'static str),
}

#[derive(Deserialize)]
struct Header {
    #[serde(default)]
    format: u32,
}

impl Graph {
    /// Reads the contents of a `graph.json`.
    pub fn read(bytes: &[u8]) -> Result<Graph, GraphError> {
        let graph = serde_json::from_slice::<Graph>(bytes);
        let format = match &graph {
            Ok(graph) => graph.format,
            Err(_) => serde_json::from_slice(bytes).map_or(0, |header: Header| header.format),
        };
        if format > FORMAT {
            return Err(GraphError::Newer(format));
        }
        let graph = graph?;
        check(&graph).map_err(GraphError::Inconsistent)?;
        Ok(graph)
    }
}

type Checked = Result<(), &'static str>;

fn require(holds: bool, otherwise: &'static str) -> Checked {
    if holds { Ok(()) } else { Err(otherwise) }
}

fn check(graph: &Graph) -> Checked {
    let are_below = |indices: &[u32], count: usize| indices.iter().all(|&it| (it as usize) < count);
    require(graph.types.iter().all(has_sane_size), "a type has an impossible size")?;
    require(are_below(&graph.values, graph.types.len()), "a value has no type")?;
    let has_frames = graph.stacks.iter().all(|stack| are_below(stack, graph.frames.len()));
    require(has_frames, "a call stack lacks a frame")?;
    require(!graph.functions.is_empty(), "it has no kernel")?;
    let mut walk = Walk {
        graph,
        is_placed: vec![false; graph.ops.len()],
        values: vec![Scope::Undefined; graph.values.len()],
    };
    for &function in &graph.functions {
        walk.visit(function, 0)?;
        require(graph.op(function).regions.len() == 1, "a function has no body")?;
    }
    Ok(())
}

fn has_sane_size(of: &Type) -> bool {
    let (sizes, largest): (Vec<u64>, u64) = match of {
        Type::Scalar { .. } => (Vec::new(), 1),
        Type::Vector { shape, .. } if shape.contains(&0) => return false,
        Type::Vector { shape, .. } => (shape.iter().map(|&it| it as u64).collect(), LARGEST_VECTOR),
        Type::Memref { shape, .. } => {
            (shape.iter().map(|it| it.unwrap_or(1)).collect(), LARGEST_ARRAY)
        }
    };
    let elements = sizes.iter().try_fold(1_u64, |all, &size| all.checked_mul(size.max(1)));
    sizes.len() <= MOST_DIMENSIONS
        && elements.is_some_and(|elements| elements <= largest)
        && (1..=64).contains(&of.element().bits())
}

#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Undefined,
    Visible,
    /// The region that defines it has ended.
    Ended,
}

/// Checks that the ops form a tree, and that each value is defined once, before its uses.
struct Walk<'a> {
    graph: &'a Graph,
    is_placed: Vec<bool>,
    values: Vec<Scope>,
}

impl Walk<'_> {
    fn visit(&mut self, id: OpId, depth: usize) -> Checked {
        require(depth <= DEEPEST, "its regions nest too deeply")?;
        let is_placed = self.is_placed.get_mut(id.0 as usize).ok_or("an op is missing")?;
        require(!std::mem::replace(is_placed, true), "an op is in two places")?;
        let op = self.graph.op(id);
        let has_stack = op.stack.is_none_or(|stack| (stack as usize) < self.graph.stacks.len());
        require(has_stack, "an op's call stack is missing")?;
        let is_visible =
            |value: &ValueId| self.values.get(value.0 as usize) == Some(&Scope::Visible);
        require(op.operands.iter().all(is_visible), "a value is used where it is not defined")?;
        for region in &op.regions {
            self.define(&region.arguments)?;
            region.ops.iter().try_for_each(|&inner| self.visit(inner, depth + 1))?;
            let results = region.ops.iter().flat_map(|&inner| &self.graph.op(inner).results);
            for value in results.chain(&region.arguments) {
                self.values[value.0 as usize] = Scope::Ended;
            }
        }
        require(has_form_of_its_name(self.graph, id), "a branch or a loop is incomplete")?;
        self.define(&op.results)
    }

    fn define(&mut self, values: &[ValueId]) -> Checked {
        for value in values {
            let scope = self.values.get_mut(value.0 as usize).ok_or("a value is missing")?;
            require(*scope == Scope::Undefined, "a value is defined twice")?;
            *scope = Scope::Visible;
        }
        Ok(())
    }
}

/// Whether an op of control flow has the operands, the regions and the arguments that it needs.
fn has_form_of_its_name(graph: &Graph, id: OpId) -> bool {
    let op = graph.op(id);
    let (operands, results) = (op.operands.len(), op.results.len());
    let yields = |region: usize| graph.yielded(&op.regions[region]).len();
    let arguments = |region: usize| op.regions[region].arguments.len();
    let all_yield_results = || (0..op.regions.len()).all(|region| yields(region) == results);
    match (op.name.as_str(), op.regions.len()) {
        ("scf.for", 1) => {
            operands == results + 3 && arguments(0) == results + 1 && all_yield_results()
        }
        ("scf.if", 1 | 2) => operands == 1 && all_yield_results(),
        ("scf.index_switch", 1..) => operands == 1 && all_yield_results(),
        ("tpu.region" | "tpu.trace", 1) => all_yield_results(),
        ("scf.while", 2) => {
            [arguments(0), yields(1), yields(0), arguments(1)]
                == [operands, operands, results + 1, results]
        }
        (
            "scf.for" | "scf.if" | "scf.index_switch" | "scf.while" | "tpu.region" | "tpu.trace",
            _,
        ) => false,
        _ => true,
    }
}
