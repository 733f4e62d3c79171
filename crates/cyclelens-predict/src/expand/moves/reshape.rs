//! Reshapes. Most are free, since some layout lets the vregs stay as they are.

use super::access::Access;
use super::memory::address;
use crate::code::Known;
use crate::expand::expander::{Expander, Rule};
use crate::graph::{Op, ValueId};
use crate::layout::{Implicit, LANES, Layout, Layouts, Vregs};
use crate::shuffle::{Pieces, Shuffler, identity};

pub(super) const RESHAPE: Rule = Rule { layout, expand };

/// The layouts that a reshape takes and gives, and what it does in between.
pub(super) struct Plan {
    from: Layout,
    pub(super) to: Layout,
    method: Method,
}

#[derive(Clone, Copy, PartialEq)]
enum Method {
    Free,
    /// Each vreg keeps its elements, in other sublanes.
    WithinVregs,
    Regroup,
}

fn layout(layouts: &Layouts, op: &Op) -> Option<Layout> {
    let (source, result) = (origin(layouts, op)?, *op.results.first()?);
    if strided_source(layouts, op).is_some() {
        return layouts.native(result);
    }
    Some(Plan::new(layouts.of(source)?, layouts.shape(source)?, layouts.shape(result)?).to)
}

fn expand(ex: &mut Expander, op: &Op) -> Option<()> {
    let (source, result) = (origin(ex.layouts, op)?, *op.results.first()?);
    let (old, new) = (ex.shape(source)?, ex.shape(result)?);
    if let Some(access) = strided_source(ex.layouts, op) {
        return load_with_strides(ex, &access, result);
    }
    let vregs = ex.own_vregs(source)?;
    let plan = Plan::new(vregs.layout, old, new);
    let is_renaming = plan.method == Method::Free && plan.from == vregs.layout;
    ex.code.known_by(if is_renaming { Known::Schedule } else { Known::Passes });
    let vregs = ex.shuffle(result, &vregs, |shuffler, vregs| plan.apply(shuffler, vregs, old, new));
    ex.define(result, vregs)
}

/// The compiler reshapes once, from the start of a chain of reshapes.
fn origin(layouts: &Layouts, op: &Op) -> Option<ValueId> {
    let mut source = *op.operands.first()?;
    while let Some(earlier) = layouts.definer(source).filter(|earlier| earlier.name == op.name) {
        source = *earlier.operands.first()?;
    }
    let count = |value| {
        Some(layouts.shape(value)?.iter().fold(1, |all: usize, &it| all.saturating_mul(it)))
    };
    (count(source)? == count(*op.results.first()?)?).then_some(source)
}

/// A load of `[…, n, 128]` that is only reshaped to `[…, n * 128]` becomes loads with a stride.
fn strided_source<'a>(layouts: &Layouts<'a>, op: &Op) -> Option<Access<'a>> {
    let source = *op.operands.first()?;
    let load = layouts.definer(source).filter(|load| load.name == "vector.load")?;
    let (access, new) = (Access::of(layouts, load)?, layouts.shape(*op.results.first()?)?);
    let (&[.., rows, LANES], &[.., _, columns]) = (access.shape, new) else { return None };
    let native = layouts.native(source)?;
    let has_no_padding = rows % access.tile_rows(native) == 0 && access.has_whole_matrices();
    let keeps_an_axis = access.shape.iter().product::<usize>() > columns;
    let joins_rows = columns > LANES && columns % (rows * LANES).max(1) == 0 && keeps_an_axis;
    (joins_rows && has_no_padding && layouts.uses.users(source).len() == 1).then_some(access)
}

