//! Runs the driver on this machine.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::process::Command;

use super::event::{Event, EventLog};
use super::files;
use super::request::{DriverRequest, DriverTask, Placed};
use crate::error::io;
use crate::interpreter::cache_folder;
use crate::process::{self, Ended, Input};
use crate::stopping::Stopping;
use crate::{Error, Observer, Scratch};

/// Runs the driver in the workspace `root`, and has it write the capture's files in `output`.
pub(crate) fn run(
    python: &Path,
    request: &DriverRequest,
    root: &Path,
    output: &Path,
    observer: &Stopping,
    hear: &mut dyn FnMut(Event),
) -> Result<Ended, Error> {
    let scratch = files::unpack()?;
    let request_path = scratch.path().join("request.json");
    serde_json::to_vec(&Placed::new(request, root, output))
        .map_err(std::io::Error::from)
        .and_then(|json| fs::write(&request_path, json))
        .map_err(io("write", &request_path))?;
    let log_path = scratch.path().join("events.jsonl");
    let mut log_file = File::create(&log_path)
        .and_then(|_| File::open(&log_path))
        .map_err(io("create", &log_path))?;

    let mut command = Command::new(python);
    command.arg("-u").arg(scratch.path().join("start.py")).current_dir(scratch.path());
    if let Some(cache) = cache_folder() {
        command.env("CYCLELENS_BYTECODE", cache.join("bytecode"));
    }
    let mut log = EventLog::default();
    let input = if observer.shares_input() { Input::Shared } else { Input::Nothing };
    let ended = process::run(command, input, observer, |line, _| {
        // If the read fails, the next call tries it again.
        let mut piece = Vec::new();
        let _ = log_file.read_to_end(&mut piece);
        log.read(&piece).into_iter().for_each(&mut *hear);
        if observer.must_ask() {
            fs::write(scratch.path().join("stop"), "interrupted").map_err(|_| Error::Cancelled)?;
        }
        // libtpu sometimes logs a harmless error about huge pages. The user is spared that line.
        Ok(line.is_some_and(|line| line.contains("hugepage_text.cc")))
    })?;
    // Whatever a compiler has said or written since then cannot be trusted.
    if scratch.is_full() && matches!(request.task, DriverTask::Estimate(_)) {
        return Err(Error::CannotWrite {
            detail: format!("{} is full", Scratch::temporary_base().display()),
        });
    }
    Ok(ended)
}
