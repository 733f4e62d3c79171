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
        kill_descendants(self.0.id());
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

/// Kills the descendants of a process, and the group that it leads.
#[cfg(unix)]
pub(crate) fn kill_descendants(root: u32) {
    use rustix::process::{Pid, Signal, kill_process, kill_process_group};
    let pid = |id: u32| Pid::from_raw(id.cast_signed());
    // A descendant may have left the group, so each is also killed by its own id.
    for descendant in descendants(root).into_iter().filter_map(pid) {
        let _ = kill_process(descendant, Signal::KILL);
    }
    let _ = pid(root).map(|group| kill_process_group(group, Signal::KILL));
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
