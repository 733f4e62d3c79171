//! An operand of a matmul, as a stack of matrices in whole vregs.

use crate::code::{Code, Kind, Known, Node};
use crate::expand::Expander;
use crate::graph::ValueId;
use crate::layout::{LANES, Layout, SUBLANES, for_each_index};

#[derive(Clone)]
pub(super) struct Matrix {
    pub(super) batches: usize,
    /// Its rows and its columns, as the matmul sees them.
    pub(super) size: [usize; 2],
    /// Its vregs hold its transpose.
    pub(super) is_transposed: bool,
    pub(super) rows_per_vreg: usize,
    vregs: Vec<Node>,
}

impl Matrix {
    /// Takes these axes of `value` for the rows and for the columns. Any others count matrices.
    pub(super) fn of(
        expander: &mut Expander,
        value: ValueId,
        rows: &[usize],
        columns: &[usize],
    ) -> Option<Matrix> {
        let shape = expander.shape(value)?;
        let extent =
            |axes: &[usize]| axes.iter().map(|&axis| shape.get(axis)).product::<Option<usize>>();
        let size = [extent(rows)?, extent(columns)?];
        let batches = shape.iter().product::<usize>().checked_div(size[0] * size[1])?;
        let whole = Matrix::in_order(expander, value, batches, size)?;
        let lies_so = |along_rows: &[usize], along_lanes: &[usize]| {
            let all = along_rows.iter().chain(along_lanes).copied();
            let first = shape.len().saturating_sub(along_rows.len() + along_lanes.len());
            // Several axes make one only if the innermost fills its vregs.
            let joins = along_rows.len() < 2
                || along_rows.last().is_some_and(|&axis| shape[axis] % whole.rows_per_vreg == 0);
            along_lanes.len() == 1 && joins && all.eq(first..shape.len())
        };
        let is_transposed = !lies_so(rows, columns);
        let lies_well = !is_transposed || lies_so(columns, rows);
        let matrix = Matrix { is_transposed, ..whole };
        let [down, across] = matrix.grid();
        if lies_well && matrix.vregs.len() == batches * down * across {
            Some(matrix)
        } else {
            Matrix::gathered(expander, value, batches, size)
        }
    }

    /// Guesses that a shuffle and a select put each vreg together from those of `value`.
    pub(super) fn gathered(
        expander: &mut Expander,
        value: ValueId,
        batches: usize,
        size: [usize; 2],
    ) -> Option<Matrix> {
        expander.code.known_by(Known::Guess);
        let source = Matrix::in_order(expander, value, batches, size)?;
        let code = &mut expander.code;
        let [down, across] = source.grid();
        let mut vregs = Vec::new();
        for &vreg in source.vregs.iter().cycle().take(batches * down * across) {
            if code.is_full() {
                return None;
            }
            let moved = code.add_distinct(Kind::Valu, "shuffle", &[vreg]);
            vregs.push(code.valu("select", &[moved, vreg]));
        }
        Some(Matrix { vregs, ..source })
    }

    /// Returns how many vregs one matrix takes down and across, as it lies.
    pub(super) fn grid(&self) -> [usize; 2] {
        let [rows, columns] = self.size;
        let [down, across] = if self.is_transposed { [columns, rows] } else { [rows, columns] };
        [down.div_ceil(self.rows_per_vreg), across.div_ceil(LANES)]
    }

    /// Returns the vreg at a place of the grid, if that is inside it.
    pub(super) fn at(&self, batch: usize, row: usize, column: usize) -> Option<Node> {
        let [down, across] = self.grid();
        let index = (batch * down + row) * across + column;
        (row < down && column < across).then(|| self.vregs.get(index).copied())?
    }

    /// Sends a transposed matrix through the transposer, so that its rows lie along the sublanes.
    pub(super) fn transposed(self, code: &mut Code, width: usize) -> Matrix {
        let mut turned = Matrix { is_transposed: false, vregs: Vec::new(), ..self };
        let ([down, across], height) = (turned.grid(), LANES.div_ceil(self.rows_per_vreg));
        let was_relayout = std::mem::replace(&mut code.is_relayout, true);
        turned.vregs = vec![code.constant(0); self.batches * down * across];
        // The tiles are turned in the order in which the MXUs need them.
        let span = width.div_ceil(LANES);
        let steps = [self.batches, across.div_ceil(span), down.div_ceil(height), span];
        for_each_index(&steps, |index| {
            let (batch, column, top) = (index[0], index[1] * span + index[3], index[2] * height);
            if column < across {
                let rows = column * height..(column + 1) * height;
                let tile = Vec::from_iter(rows.filter_map(|row| self.at(batch, row, index[2])));
                for (row, vreg) in (top..).zip(code.transpose(&tile, height.min(down - top))) {
                    turned.vregs[(batch * down + row) * across + column] = vreg;
                }
            }
        });
        code.is_relayout = was_relayout;
        turned
    }

    /// Converts elements of under 16 bits to `bf16`: each half is unpacked and converted, and the
    /// two are packed again.
    pub(super) fn widened(self, code: &mut Code) -> Matrix {
        let parts = self.rows_per_vreg / (2 * SUBLANES);
        if parts < 2 {
            return self;
        }
        let wide = Matrix { rows_per_vreg: 2 * SUBLANES, vregs: Vec::new(), ..self };
        let mut vregs = Vec::new();
        for_each_index(&[self.batches, wide.grid()[0], wide.grid()[1]], |index| {
            let source = self.at(index[0], index[1] / parts, index[2]);
            let halves = [0, 1].map(|half| {
                let part = (2 * (index[1] % parts) + half) as u64;
                let unpacked = code.add(Kind::Valu, "unpack", part, source.as_slice());
                code.valu("convert", &[unpacked])
            });
            vregs.push(code.valu("pack", &halves));
        });
        Matrix { vregs, ..wide }
    }

    /// Returns the first, second or third 16-bit part of each element. A mask leaves one part, and
    /// a subtraction leaves the rest.
    pub(super) fn part(&self, code: &mut Code, part: usize) -> Matrix {
        let split = |&whole: &Node| {
            let rest = (0..part).fold(whole, |rest, _| {
                let high = code.valu("high part", &[rest]);
                code.valu("low part", &[rest, high])
            });
            code.valu("high part", &[rest])
        };
        Matrix { vregs: self.vregs.iter().map(split).collect(), ..*self }
    }

    fn in_order(
        expander: &mut Expander,
        value: ValueId,
        batches: usize,
        size: [usize; 2],
    ) -> Option<Matrix> {
        let shape = expander.shape(value)?;
        let layout = Layout::native_of(expander.graph.type_of(value).element(), shape.len());
        let all = expander.vregs(value, layout)?;
        let mut vregs = Vec::new();
        for_each_index(&layout.grid(shape), |index| vregs.push(all.at(index)));
        let rows_per_vreg = layout.native_rows();
        Some(Matrix { batches, size, is_transposed: false, rows_per_vreg, vregs })
    }
}
