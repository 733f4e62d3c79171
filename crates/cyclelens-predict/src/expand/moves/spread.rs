//! Ops that fill a vector from less: constants, iotas and broadcasts.

use crate::code::{Kind, Known};
use crate::expand::expander::{Expander, Rule};
use crate::graph::Op;
use crate::layout::{Implicit, Layout, Layouts, Vregs};
use crate::shuffle::{Shuffler, identity};

pub(super) const CONSTANT: Rule = Rule { layout: constant_layout, expand: constant };
pub(super) const IOTA: Rule = Rule { layout: iota_layout, expand: iota };
pub(super) const BROADCAST: Rule = Rule { layout: broadcast_layout, expand: broadcast };

fn is_splat(op: &Op) -> bool {
    op.attribute("value").is_none_or(|value| !value.contains(['[', '"']))
}

fn constant_layout(layouts: &Layouts, op: &Op) -> Option<Layout> {
    is_splat(op).then_some(layouts.native(*op.results.first()?)?.with_offsets([None; 2]))
}

/// A splat is an immediate of the instructions that use it. Any other constant is in memory.
fn constant(ex: &mut Expander, op: &Op) -> Option<()> {
    let result = *op.results.first()?;
    let (layout, shape) = (ex.layout(result)?, ex.shape(result)?);
    let vregs = if is_splat(op) {
        ex.code.known_by(Known::Schedule);
        let value = op.attribute("value")?.split(" : ").next();
        let node = ex.code.constant(identity((value, ex.graph.type_of(result).element())));
        Vregs::splat(layout, shape, node)
    } else {
        ex.code.known_by(Known::Guess);
        let load = |index: &[usize]| ex.code.load(identity((result, index)), &[]);
        Vregs::from_fn(layout, &layout.grid(shape), load)
    };
    ex.define(result, vregs)
}

/// Returns, for each axis of the full shape, whether an iota counts along it.
fn counted_axes(layouts: &Layouts, op: &Op) -> Option<Vec<bool>> {
    let rank = layouts.shape(*op.results.first()?)?.len();
    let axes = op.integers("dimensions").or_else(|| op.integers("dimension"))?;
    let counted = Vec::from_iter((0..rank as i64).map(|axis| axes.contains(&axis)));
    Some(Layout::native(32, rank).implicit.insert(&counted, false))
}

fn iota_layout(layouts: &Layouts, op: &Op) -> Option<Layout> {
    let counted = counted_axes(layouts, op)?.last_chunk::<2>().copied()?;
    Some(layouts.native(op.results[0])?.with_offsets(counted.map(|counts| counts.then_some(0))))
}

/// One instruction numbers a vreg's elements. Their lanes or sublanes are some bits of that.
fn iota(ex: &mut Expander, op: &Op) -> Option<()> {
    let counted = counted_axes(ex.layouts, op)?;
    let result = op.results[0];
    let layout = ex.layout(result)?;
    ex.code.known_by(if layout.bits == 32 { Known::Schedule } else { Known::Guess });
    let mut grid = layout.grid(ex.shape(result)?);
    grid.iter_mut().zip(&counted).filter(|(_, counts)| !**counts).for_each(|(size, _)| *size = 1);
    let numbers = ex.code.valu("number elements", &[]);
    let first = ex.shuffler().valu("pick bits", layout, &[numbers]);
    let vregs = Vregs::from_fn(layout, &grid, |index| match index.iter().sum::<usize>() {
        step if layout.offsets == [None; 2] => ex.code.constant(identity(("iota", step))),
        0 => first,
        step => ex.shuffler().valu("add", step, &[first]),
    });
    ex.define(result, vregs)
}

/// Returns the source's shape, with as many axes as the result has, and the layout that it needs.
fn broadcast_source(layouts: &Layouts, op: &Op) -> Option<(Vec<usize>, Layout)> {
    let (source, shape) = (*op.operands.first()?, layouts.shape(*op.results.first()?)?);
    let (own_shape, mut layout) = (layouts.shape(source)?, layouts.of(source)?);
    let padded = [&vec![1; shape.len().checked_sub(own_shape.len())?], own_shape].concat();
    // An implicit axis would spend a vreg on each row or column that the broadcast makes.
    let makes_matrix = padded.last_chunk::<2>() != shape.last_chunk::<2>();
    if makes_matrix && layout.implicit != Implicit::Neither {
        let plain = Layout { implicit: Implicit::Neither, ..layout };
        layout = match plain.matrix(&padded) == layout.matrix(&padded) {
            true => plain,
            false => layout.for_full_matrix(&padded),
        };
    }
    if layout.matrix(&padded)[0] != layout.matrix(shape)[0] && layout.offsets[0].is_some() {
        let row = layout.offsets[0].filter(|_| layout.rows > 1 || layout.bits < 32);
        layout = layout.with_offsets([row, layout.offsets[1]]).with_native_rows();
    }
    Some((padded, layout))
}

fn broadcast_layout(layouts: &Layouts, op: &Op) -> Option<Layout> {
    let result = *op.results.first()?;
    let Some((padded, layout)) = broadcast_source(layouts, op) else {
        return Some(layouts.native(result)?.with_offsets([None; 2]));
    };
    let (old, new) = (layout.matrix(&padded), layout.matrix(layouts.shape(result)?));
    Some(layout.with_offsets([0, 1].map(|it| layout.offsets[it].filter(|_| old[it] == new[it]))))
}

fn broadcast(ex: &mut Expander, op: &Op) -> Option<()> {
    let (source, result) = (*op.operands.first()?, *op.results.first()?);
    let (layout, is_mask) = (ex.layout(result)?, ex.is_mask(result));
    ex.code.known_by(Known::Schedule);
    let Some((padded, wanted)) = broadcast_source(ex.layouts, op) else {
        let scalar = ex.scalar(source);
        let mut vreg = ex.code.add(Kind::Valu, "splat", 0, &[scalar]);
        if is_mask {
            vreg = ex.code.mask("number to mask", &[vreg]);
        }
        return ex.define(result, Vregs::splat(layout, ex.shape(result)?, vreg));
    };
    let own = ex.own_vregs(source)?;
    // The open passes repeat the column, and turn every copy of it into a row.
    if own.layout.implicit == Implicit::Columns
        && own.layout.matrix(&padded) != wanted.matrix(&padded)
    {
        ex.code.known_by(Known::Guess);
    }
    let vregs = own.reshaped(ex.shape(source)?, own.layout, &padded);
    let spread = |shuffler: &mut Shuffler, vregs: &Vregs| {
        let mut vregs = shuffler.relayout(vregs, &padded, wanted);
        if layout.offsets[1].is_none() {
            vregs = shuffler.replicate_columns(&vregs);
        }
        if layout.offsets[0].is_none() {
            vregs = shuffler.replicate_rows(&vregs);
        }
        vregs
    };
    if wanted.offsets != layout.offsets {
        let is_one_way = (0..2).any(|axis| wanted.offsets[axis] == layout.offsets[axis]);
        ex.code.known_by(if is_one_way || layout.bits == 32 {
            Known::Passes
        } else {
            Known::Guess
        });
    }
    let vregs = ex.shuffle(result, &vregs, spread);
    ex.define(result, vregs)
}
