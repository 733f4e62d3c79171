//! Decides how many trials may run at once. Each has all of the program's arrays.

use sysinfo::System;

/// The trials may take this share of the memory that was available before them.
const SHARE: f64 = 0.75;

pub(super) struct Room {
    cores: usize,
    /// The bytes that were available with no trial running.
    before: u64,
    /// The most bytes that a trial has been seen to take.
    each: u64,
    ended: usize,
}

impl Room {
    pub(super) fn new(cores: usize, available: u64) -> Room {
        Room { cores, before: available, each: 0, ended: 0 }
    }

    pub(super) fn observe(&mut self, running: usize, available: u64) {
        self.each = self.each.max(self.before.saturating_sub(available) / running.max(1) as u64);
    }

    pub(super) fn note_end(&mut self) {
        self.ended += 1;
    }

    /// It starts at one, since nothing is known then, and grows with each trial that ends.
    pub(super) fn trials(&self) -> usize {
        let fitting = (SHARE * self.before as f64 / self.each.max(1) as f64) as usize;
        self.cores.min(1 + self.ended).min(fitting.max(1))
    }
}

/// Returns the bytes that the system, or the container, can still give.
pub(super) fn available_memory() -> u64 {
    let mut system = System::new();
    system.refresh_memory();
    // A container's free memory leaves out its cache of files, which it can give up.
    let in_container = system.cgroup_limits().map(|it| it.total_memory.saturating_sub(it.rss));
    system.available_memory().min(in_container.unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use super::Room;

    #[test]
    fn trials_fill_the_cores_or_else_the_memory() {
        for (each, most) in [(1, 16), (100, 7), (2000, 1)] {
            let mut room = Room::new(16, 1000);
            assert_eq!(room.trials(), 1);
            room.observe(1, 1000_u64.saturating_sub(each));
            (0..100).for_each(|_| room.note_end());
            assert_eq!(room.trials(), most);
        }
    }
}
