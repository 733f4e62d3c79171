//! The free slots of each cycle, and a first schedule that takes no heed of registers.

use cyclelens_machine::Machine;

use super::tasks::{Slot, Task, Tasks};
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
    postpone(tasks, &mut times);
    order.sort_by_key(|&index| times[index as usize]);
    order
}

/// Moves loads, and what is computed from loads alone, to just before their first use. Any earlier,
/// they would only fill registers. Their slots are found again when the registers are known.
fn postpone(tasks: &Tasks, times: &mut [u32]) {
    let mut can_wait = vec![false; tasks.len()];
    let is_free = |task: &Task| !task.has_vreg || task.kind == Kind::Incoming;
    for (index, task) in tasks.all.iter().enumerate() {
        can_wait[index] = match task.kind {
            Kind::Load => true,
            Kind::Valu | Kind::Mask => {
                task.inputs().all(|input| can_wait[input] || is_free(&tasks.all[input]))
            }
            _ => false,
        };
    }
    for (index, task) in tasks.all.iter().enumerate().rev().filter(|(index, _)| can_wait[*index]) {
        let needed = tasks.users(index).iter().map(|&user| times[user as usize]).min();
        if let Some(needed) = needed {
            times[index] = needed - u32::from(task.latency);
        }
    }
}
