//! Progress and messages on standard error, and cancelling with Ctrl-C.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anstyle::AnsiColor;
use cyclelens_capture::Observer;
use indicatif::{ProgressBar, ProgressFinish};

use crate::render::printable;

static CANCELLED: AtomicBool = AtomicBool::new(false);

/// A spinner on a terminal, and plain lines anywhere else.
pub(crate) struct Progress {
    bar: ProgressBar,
    shares_input: bool,
}

impl Progress {
    pub(crate) fn start() -> Progress {
        // The program runs in a process group of its own, so it must be told. Without the handler
        // it still ends, when it sees that cyclelens has.
        let _ = ctrlc::set_handler(|| {
            if CANCELLED.swap(true, Ordering::Relaxed) {
                std::process::exit(crate::status::INTERRUPTED.into());
            }
        });
        let bar = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        Progress { bar, shares_input: false }
    }

    /// Gives the program that is run our standard input.
    pub(crate) fn sharing_input(self) -> Progress {
        Progress { shares_input: true, ..self }
    }
}

impl Observer for Progress {
    fn progress(&self, message: &str) {
        // It names the user's kernels and files.
        let message = printable(message).replace('\n', " ");
        if self.bar.is_hidden() {
            self.output(&format!("cyclelens: {message}"));
        }
        self.bar.set_message(message);
    }

    fn output(&self, line: &str) {
        let _ = self.bar.suspend(|| writeln!(std::io::stderr(), "{line}"));
    }

    fn note(&self, message: &str) {
        self.bar.suspend(|| complain("note", message));
    }

    fn is_cancelled(&self) -> bool {
        CANCELLED.load(Ordering::Relaxed)
    }

    fn shares_input(&self) -> bool {
        self.shares_input
    }
}

/// `level` is `error`, `warning` or `note`.
pub(crate) fn complain(level: &str, message: &str) {
    let style =
        if level == "error" { AnsiColor::Red } else { AnsiColor::Yellow }.on_default().bold();
    let _ = writeln!(anstream::stderr(), "{style}{level}:{style:#} {}", printable(message));
}
