//! Chooses which edits of a kernel to try, and judges what comes of them.
//!
//! Internal to cyclelens: this API is no promise. The crate does no I/O, and runs nothing.

mod ladder;
mod outcome;
mod ranking;
pub mod results;
mod search;
pub mod tiling;
pub mod values;

pub use outcome::Outcome;
pub use ranking::rank;
pub use search::{Axis, Point, Search};
