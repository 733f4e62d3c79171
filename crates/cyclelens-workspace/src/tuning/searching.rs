//! Tries the candidates of a search, on every core.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use cyclelens_capture::{Engine, Error, Observer};
use cyclelens_model::tuning::Ending;
use cyclelens_tune::{Outcome, Search};

use super::cache::Cache;
use super::room::{Room, available_memory};
use super::subject::Subject;
use super::trials::{POLL, Quiet, Trials, is_cancelled};
use crate::LoadError;

pub(super) struct Searcher<'a> {
    pub(super) trials: &'a Trials<'a>,
    pub(super) subject: &'a Subject,
    pub(super) cache: Cache,
    pub(super) deadline: Instant,
    /// One candidate gets this long. Small blocks can make Python unroll a loop for minutes.
    pub(super) patience: Duration,
}

impl Searcher<'_> {
    /// Calls `show` whenever a run has ended.
    pub(super) fn run(
        &mut self,
        search: &mut Search,
        user: &dyn Observer,
        show: &mut dyn FnMut(&Search),
    ) -> Result<Ending, LoadError> {
        let (trials, subject) = (self.trials, self.subject);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let mut room = Room::new(cores, available_memory());
        let quiet =
            &Quiet { workers: trials.workers, must_stop: &AtomicBool::new(false), deadline: None };
        let (sender, ended) = mpsc::channel();
        let ending = std::thread::scope(|scope| {
            let (mut running, mut ending) = (0, None);
            loop {
                while ending.is_none() && running < room.trials() {
                    let Some(point) = search.start_next() else { break };
                    let edits = search.edits(&point);
                    if let Some(outcome) = self.cache.get(&edits) {
                        search.finish(point, Some(outcome));
                    } else if Instant::now() > self.deadline {
                        search.finish(point, None);
                        ending = Some(Ok(Ending::OutOfTime));
                    } else {
                        let (trial, sender) = (subject.trial(&edits), sender.clone());
                        let quiet =
                            Quiet { deadline: Some(Instant::now() + self.patience), ..*quiet };
                        running += 1;
                        scope.spawn(move || {
                            let estimate =
                                || subject.estimate(trials, trial, Engine::Predict, &quiet);
                            let outcome =
                                std::panic::catch_unwind(std::panic::AssertUnwindSafe(estimate));
                            let _ = sender.send((point, outcome));
                        });
                    }
                }
                if running == 0 {
                    return ending.unwrap_or(Ok(Ending::Exhausted));
                }
                room.observe(running, available_memory());
                if let Ok((point, outcome)) = ended.recv_timeout(POLL) {
                    running -= 1;
                    room.note_end();
                    let outcome = outcome.unwrap_or_else(|panic| {
                        quiet.must_stop.store(true, Ordering::Relaxed);
                        std::panic::resume_unwind(panic)
                    });
                    let outcome = match outcome {
                        Ok(outcome) => {
                            self.cache.put(&search.edits(&point), &outcome);
                            Some(outcome)
                        }
                        Err(error) if is_cancelled(&error) && ending.is_some() => None,
                        // These two may not happen again, so they are not remembered.
                        Err(error) if is_cancelled(&error) => {
                            let seconds = self.patience.as_secs();
                            Some(Outcome::refused(&format!(
                                "Its run was given up after {seconds} s"
                            )))
                        }
                        Err(LoadError::Capture(error @ Error::Died { .. })) => {
                            Some(Outcome::refused(&format!("Its run failed: {error}")))
                        }
                        Err(error) => {
                            ending = Some(Err(error));
                            None
                        }
                    };
                    search.finish(point, outcome);
                    show(search);
                }
                if user.is_cancelled() {
                    ending = Some(Ok(Ending::Cancelled));
                } else if running > 0 && Instant::now() > self.deadline {
                    ending.get_or_insert(Ok(Ending::OutOfTime));
                }
                quiet.must_stop.store(ending.is_some(), Ordering::Relaxed);
            }
        });
        self.cache.save();
        ending
    }
}
