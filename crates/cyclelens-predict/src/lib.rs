//! Predicts a Pallas kernel's cycles from its Mosaic module, with no TPU compiler.
//!
//! Internal to cyclelens: this API is no promise. The crate does no I/O.
#![allow(dead_code)]

mod code;
mod expand;
mod graph;
mod layout;
mod schedule;

use cyclelens_machine::Machine;
use cyclelens_model::Kernel;
use cyclelens_timing::Launch;

pub use graph::{Graph, GraphError};

/// Fills in `kernel`, which the spans of `launch` refer to.
pub fn predict(_graph: &Graph, _machine: &Machine, _launch: &Launch, _kernel: &mut Kernel) {}
