//! Says how sure a prediction is: what it assumed, which of its ops are guesses, and its range.

use std::collections::BTreeMap;

use cyclelens_machine::Cycles;
use cyclelens_model::{
    Assumption, EarnedRange, Guess, GuessedAt, Kernel, Omission, OpAt, Unit, Violation,
    WithoutCompiler,
};
use cyclelens_timing::assumptions::{
    GuessesByKind, at_line, code_fits, unmeasured_transfers, weigh,
};
use cyclelens_timing::{network, physics};

use super::outcome::Outcome;
use super::range;
use crate::code::{Known, MOST_INSTRUCTIONS};
use crate::expand::is_unknown;
use crate::flow::Origin;
use crate::graph::{LATE_UNROLL, OpId};
use crate::play::{MOST_IN_ALL, Played, Player};
use crate::schedule::Cost;

/// With more of the cycles than this, two kinds of moves count as unchecked. Shuffles of sublanes follow
/// Mosaic's open passes, and today's compiler does one of them with a tenth of the instructions. Copies of
/// a load for several branches were only timed as a small part of their kernels.
const MOST_DOUBTFUL: f64 = 1.0 / 3.0;

/// The assumptions of the play go before any that `kernel` has.
pub(super) fn add(outcome: &Outcome, kernel: &mut Kernel) {
    let Player { machine, prices, limits, .. } = outcome.player;
    let cycles = outcome.played.slowest().cycles;
    let was_cut_short = outcome.played.runs.iter().any(|run| run.was_cut_short);
    let is_unscheduled = outcome.blocks().any(|(_, priced)| priced.is_lower_bound);
    let omissions = [
        was_cut_short.then_some(Omission::AfterScalarOps(limits.most)),
        prices.has_left_out().then_some(Omission::AfterInstructions(MOST_IN_ALL as u64)),
        is_unscheduled.then_some(Omission::Unscheduled(MOST_INSTRUCTIONS as u64)),
    ];
    let guesses = guesses(outcome, kernel);
    let uses_links = guesses.contains_key(&Guess::RemoteCopy);
    let mut first = Vec::from_iter(omissions.into_iter().flatten().map(Assumption::LowerBound));
    kernel.origin.is_partial = !first.is_empty();
    if !kernel.origin.is_partial {
        first.extend(violation(outcome, !guesses.is_empty()).map(Assumption::DefiesPhysics));
    }
    first.extend(weigh(guesses, cycles));
    first.extend(
        [unknown_ops(outcome, kernel), unchecked_ops(outcome, kernel)]
            .into_iter()
            .flatten()
            .map(Assumption::Predicted),
    );

    let all = &mut kernel.origin.assumptions;
    all.splice(0..0, first);
    let others = outcome.others.iter().filter(|other| differs(outcome.played, other));
    all.extend(others.map(|other| Assumption::Predicted(other_placement(outcome, other))));
    all.push(Assumption::Predicted(WithoutCompiler::MayNotCompile));
    all.extend(uses_links.then(|| network::assumption(machine)));
    all.extend(code_fits(prices.code_length(), machine));
    all.extend(unmeasured_transfers(machine));

    let factors = outcome.others.iter().map(|other| other.slowest().cycles / cycles.max(1.0));
    let extremes = [factors.clone().fold(1.0, f64::min), factors.fold(1.0, f64::max)];
    kernel.origin.earned_range = range::earned(machine, kernel)
        .map(|it| extremes.into_iter().fold(it, EarnedRange::covering));
}

/// Any core's guess counts, since it could make that core the slowest.
fn guesses(outcome: &Outcome, kernel: &mut Kernel) -> GuessesByKind {
    let mut kinds = GuessesByKind::new();
    for (&(origin, guess), at_most) in outcome.played.runs.iter().flat_map(|run| &run.guesses) {
        let place = match origin {
            Origin::Op(op) if matches!(guess, Guess::Unsupported | Guess::UnknownEffect) => {
                Some(GuessedAt::Mnemonic(outcome.graph.op(op).name.clone()))
            }
            _ => line_of(outcome, origin, kernel),
        };
        let (places, sum) = kinds.entry(guess).or_default();
        places.extend(place);
        *sum += at_most;
    }
    kinds
}

/// An op's part of the cycles is its own work, and the stalls that it causes.
fn cycles_by_op(outcome: &Outcome, counts: impl Fn(&Cost) -> bool) -> BTreeMap<OpId, f64> {
    let run = outcome.played.slowest();
    let mut by_op: BTreeMap<OpId, f64> = BTreeMap::new();
    for (index, priced) in outcome.blocks() {
        for cost in &priced.costs {
            let stalls = cost
                .stalls
                .iter()
                .map(|it| (it.cause.map_or(cost, |cause| &priced.costs[cause]), it.cycles));
            for (cause, cycles) in stalls.chain([(cost, cost.work)]).filter(|(it, _)| counts(it)) {
                *by_op.entry(cause.op).or_default() += cycles * run.taken[index] as f64;
            }
        }
    }
    by_op
}

