//! Chooses the files that are sent to the other machine.
//!
//! They are the workspace's Python files, and whatever the user names. A symbolic link is sent as
//! the file that it leads to. What git ignores is often a secret, so it is sent only if it is named.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Component, Path, PathBuf};

use cyclelens_text::{counted, with_slashes};
use ignore::{DirEntry, WalkBuilder};

use crate::error::io;
use crate::ignored::{Ignored, as_git_does};
use crate::{Command, Error, Program, Runner};

const MOST_MEBIBYTES: u64 = 64;
/// The user is told this many names, and how many others there are.
const MOST_LISTED: usize = 5;
/// A folder that holds one of these is a Python environment or a cache.
const ENVIRONMENT_MARKS: [&str; 3] = ["pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"];

/// The contents of files, by path. The path of a file in the workspace is relative to it.
pub(crate) type Files = BTreeMap<String, Vec<u8>>;

/// Reads the files that are to be sent.
pub(crate) fn gather(runner: &Runner, command: &Command, root: &Path) -> Result<Files, Error> {
    let mut paths = BTreeSet::from_iter(python_files(root));
    paths.extend(named_by(command, root));
    for named in &runner.uploads {
        paths.extend(files_under(&root.join(named), WalkBuilder::empty().standard_filters(false)));
    }
    let mut files = Files::new();
    let mut size = 0;
    for path in paths {
        let name = path.strip_prefix(root).ok().map(|name| PathBuf::from_iter(name.components()));
        let Some(name) = name.as_deref().and_then(Path::to_str).filter(|name| is_inside(name))
        else {
            continue;
        };
        size += path.metadata().map_or(0, |data| data.len());
        if size > MOST_MEBIBYTES << 20 {
            return Err(Error::UploadTooLarge { most_mebibytes: MOST_MEBIBYTES });
        }
        files.insert(with_slashes(name), fs::read(&path).map_err(io("read", &path))?);
    }
    Ok(files)
}

/// Says in one short line what is sent. The log gets every name.
pub(crate) fn summary(runner: &Runner, files: &Files) -> String {
    let names = Vec::from_iter(files.keys().map(|name| name.replace(char::is_control, "\u{fffd}")));
    tracing::info!("uploading {}", names.join(", "));
    let (listed, others) = names.split_at(names.len().min(MOST_LISTED));
    let rest = match others.len() {
        0 => String::new(),
        count => format!(" and {count} more (`CYCLELENS_LOG=info` lists all)"),
    };
    format!(
        "uploading {} through `{}`: {}{rest}",
        counted(names.len() as u64, "file", "files"),
        runner.label(),
        listed.join(", ")
    )
}

/// Whether a path stays inside the folder that it is joined to.
pub(crate) fn is_inside(path: &str) -> bool {
    Path::new(path).components().all(|part| matches!(part, Component::Normal(_)))
}

/// Lists the Python files that git ignores neither where they appear, nor where they really are.
fn python_files(root: &Path) -> Vec<PathBuf> {
    let mut ignored = Ignored::new(root);
    let mut files = files_under(root, &mut as_git_does(root));
    files.retain(|path| {
        is_python(path)
            && path.canonicalize().is_ok_and(|real| real == *path || !ignored.has(&real))
    });
    files
}

/// Lists the Python files that the command itself names, as its module or among its arguments.
fn named_by(command: &Command, root: &Path) -> Vec<PathBuf> {
    let module = match &command.program {
        Program::Module(name) => Some(format!("{}.py", name.replace('.', "/"))),
        _ => None,
    };
    // pytest names a test as `FILE::TEST`.
    let arguments = command.args.iter().filter_map(|argument| argument.split("::").next());
    let folder = root.join(&command.directory);
    let paths = module.as_deref().into_iter().chain(arguments).map(|name| folder.join(name));
    paths.filter(|path| is_python(path) && path.is_file()).collect()
}

fn files_under(top: &Path, walk: &mut WalkBuilder) -> Vec<PathBuf> {
    let start = top.to_owned();
    // A link to a folder above would bring in every neighbouring project.
    let leads_up = move |entry: &DirEntry| {
        entry.path_is_symlink() && entry.path().canonicalize().is_ok_and(|to| start.starts_with(to))
    };
    walk.add(top).follow_links(true);
    walk.filter_entry(move |entry| entry.depth() == 0 || !(is_skipped(entry) || leads_up(entry)));
    let is_file = |entry: &DirEntry| entry.file_type().is_some_and(|kind| kind.is_file());
    walk.build().flatten().filter(is_file).map(DirEntry::into_path).collect()
}

fn is_python(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "py")
}

fn is_skipped(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    let is_environment = entry.file_type().is_some_and(|kind| kind.is_dir())
        && ENVIRONMENT_MARKS.iter().any(|mark| entry.path().join(mark).exists());
    name.starts_with('.') || name == "node_modules" || is_environment
}

#[cfg(test)]
mod tests;
