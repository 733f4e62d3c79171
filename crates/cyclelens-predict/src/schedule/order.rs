//! Lists a block's instructions so that few values are live at once.
//!
//! What enters a slow unit comes first, in the order in which the units could take it. The results
//! of a kernel that uses no such unit are finished row by row, each with all that it needs.

use super::task::Task;
use super::tasks::Tasks;
use crate::code::{Code, Kind};

/// Returns the tasks, each after its inputs and after the one before it in its queue.
pub(super) fn depth_first(code: &Code, tasks: &Tasks) -> Vec<u32> {
    let mut walk = Walk {
        tasks,
        order: Vec::with_capacity(tasks.len()),
        is_listed: vec![false; tasks.len()],
        users_left: (0..tasks.len()).map(|task| tasks.users(task).len() as u32).collect(),
        followers: Vec::new(),
    };
    let mut stack = Vec::new();
    for root in roots(code, tasks) {
        stack.push(root);
        while let Some(&top) = stack.last() {
            if walk.is_listed[top] {
                stack.pop();
            } else if let Some(first) = walk.missing(&tasks.all[top]) {
                stack.push(first);
            } else {
                walk.list(top);
            }
        }
    }
    walk.order
}

/// Lists the tasks that enter a queue and those that nothing uses, the most urgent first.
fn roots(code: &Code, tasks: &Tasks) -> Vec<usize> {
    let is_quick = |task: &Task| {
        matches!(task.kind, Kind::Valu | Kind::Mask | Kind::Load | Kind::Store | Kind::Scalar)
    };
    // These are the times that the queues alone would allow.
    let mut times = vec![0_u32; tasks.len()];
    let mut roots = Vec::new();
    for (index, task) in tasks.all.iter().enumerate() {
        let inputs = task.inputs().map(|input| {
            let producer = &tasks.all[input];
            times[input] + if is_quick(producer) { 0 } else { producer.latency.into() }
        });
        let in_queue = task.previous().map_or(0, |previous| times[previous] + u32::from(task.gap));
        times[index] = (inputs.max().unwrap_or(0) + u32::from(task.delay)).max(in_queue);
        if task.previous().is_some() || tasks.users(index).is_empty() {
            roots.push(index);
        }
    }
    let op_of = |task: usize| code.instructions[tasks.all[task].instruction as usize].op;
    let mut keyed = Vec::with_capacity(roots.len());
    for of_op in roots.chunk_by(|&a, &b| op_of(a) == op_of(b)) {
        for (place, &root) in of_op.iter().enumerate() {
            let progress = ((place as u64 + 1) << 24) / of_op.len() as u64;
            keyed.push((times[root], progress as u32, root));
        }
    }
    keyed.sort_unstable();
    keyed.into_iter().map(|(.., root)| root).collect()
}

struct Walk<'a> {
    tasks: &'a Tasks,
    order: Vec<u32>,
    is_listed: Vec<bool>,
    users_left: Vec<u32>,
    followers: Vec<usize>,
}

impl Walk<'_> {
    /// Returns something that must be listed before `task` can be.
    fn missing(&self, task: &Task) -> Option<usize> {
        task.previous().into_iter().chain(task.inputs()).find(|&other| !self.is_listed[other])
    }

    /// Lists `first`, and then whatever can follow at once and needs no further register.
    fn list(&mut self, first: usize) {
        /// The users of a value that has more than this are not looked through.
        const FEW: usize = 8;
        self.followers.push(first);
        while let Some(index) = self.followers.pop() {
            let task = &self.tasks.all[index];
            let frees =
                |input: usize| self.tasks.all[input].has_vreg && self.users_left[input] == 1;
            let is_due = index == first
                || matches!(task.kind, Kind::Pop | Kind::TransposeOut)
                || task.inputs().any(frees);
            if self.is_listed[index] || !is_due || self.missing(task).is_some() {
                continue;
            }
            self.is_listed[index] = true;
            self.order.push(index as u32);
            task.inputs().for_each(|input| self.users_left[input] -= 1);
            let nearly_dead = task.inputs().filter(|&input| self.users_left[input] == 1);
            for value in nearly_dead.chain([index]) {
                let users = self.tasks.users(value);
                if users.len() <= FEW {
                    self.followers.extend(users.iter().rev().map(|&user| user as usize));
                }
            }
        }
    }
}
