//! Matrix multiplications.
//!
//! An MXU holds one square tile of the right operand, its weights, while rows of the left operand
//! stream through it. `bf16[256, 512] @ bf16[512, 128]` on MXUs of width 128 has four tiles, so each
//! of four MXUs takes one and all 256 rows, and the VALU adds their results.

mod by_hand;
mod matrix;
mod tiles;

use cyclelens_model::MatmulForm;

use self::matrix::Matrix;
use self::tiles::dtype;
use super::{Expander, Rule};
use crate::code::{Known, Multiplied};
use crate::graph::{Element, Op, ValueId, integers};
use crate::layout::{Layout, Vregs};

pub(super) fn rule(name: &str) -> Option<Rule> {
    let expand = match name {
        "tpu.matmul" => matmul,
        "tpu.conv" => convolution,
        "tpu.matmul_push_rhs" => by_hand::push,
        "tpu.matmul_acc_lhs" | "tpu.matmul_lhs_fifo" => by_hand::multiply,
        "tpu.matmul_pop" | "tpu.matmul_pop_fifo" => by_hand::pop,
        _ => return None,
    };
    Some(Rule { layout: |_, _| None, expand })
}

/// The axes of one operand that are contracted, and those that are not.
struct Axes {
    contracted: Vec<usize>,
    free: Vec<usize>,
}

fn matmul(expander: &mut Expander, op: &Op) -> Option<()> {
    let &[left, mut right, _] = op.operands.as_slice() else { return None };
    let [left_axes, mut right_axes] = axes(op)?;
    // The MXU transposes its weights as they enter, so a transpose just before it is not done.
    if let Some(source) = untransposed(expander, right) {
        let last = expander.shape(source)?.len() - 1;
        for axis in right_axes.contracted.iter_mut().chain(&mut right_axes.free) {
            *axis = if *axis + 1 >= last { (2 * last - 1).checked_sub(*axis)? } else { *axis };
        }
        right = source;
    }
    let mut left = Matrix::of(expander, left, &left_axes.free, &left_axes.contracted)?;
    let right = Matrix::of(expander, right, &right_axes.contracted, &right_axes.free)?;
    if left.is_transposed {
        left = left.transposed(&mut expander.code, expander.machine.mxu.width.value as usize);
    }
    multiply(expander, op, left, right)
}

/// A convolution is taken for one matmul over all places of its window, with no cost for the shifts.
fn convolution(expander: &mut Expander, op: &Op) -> Option<()> {
    let &[left, right, _] = op.operands.as_slice() else { return None };
    let numbers = op.attribute("dimension_numbers")?;
    let channels = *integers(numbers.split(']').nth(1)?).get(1)? as usize;
    let weights = expander.shape(right)?;
    let columns = *weights.get(channels).filter(|&&size| size > 0)?;
    let inner = weights.iter().product::<usize>() / columns;
    let rows = expander.shape(*op.results.first()?)?.iter().product::<usize>() / columns;
    let left = Matrix::gathered(expander, left, 1, [rows, inner])?;
    let right = Matrix::gathered(expander, right, 1, [inner, columns])?;
    multiply(expander, op, left, right)
}

fn multiply(expander: &mut Expander, op: &Op, left: Matrix, right: Matrix) -> Option<()> {
    let result = *op.results.first()?;
    let elements = [0, 1].map(|index| expander.graph.type_of(op.operands[index]).element());
    let passes = passes(op, elements);
    let mxu = &expander.machine.mxu;
    let speed = mxu.flops_per_cycle_for(&elements.map(dtype));
    // An MXU takes narrow types as they are only where it is faster for them.
    let is_native = speed > mxu.flops_per_cycle.value;
    expander.code.known_by(match elements.map(|element| element.0.as_str()) {
        ["bf16" | "f32", "bf16" | "f32"] if passes == 1 => Known::Schedule,
        _ if is_native && elements.iter().all(|element| element.is_float()) => Known::Timed,
        _ => Known::Guess,
    });

    let ([rows, inner], [_, columns]) = (left.size, right.size);
    let flops = [2, left.batches, rows, inner, columns].iter().map(|&it| it as f64).product();
    let form = MatmulForm {
        is_ragged: [inner, columns].iter().any(|side| side % mxu.width.value as usize != 0),
        is_wide: elements.iter().any(|element| element.bits() == 32),
    };
    let id = expander.code.op();
    expander.code.matmuls.insert(id, Multiplied { flops, useful: flops / speed, form });

    let [left, right] =
        [left, right].map(|it| if is_native { it } else { it.widened(&mut expander.code) });
    if expander.code.mxu_share.is_none() {
        let all =
            expander.block.iter().filter_map(|&id| cycles_of(expander, expander.graph.op(id)));
        expander.code.mxu_share =
            Some(all.sum::<u64>() as f64 / f64::from(expander.machine.signature.mxus));
    }
    let mut sums = Vec::new();
    for pass in 0..passes {
        let [left, right] = [(&left, pass % 3), (&right, pass / 2)].map(|(whole, part)| {
            if passes == 1 { whole.clone() } else { whole.part(&mut expander.code, part) }
        });
        tiles::multiply(&mut expander.code, expander.machine, &left, &right, speed, &mut sums);
    }
    if sums.is_empty() {
        return None;
    }

    let shape = expander.shape(result)?;
    let wide = Layout::native(32, shape.len());
    // A result that lies otherwise than the MXU gives it, as one with one axis does, is gathered.
    if sums.len() != wide.grid(shape).iter().product::<usize>() {
        expander.code.known_by(Known::Guess);
        for &sum in &sums {
            let moved = expander.code.valu("shuffle", &[sum]);
            expander.code.keep(moved);
        }
    }
    let mut sums = sums.into_iter().cycle();
    let first = expander.code.constant(0);
    let mut product = Vregs::from_fn(wide, &wide.grid(shape), |_| sums.next().unwrap_or(first));
    if !is_zero(expander, op.operands[2]) {
        let start = expander.vregs(op.operands[2], wide)?;
        product = Vregs::zip(wide, &[product, start], |both| expander.code.valu("add", both));
    }
    expander.define(result, product)
}

