//! Sums a kernel's instructions onto source lines.
//!
//! Cycles are conserved: the lines' own cycles and the unattributed rest add up to the kernel's,
//! as whole numbers. A stall counts on the line that causes it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Basis, Detail, Expression, FileId, Instruction, Kernel, KernelReport, LineReport, PerUnit,
    Place, SourceLoop, Span, StackId, StallReason, Thresholds, Unit, Utilization, Wait, findings,
    format, loops,
};

/// `source_loops` are the loops written in the kernel's files; none where the source is absent.
pub fn attribute(
    kernel: &Kernel,
    source_loops: &[SourceLoop],
    thresholds: &Thresholds,
) -> KernelReport {
    let tallies = Tallies::of(kernel);
    let mut report = KernelReport {
        id: kernel.id.clone(),
        variant: kernel.variant.clone(),
        name: kernel.name.clone(),
        target: kernel.target.clone(),
        basis: kernel.basis,
        quantity: kernel.quantity,
        detail: kernel.detail,
        gpu: kernel.is_gpu,
        method: kernel.method.clone(),
        facts: kernel.facts.clone(),
        launches: kernel.launches,
        devices: kernel.devices.clone(),
        counters: kernel.counters.clone(),
        scopes: kernel.scopes.clone(),
        cores: kernel.cores.max(1),
        lower_bound: kernel.is_lower_bound,
        dma_busy: kernel.dma_busy,
        vmem: kernel.vmem,
        assumptions: kernel.assumptions.clone(),
        validation: kernel.validation.clone(),
        definition: kernel.definition.map(|span| place(kernel, line_of(&span))),
        launch: kernel.launch.iter().map(|span| place(kernel, line_of(span))).collect(),
        ..KernelReport::default()
    };
    if let Some(cycles) = kernel.cycles {
        let whole = tallies.whole();
        report.cycles = Some(round(cycles));
        report.time_us = kernel.time_us(cycles);
        report.stall_cycles = stall_cycles(kernel, &whole);
        report.stalls = rounded(&whole.stalls);
        report.spills = (whole.instructions > 0).then_some(whole.spills);
        report.utilization = utilization(kernel, &whole, cycles);
        add_lines(&mut report, kernel, &tallies);
        report.loops = loops::report(kernel, &tallies, source_loops);
        loops::divide_by_iterations(kernel, &mut report);
        report.verdict = crate::verdict::of(&report);
    }
    report.findings = findings::find(kernel, &report, &tallies, thresholds);
    report
}

pub(crate) type Line = (FileId, u32);

/// What a set of instructions costs, after blame.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tally {
    pub(crate) instructions: u64,
    pub(crate) spills: u64,
    executions: f64,
    matrix_instructions: u64,
    access_bytes: BTreeMap<u32, u64>,
    registers: Option<u32>,
    recorded: Option<f64>,
    pub(crate) spill_bound_cycles: f64,
    /// Working cycles that no unit is named for.
    other_work: f64,
    work: PerUnit,
    pub(crate) busy: PerUnit,
    pub(crate) mxu_useful: f64,
    /// Some matmul's FLOPs are not known.
    pub(crate) mxu_useful_is_partial: bool,
    pub(crate) stalls: BTreeMap<StallReason, f64>,
}

/// A kernel's costs by call stack, by line, and between the lines that wait and are waited for.
pub(crate) struct Tallies {
    pub(crate) by_stack: BTreeMap<StackId, Tally>,
    pub(crate) by_line: BTreeMap<Line, Tally>,
    unattributed: Tally,
    /// Keyed by cause, waiter and reason.
    waits: BTreeMap<(Line, Line, StallReason), f64>,
}

impl Tally {
    pub(crate) fn cycles(&self) -> f64 {
        self.other_work + self.work.0.iter().sum::<f64>() + self.stalled(|_| true)
    }

    pub(crate) fn stalled(&self, counts: impl Fn(StallReason) -> bool) -> f64 {
        self.stalls.iter().filter(|(reason, _)| counts(**reason)).map(|(_, cycles)| cycles).sum()
    }

