//! The phrases for a kernel's floor, on either kind of chip.

use super::gpu::on_gpu;
use crate::KernelReport;
use crate::format::time;

/// Describes a kernel's floor, and how it fits on its chip, each under a label.
pub fn on_chip(kernel: &KernelReport) -> Vec<(&'static str, String)> {
    on_gpu(kernel).into_iter().chain(tpu_floor(kernel)).collect()
}

/// `≥15.6 µs for its matmuls and ≥13.7 µs for its HBM transfers, at the chip's peaks`.
fn tpu_floor(kernel: &KernelReport) -> Option<(&'static str, String)> {
    let floor = kernel.work.floor?;
    let parts = [("matmuls", floor.compute), ("HBM transfers", floor.memory)];
    let parts = parts.into_iter().filter(|(_, taken)| taken.0 > 0.0);
    let parts = parts.map(|(what, taken)| format!("≥{} for its {what}", time(taken)));
    Some(("floor", parts.reduce(|a, b| format!("{a} and {b}"))? + ", at the chip's peaks"))
}
