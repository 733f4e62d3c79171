//! Counts the calls of each op on a GPU, where one call may launch several kernels.
//!
//! A trace lists only the kernels. A call's kernels follow each other on a stream, so a call ends
//! where another op begins, or where the op's kernels start over: `clear main finish clear main
//! finish` is two calls.

use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};

pub(super) struct Calls<K> {
    /// The op that ran last on this stream, and the kernels that it has launched in a row.
    op: Option<K>,
    kernels: Vec<i64>,
    launch: Option<i64>,
    on_this_stream: FxHashMap<K, (u64, FxHashSet<i64>)>,
    /// For each op and kernel, the op's calls on the streams that ran that kernel.
    by_kernel: FxHashMap<(K, i64), u64>,
}

impl<K: Copy + Eq + Hash> Calls<K> {
    pub(super) fn new() -> Self {
        let (kernels, on_this_stream, by_kernel) = Default::default();
        Calls { op: None, kernels, launch: None, on_this_stream, by_kernel }
    }

    /// `launch` is the host's call that started the kernel. All the kernels of a graph share one.
    pub(super) fn add(&mut self, op: K, kernel: i64, launch: Option<i64>) {
        if self.op != Some(op) {
            self.end_row();
        } else if launch.is_some() && launch == self.launch {
            return;
        }
        (self.op, self.launch) = (Some(op), launch);
        self.kernels.push(kernel);
    }

    pub(super) fn end_stream(&mut self) {
        self.end_row();
        for (op, (calls, kernels)) in self.on_this_stream.drain() {
            for kernel in kernels {
                *self.by_kernel.entry((op, kernel)).or_default() += calls;
            }
        }
    }

    /// Takes in another stream's.
    pub(super) fn merge(&mut self, mut other: Calls<K>) {
        other.end_stream();
        for (key, calls) in other.by_kernel {
            *self.by_kernel.entry(key).or_default() += calls;
        }
    }

    /// Streams that ran the same kernel had calls of their own. Those that ran different kernels
    /// had parts of the same calls.
    pub(super) fn by_op(self) -> FxHashMap<K, u64> {
        let mut by_op: FxHashMap<K, u64> = FxHashMap::default();
        for ((op, _), calls) in self.by_kernel {
            let most = by_op.entry(op).or_default();
            *most = calls.max(*most);
        }
        by_op
    }

    fn end_row(&mut self) {
        let Some(op) = self.op.take() else { return };
        let (calls, kernels) = self.on_this_stream.entry(op).or_default();
        *calls += repeats(&self.kernels) as u64;
        kernels.extend(self.kernels.drain(..));
    }
}

/// Returns how often the shortest pattern of `row`, which is not empty, is there in whole.
fn repeats(row: &[i64]) -> usize {
    // This is Knuth, Morris and Pratt's table: the longest start of the row that also ends at each place.
    let mut overlaps = vec![0; row.len()];
    for at in 1..row.len() {
        let mut overlap = overlaps[at - 1];
        while overlap > 0 && row[at] != row[overlap] {
            overlap = overlaps[overlap - 1];
        }
        overlaps[at] = overlap + usize::from(row[at] == row[overlap]);
    }
    row.len() / (row.len() - overlaps[row.len() - 1])
}

#[cfg(test)]
mod tests {
    /// Each letter is a kernel of the op, and a space is another op.
    fn calls(streams: &[&str]) -> u64 {
        let mut calls = super::Calls::new();
        for stream in streams {
            stream.bytes().for_each(|kernel| calls.add(kernel != b' ', kernel.into(), None));
            calls.end_stream();
        }
        calls.by_op()[&true]
    }

    #[test]
    fn a_call_ends_at_another_op_or_where_its_kernels_start_over() {
        for (stream, expected) in
            [("aaa", 3), ("abcabc", 2), ("aba", 1), ("aabaab", 2), ("ab ac ab", 3), ("bcabcab", 2)]
        {
            assert_eq!(calls(&[stream]), expected, "{stream}");
        }
    }

    #[test]
    fn streams_share_calls_unless_they_run_the_same_kernels() {
        assert_eq!(calls(&["aa", "bb"]), 2);
        assert_eq!(calls(&["abab", "ab"]), 3);
    }

    #[test]
    fn the_kernels_of_one_graph_are_one_call() {
        let mut calls = super::Calls::new();
        [7, 7, 7, 8, 8, 8].into_iter().for_each(|launch| calls.add((), 0, Some(launch)));
        calls.end_stream();
        assert_eq!(calls.by_op()[&()], 2);
    }
}
