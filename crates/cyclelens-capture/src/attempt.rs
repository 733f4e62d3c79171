//! Decides what the store remembers of a run that has failed.

use std::collections::BTreeMap;

use cyclelens_text::{decode_python, notebook};

use crate::outcome::Outcome;
use crate::{Error, FailedRun, Failure, Manifest, Request, Store, Task};

pub(crate) struct Attempt<'a> {
    request: &'a Request,
    started: jiff::Timestamp,
    /// An exception of the program's own.
    exception: Option<Failure>,
    /// A kernel's error was raised in the program, on request.
    was_given_error: bool,
    is_cancelled: bool,
    sources: BTreeMap<String, String>,
}

impl<'a> Attempt<'a> {
    /// `read` has the files as Python read them. This also tells the frames of `outcome` their cells.
    pub(crate) fn new(
        request: &'a Request,
        started: jiff::Timestamp,
        outcome: &mut Outcome,
        read: &BTreeMap<String, Option<Vec<u8>>>,
    ) -> Attempt<'a> {
        let known = read.iter().filter_map(|(path, bytes)| Some((path, bytes.as_ref()?)));
        let sources = BTreeMap::from_iter(
            known.map(|(path, bytes)| (path.clone(), decode_python(bytes).into_owned())),
        );
        for frame in outcome.raised.iter_mut().flat_map(|raised| &mut raised.stack) {
            let text: Option<&String> =
                sources.get(&frame.file).filter(|_| notebook::is_notebook(&frame.file));
            frame.cell = text.map(|text| notebook::position(text, frame.line));
        }
        let exception = outcome.raised.clone().filter(|_| !outcome.is_our_fault);
        let (was_given_error, is_cancelled) =
            (outcome.was_given_error(&request.task), outcome.is_partial);
        Attempt { request, started, exception, was_given_error, is_cancelled, sources }
    }

    /// Only a failure of the program itself is remembered, and not one of its tools.
    pub(crate) fn note(self, store: &Store, result: Result<&Manifest, &Error>) {
        // How a trial or a cancelled run has ended says nothing of the user's files.
        if self.request.trial.is_some() || self.is_cancelled {
            return;
        }
        let kernel = match result {
            Ok(_)
            | Err(
                Error::Raised(_)
                | Error::WriteRefused(_)
                | Error::Died { .. }
                | Error::NoKernel
                | Error::NoProgram,
            ) => None,
            Err(Error::NoSuchKernel { wanted, .. }) => Some(wanted.clone()),
            Err(_) => return,
        };
        let is_estimate = matches!(self.request.task, Task::Estimate { .. });
        let run = FailedRun {
            command: self.request.command.clone(),
            time: self.started,
            kernel,
            keeps_figures: result.is_ok() || !is_estimate,
            exception: self.exception,
            had_false_results: is_estimate
                && !self.was_given_error
                && result.is_ok_and(|it| !it.has_computed && !it.kernels.is_empty()),
            sources: self.sources,
        };
        let failure = (run.exception.is_some() || !run.keeps_figures).then_some(run);
        if let Err(error) = store.note_run(&self.request.command, failure) {
            tracing::warn!("editors will not show how this run ended: {error}");
        }
    }
}
