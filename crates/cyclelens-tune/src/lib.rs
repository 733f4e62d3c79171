//! Chooses which edits of a kernel to try, and judges what comes of them.
//!
//! Internal to cyclelens: this API is no promise. The crate does no I/O, and runs nothing.

pub mod results;
pub mod tiling;
pub mod values;
