//! What is said, and left unsaid, of a small predicted kernel.

use cyclelens_machine::{Bytes, Cycles, Gigahertz};

use crate::{
    Amount, Assumption, Basis, Budget, Certainty, Code, CompileError, EarnedRange, Elapsed,
    GuessedAt, Hardware, Hold, Instruction, Kernel, KernelChange, KernelReport, Omission, OnTpu,
    OpAt, Particulars, Picture, Severity, Span, Speed, Stall, StallReason, Thresholds, TpuDetails,
    Uncertainty, Unit, Vmem, VmemBuffer, WithoutCompiler, summarize, words,
};

const MIB: u64 = 1 << 20;
const VMEM: Vmem = Vmem { used: Bytes(MIB), limit: Bytes(16 * MIB), capacity: Bytes(128 * MIB) };

/// Line 1 fills all four VALUs for 8,000 cycles, and line 2 waits 2,000 for the XLU.
fn kernel() -> Kernel {
    let mut kernel = Kernel {
        total: Some(Amount::Cycles(Cycles(10_000.0))),
        clock: Some(Gigahertz(1.0)),
        hardware: Hardware::Tpu(TpuDetails { vmem: Some(VMEM), ..TpuDetails::default() }),
        ..Kernel::default()
    };
    kernel.identity.name = "k".to_owned();
    kernel.origin.basis = Basis::Predicted;
    kernel.origin.earned_range = Some(EarnedRange { low: 0.91, high: 1.09 });
    let mut adds = Instruction {
        stack: kernel.sources.line_id("k.py", 1),
        unit: Some(Unit::Valu),
        work: 8_000.0,
        ..Instruction::default()
    };
    adds.busy[Unit::Valu] = 32_000.0;
    let sum = Instruction {
        stack: kernel.sources.line_id("k.py", 2),
        unit: Some(Unit::Xlu),
        bundle: 2,
        stalls: vec![Stall::new(StallReason::XluResult, 2_000.0)],
        ..Instruction::default()
    };
    let hold = |bundle| Hold { instruction: 0, unit: Unit::Valu, bundle, busy: 16_000.0 };
    kernel.code.instructions = vec![adds, sum];
    (kernel.code.capacity[Unit::Mxu], kernel.code.capacity[Unit::Valu]) = (1.0, 4.0);
    kernel.code.bundles = 3;
    kernel.code.elapsed = Some(Elapsed {
        bundles: vec![4_000.0, 4_000.0, 2_000.0],
        holds: vec![hold(0), hold(1)],
        ..Elapsed::default()
    });
    kernel
}

fn report(change: impl FnOnce(&mut Kernel)) -> KernelReport {
    let mut kernel = kernel();
    change(&mut kernel);
    summarize(&kernel, &[], &Thresholds::DEFAULT)
}

fn assuming(assumption: Assumption) -> KernelReport {
    report(|kernel| kernel.origin.assumptions.push(assumption))
}

fn unchecked(share: f64) -> KernelReport {
    let at = Some(GuessedAt::Line { file_name: "k.py".to_owned(), line: 2 });
    let ops = vec![OpAt { name: "tpu.gather".to_owned(), at }];
    assuming(Assumption::Predicted(WithoutCompiler::UncheckedOps { ops, share }))
}

#[test]
fn every_figure_of_a_prediction_is_marked() {
    let report = report(|_| {});
    assert_eq!(report.origin.certainty(), Some(Certainty::Modelled));
    assert_eq!(words::total(&report).unwrap(), "~10,000 cycles · ~10.0 µs ±9%");
    assert_eq!(
        report.verdict.as_ref().unwrap().message,
        "Bound by the vector units (VALU), at ~80% of that limit (~8,000 cycles · ~8.00 µs)."
    );
    assert!(report.findings[0].message.starts_with("~2.0k cycles (~20% of the kernel) stalled"));
}

#[test]
fn a_range_is_rounded_outwards_and_shows_both_of_two_unequal_sides() {
    let range = EarnedRange { low: 0.914, high: 1.086 };
    let all = [range, range.covering(0.75), range.covering(1.5)].map(|it| it.to_string());
    assert_eq!(all, ["±9%", "−32% +9%", "−9% +63%"]);
}

#[test]
fn without_a_range_the_total_names_the_other_placement_of_its_operands() {
    let total = |otherwise| {
        let report = report(|kernel| {
            kernel.origin.earned_range = None;
            kernel.origin.assumptions.push(Assumption::Predicted(
                WithoutCompiler::OperandsMayBeInVmem {
                    operands: vec!["x_ref".to_owned()],
                    are_shown_in_vmem: false,
                    otherwise: Cycles(otherwise),
                },
            ));
        });
        words::total(&report).unwrap()
    };
    assert_eq!(total(700.0), "~10,000 cycles · ~10.0 µs (~700 cy if in VMEM)");
    assert_eq!(total(9_500.0), "~10,000 cycles · ~10.0 µs");
}

