//! Decides which workers exist, and lends each to one run at a time.
//!
//! Every worker has a thread that starts it, resets it after each run, and ends it. So no run
//! waits for any of that unless it has to.

use std::collections::HashMap;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::running::POLL;

/// Dropping one ends it.
pub(super) trait Worker: Send + 'static {
    fn bytes(&self) -> u64;
    /// Makes it ready for a run. Returns false if it is of no more use.
    fn reset(&mut self) -> bool;
}

pub(super) struct Limits {
    pub(super) workers: usize,
    /// For all workers together.
    pub(super) bytes: u64,
    pub(super) idle: Duration,
}

pub(super) struct Pool<W>(Arc<Shared<W>>);

/// Dropping it gives the worker back.
pub(super) struct Lease<'a, W> {
    shared: &'a Shared<W>,
    slot: u64,
    worker: Option<W>,
}

struct Shared<W> {
    limits: Limits,
    state: Mutex<State<W>>,
    changed: Condvar,
}

struct State<W> {
    programs: HashMap<u64, Program<W>>,
    slots: HashMap<u64, Slot<W>>,
    slots_made: u64,
    is_closed: bool,
}

/// It is given a function that says whether the worker is still wanted.
type Start<W> = Arc<dyn Fn(&dyn Fn() -> bool) -> Option<W> + Send + Sync>;

struct Program<W> {
    plan: String,
    /// There is none once a start has failed, until the plan changes.
    start: Option<Start<W>>,
    /// What each of its workers takes. It is known once the first is ready.
    bytes: Option<u64>,
    waiting_runs: usize,
}

struct Slot<W> {
    /// The key of its program. There is none once the worker is to end.
    program: Option<u64>,
    bytes: u64,
    stage: Stage<W>,
}

enum Stage<W> {
    /// Its thread is starting it, resetting it or ending it.
    Tended,
    Idle(W, Instant),
    Lent,
    Returned(W),
}

impl<W: Worker> Pool<W> {
    pub(super) fn new(limits: Limits) -> Pool<W> {
        let (programs, slots) = (HashMap::new(), HashMap::new());
        let state = Mutex::new(State { programs, slots, slots_made: 0, is_closed: false });
        Pool(Arc::new(Shared { limits, state, changed: Condvar::new() }))
    }

    /// Unless the program has this `plan` already, its workers are replaced by one from `start`.
    pub(super) fn offer(
        &self,
        key: u64,
        plan: String,
        start: impl Fn(&dyn Fn() -> bool) -> Option<W> + Send + Sync + 'static,
    ) {
        let mut state = self.0.lock();
        if state.is_closed || state.programs.get(&key).is_some_and(|known| known.plan == plan) {
            return;
        }
        let waiting_runs = state.forget(key).map_or(0, |old| old.waiting_runs);
        let start: Start<W> = Arc::new(start);
        state.programs.insert(key, Program { plan, start: Some(start), bytes: None, waiting_runs });
        self.add_worker(&mut state, key);
        self.0.changed.notify_all();
    }

    /// Ends the program's workers. It gets new ones only by another [`Pool::offer`].
    pub(super) fn forget(&self, key: u64) {
        self.0.lock().forget(key);
        self.0.changed.notify_all();
    }

    /// Waits for a worker that is on its way, since a cold run would have the same work to do.
    pub(super) fn take(&self, key: u64, is_cancelled: &dyn Fn() -> bool) -> Option<Lease<'_, W>> {
        let mut state = self.0.lock();
        loop {
            let program = state.programs.get(&key)?;
            let (waiting, is_first_ready) = (program.waiting_runs, program.bytes.is_some());
            let mut coming = 0;
            for (&number, slot) in state.slots.iter_mut().filter(|it| it.1.program == Some(key)) {
                match std::mem::replace(&mut slot.stage, Stage::Lent) {
                    Stage::Idle(worker, _) => {
                        return Some(Lease { shared: &self.0, slot: number, worker: Some(worker) });
                    }
                    Stage::Lent => {}
                    other => (slot.stage, coming) = (other, coming + 1),
                }
            }
            // Until the first worker's size is known, nobody can say whether a second fits.
            let is_provided_for = coming > waiting || (coming > 0 && !is_first_ready);
            if is_cancelled() || !(is_provided_for || self.add_worker(&mut state, key)) {
                return None;
            }
            state.programs.get_mut(&key)?.waiting_runs += 1;
            state = self.0.wait(state, POLL);
            let program = state.programs.get_mut(&key)?;
            // The program may have been forgotten and offered again meanwhile.
            program.waiting_runs = program.waiting_runs.saturating_sub(1);
        }
    }

    /// Returns false if there is no room for one.
    fn add_worker(&self, state: &mut State<W>, key: u64) -> bool {
        let Some(Program { start: Some(start), bytes, .. }) = state.programs.get(&key) else {
            return false;
        };
        let (start, bytes) = (start.clone(), bytes.unwrap_or(0));
        let has_room = state.make_room(&self.0.limits, key, 1, bytes);
        self.0.changed.notify_all();
        let (shared, number) = (self.0.clone(), state.slots_made);
        let tend = move || shared.tend(number, &start);
        if !has_room || std::thread::Builder::new().spawn(tend).is_err() {
            return false;
        }
        state.slots_made += 1;
        state.slots.insert(number, Slot { program: Some(key), bytes, stage: Stage::Tended });
        true
    }
}

