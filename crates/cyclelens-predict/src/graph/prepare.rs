//! Rewrites a graph as the compiler does before it schedules anything.
//!
//! The compiler schedules across whatever control flow it can remove, so that must be gone before the
//! kernel is cut into blocks: scopes, branches on constants, loops of one trip, and unrolled loops.

use rustc_hash::FxHashMap;

use super::integers::IntegerOp;
use super::{Graph, Op, OpId, Region, Type, ValueId, prune};

/// The mark with which JAX asks the compiler to unroll a loop.
pub(crate) const LATE_UNROLL: &str = "tpu.late_unroll";
/// A loop stays rolled, and keeps its mark, if the graph would have more ops than this.
const MOST_OPS: usize = if cfg!(fuzzing) { 2_000 } else { 200_000 };

pub(crate) fn prepare(old: &Graph) -> Graph {
    let new = Graph {
        format: old.format,
        argument_names: old.argument_names.clone(),
        types: old.types.clone(),
        values: Vec::new(),
        ops: Vec::new(),
        functions: Vec::new(),
        frames: old.frames.clone(),
        stacks: old.stacks.clone(),
    };
    let mut copier = Copier {
        old,
        new,
        grid: old.op(old.functions[0]).integers("iteration_bounds").unwrap_or_default(),
        renamed: vec![ValueId(0); old.values.len()],
        constants: FxHashMap::default(),
        region: Vec::new(),
    };
    old.functions.iter().for_each(|&function| copier.copy_function(old.op(function)));
    prune::remove_unused_ops(&mut copier.new);
    copier.new
}

struct Copier<'a> {
    old: &'a Graph,
    new: Graph,
    grid: Vec<i64>,
    /// For each old value, the new one that stands for it in the copy that is being made.
    renamed: Vec<ValueId>,
    /// The new integer scalars that are constant.
    constants: FxHashMap<ValueId, u32>,
    /// The new ops of the region that is being filled.
    region: Vec<OpId>,
}

