//! Finds the files that a profile names, on this machine.
//!
//! Many files are called `kernel.py` or `utils.py`, so a name alone finds none. For
//! `/home/x/proj/ops/kernel.py`, these are tried in order:
//!
//! 1. The path that the `sourceMap` setting makes of it, or else that very path.
//! 2. A file in the same place: its whole path from the workspace's root, or from another folder
//!    that Python imports from, is how the recorded path ends. `ops/kernel.py` and
//!    `src/ops/kernel.py` are in the same place, and `other/ops/kernel.py` is not. Such a file is
//!    taken even if it has changed, so that it never yields to a namesake.
//! 3. A file of that name anywhere, if its content shows that it is the one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cyclelens_source::{best_matches, path_parts, shared_ending};
use cyclelens_text::{file_name, installed_name, is_installed};

use crate::evidence::{Evidence, Likeness};
use crate::python_files::{python_files, read_source};
use crate::root::canonical;

/// Unrelated projects share endings as long as `models/utils.py`. From this many components on, a
/// file's place needs no support from the profile's other files.
const TELLING_DEPTH: usize = 3;
/// Projects keep their packages in folders of these names.
const SOURCE_FOLDERS: [&str; 3] = ["src", "lib", "python"];
/// A folder that has one of these is a project of its own.
const PROJECT_FILES: [&str; 3] = ["pyproject.toml", "setup.py", ".git"];

pub(crate) struct Locator<'a> {
    /// What relative paths start from.
    root: &'a Path,
    /// The folder that holds the profile.
    beside: &'a Path,
    source_map: &'a BTreeMap<String, String>,
}

pub(crate) enum Located {
    At(String),
    Ambiguous(Vec<String>),
    /// It lists the files that have only the name.
    Missing(Vec<String>),
}

/// A file of the workspace that has the name of a recorded one.
struct Namesake<'a> {
    path: &'a str,
    likeness: Likeness,
    place: Option<SamePlace<'a>>,
}

/// Says that the folder `there`, on the profile's machine, is the folder `here`.
struct SamePlace<'a> {
    here: &'a Path,
    there: Vec<&'a str>,
    /// The number of components below those, which both paths end in.
    depth: usize,
}

impl<'a> Locator<'a> {
    pub(crate) fn new(
        root: &'a Path,
        profile: &'a Path,
        source_map: &'a BTreeMap<String, String>,
    ) -> Self {
        let beside = profile.parent().filter(|folder| folder.parent().is_some()).unwrap_or(root);
        Locator { root, beside, source_map }
    }

    /// Returns where a file is if the `sourceMap` setting, or else its own path, is right.
    pub(crate) fn direct(&self, recorded: &str) -> PathBuf {
        let path = self.mapped(recorded).unwrap_or_else(|| PathBuf::from(recorded));
        self.root.join(path.components().as_path())
    }

