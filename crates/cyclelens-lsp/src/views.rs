//! The code behind a line and the timeline of a loop, which need a kernel's instructions.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use cyclelens_capture::Store;
use cyclelens_ide::{CodeView, code_view};
use cyclelens_model::{ListingKind, LoopKind, Place, Timeline, words};
use cyclelens_workspace::Profile;
use serde_json::{Value, json};
use tower_lsp_server::ls_types::{MessageType, Position, Range, ShowDocumentParams, Uri};

use crate::catalog::Entry;
use crate::commands::Arguments;
use crate::loader;
use crate::state::{State, lock};

/// How many written listings keep their way back to the source.
const REMEMBERED: usize = 16;

#[derive(Default)]
pub(crate) struct Views {
    /// The profile last read with its instructions.
    profile: Mutex<Option<Arc<Profile>>>,
    /// For each listing that was written to disk, the source of each of its lines.
    written: Mutex<VecDeque<(PathBuf, Vec<Option<Place>>)>>,
}

impl Views {
    /// Where a line of a written listing comes from.
    pub(crate) fn source_of(&self, path: &str, line: u32) -> Option<Place> {
        let written = lock(&self.written);
        let (_, sources) = written.iter().find(|(known, _)| known == Path::new(path))?;
        sources.get((line as usize).checked_sub(1)?)?.clone()
    }
}

/// Returns the listing, for a plugin to show.
pub(crate) fn code(state: &Arc<State>, arguments: Arguments) -> Result<Value, String> {
    Ok(json!(view(state, &arguments)?.0))
}

/// Writes the listing to a read-only file, and asks the editor to show it.
pub(crate) fn show_code(state: &Arc<State>, arguments: Arguments) -> Result<Value, String> {
    let (view, entry) = view(state, &arguments)?;
    let path = Store::of(&entry.loaded.root)
        .write_view(&view.name, &view.text)
        .map_err(|error| error.to_string())?;
    let uri = Uri::from_file_path(&path).ok_or("the listing's path is not absolute")?;
    let start = Position::new(view.marked.first().map_or(0, |line| line - 1), 0);
    let mut written = lock(&state.views.written);
    written.truncate(REMEMBERED);
    written.push_front((path.clone(), view.sources));
    if state.abilities().show_document {
        let selection = Some(Range::new(start, start));
        let params = ShowDocumentParams {
            uri: uri.clone(),
            external: None,
            take_focus: Some(true),
            selection,
        };
        let client = state.client.clone();
        state.runtime.spawn(async move { client.show_document(params).await });
    } else {
        state.tell(MessageType::INFO, &format!("the listing is in {}", path.display()));
    }
    Ok(json!({ "uri": uri }))
}

