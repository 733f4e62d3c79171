//! Ops that work on each element by itself: all operands get one layout, and each vreg the same
//! instructions. What is the same along an axis is computed once.

use super::alu::{Alu, Division};
use super::operands::{constant, is_mask, repacked, unpacked};
use super::operations::{self, Operation, Packed, Recipe};
use crate::code::{Kind, Known, Node};
use crate::expand::expander::{Expander, Rule};
use crate::graph::{Op, ValueId};
use crate::layout::{Layout, Layouts, Vregs};

pub(super) fn rule(name: &str) -> Option<Rule> {
    match name {
        "tpu.pack_elementwise" | "tpu.unpack_elementwise" => {
            Some(Rule { layout: common_layout, expand: within_words })
        }
        _ => operations::named(name).map(|_| Rule { layout, expand }),
    }
}

/// Returns the layout that an op's operands are brought into. A mask, and a vector that is the same
/// everywhere, follow the others.
fn common_layout(layouts: &Layouts, op: &Op) -> Option<Layout> {
    let shape = layouts.shape(*op.results.first()?)?;
    let all = op.operands.iter().filter_map(|&operand| layouts.of(operand));
    let mut varying = all.clone().filter(|layout| layout.offsets != [None; 2]).peekable();
    let data = op.operands.iter().find(|&&operand| !is_mask(layouts, operand));
    let first = match data {
        Some(&data) => layouts.of(data)?,
        None => varying.peek().copied().or(all.clone().next())?,
    };
    let (same, other): (Vec<_>, Vec<_>) = varying.partition(|layout| layout.bits == first.bits);
    let join = |joined: Layout, next: Layout| {
        joined.join(next, shape).unwrap_or(joined.without_replication())
    };
    let mut common = same.into_iter().reduce(join).unwrap_or(first);
    for mask in other {
        // A mask of another width has to be moved, but it cannot become replicated.
        let follows = |axis: usize| common.offsets[axis].or(mask.offsets[axis].map(|_| 0));
        common = common.with_offsets([0, 1].map(follows));
    }
    Some(common)
}

fn layout(layouts: &Layouts, op: &Op) -> Option<Layout> {
    let common = common_layout(layouts, op)?;
    let (working, _) = working_layout(layouts, op, operations::named(&op.name)?, common);
    Some(if is_mask(layouts, op.results[0]) { working } else { common })
}

/// Returns the layout in which the chip can do the op, and how that is known.
fn working_layout(
    layouts: &Layouts,
    op: &Op,
    operation: Operation,
    common: Layout,
) -> (Layout, Known) {
    let chip = &layouts.machine.arithmetic;
    let least_bits = match operation.packed {
        Packed::Always => 0,
        Packed::WhereComputed | Packed::Presumably => chip.compute_bits.value,
        Packed::AsComparisons => chip.compare_bits.value,
        Packed::AsSelects => chip.select_bits.value,
        Packed::Never => 32,
    };
    if common.bits == 32 || op.operands.iter().all(|&operand| is_mask(layouts, operand)) {
        return (common, Known::Schedule);
    }
    // Mosaic's open passes deal with narrower types only where no arithmetic is needed.
    let is_checked = match operation.packed {
        Packed::Always | Packed::AsSelects => true,
        Packed::WhereComputed | Packed::AsComparisons => common.bits == 16,
        Packed::Presumably | Packed::Never => false,
    };
    let working = if common.bits >= least_bits { common } else { unpacked(common, 32) };
    (working, if is_checked { Known::Passes } else { Known::Guess })
}

