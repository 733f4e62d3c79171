//! Reads amounts of memory from Linux's files, in bytes.

use std::fs;

/// The memory of the machine, or the limit of the container if that is less.
pub(super) fn of_machine() -> Option<u64> {
    let limits = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    let limit = |file| fs::read_to_string(file).ok()?.trim().parse().ok();
    limits.into_iter().filter_map(limit).chain(field("/proc/meminfo", "MemTotal:")).min()
}

/// What a process has in memory, with the libraries that it shares.
pub(super) fn of_process(id: u32) -> Option<u64> {
    field(&format!("/proc/{id}/status"), "VmRSS:")
}

fn field(file: &str, name: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(name))?;
    Some(value.trim().strip_suffix(" kB")?.parse::<u64>().ok()? * 1024)
}
