//! Ops that reduce a vector along some axes.
//!
//! The vregs that go into one vreg of the result are first combined, in a chain. What is left is
//! reduced within that vreg: its lanes by an XLU, and its sublanes by rotating them. The result is
//! then the same all along the reduced axes, so that broadcasting it back costs nothing.

mod within;

use std::cmp::Ordering;

use self::within::{Combine, Reducer};
use super::alu::Alu;
use super::operands::{enclosed, packed, repacked, unpacked};
use crate::code::{Kind, Node};
use crate::expand::expander::{Expander, Rule};
use crate::expand::moves;
use crate::graph::Op;
use crate::layout::{Implicit, Layout, Layouts, Vregs, for_each_index};

struct Reduction {
    /// The layout in which the chip can reduce the source.
    source: Layout,
    /// For each axis of the source's full shape, whether it is reduced.
    is_reduced: Vec<bool>,
    /// The result still has the reduced axes.
    keeps_axes: bool,
}

pub(super) fn rule(name: &str) -> Option<Rule> {
    let names = [
        "vector.multi_reduction",
        "vector.reduction",
        "tpu.reduce",
        "tpu.reduce_index",
        "tpu.all_reduce",
    ];
    names.contains(&name).then_some(Rule { layout, expand })
}

impl Reduction {
    fn of(layouts: &Layouts, op: &Op) -> Option<Reduction> {
        let (&operand, &result) = (op.operands.first()?, op.results.first()?);
        let (shape, mut own) = (layouts.shape(operand)?, layouts.of(operand)?);
        if own.bits < layouts.machine.arithmetic.compute_bits.value {
            own = unpacked(own, 32);
        }
        let attributes = ["reduction_dims", "dimensions", "axis", "dim"];
        let axes = attributes.iter().find_map(|name| op.integers(name)).unwrap_or(vec![0]);
        let is_reduced = Vec::from_iter((0..shape.len() as i64).map(|axis| axes.contains(&axis)));
        let is_within_vregs =
            own.implicit.insert(&is_reduced, false).iter().rev().take(2).any(|&it| it);
        let source = match (is_within_vregs, op.name.as_str()) {
            (false, _) => own,
            (true, "tpu.reduce_index") => Layout::native(own.bits, shape.len()),
            (true, _) => own.with_native_rows(),
        };
        Some(Reduction {
            source,
            is_reduced: source.implicit.insert(&is_reduced, false),
            keeps_axes: layouts.shape(result).is_some_and(|it| it.len() == shape.len()),
        })
    }

    /// Tells whether the sublanes, and whether the lanes, are reduced.
    fn within_vregs(&self) -> [bool; 2] {
        [2, 1].map(|from_end| self.is_reduced[self.is_reduced.len() - from_end])
    }

    /// Returns the layout of the result, if its source is in the layout `from`.
    fn result_layout(&self, from: Layout) -> Layout {
        let within = self.within_vregs();
        let implicit = match (from.implicit, within) {
            _ if self.keeps_axes => from.implicit,
            (implicit, [false, false]) => implicit,
            (Implicit::Neither, [true, false]) => Implicit::Rows,
            (Implicit::Neither, [false, true]) => Implicit::Columns,
            _ => Implicit::Both,
        };
        let offsets = [0, 1].map(|axis| from.offsets[axis].filter(|_| !within[axis]));
        Layout { implicit, offsets, ..from }
    }
}

fn layout(layouts: &Layouts, op: &Op) -> Option<Layout> {
    let reduction = Reduction::of(layouts, op)?;
    let (reduced, result) = (reduction.result_layout(reduction.source), op.results[0]);
    let bits = layouts.native(result)?.bits;
    Some(match bits.cmp(&reduced.bits) {
        Ordering::Less => packed(reduced, layouts.shape(result)?, bits),
        Ordering::Equal => reduced,
        Ordering::Greater => unpacked(reduced, bits),
    })
}

fn expand(ex: &mut Expander, op: &Op) -> Option<()> {
    let reduction = Reduction::of(ex.layouts, op)?;
    let (operand, result, source) = (op.operands[0], op.results[0], reduction.source);
    let (shape, is_float) = (ex.shape(operand)?, ex.graph.type_of(operand).element().is_float());
    let combine = Combine::named(enclosed(op, "kind")?)?;
    let bits = ex.layout(operand)?.bits;
    let reducer = Reducer { combine, is_float, packing: source.packing() };
    ex.code.known_by(reducer.known(bits, reduction.within_vregs()));

    let vregs = if bits == source.bits { ex.vregs(operand, source) } else { ex.own_vregs(operand) };
    let vregs = repacked(ex, vregs?, shape, source);
    let reduced = reduce(ex, &reduction, reducer, &vregs, shape);
    let Some(result_shape) = ex.shape(result) else {
        let scalar = ex.code.add(Kind::ToScalar, "to_scalar", 0, &reduced.nodes()[..1]);
        // The graph has no dead ops, so if this block does not use it, a later one does.
        ex.code.keep(scalar);
        ex.define_scalar(result, scalar);
        return Some(());
    };
    let reduced = repacked(ex, reduced, result_shape, ex.layout(result)?);
    ex.define(result, reduced)
}

fn reduce(
    ex: &mut Expander,
    reduction: &Reduction,
    reducer: Reducer,
    vregs: &Vregs,
    shape: &[usize],
) -> Vregs {
    let (layout, is_reduced) = (vregs.layout, &reduction.is_reduced);
    let grid = layout.grid(shape);
    let sizes = |reduced: bool| {
        let size = |axis: usize| if is_reduced[axis] == reduced { grid[axis] } else { 1 };
        Vec::from_iter((0..grid.len()).map(size))
    };
    let (results, parts) = (sizes(false), sizes(true));
    let mut nodes = Vec::new();
    for_each_index(&results, |first| {
        let mut chain: Vec<Node> = Vec::new();
        for_each_index(&parts, |step| {
            let index = Vec::from_iter(first.iter().zip(step).map(|(at, step)| at + step));
            // Padding is replaced by the value that changes no result.
            let padding = moves::padding_mask(ex, layout, shape, &index);
            let vreg = vregs.at(&index);
            chain.push(padding.map_or(vreg, |mask| reducer.neutralized(&mut ex.code, mask, vreg)));
        });
        let is_replicated = layout.offsets.map(|offset| offset.is_none());
        let within = reduction.within_vregs();
        nodes.push(reducer.reduce(&mut Alu::of(ex), &chain, within, is_replicated));
    });
    let stays = |&axis: &usize| reduction.keeps_axes || !is_reduced[axis] || axis + 2 >= grid.len();
    let result_grid = Vec::from_iter((0..grid.len()).filter(stays).map(|axis| results[axis]));
    let (mut nodes, none) = (nodes.into_iter(), ex.code.constant(0));
    Vregs::from_fn(reduction.result_layout(layout), &result_grid, |_| nodes.next().unwrap_or(none))
}
