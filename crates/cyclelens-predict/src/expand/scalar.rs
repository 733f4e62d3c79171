//! Ops on scalars and memrefs, transfers, and control flow.

use super::Expander;
use crate::code::{Kind, Known, Node};
use crate::graph::{Op, OpId, ValueId};

/// The instructions of an op, each of which needs the one before.
enum Steps {
    /// It only gives its operand another name or type, or tells the compiler something.
    None,
    Chain(&'static [Kind], Known),
    /// The same, but it runs whether or not anything uses its result.
    Effect(&'static [Kind], Known),
}

/// The vectors that a loop or the end of a region hands on are already seen to.
pub(super) fn expand(expander: &mut Expander, op: &Op) {
    let id = expander.code.op();
    let scalars = op.operands.iter().filter(|&&operand| expander.shape(operand).is_none());
    let scalars = Vec::from_iter(scalars.copied());
    let mut inputs = Vec::from_iter(scalars.iter().map(|&operand| expander.scalar(operand)));
    let first = inputs.first().copied();
    inputs.retain(|&input| expander.code.kind(input) != Kind::Constant);
    if op.name == "tpu.enqueue_dma" {
        inputs.extend(scalars.iter().take(2).filter_map(|&end| expander.after_stores(end)));
    }
    let (kinds, known, is_effect) = match steps(expander, id, op) {
        Steps::None => (&[][..], Known::Schedule, false),
        Steps::Chain(kinds, known) => (kinds, known, false),
        Steps::Effect(kinds, known) => (kinds, known, true),
    };
    expander.code.known_by(known);
    if inputs.len() > 3 {
        inputs = vec![expander.code.join(&inputs)];
    }
    let last = kinds.iter().fold(None, |last: Option<Node>, &kind| {
        let inputs = if last.is_some() { last.as_slice() } else { &inputs };
        Some(expander.code.add_distinct(kind, "scalar", inputs))
    });
    // The graph has no dead ops, so a result that this block does not use is for a later one.
    if let Some(last) = last.filter(|_| is_effect || !op.results.is_empty()) {
        expander.code.keep(last);
    }
    if let Some(node) = last.or(first).filter(|_| op.regions.is_empty()) {
        op.results.iter().for_each(|&result| expander.define_scalar(result, node));
    }
}

fn steps(expander: &Expander, id: OpId, op: &Op) -> Steps {
    use Kind::{Branch, DmaStart, Predicate, Scalar, ScalarLoad, Signal, ToScalar, Valu, Wait};
    let seen = |kinds| Steps::Chain(kinds, Known::Schedule);
    let seen_effect = |kinds| Steps::Effect(kinds, Known::Schedule);
    let constant = |index: usize| expander.layouts.integer(*op.operands.get(index)?);
    let is_constant = |value: &ValueId| expander.layouts.integer(*value).is_some();
    let gives_predicate =
        op.results.iter().any(|&it| expander.graph.type_of(it).element().is_mask());
    let (dialect, name) = op.name.split_once('.').unwrap_or_default();
    match (dialect, name) {
        ("arith", "constant" | "index_cast" | "index_castui" | "bitcast" | "extui" | "extsi")
        | ("memref", "alloca" | "cast" | "reinterpret_cast")
        | ("func", "return")
        | ("tpu", "assume_multiple" | "assume_layout" | "erase_memref_layout" | "annotate")
        | ("tpu", "memref_squeeze" | "memref_reshape" | "memref_bitcast" | "reinterpret_cast")
        | ("tpu", "sem_alloc" | "sem_barrier" | "internal_scratch" | "iteration_bound")
        | ("tpu", "trace_start" | "trace_stop" | "region" | "yield") => Steps::None,
        ("tpu", "memref_slice") if op.operands.iter().skip(1).all(is_constant) => seen(&[Scalar]),
        ("tpu", "memref_slice") => seen(&[Scalar, Scalar]),
        ("arith", "cmpi" | "cmpf") => seen(&[Predicate]),
        ("arith", "andi" | "ori" | "xori") if gives_predicate => seen(&[Scalar]),
        ("arith", "addi" | "subi" | "andi" | "ori" | "xori" | "shli" | "shrsi" | "shrui")
        | ("arith", "select" | "trunci" | "minui" | "maxui" | "muli") => seen(&[Scalar]),
        ("arith", "minsi" | "maxsi") => seen(&[Scalar, Scalar]),
        ("arith", "divsi" | "remsi" | "divui" | "remui" | "floordivsi" | "ceildivsi") => {
            match constant(1).map(|divisor| divisor.count_ones() == 1) {
                Some(true) if name.ends_with("ui") => seen(&[Scalar]),
                // The compiler multiplies by the reciprocal or shifts, and corrects for the sign.
                Some(_) => seen(&[Scalar; 6]),
                // The divider's result is popped. How long it takes is not known.
                None => Steps::Chain(&[Scalar, ScalarLoad, ScalarLoad, Scalar], Known::Guess),
            }
        }
        ("arith", "addf" | "subf" | "mulf" | "negf" | "maximumf" | "minimumf")
        | ("arith", "sitofp" | "fptosi" | "uitofp" | "fptoui" | "extf" | "truncf")
        | ("math", "absi" | "absf") => Steps::Chain(&[Scalar, Scalar], Known::Guess),
        // The scalar unit has no such functions, so the value goes through a vreg.
        ("arith", "divf") | ("math", _) => {
            Steps::Chain(&[Valu, Kind::Eup, Kind::Pop, ToScalar], Known::Guess)
        }
        ("memref", "load") | ("tpu", "device_id" | "core_id" | "sem_read") => seen(&[ScalarLoad]),
        ("memref", "store") => seen_effect(&[Scalar]),
        ("tpu", "enqueue_dma") => seen_effect(&[DmaStart]),
        ("tpu", "wait_dma" | "wait_dma2" | "sem_wait") => seen_effect(&[Wait]),
        ("tpu", "sem_signal") => seen_effect(&[Signal]),
        ("tpu", "delay") => seen_effect(&[Scalar]),
        ("cf", "assert") => Steps::Effect(&[Scalar], Known::Guess),
        // The compiler runs a short scalar body under a predicate, with no branch.
        ("scf", "if") if is_short_and_scalar(expander, op) => seen_effect(&[Predicate]),
        ("scf", "if" | "index_switch") => seen_effect(&[Branch { skips: true }]),
        ("scf", "condition") => seen_effect(&[Branch { skips: false }]),
        // A loop whose length is not fixed is skipped if it is empty.
        ("scf", "for") if op.operands.iter().take(3).all(is_constant) => seen_effect(&[Scalar]),
        ("scf", "for") => seen_effect(&[Predicate, Branch { skips: false }]),
        ("scf", "while") => seen_effect(&[Scalar]),
        ("scf", "yield") => match parent(expander, id) {
            "scf.for" => {
                Steps::Effect(&[Scalar, Predicate, Branch { skips: false }], Known::Schedule)
            }
            _ => Steps::None,
        },
        _ => Steps::Effect(&[Scalar], Known::Guess),
    }
}

/// Recorded schedules have predicates around bodies with one transfer.
fn is_short_and_scalar(expander: &Expander, op: &Op) -> bool {
    let body = || op.regions.iter().flat_map(|it| &it.ops).map(|&id| expander.graph.op(id));
    let is_scalar = |op: &Op| {
        let mut values = op.operands.iter().chain(&op.results);
        op.regions.is_empty() && values.all(|&value| expander.shape(value).is_none())
    };
    body().all(is_scalar) && body().filter(|op| op.name.contains("_dma")).count() <= 1
}

fn parent<'a>(expander: &Expander<'a>, id: OpId) -> &'a str {
    expander.layouts.uses.parent(id).map_or("", |parent| &expander.graph.op(parent).name)
}