/// Full precision splits each 32-bit operand into parts of 16 bits, and multiplies pairs of those.
fn passes(op: &Op, elements: [&Element; 2]) -> usize {
    let precision = op.attribute("precision").unwrap_or_default();
    match elements.iter().any(|element| element.bits() == 32) {
        true if precision.contains("fp32") => 6,
        true if precision.contains("x3") => 3,
        _ => 1,
    }
}

/// Returns the cycles that one MXU would take for `op`, if that is a matmul.
fn cycles_of(expander: &Expander, op: &Op) -> Option<u64> {
    let &[left, right, _] = op.operands.as_slice() else { return None };
    let [left_axes, right_axes] = axes(op).filter(|_| op.name == "tpu.matmul")?;
    let extent = |value, axes: &[usize]| {
        let shape = expander.shape(value)?;
        axes.iter().map(|&axis| Some(*shape.get(axis)? as f64)).product::<Option<f64>>()
    };
    let (inner, columns) = (extent(left, &left_axes.contracted)?, extent(right, &right_axes.free)?);
    let rows = expander.shape(left)?.iter().map(|&size| size as f64).product::<f64>() / inner;
    let (mxu, graph) = (&expander.machine.mxu, expander.graph);
    let elements = [left, right].map(|value| graph.type_of(value).element());
    let [inner, columns] =
        [inner, columns].map(|side| (side as u64).next_multiple_of(mxu.width.value.into()) as f64);
    let cycles = 2.0 * rows * inner * columns / mxu.flops_per_cycle_for(&elements.map(dtype));
    Some(u64::from((cycles * passes(op, elements) as f64) as u32))
}

/// Reads `#tpu.dot_dimension_numbers<[1], [0], [0], [1], …>`, whose first four lists are the
/// contracted axes of both operands and then their free ones.
fn axes(op: &Op) -> Option<[Axes; 2]> {
    let Some(numbers) = op.attribute("dimension_numbers") else {
        let with =
            |contracted: usize| Axes { contracted: vec![contracted], free: vec![1 - contracted] };
        let is = |name| usize::from(op.attribute(name) == Some("true"));
        return Some([with(1 - is("transpose_lhs")), with(is("transpose_rhs"))]);
    };
    let list = |index: usize| {
        let axes = integers(numbers.split(']').nth(index)?);
        axes.into_iter().map(|axis| usize::try_from(axis).ok()).collect::<Option<Vec<_>>>()
    };
    Some([
        Axes { contracted: list(0)?, free: list(2)? },
        Axes { contracted: list(1)?, free: list(3)? },
    ])
}

/// Returns the vector that `value` is a transpose of, if only the last two axes change places.
fn untransposed(expander: &Expander, value: ValueId) -> Option<ValueId> {
    let op = expander.layouts.definer(value).filter(|op| op.name.ends_with(".transpose"))?;
    let mut order = op.integers("permutation")?;
    let last = order.len().checked_sub(1).filter(|&last| last > 0)?;
    order.swap(last - 1, last);
    let source = *op.operands.first()?;
    (order.is_sorted() && expander.shape(source)?.len() == order.len()).then_some(source)
}

fn is_zero(expander: &Expander, value: ValueId) -> bool {
    let constant = expander.layouts.definer(value).filter(|op| op.name == "arith.constant");
    let number =
        constant.and_then(|op| op.attribute("value")?.strip_prefix("dense<")?.split('>').next());
    number.and_then(|number| number.parse::<f64>().ok()) == Some(0.0)
}
