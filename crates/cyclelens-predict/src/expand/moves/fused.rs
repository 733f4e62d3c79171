//! A reshape between `[…, n, 128]` in memory and `[…, n * 128]` in vregs needs no shuffle. The loads
//! or the stores do it, by taking every `n`th row.

use super::access::Access;
use crate::code::Known;
use crate::expand::expander::Expander;
use crate::expand::stores::{Place, viewed_buffer};
use crate::graph::{Op, ValueId};
use crate::layout::{LANES, Layout, Layouts, Vregs, for_each_index};
use crate::shuffle::identity;

/// Returns the load that a reshape is fused with.
pub(super) fn loaded_source<'a>(layouts: &Layouts<'a>, reshape: &Op) -> Option<Access<'a>> {
    let load = layouts.definer(*reshape.operands.first()?).filter(|it| it.name == "vector.load")?;
    let access = Access::of(layouts, load)?;
    can_fuse(layouts, &access, *reshape.results.first()?)?.then_some(access)
}

/// Returns the operand of the reshape that a store is fused with.
pub(super) fn stored_source(layouts: &Layouts, store: &Op, access: &Access) -> Option<ValueId> {
    let reshape = layouts.definer(access.vector).filter(|it| it.name == "vector.shape_cast")?;
    let is_plain =
        access.mask.is_none() && !access.is_strided() && store.attribute("add") != Some("true");
    let wide = *reshape.operands.first()?;
    (is_plain && can_fuse(layouts, access, wide)?).then_some(wide)
}

fn can_fuse(layouts: &Layouts, access: &Access, wide: ValueId) -> Option<bool> {
    let (&[.., rows, LANES], &[.., _, columns]) = (access.shape, layouts.shape(wide)?) else {
        return None;
    };
    let tile = access.tile_rows(layouts.native(wide)?);
    let has_no_padding = rows % tile == 0 && access.has_whole_matrices();
    let keeps_an_axis = access.shape.iter().product::<usize>() > columns;
    let joins_rows = columns > LANES && columns % (rows * LANES) == 0 && keeps_an_axis;
    Some(joins_rows && has_no_padding && layouts.uses.users(access.vector).len() == 1)
}

pub(super) fn load(ex: &mut Expander, access: &Access, result: ValueId) -> Option<()> {
    ex.code.known_by(Known::Passes);
    let (layout, shape) = (ex.layout(result)?, ex.shape(result)?);
    let inputs = [access.address(ex), ex.after_stores(access.memref)];
    let inputs = Vec::from_iter(inputs.into_iter().flatten());
    let (words, packing) = (Layout::native(32, shape.len()), layout.packing());
    let unpacked = Vregs::from_fn(words, &words.grid(shape), |index| {
        let (column, rest) = (index[index.len() - 1], &index[..index.len() - 1]);
        let word = ex.code.load(identity((result, rest, column / packing)), &inputs);
        match column % packing {
            0 => word,
            element => ex.shuffler().valu("shift elements", element, &[word]),
        }
    });
    let vregs = ex.shuffler().repack(&unpacked, shape, layout);
    ex.define(result, vregs)
}

pub(super) fn store(ex: &mut Expander, access: &Access, wide: ValueId) -> Option<()> {
    // Mosaic learned this after the last release whose passes a test can run.
    ex.code.known_by(Known::Guess);
    let (layout, shape) = (ex.layouts.native(wide)?, ex.shape(wide)?);
    let (vregs, address) = (ex.vregs(wide, layout)?, access.address(ex));
    let words = Layout::native(32, shape.len());
    let unpacked = ex.shuffler().repack(&vregs, shape, words);
    let place = Place::in_buffer(viewed_buffer(ex.layouts, access.memref), identity(wide));
    let (mut grid, last, packing) = (words.grid(shape), shape.len() - 1, layout.packing());
    grid[last] = grid[last].div_ceil(packing);
    for_each_index(&grid, |index| {
        let mut source = index.to_vec();
        let parts = Vec::from_iter((0..packing).map(|part| {
            source[last] = index[last] * packing + part;
            Some(unpacked.at(&source))
        }));
        let inputs = [ex.shuffler().pack(&parts, "interleaved"), address];
        let store = ex.code.store(&Vec::from_iter(inputs.into_iter().flatten()));
        ex.stores.add(&mut ex.code, &place, store, None);
    });
    Some(())
}
