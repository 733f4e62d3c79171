//! Takes parts out of vectors, and puts vectors together.
//!
//! A slice only picks vregs, and has offsets. The op that needs other offsets pays for the move.

use super::reshape::Plan;
use crate::code::{Kind, Known};
use crate::expand::expander::{Expander, Rule};
use crate::graph::{Op, ValueId};
use crate::layout::{Layout, Layouts, Vregs};
use crate::shuffle::Pieces;

pub(super) const SLICE: Rule = Rule { layout: slice_layout, expand: slice };
pub(super) const EXTRACT: Rule = Rule { layout: slice_layout, expand: extract };
pub(super) const CONCATENATE: Rule = Rule { layout: concatenation_layout, expand: concatenate };

/// A part of a vector, with as many axes.
struct Part {
    source: ValueId,
    /// It has one for each axis of the full shape, as `strides` has.
    starts: Vec<usize>,
    strides: Vec<usize>,
    shape: Vec<usize>,
    layout: Layout,
}

impl Part {
    fn of(layouts: &Layouts, op: &Op) -> Option<Part> {
        let source = *op.operands.first()?;
        let (whole, own) = (layouts.shape(source)?, layouts.of(source)?);
        let per_axis = |name: &str, missing: usize| {
            let given = op.integers(name).unwrap_or_default();
            let at =
                |axis| given.get(axis).map_or(missing, |&it: &i64| it.clamp(0, 1 << 24) as usize);
            own.implicit.insert(&Vec::from_iter((0..whole.len()).map(at)), missing)
        };
        let kept = layouts.shape(*op.results.first()?).unwrap_or_default();
        let shape = [&vec![1; whole.len().checked_sub(kept.len())?], kept].concat();
        let starts =
            per_axis(if op.name == "vector.extract" { "static_position" } else { "offsets" }, 0);
        let offset = |axis: usize| {
            own.offsets[axis].map(|at| (at + starts[starts.len() - 2 + axis]) % own.window()[axis])
        };
        let layout = own.with_offsets([0, 1].map(offset));
        Some(Part { source, starts, strides: per_axis("strides", 1), shape, layout })
    }

    fn vregs(&self, ex: &mut Expander) -> Option<Vregs> {
        let (vregs, full) = (ex.own_vregs(self.source)?, self.layout.full_shape(&self.shape));
        if self.strides.iter().any(|&stride| stride != 1) {
            ex.code.known_by(Known::Guess);
            let run = if self.strides.last() == Some(&1) { usize::MAX } else { 1 };
            return Some(ex.shuffle(self.source, &vregs, |shuffler, vregs| {
                shuffler.rearrange(vregs, self.layout, &full, Pieces::Largest, |index, source| {
                    let places = index.iter().zip(&self.starts).zip(&self.strides);
                    for (at, ((index, start), stride)) in source.iter_mut().zip(places) {
                        *at = start + index * stride;
                    }
                    run
                })
            }));
        }
        ex.code.known_by(Known::Passes);
        let mut first = self.starts.clone();
        vregs.layout.place(&mut first);
        let mut source = first.clone();
        Some(Vregs::from_fn(self.layout, &self.layout.grid(&self.shape), |index| {
            for (at, (first, step)) in source.iter_mut().zip(first.iter().zip(index)) {
                *at = first + step;
            }
            vregs.at(&source)
        }))
    }
}

fn slice_layout(layouts: &Layouts, op: &Op) -> Option<Layout> {
    let part = Part::of(layouts, op)?;
    let shape = layouts.shape(op.results[0])?;
    Some(if shape == part.shape {
        part.layout
    } else {
        Plan::new(part.layout, &part.shape, shape).to
    })
}

fn slice(ex: &mut Expander, op: &Op) -> Option<()> {
    let vregs = Part::of(ex.layouts, op)?.vregs(ex)?;
    ex.define(op.results[0], vregs)
}

