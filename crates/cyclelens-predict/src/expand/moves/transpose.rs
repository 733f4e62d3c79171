//! Transposes. An XLU swaps rows and columns, the VALU swaps rows with the axis before them, and
//! the other axes only renumber vregs. Any permutation is a few such swaps.

use crate::code::Known;
use crate::expand::expander::{Expander, Rule};
use crate::graph::Op;
use crate::layout::{Implicit, LANES, Layout, Layouts, SUBLANES, Vregs, flatten, for_each_index};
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
        [_, column] if column + 1 == rank && own.implicit == Implicit::Neither => for_exchange(own),
        _ => native,
    })
}

/// Returns the layout in which rows are swapped with an outer axis.
fn for_exchange(own: Layout) -> Layout {
    Layout::native(own.bits, 2).with_rows(own.rows.max(own.packing()))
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
        let layout = for_exchange(self.vregs.layout);
        let packing = layout.packing();
        // The passes that a test can run have one window for each width. Later ones keep any.
        if layout.rows != if packing == 1 { SUBLANES } else { packing } {
            shuffler.code.known_by(Known::Guess);
        }
        self.relayout(shuffler, layout);
        // The compiler fills up a short group with zeros, and shuffles those too.
        let zeros = shuffler.code.constant(0);
        let count = self.shape[place];
        let grid = self.swap(place, rows);
        let mut source = grid.clone();
        self.vregs = Vregs::from_fn(layout, &grid, |index| {
            source.copy_from_slice(index);
            source[rows] = index[place] / layout.rows;
            let part = index[place] % layout.rows;
            // Whole sublanes are exchanged first, and then the packed rows within them.
            let words = Vec::from_iter((0..packing).map(|element| {
                let sources = Vec::from_iter((element..layout.rows).step_by(packing).map(|step| {
                    source[place] = index[rows] * layout.rows + step;
                    Some(if source[place] < count { self.vregs.at(&source) } else { zeros })
                }));
                let word = shuffler.exchange(&sources, part / packing, false)?;
                Some(match part % packing {
                    0 => word,
                    by => shuffler.valu("shift elements", by, &[word]),
                })
            }));
            shuffler.pack(&words, "interleaved").unwrap_or(zeros)
        });
    }

    /// The XLU turns tiles of 128 by 128. Elements that are too narrow for it are unpacked.
    fn swap_rows_and_columns(&mut self, shuffler: &mut Shuffler) {
        let (rank, bits) = (self.shape.len(), self.vregs.layout.bits);
        let layout =
            Layout::native(bits.max(shuffler.machine.arithmetic.transpose_bits.value), rank);
        if layout.bits < 16 {
            shuffler.code.known_by(Known::Guess);
        }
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
