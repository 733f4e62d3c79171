//! Cuts a kernel into blocks, and turns all that steers it into one flat program of scalar actions.
//!
//! The program has the whole launch: the loop over the grid, the compiler's own pipeline around the
//! kernel's body (`pipeline`), and that body (`regions`). It computes only the scalars that decide a
//! branch, a loop or a transfer (`steering`). All else is an action that says "this block runs now".
//!
//! A kernel that clears an accumulator under `pl.when(k == 0)`, and then adds to it, has this body:
//!
//! ```text
//! r9 = compare eq r2, r0      r2 is the grid's index, and r0 the constant 0
//! run block 0                 the comparison and the branch
//! branch on r9, else to A
//! run block 1                 the stores of zeros
//! A: run block 2              the rest
//! ```

mod builder;
mod copies;
mod grid;
mod pipeline;
mod program;
mod regions;
mod scalars;
mod steering;
mod streams;
mod views;

use cyclelens_timing::Launch;

pub(crate) use self::program::{
    Action, Knowledge, Loop, Operation, Origin, Place, Program, Register, Transfer, Value, View,
};
use self::regions::Decoder;
pub(crate) use self::steering::steered_by;
use crate::graph::Graph;
use crate::interface::Interface;

/// `graph` must have been prepared. The device has this many `cores`.
pub(crate) fn decode(graph: &Graph, interface: &Interface, launch: &Launch, cores: u32) -> Program {
    let mut decoder = Decoder::new(graph);
    pipeline::add_launch(&mut decoder, interface, launch, cores);
    let mut program = decoder.code.program;
    steering::keep_what_steers(&mut program);
    program
}
