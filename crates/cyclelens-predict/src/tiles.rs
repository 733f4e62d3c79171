//! How an array lies in HBM or VMEM: padded to whole tiles, which follow each other row by row.

use cyclelens_machine::Bytes;
use cyclelens_timing::Shape;

const LANES: u64 = 128;
const SUBLANES: u64 = 8;

/// One dimension of a part of an array.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Side {
    pub(crate) part: u64,
    pub(crate) whole: u64,
}

/// Returns the size of an array with its padding.
pub(crate) fn padded_size(shape: &[u64], bits: u64) -> Bytes {
    let sides = Vec::from_iter(shape.iter().map(|&size| Side { part: size, whole: size }));
    transfer_shape(&sides, bits).size
}

/// Returns the rows of a tile. An array of few rows has a lower one, which still holds whole words.
pub(crate) fn tile_height(rows: u64, bits: u64) -> u64 {
    let packing = if bits == 1 { 1 } else { (32 / bits).max(1) };
    rows.clamp(packing, SUBLANES.max(packing)).next_power_of_two()
}

/// Returns how a part of an array lies in the whole, for the DMA that moves it.
pub(crate) fn transfer_shape(sides: &[Side], bits: u64) -> Shape {
    // A mask takes a word in memory.
    let bits = if bits == 1 { 32 } else { bits };
    let packing = (32 / bits).max(1);
    let in_tiles = |side: Side, tile: u64| Side {
        part: side.part.div_ceil(tile),
        whole: side.whole.div_ceil(tile),
    };
    match *sides {
        [] => Shape { size: Bytes(4), ..Shape::default() },
        [only] => {
            let longest = SUBLANES * LANES;
            let tile =
                only.whole.clamp(LANES * packing, longest.max(LANES * packing)).next_power_of_two();
            let unit = if only.part < only.whole { LANES } else { tile };
            pieces(Bytes(unit * bits / 8), [in_tiles(only, unit)].into_iter())
        }
        [ref leading @ .., rows, columns] => {
            let height = tile_height(rows.whole, bits);
            let is_within_tile = rows.part < height.min(rows.whole);
            let within =
                Side { part: if is_within_tile { rows.part } else { height }, whole: height };
            let tiled = [within, in_tiles(columns, LANES), in_tiles(rows, height)];
            pieces(Bytes(LANES * bits / 8), tiled.into_iter().chain(leading.iter().rev().copied()))
        }
    }
}

/// Joins the pieces that touch. `sides` count units of this size, and the innermost comes first.
fn pieces(unit: Bytes, sides: impl Iterator<Item = Side>) -> Shape {
    let mut shape = Shape { size: unit, ..Shape::default() };
    let mut stride = unit;
    for Side { part, whole } in sides {
        if part > 1 && shape.piece == Bytes(0) && stride > shape.size {
            (shape.piece, shape.stride) = (shape.size, stride);
        }
        (shape.size, stride) = (shape.size.times(part), stride.times(whole));
    }
    shape
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(sides: &[(u64, u64)], bits: u64) -> [u64; 3] {
        let sides = Vec::from_iter(sides.iter().map(|&(part, whole)| Side { part, whole }));
        let Shape { size, piece, stride } = transfer_shape(&sides, bits);
        [size.0, piece.0, stride.0]
    }

    #[test]
    fn a_block_moves_in_rows_of_tiles() {
        assert_eq!(read(&[(256, 4096), (256, 4096)], 16), [131_072, 4096, 65_536]);
        assert_eq!(read(&[(256, 4096), (4096, 4096)], 16), [2_097_152, 0, 0]);
        assert_eq!(read(&[(4, 4), (8, 64), (128, 128)], 32), [16_384, 4096, 32_768]);
        assert_eq!(read(&[(1, 64), (256, 256)], 32), [1024, 512, 4096]);
    }

    #[test]
    fn narrow_and_low_arrays_are_padded() {
        assert_eq!(padded_size(&[384, 32], 16), Bytes(384 * 128 * 2));
        assert_eq!(padded_size(&[3, 100], 32), Bytes(4 * 128 * 4));
        assert_eq!(padded_size(&[1, 128], 16), Bytes(2 * 128 * 2));
        assert_eq!(padded_size(&[1030], 32), Bytes(2048 * 4));
    }
}
