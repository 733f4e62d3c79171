//! Inlay hints. Labels are short and start with the number, since editors cut long ones.

use std::collections::BTreeMap;

use cyclelens_model::format::{bar, count, percent, time};
use cyclelens_model::{KernelReport, Measure, Quantity, words};
use cyclelens_source::Fate;
use serde::Serialize;

use crate::shown::OnLine;
use crate::{File, Shown};

const BAR: usize = 6;

#[derive(Clone, Copy, Debug)]
pub struct HintOptions {
    /// The least share of its kernel that earns a line a hint.
    pub floor: f64,
    pub measure: Measure,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Hint {
    pub line: u32,
    pub label: String,
    /// The line's own share of its kernel. None on a total, a call or a changed line.
    pub heat: Option<f64>,
    pub stale: bool,
}

/// At most one for each line, in order.
pub fn hints(file: &File, options: HintOptions) -> Vec<Hint> {
    let mut hints = BTreeMap::new();
    for shown in &file.kernels {
        for origin in shown.lines_in(file.path) {
            let fate = shown.fate(file.path, origin);
            let Some(line) = fate.line().filter(|line| !hints.contains_key(line)) else { continue };
            let Some((label, heat)) =
                shown.on_line(file.path, origin).and_then(|on| label(shown, &on, options))
            else {
                continue;
            };
            hints.insert(
                line,
                match fate {
                    Fate::Kept(_) => Hint { line, label, heat, stale: false },
                    _ => Hint { line, label: "stale".to_owned(), heat: None, stale: true },
                },
            );
        }
    }
    hints.into_values().collect()
}

fn label(shown: &Shown, on: &OnLine, options: HintOptions) -> Option<(String, Option<f64>)> {
    let kernel = shown.kernel;
    let is_notable = |cycles: &u64| kernel.share_of(*cycles) >= options.floor;
    if on.is_definition {
        let cycles = kernel.cycles?;
        let bound = if kernel.lower_bound { "≥" } else { "" };
        let state = match kernel.time_us.filter(|_| kernel.quantity == Quantity::Cycles) {
            _ if shown.is_out_of_date => " · out of date".to_owned(),
            Some(time_us) => format!(" · {bound}{}", time(time_us)),
            None => String::new(),
        };
        let (total, target) =
            (words::short(kernel, cycles as f64), kernel.target.as_deref().unwrap_or("?"));
        let delta = shown.delta(None).map_or(String::new(), |delta| format!(" {delta}"));
        return Some((format!("{total}{delta}{state} · {target} {}", kernel.basis.name()), None));
    }
    if let Some(entry) = on.loops.first() {
        let cycles = entry.cycles.filter(is_notable)?;
        let figure = figure(kernel, cycles, entry.cycles_per_iteration, options.measure);
        let unit =
            words::main_unit(kernel, entry).map_or(String::new(), |unit| format!(" · {unit}"));
        return Some((figure + &unit, None));
    }
    let entry = on.line?;
    if kernel.quantity == Quantity::Instructions {
        // Code size is no cost, so it gets neither a bar nor heat. A load matters however short it is.
        let code = words::code(entry);
        let cycles =
            entry.inclusive_cycles.filter(|cycles| is_notable(cycles) || !code.is_empty())?;
        let delta =
            shown.delta(Some(&entry.place)).map_or(String::new(), |delta| format!(" {delta}"));
        let parts = [words::short(kernel, cycles as f64) + &delta]
            .into_iter()
            .chain(code.into_iter().take(2));
        return Some((parts.collect::<Vec<_>>().join(" · "), None));
    }
    let cycles = entry.inclusive_cycles.filter(is_notable)?;
    let share = kernel.share_of(cycles);
    let mut label = figure(kernel, cycles, entry.cycles_per_iteration, options.measure);
    // There is no room for both, and the bar still shows the share.
    if let Some(second) = shown
        .delta(Some(&entry.place))
        .or((options.measure != Measure::Share).then(|| percent(share)))
    {
        label = format!("{label} {second}");
    }
    let label = format!("{label} {}", bar(share, BAR)).trim_end().to_owned();
    Some((label, entry.cycles.filter(is_notable).map(|own| kernel.share_of(own))))
}

/// Falls back to cycles where the figure that is asked for is unknown.
fn figure(
    kernel: &KernelReport,
    cycles: u64,
    per_iteration: Option<f64>,
    measure: Measure,
) -> String {
    let bound = if kernel.lower_bound { "≥" } else { "" };
    match (measure, kernel.time_of(cycles), per_iteration) {
        (Measure::Share, ..) => percent(kernel.share_of(cycles)),
        (Measure::Time, Some(time_us), _) => format!("{bound}{}", time(time_us)),
        (Measure::PerIteration, _, Some(each)) if each < 0.5 => "<1 cy/it".to_owned(),
        (Measure::PerIteration, _, Some(each)) => format!("{bound}{} cy/it", count(each)),
        _ => words::short(kernel, cycles as f64),
    }
}
