//! Puts ops into groups. In each way of grouping, an op is in exactly one group.

use std::collections::{BTreeMap, BTreeSet};

use cyclelens_machine::Microseconds;
use cyclelens_text::scopes::{around_op, shared_name};

use super::names;
use crate::{Efficiency, Group, KernelReport, Place, is_generic, unnumbered};

const NO_CATEGORY: &str = "(no category)";
const NO_SCOPE: &str = "(no scope)";

/// What tells ops of one name apart.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Source<'a> {
    Any,
    Line(&'a Place),
    Program(&'a str),
}

pub(super) fn by_kernel(kernels: &[KernelReport], ops: &[usize]) -> Vec<Group> {
    let key = |op| (kernel_name(op), source(op));
    groups(kernels, ops, key, |(name, _), _| (*name).to_owned())
}

/// The family of one of PyTorch's own kernels is the operator that launches it.
pub(super) fn by_family(kernels: &[KernelReport], ops: &[usize]) -> Vec<Group> {
    fn name(op: &KernelReport) -> &str {
        op.identity.torch_op().unwrap_or(kernel_name(op))
    }
    let key = |op| (names::without_sizes(name(op)), source(op));
    groups(kernels, ops, key, |(pattern, _), ops| {
        only(ops.iter().map(|op| name(op))).unwrap_or(pattern).to_owned()
    })
}

/// There are none if the trace names no category.
pub(super) fn by_category(kernels: &[KernelReport], ops: &[usize]) -> Vec<Group> {
    if ops.iter().all(|&index| category(&kernels[index]).is_none()) {
        return Vec::new();
    }
    groups(kernels, ops, category, |name, _| name.unwrap_or(NO_CATEGORY).to_owned())
}

pub(super) fn by_scope(kernels: &[KernelReport], ops: &[usize]) -> Vec<Group> {
    fn written(op: &KernelReport) -> (&str, &str) {
        op.runs.traced.as_ref().map_or(("", ""), |it| (&it.scope, &it.program))
    }
    let all = BTreeSet::from_iter(ops.iter().map(|&index| written(&kernels[index])));
    if all.iter().all(|(scope, _)| scope.is_empty()) {
        return Vec::new();
    }
    let paths = names::scope_paths(all);
    let key = |op| &paths[&written(op)].joined;
    groups(kernels, ops, key, |joined, ops| {
        let name = only(ops.iter().map(|op| &paths[&written(op)].exact)).unwrap_or(joined);
        if name.is_empty() { NO_SCOPE.to_owned() } else { name.clone() }
    })
}

fn kernel_name(op: &KernelReport) -> &str {
    unnumbered(op.identity.short_name())
}

pub(super) fn category(op: &KernelReport) -> Option<&str> {
    op.runs.traced.as_ref()?.category.as_deref()
}

/// XLA calls unrelated ops `fusion`, so those are one kernel only if one line makes them.
fn source(op: &KernelReport) -> Source<'_> {
    match (op.launch.first(), &op.runs.traced) {
        _ if !is_generic(op.identity.short_name()) => Source::Any,
        (Some(place), _) => Source::Line(place),
        (None, traced) => Source::Program(traced.as_ref().map_or("", |it| &it.program)),
    }
}

/// Returns the value that all have, if they agree.
fn only<T: PartialEq>(mut values: impl Iterator<Item = T>) -> Option<T> {
    let first = values.next()?;
    values.all(|other| other == first).then_some(first)
}

fn groups<'a, K: Ord>(
    kernels: &'a [KernelReport],
    ops: &[usize],
    key: impl Fn(&'a KernelReport) -> K,
    name: impl Fn(&K, &[&'a KernelReport]) -> String,
) -> Vec<Group> {
    let mut members = BTreeMap::<K, Vec<usize>>::new();
    for &index in ops {
        members.entry(key(&kernels[index])).or_default().push(index);
    }
    let group = |(key, mut indices): (K, Vec<usize>)| {
        indices.sort_by(|&a, &b| kernels[b].weight().total_cmp(&kernels[a].weight()));
        let ops = Vec::from_iter(indices.iter().map(|&index| &kernels[index]));
        Group {
            name: name(&key, &ops),
            category: only(ops.iter().map(|op| category(op))).flatten().map(str::to_owned),
            kernels: BTreeSet::from_iter(ops.iter().map(|op| kernel_name(op))).len(),
            launches: ops.iter().map(|op| op.runs.mean_launches().unwrap_or(1.0)).sum(),
            time: Microseconds(ops.iter().map(|op| op.weight()).sum()),
            places: places(&ops),
            scope: shared_scope(&ops).map(str::to_owned),
            efficiency: Efficiency::of(&ops),
            ops: indices,
        }
    };
    let mut groups = Vec::from_iter(members.into_iter().map(group));
    groups.sort_by(|a, b| b.time.0.total_cmp(&a.time.0));
    groups
}

fn shared_scope<'a>(ops: &[&'a KernelReport]) -> Option<&'a str> {
    let traced = || ops.iter().filter_map(|op| op.runs.traced.as_ref());
    let scope = shared_name(BTreeSet::from_iter(traced().map(|it| around_op(&it.scope))));
    scope.or_else(|| only(traced().map(|it| it.program.as_str())).filter(|it| !it.is_empty()))
}

fn places(ops: &[&KernelReport]) -> Vec<Place> {
    let mut times = BTreeMap::<&Place, f64>::new();
    for (op, place) in ops.iter().filter_map(|op| Some((op, op.launch.first()?))) {
        *times.entry(place).or_default() += op.weight();
    }
    let mut places = Vec::from_iter(times);
    places.sort_by(|a, b| b.1.total_cmp(&a.1));
    places.into_iter().map(|(place, _)| place.clone()).collect()
}
