//! Gives a kernel its instructions, its loops, and the slices of time that pictures are drawn from.
//!
//! An instruction here stands for all those of one op on one unit, and a bundle for a stretch of a
//! block's schedule. They are in the order of the program. A wait has an empty bundle of its own.

use cyclelens_model::{
    Elapsed, Hold, Instruction, Kernel, Loop, OnTpu, Particulars, PerUnit, StackId, Stall, Unit,
};
use cyclelens_timing::{Wait, Waits, add_waits};
use rustc_hash::FxHashMap;

use super::outcome::Outcome;
use crate::flow::{Action, Origin};
use crate::schedule::{Cost, Priced};

/// For each action that can wait, by its index, the index of the instruction that stands for that.
pub(super) type Waiters = FxHashMap<usize, usize>;

struct Writer<'a> {
    outcome: &'a Outcome<'a>,
    kernel: &'a mut Kernel,
    elapsed: Elapsed,
    /// The stack of the launching line, which gets all that has no line of its own.
    bookkeeping: Option<StackId>,
    /// The kernel's id for each stack of the graph.
    stacks: FxHashMap<u32, Option<StackId>>,
}

pub(super) fn add(outcome: &Outcome, kernel: &mut Kernel) -> Waiters {
    let (program, run) = (outcome.player.program, outcome.played.slowest());
    let bookkeeping = kernel.launch_stack();
    let mut writer = Writer {
        outcome,
        kernel,
        elapsed: Elapsed::default(),
        bookkeeping,
        stacks: FxHashMap::default(),
    };
    let mut waiters: Waiters = run.moved.waits.keys().map(|wait| (wait.instruction, 0)).collect();
    // The first bundle of each action, and the end of the last one's.
    let mut bundles = Vec::new();
    for (index, action) in program.actions.iter().enumerate() {
        bundles.push(writer.next_bundle());
        if let Some(waiter) = waiters.get_mut(&index) {
            *waiter = writer.add_waiter(index);
        }
        match action {
            _ if outcome.taken_by_all(index) == 0 => {}
            Action::Run(block) => writer.add_block(index, outcome.player.prices.of(*block)),
            Action::Bookkeeping => writer.add_bookkeeping(index),
            _ => {}
        }
    }
    bundles.push(writer.next_bundle());

    let renumbered = |(wait, &cycles): (&Wait, &f64)| {
        (Wait { instruction: waiters[&wait.instruction], ..*wait }, cycles)
    };
    let waits: Waits =
        run.moved.waits.iter().map(renumbered).filter(|(_, cycles)| *cycles > 0.0).collect();
    add_waits(writer.kernel, outcome.player.launch, &waits, bookkeeping);
    writer.elapsed.waits = waits.iter().map(|(wait, &cycles)| (wait.instruction, cycles)).collect();
    writer.add_loops(&bundles);
    writer.kernel.code.bundles = writer.next_bundle();
    writer.kernel.code.elapsed = Some(writer.elapsed);
    waiters
}