    /// The reason with most cycles among those that count.
    pub(crate) fn main_stall(
        &self,
        counts: impl Fn(StallReason) -> bool,
    ) -> Option<(StallReason, f64)> {
        let counted = self.stalls.iter().filter(|(reason, _)| counts(**reason));
        counted.map(|(&reason, &cycles)| (reason, cycles)).max_by(|a, b| a.1.total_cmp(&b.1))
    }

    pub(crate) fn add_work(&mut self, instruction: &Instruction) {
        match instruction.unit {
            Some(unit) => {
                self.instructions += 1;
                self.work[unit] += instruction.cycles;
            }
            None => self.other_work += instruction.cycles,
        }
        self.spills += u64::from(instruction.is_spill);
        self.executions += instruction.executions;
        self.matrix_instructions += u64::from(instruction.unit == Some(Unit::Mxu));
        if let Some(bytes) = instruction.access_bytes {
            *self.access_bytes.entry(bytes).or_default() += 1;
        }
        self.registers = self.registers.max(instruction.live_registers);
        self.recorded = sum(self.recorded, instruction.recorded);
        self.spill_bound_cycles += instruction.spill_bound_cycles;
        self.busy.add(&instruction.busy);
        self.mxu_useful += instruction.mxu_useful.unwrap_or(0.0);
        self.mxu_useful_is_partial |=
            instruction.busy[Unit::Mxu] > 0.0 && instruction.mxu_useful.is_none();
    }

    pub(crate) fn add_stall(&mut self, reason: StallReason, cycles: f64) {
        *self.stalls.entry(reason).or_default() += cycles;
    }

    pub(crate) fn add(&mut self, other: &Tally) {
        self.instructions += other.instructions;
        self.spills += other.spills;
        self.executions += other.executions;
        self.matrix_instructions += other.matrix_instructions;
        for (&bytes, count) in &other.access_bytes {
            *self.access_bytes.entry(bytes).or_default() += count;
        }
        self.registers = self.registers.max(other.registers);
        self.recorded = sum(self.recorded, other.recorded);
        self.spill_bound_cycles += other.spill_bound_cycles;
        self.other_work += other.other_work;
        self.work.add(&other.work);
        self.busy.add(&other.busy);
        self.mxu_useful += other.mxu_useful;
        self.mxu_useful_is_partial |= other.mxu_useful_is_partial;
        for (&reason, &cycles) in &other.stalls {
            self.add_stall(reason, cycles);
        }
    }
}

impl Tallies {
    fn of(kernel: &Kernel) -> Tallies {
        let mut by_stack: BTreeMap<Option<StackId>, Tally> = BTreeMap::new();
        let mut waits = BTreeMap::new();
        for instruction in &kernel.instructions {
            by_stack.entry(instruction.stack).or_default().add_work(instruction);
            for stall in &instruction.stalls {
                let cause = stall.cause.and_then(|index| kernel.instructions.get(index));
                let cause = cause.filter(|cause| cause.stack.is_some()).unwrap_or(instruction);
                by_stack.entry(cause.stack).or_default().add_stall(stall.reason, stall.cycles);
                let [from, to] = [cause, instruction].map(|i| kernel.frames(i).first());
                if let (Some(from), Some(to)) = (from.map(line_of), to.map(line_of))
                    && from != to
                {
                    *waits.entry((from, to, stall.reason)).or_default() += stall.cycles;
                }
            }
        }
        let unattributed = by_stack.remove(&None).unwrap_or_default();
        let by_stack: BTreeMap<_, _> =
            by_stack.into_iter().filter_map(|(id, tally)| Some((id?, tally))).collect();
        let mut by_line: BTreeMap<Line, Tally> = BTreeMap::new();
        for (&id, tally) in &by_stack {
            let frames = kernel.sources.stack(id);
            by_line.entry(line_of(&frames[0])).or_default().add(tally);
            for caller in &frames[1..] {
                by_line.entry(line_of(caller)).or_default();
            }
        }
        Tallies { by_stack, by_line, unattributed, waits }
    }