#[test]
fn unchecked_ops_make_a_guess_past_a_tenth_of_the_cycles() {
    let few = unchecked(0.09);
    assert!(few.verdict.is_some() && few.origin.range().is_some());
    let many = unchecked(0.11);
    assert_eq!((&many.verdict, many.origin.range()), (&None, None));
    assert_eq!(words::provenance(&many, None), "predicted for an unknown target · a guess");
    assert!(many.origin.doubts().next().unwrap().to_string().contains("`tpu.gather` at k.py:2"));
    let severities = [&few, &many].map(|report| report.findings[0].severity);
    assert_eq!(severities, [Severity::Warning, Severity::Information]);
    assert!(many.findings[0].message.contains("rests on a guess"));
}

#[test]
fn a_predicted_lower_bound_keeps_its_own_mark_and_has_no_range() {
    let report = assuming(Assumption::LowerBound(Omission::Unscheduled(1_000)));
    assert_eq!(words::short(&report, report.total.unwrap()), "≥10k cy");
    assert_eq!(report.origin.range(), None);
}

#[test]
fn a_prediction_claims_nothing_that_only_a_compile_tells() {
    let spilling = |kernel: &mut Kernel| {
        let particulars = OnTpu { spill_bound: 5_000.0, ..OnTpu::default() };
        kernel.code.instructions[0].particulars = Particulars::Tpu(particulars);
    };
    let predicted = report(spilling);
    assert_eq!((predicted.spills, predicted.lines[0].instructions), (None, 0));
    assert!(words::vmem(&predicted).unwrap().starts_with("at least 1 MiB"));
    let [stall] = &predicted.findings[..] else { panic!("{:?}", predicted.findings) };
    assert_eq!(stall.code, Code::Stall);
    assert!(!stall.message.contains("more rows"), "{}", stall.message);
}

#[test]
fn a_prediction_passes_a_budget_only_if_that_is_accepted_and_never_one_on_spills() {
    let broken = |report: &KernelReport, budget: Budget| {
        Vec::from_iter(budget.broken_by(report, &[&budget]).into_iter().map(|it| it.message))
    };
    let limit = |accept: &[Uncertainty]| Budget {
        max_cycles: Some(Cycles(20_000.0)),
        accept: accept.to_vec(),
        ..Budget::default()
    };
    let (sure, guess) = (report(|_| {}), unchecked(0.5));
    assert!(broken(&sure, limit(&[Uncertainty::Guessed]))[0].contains("`--accept predicted`"));
    assert!(broken(&sure, limit(&[Uncertainty::Predicted])).is_empty());
    assert!(broken(&guess, limit(&[Uncertainty::Predicted]))[0].contains("`--accept guessed`"));
    assert!(broken(&guess, limit(&[Uncertainty::Predicted, Uncertainty::Guessed])).is_empty());
    let spills = Budget { max_spills: Some(10), ..limit(&Uncertainty::ALL) };
    assert!(broken(&sure, spills)[0].contains("Only a compile counts spills"));
}

#[test]
fn the_two_engines_are_not_compared() {
    let change = |basis| {
        let before = report(|kernel| {
            kernel.stretch_to(Amount::Cycles(Cycles(20_000.0)));
            kernel.origin.basis = basis;
        });
        KernelChange::of(Some(&before), Some(&report(|_| {})), &|at| Some(at.clone())).unwrap()
    };
    let (same, other) = (change(Basis::Predicted), change(Basis::Estimated));
    assert_eq!((same.change, same.speed(), same.marks()), (Some(-0.5), Speed::Faster, ["~"; 3]));
    assert_eq!((other.change, other.speed(), other.lines.len()), (None, Speed::Unknown, 0));
    assert_eq!(change(Basis::Measured).unlike.unwrap().to_string(), "measured");
}

#[test]
fn an_op_is_drawn_on_all_the_lanes_that_it_fills() {
    let picture = Picture::of_units(&report(|_| {}), &kernel(), None).unwrap();
    let valu = picture.tracks.iter().find(|track| track.label == "VALU").unwrap();
    let strokes = Vec::from_iter(valu.strokes.iter().map(|it| (it.lane, it.start, it.length)));
    assert_eq!(strokes, [0, 1, 2, 3].map(|lane| (lane, 0.0, 8_000.0)));
}

#[test]
fn buffers_that_do_not_fit_are_listed_by_size_on_the_line_of_the_largest() {
    let mut kernel = kernel();
    let file = kernel.sources.file_id("k.py");
    let buffer = |name: &str, mebibytes, copies, line| VmemBuffer {
        name: name.to_owned(),
        size: Bytes(mebibytes * MIB),
        copies,
        span: Some(Span::at_line(file, line)),
    };
    let buffers = [buffer("acc", 12, 1, 7), buffer("x_ref", 8, 2, 8)];
    let error =
        CompileError::vmem_overflow(&kernel, Vmem { used: Bytes(28 * MIB), ..VMEM }, &buffers);
    assert_eq!(error.span.unwrap().line, 8);
    let listed = "They are `x_ref` 16 MiB (2 × 8 MiB), `acc` 12 MiB. Try smaller blocks. Or raise \
                  `vmem_limit_bytes`: the buffers alone need 29360128,";
    assert!(error.message.contains(listed), "{}", error.message);
}