/// An element reaches a scalar register from the first lane of the first sublane.
fn extract(ex: &mut Expander, op: &Op) -> Option<()> {
    let part = Part::of(ex.layouts, op)?;
    let (vregs, result) = (part.vregs(ex)?, op.results[0]);
    if op.operands.len() > 1 {
        ex.code.known_by(Known::Guess);
    }
    if let Some(shape) = ex.shape(result) {
        let plan = Plan::new(part.layout, &part.shape, shape);
        let vregs =
            ex.shuffle(result, &vregs, |it, vregs| plan.apply(it, vregs, &part.shape, shape));
        return ex.define(result, vregs);
    }
    let corner = ex.relayout(&vregs, &part.shape, part.layout.with_offsets([Some(0); 2]));
    let scalar = ex.code.add(Kind::ToScalar, "to scalar", 0, &corner.nodes()[..1]);
    // A later block, or a branch, may be all that uses it.
    ex.code.keep(scalar);
    ex.define_scalar(result, scalar);
    Some(())
}

/// Returns the axis of the result's full shape along which the operands follow each other.
fn joined_axis(layouts: &Layouts, op: &Op, layout: Layout) -> Option<(usize, usize)> {
    let rank = layouts.shape(*op.results.first()?)?.len();
    let axis = usize::try_from(op.integer("dimension")?).ok().filter(|&axis| axis < rank)?;
    Some((axis, layout.implicit.full_axis(axis, rank)))
}

fn concatenation_layout(layouts: &Layouts, op: &Op) -> Option<Layout> {
    let (first, shape) = (layouts.of(*op.operands.first()?)?, layouts.shape(*op.results.first()?)?);
    let (axis, _) = joined_axis(layouts, op, first)?;
    let mut layout = first;
    if axis + 2 >= shape.len() {
        let native = Layout::native(first.bits, shape.len());
        let offsets =
            if first.implicit == native.implicit { first.offsets } else { native.offsets };
        layout =
            native.with_offsets(offsets).with_rows(if shape.len() == 1 { 1 } else { native.rows });
        layout.offsets[axis + 2 - shape.len()] = Some(0);
    }
    // The result is only replicated along an axis if all of its parts are.
    let is_replicated = |axis: usize| {
        let mut parts = op.operands.iter().filter_map(|&operand| layouts.of(operand));
        parts.all(|part| part.offsets[axis].is_none() && part.implicit == layout.implicit)
    };
    let offset = |axis: usize| layout.offsets[axis].or((!is_replicated(axis)).then_some(0));
    Some(layout.with_offsets([0, 1].map(offset)))
}

/// Each operand is moved to where it starts in its first vreg, which it shares with the one before.
fn concatenate(ex: &mut Expander, op: &Op) -> Option<()> {
    let result = *op.results.first()?;
    let (layout, shape) = (ex.layout(result)?, ex.shape(result)?);
    let (axis, full_axis) = joined_axis(ex.layouts, op, layout)?;
    let grid = layout.grid(shape);
    let tiled = (full_axis + 2).checked_sub(grid.len());
    let window = tiled.map_or(1, |tiled| layout.window()[tiled]);
    ex.code.known_by(Known::Passes);
    // For each vreg along the axis: the operands in it, their own indices and where they start.
    let mut sources = vec![Vec::new(); grid[full_axis]];
    let (mut parts, mut start) = (Vec::new(), 0);
    for &operand in op.operands.iter().cycle() {
        let size = *ex.shape(operand)?.get(axis)?;
        let mut wanted = layout;
        if let Some(tiled) = tiled {
            wanted.offsets[tiled] = Some(start % window);
        }
        for (own, at) in (start / window..(start + size).div_ceil(window)).enumerate() {
            sources.get_mut(at)?.push((parts.len(), own, start % window));
        }
        parts.push(ex.vregs(operand, wanted)?);
        start += size;
        if start >= shape[axis] {
            break;
        }
    }
    let (is_mask, mut source) = (ex.is_mask(result), grid.clone());
    ex.code.is_relayout = true;
    let vregs = Vregs::from_fn(layout, &grid, |index| {
        source.copy_from_slice(index);
        let mut joined = None;
        for &(part, own, start) in &sources[index[full_axis]] {
            source[full_axis] = own;
            let vreg = parts[part].at(&source);
            joined = Some(match joined {
                None => vreg,
                Some(rest) if is_mask => ex.code.mask("join masks", &[rest, vreg]),
                Some(rest) => ex.shuffler().select((tiled, start), vreg, rest),
            });
        }
        joined.unwrap_or_else(|| ex.code.constant(0))
    });
    ex.define(result, vregs)
}
