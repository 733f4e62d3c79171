//! Shares the cycles of each bundle among instructions.
//!
//! A cycle in which some unit works is split by each instruction's load on its unit's capacity, so
//! it goes to whatever fills the machine. A cycle in which none works is a stall, with a cause.

use cyclelens_machine::Dialect;
use cyclelens_model::{self as model, PerUnit, StackId, Stall, StallReason, Unit};
use cyclelens_timing::sharing::{CONSUMER_DEPTH, MINOR_LOAD};

use crate::bundles::{MAX_LANES, Program};
use crate::dataflow::Dataflow;
use crate::occupancy::Occupancy;
use crate::opcode::Class;
use crate::replay::{Branch, Run};

/// How many instructions after an idle bundle are searched for the one that ends the wait.
const LONGEST_WAIT: usize = 512;
/// An input that is more instructions back than this is not what holds an instruction up.
const RECENT: usize = 16;

pub(crate) struct Costs<'a> {
    pub(crate) program: &'a Program,
    pub(crate) flow: &'a Dataflow,
    pub(crate) dialect: &'a Dialect,
    pub(crate) stacks: &'a [Option<StackId>],
    pub(crate) branches: &'a [Branch],
    /// Without it, units are held for one cycle and count as having one slot each.
    pub(crate) occupancy: Option<&'a Occupancy>,
    /// The run of the slowest core.
    pub(crate) run: &'a Run,
}

/// An instruction's hold on a unit in one bundle.
#[derive(Clone, Copy)]
struct Claim {
    instruction: usize,
    /// The part of the unit's capacity that it takes.
    load: f64,
    /// The unit whose utilization counts it.
    occupies: Option<Unit>,
    /// In what part of the bundle's runs its guard was true.
    active: f64,
}

/// Why no unit works in a bundle. The instructions are given by their indices.
struct Idleness {
    waiter: usize,
    reason: StallReason,
    cause: Option<usize>,
}

/// The latest instructions to enter each of the units that stay busy for several cycles.
#[derive(Default)]
struct Holders {
    matmuls: [Option<usize>; MAX_LANES],
    pushes: [Option<usize>; MAX_LANES],
    xlus: [Option<usize>; MAX_LANES],
    eup: [Option<usize>; MAX_LANES],
}

impl Costs<'_> {
    /// Fills in `instructions`, which parallel the program's and have their executions. Returns
    /// the stalled cycles of each bundle.
    pub(crate) fn share(&self, instructions: &mut [model::Instruction]) -> Vec<f64> {
        let mut stalled = vec![0.0; self.program.bundles.len()];
        let mut holders = Holders::default();
        let mut claims = Vec::new();
        for (bundle, stalled) in stalled.iter_mut().enumerate() {
            self.claims(bundle, &mut holders, &mut claims);
            for claim in &claims {
                let instruction = &mut instructions[claim.instruction];
                if let Some(unit) = claim.occupies {
                    instruction.busy[unit] += instruction.executions;
                }
            }
            let cycles = self.run.bundle_cycles[bundle];
            if cycles <= 0.0 {
                continue;
            }
            *stalled = if claims.is_empty() {
                self.blame(bundle, cycles, instructions);
                cycles
            } else {
                split(cycles, &mut claims, instructions)
            };
        }
        stalled
    }

    fn claims(&self, bundle: usize, holders: &mut Holders, claims: &mut Vec<Claim>) {
        claims.clear();
        let mut claim = |instruction: usize, load: f64, occupies: Option<Unit>| {
            let issued = self.run.issued[self.program.instructions[instruction].bundle];
            let active = self.run.executed[instruction] as f64 / issued.max(1) as f64;
            claims.push(Claim { instruction, load, occupies, active });
        };
        let one_of =
            |unit: Unit| 1.0 / self.occupancy.map_or(1.0, |table| table.capacity[unit].max(1.0));
        for index in self.program.bundles[bundle].clone() {
            let instruction = &self.program.instructions[index];
            let lanes = match instruction.class {
                Class::Pseudo => continue,
                Class::Matmul => Some(&mut holders.matmuls),
                Class::MatPush => Some(&mut holders.pushes),
                Class::XluPush => Some(&mut holders.xlus),
                Class::EupPush => Some(&mut holders.eup),
                _ => None,
            };
            if let Some(lanes) = lanes {
                lanes[instruction.lane()] = Some(index);
            }
            match instruction.class.slot() {
                Some(unit) => claim(index, one_of(unit), Some(unit)),
                None => claim(index, MINOR_LOAD, None),
            }
        }
        let Some(table) = self.occupancy else { return };
        for (unit, mut lanes) in
            [(Unit::Mxu, holders.matmuls), (Unit::Xlu, holders.xlus), (Unit::Eup, holders.eup)]
        {
            let busy = table.busy(unit, bundle);
            if busy > 0 {
                lanes.sort_unstable_by(|a, b| b.cmp(a));
                lanes.iter().flatten().take(busy).for_each(|&i| claim(i, one_of(unit), Some(unit)));
            }
        }
        // Only some versions of libtpu have a column for weight pushes, so a push is taken to hold its
        // MXU until the next push or matmul there, for as long as any push can.
        for (push, matmul) in holders.pushes.iter().zip(holders.matmuls) {
            let Some(push) = push.filter(|&push| Some(push) > matmul) else { continue };
            if bundle - self.program.instructions[push].bundle < self.dialect.longest_push.value {
                claim(push, one_of(Unit::Mxu), None);
            }
        }
    }

    /// Records an idle bundle as a stall of the instruction that waits.
    fn blame(&self, bundle: usize, cycles: f64, instructions: &mut [model::Instruction]) {
        let Idleness { waiter, reason, cause } = self.explain(bundle);
        if let Some(waiter) = instructions.get_mut(waiter) {
            add_stall(waiter, reason, cause, cycles);
        }
    }

    fn explain(&self, bundle: usize) -> Idleness {
        let all = &self.program.instructions;
        let before = self.branches.partition_point(|branch| branch.bundle < bundle);
        if let Some(branch) = self.branches[..before].last().filter(|branch| bundle < branch.end) {
            return Idleness {
                waiter: branch.instruction,
                reason: StallReason::BranchDelay,
                cause: None,
            };
        }
        // Scalar code that fills part of a wait does not end it, but a branch does.
        let rest = self.program.bundles[bundle].end;
        let horizon = self.branches.get(before).map_or(all.len(), |branch| branch.instruction + 1);
        let next_vector =
            (rest..horizon.min(rest + LONGEST_WAIT)).find(|&i| all[i].class.is_vector());
        let ending =
            next_vector.map_or(0..0, |first| self.program.bundles[all[first].bundle].clone());
        let pops = ending.filter_map(|pop| Some((all[pop].class.awaited_result()?, pop)));
        if let Some((reason, pop)) = pops.min() {
            return Idleness {
                waiter: self.needs_result_of(pop),
                reason,
                cause: Some(self.push_of(pop)),
            };
        }
        let Some(next) = (rest..all.len()).find(|&i| all[i].class != Class::Pseudo) else {
            return Idleness {
                waiter: all.len().saturating_sub(1),
                reason: StallReason::Dependency,
                cause: None,
            };
        };
        let latest_input = |waiter: usize| {
            let producers = self.flow.producers(waiter).iter().copied();
            (producers.filter(|&producer| producer < rest).max(), waiter)
        };
        let waiting = next..self.program.bundles[all[next].bundle].end;
        let (cause, waiter) = waiting.map(latest_input).max().unwrap_or((None, next));
        let is_recent = |&cause: &usize| rest - cause <= RECENT;
        Idleness { waiter, reason: StallReason::Dependency, cause: cause.filter(is_recent) }
    }

    /// Returns the instruction whose result `pop` takes. The data flow can only guess an MXU pop's
    /// matmul, so a guess on another line loses to the pop itself, which has the right line.
    fn push_of(&self, pop: usize) -> usize {
        let pushes = self.flow.producers(pop).iter().copied();
        let mut pushes = pushes.filter(|&push| self.program.instructions[push].class.is_vector());
        pushes.find(|&push| self.stacks[push] == self.stacks[pop]).unwrap_or(pop)
    }

    /// The first instruction from another expression that uses what `pop` gives.
    fn needs_result_of(&self, pop: usize) -> usize {
        let mut at = pop;
        for _ in 0..CONSUMER_DEPTH {
            let consumers = self.flow.consumers(at);
            if let Some(&other) = consumers.iter().find(|&&c| self.stacks[c] != self.stacks[pop]) {
                return if self.stacks[other].is_some() { other } else { pop };
            }
            let Some(&next) = consumers.first() else { break };
            at = next;
        }
        pop
    }
}

