//! The command that shows a launch's pipeline, and which units a loop holds.

use cyclelens_ide::Shown;
use cyclelens_model::{Colours, KernelReport, LoopKind, LoopReport, Picture, Place, words};
use cyclelens_source::line_label;
use serde::Serialize;

use super::anchor::Anchor;
use super::arguments::Arguments;
use super::error::CommandError;
use super::selection::{Instructions, Selection};
use crate::services::Services;
use crate::snapshot::Snapshot;

#[derive(Serialize)]
pub(super) struct TimelineReply {
    summary: String,
    pictures: Vec<PictureReply>,
    anchor: Anchor,
}

#[derive(Serialize)]
struct PictureReply {
    title: String,
    #[serde(flatten)]
    picture: Picture,
    /// The lines that it refers to by index. A line that has since been removed is None.
    places: Vec<Option<SourceLine>>,
}

/// A line as it is now.
#[derive(Serialize)]
struct SourceLine {
    file: String,
    line: u32,
    text: String,
    /// Its number as the user sees it, which in a notebook includes the cell.
    label: String,
    colour: Option<usize>,
}

/// The timeline of the innermost compiled loop around the line, or else of the whole kernel.
/// With an `anchor`, it is None if nothing has changed.
pub(super) fn timeline(
    services: &Services,
    arguments: Arguments,
) -> Result<Option<TimelineReply>, CommandError> {
    let snapshot = services.state.snapshot();
    let selection = Selection::of(&snapshot, &arguments)?;
    let Some(anchor) = selection.new_anchor(&snapshot, &arguments) else { return Ok(None) };
    let Instructions { profile, index } = selection.instructions(&snapshot, &services.views)?;
    let kernel = profile.kernels.get(index).ok_or(CommandError::NoSchedule)?;
    let chosen = loop_at(selection.entry.kernel(), &selection.origin);

    let shown = snapshot.carry_over(&selection.entry);
    let colours = Colours::of(shown.kernel);
    let lines = |places: &[Place]| {
        places.iter().map(|it| source_line(&snapshot, &shown, &colours, it)).collect()
    };
    let of_units = match chosen {
        Some(chosen) => loop_title(&shown, chosen),
        None => "The units over the whole launch".to_owned(),
    };
    let pictures = [
        ("The pipeline".to_owned(), Picture::of_pipeline(shown.kernel, kernel)),
        (of_units, Picture::of_units(shown.kernel, kernel, chosen.map(|chosen| &chosen.place))),
    ];
    let pictures = pictures.into_iter().filter_map(|(title, picture)| {
        picture.map(|picture| PictureReply { title, places: lines(&picture.places), picture })
    });
    let pictures = Vec::from_iter(pictures);
    if pictures.is_empty() {
        return Err(CommandError::NoUnitTimes);
    }
    Ok(Some(TimelineReply { summary: summary(&shown, chosen), pictures, anchor }))
}

/// The compiled loop that starts on the line `origin`, or else the one that the line runs in.
fn loop_at<'a>(report: &'a KernelReport, origin: &Place) -> Option<&'a LoopReport> {
    let compiled = || report.loops.iter().filter(|entry| entry.kind == LoopKind::Loop);
    let starts_here = |entry: &&LoopReport| {
        entry.place == *origin
            || (entry.place.file == origin.file && entry.body_line == Some(origin.line))
    };
    let around = report.line(&origin.file, origin.line).and_then(|line| line.in_loop.as_ref());
    compiled().find(starts_here).or_else(|| compiled().find(|entry| Some(&entry.place) == around))
}

fn loop_title(shown: &Shown, chosen: &LoopReport) -> String {
    let now = shown.moved(&chosen.place).unwrap_or_else(|| chosen.place.clone());
    format!("One iteration of the loop on {}", shown.name_of(&now, Some(&now.file)))
}

fn summary(shown: &Shown, chosen: Option<&LoopReport>) -> String {
    let report = shown.kernel;
    let mut parts = vec![
        format!("{} {}", report.identity.name, report.identity.variant),
        words::provenance(report, None),
    ];
    parts.extend(chosen.map(|chosen| words::loop_summary(report, chosen)));
    if shown.is_out_of_date() {
        parts.push("out of date".to_owned());
    }
    parts.join(" · ")
}

fn source_line(
    snapshot: &Snapshot,
    shown: &Shown,
    colours: &Colours,
    place: &Place,
) -> Option<SourceLine> {
    let now = shown.moved(place)?;
    let text = snapshot.line_at(&now)?.trim().to_owned();
    let label =
        line_label(&now.file, shown.texts.get(now.file.as_str()).map(AsRef::as_ref), now.line);
    Some(SourceLine { file: now.file, line: now.line, text, label, colour: colours.number(place) })
}
