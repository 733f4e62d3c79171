//! Answers a driver that waits to hear of a kernel's error, so that it can raise that in the program.
//!
//! The answer is a file in the capture's folder, which the driver removes. It holds the message, or
//! null, as JSON.

use std::fs;
use std::path::{Path, PathBuf};

use crate::conclusion::name_targets;
use crate::error::io;
use crate::outcome::Outcome;
use crate::{Capture, Error, Manifest, Reader, Request, Task};

/// Returns the error of a kernel whose compile has ended. `output` is the draft's folder.
pub(crate) fn find(
    outcome: &mut Outcome,
    number: usize,
    request: &Request,
    output: &Path,
    reader: Option<&dyn Reader>,
) -> Option<String> {
    let Task::Estimate { targets, .. } = &request.task else { return None };
    let kernel = outcome.kernels.get(&number).filter(|_| outcome.done_kernels.contains(&number))?;
    if kernel.error.is_some() || !kernel.is_predicted {
        return kernel.error.as_ref().map(|failure| failure.message.clone());
    }
    let mut manifest = Manifest::new(request.command.clone());
    manifest.kernels.push(kernel.clone());
    name_targets(targets, &mut manifest);
    let error = reader?.find_error(&Capture { folder: output.to_owned(), manifest })?;
    outcome.note_refusal(number);
    Some(error)
}

pub(crate) fn write(output: &Path, question: usize, error: Option<&str>) -> Result<(), Error> {
    let path = path(output, question);
    let unfinished = path.with_extension("part");
    fs::write(&unfinished, serde_json::json!(error).to_string())
        .and_then(|()| fs::rename(&unfinished, &path))
        .map_err(io("write", &path))
}

/// Reads and removes an answer that is meant for a driver on another machine.
pub(crate) fn take(output: &Path, question: usize) -> Result<Vec<u8>, Error> {
    let path = path(output, question);
    fs::read(&path)
        .and_then(|bytes| fs::remove_file(&path).map(|()| bytes))
        .map_err(io("read", &path))
}

fn path(output: &Path, question: usize) -> PathBuf {
    output.join(format!("answer-{question}.json"))
}
