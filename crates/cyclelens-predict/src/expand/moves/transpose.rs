//! Transposes. An XLU swaps rows and columns, the VALU swaps rows with the axis before them, and
//! the other axes only renumber vregs. Any permutation is a few such swaps.

use crate::code::Known;
use crate::expand::expander::{Expander, Rule};
use crate::graph::Op;
use crate::layout::{Implicit, LANES, Layout, Layouts, Vregs, flatten, for_each_index};
use crate::shuffle::Shuffler;

pub(super) const TRANSPOSE: Rule = Rule { layout, expand };

/// A vector on its way through the swaps.
struct Turning {
    vregs: Vregs,
    shape: Vec<usize>,
    /// Which of the source's axes each is.
    axes: Vec<usize>,
}

fn permutation(layouts: &Layouts, op: &Op) -> Option<Vec<usize>> {
    let rank = layouts.shape(*op.operands.first()?)?.len();
    let axes = Vec::from_iter(op.integers("permutation")?.into_iter().map(|axis| axis as usize));
    let is_valid = axes.len() == rank && (0..rank).all(|axis| axes.contains(&axis));
    (is_valid && rank > 1).then_some(axes)
}

fn layout(layouts: &Layouts, op: &Op) -> Option<Layout> {
    let axes = permutation(layouts, op)?;
    let (own, rank) = (layouts.of(op.operands[0])?, axes.len());
    let native = Layout::native(own.bits, rank);
    Some(match [axes[rank - 2], axes[rank - 1]] {
        last if last == [rank - 2, rank - 1] && own.implicit == Implicit::Neither => own,
        [row, _] if row + 2 < rank && own.bits < 32 => native.with_rows(own.packing()),
        _ => native,
    })
}

fn expand(ex: &mut Expander, op: &Op) -> Option<()> {
    let (axes, result) = (permutation(ex.layouts, op)?, *op.results.first()?);
    let (source, layout) = (op.operands[0], ex.layout(result)?);
    let (vregs, shape, rank) = (ex.own_vregs(source)?, ex.shape(source)?, axes.len());
    ex.code.known_by(if rank == 2 && layout.bits == 32 { Known::Schedule } else { Known::Passes });
    let vregs = ex.shuffle(result, &vregs, |shuffler, vregs| {
        let mut it =
            Turning { vregs: vregs.clone(), shape: shape.to_vec(), axes: (0..rank).collect() };
        if vregs.layout.implicit != Implicit::Neither {
            it.relayout(shuffler, layout);
        }
        if axes[rank - 1] != rank - 1 {
            // The compiler turns the matrices first, even if the new columns are another axis.
            if axes[rank - 1] != rank - 2 {
                it.swap_rows_and_columns(shuffler);
                it.make_rows(shuffler, axes[rank - 1]);
            }
            it.swap_rows_and_columns(shuffler);
        }
        it.make_rows(shuffler, axes[rank - 2]);
        for (place, &axis) in axes[..rank - 2].iter().enumerate() {
            it.swap_outer(place, it.place_of(axis));
        }
        it.relayout(shuffler, layout);
        it.vregs
    });
    ex.define(result, vregs)
}

impl Turning {
    fn place_of(&self, axis: usize) -> usize {
        self.axes.iter().position(|&it| it == axis).unwrap_or(0)
    }

    fn relayout(&mut self, shuffler: &mut Shuffler, layout: Layout) {
        self.vregs = shuffler.relayout(&self.vregs, &self.shape, layout);
    }

    /// Returns the grid of vregs after the swap.
    fn swap(&mut self, first: usize, second: usize) -> Vec<usize> {
        self.shape.swap(first, second);
        self.axes.swap(first, second);
        self.vregs.layout.grid(&self.shape)
    }

    fn swap_outer(&mut self, first: usize, second: usize) {
        let grid = self.swap(first, second);
        let mut source = grid.clone();
        self.vregs = Vregs::from_fn(self.vregs.layout, &grid, |index| {
            source.copy_from_slice(index);
            source.swap(first, second);
            self.vregs.at(&source)
        });
    }

    /// Makes an axis that is not the columns the rows.
    fn make_rows(&mut self, shuffler: &mut Shuffler, axis: usize) {
        let (place, rows) = (self.place_of(axis), self.shape.len() - 2);
        if place >= rows {
            return;
        }
        // Packed rows are exchanged within their sublanes, and others between sublanes.
        let native = Layout::native(self.vregs.layout.bits, self.shape.len());
        let layout = if native.bits < 32 { native.with_rows(native.packing()) } else { native };
        self.relayout(shuffler, layout);
        let count = self.shape[place];
        let grid = self.swap(place, rows);
        let mut source = grid.clone();
        self.vregs = Vregs::from_fn(layout, &grid, |index| {
            source.copy_from_slice(index);
            source[rows] = index[place] / layout.rows;
            let part = index[place] % layout.rows;
            let sources = (0..layout.rows).map(|step| {
                source[place] = index[rows] * layout.rows + step;
                (source[place] < count).then(|| self.vregs.at(&source))
            });
            let mut sources = Vec::from_iter(sources);
            let exchanged = if layout.bits == 32 {
                // The compiler fills up a short group with zeros, and shuffles those too.
                let zeros = shuffler.code.constant(0);
                sources.iter_mut().for_each(|source| *source = source.or(Some(zeros)));
                shuffler.exchange(&sources, part, false)
            } else {
                for vreg in sources.iter_mut().flatten().filter(|_| part > 0) {
                    *vreg = shuffler.valu("shift elements", part, &[*vreg]);
                }
                shuffler.pack(&sources, "interleaved")
            };
            exchanged.unwrap_or(self.vregs.nodes()[0])
        });
    }

    /// The XLU turns tiles of 128 by 128, whose elements have at least 16 bits.
    fn swap_rows_and_columns(&mut self, shuffler: &mut Shuffler) {
        let (rank, bits) = (self.shape.len(), self.vregs.layout.bits);
        let layout = Layout::native(bits.max(16), rank);
        self.relayout(shuffler, layout);
        let old_grid = layout.grid(&self.shape);
        let grid = self.swap(rank - 2, rank - 1);
        let per_tile = LANES / layout.rows;
        let in_tile = |tile: usize, count: usize| tile * per_tile..count.min((tile + 1) * per_tile);
        let mut tiles = old_grid.clone();
        tiles[rank - 2] = grid[rank - 1];
        let mut turned = Vec::new();
        for_each_index(&tiles, |tile| {
            let mut source = tile.to_vec();
            let vregs = Vec::from_iter(in_tile(tile[rank - 2], old_grid[rank - 2]).map(|row| {
                source[rank - 2] = row;
                self.vregs.at(&source)
            }));
            turned.push(
                shuffler.code.transpose(&vregs, in_tile(tile[rank - 1], grid[rank - 2]).len()),
            );
        });
        let mut tile = tiles.clone();
        self.vregs = Vregs::from_fn(layout, &grid, |index| {
            tile.copy_from_slice(index);
            tile[rank - 2..].copy_from_slice(&[index[rank - 1], index[rank - 2] / per_tile]);
            let vregs = turned.get(flatten(&tile, &tiles));
            let vreg = vregs.and_then(|vregs| vregs.get(index[rank - 2] % per_tile));
            *vreg.unwrap_or(&self.vregs.nodes()[0])
        });
        self.relayout(shuffler, Layout::native(bits, rank));
    }
}