impl Writer<'_> {
    fn add_block(&mut self, index: usize, priced: &Priced) {
        let (runs, mean_runs) = self.runs_of(index);
        let (first, first_bundle) = (self.kernel.code.instructions.len(), self.next_bundle());
        let mut hidden = self.outcome.played.slowest().hidden[index];
        let [of_early, of_late] = exposed_shares(priced, hidden / runs.max(1.0));
        let ends = Vec::from_iter(priced.timeline.iter().scan(0.0, |end, stretch| {
            *end += stretch.cycles;
            Some(*end)
        }));
        let mut order = Vec::from_iter(0..priced.costs.len());
        order.sort_by(|&a, &b| priced.costs[a].start.total_cmp(&priced.costs[b].start));
        let mut numbers = vec![0; order.len()];
        order.iter().enumerate().for_each(|(position, &cost)| numbers[cost] = first + position);
        for cost in order.iter().map(|&cost| &priced.costs[cost]) {
            let runs = runs * if is_early(cost, priced) { of_early } else { of_late };
            let stretch =
                ends.partition_point(|&end| end <= cost.start).min(ends.len().saturating_sub(1));
            let stalls = cost.stalls.iter().filter(|_| runs > 0.0).map(|stall| Stall {
                cause: stall.cause.map(|cause| numbers[cause]),
                ..Stall::new(stall.reason, stall.cycles * runs)
            });
            let instruction = Instruction {
                bundle: first_bundle + stretch as u32,
                unit: Some(cost.unit),
                executions: cost.instructions as f64 * mean_runs,
                work: cost.work * runs,
                stalls: stalls.collect(),
                busy: only(cost.unit, cost.busy * mean_runs),
                particulars: Particulars::Tpu(particulars(cost, runs, mean_runs)),
                ..Instruction::default()
            };
            self.push(Origin::Op(cost.op), instruction);
        }

        // A unit is shown as held by the op that has most of a stretch, or else by its own latest.
        let mut latest = [None; Unit::ALL.len()];
        let mut begun = order.iter().copied().peekable();
        for (stretch, &end) in priced.timeline.iter().zip(&ends) {
            let begins =
                std::iter::from_fn(|| begun.next_if(|&cost| priced.costs[cost].start < end));
            for cost in begins.chain([stretch.cost]).filter(|&cost| cost < numbers.len()) {
                latest[priced.costs[cost].unit as usize] = Some(numbers[cost]);
            }
            let bundle = self.next_bundle();
            let holds =
                Unit::ALL.into_iter().filter(|&unit| stretch.busy[unit] > 0.0).filter_map(|unit| {
                    Some(Hold {
                        instruction: latest[unit as usize]?,
                        unit,
                        bundle,
                        busy: stretch.busy[unit] * mean_runs,
                    })
                });
            self.elapsed.holds.extend(holds);
            let exposed = (stretch.cycles * runs - hidden).max(0.0);
            hidden -= stretch.cycles * runs - exposed;
            self.elapsed.bundles.push(exposed);
        }
        if priced.timeline.is_empty() {
            self.elapsed.bundles.push(priced.cycles * runs - hidden);
        }
    }

    fn add_bookkeeping(&mut self, index: usize) {
        let ((runs, mean_runs), cycles) = (self.runs_of(index), self.outcome.played.bookkeeping);
        let work = cycles * runs - self.outcome.played.slowest().hidden[index];
        let (unit, bundle, busy) = (Unit::Scalar, self.next_bundle(), cycles * mean_runs);
        let instruction = Instruction {
            bundle,
            unit: Some(unit),
            executions: mean_runs,
            work,
            busy: only(unit, busy),
            ..Instruction::default()
        };
        let instruction = self.push(Origin::Pipeline, instruction);
        self.elapsed.holds.push(Hold { instruction, unit, bundle, busy });
        self.elapsed.bundles.push(work);
    }

    fn add_waiter(&mut self, index: usize) -> usize {
        let (bundle, executions) = (self.next_bundle(), self.runs_of(index).1);
        self.elapsed.bundles.push(0.0);
        let origin = self.outcome.player.program.origins[index];
        self.push(origin, Instruction { bundle, executions, ..Instruction::default() })
    }

    /// Lists the loops that stand on a line of the user's. `bundles` has each action's first.
    fn add_loops(&mut self, bundles: &[u32]) {
        let program = self.outcome.player.program;
        self.kernel.code.knows_loops = true;
        for each in &program.loops {
            let stack = each.op.and_then(|op| self.stack_of(Origin::Op(op)));
            let actions = program.extent(each);
            let bundles = bundles[actions.start]..bundles[actions.end];
            let Some(stack) = stack.filter(|_| stack != self.bookkeeping) else { continue };
            let instructions = &self.kernel.code.instructions;
            let at = |bundle: u32| instructions.partition_point(|it| it.bundle < bundle);
            let inside = &instructions[at(bundles.start)..at(bundles.end)];
            let stalled = inside.iter().fold(0.0, |sum, it| sum + it.stalled());
            self.kernel.code.loops.push(Loop {
                span: self.kernel.sources.stack(stack)[0],
                iterations: self.outcome.taken_by_all(program.at(each.body)),
                own_iterations: self.outcome.played.slowest().taken[program.at(each.body)],
                cost: inside.iter().fold(stalled, |sum, it| sum + it.work),
                stalled,
                bundles,
                counters: None,
            });
        }
    }

    fn push(&mut self, origin: Origin, instruction: Instruction) -> usize {
        let text = match origin {
            Origin::Op(op) => &self.outcome.graph.op(op).name,
            Origin::Window(_) | Origin::Pipeline => "pipeline",
        };
        let (number, stack) = (self.kernel.code.instructions.len(), self.stack_of(origin));
        self.kernel.code.instructions.push(Instruction {
            id: number as u32,
            text: text.into(),
            stack,
            ..instruction
        });
        number
    }

    fn stack_of(&mut self, origin: Origin) -> Option<StackId> {
        let (graph, sources) = (self.outcome.graph, &mut self.kernel.sources);
        let Origin::Op(op) = origin else { return self.bookkeeping };
        let intern = || {
            let spans = graph.spans(graph.op(op), sources);
            sources.stack_id(&spans)
        };
        graph
            .op(op)
            .stack
            .and_then(|stack| *self.stacks.entry(stack).or_insert_with(intern))
            .or(self.bookkeeping)
    }

    /// Returns how often an action was taken on the slowest core, and on the average one.
    fn runs_of(&self, index: usize) -> (f64, f64) {
        let played = self.outcome.played;
        (
            played.slowest().taken[index] as f64,
            self.outcome.taken_by_all(index) as f64 / played.runs.len() as f64,
        )
    }

    fn next_bundle(&self) -> u32 {
        self.elapsed.bundles.len() as u32
    }
}

/// Whether a cost begins before its block's first vector instruction.
fn is_early(cost: &Cost, priced: &Priced) -> bool {
    priced.lead.is_none_or(|lead| cost.start < lead)
}

/// Returns what share of the early costs, and of the others, is left of a run that has these cycles
/// `hidden`. The others lose some only where a vector instruction's own wait for a scalar is hidden.
fn exposed_shares(priced: &Priced, mut hidden: f64) -> [f64; 2] {
    [true, false].map(|early| {
        let costs = priced.costs.iter().filter(|cost| is_early(cost, priced) == early);
        let stalled = |cost: &Cost| cost.stalls.iter().map(|stall| stall.cycles).sum::<f64>();
        let all: f64 = costs.map(|cost| cost.work + stalled(cost)).sum();
        let own = hidden.min(all);
        hidden -= own;
        if own > 0.0 { 1.0 - own / all } else { 1.0 }
    })
}

fn particulars(cost: &Cost, runs: f64, mean_runs: f64) -> OnTpu {
    OnTpu {
        mxu_useful: cost.matmul.map(|matmul| matmul.useful * mean_runs),
        matmul: cost.matmul.map(|matmul| matmul.form).unwrap_or_default(),
        is_relayout: cost.is_relayout,
        spill_bound: cost.spill_bound * runs,
    }
}

fn only(unit: Unit, amount: f64) -> PerUnit {
    let mut all = PerUnit::default();
    all[unit] = amount;
    all
}
