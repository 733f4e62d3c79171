//! Predicts a Pallas kernel's cycles from its Mosaic module, with no TPU compiler.
//!
//! Internal to cyclelens: this API is no promise. The crate does no I/O.
#![allow(dead_code)]

mod code;
mod expand;
mod graph;
mod layout;
mod schedule;

pub use graph::Graph;
