//! Turns the TPU compiler's dumps, and XProf's traces, into the model.
//!
//! Internal to cyclelens: this API is no promise. Nothing here sees Python source.
//!
//! An estimate has four stages, so that a kernel is compiled once and simulated many times:
//!
//! 1. The compiler, which another crate runs, leaves a [`Dump`]. Its bytes are the [`Artefacts`].
//! 2. [`parse`] turns those into a [`Schedule`].
//! 3. [`simulate`] runs the schedule on a machine, and gives a [`Timing`]. It is a pure function.
//! 4. [`attribute`] shares that timing among instructions and source lines, to show it.
//!
//! [`estimate`] goes through the last three in turn. [`estimate_program`] does so for each op of a
//! whole jitted program. [`Trace`] reads what a device recorded.

mod assumptions;
mod attribute;
mod body;
mod bundles;
mod bytecode;
mod cache;
mod chip;
mod control_flow;
mod costs;
mod damage;
mod dataflow;
mod dump;
mod elapsed;
mod estimate;
mod hlo;
mod layout;
mod locate;
mod lost_matmuls;
mod mlir;
mod module;
mod occupancy;
mod opcode;
mod relayouts;
mod replay;
mod schedule;
mod signature;
mod simulate;
mod sparsecore;
mod trace;
mod useful_flops;
mod xla;

#[allow(unreachable_pub)]
mod proto {
    include!(concat!(env!("OUT_DIR"), "/proto.rs"));
}

pub use attribute::attribute;
pub use body::Body;
pub use cache::Cache;
pub use cyclelens_timing::{Counted, CountedBytes, CountedMatmuls, Launch, Matmul, Operand};
pub use damage::Damage;
pub use dump::{Artefact, Artefacts, Dump, DumpError};
pub use estimate::estimate;
pub use mlir::{hlo_listing, mlir_listing};
pub use schedule::{Schedule, parse};
pub use signature::Signature;
pub use simulate::{Inputs, Timing, count_bundles, simulate};
pub use sparsecore::sparsecore;
pub use trace::{Kernels, Trace, TraceError, TracedKernel};
pub use xla::{LaunchedKernel, ProgramLaunch, estimate_program, program_hlo, program_llo};
