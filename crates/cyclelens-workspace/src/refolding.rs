//! Folds the frames of libraries out of a trace's saved report, as they are out of a trace.
//!
//! Which files count as libraries differs between releases. A baseline that had an op on PyTorch's
//! `module.py` must still meet that op, and its time, on the user's line.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use cyclelens_model::{Cost, Detail, KernelReport, Place, Report};
use cyclelens_text::frames::{fold, is_library};
use cyclelens_text::is_installed;

/// By the line that had them, the time of each op and the line that it has now.
type Moves = BTreeMap<Place, Vec<(f64, Option<Place>)>>;

/// A report whose frames are folded already stays as it is.
pub(crate) fn refold(report: &mut Report) {
    if report.steps.is_none() {
        return;
    }
    let (mut moves, mut has_changed) = (Moves::new(), false);
    for op in &mut report.kernels {
        let (Some(first), depth) = (op.launch.first().cloned(), op.launch.len()) else { continue };
        fold(&mut op.launch, telling_path);
        has_changed |= op.launch.len() != depth;
        if is_library(telling_path(&first)) {
            moves.entry(first.clone()).or_default().push((op.weight(), op.launch.first().cloned()));
        }
        if op.launch.len() != depth && op.origin.detail == Detail::Op {
            refold_op(op, &first);
        }
    }
    if let Some(overview) = report.overview.as_mut().filter(|_| has_changed) {
        let kept = BTreeSet::from_iter(report.kernels.iter().flat_map(|op| &op.launch));
        moves.iter().for_each(|(from, ops)| move_time(overview, from, ops));
        overview.lines.retain(|line| {
            !line.own.is_zero()
                || kept.contains(&line.place)
                || !is_library(telling_path(&line.place))
        });
    }
}

/// Finds the user's line for each library's line that `old` ops stand on. Their stacks may have been
/// cut before the user's frame, which the `new` ops of the same scopes then tell.
///
/// `moved` says where a line of the old ops is now. A line that they have already is no one's caller.
pub(crate) fn lost_callers<'a>(
    old: &[&'a KernelReport],
    new: &[&'a KernelReport],
    moved: &dyn Fn(&Place) -> Option<Place>,
) -> BTreeMap<&'a Place, &'a Place> {
    let scope_and_place = |op: &&'a KernelReport| {
        let traced = op.runs.traced.as_ref().filter(|it| !it.scope.is_empty())?;
        Some((&traced.scope, op.launch.first()?))
    };
    let cut = old.iter().filter_map(scope_and_place).filter(|it| is_library(telling_path(it.1)));
    let mut callers = BTreeMap::<&Place, BTreeSet<&Place>>::new();
    for (scope, place) in BTreeSet::from_iter(cut) {
        let alike = new.iter().filter_map(scope_and_place).filter(|it| it.0 == scope);
        callers.entry(place).or_default().extend(alike.map(|(_, caller)| caller));
    }
    let places = BTreeSet::from_iter(old.iter().flat_map(|op| &op.launch));
    let mut taken = BTreeSet::from_iter(places.into_iter().filter_map(moved));
    let only = |(place, callers): (&'a Place, BTreeSet<&'a Place>)| {
        let caller = *callers.first().filter(|_| callers.len() == 1)?;
        taken.insert(caller.clone()).then_some((place, caller))
    };
    callers.into_iter().filter_map(only).collect()
}

/// A baseline names the project's own files from its root, and there `jax/model.py` is the user's.
fn telling_path(place: &Place) -> &str {
    let is_telling = is_installed(&place.file) || Path::new(&place.file).has_root();
    if is_telling { &place.file } else { "" }
}

/// All of an op's time is on one line, which was `first`.
fn refold_op(op: &mut KernelReport, first: &Place) {
    let now = op.launch.first().cloned();
    if now.as_ref() != Some(first) {
        move_time(op, first, &[(1.0, now)]);
    }
    op.lines.retain(|line| op.launch.contains(&line.place) || !line.own.is_zero());
}

/// Shares the own cost of the line `from` among the lines that its ops have now.
fn move_time(kernel: &mut KernelReport, from: &Place, ops: &[(f64, Option<Place>)]) {
    let all: f64 = ops.iter().map(|(time, _)| time).sum();
    let line = kernel.lines.iter_mut().find(|line| line.place == *from);
    let Some(Cost(own)) = line.filter(|_| all > 0.0).map(|line| std::mem::take(&mut line.own))
    else {
        return;
    };
    // It is the running sum that is rounded, so that the parts add up.
    let (mut sum, mut given) = (0.0, 0);
    for (time, to) in ops {
        sum += time;
        let part = Cost::rounded(own as f64 * (sum / all)).0.saturating_sub(given);
        given = given.saturating_add(part);
        let cost = match kernel.lines.iter_mut().find(|line| Some(&line.place) == to.as_ref()) {
            Some(line) => &mut line.own,
            None => kernel.unattributed.get_or_insert_default(),
        };
        cost.0 = cost.0.saturating_add(part);
    }
}