    pub(crate) fn whole(&self) -> Tally {
        let mut whole = self.unattributed.clone();
        self.by_stack.values().for_each(|tally| whole.add(tally));
        whole
    }
}

fn sum(a: Option<f64>, b: Option<f64>) -> Option<f64> {
    a.into_iter().chain(b).reduce(|a, b| a + b)
}

pub(crate) fn line_of(span: &Span) -> Line {
    (span.file, span.line)
}

pub(crate) fn place(kernel: &Kernel, (file, line): Line) -> Place {
    Place { file: kernel.sources.path(file).to_owned(), line }
}

pub(crate) fn round(cycles: f64) -> u64 {
    cycles.round() as u64
}

pub(crate) fn stall_cycles(kernel: &Kernel, tally: &Tally) -> Option<u64> {
    let is_known = !kernel.is_lower_bound
        && !kernel.lacks_stalls
        && kernel.basis != Basis::Static
        && (kernel.detail == Detail::Lines || !tally.stalls.is_empty());
    is_known.then(|| round(tally.stalled(|_| true)))
}

/// Busy unit-cycles over capacity times `elapsed` cycles.
pub(crate) fn utilization(kernel: &Kernel, tally: &Tally, elapsed: f64) -> Utilization {
    let share = |unit: Unit, busy: f64| {
        let available = kernel.capacity[unit] * elapsed;
        (!kernel.is_lower_bound && available > 0.0).then(|| (busy / available).min(1.0))
    };
    let of = |unit: Unit| share(unit, tally.busy[unit]);
    Utilization {
        mxu: of(Unit::Mxu),
        mxu_useful: share(Unit::Mxu, tally.mxu_useful).filter(|_| !tally.mxu_useful_is_partial),
        valu: of(Unit::Valu),
        eup: of(Unit::Eup),
        xlu: of(Unit::Xlu),
        load: of(Unit::Load),
        store: of(Unit::Store),
        scalar: of(Unit::Scalar),
    }
}

fn add_lines(report: &mut KernelReport, kernel: &Kernel, tallies: &Tallies) {
    let parts: Vec<f64> =
        tallies.by_line.values().chain([&tallies.unattributed]).map(Tally::cycles).collect();
    let mut own = apportion(&parts, report.cycles.unwrap_or(0));
    report.unattributed_cycles = own.pop();

    // A stack counts once on each line that it passes through, under its outermost expression
    // there. `called` leaves out a line's own cycles, so that they are not rounded twice.
    let mut called: BTreeMap<Line, f64> = BTreeMap::new();
    let mut expressions: BTreeMap<Line, BTreeMap<Span, f64>> = BTreeMap::new();
    for (&id, tally) in &tallies.by_stack {
        let frames = kernel.sources.stack(id);
        let outermost: BTreeMap<Line, &Span> = frames.iter().map(|f| (line_of(f), f)).collect();
        for (line, span) in outermost {
            *expressions.entry(line).or_default().entry(*span).or_default() += tally.cycles();
            if line != line_of(&frames[0]) {
                *called.entry(line).or_default() += tally.cycles();
            }
        }
    }

    let mut ops = costliest_ops(kernel);
    for ((&line, tally), cycles) in tallies.by_line.iter().zip(own) {
        let inclusive = cycles + round(called.get(&line).copied().unwrap_or(0.0));
        let waits = |other_end: &dyn Fn(Line, Line) -> Option<Line>| {
            let mut waits: Vec<Wait> = (tallies.waits.iter())
                .filter_map(|(&(cause, waiter, reason), &cycles)| {
                    let place = place(kernel, other_end(cause, waiter)?);
                    Some(Wait { place, reason, cycles: round(cycles) })
                })
                .filter(|wait| wait.cycles > 0)
                .collect();
            waits.sort_by_key(|wait| Reverse(wait.cycles));
            waits
        };
        report.lines.push(LineReport {
            place: place(kernel, line),
            cycles: Some(cycles),
            share: Some(report.share_of(cycles)),
            time_us: report.time_of(cycles),
            instructions: tally.instructions,
            spills: tally.spills,
            inclusive_cycles: Some(inclusive.min(report.cycles.unwrap_or(0))),
            stall_cycles: stall_cycles(kernel, tally).map(|stalled| stalled.min(cycles)),
            stalls: rounded(&tally.stalls),
            recorded: tally.recorded,
            executions: round(tally.executions),
            matrix_instructions: tally.matrix_instructions,
            access_bytes: tally.access_bytes.clone(),
            registers: tally.registers,
            ops: ops.remove(&line).unwrap_or_default(),
            source: None,
            in_loop: None,
            cycles_per_iteration: None,
            units: rounded(&Unit::ALL.into_iter().map(|unit| (unit, tally.work[unit])).collect()),
            expressions: ranked(expressions.remove(&line).unwrap_or_default()),
            waiters: waits(&|cause, waiter| (cause == line).then_some(waiter)),
            waits_for: waits(&|cause, waiter| (waiter == line).then_some(cause)),
        });
    }
    report.lines.sort_by(|a, b| a.place.cmp(&b.place));
}