impl Copier<'_> {
    fn copy_function(&mut self, function: &Op) {
        let body = &function.regions[0];
        let region = self.new_region(&body.arguments, |copier, mut arguments| {
            // Along an axis of one step, the compiler takes the index for the constant that it is.
            for axis in 0..copier.grid.len().min(arguments.len()) {
                let of_type = copier.old.values[body.arguments[axis].0 as usize];
                if copier.grid[axis] == 1 && copier.is_foldable(arguments[axis]) {
                    arguments[axis] = copier.constant(0, of_type, function);
                }
            }
            copier.copy_body(body, &arguments);
        });
        self.add(Op { regions: vec![region], ..outline(function) }, &[]);
        self.new.functions.append(&mut self.region);
    }

    fn new_region(
        &mut self,
        like: &[ValueId],
        fill: impl FnOnce(&mut Self, Vec<ValueId>),
    ) -> Region {
        let arguments = self.new_values(&self.types_of(like));
        let outer = std::mem::take(&mut self.region);
        fill(self, arguments.clone());
        Region { arguments, ops: std::mem::replace(&mut self.region, outer) }
    }

    fn copy_body(&mut self, region: &Region, arguments: &[ValueId]) {
        let yielded = self.inline(region, arguments);
        self.end_region(region, yielded);
    }

    fn end_region(&mut self, like: &Region, operands: Vec<ValueId>) {
        if let Some(last) = like.ops.last().map(|&id| self.old.op(id)).filter(|op| op.ends_region())
        {
            self.add(Op { operands, ..outline(last) }, &[]);
        }
    }

    /// Copies all of a region but its end into the present one, and returns what it yields.
    fn inline(&mut self, region: &Region, arguments: &[ValueId]) -> Vec<ValueId> {
        self.rename(&region.arguments, arguments);
        for op in region.ops.iter().map(|&id| self.old.op(id)).filter(|op| !op.ends_region()) {
            let results = self.copy(op, self.renamed(&op.operands));
            self.rename(&op.results, &results);
        }
        self.renamed(self.old.yielded(region))
    }

    fn copy(&mut self, op: &Op, operands: Vec<ValueId>) -> Vec<ValueId> {
        let condition = operands.first().and_then(|first| self.constants.get(first).copied());
        match (op.name.as_str(), condition) {
            ("tpu.region" | "tpu.trace", _) => self.inline(&op.regions[0], &[]),
            ("scf.if", Some(condition)) => match op.regions.get(usize::from(condition == 0)) {
                Some(taken) => self.inline(taken, &[]),
                None => Vec::new(),
            },
            ("scf.for", _) => match op.integer(LATE_UNROLL) {
                Some(factor @ 2..) => self.unroll(op, operands, factor as usize),
                _ => self.copy_loop(op, operands, 1),
            },
            _ => self.copy_plainly(op, operands),
        }
    }

    fn copy_plainly(&mut self, op: &Op, operands: Vec<ValueId>) -> Vec<ValueId> {
        let copy_region = |region: &Region| {
            self.new_region(&region.arguments, |copier, arguments| {
                copier.copy_body(region, &arguments)
            })
        };
        let regions = op.regions.iter().map(copy_region).collect();
        self.add_folded(Op { operands, regions, ..outline(op) }, &self.types_of(&op.results))
    }

    /// Makes a loop with `factor` copies of the body, and another loop for the remaining trips.
    fn unroll(&mut self, op: &Op, mut operands: Vec<ValueId>, factor: usize) -> Vec<ValueId> {
        let added = size_of_op(self.old, op).saturating_mul(factor + 1);
        if self.new.ops.len().saturating_add(added) > MOST_OPS {
            return self.copy_plainly(op, operands);
        }
        let [lower, upper, step] = [operands[0], operands[1], operands[2]];
        let factor_value = self.constant(factor as u32, self.new.values[step.0 as usize], op);
        let long_step = self.binary("arith.muli", step, factor_value, op);
        let distance = self.binary("arith.subi", upper, lower, op);
        let long_trips = self.binary("arith.divsi", distance, long_step, op);
        let covered = self.binary("arith.muli", long_trips, long_step, op);
        let middle = self.binary("arith.addi", lower, covered, op);
        operands[1] = middle;
        let carried = self.copy_loop(op, operands, factor);
        self.copy_loop(op, [&[middle, upper, step], &carried[..]].concat(), 1)
    }

    /// Copies a loop, with the work of `factor` trips in each. That must divide its trips.
    fn copy_loop(&mut self, op: &Op, mut operands: Vec<ValueId>, factor: usize) -> Vec<ValueId> {
        let (body, step) = (&op.regions[0], operands[2]);
        let index_type = self.new.values[step.0 as usize];
        let trips = |copier: &mut Self, first: ValueId, mut carried: Vec<ValueId>| {
            for trip in 0..factor {
                let trip = copier.constant(trip as u32, index_type, op);
                let distance = copier.binary("arith.muli", trip, step, op);
                let index = copier.binary("arith.addi", first, distance, op);
                carried = copier.inline(body, &[&[index], &carried[..]].concat());
            }
            carried
        };
        let bounds =
            [0, 1, 2].map(|at| Some(i64::from(self.constants.get(&operands[at])?.cast_signed())));
        match bounds {
            [Some(lower), Some(upper), _] if upper <= lower => return operands.split_off(3),
            [Some(lower), Some(upper), Some(step)] if upper - lower <= step * factor as i64 => {
                return trips(self, operands[0], operands.split_off(3));
            }
            _ => {}
        }
        let factor_value = self.constant(factor as u32, index_type, op);
        operands[2] = self.binary("arith.muli", step, factor_value, op);
        let region = self.new_region(&body.arguments, |copier, mut arguments| {
            let yielded = trips(copier, arguments[0], arguments.split_off(1));
            copier.end_region(body, yielded);
        });
        let mut copy = Op { operands, regions: vec![region], ..outline(op) };
        copy.attributes.remove(LATE_UNROLL);
        self.add(copy, &self.types_of(&op.results))
    }

    fn binary(&mut self, name: &str, a: ValueId, b: ValueId, beside: &Op) -> ValueId {
        let op = Op { operands: vec![a, b], ..made_for(name, beside) };
        self.add_folded(op, &[self.new.values[a.0 as usize]])[0]
    }

    fn constant(&mut self, bits: u32, of_type: u32, beside: &Op) -> ValueId {
        let element = self.new.types[of_type as usize].element();
        let text = match element.is_mask() {
            true => (bits & 1 == 1).to_string(),
            false => format!("{} : {}", bits.cast_signed(), element.0),
        };
        let bits = if element.is_mask() { bits & 1 } else { bits };
        let mut op = made_for("arith.constant", beside);
        op.attributes.insert("value".to_owned(), text);
        let value = self.add(op, &[of_type])[0];
        self.constants.insert(value, bits);
        value
    }

    /// Adds an op whose results have these `types`, unless constants tell its result.
    fn add_folded(&mut self, op: Op, types: &[u32]) -> Vec<ValueId> {
        let folded = if let [only] = *types { self.fold(&op, only) } else { None };
        folded.map_or_else(|| self.add(op, types), |value| vec![value])
    }

    fn fold(&mut self, op: &Op, of_type: u32) -> Option<ValueId> {
        let constant = |at: usize| self.constants.get(op.operands.get(at)?).copied();
        if op.name == "arith.select" {
            return op.operands.get(if constant(0)? != 0 { 1 } else { 2 }).copied();
        }
        let result = &self.new.types[of_type as usize];
        if !is_word_or_boolean(result) || !op.operands.iter().all(|&it| self.is_foldable(it)) {
            return None;
        }
        let bits = match op.name.as_str() {
            "arith.constant" => op.constant_bits()?,
            "arith.index_cast" | "arith.index_castui" | "arith.extui" | "tpu.assume_multiple" => {
                constant(0)?
            }
            "tpu.iteration_bound" => {
                u32::try_from(*self.grid.get(op.integer("dim")? as usize)?).ok()?
            }
            _ => match (IntegerOp::of(op)?, [constant(0), constant(1)]) {
                (operation, [Some(a), Some(b)]) => operation.apply(a, b)?,
                (operation, constants) => {
                    let side = operation.passes_on(constants, result.element().is_mask())?;
                    return op.operands.get(side).copied();
                }
            },
        };
        Some(self.constant(bits, of_type, op))
    }

    fn is_foldable(&self, value: ValueId) -> bool {
        is_word_or_boolean(self.new.type_of(value))
    }

    fn add(&mut self, op: Op, types: &[u32]) -> Vec<ValueId> {
        let results = self.new_values(types);
        self.region.push(OpId(self.new.ops.len() as u32));
        self.new.ops.push(Op { results: results.clone(), ..op });
        results
    }

    fn new_values(&mut self, types: &[u32]) -> Vec<ValueId> {
        let first = self.new.values.len() as u32;
        self.new.values.extend(types);
        (first..self.new.values.len() as u32).map(ValueId).collect()
    }

    fn types_of(&self, old: &[ValueId]) -> Vec<u32> {
        old.iter().map(|value| self.old.values[value.0 as usize]).collect()
    }

    fn rename(&mut self, old: &[ValueId], new: &[ValueId]) {
        old.iter().zip(new).for_each(|(old, &new)| self.renamed[old.0 as usize] = new);
    }

    fn renamed(&self, old: &[ValueId]) -> Vec<ValueId> {
        old.iter().map(|value| self.renamed[value.0 as usize]).collect()
    }
}

fn is_word_or_boolean(of: &Type) -> bool {
    matches!(of, Type::Scalar { element } if matches!(element.0.as_str(), "i32" | "index" | "i1"))
}

/// Returns an op without its values and its regions.
fn outline(op: &Op) -> Op {
    Op { attributes: op.attributes.clone(), ..made_for(&op.name, op) }
}

/// Returns a new op on the line of another.
fn made_for(name: &str, other: &Op) -> Op {
    Op {
        name: name.to_owned(),
        stack: other.stack,
        primitive: other.primitive.clone(),
        ..Op::default()
    }
}

/// Counts an op and all the ops inside it.
fn size_of_op(graph: &Graph, op: &Op) -> usize {
    let inner = op.regions.iter().flat_map(|region| &region.ops);
    1 + inner.map(|&id| size_of_op(graph, graph.op(id))).sum::<usize>()
}
