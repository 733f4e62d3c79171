//! The free slots of each cycle, and a first schedule that takes no heed of registers.

use cyclelens_machine::Machine;
use cyclelens_model::Unit;

use super::task::Slot;
use super::tasks::Tasks;
use crate::code::Kind;

/// How full each cycle is, for each kind of slot.
pub(super) struct Table([Row; 5]);

struct Row {
    capacity: u8,
    used: Vec<u8>,
    /// For a full cycle, a later one up to which all are full. Any other cycle has itself.
    next: Vec<u32>,
}

impl Table {
    pub(super) fn new(machine: &Machine) -> Table {
        let slots = machine.core.slots.value;
        let row = |capacity| Row { capacity, used: Vec::new(), next: Vec::new() };
        Table([slots.valu, slots.load, slots.store, slots.pop, slots.scalar].map(row))
    }

    /// Takes the first free slot from `earliest` on, and returns its cycle.
    pub(super) fn take(&mut self, slot: Option<Slot>, earliest: u32) -> u32 {
        let Some(slot) = slot else { return earliest };
        let row = &mut self.0[slot as usize];
        let mut cycle = earliest as usize;
        loop {
            if row.next.len() < cycle + 2 {
                row.next.extend(row.next.len() as u32..cycle as u32 + 64);
                row.used.resize(row.next.len(), 0);
            }
            let next = row.next[cycle] as usize;
            if next == cycle {
                break;
            }
            row.next[cycle] = row.next[next];
            cycle = next;
        }
        row.used[cycle] += 1;
        if row.used[cycle] >= row.capacity {
            row.next[cycle] += 1;
        }
        cycle as u32
    }
}

/// Places each task of `order` as early as it can go, and returns them in the order of their times.
pub(super) fn by_time(tasks: &Tasks, mut order: Vec<u32>, machine: &Machine) -> Vec<u32> {
    let mut table = Table::new(machine);
    let mut times = vec![0; tasks.len()];
    for &index in &order {
        let task = &tasks.all[index as usize];
        times[index as usize] = table.take(task.slot, tasks.ready(task, &times));
    }
    postpone(tasks, &mut times, machine.core.latency.lane_reduce.value);
    order.sort_by_key(|&index| times[index as usize]);
    order
}

/// Moves instructions to just before their first use. Any earlier, they would only fill registers.
/// Their slots are found again when the registers are known.
///
/// What waits only for a VALU's slot stays, unless it waits for more than `patience` cycles. Moving
/// it would mix rows that the order has kept apart.
fn postpone(tasks: &Tasks, times: &mut [u32], patience: u32) {
    let mut latest = vec![u32::MAX; tasks.len()];
    let mut is_patient = vec![false; tasks.len()];
    let is_tied = tied(tasks);
    for (index, task) in tasks.all.iter().enumerate().rev() {
        let can_wait =
            matches!(task.unit, Some(Unit::Load | Unit::Valu | Unit::Eup)) && !is_tied[index];
        let slack = if is_patient[index] { patience } else { 0 };
        let moves =
            can_wait && !tasks.users(index).is_empty() && latest[index] > times[index] + slack;
        if moves {
            times[index] = latest[index];
        }
        let inputs = task.inputs().map(|input| (input, tasks.all[input].latency + task.delay));
        for (earlier, lead) in inputs.chain(task.previous().map(|previous| (previous, task.gap))) {
            latest[earlier] = latest[earlier].min(times[index] - u32::from(lead));
            is_patient[earlier] |= task.unit == Some(Unit::Valu) && !moves;
        }
    }
}

/// Marks the results of the MXUs and the XLUs, which cannot wait in their units, and whatever makes
/// one value of two such. If a sum of them waited, all of its terms would have to be kept.
fn tied(tasks: &Tasks) -> Vec<bool> {
    let mut is_tied = vec![false; tasks.len()];
    for (index, task) in tasks.all.iter().enumerate() {
        let ended = task.inputs().filter(|&input| is_tied[input] && tasks.users(input).len() == 1);
        let is_result = task.kind == Kind::Pop && task.unit != Some(Unit::Eup);
        is_tied[index] = is_result || ended.count() >= 2;
    }
    is_tied
}
