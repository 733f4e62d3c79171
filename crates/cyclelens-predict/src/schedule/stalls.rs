//! Finds why no unit works in a cycle, and which op waits.

use cyclelens_model::{StallReason, Unit};
use cyclelens_timing::sharing::CONSUMER_DEPTH;

use super::ledger::Ledger;
use super::priced::Cost;
use super::registers::Packed;
use super::task::NONE;
use super::tasks::Tasks;
use crate::code::Kind;

/// Makes each cycle with no load a stall of the task that ends the wait.
pub(super) fn blame(
    tasks: &Tasks,
    packed: &Packed,
    loads: &[f64],
    cost_of: &[u32],
    branch: Option<usize>,
    ledger: &mut Ledger,
) {
    // A pop tells best what was waited for, and scalar code that fills a part of a wait does not end it.
    let weight = |task: usize| match &tasks.all[task] {
        task if task.kind == Kind::Pop => 2,
        task => usize::from(task.unit != Some(Unit::Scalar)),
    };
    let mut starters: Vec<Option<usize>> = vec![None; loads.len()];
    for task in (0..tasks.len()).filter(|&task| cost_of[task] != NONE && tasks.all[task].hold > 0) {
        let starter = &mut starters[packed.times[task] as usize];
        *starter = starter.filter(|&other| weight(other) >= weight(task)).or(Some(task));
    }
    let last = starters.iter().rev().flatten().next().copied();
    let mut next: Option<usize> = None;
    for (load, starter) in loads.iter().zip(starters).rev() {
        if let Some(starter) =
            starter.filter(|&it| weight(it) > 0 || next.is_none_or(|it| weight(it) == 0))
        {
            next = Some(starter);
        }
        if *load > 0.0 {
            continue;
        }
        match (next, branch) {
            (Some(task), _) => {
                let (waiter, reason, cause) = explain(task, tasks, packed, cost_of, &ledger.costs);
                ledger.stall(waiter, reason, cause, 1.0);
            }
            (None, Some(branch)) => {
                ledger.stall(cost_of[branch], StallReason::BranchDelay, None, 1.0)
            }
            (None, None) => {
                let waiter = last.map_or(0, |task| cost_of[task]);
                ledger.stall(waiter, StallReason::Dependency, None, 1.0);
            }
        }
    }
}

/// Returns the cost that waits before `task` can start, why it does, and the cost that it waits for.
fn explain(
    task: usize,
    tasks: &Tasks,
    packed: &Packed,
    cost_of: &[u32],
    costs: &[Cost],
) -> (u32, StallReason, Option<usize>) {
    let own = cost_of[task];
    let reason = match tasks.all[task].unit.filter(|_| tasks.all[task].kind == Kind::Pop) {
        Some(Unit::Mxu) => StallReason::MxuResult,
        Some(Unit::Xlu) => StallReason::XluResult,
        Some(Unit::Eup) => StallReason::EupResult,
        _ => {
            let inputs = tasks.all[task].inputs().filter(|&input| cost_of[input] != NONE);
            let latest = inputs.max_by_key(|&input| packed.times[input]);
            let is_reload = latest.is_some_and(|input| tasks.all[input].kind == Kind::Store);
            let reason = if is_reload { StallReason::StoreToLoad } else { StallReason::Dependency };
            return (own, reason, latest.map(|input| cost_of[input] as usize));
        }
    };
    let first_user = |&at: &usize| tasks.users(at).first().map(|&user| user as usize);
    let mut users = std::iter::successors(Some(task), first_user).take(CONSUMER_DEPTH);
    let waiter = users.find_map(|user| {
        (costs.get(cost_of[user] as usize)?.op != costs[own as usize].op).then_some(cost_of[user])
    });
    (waiter.unwrap_or(own), reason, Some(own as usize))
}