fn expand(ex: &mut Expander, op: &Op) -> Option<()> {
    let operation = operations::named(&op.name).filter(|it| it.operands == op.operands.len())?;
    let (&result, layouts) = (op.results.last()?, ex.layouts);
    let (shape, common) = (ex.shape(result)?, common_layout(layouts, op)?);
    let (working, known_for_type) = working_layout(layouts, op, operation, common);
    let (operation, operands) = simplified(layouts, op, operation);
    ex.code.known_by(operation.known.max(known_for_type));

    let mut inputs = Vec::new();
    for &operand in &operands {
        inputs.push(if ex.shape(operand).is_none() {
            // Only a select's condition may be a scalar.
            let scalar = ex.scalar(operand);
            let vreg = ex.code.valu("splat", &[scalar]);
            Vregs::splat(working, shape, ex.code.mask("is_true", &[vreg]))
        } else if is_mask(layouts, operand) {
            ex.vregs(operand, working)?
        } else {
            // What is replicated is unpacked once, and not once for each part of a vreg.
            let own = ex.layout(operand)?;
            let is_kept =
                own.with_offsets(common.offsets) == common && own.serves_as(common, shape);
            let vregs = ex.vregs(operand, if is_kept { own } else { common })?;
            repacked(ex, vregs, shape, working)
        });
    }
    let gives_mask = is_mask(layouts, result);
    let predicate = op.integer("predicate").unwrap_or(0) as u64;
    let divisor = operands.last().and_then(|&it| constant(layouts, it)).map(|it| it.abs() as u64);
    let mut alu = Alu::of(ex);
    let one_vreg = |inputs: &[Node]| match operation.recipe {
        Recipe::Valu("select") if gives_mask => select_between_masks(&mut alu, inputs),
        Recipe::Valu(name) if gives_mask => alu.code.mask(name, inputs),
        Recipe::Valu(name) => alu.valu(name, inputs),
        Recipe::Eup(name) => alu.code.eup(name, inputs[0]),
        Recipe::Comparison(name) => alu.code.add(Kind::Mask, name, predicate, inputs),
        Recipe::Routine(routine) => alu.run(routine, inputs),
        Recipe::IntegerDivision { is_signed, is_remainder } => {
            alu.divide_integers(Division { is_signed, is_remainder, divisor }, inputs)
        }
        Recipe::Other(recipe) => recipe(&mut alu, inputs),
    };
    let computed = Vregs::zip(working, &inputs, one_vreg);
    if let [low_half, _] = op.results[..] {
        let low = Vregs::zip(working, &inputs, |pair| ex.code.valu("mul.wide.low", pair));
        let low = repacked(ex, low, shape, common);
        ex.define(low_half, low)?;
    }
    let computed = if gives_mask { computed } else { repacked(ex, computed, shape, common) };
    ex.define(result, computed)
}

/// Applies the shortcuts that schedules show. Returns what is left to do, and its operands.
fn simplified(layouts: &Layouts, op: &Op, operation: Operation) -> (Operation, Vec<ValueId>) {
    let with = |recipe| Operation { recipe, known: Known::Schedule, ..operation };
    let first = op.operands[0];
    let negated = layouts.definer(first).filter(|definer| definer.name == "arith.negf");
    match (op.name.as_str(), negated) {
        ("arith.divf", _) if constant(layouts, first) == Some(1.0) => {
            (with(Recipe::Other(|alu, x| alu.reciprocal(x[0]))), vec![op.operands[1]])
        }
        ("math.exp", Some(negation)) if negation.operands.len() == 1 => {
            (with(Recipe::Other(|alu, x| alu.exp_of_negative(x[0]))), negation.operands.clone())
        }
        ("tpu.reciprocal", _) if op.attribute("approx") == Some("true") => {
            (with(Recipe::Eup("reciprocal")), vec![first])
        }
        _ => (operation, op.operands.clone()),
    }
}

fn select_between_masks(alu: &mut Alu, masks: &[Node]) -> Node {
    alu.code.known_by(Known::Guess);
    let taken = alu.code.mask("and", &masks[..2]);
    let otherwise = alu.code.mask("not", &masks[..1]);
    let left = alu.code.mask("and", &[otherwise, masks[2]]);
    alu.code.mask("or", &[taken, left])
}

/// Packs one element of each operand into a word, or takes one out of it. Only `bf16` was seen.
fn within_words(ex: &mut Expander, op: &Op) -> Option<()> {
    let (&result, common) = (op.results.first()?, common_layout(ex.layouts, op)?);
    let narrow = op.attribute("target_type").or(op.attribute("source_type"))?;
    ex.code.known_by(if narrow == "bf16" { Known::Schedule } else { Known::Guess });
    let inputs: Option<Vec<_>> = op.operands.iter().map(|&it| ex.vregs(it, common)).collect();
    let mut alu = Alu::of(ex);
    let computed = Vregs::zip(common, &inputs?, |parts| match op.integer("index") {
        Some(index) => alu.code.add(Kind::Valu, "unpack.interleaved", index as u64, &parts[..1]),
        None => alu.pack(parts),
    });
    ex.define(result, computed)
}
