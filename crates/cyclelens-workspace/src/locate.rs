//! Finds the files that a profile names, on this machine.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cyclelens_model::format::file_name;
use cyclelens_source::{Text, best_matches};
use cyclelens_text::notebook::is_notebook;
use walkdir::{DirEntry, WalkDir};

use crate::canonical;

/// No kernel's source is larger, and a profile must not make cyclelens read just anything.
const LARGEST_SOURCE: u64 = 16 << 20;
/// A notebook holds its cells' outputs too.
const LARGEST_NOTEBOOK: u64 = 256 << 20;
/// Entries of the workspace that a search looks at.
const MOST_ENTRIES: usize = 200_000;

pub(crate) struct Locator<'a> {
    /// What relative paths start from.
    root: &'a Path,
    /// The folder that holds the profile.
    beside: &'a Path,
    source_map: &'a BTreeMap<String, String>,
    python_files: OnceCell<Vec<String>>,
}

pub(crate) enum Located {
    At(String),
    Ambiguous(Vec<String>),
    Missing,
}

/// What is known of a file's text.
pub(crate) enum Evidence<'a> {
    Stored(&'a Text),
    /// Lines and columns that must exist.
    Positions(&'a [(u32, u32)]),
}

impl<'a> Locator<'a> {
    pub(crate) fn new(
        root: &'a Path,
        profile: &'a Path,
        source_map: &'a BTreeMap<String, String>,
    ) -> Self {
        let beside = profile.parent().filter(|folder| folder.parent().is_some()).unwrap_or(root);
        Locator { root, beside, source_map, python_files: OnceCell::new() }
    }

    /// Returns where a file is if the `sourceMap` setting, or else its own path, is right.
    pub(crate) fn direct(&self, recorded: &str) -> PathBuf {
        let path = self.mapped(recorded).unwrap_or_else(|| PathBuf::from(recorded));
        self.root.join(path.components().as_path())
    }

    fn mapped(&self, recorded: &str) -> Option<PathBuf> {
        self.source_map.iter().rev().find_map(|(from, to)| {
            Some(Path::new(to).join(Path::new(recorded).strip_prefix(from).ok()?))
        })
    }

    /// Tries the `sourceMap` setting, the path itself, then the workspace's files of that name.
    pub(crate) fn locate(&self, recorded: &str, evidence: &Evidence) -> Located {
        let (direct, is_mapped) = (self.direct(recorded), self.mapped(recorded).is_some());
        if direct.is_file() {
            // With no copy to show instead, a profile must not bring in just any file on this machine.
            let direct = canonical(&direct);
            let is_near = direct.starts_with(self.root) || direct.starts_with(self.beside);
            let direct = direct.to_string_lossy();
            if is_near
                || is_mapped
                || direct.contains("-packages/")
                || matches!(evidence, Evidence::Stored(_))
            {
                return Located::At(direct.into_owned());
            }
        }
        let named =
            self.python_files().iter().filter(|path| file_name(path) == file_name(recorded));
        let texts: Vec<(&str, Text)> =
            named.filter_map(|path| Some((path.as_str(), read_source(Path::new(path))?))).collect();
        let those = |test: &dyn Fn(&Text) -> bool| -> Vec<&str> {
            texts.iter().filter(|(_, text)| test(text)).map(|(path, _)| *path).collect()
        };
        let candidates = match evidence {
            Evidence::Stored(stored) => Some(those(&|text| text.as_str() == stored.as_str()))
                .filter(|same| !same.is_empty())
                .unwrap_or_else(|| those(&|text| resembles(stored, text))),
            // A file whose lines do not fit is still the best there is, and is then reported as changed.
            Evidence::Positions(positions) => {
                Some(those(&|text| misfit(text, positions).is_none()))
                    .filter(|fitting| !fitting.is_empty() || recorded.contains("-packages/"))
                    .unwrap_or_else(|| those(&|_| true))
            }
        };
        match best_matches(recorded, &candidates)[..] {
            [] => Located::Missing,
            [only] => Located::At(only.to_owned()),
            ref several => {
                Located::Ambiguous(several.iter().map(|&path| path.to_owned()).collect())
            }
        }
    }

    fn python_files(&self) -> &[String] {
        self.python_files.get_or_init(|| python_files(self.root))
    }
}

/// Lists a workspace's Python files and notebooks.
pub fn python_files(root: &Path) -> Vec<String> {
    let is_skipped = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let is_generated = ["node_modules", "target", "__pycache__"].contains(&&*name);
        entry.depth() > 0 && (is_generated || (name.starts_with('.') && name != ".venv"))
    };
    let entries =
        WalkDir::new(root).sort_by_file_name().into_iter().filter_entry(|entry| !is_skipped(entry));
    let files = entries
        .flatten()
        .take(MOST_ENTRIES)
        .filter(|entry| entry.file_type().is_file() && is_python(entry.path()));
    files.map(|entry| entry.path().to_string_lossy().into_owned()).collect()
}

/// Reads a file only if it is Python source, also after following links.
pub fn read_source(path: &Path) -> Option<Text> {
    let path = path.canonicalize().ok().filter(|path| is_python(path))?;
    let largest =
        if is_notebook(&path.to_string_lossy()) { LARGEST_NOTEBOOK } else { LARGEST_SOURCE };
    path.metadata().ok().filter(|data| data.is_file() && data.len() <= largest)?;
    cyclelens_capture::read_code(&path).map(|bytes| Text::from_bytes(&bytes))
}

/// The first line that cannot be what the profile saw: it is too short, or it holds no code.
pub(crate) fn misfit(text: &Text, positions: &[(u32, u32)]) -> Option<u32> {
    let fits = |&(line, column): &(u32, u32)| {
        text.has_code(line) && text.line(line).is_some_and(|text| text.len() >= column as usize)
    };
    positions.iter().find(|position| !fits(position)).map(|&(line, _)| line)
}

/// Whether the path is that of a Python file or a notebook.
pub fn is_python(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "py" || extension == "ipynb")
}

/// Whether `text` still has most of the lines of `stored`.
pub(crate) fn resembles(stored: &Text, text: &Text) -> bool {
    let present: std::collections::HashSet<&str> = text.as_str().lines().collect();
    let lines = || stored.as_str().lines().filter(|line| !line.trim().is_empty());
    lines().filter(|line| present.contains(line)).count() * 2 > lines().count()
}
