//! Chooses the next candidate from what the earlier ones have shown.
//!
//! Take `BLOCK = 256` and `ROWS = 4096`, both suspected of tiling the work. Each is first doubled
//! alone. `BLOCK = 512` changes a block's shape and nothing of the problem, so `BLOCK` is tunable.
//! `ROWS = 8192` changes an operand, and so does `ROWS = 2048`, so `ROWS` is left alone and neither run
//! is a candidate. The search then goes on from the fastest few candidates, and tries first the moves
//! that have gained elsewhere. It is exhausted once all moves around those few have been tried.

mod axis;
mod moves;
mod order;
mod state;
#[cfg(test)]
mod tests;

pub use self::axis::Axis;
pub use self::moves::Point;
pub use self::state::Search;
