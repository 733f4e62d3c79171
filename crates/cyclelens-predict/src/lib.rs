//! Predicts a Pallas kernel's cycles from its Mosaic module, with no TPU compiler.
//!
//! Internal to cyclelens: this API is no promise. The crate does no I/O.
//!
//! [`Graph::read`] reads the module as the driver wrote it, and [`predict`] fills in a kernel from it.
//! `docs/architecture.md` maps the stages in between.

mod attribute;
mod code;
mod count;
mod engine;
mod expand;
mod floor;
mod flow;
mod graph;
mod interface;
mod layout;
mod placement;
mod play;
mod schedule;
mod shuffle;
mod tiles;
mod vmem;

pub use attribute::kind_of;
pub use count::{Counts, count_instructions};
pub use engine::{copies_by_hand, predict};
pub use floor::floor;
pub use graph::{Graph, GraphError};
