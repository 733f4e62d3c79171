//! The commands that open a profile, and that say where its source is.

use std::path::Path;

use cyclelens_ide::{headline, summary};
use cyclelens_model::Place;
use cyclelens_model::format::{counted, file_name};
use cyclelens_workspace::{Absent, Mapping, Profile};
use serde::Serialize;
use tower_lsp_server::ls_types::MessageType;

use super::arguments::{Arguments, file_path};
use super::error::CommandError;
use crate::convert;
use crate::editor::{Cure, Editor};
use crate::reading::{read, read_again};
use crate::services::Services;
use crate::snapshot::Snapshot;

const HOW_TO_LOCATE: &str = "To see the figures on the source, use \"cyclelens: Locate Source…\" in \
                             VS Code, `:Cyclelens locate FILE` in Neovim, or the `sourceMap` setting.";

#[derive(Serialize)]
pub(super) struct OpenReply {
    /// What the profile holds, in a sentence or two.
    summary: String,
    /// The paths, as the profile has them, of the sources that were not found.
    missing: Vec<String>,
}

/// The profile joins the project of `uri`, or else the editor's first folder, or else its own.
pub(super) fn open(services: &Services, arguments: Arguments) -> Result<OpenReply, CommandError> {
    let snapshot = services.state.snapshot();
    let configuration = snapshot.configuration();
    let profile = arguments.profile.as_ref().ok_or(CommandError::MissingField("profile"))?;
    let profile = file_path(&snapshot, profile)?;
    let root = match (arguments.path(&snapshot), configuration.folders().first()) {
        (Ok(path), _) => configuration.root_for(&path),
        (Err(_), Some(folder)) => folder.clone(),
        (Err(_), None) => configuration.root_for(&profile),
    };
    let profile = read(Path::new(&profile), &root, &configuration.read_settings(&root).settings)?;
    Ok(present(services, profile, &root))
}

/// Maps a source that a shown profile lacks to the file `source`, and writes that into the settings.
/// Without `recorded`, the source is the one of the same name, or else the first.
pub(super) fn locate(services: &Services, arguments: Arguments) -> Result<OpenReply, CommandError> {
    let snapshot = services.state.snapshot();
    let chosen = file_path(
        &snapshot,
        arguments.source.as_ref().ok_or(CommandError::MissingField("source"))?,
    )?;
    let shown = snapshot.catalog().shown();
    let all = shown.iter().flat_map(|it| {
        it.loaded.profile.absent_files.iter().map(|absent| (&it.loaded, &absent.recorded))
    });
    let (loaded, recorded) = all
        .filter(|(_, recorded)| {
            arguments.recorded.as_ref().is_none_or(|wanted| wanted == *recorded)
        })
        .min_by_key(|(_, recorded)| file_name(recorded) != file_name(&chosen))
        .ok_or(CommandError::NothingMissing)?;

    let (root, chosen) = (&loaded.root, Path::new(&chosen));
    let read_settings = || snapshot.configuration().read_settings(root).settings;
    let (mapping, mut settings) = (Mapping::between(recorded, chosen, root), read_settings());
    settings.source_map.insert(mapping.from.clone(), mapping.to.clone());
    let profile =
        read_again(&loaded.profile.path, root, &settings, &loaded.profile.sources_to_keep())?;
    Mapping::check(&profile, recorded, chosen)?;
    let written = mapping.write(root)?;
    if read_settings().source_map.get(&mapping.from) != Some(&mapping.to) {
        return Err(CommandError::MappingOverridden {
            written,
            from: mapping.from,
            to: mapping.to,
        });
    }
    Ok(present(services, profile, root))
}

/// Shows the profile's hottest line. If no line can be shown, it shows a summary instead.
fn present(services: &Services, profile: Profile, root: &Path) -> OpenReply {
    let Services { state, editor, loader, .. } = services;
    let (path, absent) = (profile.path.clone(), profile.absent_files.clone());
    let mut notes = profile.report.warnings.clone();
    warn(editor, &notes, &absent);
    notes.extend((!absent.is_empty()).then(|| HOW_TO_LOCATE.to_owned()));
    let (sentence, document) = (
        headline(&profile.report),
        summary(&path.to_string_lossy(), &notes, &profile.report, &profile.texts),
    );
    loader.add_opened(profile, root);

    let snapshot = state.snapshot();
    let line = hottest_line(&snapshot, &path);
    let location =
        line.and_then(|place| convert::location(&snapshot, &place, editor.abilities().encoding));
    let location = location.or_else(|| {
        let written = super::summary::write(root, &path, &document);
        written.inspect_err(|error| editor.tell(MessageType::WARNING, error)).ok()
    });
    if !location.clone().is_some_and(|location| editor.reveal(location)) {
        let uri = location.map_or(String::new(), |it| format!(" See {}", it.uri.as_str()));
        editor.tell(MessageType::INFO, format!("{sentence}{uri}"));
    }
    OpenReply { summary: sentence, missing: absent.into_iter().map(|it| it.recorded).collect() }
}

/// Where a button can ask for a missing source, one short message replaces the warnings about it.
fn warn(editor: &Editor, warnings: &[String], absent: &[Absent]) {
    let asked = absent.first().and_then(|first| {
        Some((first, editor.button(Cure::LocateSource { recorded: first.recorded.clone() })?))
    });
    let is_replaced = |warning: &String| {
        asked.is_some() && absent.iter().any(|it| warning.contains(&it.recorded))
    };
    warnings
        .iter()
        .filter(|it| !is_replaced(it))
        .for_each(|it| editor.tell(MessageType::WARNING, it));
    let Some((first, button)) = asked else { return };
    let name = file_name(&first.recorded);
    let mut message = match first.misfit {
        Some(line) => {
            format!("{name} does not fit the profile: its line {line} cannot be the one that ran.")
        }
        None => {
            format!("{name} was not found, so the profile's figures cannot stand on its lines.")
        }
    };
    if let others @ 1.. = absent.len() as u64 - 1 {
        message +=
            &format!(" {} missing too.", counted(others, "other file is", "other files are"));
    }
    editor.offer(MessageType::WARNING, message, vec![button]);
}

/// Finds the hottest line that can be shown, in the costliest kernel that has one.
fn hottest_line(snapshot: &Snapshot, profile: &Path) -> Option<Place> {
    snapshot.catalog().entries().filter(|entry| entry.profile_path() == profile).find_map(|entry| {
        let (shown, kernel) = (snapshot.carry_over(&entry), entry.kernel());
        let lines = kernel.hottest_lines().into_iter().map(|line| &line.place);
        let findings = kernel.findings.iter().flat_map(|finding| &finding.place);
        lines.chain(findings).chain(&kernel.definition).find_map(|place| shown.moved(place))
    })
}
