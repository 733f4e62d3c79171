//! Runs a child process that can be cancelled, and leaves none of its descendants behind.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use crate::Error;
use crate::error::io;

/// Hears how a run goes, and can end it.
pub trait Observer {
    fn progress(&self, message: &str);
    /// A line that the child wrote, to either of its streams.
    fn output(&self, line: &str);
    fn is_cancelled(&self) -> bool;
}

pub(crate) struct Ended {
    /// None if a signal ended it.
    pub(crate) code: Option<i32>,
    pub(crate) status: String,
    /// The last lines of its output.
    pub(crate) tail: Vec<String>,
}

const POLL: Duration = Duration::from_millis(20);
pub(crate) const TAIL_LINES: usize = 60;
const LONGEST_LINE: u64 = 1 << 16;

/// Calls `hear` with each line of the child's, and now and then with none. It returns whether the
/// line was for it alone, and may send bytes to the child's standard input, which stays open.
pub(crate) fn run(
    mut command: Command,
    observer: &dyn Observer,
    mut hear: impl FnMut(Option<&str>, &Sender<Vec<u8>>) -> bool,
) -> Result<Ended, Error> {
    let program = Path::new(command.get_program()).to_owned();
    let (reader, writer) = std::io::pipe().map_err(io("start", &program))?;
    command
        .stdin(Stdio::piped())
        .stdout(writer.try_clone().map_err(io("start", &program))?)
        .stderr(writer);
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    let mut tree = Tree(command.spawn().map_err(io("start", &program))?);
    // The command holds the pipe's other end, which must close for the reader to finish.
    drop(command);

    let (feed, inputs) = mpsc::channel::<Vec<u8>>();
    if let Some(mut input) = tree.0.stdin.take() {
        std::thread::spawn(move || inputs.iter().try_for_each(|bytes| input.write_all(&bytes)));
    }
    hear(None, &feed);

    let (sender, lines) = mpsc::sync_channel(256);
    std::thread::spawn(move || {
        let mut reader = BufReader::new(reader);
        let mut line = Vec::new();
        while (&mut reader).take(LONGEST_LINE).read_until(b'\n', &mut line).is_ok_and(|n| n > 0)
            && sender.send(String::from_utf8_lossy(&line).trim_end().to_owned()).is_ok()
        {
            line.clear();
        }
    });
    let mut tail = VecDeque::new();
    let mut status: Option<std::process::ExitStatus> = None;
    loop {
        let received = lines.recv_timeout(POLL);
        let is_taken = hear(received.as_deref().ok(), &feed);
        if let (Ok(line), false) = (&received, is_taken) {
            observer.output(line);
            tail.drain(..(tail.len() + 1).saturating_sub(TAIL_LINES));
            tail.push_back(line.clone());
        }
        if observer.is_cancelled() {
            // Before its input closes: it would then end by itself, and orphan its descendants.
            drop(tree);
            return Err(Error::Cancelled);
        }

        match (status, received) {
            (Some(status), Err(_)) => {
                return Ok(Ended {
                    code: status.code(),
                    status: status.to_string(),
                    tail: tail.into(),
                });
            }
            (Some(_), Ok(_)) => {}
            (None, received) => {
                status = tree.0.try_wait().map_err(io("wait for", &program))?;
                if status.is_some() {
                    tree.kill();
                } else if received == Err(RecvTimeoutError::Disconnected) {
                    std::thread::sleep(POLL / 10);
                }
            }
        }
    }
}

/// A child that leads its own process group.
struct Tree(Child);

impl Tree {
    fn kill(&mut self) {
        #[cfg(unix)]
        {
            use rustix::process::{Pid, Signal, kill_process, kill_process_group};
            // A descendant may have left the group.
            for pid in descendants(self.0.id())
                .into_iter()
                .filter_map(|id| Pid::from_raw(id.cast_signed()))
            {
                let _ = kill_process(pid, Signal::KILL);
            }
            let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        }
        let _ = self.0.kill();
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        if matches!(self.0.try_wait(), Ok(None)) {
            self.kill();
            let _ = self.0.wait();
        }
    }
}

/// Empty where there is no `/proc`.
#[cfg(unix)]
fn descendants(root: u32) -> Vec<u32> {
    let parent_of = |entry: std::fs::DirEntry| {
        let pid: u32 = entry.file_name().to_str()?.parse().ok()?;
        let stat = std::fs::read_to_string(entry.path().join("stat")).ok()?;
        Some((pid, stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()?))
    };
    let all: Vec<(u32, u32)> =
        std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(parent_of).collect();
    let mut found = vec![root];
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(all.iter().filter(|(_, other)| *other == parent).map(|(pid, _)| pid));
        next += 1;
    }
    found.split_off(1)
}
