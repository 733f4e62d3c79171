//! What all ops that compute need to know of their operands, and to do with them.

use crate::expand::expander::Expander;
use crate::expand::moves;
use crate::graph::{Op, ValueId};
use crate::layout::{Layout, Layouts, SUBLANES, Vregs};

/// Returns the layout that unpacking gives to elements of more `bits`.
pub(super) fn unpacked(layout: Layout, bits: usize) -> Layout {
    Layout { bits, ..layout }.with_rows(layout.rows.min(SUBLANES * 32 / bits))
}

/// Returns the layout that packing gives to elements of fewer `bits`. It is the one that a load
/// would give: a tall vector has whole windows, and a flat one has more columns in each.
pub(super) fn packed(layout: Layout, shape: &[usize], bits: usize) -> Layout {
    let narrow = Layout { bits, ..layout.with_native_rows() };
    let is_tall = layout.matrix(shape)[0] > SUBLANES;
    if is_tall { narrow.with_native_rows() } else { narrow.with_rows(SUBLANES) }
}

/// Packs or unpacks vregs into a layout of another width. With the same width, it does nothing.
pub(super) fn repacked(ex: &mut Expander, vregs: Vregs, shape: &[usize], to: Layout) -> Vregs {
    if vregs.layout.bits == to.bits { vregs } else { moves::repack(ex, &vregs, shape, to) }
}

/// Returns what every element of a constant vector is. A float in hexadecimal is not read.
pub(super) fn constant(layouts: &Layouts, value: ValueId) -> Option<f64> {
    let op = layouts.definer(value).filter(|op| op.name == "arith.constant")?;
    enclosed(op, "value")?.parse().ok()
}

/// Returns the `add` of an attribute such as `#vector.kind<add>`.
pub(super) fn enclosed<'a>(op: &'a Op, attribute: &str) -> Option<&'a str> {
    Some(op.attribute(attribute)?.split_once('<')?.1.split_once('>')?.0)
}

pub(super) fn is_mask(layouts: &Layouts, value: ValueId) -> bool {
    layouts.graph.type_of(value).element().is_mask()
}
