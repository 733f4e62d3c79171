//! Reshapes. Most are free, since some layout lets the vregs stay as they are.

use super::fused;
use crate::code::Known;
use crate::expand::expander::{Expander, Rule};
use crate::graph::{Op, ValueId};
use crate::layout::{Implicit, LANES, Layout, Layouts, Vregs};
use crate::shuffle::{Pieces, Shuffler};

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
    if fused::loaded_source(layouts, op).is_some() {
        return layouts.native(result);
    }
    Some(Plan::new(layouts.of(source)?, layouts.shape(source)?, layouts.shape(result)?).to)
}

fn expand(ex: &mut Expander, op: &Op) -> Option<()> {
    let (source, result) = (origin(ex.layouts, op)?, *op.results.first()?);
    let (old, new) = (ex.shape(source)?, ex.shape(result)?);
    if let Some(access) = fused::loaded_source(ex.layouts, op) {
        return fused::load(ex, &access, result);
    }
    let vregs = ex.own_vregs(source)?;
    let plan = Plan::new(vregs.layout, old, new);
    let is_renaming = plan.method == Method::Free && plan.from == vregs.layout;
    ex.code.known_by(if is_renaming { Known::Schedule } else { Known::Passes });
    let vregs = ex.shuffle(result, &vregs, |shuffler, vregs| plan.apply(shuffler, vregs, old, new));
    ex.define(result, vregs)
}

/// Tells whether `op` is a reshape whose method, and so the layout of its result, is a guess.
pub(crate) fn is_unchecked(layouts: &Layouts, op: &Op) -> bool {
    let is_checked = || {
        let source = origin(layouts, op)?;
        let (old, new) = (layouts.shape(source)?, layouts.shape(*op.results.first()?)?);
        Some(Plan::new(layouts.of(source)?, old, new).is_checked(old, new))
    };
    matches!(op.name.as_str(), "vector.shape_cast" | "tpu.reshape")
        && fused::loaded_source(layouts, op).is_none()
        && is_checked() == Some(false)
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
        if let Some((from, to)) = same_runs(Layout::native(layout.bits, 2), old, new) {
            return Plan { from, to, method: Method::WithinVregs };
        }
        let is_column = layout.matrix(old)[1] == 1;
        let from = if is_column || old.len() < 2 { layout } else { from };
        let to = if new.len() == 1 { to.with_rows(1) } else { to };
        Plan { from, to, method: Method::Regroup }
    }

    /// Tells whether the passes that a test can run do the same. Later ones fit more into vregs.
    fn is_checked(&self, old: &[usize], new: &[usize]) -> bool {
        let Plan { from, to, method } = *self;
        let is_whole = |layout: Layout, shape: &[usize]| {
            let ([rows, columns], window) = (layout.matrix(shape), layout.window());
            rows % window[0] == 0 && columns == window[1] && layout.rows >= layout.packing()
        };
        match (method, old, new) {
            (Method::Free, ..) => true,
            (Method::WithinVregs, ..) => from.bits >= 8 && is_whole(from, old) && is_whole(to, new),
            (_, _, &[.., rows, 1]) => from.bits == 32 && rows == from.matrix(old)[1],
            (_, &[.., _, old], &[.., _, new]) => from.bits >= 8 && (old | new) % LANES == 0,
            _ => false,
        }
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
        if !self.is_checked(old, new) {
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
                // A window of one row has its elements in the same slots as one of a single tile.
                let tiles = |layout: Layout| {
                    (layout.native_rows() / layout.rows).ilog2() % layout.native_rows().ilog2()
                };
                let halvings = tiles(from).abs_diff(tiles(to));
                let shuffled = vregs.map(|vreg| match from.bits {
                    32 if halvings > 0 => shuffler.permute_sublanes(vreg, (from.rows, to.rows)),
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

/// Finds layouts in which both shapes cut into the same vregs. `to` brings the implicit axes.
fn folded(from: Layout, old: &[usize], to: Layout, new: &[usize]) -> Option<(Layout, Layout)> {
    let ([old_rows, old_columns], [rows, columns]) = (from.matrix(old), to.matrix(new));
    let fills_vregs = |columns: usize| columns.is_multiple_of(from.native_rows() * LANES);
    let with =
        |layout: Layout, rows, column| layout.with_offsets([Some(0), column]).with_rows(rows);
    // The most rows that a window can have and still lie within one matrix of each shape.
    let common = 1 << (old_rows | rows | from.rows).trailing_zeros();
    if old_columns == columns && (common >= from.packing() || common == from.rows) {
        return Some((with(from, common, from.offsets[1]), with(to, common, from.offsets[1])));
    }
    let in_rows = |layout: Layout, rows: usize, columns: usize| match columns {
        LANES if rows.is_multiple_of(from.native_rows()) => {
            Some(with(layout, from.native_rows(), Some(0)))
        }
        _ => fills_vregs(columns).then(|| with(layout, 1, Some(0))),
    };
    let is_cheap = from.bits == 32 || from.rows == 1 || old_columns == LANES || columns == LANES;
    in_rows(from, old_rows, old_columns).zip(in_rows(to, rows, columns)).filter(|_| is_cheap)
}

/// Finds layouts in which each vreg holds the same run of elements for both shapes.
fn same_runs(native: Layout, old: &[usize], new: &[usize]) -> Option<(Layout, Layout)> {
    let ([old_rows, old_columns], [rows, columns]) = (*old.last_chunk()?, *new.last_chunk()?);
    let in_one_row = native.with_rows(1);
    match (in_order(native, old_columns), in_order(native, columns)) {
        (Some(from), Some(to)) if old_rows % from.rows + rows % to.rows == 0 => Some((from, to)),
        (Some(from), Some(to)) if old_rows * old_columns == rows * columns => Some((from, to)),
        (Some(from), _) if old_rows * old_columns == columns => Some((from, in_one_row)),
        (_, Some(to)) if rows * columns == old_columns => Some((in_one_row, to)),
        _ => None,
    }
}

/// Returns the layout in which no vreg's elements skip any of a matrix with these columns.
fn in_order(native: Layout, columns: usize) -> Option<Layout> {
    let layout = native.with_rows(native.rows * LANES / columns);
    let is_valid =
        layout.rows == 1 || (layout.rows.is_power_of_two() && layout.rows >= layout.packing());
    (is_valid && columns.is_multiple_of(layout.window()[1])).then_some(layout)
}
