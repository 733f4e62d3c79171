//! Loads and stores of vectors: one instruction for each vreg.

use super::access::Access;
use super::fused;
use crate::code::Known;
use crate::expand::expander::{Expander, Rule};
use crate::graph::Op;
use crate::layout::{LANES, Layout, Layouts, SUBLANES, Vregs, for_each_index};

pub(super) const LOAD: Rule = Rule { layout: load_layout, expand: load };
pub(super) const STORE: Rule = Rule { layout: |_, _| None, expand: store };

fn load_layout(layouts: &Layouts, op: &Op) -> Option<Layout> {
    let access = Access::of(layouts, op)?;
    let layout = access.layout(layouts, None)?;
    // A load can put one row of 32-bit elements into every sublane.
    let is_one_row = layout.matrix(access.shape)[0] == 1 && layout.bits == 32;
    if is_one_row && layout.has_native_rows() && access.tile_rows(layout) == SUBLANES {
        return Some(layout.with_offsets([None, layout.offsets[1]]));
    }
    Some(layout)
}

fn load(ex: &mut Expander, op: &Op) -> Option<()> {
    let access = Access::of(ex.layouts, op)?;
    let layout = ex.layout(access.vector)?;
    ex.code.known_by(known(&access, layout));
    let (full, address) = (layout.full_shape(access.shape), access.address(ex));
    let masks = access.mask.and_then(|mask| ex.vregs(mask, layout));
    let mut place = access.origin(ex.layouts);
    let vregs = Vregs::from_fn(layout, &layout.grid(access.shape), |index| {
        access.place(layout, &full, index, &mut place);
        let mask = masks.as_ref().map(|masks| masks.at(index));
        ex.stores.load(&mut ex.code, &place, [address, mask])
    });
    ex.define(access.vector, vregs)
}

fn store(ex: &mut Expander, op: &Op) -> Option<()> {
    let access = Access::of(ex.layouts, op)?;
    if let Some(wide) = fused::stored_source(ex.layouts, op, &access) {
        return fused::store(ex, &access, wide);
    }
    let layout = access.layout(ex.layouts, ex.layout(access.vector))?;
    ex.code.known_by(known(&access, layout));
    let adds = op.attribute("add") == Some("true");
    if adds {
        ex.code.known_by(Known::Guess);
    }
    let (full, address) = (layout.full_shape(access.shape), access.address(ex));
    let vregs = ex.vregs(access.vector, layout)?;
    let masks = access.mask.and_then(|mask| ex.vregs(mask, layout));
    let mut place = access.origin(ex.layouts);
    for_each_index(&layout.grid(access.shape), |index| {
        access.place(layout, &full, index, &mut place);
        let (mut vreg, mut mask) = (vregs.at(index), masks.as_ref().map(|masks| masks.at(index)));
        let filled = layout.filled_part(&full, index);
        let is_cut =
            |axis: usize, unit: usize| filled[axis].start % unit + filled[axis].end % unit > 0;
        // A store can leave out any sublanes and lanes, but no part of their 32 bits.
        let splits_words = match layout.rows {
            1 => layout.bits < 32 && is_cut(1, LANES * layout.packing()),
            _ => is_cut(0, layout.packing()),
        };
        if splits_words || adds || (mask.is_some() && layout.bits < 32) {
            let old = ex.stores.load(&mut ex.code, &place, [address, None]);
            let kept = mask.take().unwrap_or_else(|| ex.shuffler().mask_of(&filled));
            vreg = ex.code.valu("merge", &[kept, vreg, old]);
        } else if is_cut(1, LANES) {
            let lanes = ex.shuffler().mask_of(&filled);
            mask = Some(mask.map_or(lanes, |mask| ex.code.mask("and", &[mask, lanes])));
        }
        let store =
            ex.code.store(&Vec::from_iter([Some(vreg), mask, address].into_iter().flatten()));
        ex.stores.add(&mut ex.code, &place, store, mask.is_none().then_some(vreg));
    });
    Some(())
}

fn known(access: &Access, layout: Layout) -> Known {
    let strides_lanes = access.strides.last() != Some(&1);
    if layout.bits < 32 && access.may_start_within_words(layout) {
        Known::Guess
    } else if !access.is_strided() {
        if layout.has_native_rows() { Known::Schedule } else { Known::Passes }
    } else if layout.bits == 32 && access.is_one_tile_wide() && !strides_lanes {
        Known::Passes
    } else {
        Known::Guess
    }
}
