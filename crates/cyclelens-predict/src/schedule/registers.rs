//! Gives each value a vector register, spills those that do not fit, and packs the result.
//!
//! An instruction starts as early as its inputs and a free slot allow, but not before the last use of
//! whatever was in its register. Rather than wait for that, it takes the register of a value that lies
//! idle, as a matmul's partial sums do. With no register at all, the value that is needed last is
//! spilled. So a block that is short of registers loses some of its overlap, and one that spills much is
//! held up by its stores.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use cyclelens_machine::Machine;

use super::slots::Table;
use super::task::{NONE, Slot};
use super::tasks::Tasks;
use crate::code::Kind;

/// A value is idle if this many instructions come before its next use. Timed kernels are predicted
/// alike with half as many, and with twice as many.
const IDLE_AFTER: u32 = 512;

/// When each task starts, and the instructions that spilling adds.
pub(super) struct Packed {
    pub(super) times: Vec<u32>,
    pub(super) spills: Vec<Spill>,
}

/// A store of a value that does not fit in the registers, or a load that brings it back.
pub(super) struct Spill {
    pub(super) value: u32,
    pub(super) slot: Slot,
    pub(super) time: u32,
}

pub(super) fn pack(tasks: &Tasks, order: &[u32], machine: &Machine) -> Packed {
    let mut packer = Packer {
        tasks,
        table: Table::new(machine),
        packed: Packed { times: vec![0; tasks.len()], spills: Vec::new() },
        uses: Uses::of(tasks, order),
        free: (0..machine.core.vregs.value.max(8)).map(|_| Reverse(0)).collect(),
        resident: Vec::new(),
        far: 0,
        register_of: vec![NONE; tasks.len()],
        stored_at: vec![NONE; tasks.len()],
    };
    for (place, &task) in order.iter().enumerate() {
        packer.far = place as u32 + IDLE_AFTER;
        packer.place(task as usize);
    }
    packer.packed
}

/// For each value, the places in the order at which it is still to be used.
struct Uses {
    places: Vec<u32>,
    /// The part of `places` that each value has left.
    left: Vec<(u32, u32)>,
}

impl Uses {
    fn of(tasks: &Tasks, order: &[u32]) -> Uses {
        let mut end = 0;
        let empty = |value| {
            let start = end;
            end += tasks.users(value).len() as u32;
            (start, start)
        };
        let mut left: Vec<(u32, u32)> = (0..tasks.len()).map(empty).collect();
        let mut places = vec![0; end as usize];
        for (place, &task) in order.iter().enumerate() {
            for input in tasks.all[task as usize].inputs() {
                places[left[input].1 as usize] = place as u32;
                left[input].1 += 1;
            }
        }
        Uses { places, left }
    }

    fn next(&self, value: usize) -> Option<u32> {
        let (start, end) = self.left[value];
        (start < end).then(|| self.places[start as usize])
    }
}

/// A value in a register.
struct Resident {
    value: u32,
    /// When it can be read.
    ready: u32,
    last_read: u32,
    next_use: u32,
}

struct Packer<'a> {
    tasks: &'a Tasks,
    table: Table,
    packed: Packed,
    uses: Uses,
    /// When each register that holds nothing was last read.
    free: BinaryHeap<Reverse<u32>>,
    resident: Vec<Resident>,
    /// A value that is next used at this place in the order, or later, is idle.
    far: u32,
    /// Each value's index in `resident`.
    register_of: Vec<u32>,
    /// From when each value is in memory too, if it is.
    stored_at: Vec<u32>,
}

