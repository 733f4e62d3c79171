//! A Mosaic module as the driver writes it down, in `graph.json`. It knows no chip.
//!
//! Captures store this, so every later release must read it: add fields with a default.

mod integers;
mod prepare;
mod prune;
mod read;
mod types;
mod uses;

use std::collections::BTreeMap;

use cyclelens_model::{Sources, Span};
use serde::Deserialize;

pub(crate) use self::integers::IntegerOp;
pub(crate) use self::prepare::{LATE_UNROLL, prepare};
pub use self::read::GraphError;
pub(crate) use self::read::MOST_DIMENSIONS;
pub(crate) use self::types::{Element, Shape, Type};
pub(crate) use self::uses::Uses;

/// The tables of a module. Ops, values, types and stacks refer to each other by their indices.
#[derive(Clone, Debug, Deserialize)]
pub struct Graph {
    #[serde(default)]
    pub(crate) format: u32,
    /// What the source calls each argument of the kernel.
    #[serde(default)]
    pub(crate) argument_names: Vec<Option<String>>,
    pub(crate) types: Vec<Type>,
    /// The type of each value.
    pub(crate) values: Vec<u32>,
    pub(crate) ops: Vec<Op>,
    /// The kernel, and then the index maps of its blocks.
    pub(crate) functions: Vec<OpId>,
    pub(crate) frames: Vec<Frame>,
    /// The frames of each call stack, innermost first.
    pub(crate) stacks: Vec<Vec<u32>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub(crate) struct OpId(pub(crate) u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub(crate) struct ValueId(pub(crate) u32);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Op {
    /// Such as `arith.addf`.
    pub(crate) name: String,
    pub(crate) operands: Vec<ValueId>,
    pub(crate) results: Vec<ValueId>,
    /// Each value is as MLIR prints it, such as `array<i64: 1, 0>`.
    pub(crate) attributes: BTreeMap<String, String>,
    pub(crate) regions: Vec<Region>,
    pub(crate) stack: Option<u32>,
    /// The JAX primitive that it was lowered from.
    pub(crate) primitive: String,
}

/// Mosaic's regions have at most one block.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Region {
    pub(crate) arguments: Vec<ValueId>,
    pub(crate) ops: Vec<OpId>,
}

/// Lines count from 1, and columns in UTF-8 bytes from 0.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Frame {
    pub(crate) file: String,
    pub(crate) line: u32,
    pub(crate) column: u32,
    pub(crate) end_line: u32,
    pub(crate) end_column: u32,
}

impl Graph {
    pub(crate) fn op(&self, id: OpId) -> &Op {
        &self.ops[id.0 as usize]
    }

    pub(crate) fn type_of(&self, value: ValueId) -> &Type {
        &self.types[self.values[value.0 as usize] as usize]
    }

    /// Returns an op's call stack, innermost first, with the ids that its files have in `sources`.
    pub(crate) fn spans(&self, op: &Op, sources: &mut Sources) -> Vec<Span> {
        let frames = op.stack.iter().flat_map(|&stack| &self.stacks[stack as usize]);
        let span = |&Frame { ref file, line, column, end_line, end_column }| Span {
            file: sources.file_id(file),
            line,
            column,
            end_line,
            end_column,
        };
        frames
            .map(|&frame| &self.frames[frame as usize])
            .filter(|frame| frame.line > 0)
            .map(span)
            .collect()
    }

    /// Returns the operands of the op that ends a region.
    pub(crate) fn yielded(&self, region: &Region) -> &[ValueId] {
        let last = region.ops.last().map(|&id| self.op(id));
        last.filter(|op| op.ends_region()).map_or(&[], |op| &op.operands)
    }
}

impl Op {
    pub(crate) fn ends_region(&self) -> bool {
        matches!(self.name.as_str(), "scf.yield" | "scf.condition" | "tpu.yield" | "func.return")
    }

    pub(crate) fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.get(name).map(String::as_str)
    }

    /// Reads an attribute such as `array<i64: 1, 0>`, `[1, 0]` or `3 : i32`.
    pub(crate) fn integers(&self, name: &str) -> Option<Vec<i64>> {
        self.attribute(name).map(integers)
    }

    pub(crate) fn integer(&self, name: &str) -> Option<i64> {
        self.integers(name)?.first().copied()
    }
}

/// Lists the words of a text that are whole numbers. The name of a type, such as `i64`, is none.
pub(crate) fn integers(text: &str) -> Vec<i64> {
    let words = text.split(|c: char| !(c.is_alphanumeric() || "-_.".contains(c)));
    words.filter_map(|word| word.parse().ok()).collect()
}
