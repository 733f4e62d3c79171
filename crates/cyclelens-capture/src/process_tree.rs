//! Ends a child process together with all of its descendants.

use std::process::Child;

/// A child that leads its own process group. If it still runs when this is dropped, it is killed.
pub(crate) struct Tree(pub(crate) Child);

impl Tree {
    /// The system stops a whole process group if any of its members reads from the terminal.
    pub(crate) fn is_stopped(&self) -> bool {
        #[cfg(unix)]
        {
            use rustix::process::{Pid, Signal, WaitId, WaitIdOptions as Options, waitid};
            let options = Options::STOPPED | Options::NOHANG | Options::NOWAIT;
            let status = waitid(WaitId::Pid(Pid::from_child(&self.0)), options).ok().flatten();
            let signal = status.and_then(|status| status.stopping_signal());
            [Signal::TTIN, Signal::TTOU].iter().any(|known| signal == Some(known.as_raw()))
        }
        #[cfg(not(unix))]
        false
    }

    pub(crate) fn kill(&mut self) {
        #[cfg(unix)]
        {
            use rustix::process::{Pid, Signal, kill_process, kill_process_group};
            // A descendant may have left the group, so each is also killed by its own id.
            for pid in descendants(self.0.id())
                .into_iter()
                .filter_map(|id| Pid::from_raw(id.cast_signed()))
            {
                let _ = kill_process(pid, Signal::KILL);
            }
            let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        }
        #[cfg(windows)]
        if matches!(self.0.try_wait(), Ok(None)) {
            let id = self.0.id().to_string();
            let _ = std::process::Command::new("taskkill").args(["/T", "/F", "/PID", &id]).output();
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

/// Returns the ids of a process's descendants, or none on a system without `/proc`.
#[cfg(unix)]
fn descendants(root: u32) -> Vec<u32> {
    struct Process {
        id: u32,
        parent: u32,
    }
    let read = |entry: std::fs::DirEntry| {
        let id = entry.file_name().to_str()?.parse().ok()?;
        // The line is `id (name) state parent ...`, and the name may hold any character.
        let stat = std::fs::read_to_string(entry.path().join("stat")).ok()?;
        let parent = stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()?;
        Some(Process { id, parent })
    };
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let all: Vec<Process> = entries.filter_map(read).collect();
    let mut found = vec![root];
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(all.iter().filter(|other| other.parent == parent).map(|child| child.id));
        next += 1;
    }
    found.split_off(1)
}
