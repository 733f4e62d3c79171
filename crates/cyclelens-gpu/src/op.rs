//! What the readers know of each instruction, and how that becomes a kernel.

use std::collections::BTreeMap;

use cyclelens_model::{
    Detail, Instruction, Kernel, Quantity, StackId, Stall, StallReason, Traffic, Unit, format,
    is_triton_library,
};

use crate::isa::{self, Class, Scoreboards};

pub(crate) const DRIFT: &str = "Triton 3.8 and 3.9 put some loads and waits a few lines too late, and this profile is taken as it is. `cyclelens capture` repairs that.";

/// Its figures are in the profiler's own unit.
#[derive(Clone, Debug, Default)]
pub(crate) struct Op {
    pub(crate) offset: u32,
    pub(crate) text: String,
    pub(crate) class: Class,
    pub(crate) stack: Option<StackId>,
    pub(crate) scoreboards: Option<Scoreboards>,
    pub(crate) executions: f64,
    /// All that was recorded on it, its stalls included.
    pub(crate) total: f64,
    pub(crate) stalls: BTreeMap<StallReason, f64>,
    pub(crate) global: Traffic,
    pub(crate) shared: Traffic,
    pub(crate) live_registers: Option<u32>,
}

impl Op {
    pub(crate) fn new(offset: u32, text: &str, stack: Option<StackId>) -> Op {
        Op {
            offset,
            class: Class::of(text),
            text: text.split_whitespace().collect::<Vec<_>>().join(" "),
            stack,
            ..Op::default()
        }
    }

    /// `reason` is any profiler's name for it. Samples in which the warp issued are no stall.
    pub(crate) fn add_stall(&mut self, reason: &str, amount: f64) {
        use StallReason::*;
        let reason = match reason.to_lowercase().as_str() {
            "selected" => return,
            "long_scoreboard" | "long_sb" => LongScoreboard,
            "short_scoreboard" | "short_sb" => ShortScoreboard,
            "barrier" => Barrier,
            "membar" => Membar,
            "math_pipe_throttle" | "math" => MathPipeThrottle,
            "mio_throttle" | "mio" => MioThrottle,
            "lg_throttle" | "lg" => LgThrottle,
            "tex_throttle" | "tex" => TexThrottle,
            "wait" => Wait,
            "branch_resolving" => BranchResolving,
            "no_instruction" | "no_instructions" | "no_inst" => NoInstruction,
            "imc_miss" | "imc" => ImcMiss,
            "dispatch_stall" | "dispatch" => DispatchStall,
            "drain" => Drain,
            "sleeping" | "sleep" => Sleeping,
            "not_selected" => NotSelected,
            "warpgroup_arrive" | "gmma" => Warpgroup,
            "waitcnt" => Waitcnt,
            "alu_dependency" => AluDependency,
            "arbiter_win_ex_stall" => PipeBusy,
            _ => Other,
        };
        if amount > 0.0 {
            *self.stalls.entry(reason).or_default() += amount;
        }
    }
}

