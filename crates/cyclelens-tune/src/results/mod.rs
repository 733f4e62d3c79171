//! What the interpreter computes from random inputs, and whether two kernels agree in that.

use cyclelens_model::tuning::{Check, Rejection};

/// A trial that keeps results leaves this file in the kernel's folder.
pub const FILE: &str = "results.bin";

/// Compares the contents of two such files. An error says how the results differ.
pub fn compare(_original: &[u8], _candidate: &[u8]) -> Result<Check, Rejection> {
    unimplemented!()
}
