//! Names a trace's lines after the scopes of their ops, where it records no functions.

use std::collections::BTreeMap;

use cyclelens_model::{Place, Report};
use cyclelens_text::scopes::{around_op, shared_name};

/// A line is named after the ops that have this much of its time. XLA leaves small copies from other
/// scopes on many lines, and all that those share is the name of the program.
const MOST: f64 = 0.75;

/// The time in each scope, of the ops that a line makes itself and of those that it leads to.
#[derive(Default)]
struct Scopes<'a> {
    own: BTreeMap<&'a str, f64>,
    called: BTreeMap<&'a str, f64>,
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
            let scopes = if depth == 0 { own } else { called };
            *scopes.entry(around_op(&traced.scope)).or_default() += op.weight();
        }
    }
    let name = |(place, Scopes { own, called }): (&Place, Scopes)| {
        let scopes = costliest(if own.is_empty() { called } else { own });
        Some((place.clone(), shared_name(scopes)?.to_owned()))
    };
    let names: BTreeMap<Place, String> = lines.into_iter().filter_map(name).collect();
    for line in report.all_mut().flat_map(|kernel| &mut kernel.lines) {
        line.function = line.function.take().or_else(|| names.get(&line.place).cloned());
    }
}

/// Lists the fewest scopes that have [`MOST`] of the time.
fn costliest(scopes: BTreeMap<&str, f64>) -> impl Iterator<Item = &str> {
    let mut missing = MOST * scopes.values().sum::<f64>();
    let mut scopes = Vec::from_iter(scopes);
    scopes.sort_by(|a, b| b.1.total_cmp(&a.1));
    scopes.into_iter().map_while(move |(scope, time)| {
        let is_needed = missing >= 0.0;
        missing -= time;
        is_needed.then_some(scope)
    })
}
