//! Gathers the host's events of a `trace.json`, which come in any order.

use cyclelens_model::timeline::{Interval, Step};
use rustc_hash::FxHashMap;
use serde_json::Value;

use super::host::{HostEvents, Threads};
use super::host_names::role_of;
use super::memory;

#[derive(Default)]
pub(super) struct HostThreads {
    /// Each thread's place in `threads`, by its process and its id.
    places: FxHashMap<(Value, Value), usize>,
    threads: Vec<Thread>,
    /// Each name has a number, from 0.
    names: FxHashMap<String, usize>,
    pub(super) memory: memory::Peaks,
}

#[derive(Default)]
struct Thread {
    events: Vec<(Interval, usize)>,
    steps: Vec<(Step, usize)>,
}

impl HostThreads {
    pub(super) fn add(&mut self, thread: (Value, Value), during: Interval, name: String) {
        let name = self.number_of(name);
        self.thread(thread).events.push((during, name));
    }

    pub(super) fn add_step(&mut self, thread: (Value, Value), step: Step, name: String) {
        let name = self.number_of(name);
        self.thread(thread).steps.push((step, name));
    }

    pub(super) fn finish(self) -> HostEvents {
        let mut names = Vec::from_iter(self.names.iter().map(|(name, &at)| (at, &**name)));
        names.sort_unstable();
        let names = Vec::from_iter(names.into_iter().map(|(_, name)| (role_of(name), name)));
        let mut threads = Threads::default();
        for Thread { mut events, steps } in self.threads {
            threads.next_thread();
            steps.into_iter().for_each(|(step, name)| threads.add_step(names[name].1, step));
            events.sort_by_key(|(during, _)| during.order());
            for (during, name) in events {
                threads.add(during, name as u64, names[name].0, names[name].1);
            }
        }
        threads.memory = self.memory;
        threads.finish(|name| names[name as usize].1)
    }

    fn number_of(&mut self, name: String) -> usize {
        let next = self.names.len();
        *self.names.entry(name).or_insert(next)
    }

    fn thread(&mut self, id: (Value, Value)) -> &mut Thread {
        let at = *self.places.entry(id).or_insert(self.threads.len());
        if at == self.threads.len() {
            self.threads.push(Thread::default());
        }
        &mut self.threads[at]
    }
}
