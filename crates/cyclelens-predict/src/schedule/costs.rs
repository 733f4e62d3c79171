//! Shares a block's cycles among its ops, by the rule that a compiled schedule's cycles are shared by.
//!
//! A cycle in which some unit works is split by each instruction's load on its unit's capacity. A
//! cycle in which none works is a stall of the instruction that ends it, and has a cause.

use cyclelens_machine::Machine;
use cyclelens_model::{PerUnit, StallReason, Unit};
use cyclelens_timing::sharing::MINOR_LOAD;
use rustc_hash::FxHashMap;

use super::ledger::Ledger;
use super::priced::{Cost, Priced, Stretch};
use super::registers::Packed;
use super::run_ahead;
use super::stalls::blame;
use super::task::{NONE, Slot, capacity};
use super::tasks::Tasks;
use crate::code::{Code, Kind};

const MOST_STRETCHES: usize = 64;

/// An instruction's hold on a unit.
#[derive(Clone, Copy)]
struct Claim {
    cost: u32,
    start: u32,
    hold: u16,
    /// The part of the unit's capacity that it takes.
    load: f32,
    /// It counts towards the unit's utilization.
    occupies: bool,
    is_spill: bool,
}

pub(super) fn share(code: &Code, tasks: &Tasks, packed: &Packed, machine: &Machine) -> Priced {
    let mut ledger = Ledger::new(code);
    let (claims, cost_of) = claims(tasks, packed, &capacity(machine), &mut ledger);
    let branch = tasks.all.iter().rposition(|task| matches!(task.kind, Kind::Branch { .. }));
    let ends = claims.iter().map(|claim| (claim.start + u32::from(claim.hold)) as usize);
    let ends =
        ends.chain(branch.map(|at| packed.times[at] as usize + 1 + machine.delay_slots.value));
    let length = ends.max().unwrap_or(0);

    let mut loads = vec![0.0_f64; length];
    let mut is_filled = vec![false; length];
    for claim in &claims {
        loads[claim.cycles()].iter_mut().for_each(|load| *load += f64::from(claim.load));
        is_filled[claim.start as usize] |= claim.hold > 0;
    }
    for claim in &claims {
        let cost = &mut ledger.costs[claim.cost as usize];
        cost.instructions += 1;
        cost.spills += u64::from(claim.is_spill);
        cost.work +=
            loads[claim.cycles()].iter().map(|all| f64::from(claim.load) / all).sum::<f64>();
        cost.busy += if claim.occupies { claim.hold.into() } else { 0.0 };
    }
    charge_spills(&claims, length, &mut ledger.costs);
    blame(tasks, packed, &loads, &cost_of, branch, &mut ledger);
    let mut timeline = timeline(&claims, &ledger.costs, length);
    let mut cycles = length as f64;
    let skipping = branch.filter(|&branch| tasks.all[branch].kind == Kind::Branch { skips: true });
    if let (Some(branch), Some(last)) = (skipping, timeline.last_mut()) {
        let extra = machine.core.overhead.condition.value;
        ledger.stall(cost_of[branch], StallReason::BranchDelay, None, extra);
        last.cycles += extra;
        cycles += extra;
    }
    let issued = (tasks.all.iter().zip(&packed.times))
        .filter(|(task, _)| matches!(task.kind, Kind::DmaStart | Kind::Signal))
        .map(|(task, time)| {
            (
                code.instructions[task.instruction as usize].op,
                f64::from(time + u32::from(task.hold)),
            )
        });
    let (lead, tail) = run_ahead::lead_and_tail(tasks, packed, machine);
    Priced {
        cycles,
        lead,
        tail,
        costs: ledger.costs,
        issued: issued.collect(),
        code_length: is_filled.iter().filter(|is_filled| **is_filled).count(),
        timeline,
        ..Priced::default()
    }
}

impl Claim {
    fn cycles(&self) -> std::ops::Range<usize> {
        self.start as usize..self.start as usize + self.hold as usize
    }
}