/// Splits a bundle's cycles among its claims, and returns those in which none was active.
///
/// Guards are assumed to nest: whenever a claim is active, so are all that are active more often.
fn split(cycles: f64, claims: &mut [Claim], instructions: &mut [model::Instruction]) -> f64 {
    claims.sort_by(|a, b| a.active.total_cmp(&b.active));
    let mut covered = 0.0;
    for first in 0..claims.len() {
        let (active, part) = (&claims[first..], cycles * (claims[first].active - covered));
        if part <= 0.0 {
            continue;
        }
        covered = claims[first].active;
        let total: f64 = active.iter().map(|claim| claim.load).sum();
        for claim in active {
            instructions[claim.instruction].work += part * claim.load / total;
        }
        charge_spills(part, active, instructions);
    }
    let idle = cycles * (1.0 - covered);
    if idle > 0.0 {
        for claim in &*claims {
            let instruction = &mut instructions[claim.instruction];
            add_stall(instruction, StallReason::PredicatedOff, None, idle / claims.len() as f64);
        }
    }
    idle
}

/// Spills are the limit where they help to fill the load or store slots, and no compute unit is full.
fn charge_spills(cycles: f64, claims: &[Claim], instructions: &mut [model::Instruction]) {
    let mut load = PerUnit::default();
    claims
        .iter()
        .for_each(|claim| claim.occupies.into_iter().for_each(|unit| load[unit] += claim.load));
    let is_full = |unit: Unit| load[unit] > 0.99;
    if Unit::ALL.into_iter().any(|unit| unit.computes() && is_full(unit)) {
        return;
    }
    let filling = || {
        claims.iter().filter(|claim| {
            claim.occupies.is_some_and(|unit| unit != Unit::Scalar && is_full(unit))
        })
    };
    let slots = filling().count() as f64;
    for claim in filling() {
        let instruction = &mut instructions[claim.instruction];
        if let (true, Some(particulars)) = (instruction.is_spill, instruction.on_tpu_mut()) {
            particulars.spill_bound += cycles / slots;
        }
    }
}

fn add_stall(
    waiter: &mut model::Instruction,
    reason: StallReason,
    cause: Option<usize>,
    cycles: f64,
) {
    match waiter.stalls.iter_mut().find(|stall| (stall.reason, stall.cause) == (reason, cause)) {
        Some(stall) => stall.cost += cycles,
        None => waiter.stalls.push(Stall { cause, ..Stall::new(reason, cycles) }),
    }
}