/// Shares the kernel's cycles among `ops` by their totals. Without cycles, it counts samples.
/// `tensor` is the share of the time in which the tensor cores worked.
pub(crate) fn fill(kernel: &mut Kernel, ops: Vec<Op>, tensor: Option<f64>) {
    let total_of = |op: &Op| op.total.max(op.stalls.values().sum());
    let all: f64 = ops.iter().map(total_of).sum();
    if kernel.cycles.is_none() {
        (kernel.quantity, kernel.cycles) = (Quantity::Samples, Some(all));
    }
    let cycles = kernel.cycles.unwrap_or(0.0);
    let scale = if all > 0.0 { cycles / all } else { 0.0 };
    let launches = kernel.launches.unwrap_or(1).max(1) as f64;
    let is_static = kernel.quantity == Quantity::Instructions;
    let matmuls: f64 =
        ops.iter().filter(|op| op.class == Class::Matrix).map(|op| op.executions).sum();
    for (index, op) in ops.iter().enumerate() {
        let mut stalls = Vec::new();
        for (&reason, &amount) in &op.stalls {
            let causes = crate::blame::causes(&ops, index, reason);
            let cycles = amount * scale / causes.len().max(1) as f64;
            let causes = causes.iter().copied().map(Some).chain(causes.is_empty().then_some(None));
            stalls.extend(causes.map(|cause| Stall { reason, cycles, cause, operand: None }));
        }
        let mut instruction = Instruction {
            id: op.offset,
            bundle: index as u32,
            text: op.text.clone(),
            stack: op.stack,
            unit: op.class.unit(),
            executions: op.executions / launches,
            cycles: (total_of(op) - op.stalls.values().sum::<f64>()) * scale,
            is_spill: op.class.is_spill(),
            stalls,
            recorded: Some(op.total).filter(|_| !is_static),
            global_traffic: op.global,
            shared_traffic: op.shared,
            access_bytes: isa::access_bytes(&op.text)
                .filter(|_| op.class.is_far() && !op.class.is_spill()),
            live_registers: op.live_registers,
            ..Instruction::default()
        };
        if let (Some(tensor), Class::Matrix, true) = (tensor, op.class, matmuls > 0.0) {
            instruction.busy[Unit::Mxu] = tensor * cycles * op.executions / matmuls;
        }
        kernel.instructions.push(instruction);
    }

    if all == 0.0 || ops.iter().all(|op| op.stack.is_none()) {
        kernel.detail = Detail::Op;
    }
    match tensor {
        Some(_) if matmuls > 0.0 => kernel.capacity[Unit::Mxu] = 1.0,
        // With no lines there are no loops, which would read as idle.
        Some(tensor) if kernel.detail == Detail::Op => {
            let mut whole = Instruction::default();
            (whole.busy[Unit::Mxu], kernel.capacity[Unit::Mxu]) = (tensor * cycles, 1.0);
            kernel.instructions.push(whole);
        }
        Some(tensor) if tensor >= IDLE_TENSOR => kernel.facts.push(format!(
            "The tensor cores are {} busy, on lines that cannot be told.",
            format::percent(tensor)
        )),
        _ => {}
    }
    if all == 0.0 {
        kernel.instructions.retain(|instruction| instruction.busy[Unit::Mxu] > 0.0);
        kernel.instructions.iter_mut().for_each(|instruction| instruction.stack = None);
    }
    let is_lone_library = |op: &&Op| {
        op.stack.is_some_and(|id| {
            kernel
                .sources
                .stack(id)
                .iter()
                .all(|span| is_triton_library(kernel.sources.path(span.file)))
        })
    };
    let in_library: f64 = ops.iter().filter(is_lone_library).map(total_of).sum();
    if in_library > 0.005 * all {
        kernel.facts.push(format!(
            "{} was recorded in Triton's own library, with no chain of calls. What no load is blamed for stays on the library's lines, as the kernel's own cost.",
            format::percent(in_library / all)
        ));
    }
}

/// A kernel with no matmul shows up to about this much tensor activity.
const IDLE_TENSOR: f64 = 0.02;

#[cfg(test)]
mod tests {
    use cyclelens_model::{SourceLoop, Span, Thresholds, attribute};

    use super::*;

    #[test]
    fn a_loop_gets_the_tensor_time_of_its_matmuls() {
        let mut kernel = Kernel { is_gpu: true, cycles: Some(1000.0), ..Kernel::default() };
        let file = kernel.sources.file_id("k.py");
        // Half of the samples and three quarters of the matmuls are in the loop.
        let ops = [(2, 30.0), (5, 10.0)].map(|(line, executions)| {
            let stack = kernel.sources.stack_id(&[Span::at_line(file, line)]);
            Op { executions, total: 8.0, ..Op::new(line, "HMMA.16816.F32 R4, R8, R12, R4", stack) }
        });
        fill(&mut kernel, ops.into(), Some(0.4));
        let body = SourceLoop { file, line: 1, body_line: None, extent: (1, 0)..(3, 0) };
        let report = attribute(&kernel, &[body], &Thresholds::DEFAULT);
        assert!(report.loops[0].derived);
        assert!((report.loops[0].utilization.mxu.unwrap() - 0.6).abs() < 1e-9);
    }
}
