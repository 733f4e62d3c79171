//! Spreads the times measured inside a kernel over its instructions, by the schedule.

use std::collections::BTreeSet;
use std::ops::Range;

use cyclelens_machine::{Cycles, Dialect};
use cyclelens_model::{
    self as model, Amount, Assumption, Detail, Kernel, PerUnit, Scope, Stall, StallReason,
};

use super::inside::{Inside, Passes, Path};
use super::skeleton::Skeleton;
use crate::costs::Costs;
use crate::dataflow::Dataflow;
use crate::locate;
use crate::opcode::Class;
use crate::replay::{Branch, Run};

/// A path with a wait and no more vector work than this many bundles is nothing but the wait.
const ONLY_A_WAIT: f64 = 32.0;
/// A guess about less than this share of the schedule is not worth listing.
const NEGLIGIBLE: f64 = 0.02;

struct Spread<'a> {
    skeleton: &'a Skeleton,
    /// The bundles that leave an event whenever they run.
    traced: BTreeSet<usize>,
    has_lanes: bool,
    has_sync: bool,
    run: Run,
    /// Cycles beyond the schedule, each with its instruction.
    excess: Vec<(usize, StallReason, f64)>,
    guessed_guards: BTreeSet<usize>,
    has_guessed_trips: bool,
}

/// `kernel` has its time, its launch and the skeleton's sources.
pub(super) fn fill(kernel: &mut Kernel, skeleton: &Skeleton, inside: &Inside, has_sync: bool) {
    let (program, length) = (&skeleton.program, skeleton.length());
    let launches = inside.launches as f64;
    let cycles = kernel.total.map_or(0.0, Amount::count);
    // An op's own clock can differ from that of the events inside it.
    let scale = cycles * launches / inside.time.max(1.0);
    let markers = skeleton.markers.values().copied().filter(|_| inside.has_markers);
    let scopes = skeleton
        .scopes
        .values()
        .flatten()
        .map(|(first, _)| *first)
        .filter(|_| !inside.scopes.is_empty());
    let mut spread = Spread {
        skeleton,
        traced: markers.chain(scopes).collect(),
        has_lanes: inside.has_lanes,
        has_sync,
        run: Run { issued: vec![0; length], bundle_cycles: vec![0.0; length], ..Run::default() },
        excess: Vec::new(),
        guessed_guards: BTreeSet::new(),
        has_guessed_trips: false,
    };
    let mut paths: Vec<(&Path, &Passes)> = inside.paths.iter().collect();
    paths.sort_by_key(|(path, _)| **path);
    for (path, passes) in paths {
        spread.add(
            path,
            &Passes {
                count: passes.count,
                time: passes.time * scale,
                waited: passes.waited * scale,
            },
        );
    }
    spread.run.executed = program
        .instructions
        .iter()
        .map(|instruction| spread.run.issued[instruction.bundle])
        .collect();
    spread.run.bundle_cycles.iter_mut().for_each(|cycles| *cycles /= launches);

    let dialect = Dialect::of(skeleton.module.chip);
    let flow = Dataflow::of(program, dialect);
    let bookkeeping = kernel.launch_stack();
    let locations = &skeleton.module.locations;
    let stacks =
        locate::locate(program, &flow, locations, &|span| span, bookkeeping, &mut kernel.sources)
            .stacks;
    let runs = |bundle: usize| spread.run.issued[bundle] as f64 / launches;
    kernel.code.instructions = (program.instructions.iter().zip(&stacks))
        .map(|(instruction, &stack)| instruction.to_model(stack, runs(instruction.bundle)))
        .collect();
    let occupancy = skeleton.module.occupancy.as_ref();
    let slots = skeleton.module.chip.map_or(0, |chip| chip.delay_slots.value);
    let branches: Vec<Branch> =
        (program.instructions.iter().enumerate().filter(|(_, i)| i.class == Class::Branch))
            .map(|(instruction, i)| Branch {
                instruction,
                bundle: i.bundle,
                target: length,
                end: i.bundle + 1 + slots,
                leaves_loop: false,
                skips_only_work: None,
            })
            .collect();
    Costs {
        program,
        flow: &flow,
        dialect,
        stacks: &stacks,
        branches: &branches,
        occupancy,
        run: &spread.run,
    }
    .share(&mut kernel.code.instructions);
    for &(index, reason, cycles) in &spread.excess {
        let Some(waiter) = kernel.code.instructions.get_mut(index) else { continue };
        // Nothing says that this instruction's own line is to blame.
        if reason == StallReason::Unexplained {
            waiter.stack = bookkeeping;
        }
        waiter.stalls.push(Stall::new(reason, cycles / launches));
    }

    kernel.origin.detail = Detail::Lines;
    kernel.code.bundles = length as u32;
    kernel.code.capacity = occupancy.map(|table| table.capacity).unwrap_or_default();
    add_loops(kernel, skeleton, inside, &runs);
    let chip = skeleton.module.chip;
    kernel.runs.scopes = (inside.scopes.iter())
        .map(|(name, scope)| Scope {
            name: name.clone(),
            runs: Some(scope.runs as f64 / launches),
            time: kernel.time_of(scope.time * scale / launches),
            cycles: Some(Cycles((scope.time * scale / launches).round())),
            counters: scope.counters.summary(chip, kernel.clock, launches),
        })
        .collect();
    kernel
        .runs
        .scopes
        .sort_by_key(|scope| std::cmp::Reverse(scope.cycles.map(|cycles| cycles.0 as u64)));
    spread.explain(kernel, inside);
}