fn load_with_strides(ex: &mut Expander, access: &Access, result: ValueId) -> Option<()> {
    ex.code.known_by(Known::Passes);
    let (layout, shape) = (ex.layout(result)?, ex.shape(result)?);
    let inputs = [address(ex, access), ex.after_stores(access.memref)];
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

impl Plan {
    /// Takes the cheapest way that the shapes allow.
    pub(super) fn new(layout: Layout, old: &[usize], new: &[usize]) -> Plan {
        let choices: &[Implicit] = match new.len() {
            0 => &[Implicit::Both],
            1 => &[Implicit::Rows, Implicit::Columns],
            _ => &[Implicit::Neither, Implicit::Rows, Implicit::Columns],
        };
        let choices = choices.iter().map(|&implicit| Layout { implicit, ..layout });
        if let Some(to) = choices.clone().find(|to| to.matrix(new) == layout.matrix(old)) {
            return Plan { from: layout, to, method: Method::Free };
        }
        if let Some((from, to)) = choices.into_iter().find_map(|to| folded(layout, old, to, new)) {
            return Plan { from, to, method: Method::Free };
        }
        let [from, to] = [old, new].map(|shape| Layout::native(layout.bits, shape.len()));
        if new.len() > 1 && new.last() == Some(&1) {
            let to = to.with_offsets([Some(0), None]);
            return Plan { from: layout, to, method: Method::Regroup };
        }
        if let (Some(from), Some(to)) = (in_order(from, old), in_order(to, new)) {
            return Plan { from, to, method: Method::WithinVregs };
        }
        let is_column = layout.matrix(old)[1] == 1;
        let from = if is_column || old.len() < 2 { layout } else { from };
        let to = if new.len() == 1 { to.with_rows(1) } else { to };
        Plan { from, to, method: Method::Regroup }
    }

    pub(super) fn apply(
        &self,
        shuffler: &mut Shuffler,
        vregs: &Vregs,
        old: &[usize],
        new: &[usize],
    ) -> Vregs {
        let Plan { from, to, method } = *self;
        let vregs = shuffler.relayout(vregs, old, from);
        if method == Method::Regroup && !has_rule(from, old, new) {
            shuffler.code.known_by(Known::Guess);
        }
        match method {
            Method::Free => vregs.reshaped(old, to, new),
            Method::Regroup => shuffler.regroup(
                &vregs,
                &from.full_shape(old),
                to,
                &to.full_shape(new),
                Pieces::Rows,
            ),
            Method::WithinVregs => {
                let halvings = from.rows.ilog2().abs_diff(to.rows.ilog2());
                let shuffled = vregs.map(|vreg| match from.bits {
                    32 => shuffler.permute_sublanes(vreg, (from.rows, to.rows)),
                    _ => (0..halvings).fold(vreg, |vreg, _| {
                        let halves =
                            [0, 1].map(|half| Some(shuffler.valu("unpack", half, &[vreg])));
                        shuffler.pack(&halves, "interleaved").unwrap_or(vreg)
                    }),
                });
                shuffled.reshaped(old, to, new)
            }
        }
    }
}

/// Tells whether Mosaic's open passes can do a reshape that moves elements between vregs.
fn has_rule(from: Layout, old: &[usize], new: &[usize]) -> bool {
    match (old, new) {
        (_, &[.., rows, 1]) => from.bits == 32 && rows == from.matrix(old)[1],
        (&[.., _, old], &[.., _, new]) => from.bits >= 8 && old % LANES == 0 && new % LANES == 0,
        _ => false,
    }
}

/// Finds layouts in which both shapes cut into the same vregs. `to` brings the implicit axes.
fn folded(from: Layout, old: &[usize], to: Layout, new: &[usize]) -> Option<(Layout, Layout)> {
    let ([old_rows, old_columns], [rows, columns]) = (from.matrix(old), to.matrix(new));
    let fills_vregs = |columns: usize| columns % (from.native_rows() * LANES) == 0;
    let with =
        |layout: Layout, rows, column| layout.with_offsets([Some(0), column]).with_rows(rows);
    // The most rows that a window can have and still lie within one matrix of each shape.
    let common = 1 << (old_rows | rows | from.rows).trailing_zeros();
    if old_columns == columns && (common >= from.packing() || common == from.rows) {
        return Some((with(from, common, from.offsets[1]), with(to, common, from.offsets[1])));
    }
    let in_rows = |layout: Layout, rows: usize, columns: usize| match columns {
        LANES if rows % from.native_rows() == 0 => Some(with(layout, from.native_rows(), Some(0))),
        _ => fills_vregs(columns).then(|| with(layout, 1, Some(0))),
    };
    let is_cheap = from.bits == 32 || from.rows == 1 || old_columns == LANES || columns == LANES;
    in_rows(from, old_rows, old_columns).zip(in_rows(to, rows, columns)).filter(|_| is_cheap)
}

/// Returns the layout in which each vreg holds whole rows and no padding, if there is one.
fn in_order(native: Layout, shape: &[usize]) -> Option<Layout> {
    let &[.., rows, columns] = shape else { return None };
    let layout = native.with_rows((native.rows * LANES).checked_div(columns)?);
    let is_valid = layout.rows.is_power_of_two() && layout.rows >= layout.packing();
    (is_valid && layout.window()[1] == columns && rows % layout.rows == 0).then_some(layout)
}
