//! Runs a child process that can be cancelled, and leaves none of its descendants behind.

use std::collections::VecDeque;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use crate::error::io;
use crate::process_tree::Tree;
use crate::running::{Ended, Lines, POLL, Running};
use crate::{Error, WarmWorkers};

/// Hears how a run goes, and can end it.
pub trait Observer {
    fn progress(&self, message: &str);
    /// A line that the child wrote, to either of its streams.
    fn output(&self, line: &str);
    fn is_cancelled(&self) -> bool;

    /// Whether an estimate was cancelled because no one wants its results any more, as when a newer
    /// one has started. Otherwise a cancelled one keeps what it has finished.
    fn is_abandoned(&self) -> bool {
        false
    }

    /// Something that the user should see even if the child's output is out of sight.
    fn note(&self, message: &str) {
        self.output(message);
    }

    /// Whether this process's standard input is meant for the user's program.
    fn shares_input(&self) -> bool {
        false
    }

    /// A caller that will run the program again keeps these, to spare each run its imports.
    fn workers(&self) -> Option<&WarmWorkers> {
        None
    }
}

/// Where a child's standard input comes from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Input {
    /// The caller of [`run`] sends it.
    Piped,
    Nothing,
    /// It is this process's own. The child must then start a session, in which it can read from a
    /// terminal without being stopped.
    Shared,
}

/// The last lines of a process's output.
#[derive(Default)]
pub(crate) struct Tail(VecDeque<String>);

struct Spawned {
    tree: Tree,
    is_piped: bool,
}

const TAIL_LINES: usize = 60;

/// Runs `command` to its end.
///
/// `hear` is called with each line that the child prints, and with `None` at the start and while
/// the child is quiet. It can send bytes to the child's standard input, which stays open. If it
/// returns true, the line is kept from the observer and from the tail. An error kills the child.
pub(crate) fn run(
    mut command: Command,
    input: Input,
    observer: &dyn Observer,
    mut hear: impl FnMut(Option<&str>, &Sender<Vec<u8>>) -> Result<bool, Error>,
) -> Result<Ended, Error> {
    let program = Path::new(command.get_program()).to_owned();
    let (reader, writer) = std::io::pipe().map_err(io("start", &program))?;
    command
        .stdin(match input {
            Input::Piped => Stdio::piped(),
            Input::Nothing => Stdio::null(),
            Input::Shared => Stdio::inherit(),
        })
        .stdout(writer.try_clone().map_err(io("start", &program))?)
        .stderr(writer);
    #[cfg(unix)]
    if input != Input::Shared {
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
    }
    let mut tree = Tree(command.spawn().map_err(io("start", &program))?);
    // The command holds the pipe's other end, which must close for the reader to finish.
    drop(command);

    let (feed, inputs) = mpsc::channel::<Vec<u8>>();
    if let Some(mut input) = tree.0.stdin.take() {
        std::thread::spawn(move || inputs.iter().try_for_each(|bytes| input.write_all(&bytes)));
    }
    hear(None, &feed)?;

    let child = Box::new(Spawned { tree, is_piped: input == Input::Piped });
    follow(child, &program, Lines::of(reader), observer, |line| hear(line, &feed))
}

/// Passes on the output of a `child` until that has ended. `hear` is as for [`run`].
pub(crate) fn follow(
    mut child: Box<dyn Running + '_>,
    program: &Path,
    mut lines: Lines,
    observer: &dyn Observer,
    mut hear: impl FnMut(Option<&str>) -> Result<bool, Error>,
) -> Result<Ended, Error> {
    let mut tail = Tail::default();
    let mut ended: Option<Ended> = None;
    loop {
        let received = lines.next();
        let heard = hear(received.as_deref().ok());
        if let (Ok(line), false) = (&received, matches!(heard, Ok(true))) {
            observer.output(line);
            tail.push(line.clone());
        }
        let is_asking = ended.is_none() && child.is_asking();
        let failure = match heard {
            _ if observer.is_cancelled() => Some(Error::Cancelled),
            Ok(_) => is_asking.then(|| Error::Prompt { program: program.to_owned() }),
            Err(error) => Some(error),
        };
        if let Some(error) = failure {
            // The child must be killed before its input closes. Otherwise it would end by itself,
            // and its descendants could no longer be found.
            drop(child);
            return Err(error);
        }

        // After the child has ended, the loop goes on until its last line has been read.
        match (ended, received) {
            (Some(ended), Err(_)) => return Ok(Ended { tail: tail.into_lines(), ..ended }),
            (known @ Some(_), Ok(_)) => ended = known,
            (None, received) => {
                let is_closing = received == Err(RecvTimeoutError::Disconnected);
                let patience = if is_closing { POLL / 10 } else { Duration::ZERO };
                ended = child.wait(patience).map_err(io("wait for", program))?;
            }
        }
    }
}

impl Running for Spawned {
    fn wait(&mut self, patience: Duration) -> std::io::Result<Option<Ended>> {
        let status = self.tree.0.try_wait()?;
        match status {
            Some(_) => self.tree.kill(),
            None => std::thread::sleep(patience),
        }
        Ok(status.map(Ended::from))
    }

    /// A child that asks the terminal something from the background is stopped by the system.
    fn is_asking(&self) -> bool {
        self.is_piped && self.tree.is_stopped()
    }
}

impl Tail {
    pub(crate) fn push(&mut self, line: String) {
        if self.0.len() == TAIL_LINES {
            self.0.pop_front();
        }
        self.0.push_back(line);
    }

    pub(crate) fn into_lines(self) -> Vec<String> {
        self.0.into()
    }
}
