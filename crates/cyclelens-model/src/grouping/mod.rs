//! Adds up a trace's ops. It reads only the report's kernels, so a saved report gives the same sums.

use std::collections::{BTreeMap, BTreeSet};

use cyclelens_machine::Microseconds;

use crate::{Breakdown, Efficiency, Group, KernelReport, Place, Report, is_generic, unnumbered};

/// Gives a trace's report its breakdown.
pub fn add_breakdown(report: &mut Report) {
    let kernels = &report.kernels;
    let ops = Vec::from_iter((0..kernels.len()).filter(|&at| kernels[at].runs.traced.is_some()));
    let by_kernel = groups(kernels, &ops, |op| {
        let name = &op.identity.name;
        (unnumbered(name).to_owned(), op.launch.first().filter(|_| is_generic(name)))
    });
    report.breakdown = (!ops.is_empty()).then(|| Breakdown {
        time: Microseconds(ops.iter().map(|&at| kernels[at].weight()).sum()),
        families: by_kernel.clone(),
        kernels: by_kernel,
        ..Breakdown::default()
    });
}

/// `key` gives an op's group: its name, and what tells it from others of that name.
fn groups<'a, K: Ord>(
    kernels: &'a [KernelReport],
    ops: &[usize],
    key: impl Fn(&'a KernelReport) -> (String, K),
) -> Vec<Group> {
    let mut members = BTreeMap::<_, Vec<usize>>::new();
    for &index in ops {
        members.entry(key(&kernels[index])).or_default().push(index);
    }
    let mut groups =
        Vec::from_iter(members.into_iter().map(|((name, _), ops)| group(name, ops, kernels)));
    groups.sort_by(|a, b| b.time.0.total_cmp(&a.time.0));
    groups
}

fn group(name: String, mut indices: Vec<usize>, kernels: &[KernelReport]) -> Group {
    indices.sort_by(|&a, &b| kernels[b].weight().total_cmp(&kernels[a].weight()));
    let ops = Vec::from_iter(indices.iter().map(|&index| &kernels[index]));
    let mut by_place = BTreeMap::<&Place, f64>::new();
    for (op, place) in ops.iter().filter_map(|op| Some((op, op.launch.first()?))) {
        *by_place.entry(place).or_default() += op.weight();
    }
    let mut places = Vec::from_iter(by_place);
    places.sort_by(|a, b| b.1.total_cmp(&a.1));
    let mut categories = ops.iter().map(|op| op.runs.traced.as_ref()?.category.as_ref());
    let category = categories.next().flatten();
    Group {
        name,
        category: category.filter(|_| categories.all(|other| other == category)).cloned(),
        kernels: BTreeSet::from_iter(ops.iter().map(|op| unnumbered(&op.identity.name))).len(),
        launches: ops.iter().map(|op| op.runs.mean_launches().unwrap_or(1.0)).sum(),
        time: Microseconds(ops.iter().map(|op| op.weight()).sum()),
        places: places.into_iter().map(|(place, _)| place.clone()).collect(),
        efficiency: Efficiency::of(&ops),
        ops: indices,
    }
}
