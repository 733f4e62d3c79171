//! Gives a vector another full shape with its elements in the same order. The costly cases turn a
//! single column, which has one element in each sublane, into rows, or rows into a column.

use super::Shuffler;
use super::rearrange::Pieces;
use crate::code::Node;
use crate::layout::{Implicit, LANES, Layout, Vregs, flatten, unflatten};

impl Shuffler<'_> {
    /// `from` and `to` are full shapes with as many elements.
    pub(crate) fn regroup(
        &mut self,
        vregs: &Vregs,
        from: &[usize],
        wanted: Layout,
        to: &[usize],
        size: Pieces,
    ) -> Vregs {
        let (old_columns, columns) = (from[from.len() - 1], to[to.len() - 1]);
        // No axis of a full shape is implicit.
        let plain = |layout: Layout| Layout { implicit: Implicit::Neither, ..layout };
        let vregs = vregs.clone().with_layout(plain(vregs.layout));
        let is_turned = (old_columns == 1) != (columns == 1);
        let regrouped = if is_turned {
            let wide = Layout::native(32, 2);
            let offsets = vregs.layout.offsets;
            let wide = self.repack(&vregs, from, wide.with_offsets(offsets).with_native_rows());
            match columns {
                1 => self.rows_to_column(&wide, from, to),
                _ => self.column_to_rows(&wide, from, to),
            }
        } else {
            let mut layout = plain(wanted).without_replication();
            if columns == old_columns {
                layout.offsets[1] = vregs.layout.offsets[1].map(|at| at % layout.window()[1]);
            }
            self.rearrange(&vregs, layout, to, size, |index, source| {
                unflatten(flatten(index, to), from, source);
                old_columns - source[source.len() - 1]
            })
        };
        self.repack(&regrouped, to, plain(wanted)).with_layout(wanted)
    }

    /// An XLU spreads eight lanes of a row over the eight sublanes.
    fn rows_to_column(&mut self, vregs: &Vregs, from: &[usize], to: &[usize]) -> Vregs {
        let layout = vregs.layout.with_offsets([Some(0), None]);
        let [has_rows, has_lanes] = vregs.layout.offsets.map(|offset| offset.is_some());
        let (mut element, mut source) = (to.to_vec(), from.to_vec());
        Vregs::from_fn(layout, &layout.grid(to), |index| {
            if self.code.is_full() {
                return vregs.nodes()[0];
            }
            let [rows, _] = layout.elements_in(to, index);
            element.copy_from_slice(index);
            let (mut row, mut result) = (rows.start, None);
            while row < rows.end {
                element[to.len() - 2] = row;
                unflatten(flatten(&element, to), from, &mut source);
                let left = from[from.len() - 1] - source[from.len() - 1];
                let (sublane, lane) = vregs.layout.place(&mut source);
                let mut vreg = vregs.at(&source);
                if has_rows {
                    vreg = self.permute_sublanes(vreg, (layout.rows, sublane));
                }
                if has_lanes {
                    let first = (lane + LANES - (row - rows.start)) as u64;
                    vreg = self.code.lane_permute("lanes to sublanes", first, &[vreg]);
                }
                result = self.add_part(result, row - rows.start, vreg);
                row += left.clamp(1, LANES - lane);
            }
            result.unwrap_or(vregs.nodes()[0])
        })
    }

    /// With the column copied into every lane, each lane picks the sublane that it needs.
    fn column_to_rows(&mut self, vregs: &Vregs, from: &[usize], to: &[usize]) -> Vregs {
        let vregs = self.replicate_columns(vregs);
        let is_one_row = to[to.len() - 2] == 1;
        let layout = vregs.layout.with_offsets([(!is_one_row).then_some(0), Some(0)]);
        let (mut element, mut source) = (to.to_vec(), from.to_vec());
        Vregs::from_fn(layout, &layout.grid(to), |index| {
            if self.code.is_full() {
                return vregs.nodes()[0];
            }
            let [rows, columns] = layout.elements_in(to, index);
            element.copy_from_slice(index);
            let mut result = None;
            for row in rows.clone() {
                let (mut column, mut whole_row) = (columns.start, None);
                while column < columns.end {
                    element[to.len() - 2..].copy_from_slice(&[row, column]);
                    unflatten(flatten(&element, to), from, &mut source);
                    let left = from[from.len() - 2] - source[from.len() - 2];
                    let (sublane, _) = vregs.layout.place(&mut source);
                    let (mut vreg, mut run) = (vregs.at(&source), left);
                    if vregs.layout.offsets[0].is_some() {
                        let lanes = self.code.valu("lane numbers", &[]);
                        let first = sublane.wrapping_sub(column % LANES);
                        let sublanes = self.valu("add", first, &[lanes]);
                        vreg = self.code.valu("gather sublanes", &[vreg, sublanes]);
                        run = run.min(layout.rows - sublane);
                    }
                    whole_row = self.add_part(whole_row, LANES + column % LANES, vreg);
                    column += run.max(1);
                }
                result = whole_row.and_then(|vreg| self.add_part(result, row - rows.start, vreg));
            }
            result.unwrap_or(vregs.nodes()[0])
        })
    }

    fn add_part(&mut self, rest: Option<Node>, start: usize, part: Node) -> Option<Node> {
        Some(rest.map_or(part, |rest| self.select(("from", start), part, rest)))
    }
}
