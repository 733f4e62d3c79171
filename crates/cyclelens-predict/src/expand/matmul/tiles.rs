//! Cuts a matmul into tiles of weights, and gives each tile to an MXU.
//!
//! The compiler shares a block's matmuls evenly among the MXUs. A tall matmul with few tiles is split
//! by its rows, and so is any tile that would give one MXU more than its share.

use std::ops::Range;

use cyclelens_machine::Machine;

use super::matrix::Matrix;
use crate::code::{Code, Kind, Node};
use crate::graph::Element;
use crate::layout::{LANES, SUBLANES};

/// The rows of weights that one push holds, for which a machine states its time.
const PUSHED_ROWS: usize = 16;

/// Adds the product to `sums`, which has a vreg of 32 bits for each 8 rows and 128 columns, or is
/// empty. `speed` is the FLOPs of one MXU in one cycle.
pub(super) fn multiply(
    code: &mut Code,
    machine: &Machine,
    left: &Matrix,
    right: &Matrix,
    speed: f64,
    sums: &mut Vec<Node>,
) {
    let width = machine.mxu.width.value as usize;
    let span = width.div_ceil(LANES);
    let ([rows, inner], [_, columns]) = (left.size, right.size);
    let (down, across) = (rows.div_ceil(SUBLANES), columns.div_ceil(LANES));
    let (depth, breadth) = (inner.div_ceil(width), columns.div_ceil(width));
    let parts = parts(machine, left.batches * depth * breadth, rows);
    let cycles = cycles_of(left, width, speed);
    let (groups, packing) = (left.grid()[0], left.rows_per_vreg / SUBLANES);
    let mut all: Vec<Option<Node>> = sums.drain(..).map(Some).collect();
    all.resize(left.batches * down * across, None);
    let least = machine.core.least_shared_rows.value.div_ceil(left.rows_per_vreg).max(1);
    let mut work = Vec::new();
    for index in 0..left.batches * depth * breadth * parts {
        let (tile, part) = (index / parts, index % parts);
        let mut rest = groups * part / parts..groups * (part + 1) / parts;
        while !rest.is_empty() {
            work.push((tile, assign(code, machine, &mut rest, cycles, least)));
        }
    }
    for (tile, (mxu, own)) in work {
        if code.is_full() {
            return;
        }
        let (batch, step, column) =
            (tile / breadth / depth, tile / breadth % depth, tile % breadth);
        let weights = push(code, machine, right, batch, [step, column], mxu);
        for group in own {
            let vregs = (0..span).filter_map(|offset| left.at(batch, group, step * span + offset));
            let inputs = Vec::from_iter(vregs.chain(weights));
            let product = code.add_distinct(Kind::Matmul { mxu, cycles }, "matmul", &inputs);
            for result in 0..packing * span {
                let (row, column) =
                    (group * packing + result / span, column * span + result % span);
                if row >= down || column >= across {
                    continue;
                }
                let sum = &mut all[(batch * down + row) * across + column];
                let delay = (result * usize::from(cycles) / (packing * span)) as u64;
                let earlier = *sum;
                // An MXU with a buffer for its results adds the steps of the contraction there.
                *sum = Some(if machine.signature.has_result_buffer {
                    let inputs = Vec::from_iter([product].into_iter().chain(earlier));
                    let kind = if step + 1 == depth { Kind::Pop } else { Kind::Join };
                    code.add(kind, "pop", delay, &inputs)
                } else {
                    let popped = code.add(Kind::Pop, "pop", delay, &[product]);
                    earlier.map_or(popped, |earlier| code.valu("add", &[earlier, popped]))
                });
            }
        }
    }
    sums.extend(all.into_iter().flatten());
}

/// Returns the cycles for which one vreg's rows of `left` hold an MXU.
pub(super) fn cycles_of(left: &Matrix, width: usize, speed: f64) -> u8 {
    ((2 * left.rows_per_vreg * width * width) as f64 / speed).ceil() as u8
}

/// Pushes one tile of `right` into an MXU, and returns the last push.
pub(super) fn push(
    code: &mut Code,
    machine: &Machine,
    right: &Matrix,
    batch: usize,
    [step, column]: [usize; 2],
    mxu: u8,
) -> Option<Node> {
    let width = machine.mxu.width.value as usize;
    let (height, span) = (width.div_ceil(right.rows_per_vreg), width.div_ceil(LANES));
    let [down, across] = if right.is_transposed { [column, step] } else { [step, column] };
    let tile = (0..height * span).filter_map(|index| {
        right.at(batch, down * height + index / span, across * span + index % span)
    });
    let cycles = machine.core.interval.weights.value as usize
        * right.rows_per_vreg.min(PUSHED_ROWS)
        / PUSHED_ROWS;
    let cycles = (if right.is_transposed { 2 * cycles } else { cycles }) as u8;
    Vec::from_iter(tile).chunks(span).fold(None, |last, vregs| {
        let inputs = Vec::from_iter(last.into_iter().chain(vregs.iter().copied()));
        Some(code.add_distinct(Kind::Weights { mxu, cycles }, "weights", &inputs))
    })
}

/// Returns into how many parts the rows are split, so that the tiles keep all MXUs busy.
fn parts(machine: &Machine, tiles: usize, rows: usize) -> usize {
    let mxus = machine.signature.mxus as usize;
    let even = (1..=mxus).find(|parts| (tiles * parts).is_multiple_of(mxus)).unwrap_or(1);
    even.min(rows / machine.core.least_split_rows.value.max(1)).max(1)
}

/// Gives the MXU that has least work as much of `rest` as its share has room for, and returns both.
/// `rest` counts vregs of rows, which take these `cycles` each. No part has fewer than `least`.
fn assign(
    code: &mut Code,
    machine: &Machine,
    rest: &mut Range<usize>,
    cycles: u8,
    least: usize,
) -> (u8, Range<usize>) {
    let loads = &mut code.mxu_loads;
    loads.resize(machine.signature.mxus.max(1) as usize, 0);
    let mxu = (0..loads.len()).min_by_key(|&mxu| loads[mxu]).unwrap_or(0);
    let room = code.mxu_share.unwrap_or(0.0) - loads[mxu] as f64;
    let fits = ((room / f64::from(cycles)).ceil() as usize).max(least);
    let is_split = room > 0.0 && fits.saturating_add(least) <= rest.len();
    let own = rest.start..if is_split { rest.start + fits } else { rest.end };
    loads[mxu] += own.len() as u64 * u64::from(cycles);
    rest.start = own.end;
    (mxu as u8, own)
}

/// Returns the start of JAX's name for a type, by which a machine tells its speed.
pub(super) fn dtype(element: &Element) -> String {
    format!("{}{}", if element.is_float() { "float" } else { "int" }, element.bits())
}
