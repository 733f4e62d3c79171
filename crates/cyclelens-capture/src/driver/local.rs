//! Runs the driver on this machine: in a warm worker if one fits, and otherwise in a new Python.

use std::fs;
use std::path::Path;

use super::event::Event;
use super::folder::{DriverFolder, Events};
use super::request::{DriverRequest, DriverTask, Placed};
use crate::process::{self, Input};
use crate::running::Ended;
use crate::stopping::Stopping;
use crate::{Engine, Error, Observer, Scratch};

/// Runs the driver in the workspace `root`, and has it write the capture's files in `output`.
pub(crate) fn run(
    python: &Path,
    request: &DriverRequest,
    root: &Path,
    output: &Path,
    observer: &Stopping,
    hear: &mut dyn FnMut(Event),
) -> Result<Ended, Error> {
    let placed = Placed::new(request, root, output);
    let estimate = match &request.task {
        DriverTask::Estimate(estimate) => Some(estimate),
        DriverTask::Recording(_) => None,
    };
    // With `auto`, only the driver knows whether it predicts. If not, it leaves no plan.
    let may_be_warm =
        estimate.is_some_and(|it| it.engine != Engine::Compile) && !observer.shares_input();
    let workers = observer.workers().filter(|_| may_be_warm);
    let program = workers.and_then(|workers| workers.program(python, &placed));

    let mut listen = |folder: &DriverFolder, events: &mut Events, line: Option<&str>| {
        program.iter().for_each(|program| program.look_for_plan(folder));
        events.read().into_iter().for_each(&mut *hear);
        if observer.must_ask() {
            fs::write(folder.file("stop"), "interrupted").map_err(|_| Error::Cancelled)?;
        }
        // libtpu sometimes logs a harmless error about huge pages. The user is spared that line.
        Ok(line.is_some_and(|line| line.contains("hugepage_text.cc")))
    };
    let warm = program.as_ref().and_then(|program| {
        program.run(&|| observer.is_cancelled(), |run, lines, folder, mut events| {
            let hear = |line: Option<&str>| listen(folder, &mut events, line);
            process::follow(run, python, lines, observer, hear).map(|it| (it, folder.is_full()))
        })
    });
    let (ended, is_full) = match warm {
        Some(result) => result?,
        None if program.is_some() && observer.is_cancelled() => return Err(Error::Cancelled),
        None => {
            let folder = DriverFolder::new()?;
            let mut events = folder.prepare(&placed)?;
            let command = folder.command(python, program.as_ref().map(|_| "plan"));
            let input = if observer.shares_input() { Input::Shared } else { Input::Nothing };
            let ended = process::run(command, input, observer, |line, _| {
                listen(&folder, &mut events, line)
            })?;
            (ended, folder.is_full())
        }
    };
    // Whatever a compiler has said or written since then cannot be trusted.
    if is_full && estimate.is_some() {
        return Err(Error::CannotWrite {
            detail: format!("{} is full", Scratch::temporary_base().display()),
        });
    }
    Ok(ended)
}