fn unchecked_ops(outcome: &Outcome, kernel: &mut Kernel) -> Option<WithoutCompiler> {
    let run = outcome.played.slowest();
    let is_doubtful = |it: &Cost| match it.known {
        Known::Passes => it.is_relayout && it.unit != Unit::Xlu,
        Known::Timed => matches!(it.unit, Unit::Load | Unit::Store),
        Known::Schedule | Known::Guess => false,
    };
    let doubtful: f64 = cycles_by_op(outcome, is_doubtful).values().sum();
    let is_much = doubtful > MOST_DOUBTFUL * run.cycles;
    let by_op = cycles_by_op(outcome, |it| it.known == Known::Guess || is_much && is_doubtful(it));
    let mut by_line: BTreeMap<OpAt, f64> = BTreeMap::new();
    for (op, cycles) in by_op.into_iter().filter(|(_, cycles)| *cycles > 0.0) {
        *by_line.entry(op_at(outcome, op, kernel)).or_default() += cycles;
    }
    let mut ops = Vec::from_iter(by_line);
    ops.sort_by(|a, b| b.1.total_cmp(&a.1));
    let share = ops.iter().map(|(_, cycles)| cycles).sum::<f64>() / run.cycles;
    let ops = Vec::from_iter(ops.into_iter().map(|(op, _)| op));
    (!ops.is_empty()).then_some(WithoutCompiler::UncheckedOps { ops, share })
}

/// Besides ops that the dialect's table lacks, these are loops that were too large to unroll. Such a
/// loop has been priced as another loop than the compiler makes.
fn unknown_ops(outcome: &Outcome, kernel: &mut Kernel) -> Option<WithoutCompiler> {
    let program = outcome.player.program;
    let ran = program.loops.iter().filter(|each| outcome.taken_by_all(program.at(each.body)) > 0);
    let rolled = ran
        .filter_map(|each| each.op)
        .filter(|&op| outcome.graph.op(op).attribute(LATE_UNROLL).is_some());
    let priced = outcome.blocks().flat_map(|(_, priced)| &priced.costs).map(|cost| cost.op);
    let unlisted = priced.filter(|&op| is_unknown(&outcome.graph.op(op).name));
    let mut ops = Vec::from_iter(rolled.chain(unlisted).map(|op| op_at(outcome, op, kernel)));
    ops.sort();
    ops.dedup();
    (!ops.is_empty()).then_some(WithoutCompiler::UnknownOps(ops))
}

/// Where an operand lies is only worth a note if that changes the cycles or the bytes by 1%.
fn differs(shown: &Played, other: &Played) -> bool {
    let figures = |played: &Played| {
        let bytes = played.runs.iter().map(|run| run.moved.traffic.total().0 as f64);
        [played.slowest().cycles, bytes.sum()]
    };
    let mut pairs = figures(shown).into_iter().zip(figures(other));
    pairs.any(|(shown, other)| (shown - other).abs() > 0.01 * shown)
}

fn other_placement(outcome: &Outcome, other: &Played) -> WithoutCompiler {
    let (shown, otherwise) = (&outcome.played.in_vmem, Cycles(other.slowest().cycles));
    let mut differing = Vec::from_iter(shown.iter().chain(&other.in_vmem).copied());
    differing.retain(|operand| shown.contains(operand) != other.in_vmem.contains(operand));
    differing.sort_unstable();
    WithoutCompiler::OperandsMayBeInVmem {
        operands: differing
            .into_iter()
            .map(|operand| outcome.player.launch.name_of(operand))
            .collect(),
        are_shown_in_vmem: shown.len() > other.in_vmem.len(),
        otherwise,
    }
}

/// Checks the play against the count that was made from the jaxpr.
fn violation(outcome: &Outcome, has_guessed: bool) -> Option<Violation> {
    let Player { machine, launch, .. } = outcome.player;
    let moved = |operand: usize| {
        let is_in_hbm =
            launch.operands.get(operand)?.memory_space.as_deref().is_none_or(|it| it == "hbm");
        (is_in_hbm && !outcome.played.in_vmem.contains(&operand))
            .then(|| outcome.traffic_of(operand).total())
    };
    let cycles = Cycles(outcome.played.slowest().cycles);
    physics::check(machine, launch, &physics::Outcome { cycles, moved: &moved, has_guessed })
}

fn op_at(outcome: &Outcome, op: OpId, kernel: &mut Kernel) -> OpAt {
    OpAt { name: outcome.graph.op(op).name.clone(), at: line_of(outcome, Origin::Op(op), kernel) }
}

fn line_of(outcome: &Outcome, origin: Origin, kernel: &mut Kernel) -> Option<GuessedAt> {
    let own = match origin {
        Origin::Op(op) => {
            outcome.graph.spans(outcome.graph.op(op), &mut kernel.sources).first().copied()
        }
        Origin::Window(operand) => {
            outcome.player.launch.operands.get(operand).and_then(|it| it.block_spec)
        }
        Origin::Pipeline => None,
    };
    own.or(kernel.call.stack.first().copied()).map(|span| at_line(kernel, span.file, span.line))
}
