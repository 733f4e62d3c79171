//! Runs a user's program under the TPU compiler, and stores what comes out as a capture.
//!
//! Internal to cyclelens: this API is no promise. [`estimate`] is the entry point, and [`Store`]
//! holds the results. The Python driver in `python/` does no analysis, and neither does this crate.

mod driver;
mod error;
mod estimate;
mod manifest;
mod process;
mod python;
mod store;

pub use driver::{Probe, probe};
pub use error::Error;
pub use estimate::{Request, estimate};
pub use manifest::*;
pub use process::Observer;
pub use python::{Interpreter, find_interpreter, private_interpreter, set_up};
pub use store::{Capture, Store};