/// Of the innermost compiled loop that the line belongs to, or else of the whole kernel.
pub(crate) fn timeline(state: &Arc<State>, arguments: Arguments) -> Result<Value, String> {
    let (entry, origin) = kernel_at(state, &arguments)?;
    let (profile, index) = instructions(state, &entry)?;
    let (report, kernel) = (
        entry.kernel(),
        profile
            .kernels
            .get(index)
            .ok_or("this profile has no schedule. Estimate the kernel to get one")?,
    );
    let heads = |entry: &&cyclelens_model::LoopReport| {
        entry.place == origin
            || (entry.place.file == origin.file && entry.body_line == Some(origin.line))
    };
    let compiled = || report.loops.iter().filter(|entry| entry.kind == LoopKind::Loop);
    let around = report.line(&origin.file, origin.line).and_then(|line| line.in_loop.as_ref());
    let chosen =
        compiled().find(heads).or_else(|| compiled().find(|entry| Some(&entry.place) == around));
    let timeline = Timeline::of(kernel, chosen.map(|entry| &entry.place))
        .ok_or("this dump does not tell how long units are held")?;

    let shown = state.carry_over(&entry);
    let line = |place: &Place| {
        let now = shown.moved(place)?;
        let text = state.documents.current(&now.file)?.text.line(now.line)?.trim().to_owned();
        Some(json!({ "file": now.file, "line": now.line, "text": text }))
    };
    let unit = |&(unit, lanes): &(cyclelens_model::Unit, u32)| json!({ "unit": unit, "label": unit.label(false), "lanes": lanes });
    let title = match chosen {
        Some(entry) => format!(
            "One iteration of the loop on line {}",
            shown.moved(&entry.place).unwrap_or(entry.place.clone()).line
        ),
        None => "The whole schedule, each bundle once".to_owned(),
    };
    let summary =
        chosen.map_or(String::new(), |entry| format!(" · {}", words::loop_summary(report, entry)));
    let state = if shown.is_out_of_date { " · out of date" } else { "" };
    Ok(json!({
        "title": title,
        "summary": format!("{} {} · {}{summary}{state}", report.name, report.variant, words::provenance(report, None)),
        "bundles": timeline.bundles,
        "units": timeline.units.iter().map(unit).collect::<Vec<_>>(),
        "places": timeline.places.iter().map(line).collect::<Vec<_>>(),
        "bars": timeline.bars,
    }))
}

fn view(state: &State, arguments: &Arguments) -> Result<(CodeView, Entry), String> {
    let (entry, origin) = kernel_at(state, arguments)?;
    let kinds = ListingKind::of(entry.kernel());
    let kind = match arguments.kind.or(kinds.first().copied()) {
        Some(kind) if kinds.contains(&kind) => kind,
        _ if kinds.is_empty() => {
            return Err("this profile has the times of ops, and no code".to_owned());
        }
        _ => {
            let names: Vec<&str> = kinds.iter().map(|kind| kind.label()).collect();
            return Err(format!("this kernel has no such listing. It has: {}", names.join(", ")));
        }
    };
    let (profile, index) = instructions(state, &entry)?;
    let view = code_view(&state.carry_over(&entry), kind, &profile.listing(index, kind)?, &origin);
    Ok((view, entry))
}

/// The kernel that has figures on the line, or else the one whose function the line is in, and the
/// line's place in its report.
fn kernel_at(state: &State, arguments: &Arguments) -> Result<(Entry, Place), String> {
    let (path, line) = (arguments.path(state)?, arguments.line.ok_or("the command needs `line`")?);
    let found = state.with_file(&path, |file, entries| {
        let functions = file
            .text
            .syntax()
            .functions
            .iter()
            .rev()
            .filter(|function| function.lines.contains(&line));
        let (index, origin) = [line]
            .into_iter()
            .chain(functions.map(|f| f.line))
            .find_map(|line| file.kernels_on(line).next())?;
        let origin = file.kernels[index].origin(&path, line).unwrap_or(origin);
        Some((entries[index].clone(), Place { file: path.clone(), line: origin }))
    });
    found
        .flatten()
        .ok_or_else(|| "this line is in no kernel that has figures. Estimate it first".to_owned())
}

/// The entry's profile with its instructions, and the kernel's index there.
fn instructions(state: &State, entry: &Entry) -> Result<(Arc<Profile>, usize), String> {
    let known = lock(&state.views.profile).clone().filter(|profile| {
        profile.path == entry.profile_path()
            && profile.report.created == entry.loaded.profile.report.created
    });
    let root = &entry.loaded.root;
    let profile = match known {
        Some(profile) => profile,
        None => Arc::new(loader::read(entry.profile_path(), root, &state.read_settings(root).0)?),
    };
    *lock(&state.views.profile) = Some(profile.clone());
    let wanted = entry.kernel();
    let index = profile
        .report
        .kernels
        .iter()
        .position(|kernel| kernel.id == wanted.id && kernel.variant == wanted.variant);
    Ok((profile, index.ok_or("the profile has changed on disk. Open it again")?))
}
