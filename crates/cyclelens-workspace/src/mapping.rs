//! Turns a file that the user has pointed at into an entry of the `sourceMap` setting.

use std::fs;
use std::path::{Path, PathBuf};

use cyclelens_model::format::file_name;
use toml_edit::{DocumentMut, Item, TableLike, table, value};

use crate::evidence::resembles;
use crate::settings::{PROJECT_FILES, plain};
use crate::{Profile, portable, read_source};

const KEY: &str = "sourceMap";

/// An entry of the `sourceMap` setting.
#[derive(Debug, PartialEq)]
pub struct Mapping {
    pub from: String,
    pub to: String,
}

#[derive(Debug, thiserror::Error)]
pub enum MappingError {
    #[error("{} is not a Python file that can be read. Choose the source itself", .0.display())]
    NotSource(PathBuf),
    #[error(
        "{chosen} does not fit the profile: {why}. Choose the version of `{name}` that was profiled"
    )]
    Misfit { chosen: String, name: String, why: String },
    #[error("cannot add `sourceMap` to {}: {why}. Mend that file, and try again", path.display())]
    Settings { path: PathBuf, why: String },
}

impl Mapping {
    /// Maps the folders above what both paths end in, so that the file's neighbours are found too.
    pub fn between(recorded: &str, chosen: &Path, root: &Path) -> Mapping {
        let (mut from, mut to) = (Path::new(recorded), chosen);
        while from.file_name() == to.file_name()
            && to != root
            && let (Some(above), Some(local)) = (from.parent(), to.parent())
            && above.file_name().is_some()
        {
            (from, to) = (above, local);
        }
        Mapping { from: from.to_string_lossy().into_owned(), to: portable(to, root) }
    }

    /// Fails unless `chosen` can be the text of `recorded`. `profile` was loaded with this mapping.
    pub fn check(profile: &Profile, recorded: &str, chosen: &Path) -> Result<(), MappingError> {
        let text = read_source(chosen).ok_or_else(|| MappingError::NotSource(chosen.to_owned()))?;
        let absent = profile.absent_files.iter().find(|absent| absent.recorded == recorded);
        let profiled = profile.local_path(recorded).and_then(|path| profile.texts.get(path));
        let why = match (absent.and_then(|absent| absent.misfit), profiled) {
            (Some(line), _) => format!("its line {line} cannot be the one that ran"),
            (None, Some(profiled)) if resembles(profiled, &text) => return Ok(()),
            _ => "most of its lines differ".to_owned(),
        };
        let chosen = file_name(&chosen.to_string_lossy()).to_owned();
        Err(MappingError::Misfit { chosen, name: file_name(recorded).to_owned(), why })
    }

    /// Adds the entry to the file that has the project's settings, and keeps all else in it.
    pub fn write(&self, root: &Path) -> Result<PathBuf, MappingError> {
        let [own, shared] = PROJECT_FILES.map(|name| root.join(name));
        let has_settings = |path: &Path| read(path).is_ok_and(|file| has_tool_table(&file));
        let path = if !own.exists() && has_settings(&shared) { shared } else { own };
        let write = || -> Result<(), Box<dyn std::error::Error>> {
            let mut file = if path.exists() { read(&path)? } else { DocumentMut::new() };
            let settings = if has_tool_table(&file) {
                &mut file["tool"]["cyclelens"]
            } else {
                file.as_item_mut()
            };
            let settings = settings.as_table_like_mut().ok_or("its settings are not a table")?;
            source_map(settings)
                .ok_or("its `sourceMap` is not a table")?
                .insert(&self.from, value(&self.to));
            Ok(replace(&path, &file.to_string())?)
        };
        match write() {
            Ok(()) => Ok(path),
            Err(error) => Err(MappingError::Settings { path, why: error.to_string() }),
        }
    }
}

