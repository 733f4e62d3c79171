//! Lists the folders below a folder, the nearest first.

use std::collections::{BTreeSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

use crate::canonical;

/// TensorBoard's own layout takes three of these levels.
const DEEPEST: usize = 12;
const MOST_FOLDERS: usize = 20_000;
/// These are large, and what looks like a profile in them is a package's sample.
const PACKAGES: [&str; 4] = ["site-packages", "dist-packages", "node_modules", "__pycache__"];

/// Calls `visit` with each folder and its files, in order of name, and goes below that folder if
/// it returns true. What is hidden is left out.
///
/// A file or a folder that several links lead to is visited once, and under its own name if it has
/// one here. So `latest` is not one more run.
pub(crate) fn walk(
    top: &Path,
    follows_links: bool,
    mut visit: impl FnMut(&Path, Vec<PathBuf>) -> bool,
) {
    let real_top = canonical(top);
    let (mut plain, mut linked) = (VecDeque::from([(top.to_owned(), 0)]), VecDeque::new());
    let mut visited = BTreeSet::new();
    while let Some((folder, depth)) = plain.pop_front().or_else(|| linked.pop_front()) {
        let real = canonical(&folder);
        let leads_up = depth > 0 && real_top.starts_with(&real);
        if leads_up || visited.len() == MOST_FOLDERS || !visited.insert(real) {
            continue;
        }
        let Listing { files, folders, linked_folders } = Listing::of(&folder, &real_top);
        if visit(&folder, files) && depth < DEEPEST {
            let below = |folder| (folder, depth + 1);
            plain.extend(folders.into_iter().map(below));
            linked.extend(linked_folders.into_iter().filter(|_| follows_links).map(below));
        }
    }
}

#[derive(Default)]
struct Listing {
    files: Vec<PathBuf>,
    folders: Vec<PathBuf>,
    linked_folders: Vec<PathBuf>,
}

impl Listing {
    fn of(folder: &Path, real_top: &Path) -> Listing {
        let mut entries = Vec::from_iter(fs::read_dir(folder).into_iter().flatten().flatten());
        entries.retain(|entry| {
            let name = entry.file_name();
            !name.to_string_lossy().starts_with('.') && !PACKAGES.iter().any(|it| name == *it)
        });
        entries.sort_by_cached_key(fs::DirEntry::file_name);
        let mut listing = Listing::default();
        for entry in entries {
            let (path, Ok(kind)) = (entry.path(), entry.file_type()) else { continue };
            if kind.is_dir() {
                listing.folders.push(path);
            } else if kind.is_symlink() && path.is_dir() {
                listing.linked_folders.push(path);
            } else if kind.is_file() || (path.is_file() && !is_alias(&path, real_top)) {
                listing.files.push(path);
            }
        }
        listing
    }
}

/// Whether a link leads to a file of its own kind that the walk finds anyway. git-annex and Hugging
/// Face keep a file's content under its digest, and then only the link has its name.
fn is_alias(link: &Path, real_top: &Path) -> bool {
    let target = canonical(link);
    let is_visible = |inner: &Path| inner.iter().all(|it| !it.to_string_lossy().starts_with('.'));
    target.strip_prefix(real_top).is_ok_and(is_visible) && target.extension() == link.extension()
}