fn add_loops(
    kernel: &mut Kernel,
    skeleton: &Skeleton,
    inside: &Inside,
    runs: &dyn Fn(usize) -> f64,
) {
    for (index, entry) in skeleton.loops.iter().enumerate() {
        let own = skeleton.program.bundles[entry.bundles.start].start
            ..skeleton.program.bundles[entry.bundles.end - 1].end;
        let iterations = runs(entry.bundles.end - 1).round() as u64;
        let closing =
            own.clone().rfind(|&at| skeleton.program.instructions[at].class == Class::Branch);
        let span =
            closing.and_then(|at| kernel.frames(&kernel.code.instructions[at]).first()).copied();
        let is_outermost = skeleton.loops.iter().all(|other| {
            entry.bundles.start <= other.bundles.start && other.bundles.end <= entry.bundles.end
        });
        match span.filter(|span| Some(span) != kernel.call.stack.first()) {
            Some(span) => {
                let inside_loop = &kernel.code.instructions[own];
                let stalled: f64 = inside_loop.iter().map(model::Instruction::stalled).sum();
                let work: f64 = inside_loop.iter().map(|instruction| instruction.work).sum();
                kernel.code.loops.push(model::Loop {
                    span,
                    bundles: entry.bundles.start as u32..entry.bundles.end as u32,
                    iterations,
                    own_iterations: iterations,
                    cost: work + stalled,
                    stalled,
                    counters: inside.loop_counters.get(&index).and_then(|counted| {
                        counted.summary(skeleton.module.chip, kernel.clock, inside.launches as f64)
                    }),
                });
            }
            None if is_outermost && (entry.trips.is_some() || inside.paths.len() > 1) => {
                kernel.call.grid_steps =
                    Some(iterations.saturating_sub(if entry.has_stages { 2 } else { 0 }));
            }
            None => {}
        }
    }
}