/// For each line of an overview, the ops that it calls, in words.
fn costliest_ops(kernel: &Kernel) -> BTreeMap<Line, Vec<String>> {
    const LISTED: usize = 5;
    let mut ops: Vec<&Instruction> =
        kernel.instructions.iter().filter(|_| kernel.detail == Detail::Program).collect();
    ops.sort_by(|a, b| b.cycles.total_cmp(&a.cycles));
    let mut lines: BTreeMap<Line, Vec<String>> = BTreeMap::new();
    for op in ops {
        for line in kernel.frames(op).iter().map(line_of).collect::<BTreeSet<Line>>() {
            let listed = lines.entry(line).or_default();
            if listed.len() < LISTED {
                let time = format::time(kernel.time_us(op.cycles).unwrap_or(0.0));
                let runs = format::counted(round(op.executions), "run", "runs");
                listed.push(format!("{time} in {runs} of `{}`", op.text));
            }
        }
    }
    lines
}

fn ranked(spans: BTreeMap<Span, f64>) -> Vec<Expression> {
    let mut expressions: Vec<Expression> = (spans.into_iter())
        .map(|(Span { column, end_line, end_column, .. }, cycles)| Expression {
            column,
            end_line,
            end_column,
            cycles: round(cycles),
        })
        .filter(|expression| expression.cycles > 0)
        .collect();
    expressions.sort_by_key(|expression| Reverse(expression.cycles));
    expressions
}

pub(crate) fn rounded<K: Copy + Ord>(cycles: &BTreeMap<K, f64>) -> BTreeMap<K, u64> {
    cycles.iter().map(|(&key, &value)| (key, round(value))).filter(|(_, n)| *n > 0).collect()
}

/// Rounds `parts` so that they add up to `total`, by largest remainder. The last part takes
/// whatever the others do not account for.
fn apportion(parts: &[f64], total: u64) -> Vec<u64> {
    // Past 2^53, floating-point parts can add up to more than their total.
    let mut missing = total;
    let take = |part: &f64| {
        let taken = missing.min(part.floor() as u64);
        missing -= taken;
        taken
    };
    let mut whole: Vec<u64> = parts.iter().map(take).collect();
    let mut order: Vec<usize> = (0..parts.len()).filter(|&i| parts[i].fract() > 0.0).collect();
    order.sort_by(|&a, &b| parts[b].fract().total_cmp(&parts[a].fract()));
    for index in order.into_iter().take(missing as usize) {
        whole[index] += 1;
        missing -= 1;
    }
    if let Some(last) = whole.last_mut() {
        *last += missing;
    }
    whole
}