impl Packer<'_> {
    fn place(&mut self, index: usize) {
        let tasks = self.tasks;
        let task = &tasks.all[index];
        let vregs = task.inputs().filter(|&input| tasks.all[input].has_vreg);
        let mut earliest = tasks.ready(task, &self.packed.times);
        for input in vregs.clone() {
            earliest = earliest.max(self.fetch(input, earliest));
            self.uses.left[input].0 += 1;
        }
        if task.has_vreg {
            // It may overwrite an input that nothing else needs any more.
            let dying = vregs.clone().filter(|&input| self.uses.next(input).is_none());
            let own = dying.map(|input| self.resident[self.register_of[input] as usize].last_read);
            let own = own.min();
            if own.is_none() {
                self.make_room(earliest);
            }
            let other = self.free.peek().map(|free| free.0);
            earliest = earliest.max(own.into_iter().chain(other).min().unwrap_or(0));
        }
        let time = self.table.take(task.slot, earliest);
        self.packed.times[index] = time;
        // What the kernel loads or stores itself can be loaded again, and needs no spill. A masked
        // store leaves a part of its vreg out.
        let in_memory = match task.kind {
            Kind::Load => Some(index),
            Kind::Store if !task.inputs().any(|it| tasks.all[it].kind == Kind::Mask) => {
                vregs.clone().next()
            }
            _ => None,
        };
        in_memory
            .into_iter()
            .for_each(|value| self.stored_at[value] = self.stored_at[value].min(time));
        for input in vregs {
            let register = self.register_of[input] as usize;
            let resident = &mut self.resident[register];
            resident.last_read = resident.last_read.max(time);
            match self.uses.next(input) {
                Some(next) => resident.next_use = next,
                None => self.release(register, 0),
            }
        }
        if task.has_vreg && self.uses.next(index).is_some() {
            self.free.pop();
            self.hold(index, time + u32::from(task.latency));
        }
    }

    /// Brings a value back into a register if it was spilled, and returns when it can be read.
    fn fetch(&mut self, value: usize, wanted: u32) -> u32 {
        if self.register_of[value] == NONE {
            self.make_room(wanted.saturating_sub(1));
            let freed = self.free.pop().map_or(0, |free| free.0);
            let time = self.table.take(Some(Slot::Load), freed.max(self.stored_at[value] + 1));
            self.packed.spills.push(Spill { value: value as u32, slot: Slot::Load, time });
            self.hold(value, time + 1);
        }
        self.resident[self.register_of[value] as usize].ready
    }

    /// Makes sure that a register is free, and by the `wanted` cycle if an idle value can give one up.
    fn make_room(&mut self, wanted: u32) {
        let freed = self.free.peek().map(|free| free.0);
        if freed.is_some_and(|freed| freed <= wanted) {
            return;
        }
        let all = self.resident.iter().enumerate();
        let is_idle = |it: &Resident| it.next_use >= self.far && it.last_read < wanted;
        let idle = all.clone().filter(|(_, it)| is_idle(it)).max_by_key(|(_, it)| it.next_use);
        let last = || all.max_by_key(|(_, it)| it.next_use).filter(|_| freed.is_none());
        if let Some((register, _)) = idle.or_else(last) {
            self.spill(register);
        }
    }

    fn spill(&mut self, register: usize) {
        let victim = &self.resident[register];
        let value = victim.value as usize;
        if self.stored_at[value] == NONE {
            let time = self.table.take(Some(Slot::Store), victim.ready);
            self.stored_at[value] = time;
            self.packed.spills.push(Spill { value: victim.value, slot: Slot::Store, time });
        }
        self.release(register, self.stored_at[value]);
    }

    fn hold(&mut self, value: usize, ready: u32) {
        self.register_of[value] = self.resident.len() as u32;
        let next_use = self.uses.next(value).unwrap_or(NONE);
        self.resident.push(Resident { value: value as u32, ready, last_read: ready, next_use });
    }

    fn release(&mut self, register: usize, not_before: u32) {
        let gone = self.resident.swap_remove(register);
        self.register_of[gone.value as usize] = NONE;
        if let Some(moved) = self.resident.get(register) {
            self.register_of[moved.value as usize] = register as u32;
        }
        self.free.push(Reverse(gone.last_read.max(not_before)));
    }
}
