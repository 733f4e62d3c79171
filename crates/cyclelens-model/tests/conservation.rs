//! Whatever the instructions, the lines and the unattributed rest add up to the kernel.

use cyclelens_model::{Instruction, Kernel, Span, Stall, StallReason, Thresholds, Unit, attribute};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn cycles_are_conserved(
        costs in vec((vec((0..2_u32, 1..9_u32), 0..4), 0.0..1e4, 0.0..1e3, proptest::option::of(0..50_usize)), 1..40),
    ) {
        let mut kernel = Kernel::default();
        for (frames, cycles, stalled, cause) in &costs {
            let span = |&(file, line): &(u32, u32)| Span::at_line(kernel.sources.file_id(&format!("{file}.py")), line);
            let frames: Vec<Span> = frames.iter().map(span).collect();
            kernel.instructions.push(Instruction {
                stack: kernel.sources.stack_id(&frames),
                unit: Some(Unit::Valu),
                cycles: *cycles,
                stalls: vec![Stall { reason: StallReason::MxuResult, cycles: *stalled, cause: *cause, operand: None }],
                ..Instruction::default()
            });
        }
        let total: f64 = costs.iter().map(|(_, cycles, stalled, _)| cycles + stalled).sum();
        kernel.cycles = Some(total);

        let report = attribute(&kernel, &[], &Thresholds::DEFAULT);
        let own: u64 = report.lines.iter().filter_map(|line| line.cycles).sum();
        prop_assert_eq!(own + report.unattributed_cycles.unwrap(), total.round() as u64);
        let unlocated: f64 = costs.iter().filter(|cost| cost.0.is_empty()).map(|cost| cost.1 + cost.2).sum();
        prop_assert!(report.unattributed_cycles.unwrap() as f64 <= unlocated + 1.0);
        for line in &report.lines {
            prop_assert!(line.stall_cycles <= line.cycles && line.cycles <= line.inclusive_cycles);
            prop_assert!(line.inclusive_cycles <= report.cycles);
        }
    }
}
