//! Names a trace's lines after the scopes of their ops, where it records no functions.

use std::collections::{BTreeMap, BTreeSet};

use cyclelens_model::{Place, Report};
use cyclelens_text::scopes::{around_op, shared_name};

/// The scopes of the ops that a line makes itself, and of those that it leads to.
#[derive(Default)]
struct Scopes<'a> {
    own: BTreeSet<&'a str>,
    called: BTreeSet<&'a str>,
}

/// A line that has the name of its function keeps that.
pub(crate) fn name_by_scopes(report: &mut Report) {
    let mut lines = BTreeMap::<&Place, Scopes>::new();
    for op in &report.kernels {
        let Some(traced) = op.runs.traced.as_ref().filter(|it| !it.scope.is_empty()) else {
            continue;
        };
        for (depth, place) in op.launch.iter().enumerate() {
            let Scopes { own, called } = lines.entry(place).or_default();
            if depth == 0 { own } else { called }.insert(around_op(&traced.scope));
        }
    }
    let name = |(place, Scopes { own, called }): (&Place, Scopes)| {
        Some((place.clone(), shared_name(if own.is_empty() { called } else { own })?.to_owned()))
    };
    let names: BTreeMap<Place, String> = lines.into_iter().filter_map(name).collect();
    for line in report.all_mut().flat_map(|kernel| &mut kernel.lines) {
        line.function = line.function.take().or_else(|| names.get(&line.place).cloned());
    }
}