/// Lists the claims in the order of their times, and the cost that each task belongs to.
fn claims(
    tasks: &Tasks,
    packed: &Packed,
    capacity: &PerUnit,
    ledger: &mut Ledger,
) -> (Vec<Claim>, Vec<u32>) {
    let own = (packed.times.iter().zip(0..)).map(|(&time, task)| (time, task, None));
    let spills = packed.spills.iter().map(|spill| (spill.time, spill.value, Some(spill.slot)));
    let mut all: Vec<(u32, u32, Option<Slot>)> = own.chain(spills).collect();
    all.sort_by_key(|&(time, ..)| time);
    let mut cost_of = vec![NONE; tasks.len()];
    let claim = |(start, index, spill): (u32, u32, Option<Slot>)| {
        let task = &tasks.all[index as usize];
        let (unit, kind, hold) = match spill {
            Some(Slot::Load) => (Unit::Load, Kind::Load, 1),
            Some(_) => (Unit::Store, Kind::Store, 1),
            None => (task.unit?, task.kind, task.hold),
        };
        let instruction = &ledger.code.instructions[task.instruction as usize];
        let cost = ledger.entry(instruction, unit, start.into()) as u32;
        if spill.is_none() {
            cost_of[index as usize] = cost;
        }
        let load = if kind == Kind::Pop { MINOR_LOAD } else { 1.0 / capacity[unit] } as f32;
        let occupies = !matches!(kind, Kind::Pop | Kind::Weights { .. });
        (hold > 0).then_some(Claim { cost, start, hold, load, occupies, is_spill: spill.is_some() })
    };
    (all.into_iter().filter_map(claim).collect(), cost_of)
}

/// Spills are the limit where they help to fill the load or store slots, and no compute unit is full.
fn charge_spills(claims: &[Claim], length: usize, costs: &mut [Cost]) {
    if !claims.iter().any(|claim| claim.is_spill) {
        return;
    }
    let mut loads = vec![[0.0_f32; Unit::ALL.len()]; length];
    for claim in claims.iter().filter(|claim| claim.occupies) {
        let unit = costs[claim.cost as usize].unit as usize;
        loads[claim.cycles()].iter_mut().for_each(|load| load[unit] += claim.load);
    }
    for claim in claims.iter().filter(|claim| claim.is_spill) {
        let is_full = |unit: Unit| loads[claim.start as usize][unit as usize] > 0.99;
        let cost = &mut costs[claim.cost as usize];
        if is_full(cost.unit) && !Unit::ALL.into_iter().any(|it| it.computes() && is_full(it)) {
            let full = [Unit::Load, Unit::Store].into_iter().filter(|&unit| is_full(unit)).count();
            cost.spill_bound += f64::from(claim.load) / full as f64;
        }
    }
}

fn timeline(claims: &[Claim], costs: &[Cost], length: usize) -> Vec<Stretch> {
    let width = length.div_ceil(MOST_STRETCHES).max(1);
    let stretch = |start: usize| Stretch {
        cycles: width.min(length - start) as f64,
        busy: PerUnit::default(),
        cost: 0,
    };
    let mut timeline: Vec<Stretch> = (0..length).step_by(width).map(stretch).collect();
    for claim in claims.iter().filter(|claim| claim.occupies) {
        let unit = costs[claim.cost as usize].unit;
        claim.cycles().for_each(|cycle| timeline[cycle / width].busy[unit] += 1.0);
    }
    let (mut claims, mut heaviest) = (claims, 0);
    for (index, stretch) in timeline.iter_mut().enumerate() {
        let (here, later) =
            claims.split_at(claims.partition_point(|it| it.start as usize / width <= index));
        let mut sums: FxHashMap<u32, f32> = FxHashMap::default();
        for claim in here {
            *sums.entry(claim.cost).or_default() += claim.load * f32::from(claim.hold);
        }
        let most = sums.into_iter().max_by(|a, b| a.1.total_cmp(&b.1).then(a.0.cmp(&b.0)));
        heaviest = most.map_or(heaviest, |(cost, _)| cost as usize);
        (stretch.cost, claims) = (heaviest, later);
    }
    timeline
}
