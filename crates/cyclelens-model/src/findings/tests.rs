//! Each finding, on a kernel of a few instructions that sits just past its threshold or just short.

use cyclelens_machine::{Bytes, Cycles};

use crate::{
    Amount, Basis, Buffered, Code, CompileError, Finding, Hardware, Instruction, Kernel,
    MoreBuffers, OnGpu, OnTpu, Particulars, Severity, Span, Stall, StallReason, Thresholds,
    TpuDetails, Traffic, Unit, Vmem, summarize,
};

const TOTAL: f64 = 10_000.0;
const LAUNCH_LINE: u32 = 50;

/// Finds what a kernel loses whose line `n` is the `n`th instruction. Plain work fills the rest.
fn findings(hardware: Hardware, lines: Vec<Instruction>, change: fn(&mut Kernel)) -> Vec<Finding> {
    let mut kernel =
        Kernel { hardware, total: Some(Amount::Cycles(Cycles(TOTAL))), ..Kernel::default() };
    if hardware.is_gpu() {
        kernel.origin.basis = Basis::Sampled;
    }
    let rest = TOTAL - lines.iter().map(|line| line.work + line.stalled()).sum::<f64>();
    let plain = Instruction { work: rest, ..Instruction::default() };
    for (line, instruction) in (1..).zip(lines.into_iter().chain([plain])) {
        let stack = kernel.sources.line_id("k.py", line);
        kernel.code.instructions.push(Instruction { stack, unit: Some(Unit::Valu), ..instruction });
    }
    kernel.call.stack = vec![Span::at_line(kernel.sources.file_id("k.py"), LAUNCH_LINE)];
    kernel.code.capacity[Unit::Mxu] = 1.0;
    change(&mut kernel);
    let report = summarize(&kernel, &[], &Thresholds::DEFAULT);
    assert_eq!(report.imbalance, None);
    report.findings
}

fn tpu(dma_busy: f64) -> Hardware {
    Hardware::Tpu(TpuDetails {
        dma_busy: Some(dma_busy),
        dma_start_up: Some(Cycles(600.0)),
        mxu_width: Some(128),
        vmem: Some(Vmem { used: Bytes(1 << 20), limit: Bytes(2 << 20), capacity: Bytes(4 << 20) }),
        ..TpuDetails::default()
    })
}

fn on_tpu(lines: Vec<Instruction>) -> Vec<(Code, Severity, u32)> {
    outline(&findings(tpu(0.1), lines, |_| {}))
}

fn on_gpu(lines: Vec<Instruction>) -> Vec<(Code, Severity, u32)> {
    outline(&findings(Hardware::gpu(None), lines, |_| {}))
}

fn outline(findings: &[Finding]) -> Vec<(Code, Severity, u32)> {
    let line = |finding: &Finding| finding.place.as_ref().unwrap().line;
    findings.iter().map(|finding| (finding.code, finding.severity, line(finding))).collect()
}

fn waiting(reason: StallReason, cost: f64, cause: Option<usize>) -> Instruction {
    Instruction { stalls: vec![Stall { cause, ..Stall::new(reason, cost) }], ..Default::default() }
}

fn working(work: f64, particulars: OnTpu) -> Instruction {
    Instruction { work, particulars: Particulars::Tpu(particulars), ..Instruction::default() }
}

fn matmul(busy: f64, useful: f64) -> Instruction {
    let mut instruction = working(0.0, OnTpu { mxu_useful: Some(useful), ..OnTpu::default() });
    instruction.busy[Unit::Mxu] = busy;
    instruction
}

#[test]
fn a_stall_stands_on_its_cause_and_names_the_line_that_waits() {
    let lines = |cost| vec![Instruction::default(), waiting(StallReason::XluResult, cost, Some(0))];
    assert_eq!(on_tpu(lines(290.0)), []);
    let found = findings(tpu(0.1), lines(310.0), |_| {});
    assert_eq!(outline(&found), [(Code::Stall, Severity::Warning, 1)]);
    assert_eq!(found[0].related[0].place.line, 2);
}

