//! Gives a lower bound for a block that is too large to schedule.

use cyclelens_machine::Machine;
use cyclelens_model::{PerUnit, Unit};

use super::ledger::Ledger;
use super::priced::{Priced, Stretch};
use super::task::{capacity, needs};
use crate::code::{Code, Kind};

/// Returns what the busiest unit needs for the part of the block that was expanded. Only arithmetic
/// and stores count, since the rest of the block might show that a load or a move is not needed.
pub(super) fn busiest_unit(code: &Code, machine: &Machine) -> Priced {
    let mut ledger = Ledger::new(code);
    let mut busy = PerUnit::default();
    for instruction in code.instructions.iter().filter(|it| !it.is_relayout) {
        let task = needs(instruction.operation, machine);
        let counts = matches!(
            task.kind,
            Kind::Valu | Kind::Eup | Kind::LaneReduce | Kind::Matmul { .. } | Kind::Store
        );
        if let Some(unit) = task.unit.filter(|_| counts) {
            let cost = ledger.entry(instruction, unit, 0.0);
            ledger.costs[cost].instructions += 1;
            ledger.costs[cost].busy += f64::from(task.hold);
            busy[unit] += f64::from(task.hold);
        }
    }
    let capacity = capacity(machine);
    let needs = |unit: Unit| busy[unit] / capacity[unit];
    let busiest = Unit::ALL.into_iter().max_by(|&a, &b| needs(a).total_cmp(&needs(b)));
    let mut costs = ledger.costs;
    for cost in costs.iter_mut().filter(|cost| Some(cost.unit) == busiest) {
        cost.work = cost.busy / capacity[cost.unit];
    }
    let cycles = busiest.map_or(0.0, needs);
    let heaviest = (0..costs.len()).max_by(|&a, &b| costs[a].work.total_cmp(&costs[b].work));
    let timeline = Vec::from_iter(heaviest.map(|cost| Stretch { cycles, busy, cost }));
    Priced { cycles, costs, is_lower_bound: true, timeline, ..Priced::default() }
}
