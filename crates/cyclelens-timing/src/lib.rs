//! What the two engines for a TPU kernel share. One replays the compiler's schedule, and the other
//! predicts from the Mosaic module.
//!
//! Internal to cyclelens: this API is no promise. The crate does no I/O.
//!
//! An engine follows a kernel's scalar code for a [`Launch`]. It tells [`Transfers`] of each copy and
//! each wait, and that holds the engine's [`Clock`] for as long as the chip would wait. [`steady`]
//! lets it skip through long loops. The other modules turn the outcome into parts of a kernel.

pub mod arithmetic;
pub mod assumptions;
mod chronicle;
pub mod cores;
mod dma;
mod launch;
mod meter;
pub mod network;
mod overlays;
pub mod p_state;
pub mod physics;
pub mod sharing;
pub mod steady;
mod transfers;
mod waits;

pub use chronicle::{Chronicle, MOST_WAITS, steps_to_follow};
pub use dma::Shape;
pub use launch::{Counted, CountedBytes, CountedMatmuls, Launch, Matmul, Operand};
pub use meter::Meter;
pub use overlays::Fetcher;
pub use transfers::{InHbm, Moved, Start, Transfers};
pub use waits::{Clock, Wait, Waits, add_waits};