    /// Locates all of a profile's files. `known` has those whose place is beyond doubt.
    pub(crate) fn locate<'f>(
        &self,
        files: &'f BTreeMap<String, Evidence>,
        mut known: BTreeMap<&'f str, String>,
    ) -> BTreeMap<&'f str, Located> {
        for (recorded, evidence) in files {
            if !known.contains_key(recorded.as_str()) {
                known.extend(self.at_direct(recorded, evidence).map(|path| (&**recorded, path)));
            }
        }
        let sought = Vec::from_iter(files.iter().filter(|it| !known.contains_key(it.0.as_str())));
        let all = if sought.is_empty() { Vec::new() } else { python_files(self.root) };
        let namesakes =
            sought.into_iter().map(|(path, it)| (path.as_str(), self.namesakes(path, it, &all)));
        let mut namesakes = BTreeMap::from_iter(namesakes);
        drop_contradicted_places(&mut namesakes);
        let chosen = namesakes.iter().map(|(&recorded, all)| (recorded, choose(recorded, all)));
        let chosen = BTreeMap::from_iter(chosen);

        // Two files of the profile are not one file here, unless there is good reason to think so.
        let is_taken = |recorded: &str, file: &Namesake| {
            let mut rivals = chosen.iter().filter(|it| path_parts(it.0) != path_parts(recorded));
            let is_as_good = |it: &&Namesake| it.path == file.path && it.rank() >= file.rank();
            known.values().any(|path| path == file.path)
                || rivals.any(|(_, theirs)| theirs.iter().any(is_as_good))
        };
        let paths = |all: &mut dyn Iterator<Item = &Namesake>| {
            Vec::from_iter(all.map(|it| it.path.to_owned()))
        };
        let found = chosen.iter().map(|(&recorded, files)| {
            let located = match files[..] {
                [only] if only.is_certain() || !is_taken(recorded, only) => {
                    Located::At(only.path.to_owned())
                }
                [] | [_] => Located::Missing(paths(&mut namesakes[recorded].iter())),
                _ => Located::Ambiguous(paths(&mut files.iter().copied())),
            };
            (recorded, located)
        });
        let mut located = BTreeMap::from_iter(found);
        located.extend(known.into_iter().map(|(recorded, path)| (recorded, Located::At(path))));
        located
    }

    fn mapped(&self, recorded: &str) -> Option<PathBuf> {
        self.source_map.iter().rev().find_map(|(from, to)| {
            Some(Path::new(to).join(Path::new(recorded).strip_prefix(from).ok()?))
        })
    }

    fn at_direct(&self, recorded: &str, evidence: &Evidence) -> Option<String> {
        let direct = canonical(&Some(self.direct(recorded)).filter(|path| path.is_file())?);
        let is_near = direct.starts_with(self.root) || direct.starts_with(self.beside);
        let direct = direct.to_string_lossy().into_owned();
        // With no copy to show instead, a profile must not bring in just any file on this machine.
        let is_mapped = self.mapped(recorded).is_some();
        (is_near || is_mapped || is_installed(&direct) || evidence.copy.is_some()).then_some(direct)
    }

    fn namesakes<'f>(
        &self,
        recorded: &'f str,
        evidence: &Evidence,
        all: &'f [String],
    ) -> Vec<Namesake<'f>> {
        let namesake = |path: &'f String| {
            let likeness = evidence.likeness(&read_source(Path::new(path))?);
            let place = self.same_place(recorded, path);
            // Any project may have a file of this name at its top.
            let place = place.filter(|place| place.depth > 1 || likeness > Likeness::Unrelated);
            Some(Namesake { path, likeness, place })
        };
        let named = all.iter().filter(|path| file_name(path) == file_name(recorded));
        named.filter_map(namesake).collect()
    }

    fn same_place<'f>(&self, recorded: &'f str, local: &'f str) -> Option<SamePlace<'f>> {
        let (parts, shared) = (path_parts(recorded), shared_ending(recorded, local));
        // Where the recorded path shows all of the file's place, all of that must agree.
        let inside = Path::new(recorded).strip_prefix(self.root).ok().and_then(Path::to_str);
        let whole = installed_name(recorded).or(inside).map(|rest| path_parts(rest).len());
        let is_relative = !recorded.starts_with(['/', '\\']) && !recorded.contains(':');
        let folders = Path::new(local).ancestors().enumerate().skip(1).take(shared);
        let same = folders.filter(|&(depth, here)| {
            let is_all = Some(depth) == whole || (is_relative && depth == parts.len());
            let is_top = here == self.root || here == self.beside;
            here.starts_with(self.root)
                && whole.is_none_or(|whole| depth >= whole)
                && (is_top || (depth > 1 && (is_all || self.is_imported_from(here, local))))
        });
        let (depth, here) = same.last()?;
        Some(SamePlace { here, there: parts[..parts.len() - depth].to_vec(), depth })
    }

    /// Whether Python would import `file` by its path from `folder`.
    fn is_imported_from(&self, folder: &Path, file: &str) -> bool {
        let is_package = |folder: &&Path| folder.join("__init__.py").is_file();
        let is_within = |above: &&Path| above.starts_with(self.root) && *above != self.root;
        let folders = Path::new(file).ancestors().skip(1).take_while(is_within);
        match folders.filter(is_package).last() {
            _ if installed_name(file).is_some_and(|name| folder.join(name) == Path::new(file)) => {
                true
            }
            _ if PROJECT_FILES.iter().any(|name| folder.join(name).exists()) => true,
            Some(package) => package.parent() == Some(folder),
            None => SOURCE_FOLDERS.iter().any(|name| folder.ends_with(name)),
        }
    }
}

impl Namesake<'_> {
    /// The place comes first, since a file that has changed is still that file.
    fn rank(&self) -> (usize, Likeness) {
        (self.place.as_ref().map_or(0, |place| place.depth), self.likeness)
    }

    fn is_certain(&self) -> bool {
        self.rank().0 >= TELLING_DEPTH || self.likeness == Likeness::Identical
    }
}

/// A folder here is one folder there. So where the profile's other files show that the root was
/// `/home/x/proj`, its `utils.py` is not `/home/x/otherlib/utils.py`.
fn drop_contradicted_places(namesakes: &mut BTreeMap<&str, Vec<Namesake>>) {
    let mut support = BTreeMap::<&Path, BTreeMap<Vec<&str>, usize>>::new();
    // A project may be installed, and its scripts be elsewhere.
    let own = namesakes.iter().filter(|(recorded, _)| !is_installed(recorded));
    for place in own.flat_map(|(_, all)| all).flat_map(|it| &it.place) {
        *support.entry(place.here).or_default().entry(place.there.clone()).or_default() +=
            place.depth;
    }
    let own = namesakes.iter_mut().filter(|(recorded, _)| !is_installed(recorded));
    for namesake in own.flat_map(|(_, all)| all) {
        namesake.place.take_if(|place| {
            let folders = &support[place.here];
            place.depth < TELLING_DEPTH && folders.values().any(|it| *it > folders[&place.there])
        });
    }
}

/// Returns the files that have the best claim to be the recorded one.
fn choose<'n, 'f>(recorded: &str, namesakes: &'n [Namesake<'f>]) -> Vec<&'n Namesake<'f>> {
    let has_claim = |it: &&Namesake| it.place.is_some() || it.likeness >= Likeness::Related;
    let best = namesakes.iter().filter(has_claim).map(Namesake::rank).max();
    let mut chosen = Vec::from_iter(namesakes.iter().filter(|it| Some(it.rank()) == best));
    let closest = best_matches(recorded, &Vec::from_iter(chosen.iter().map(|it| it.path)));
    chosen.retain(|it| closest.contains(&it.path));
    chosen
}
