//! Turns the TPU compiler's dump of a kernel into the model.
//!
//! Internal to cyclelens: this API is no promise. [`Dump::find`] lists the programs in a folder,
//! and [`estimate`] reads one, replays it and shares its cycles among its instructions. Nothing
//! here sees Python source.

mod bundles;
mod chip;
mod costs;
mod dataflow;
mod dump;
mod estimate;
mod layout;
mod locate;
mod lost_matmuls;
mod mlir;
mod module;
mod occupancy;
mod opcode;
mod replay;

pub use chip::{CHIPS, Chip};
pub use dump::{Dump, DumpError, PASS_LABELS};
pub use estimate::{Launch, Matmul, Operand, estimate};
pub use mlir::{hlo_listing, mlir_listing};
