//! The phrases for what a kernel computes and moves.

use cyclelens_machine::Bytes;

use super::{count_mark, ratio_mark};
use crate::format::{self, bytes, list, percent, significant};
use crate::{KernelReport, OperandTraffic};

/// `137 GFLOP (412 TFLOP/s), 128 MiB read from HBM and 32 MiB written (503 GB/s)`.
pub fn work(kernel: &KernelReport) -> Option<String> {
    if kernel.hardware.is_gpu() {
        return super::gpu::work(kernel);
    }
    let mark = count_mark(kernel);
    let rate = |amount: f64, per_microsecond: f64, unit: &str| {
        let time = kernel.time.filter(|time| time.0 > 0.0 && !kernel.origin.is_partial);
        time.map_or(String::new(), |time| {
            let rate = significant(amount / time.0 / per_microsecond);
            format!(" ({}{rate} {unit})", ratio_mark(kernel))
        })
    };
    let flops = kernel.work.flops.filter(|&count| count > 0.0);
    let flops =
        flops.map(|count| format!("{mark}{}{}", format::flops(count), rate(count, 1e6, "TFLOP/s")));
    let traffic = kernel.work.hbm.map(|hbm| {
        let (read, written) = (bytes(hbm.read), bytes(hbm.written));
        let rate = rate(hbm.total().0 as f64, 1e3, "GB/s");
        format!("{mark}{read} read from HBM and {mark}{written} written{rate}")
    });
    list(flops.into_iter().chain(traffic))
}

/// `` `w_ref`: 16 MiB, fetched 8 times ``, for each operand that moves to or from HBM.
pub fn operands(kernel: &KernelReport) -> Vec<String> {
    let describe = |operand: &OperandTraffic| {
        let times = |verb: &str, moved: Bytes| {
            let times = moved.0 as f64 / operand.padded_size.0.max(1) as f64;
            let floor = kernel.hardware.on_gpu().and_then(|gpu| gpu.roofline);
            let mark = floor.map_or(count_mark(kernel), |floor| floor.certainty.mark());
            (moved.0 > 0).then(|| match significant(times).as_str() {
                "1" => match mark {
                    "≥" => format!("{verb} at least once"),
                    "~" => format!("{verb} about once"),
                    _ => format!("{verb} once"),
                },
                _ if times < 0.995 => format!("{mark}{} {verb}", percent(times)),
                count => format!("{verb} {mark}{count} times"),
            })
        };
        let [read, written] =
            if kernel.hardware.is_gpu() { ["loaded", "stored"] } else { ["fetched", "written"] };
        let moves = [times(read, operand.moved.read), times(written, operand.moved.written)];
        let moves = list(moves.into_iter().flatten())?;
        let (size, padded) = (bytes(operand.size), bytes(operand.padded_size));
        let padding = if size == padded { String::new() } else { format!(" ({padded} padded)") };
        Some(format!("`{}`: {size}{padding}, {moves}", operand.name))
    };
    kernel.work.operands.iter().filter_map(describe).collect()
}
