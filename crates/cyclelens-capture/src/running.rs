//! A process that is under way, whoever has started it: its output, and how it ends.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read};
use std::process::ExitStatus;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

pub(crate) const POLL: Duration = Duration::from_millis(20);
const LONGEST_LINE: u64 = 1 << 16;

/// A process that has been started. Dropping it before its end kills it and its descendants.
pub(crate) trait Running {
    /// Says how it has ended, once it has. What it has left running is then killed.
    fn wait(&mut self, patience: Duration) -> std::io::Result<Option<Ended>>;

    /// Whether it waits for an answer that nobody can give.
    fn is_asking(&self) -> bool {
        false
    }
}

/// The lines that a process writes.
pub(crate) struct Lines {
    held: VecDeque<String>,
    coming: Receiver<String>,
}

#[derive(Default)]
pub(crate) struct Ended {
    /// The exit code. There is none if a signal ended the process.
    pub(crate) code: Option<i32>,
    /// The code or the signal, in words.
    pub(crate) status: String,
    /// The last lines of its output.
    pub(crate) tail: Vec<String>,
}

impl Lines {
    /// Reads lines on another thread. A very long line arrives in pieces.
    pub(crate) fn of(pipe: impl Read + Send + 'static) -> Lines {
        let (sender, coming) = mpsc::sync_channel(256);
        std::thread::spawn(move || {
            let mut reader = BufReader::new(pipe);
            let mut line = Vec::new();
            while (&mut reader).take(LONGEST_LINE).read_until(b'\n', &mut line).is_ok_and(|n| n > 0)
                && sender.send(String::from_utf8_lossy(&line).trim_end().to_owned()).is_ok()
            {
                line.clear();
            }
        });
        Lines { held: VecDeque::new(), coming }
    }

    /// Waits a moment for a line, and keeps it for later. Returns false once the pipe is closed.
    #[cfg(target_os = "linux")]
    pub(crate) fn hold_next(&mut self) -> bool {
        let received = self.coming.recv_timeout(POLL);
        let is_open = received != Err(RecvTimeoutError::Disconnected);
        self.held.extend(received);
        is_open
    }

    pub(crate) fn next_within(&mut self, patience: Duration) -> Result<String, RecvTimeoutError> {
        self.held.pop_front().map_or_else(|| self.coming.recv_timeout(patience), Ok)
    }

    pub(crate) fn next(&mut self) -> Result<String, RecvTimeoutError> {
        self.next_within(POLL)
    }
}

impl From<ExitStatus> for Ended {
    fn from(status: ExitStatus) -> Ended {
        Ended { code: status.code(), status: status.to_string(), tail: Vec::new() }
    }
}

impl Ended {
    /// Returns the last line of output that is not empty.
    pub(crate) fn last_words(&self) -> Option<&str> {
        self.tail.iter().map(String::as_str).rfind(|line| !line.is_empty())
    }
}
