//! The ops with which a kernel drives an MXU itself. No schedule of them was seen, so all are guesses.

use cyclelens_model::MatmulForm;

use super::matrix::Matrix;
use super::tiles::{self, dtype};
use crate::code::{Kind, Known, Multiplied};
use crate::expand::Expander;
use crate::graph::Op;
use crate::layout::Vregs;

pub(super) fn push(expander: &mut Expander, op: &Op) -> Option<()> {
    let mxu = mxu_of(expander, op)?;
    let mut right = Matrix::of(expander, *op.operands.first()?, &[0], &[1])?;
    if op.attribute("transpose") == Some("true") {
        right.size.reverse();
        right.is_transposed = true;
    }
    let last = tiles::push(&mut expander.code, expander.machine, &right, 0, [0, 0], mxu)?;
    expander.code.keep(last);
    Some(())
}

pub(super) fn multiply(expander: &mut Expander, op: &Op) -> Option<()> {
    let (mxu, value) = (mxu_of(expander, op)?, *op.operands.first()?);
    let left = Matrix::of(expander, value, &[0], &[1])?;
    let element = expander.graph.type_of(value).element();
    let speed = expander.machine.mxu.flops_per_cycle_for(&[dtype(element)]);
    let width = expander.machine.mxu.width.value as usize;
    let cycles = tiles::cycles_of(&left, width, speed);
    let weights =
        latest(expander, |kind| matches!(kind, Kind::Weights { mxu: own, .. } if own == mxu));
    let code = &mut expander.code;
    for group in 0..left.grid()[0] {
        let vregs = (0..2).filter_map(|column| left.at(0, group, column));
        let inputs = Vec::from_iter(vregs.chain(weights));
        let product = code.add_distinct(Kind::Matmul { mxu, cycles }, "matmul", &inputs);
        code.keep(product);
    }
    let flops = 2.0 * (left.size[0] * left.size[1]) as f64 * width as f64;
    let form = MatmulForm { is_ragged: false, is_wide: element.bits() == 32 };
    code.matmuls.insert(code.op(), Multiplied { flops, useful: flops / speed, form });
    Some(())
}

/// The results are taken to be those of the MXU's latest matmul.
pub(super) fn pop(expander: &mut Expander, op: &Op) -> Option<()> {
    let (mxu, result) = (mxu_of(expander, op)?, *op.results.first()?);
    let product =
        latest(expander, |kind| matches!(kind, Kind::Matmul { mxu: own, .. } if own == mxu));
    let layout = expander.layout(result)?;
    let grid = layout.grid(expander.shape(result)?);
    let code = &mut expander.code;
    let popped =
        Vregs::from_fn(layout, &grid, |_| code.add_distinct(Kind::Pop, "pop", product.as_slice()));
    expander.define(result, popped)
}

fn mxu_of(expander: &mut Expander, op: &Op) -> Option<u8> {
    expander.code.known_by(Known::Guess);
    let mxu = u8::try_from(op.integer("mxu_index")?).ok()?;
    (u32::from(mxu) < expander.machine.signature.mxus).then_some(mxu)
}

fn latest(expander: &Expander, is_wanted: impl Fn(Kind) -> bool) -> Option<crate::code::Node> {
    let index = expander.code.instructions.iter().rposition(|it| is_wanted(it.operation.kind))?;
    Some(crate::code::Node(index as u32))
}
