//! What an op computes and moves, and what kind of op it is.
//!
//! A TPU's trace states each op's FLOPs and bytes (`stated`). A GPU's or a CPU's states none, so
//! they are counted in the program that it embeds (`counted`), where that can be done exactly.

mod arrays;
mod counted;
mod kinds;
mod matmuls;
mod peaks;
mod stated;
mod written;

pub(super) use self::counted::{Counted, Counter};
pub(super) use self::kinds::{category, kind};
pub(super) use self::peaks::{is_mxu_peak_known, of_gpu as gpu_peaks, of_tpu as tpu_peaks};
pub(super) use self::stated::work as stated_work;
pub(super) use self::written::Written;
