//! Counts an op's FLOPs and bytes in its program, where the shapes tell them exactly.
//!
//! The FLOPs are those of its matmuls. The bytes are the distinct ones: each element of an operand
//! that it needs, and each of its result, once.

use cyclelens_machine::{Bytes, Precision};
use cyclelens_model::HbmTraffic;
use rustc_hash::FxHashMap;

use super::arrays::{self, bytes, elements};
use super::kinds::ELEMENTWISE;
use super::matmuls::Matmuls;
use crate::proto::hlo::{Computation, Instruction, Module, Shape};

/// A GPU's matmul fusion holds a fusion for each operand, and those hold none.
const DEEPEST: u32 = 2;

/// These need only as many elements of their first operand as their result has.
const SLICING: [&str; 3] = ["slice", "dynamic-slice", "gather"];
/// These need one element of each operand for each of their result, as an elementwise op does.
const REARRANGING: [&str; 5] = ["bitcast", "copy", "reshape", "reverse", "transpose"];
/// These need all of their operands for all of their result, and do no matmul.
const WHOLE: [&str; 10] = [
    "broadcast",
    "concatenate",
    "constant",
    "get-tuple-element",
    "iota",
    "pad",
    "parameter",
    "reduce",
    "reduce-window",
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

impl Counted {
    pub(crate) fn without_work(op: &Instruction) -> Counted {
        let settings = &op.backend_config;
        Counted {
            opcode: op.opcode.clone(),
            detail: [&op.fusion_kind[..], &op.custom_call_target].concat(),
            lacks_cost_estimate: op.custom_call_target == "tpu_custom_call"
                && !settings.is_empty()
                && memchr::memmem::find(settings, b"\"cost_estimate\"").is_none(),
            ..Counted::default()
        }
    }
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
        let matmuls = self.matmuls(around, op, DEEPEST);
        let sum = matmuls.iter().flatten().copied().reduce(Matmuls::plus);
        Counted {
            flops: sum.map(|sum| sum.flops),
            precision: sum.and_then(|sum| sum.precision),
            is_without_matmuls: matmuls.as_ref().is_some_and(Vec::is_empty),
            traffic: matmuls.and_then(|_| self.traffic(around, op)),
            ..Counted::without_work(op)
        }
    }

    /// An op that is not understood may hold matmuls, and may touch any part of its operands.
    fn matmuls(&self, around: &Computation, op: &Instruction, depth: u32) -> Option<Vec<Matmuls>> {
        match op.opcode.as_str() {
            "fusion" => {
                let (fused, depth) = (self.fused(op)?, depth.checked_sub(1)?);
                let each = fused.instructions.iter().map(|op| self.matmuls(fused, op, depth));
                Some(each.collect::<Option<Vec<_>>>()?.concat())
            }
            opcode if is_plain(opcode) => Some(Vec::new()),
            _ => Some(vec![Matmuls::of(op, &self.operands(around, op)?)?]),
        }
    }

    fn traffic(&self, around: &Computation, op: &Instruction) -> Option<HbmTraffic> {
        let mut shares = FxHashMap::default();
        self.add_needs(around, op, 1.0, DEEPEST, &mut shares)?;
        let read = shares
            .into_iter()
            .map(|(id, share)| Some(bytes(self.shapes.get(&(around.id, id))?)? * share.min(1.0)));
        let shape = op.shape.as_ref()?;
        let written = match op.opcode.as_str() {
            "custom-call" => arrays::results(shape).iter().map(bytes).sum(),
            _ => bytes(shape),
        };
        let [read, written] =
            [read.sum::<Option<f64>>()?, written?].map(|it| Bytes(it.round() as u64));
        Some(HbmTraffic { read, written })
    }

    /// Adds to `shares`, by id, what `op` needs of each operand for `share` of its result.
    fn add_needs(
        &self,
        around: &Computation,
        op: &Instruction,
        share: f64,
        depth: u32,
        shares: &mut FxHashMap<i64, f64>,
    ) -> Option<()> {
        if op.opcode != "fusion" {
            for (index, shape) in self.operands(around, op)?.into_iter().enumerate() {
                *shares.entry(op.operands[index]).or_default() += needed(op, share, index, shape)?;
            }
            return Some(());
        }
        let (fused, depth) = (self.fused(op)?, depth.checked_sub(1)?);
        let mut inner = FxHashMap::from_iter([(fused.root_id, share)]);
        // XLA lists each op after its operands.
        for step in fused.instructions.iter().rev() {
            // Several ops may need the same elements, and those count once.
            let Some(share) = inner.remove(&step.id).map(|share| share.min(1.0)) else { continue };
            if step.opcode == "parameter" {
                let operand = op.operands.get(usize::try_from(step.parameter_number).ok()?)?;
                *shares.entry(*operand).or_default() += share;
            }
            self.add_needs(fused, step, share, depth, &mut inner)?;
        }
        inner.is_empty().then_some(())
    }

    fn fused(&self, op: &Instruction) -> Option<&'a Computation> {
        self.computations.get(op.called_computations.first()?).copied()
    }

    fn operands(&self, around: &Computation, op: &Instruction) -> Option<Vec<&'a Shape>> {
        op.operands.iter().map(|&id| self.shapes.get(&(around.id, id)).copied()).collect()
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