impl<W> Pool<W> {
    /// Ends all workers, and waits for those that are not lent.
    pub(super) fn close(&self) {
        let mut state = self.0.lock();
        state.is_closed = true;
        state.programs.clear();
        state.slots.values_mut().for_each(|slot| slot.program = None);
        self.0.changed.notify_all();
        while state.slots.values().any(|slot| !matches!(slot.stage, Stage::Lent)) {
            state = self.0.wait(state, POLL);
        }
    }
}

impl<W> Drop for Pool<W> {
    fn drop(&mut self) {
        self.close();
    }
}

impl<W: Worker> Shared<W> {
    /// The whole life of the worker in a slot.
    fn tend(&self, number: u64, start: &Start<W>) {
        let started = start(&|| self.lock().slot(number).program.is_some());
        let mut worker = started.and_then(|mut it| it.reset().then_some(it));
        if !self.admit(number, worker.as_ref().map(W::bytes)) {
            worker = None;
        }
        while let Some(ready) = worker {
            worker = self.lend(number, ready).and_then(|mut it| it.reset().then_some(it));
        }
        self.lock().slots.remove(&number);
        self.changed.notify_all();
    }

    /// Says whether a new worker of this size may stay. One that has failed to start has no size.
    fn admit(&self, number: u64, bytes: Option<u64>) -> bool {
        let mut state = self.lock();
        let Some(key) = state.slot(number).program else { return false };
        state.slot(number).bytes = bytes.unwrap_or(0);
        if let Some(program) = state.programs.get_mut(&key) {
            program.bytes = program.bytes.max(bytes);
            program.start.take_if(|_| bytes.is_none());
        }
        let is_admitted = bytes.is_some() && state.make_room(&self.limits, key, 0, 0);
        state.slot(number).program = is_admitted.then_some(key);
        self.changed.notify_all();
        is_admitted
    }

    /// Returns the worker once a run has given it back, or ends it.
    fn lend(&self, number: u64, worker: W) -> Option<W> {
        let mut state = self.lock();
        state.slot(number).stage = Stage::Idle(worker, Instant::now());
        self.changed.notify_all();
        loop {
            let slot = state.slot(number);
            let mut patience = self.limits.idle;
            if let Stage::Idle(_, since) = slot.stage {
                patience = patience.saturating_sub(since.elapsed());
                slot.program.take_if(|_| patience.is_zero());
            }
            let is_wanted = slot.program.is_some();
            match std::mem::replace(&mut slot.stage, Stage::Tended) {
                Stage::Returned(worker) if is_wanted => return Some(worker),
                Stage::Returned(worker) | Stage::Idle(worker, _) if !is_wanted => {
                    // Ending it takes a while, for which the others need not wait.
                    drop(state);
                    drop(worker);
                    return None;
                }
                other => slot.stage = other,
            }
            state = self.wait(state, patience);
        }
    }
}

impl<W> Shared<W> {
    fn lock(&self) -> MutexGuard<'_, State<W>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait<'a>(
        &self,
        state: MutexGuard<'a, State<W>>,
        most: Duration,
    ) -> MutexGuard<'a, State<W>> {
        self.changed.wait_timeout(state, most).unwrap_or_else(PoisonError::into_inner).0
    }
}

impl<W> State<W> {
    fn slot(&mut self, number: u64) -> &mut Slot<W> {
        self.slots.get_mut(&number).expect("only a slot's own thread removes it")
    }

    fn forget(&mut self, key: u64) -> Option<Program<W>> {
        for slot in self.slots.values_mut() {
            slot.program.take_if(|own| *own == key);
        }
        self.programs.remove(&key)
    }

    /// Ends the idle workers of other programs than `key`, the longest idle first, until so many
    /// more `workers` and `bytes` fit. Returns whether they do.
    fn make_room(&mut self, limits: &Limits, key: u64, workers: usize, bytes: u64) -> bool {
        let fits = |slots: &mut dyn Iterator<Item = &Slot<W>>| {
            let sizes = Vec::from_iter(slots.filter(|it| it.program.is_some()).map(|it| it.bytes));
            sizes.len() + workers <= limits.workers
                && sizes.iter().sum::<u64>() + bytes <= limits.bytes
        };
        let spare_since = |slot: &Slot<W>| match slot.stage {
            Stage::Idle(_, since) if slot.program.is_some_and(|own| own != key) => Some(since),
            _ => None,
        };
        if !fits(&mut self.slots.values().filter(|slot| spare_since(slot).is_none())) {
            return false;
        }
        while !fits(&mut self.slots.values()) {
            let spare = self.slots.values_mut().filter(|slot| spare_since(slot).is_some());
            spare.min_by_key(|slot| spare_since(slot)).map(|oldest| oldest.program.take());
        }
        true
    }
}

impl<W> Deref for Lease<'_, W> {
    type Target = W;

    fn deref(&self) -> &W {
        self.worker.as_ref().expect("it is taken only at the drop")
    }
}

impl<W> DerefMut for Lease<'_, W> {
    fn deref_mut(&mut self) -> &mut W {
        self.worker.as_mut().expect("it is taken only at the drop")
    }
}

impl<W> Drop for Lease<'_, W> {
    fn drop(&mut self) {
        if let Some(worker) = self.worker.take() {
            self.shared.lock().slot(self.slot).stage = Stage::Returned(worker);
            self.shared.changed.notify_all();
        }
    }
}

#[cfg(test)]
mod tests;
