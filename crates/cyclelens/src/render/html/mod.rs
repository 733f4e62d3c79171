//! A profile as one page, with no script and nothing to fetch.
//!
//! The modules here build plain views of the profile, which hold text and no markup. The markup is
//! in the crate's `templates` folder, and the templates escape everything that they are given.

mod chart;
mod comparison;
mod escape;
mod others;
mod section;
mod source;
#[cfg(test)]
mod tests;
mod text;
mod trace;

use std::path::Path;

use askama::Template;
use cyclelens_model::{KernelReport, Report, WithoutSteps, configurations, words};
use cyclelens_workspace::Profile;

use comparison::Change;
use others::Others;
use section::Section;
use text::{Message, Paths};
use trace::Trace;

/// The most kernels that get a section, and the most that each list of kernels shows.
const MOST_KERNELS: usize = 50;

/// Paths are shown from `root`.
pub(crate) fn render(
    profile: &Profile,
    baseline: Option<&Profile>,
    root: &Path,
) -> askama::Result<String> {
    let report = &profile.report;
    let mut sections = Vec::from_iter(report.overview.iter().map(|overview| Section {
        trace: Trace::new(report, &Section::paths(0, overview, &profile.texts, root)),
        ..Section::new(0, overview, None, &profile.texts, root)
    }));
    let mut others: Vec<&KernelReport> = Vec::new();
    let kernels = Vec::from_iter(&report.kernels);
    for set in configurations(&kernels) {
        let rows: Vec<&KernelReport> = set.iter().map(|&index| kernels[index]).collect();
        let mut table = (rows.len() > 1).then(|| words::Configurations::of(&rows));
        for (index, kernel) in set.into_iter().zip(rows) {
            if kernel.is_annotated() && (sections.len() < MOST_KERNELS || table.is_some()) {
                let section = Section::new(
                    sections.len(),
                    kernel,
                    profile.kernels.get(index),
                    &profile.texts,
                    root,
                );
                sections.push(Section { configurations: table.take(), ..section });
            } else if report.breakdown.is_none() {
                others.push(kernel);
            }
        }
    }
    for (index, program) in report.programs.iter().enumerate().take(MOST_KERNELS) {
        sections.push(Section::new(
            sections.len(),
            program,
            profile.programs.get(index),
            &profile.texts,
            root,
        ));
    }
    let comparison = baseline.map(|baseline| {
        if let Some(trace) = profile.trace_change_since(baseline, WithoutSteps::WholeTrace) {
            return Change::of_traces(&trace, root).take(MOST_KERNELS).collect();
        }
        let changes = profile.changes_since(baseline);
        changes.iter().take(MOST_KERNELS).map(|change| Change::new(change, root)).collect()
    });
    let chosen_ops = report.kernels.first().filter(|_| report.overview.is_none()).and_then(|op| {
        let paths = Section::paths(0, op, &profile.texts, root);
        Trace::new(report, &Paths { id: "ops".to_owned(), files: Vec::new(), ..paths })
    });
    let first = report.annotated().next().or(report.kernels.first());
    let page = Page {
        title: first.map_or("profile", |kernel| &kernel.identity.name),
        made_with: made_with(report),
        warnings: super::warnings(profile, baseline).iter().map(|it| Message::new(it)).collect(),
        comparison,
        side_by_side: words::side_by_side(&report.programs),
        sections,
        chosen_ops,
        others: Others::new(&others, MOST_KERNELS, &profile.texts, root),
    };
    page.render()
}

#[derive(Template)]
#[template(path = "page.html")]
struct Page<'a> {
    title: &'a str,
    made_with: Vec<String>,
    warnings: Vec<Message>,
    comparison: Option<Vec<Change>>,
    side_by_side: Vec<[String; 5]>,
    sections: Vec<Section>,
    /// The ops of a trace that the user has asked for by name.
    chosen_ops: Option<Trace>,
    others: Others,
}

/// When the profile was recorded, to the minute, and the version of each tool.
fn made_with(report: &Report) -> Vec<String> {
    let minute = |time: &String| time.chars().take(16).collect::<String>().replace('T', " ");
    let created = report.created.iter().map(|time| minute(time) + " UTC");
    let versions = report.versions.iter().map(|(tool, version)| format!("{tool} {version}"));
    created.chain(versions).collect()
}