#[test]
fn a_kernel_that_fills_the_mxu_gets_no_warning() {
    let lines = vec![matmul(9_100.0, 9_100.0), waiting(StallReason::MxuResult, 500.0, Some(0))];
    assert_eq!(on_tpu(lines), [(Code::Stall, Severity::Information, 1)]);
}

#[test]
fn spills_and_relayouts_are_reported_from_a_tenth_of_the_kernel() {
    let spill = |cost| vec![working(cost, OnTpu { spill_bound: cost, ..OnTpu::default() })];
    let relayout = |cost| vec![working(cost, OnTpu { is_relayout: true, ..OnTpu::default() })];
    assert_eq!([on_tpu(spill(990.0)), on_tpu(relayout(990.0))], [[], []]);
    assert_eq!(on_tpu(spill(1_010.0)), [(Code::Spill, Severity::Warning, 1)]);
    assert_eq!(on_tpu(relayout(1_010.0)), [(Code::Relayout, Severity::Warning, 1)]);
}

#[test]
fn an_idle_mxu_is_told_from_one_that_is_held_and_not_filled() {
    assert_eq!(on_tpu(vec![matmul(4_100.0, 4_100.0)]), []);
    assert_eq!(on_tpu(vec![matmul(3_900.0, 3_900.0)]), [(Code::MxuIdle, Severity::Information, 1)]);
    let underfilled = on_tpu(vec![matmul(6_000.0, 3_000.0)]);
    assert_eq!(underfilled, [(Code::MxuUnderfill, Severity::Information, 1)]);
}

#[test]
fn a_wait_for_transfers_gets_more_buffers_only_if_they_fit_and_can_help() {
    fn with_blocks(kernel: &mut Kernel, size: u64) {
        let span = Span { column: 4, ..Span::at_line(kernel.sources.file_id("k.py"), 1) };
        let operand = Buffered { span, buffers: 2, most_buffers: 8, block_size: Bytes(size) };
        kernel.call.buffered.push(operand);
    }
    let found = |dma_busy, change| {
        findings(tpu(dma_busy), vec![waiting(StallReason::DmaWait, 3_000.0, None)], change)
            .remove(0)
    };
    let exposed = found(0.5, |kernel| with_blocks(kernel, 1024));
    assert_eq!((exposed.code, exposed.severity), (Code::DmaWait, Severity::Warning));
    assert_eq!(exposed.more_buffers, Some(MoreBuffers { buffers: 3, column: 4 }));
    let cramped = found(0.5, |kernel| with_blocks(kernel, 2 << 20));
    assert!(cramped.more_buffers.is_none() && cramped.message.contains("2 MiB more VMEM"));
    let saturated = found(0.9, |kernel| with_blocks(kernel, 1024));
    assert_eq!((saturated.severity, saturated.more_buffers), (Severity::Information, None));
}

#[test]
fn the_first_and_last_transfers_are_no_finding() {
    let ends = [StallReason::DmaFill, StallReason::DmaDrain].map(|end| waiting(end, 3_000.0, None));
    assert_eq!(on_tpu(ends.into()), []);
}

#[test]
fn steps_shorter_than_a_transfers_start_up_are_small_blocks() {
    let has_finding = |executions| {
        let wait = Instruction { executions, ..waiting(StallReason::DmaWait, 4_000.0, None) };
        on_tpu(vec![wait]).contains(&(Code::SmallBlocks, Severity::Warning, LAUNCH_LINE))
    };
    assert_eq!([9.0, 11.0].map(has_finding), [false, true]);
}

