//! `cyclelens captures`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, ensure};
use cyclelens_capture::{Capture, Store};
use cyclelens_model::format;
use cyclelens_workspace::{canonical, note_on_room};
use serde_json::{Value, json};

use super::{Context, print, print_json};
use crate::arguments::{Captures, ListFormat};
use crate::progress::complain;
use crate::render::printable;

pub(crate) fn run(command: Option<Captures>) -> anyhow::Result<ExitCode> {
    let context = Context::here()?;
    let store = Store::of(&context.root);
    let find = |name: &str| {
        let by_path =
            || Some(canonical(Path::new(name))).filter(|path| store.list().contains(path));
        store.find(name).or_else(by_path).with_context(|| {
            format!(
                "there is no capture `{name}` in this workspace. `cyclelens captures` lists them"
            )
        })
    };
    match command.unwrap_or(Captures::List { format: ListFormat::Text }) {
        Captures::List { format } => {
            list(&store.list(), format)?;
            if let Some(note) = note_on_room(&context.root, &context.settings) {
                complain("note", &note);
            }
        }
        Captures::Name { capture, name } => {
            let is_plain =
                !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
            ensure!(is_plain, "a name is made of letters, digits, `-`, `_` and `.`");
            let folder = find(&capture)?;
            store.set_pinned(&folder, true).and_then(|()| store.set_name(&folder, &name))?;
        }
        Captures::Pin { capture } => store.set_pinned(&find(&capture)?, true)?,
        Captures::Unpin { capture } => store.set_pinned(&find(&capture)?, false)?,
        Captures::Remove { capture } => {
            let folder = find(&capture)?;
            ensure!(
                !Capture::is_pinned_at(&folder),
                "that capture is pinned. Run `cyclelens captures unpin {capture}` first"
            );
            store.remove(&folder)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn list(folders: &[PathBuf], format: ListFormat) -> anyhow::Result<()> {
    let (mut entries, mut rows) = (Vec::new(), String::new());
    for (index, folder) in folders.iter().enumerate() {
        let manifest = Capture::open(folder).ok().map(|capture| capture.manifest);
        let (name, is_pinned, manifest) =
            (Capture::name_at(folder), Capture::is_pinned_at(folder), manifest.as_ref());
        let kind = manifest.map_or("damaged", |manifest| {
            if manifest.recording.is_some() { "capture" } else { "estimate" }
        });
        let (target, command) = manifest
            .map(|manifest| (manifest.target.clone(), manifest.command.label()))
            .unwrap_or_default();
        let age = manifest
            .map(|manifest| {
                format::age(jiff::Timestamp::now().duration_since(manifest.created).as_secs())
            })
            .unwrap_or_default();
        let marks: Vec<&str> =
            name.as_deref().into_iter().chain(is_pinned.then_some("pinned")).collect();
        let marks =
            if marks.is_empty() { String::new() } else { format!("  ({})", marks.join(", ")) };
        rows +=
            &(printable(&format!("@{index:<3} {age:<12} {kind:<9} {target:<7} {command}{marks}"))
                .replace('\n', " ")
                + "\n");
        let created = manifest.map(|manifest| manifest.created);
        entries.push(json!({ "path": folder.to_string_lossy(), "name": name, "pinned": is_pinned, "kind": kind, "target": target, "command": command, "created": created }));
    }
    match format {
        ListFormat::Text => Ok(print(&rows)?),
        ListFormat::Json => print_json(&Value::Array(entries)),
    }
}
