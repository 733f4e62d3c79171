//! Lists and reads the Python files of this machine.

use std::path::Path;

use cyclelens_source::Text;
use cyclelens_text::notebook::is_notebook;
use walkdir::{DirEntry, WalkDir};

/// No kernel's source is larger, and a profile must not make cyclelens read just anything.
pub(crate) const LARGEST_SOURCE: u64 = 16 << 20;
/// A notebook holds its cells' outputs too.
const LARGEST_NOTEBOOK: u64 = 256 << 20;
/// Entries of the workspace that a search looks at.
const MOST_ENTRIES: usize = 200_000;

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

/// Whether the path is that of a Python file or a notebook.
pub fn is_python(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "py" || extension == "ipynb")
}
