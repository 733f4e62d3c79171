//! Holds each prediction in `fixtures/predicted` to the recorded compile of the same kernel.
//!
//! `cargo test -p cyclelens-workspace --test engines -- --nocapture` prints the table.

use std::collections::BTreeMap;
use std::path::Path;

use cyclelens_model::{Assumption, Kernel, KernelReport, Stall, StallReason};
use cyclelens_workspace::{Settings, load};

const CAPTURES: [&str; 10] = [
    "findings-v5e",
    "pipeline-tpu7x",
    "two-cores-v5p",
    "steered-v4",
    "shapes-v6e",
    "fast-v6e",
    "slow-v6e",
    "mended-v6e",
    "mended-v4",
    "format-1",
];

/// The kernels whose predictions are known to miss.
const EXPLAINED: [&str; 2] = [
    // The compiler's bookkeeping for two cores is longer than ours. We wait for `x_ref` instead, which
    // puts that `BlockSpec` just ahead of the matmul.
    "two-cores-v5p/0 matmul",
    // The wait for `exp` overlaps with the loop's branch. The compile has those cycles on the line
    // of the loop, and we have them on that of `exp`.
    "fast-v6e/0 kernel",
];

struct Pair {
    name: String,
    compiled: (Kernel, KernelReport),
    predicted: (Kernel, KernelReport),
}

fn kernels(folder: &str, capture: &str) -> Vec<(Kernel, KernelReport)> {
    let path =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures").join(folder).join(capture);
    let profile = load(Some(&path), &path, &Settings::default()).unwrap();
    let mut kernels = Vec::from_iter(profile.kernels.into_iter().zip(profile.report.kernels));
    kernels.sort_by_key(|(kernel, _)| kernel.record);
    kernels
}

fn pairs() -> Vec<Pair> {
    let mut pairs = Vec::new();
    for capture in CAPTURES {
        let compiled = kernels("captures", capture);
        let predicted =
            kernels("predicted", if capture == "format-1" { "attention-v6e" } else { capture });
        assert_eq!(compiled.len(), predicted.len());
        for (number, (compiled, predicted)) in compiled.into_iter().zip(predicted).enumerate() {
            let name = format!("{capture}/{number} {}", compiled.0.identity.name);
            pairs.push(Pair { name, compiled, predicted });
        }
    }
    pairs
}

/// Lists the operands whose first blocks are waited for, each with the line of that wait.
fn first_waits(kernel: &Kernel) -> Vec<(Option<String>, u32)> {
    let is_long_fill = |stall: &&Stall| stall.reason == StallReason::DmaFill && stall.cost > 100.0;
    let instructions = kernel.code.instructions.iter();
    let waits = instructions
        .flat_map(|it| it.stalls.iter().filter(is_long_fill).map(move |stall| (it, stall)));
    waits.map(|(it, stall)| (stall.operand.clone(), kernel.frames(it)[0].line)).collect()
}

/// Returns the share of the total that each line has.
fn shares(report: &KernelReport) -> BTreeMap<u32, f64> {
    let total = report.total.unwrap().0 as f64;
    report.lines.iter().map(|line| (line.place.line, line.own.0 as f64 / total)).collect()
}

#[test]
fn both_engines_move_the_same_bytes_through_the_same_buffers() {
    for Pair { name, compiled: (compiled, _), predicted: (predicted, _) } in pairs() {
        assert_eq!(predicted.work.operands, compiled.work.operands, "{name}");
        assert_eq!(predicted.hardware.cores(), compiled.hardware.cores(), "{name}");
        assert_eq!(first_waits(&predicted), first_waits(&compiled), "{name}");
        // Only the compiler knows what its spills need besides.
        let has_spills = compiled.code.instructions.iter().any(|it| it.is_spill);
        let [least, used] = [&predicted, &compiled].map(|it| it.hardware.vmem().unwrap().used);
        assert!(least == used || has_spills && least < used, "{name}: {least:?} against {used:?}");
        let defies_physics = |it: &Assumption| matches!(it, Assumption::DefiesPhysics(_));
        assert!(!predicted.origin.assumptions.iter().any(defies_physics), "{name}");
    }
}

#[test]
fn a_prediction_has_the_total_and_the_lines_of_a_compile() {
    let mut misses = Vec::new();
    println!("{:32} compiled predicted   error  hottest  on the same lines", "kernel");
    for Pair { name, compiled: (_, compiled), predicted: (_, predicted) } in pairs() {
        let [real, ours] = [&compiled, &predicted].map(|report| report.total.unwrap().0);
        let error = ours as f64 / real as f64 - 1.0;
        let [compiled, predicted] = [&compiled, &predicted].map(shares);
        let hottest = [&compiled, &predicted]
            .map(|it| *it.iter().max_by(|a, b| a.1.total_cmp(b.1)).unwrap().0);
        let share_of = |line: &u32| predicted.get(line).copied().unwrap_or(0.0);
        let alike: f64 = compiled.iter().map(|(line, share)| share.min(share_of(line))).sum();
        println!(
            "{name:32} {real:8} {ours:9} {:+6.1}% {hottest:?} {:5.1}%",
            100.0 * error,
            100.0 * alike
        );
        if real > 1000 && (error.abs() > 0.1 || hottest[0] != hottest[1] || alike < 0.85) {
            for (line, share) in &compiled {
                println!(
                    "  line {line:<25} {:8.0} {:9.0}",
                    share * real as f64,
                    share_of(line) * ours as f64
                );
            }
            misses.push(name);
        }
    }
    misses.retain(|name| !EXPLAINED.contains(&name.as_str()));
    assert!(misses.is_empty(), "{misses:?}");
}