#[test]
fn a_lower_bound_has_no_findings_but_its_compile_error() {
    let found =
        findings(tpu(0.1), vec![waiting(StallReason::MxuResult, 5_000.0, None)], |kernel| {
            kernel.origin.is_partial = true;
            let span = kernel.call.stack.first().copied();
            kernel.compile_error = Some(CompileError { span, message: "refused".to_owned() });
        });
    assert_eq!(outline(&found), [(Code::CompileError, Severity::Error, LAUNCH_LINE)]);
}

#[test]
fn a_gpus_stall_counts_only_if_it_is_a_loss() {
    let stalled = |reason, cost| on_gpu(vec![waiting(reason, cost, None)]);
    assert_eq!(
        stalled(StallReason::LongScoreboard, 1_600.0),
        [(Code::Stall, Severity::Warning, 1)]
    );
    assert_eq!(stalled(StallReason::LongScoreboard, 1_400.0), []);
    assert_eq!(stalled(StallReason::MathPipeThrottle, 9_000.0), []);
}

#[test]
fn a_gpus_needless_traffic_and_spills_stand_on_their_lines() {
    let access = |global_traffic, shared_traffic| Instruction {
        particulars: Particulars::Gpu(OnGpu { global_traffic, shared_traffic, ..OnGpu::default() }),
        ..Instruction::default()
    };
    let (ideal, wasteful) =
        (Traffic { actual: 100.0, ideal: 100.0 }, Traffic { actual: 400.0, ideal: 100.0 });
    let spill = Instruction { is_spill: true, ..Instruction::default() };
    assert_eq!(
        on_gpu(vec![access(ideal, ideal), access(wasteful, ideal), access(ideal, wasteful), spill]),
        [
            (Code::Uncoalesced, Severity::Warning, 2),
            (Code::BankConflict, Severity::Warning, 3),
            (Code::Spill, Severity::Warning, 4)
        ]
    );
}

#[test]
fn no_finding_suggests_other_blocks_where_hbm_is_the_limit() {
    let lines = || {
        let spill = working(2_000.0, OnTpu { spill_bound: 2_000.0, ..OnTpu::default() });
        vec![matmul(2_000.0, 500.0), waiting(StallReason::MxuResult, 900.0, Some(0)), spill]
    };
    let found = findings(tpu(0.99), lines(), |_| {});
    let codes: Vec<Code> = found.iter().map(|finding| finding.code).collect();
    assert_eq!(codes, [Code::Stall, Code::Spill, Code::MxuUnderfill]);
    assert!(found.iter().all(|finding| finding.message.ends_with("a cure saves at most 1%.")));

    // Elsewhere, the findings of one kernel all pull the same way.
    let all: String = findings(tpu(0.1), lines(), |_| {}).into_iter().map(|f| f.message).collect();
    assert!(all.contains("smaller blocks") && !all.contains("larger blocks"), "{all}");
}

#[test]
fn narrower_operands_are_suggested_only_for_wide_ones() {
    for is_wide in [false, true] {
        let mut line = matmul(6_000.0, 3_000.0);
        line.on_tpu_mut().unwrap().matmul.is_wide = is_wide;
        assert_eq!(findings(tpu(0.1), vec![line], |_| {})[0].message.contains("bf16"), is_wide);
    }
}

#[test]
fn a_higher_limit_is_suggested_only_if_the_core_has_the_room() {
    fn with_blocks(kernel: &mut Kernel, size: u64) {
        let span = Span::at_line(kernel.sources.file_id("k.py"), 1);
        let operand = Buffered { span, buffers: 2, most_buffers: 8, block_size: Bytes(size) };
        kernel.call.buffered.push(operand);
    }
    let advice = |change| {
        let lines = vec![waiting(StallReason::DmaWait, 5_000.0, None)];
        findings(tpu(0.1), lines, change).remove(0).message
    };
    assert!(advice(|kernel| with_blocks(kernel, 3 << 20)).contains("raise `vmem_limit_bytes`"));
    assert!(advice(|kernel| with_blocks(kernel, 4 << 20)).contains("the core does not have"));
}
