//! Turns the user's cancelling of a recording into a request to end it, so that it can be kept.

use std::cell::{Cell, OnceCell};
use std::time::{Duration, Instant};

use crate::{Error, Observer, WarmWorkers};

/// How long the driver gets to answer the request, and then to write its profile.
const TO_ANSWER: Duration = Duration::from_secs(15);
const TO_WRITE: Duration = Duration::from_secs(600);

/// It counts as cancelled only once the driver has had its time. An estimate gets none.
pub(crate) struct Stopping<'a> {
    user: &'a dyn Observer,
    is_recording: bool,
    asked: Cell<Option<Instant>>,
    has_answered: Cell<bool>,
    /// Why cyclelens itself cannot go on with the run.
    failure: OnceCell<Error>,
}

impl<'a> Stopping<'a> {
    pub(crate) fn new(user: &'a dyn Observer, is_recording: bool) -> Stopping<'a> {
        Stopping {
            user,
            is_recording,
            asked: Cell::new(None),
            has_answered: Cell::new(false),
            failure: OnceCell::new(),
        }
    }

    /// Ends the run, as if it were cancelled.
    pub(crate) fn fail(&self, error: Error) {
        self.failure.get_or_init(|| error);
    }

    pub(crate) fn take_failure(&mut self) -> Option<Error> {
        self.failure.take()
    }

    /// Returns true once, when the driver is to be asked.
    pub(crate) fn must_ask(&self) -> bool {
        let is_due = self.is_recording && self.asked.get().is_none() && self.user.is_cancelled();
        if is_due {
            self.asked.set(Some(Instant::now()));
            self.user.progress("keeping what is recorded; a second Ctrl-C gives it up");
        }
        is_due
    }

    pub(crate) fn note_answer(&self) {
        self.has_answered.set(true);
    }

    pub(crate) fn has_asked(&self) -> bool {
        self.asked.get().is_some()
    }
}

impl Observer for Stopping<'_> {
    fn progress(&self, message: &str) {
        self.user.progress(message);
    }

    fn output(&self, line: &str) {
        self.user.output(line);
    }

    fn note(&self, message: &str) {
        self.user.note(message);
    }

    fn is_cancelled(&self) -> bool {
        let patience = if self.has_answered.get() { TO_WRITE } else { TO_ANSWER };
        match self.is_recording {
            _ if self.failure.get().is_some() => true,
            true => self.asked.get().is_some_and(|asked| asked.elapsed() > patience),
            false => self.user.is_cancelled(),
        }
    }

    fn shares_input(&self) -> bool {
        self.user.shares_input()
    }

    fn workers(&self) -> Option<&WarmWorkers> {
        self.user.workers()
    }
}
