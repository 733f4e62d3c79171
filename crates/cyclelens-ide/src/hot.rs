//! The hottest kernels and their hottest lines, to jump through.

use cyclelens_model::{LineReport, Measure, Place, words};
use cyclelens_source::Fate;
use serde::Serialize;

use crate::hints::figure;
use crate::{HintOptions, Shown};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Hot {
    /// None for a kernel whose `def` cannot be placed, and for a line whose source is missing.
    #[serde(flatten)]
    pub place: Option<Place>,
    pub label: String,
    /// A kernel's name and shapes, or a line's text.
    pub text: String,
    /// In the kernel's own quantity. The field's name in JSON is part of the contract.
    #[serde(rename = "cycles")]
    pub cost: u64,
    /// A kernel's lines, hottest first.
    pub lines: Vec<Hot>,
}

/// The kernels that have lines in `current` come first, and then those with most total time. Lines
/// count by their own cost, and changed ones are left out.
pub fn hottest(kernels: &[Shown], options: HintOptions, current: Option<&str>) -> Vec<Hot> {
    let mut kernels: Vec<&Shown> =
        kernels.iter().filter(|shown| shown.kernel.total.is_some()).collect();
    kernels.sort_by(|a, b| b.kernel.weight().total_cmp(&a.kernel.weight()));
    kernels.sort_by_key(|shown| !current.is_some_and(|path| shown.maps.contains_key(path)));
    let describe = |shown: &Shown| {
        let kernel = shown.kernel;
        let state = if shown.is_out_of_date() { " · out of date" } else { "" };
        let floor = options.reaching_hottest_of(kernel).floor;
        let line = |entry: &LineReport| {
            let cost =
                Some(entry.own).filter(|&own| !own.is_zero() && kernel.share_of(own) >= floor)?;
            let file = entry.place.file.as_str();
            let (place, text) = match (shown.texts.get(file), shown.fate(file, entry.place.line)) {
                (Some(text), Fate::Kept(line)) => {
                    let source = text.line(line).unwrap_or_default().trim();
                    (Some(Place { file: file.to_owned(), line }), source.to_owned())
                }
                (Some(_), _) => return None,
                (None, _) => {
                    let name =
                        entry.function.as_ref().map_or(String::new(), |it| format!(" in {it}"));
                    let place = shown.name_of(&entry.place, None);
                    (None, format!("{place}{name}, whose source is missing"))
                }
            };
            let each = entry.per_iteration.map(|each| each * cost.share_of(entry.inclusive));
            let amount = match options.measure {
                Measure::Share => String::new(),
                measure => format!(" {}", figure(kernel, cost, each, measure)),
            };
            let label = format!("{}{amount}{state}", words::share(kernel, cost));
            Some(Hot { label, text, place, cost: cost.0, lines: Vec::new() })
        };
        let mut lines: Vec<Hot> = kernel.lines.iter().filter_map(line).collect();
        lines.sort_by_key(|line| std::cmp::Reverse(line.cost));
        let cost = kernel.total.unwrap_or_default();
        Hot {
            place: kernel.definition.as_ref().and_then(|place| shown.moved(place)),
            label: format!(
                "{} · {}{state}",
                words::total(kernel).unwrap_or_default(),
                words::provenance(kernel, None)
            ),
            text: format!("{} {}", kernel.identity.name, kernel.identity.variant),
            cost: cost.0,
            lines,
        }
    };
    kernels.into_iter().map(describe).collect()
}
