//! Counts an op's FLOPs and bytes in its program, where the shapes tell them exactly.
//!
//! The FLOPs are those of its matmuls. The bytes are the distinct ones: each element of an operand
//! that it needs, and each of its result, once.

use cyclelens_machine::{Bytes, Precision};
use cyclelens_model::HbmTraffic;
use rustc_hash::{FxHashMap, FxHashSet};

use super::arrays::{self, bytes, elements};
use super::kinds::ELEMENTWISE;
use super::matmuls::Matmuls;
use crate::proto::hlo::{Computation, Instruction, Module, Shape};

/// These need only as many elements of their first operand as their result has.
const SLICING: [&str; 3] = ["slice", "dynamic-slice", "gather"];
/// These need one element of each operand for each of their result, as an elementwise op does.
const REARRANGING: [&str; 5] = ["bitcast", "copy", "reshape", "reverse", "transpose"];
/// These need all of their operands for all of their result, and do no matmul.
const WHOLE: [&str; 9] = [
    "broadcast",
    "concatenate",
    "constant",
    "get-tuple-element",
    "iota",
    "pad",
    "parameter",
    "reduce",
    "tuple",
];

#[derive(Clone, Default)]
pub(crate) struct Counted {
    pub opcode: String,
    /// A fusion's kind, or a custom call's target.
    pub detail: String,
    pub flops: Option<f64>,
    pub precision: Option<Precision>,
    pub is_without_matmuls: bool,
    pub traffic: Option<HbmTraffic>,
    /// It is a Pallas call whose author has stated no costs.
    pub lacks_cost_estimate: bool,
}

pub(crate) struct Counter<'a> {
    computations: FxHashMap<i64, &'a Computation>,
    /// By its computation's id and its own.
    shapes: FxHashMap<(i64, i64), &'a Shape>,
}

impl<'a> Counter<'a> {
    pub(crate) fn new(module: &'a Module) -> Counter<'a> {
        let shapes = module.computations.iter().flat_map(|body| {
            body.instructions.iter().filter_map(|op| Some(((body.id, op.id), op.shape.as_ref()?)))
        });
        Counter {
            computations: module.computations.iter().map(|body| (body.id, body)).collect(),
            shapes: shapes.collect(),
        }
    }

    /// `op` is one of those in `around`.
    pub(crate) fn count(&self, around: &Computation, op: &Instruction) -> Counted {
        let fused = op.called_computations.first().filter(|_| op.opcode == "fusion");
        let fused = fused.and_then(|id| self.computations.get(id).copied());
        let (body, ops) =
            fused.map_or((around, std::slice::from_ref(op)), |it| (it, &it.instructions));
        // An op that is not understood may hold matmuls, and may touch any part of its operands.
        let others = ops.iter().filter(|op| !is_plain(&op.opcode));
        let matmuls: Option<Vec<Matmuls>> =
            others.map(|op| Matmuls::of(op, &self.operands(body, op)?)).collect();
        let sum = matmuls.iter().flatten().copied().reduce(Matmuls::plus);
        let traffic = || {
            let read = fused.map_or_else(|| self.read_by(around, op), |it| self.read_in(it))?;
            let shape = op.shape.as_ref()?;
            let written = match op.opcode.as_str() {
                "custom-call" => arrays::results(shape).iter().map(bytes).sum(),
                _ => bytes(shape),
            };
            Some(HbmTraffic { read: Bytes(read as u64), written: Bytes(written? as u64) })
        };
        let settings = &op.backend_config;
        Counted {
            opcode: op.opcode.clone(),
            detail: [&op.fusion_kind[..], &op.custom_call_target].concat(),
            flops: sum.map(|sum| sum.flops),
            precision: sum.and_then(|sum| sum.precision),
            is_without_matmuls: matmuls.as_ref().is_some_and(Vec::is_empty),
            traffic: matmuls.and_then(|_| traffic()),
            lacks_cost_estimate: op.custom_call_target == "tpu_custom_call"
                && !settings.is_empty()
                && memchr::memmem::find(settings, b"\"cost_estimate\"").is_none(),
        }
    }

    fn operands(&self, around: &Computation, op: &Instruction) -> Option<Vec<&'a Shape>> {
        op.operands.iter().map(|&id| self.shapes.get(&(around.id, id)).copied()).collect()
    }

    fn read_by(&self, around: &Computation, op: &Instruction) -> Option<f64> {
        let mut seen = FxHashSet::default();
        let operands = self.operands(around, op)?.into_iter().enumerate();
        let distinct = operands.filter(|&(index, _)| seen.insert(op.operands[index]));
        distinct.map(|(index, shape)| Some(bytes(shape)? * needed(op, 1.0, index, shape)?)).sum()
    }

    /// Goes from a fusion's result back to its parameters, with the share of each op that is needed.
    fn read_in(&self, fused: &Computation) -> Option<f64> {
        let mut shares = FxHashMap::from_iter([(fused.root_id, 1.0_f64)]);
        let mut read = 0.0;
        // XLA lists each op after its operands.
        for op in fused.instructions.iter().rev() {
            // Several ops may need the same elements, and those count once.
            let Some(share) = shares.remove(&op.id).map(|share| share.min(1.0)) else { continue };
            if op.opcode == "parameter" {
                read += bytes(op.shape.as_ref()?)? * share;
            }
            for (index, shape) in self.operands(fused, op)?.into_iter().enumerate() {
                *shares.entry(op.operands[index]).or_default() += needed(op, share, index, shape)?;
            }
        }
        shares.is_empty().then_some(read)
    }
}

fn is_plain(opcode: &str) -> bool {
    [&SLICING[..], &REARRANGING, &WHOLE, &ELEMENTWISE].iter().any(|list| list.contains(&opcode))
}

/// Returns the share of one operand that `op` needs for `share` of its result, if that is known.
fn needed(op: &Instruction, share: f64, index: usize, operand: &Shape) -> Option<f64> {
    let opcode = op.opcode.as_str();
    match elements(operand) {
        Some(all) if all <= 1.0 => Some(1.0),
        all if index == 0 && SLICING.contains(&opcode) => {
            Some((share * elements(op.shape.as_ref()?)? / all?).min(1.0))
        }
        _ if share == 1.0 || REARRANGING.contains(&opcode) || ELEMENTWISE.contains(&opcode) => {
            Some(share)
        }
        _ => None,
    }
}