fn read(path: &Path) -> Result<DocumentMut, Box<dyn std::error::Error>> {
    let parsed = fs::read_to_string(path)?.parse::<DocumentMut>();
    Ok(parsed.map_err(|error| format!("it is not valid TOML ({})", error.message()))?)
}

/// Keeps the file's line ends and permissions, and never leaves half of it.
fn replace(path: &Path, text: &str) -> std::io::Result<()> {
    let Ok(path) = path.canonicalize() else { return fs::write(path, text) };
    let is_from_windows = fs::read_to_string(&path)?.contains("\r\n");
    let text =
        if is_from_windows { &text.replace("\r\n", "\n").replace('\n', "\r\n") } else { text };
    let draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    fs::write(&draft, text)?;
    fs::set_permissions(&draft, fs::metadata(&path)?.permissions())?;
    draft.persist(&path)?;
    Ok(())
}

fn has_tool_table(file: &DocumentMut) -> bool {
    file.get("tool").and_then(|tool| tool.get("cyclelens")).is_some()
}

/// Finds the setting in whichever way it is spelled, or adds it.
fn source_map(settings: &mut dyn TableLike) -> Option<&mut dyn TableLike> {
    let spelled = settings.iter().map(|(key, _)| key).find(|key| plain(key) == plain(KEY));
    let key = spelled.unwrap_or(KEY).to_owned();
    if !settings.contains_key(&key) {
        settings.insert(&key, table());
    }
    settings.get_mut(&key).and_then(Item::as_table_like_mut)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Settings;

    #[test]
    fn the_folders_above_the_shared_ending_are_mapped() {
        for (recorded, chosen, from, to) in [
            ("/home/a/src/ops/k.py", "/w/lib/ops/k.py", "/home/a/src", "lib"),
            ("/home/w/k.py", "/w/k.py", "/home/w", "."),
            ("/k.py", "/w/k.py", "/k.py", "k.py"),
            ("/a/old.py", "/other/new.py", "/a/old.py", "/other/new.py"),
        ] {
            let mapping = Mapping::between(recorded, Path::new(chosen), Path::new("/w"));
            assert_eq!((&*mapping.from, &*mapping.to), (from, to));
        }
    }

    #[test]
    fn the_entry_joins_the_projects_settings_however_those_are_written() {
        let mapping = Mapping { from: r#"/a "b"\c"#.to_owned(), to: "src".to_owned() };
        for (name, text, entries) in [
            ("cyclelens.toml", "# Kept.\ntarget = 'v4'\n[hints]\nfloor = '2%'", 1),
            (
                "cyclelens.toml",
                "\u{feff}# Kept.\r\ntarget = 'v4'\r\nsource_map = { '/x' = 'y' }\r\n",
                2,
            ),
            ("pyproject.toml", "# Kept.\n[tool.cyclelens]\ntarget = 'v4'\n[tool.ruff]\n", 1),
            ("pyproject.toml", "# Kept.\n[tool]\ncyclelens = { target = 'v4' }\n", 1),
        ] {
            let root = tempfile::tempdir().unwrap();
            fs::write(root.path().join(name), text).unwrap();
            let written = mapping.write(root.path()).unwrap();
            let now = fs::read_to_string(written).unwrap();
            assert!(now.contains("# Kept.") && now.contains('\r') == text.contains('\r'));
            let (settings, problems) = Settings::of_project(root.path());
            assert!(problems.is_empty() && settings.target.0.is_some(), "{text}");
            assert_eq!(
                (&*settings.source_map[&mapping.from], settings.source_map.len()),
                ("src", entries)
            );
        }
    }

    #[test]
    fn a_damaged_file_is_left_as_it_is() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("cyclelens.toml");
        fs::write(&path, "target = ").unwrap();
        let error = Mapping { from: "/a".into(), to: "b".into() }.write(root.path()).unwrap_err();
        assert!(error.to_string().contains("not valid TOML"));
        assert_eq!(fs::read_to_string(path).unwrap(), "target = ");
    }
}