impl Spread<'_> {
    fn add(&mut self, path: &Path, passes: &Passes) {
        let pieces = match self.skeleton.loop_around(path.from, path.to) {
            Some(around) if path.to <= path.from => {
                vec![path.from..around.bundles.end, around.bundles.start..path.to]
            }
            _ => std::iter::once(path.from..path.to).collect(),
        };
        let runs: Vec<(usize, f64)> = pieces
            .into_iter()
            .flat_map(|piece| self.runs_in(piece, path))
            .filter(|(_, runs)| *runs > 0.0)
            .collect();
        let program = &self.skeleton.program;
        let with = |test: fn(Class) -> bool| {
            runs.iter().filter_map(move |&(bundle, runs)| {
                Some((
                    program.bundles[bundle]
                        .clone()
                        .find(|&i| test(program.instructions[i].class))?,
                    runs,
                ))
            })
        };
        let waits: Vec<(usize, f64)> = with(|class| class == Class::DmaWait).collect();
        let scheduled = passes.count as f64 * runs.iter().map(|(_, runs)| runs).sum::<f64>();
        let is_only_a_wait =
            with(Class::handles_data).map(|(_, runs)| runs).sum::<f64>() <= ONLY_A_WAIT;
        let (excess, reason) = match (passes.time - scheduled).max(0.0) {
            _ if waits.is_empty() => (0.0, StallReason::DmaWait),
            _ if self.has_sync => (passes.waited, StallReason::DmaWait),
            beyond if is_only_a_wait => (beyond, StallReason::DmaWait),
            beyond => (beyond, StallReason::Unexplained),
        };
        let all_waits: f64 = waits.iter().map(|(_, runs)| runs).sum();
        let last_work =
            program.instructions.iter().rposition(|instruction| instruction.class.handles_data());
        for (wait, runs) in waits.into_iter().filter(|_| excess > 0.0) {
            let bundle = program.instructions[wait].bundle;
            let is_last = reason == StallReason::DmaWait
                && is_only_a_wait
                && Some(wait) > last_work
                && self.skeleton.loop_around(bundle, bundle).is_none();
            self.excess.push((
                wait,
                if is_last { StallReason::DmaDrain } else { reason },
                excess * runs / all_waits,
            ));
        }
        for (bundle, runs) in runs {
            let issued = passes.count as f64 * runs;
            self.run.issued[bundle] = self.run.issued[bundle].saturating_add(issued.round() as u64);
            self.run.bundle_cycles[bundle] += (passes.time - excess) * issued / scheduled;
        }
    }

    /// How often each bundle of `piece` runs in one pass along `path`.
    fn runs_in(&mut self, piece: Range<usize>, path: &Path) -> Vec<(usize, f64)> {
        let mut runs = vec![1.0; piece.len()];
        let mut multiply = |range: &Range<usize>, factor: f64| {
            runs[range.start - piece.start..range.end - piece.start]
                .iter_mut()
                .for_each(|runs| *runs *= factor);
        };
        // The event at the path's start shows that whatever holds it is running.
        let is_passed = |range: &Range<usize>| {
            piece.start <= range.start
                && range.end <= piece.end
                && (path.from == 0 || !range.contains(&path.from))
        };
        let is_traced = |range: &Range<usize>| {
            self.has_lanes || self.traced.range(range.clone()).next().is_some()
        };
        let mut stages = Vec::new();
        for entry in self.skeleton.loops.iter().filter(|entry| is_passed(&entry.bundles)) {
            let trips = entry.trips.unwrap_or(1) as f64;
            multiply(&entry.bundles, if is_traced(&entry.bundles) { 0.0 } else { trips });
            self.has_guessed_trips |= entry.trips.is_none() && !is_traced(&entry.bundles);
            let inner = self.skeleton.guards.iter().filter(|guard| {
                entry.bundles.start <= guard.start && guard.end <= entry.bundles.end
            });
            stages.extend(
                inner
                    .max_by_key(|guard| guard.len())
                    .filter(|_| entry.has_stages && trips > 2.0)
                    .map(|guard| (guard, (trips - 2.0) / trips)),
            );
        }
        let passed: Vec<_> =
            self.skeleton.guards.iter().enumerate().filter(|(_, guard)| is_passed(guard)).collect();
        for &(index, guard) in &passed {
            let stage = stages.iter().find(|(stage, _)| *stage == guard).map(|(_, share)| *share);
            // A body that is most of its path shows in the path's time, unless a wait hides that.
            let has_wait = || {
                self.skeleton.program.bundles[piece.clone()]
                    .iter()
                    .flat_map(Clone::clone)
                    .any(|i| self.skeleton.program.instructions[i].class == Class::DmaWait)
            };
            let is_plain = 4 * guard.len() > 3 * piece.len() && (path.is_short || !has_wait());
            match stage {
                _ if is_traced(guard) || (is_plain && path.is_short) => multiply(guard, 0.0),
                Some(share) => multiply(guard, share),
                None if is_plain => {}
                None => drop(self.guessed_guards.insert(index)),
            }
        }
        piece.zip(runs).collect()
    }

    fn explain(&self, kernel: &mut Kernel, inside: &Inside) {
        let measured = match (inside.has_lanes, inside.has_markers || !inside.scopes.is_empty()) {
            (true, _) => {
                "Instructions are timed by the profiler, which interpolates between its trace points."
            }
            (_, true) => {
                "The kernel, its regions and its scopes are measured. Lines within them are apportioned by the schedule."
            }
            _ if self.has_sync => {
                "The kernel's time and its waits are measured. The rest is apportioned to lines by the schedule."
            }
            _ => {
                "Only the kernel's time is measured. Lines have their scheduled cycles, and what is left stands on the launch. Region or sync tracing would place it."
            }
        };
        kernel.origin.method = Some(measured.to_owned());
        let guards = self.guessed_guards.iter().map(|&index| &self.skeleton.guards[index]);
        let guessed: usize = guards.map(Range::len).sum();
        let has_guessed_guards = guessed as f64 > NEGLIGIBLE * self.skeleton.length() as f64;
        let guesses = [
            has_guessed_guards.then_some(Assumption::TraceHidesBranches),
            self.has_guessed_trips.then_some(Assumption::TraceHidesLoopLengths),
        ];
        for guess in guesses.into_iter().flatten() {
            kernel.origin.assumptions.push(guess);
            kernel.code.capacity = PerUnit::default();
        }
    }
}
