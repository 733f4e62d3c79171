//! Pairs each file that a profile names with a file on this machine, and with the text that it had.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cyclelens_capture::Store;
use cyclelens_model::is_triton_library;
use cyclelens_source::{Text, Texts};
use cyclelens_text::is_installed;

use crate::data::Data;
use crate::evidence::{Evidence, Misfit};
use crate::locate::{Located, Locator};
use crate::{Settings, canonical, is_python, portable, read_source};

/// Of the files that are missing, this many are named.
const NAMED: usize = 3;
const CURE: &str = "Say where with the `sourceMap` setting.";

/// A file that a profile has lines in, and that no file on this machine is known to be.
#[derive(Clone, Debug)]
pub struct Absent {
    /// Its path in the profile.
    pub recorded: String,
    /// Where it was looked for first.
    pub tried: PathBuf,
    /// If a file was found and is another text, the first line that shows this.
    pub misfit: Option<u32>,
}

#[derive(Default)]
pub(crate) struct Matched {
    /// By local path.
    pub(crate) texts: Texts,
    /// The local path of each recorded one.
    pub(crate) local: BTreeMap<String, String>,
    /// By recorded path, the present number of each line, in the files whose lines have moved.
    pub(crate) moves: BTreeMap<String, BTreeMap<u32, u32>>,
    /// These three hold local paths, and mean what they do in a [`Profile`](crate::Profile).
    pub(crate) changed: BTreeSet<String>,
    pub(crate) expected: BTreeSet<String>,
    pub(crate) only_quoted: BTreeSet<String>,
    pub(crate) absent: Vec<Absent>,
    pub(crate) warnings: Vec<String>,
}

/// Which text the profile's line numbers refer to.
enum Version {
    Known(Text),
    /// The file has changed, and this is its present text. The numbers are to be moved to that.
    Moved(Text, BTreeMap<u32, u32>),
    /// Only the lines that the profile quotes are known.
    Quoted,
    Unfit(Misfit),
    Unknown,
}

/// A file that was not found. The user's own sort before those of installed packages.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Missing<'a> {
    is_installed: bool,
    recorded: &'a str,
    has_text: bool,
    namesake: Option<String>,
}

impl Matched {
    pub(crate) fn of(data: &Data, root: &Path, settings: &Settings) -> Matched {
        let (files, locator) =
            (data.evidence(), Locator::new(root, &data.path, &settings.source_map));
        let captures = Store::of(root).captures_folder();
        let is_stored_here = captures.parent().is_some_and(|store| data.path.starts_with(store));
        // The capture was made in this workspace, and the file was part of that.
        let is_own = |recorded: &str| {
            is_stored_here
                && data.stored_sources.contains_key(recorded)
                && Path::new(recorded).is_relative()
                && !recorded.starts_with(".cyclelens/")
        };
        // No mapping may lead away from such a file, and if it has no lines to show, no other file
        // of the same name may stand in for it.
        let known = files.iter().filter_map(|(recorded, evidence)| {
            let path = root.join(recorded);
            (is_own(recorded) && (evidence.positions.is_empty() || path.is_file()))
                .then(|| (recorded.as_str(), canonical(&path).to_string_lossy().into_owned()))
        });

        let (mut matched, mut missing) = (Matched::default(), Vec::new());
        for (recorded, located) in locator.locate(&files, known.collect()) {
            let evidence = &files[recorded];
            let is_notable = !evidence.positions.is_empty() && !is_triton_library(recorded);
            let mut warning = None;
            let path = match located {
                Located::At(path) => Some(path),
                Located::Ambiguous(paths) => {
                    warning = Some(format!("{recorded} could be {}. {CURE}", paths.join(" or ")));
                    None
                }
                Located::Missing(namesakes) => {
                    missing.extend(is_notable.then(|| Missing {
                        is_installed: is_installed(recorded),
                        recorded,
                        has_text: evidence.copy.is_some() || !evidence.quotes.is_empty(),
                        namesake: namesakes.first().map(|path| portable(Path::new(path), root)),
                    }));
                    None
                }
            };
            let needs_disk = evidence.copy.is_none() || evidence.is_profilers_copy;
            let on_disk = path.as_ref().filter(|_| needs_disk && !evidence.is_lost);
            let on_disk = on_disk.and_then(|path| read_source(Path::new(path)));
            let is_report = data.report.all().next().is_some();
            let has_changed = on_disk.as_ref().is_some_and(|text| match &evidence.copy {
                Some(copy) => copy.as_str() != text.as_str(),
                None => !evidence.quotes.are_in_place(text),
            });
            let version = Version::of(evidence, on_disk, is_report);
            // A saved report is kept to be compared with later versions, so those are no news.
            let warning = warning.or(version.warning(recorded, has_changed && !is_report));
            matched.warnings.extend(warning.filter(|_| !evidence.positions.is_empty()));

            let misfit = if let Version::Unfit(it) = &version { Some(it.line) } else { None };
            if is_notable && ((path.is_none() && !is_own(recorded)) || misfit.is_some()) {
                let (recorded, tried) = (recorded.to_owned(), locator.direct(recorded));
                matched.absent.push(Absent { recorded, tried, misfit });
            }
            let is_expected = (is_own(recorded) || path.is_some())
                && is_python(Path::new(recorded))
                && !is_installed(recorded);
            let path = path.unwrap_or_else(|| root.join(recorded).to_string_lossy().into_owned());
            matched.add(recorded, path, version, evidence, is_expected);
        }
        matched.absent.sort_by_key(|absent| is_installed(&absent.recorded));
        matched.warnings.extend(warning_of_missing(missing, data.capture.is_some()));
        matched
    }

    fn add(
        &mut self,
        recorded: &str,
        path: String,
        version: Version,
        evidence: &Evidence,
        is_expected: bool,
    ) {
        let (text, has_changed) = match version {
            Version::Known(text) => (Some(text), false),
            Version::Moved(text, moves) => {
                self.moves.insert(recorded.to_owned(), moves);
                (Some(text), true)
            }
            Version::Quoted => {
                self.only_quoted.insert(path.clone());
                (Some(evidence.quotes.to_text()), true)
            }
            Version::Unfit(_) | Version::Unknown => (None, true),
        };
        self.expected.extend(is_expected.then(|| path.clone()));
        self.changed.extend((is_expected && has_changed).then(|| path.clone()));
        self.texts.extend(text.map(|text| (path.clone(), Arc::new(text))));
        self.local.insert(recorded.to_owned(), path);
    }
}

impl Version {
    /// The figures of a saved report are summed already, so its lines keep their numbers.
    fn of(evidence: &Evidence, on_disk: Option<Text>, is_report: bool) -> Version {
        let copy = evidence.copy.as_ref().map(|copy| Text::new(copy.as_str()));
        let is_copy = copy.is_some();
        let Some(text) = copy.or(on_disk) else {
            return if evidence.quotes.is_empty() { Version::Unknown } else { Version::Quoted };
        };
        let misfit = match is_copy {
            true => evidence.is_profilers_copy.then(|| evidence.misfit_of_copy(&text)).flatten(),
            false => evidence.misfit(&text),
        };
        if evidence.quotes.is_empty() {
            return misfit.map_or(Version::Known(text), Version::Unfit);
        }
        if evidence.quotes.are_in_place(&text) && misfit.is_none() {
            return Version::Known(text);
        }
        let has_moved = |moves: &BTreeMap<u32, u32>| moves.iter().any(|(old, new)| old != new);
        match (evidence.moves(&text).filter(|moves| !is_report && has_moved(moves)), misfit) {
            (Some(moves), _) => Version::Moved(text, moves),
            // `ncu` quotes the file as it is at the export, unless the report has a copy of it.
            (None, Some(misfit)) if evidence.quotes.are_in_place(&text) && !is_report => {
                Version::Unfit(misfit)
            }
            (None, _) => Version::Quoted,
        }
    }

    /// `has_changed` says that the file differs from the text that the profile holds of it.
    fn warning(&self, recorded: &str, has_changed: bool) -> Option<String> {
        let consequence = match self {
            Version::Unfit(misfit) => {
                return Some(format!(
                    "{recorded} is not the text that was profiled: {misfit}. Restore that version, \
                     or profile again."
                ));
            }
            Version::Moved(..) => "They stand on the lines that now have their code",
            _ if has_changed => "Its lines have the numbers and the text that they had then",
            _ => return None,
        };
        Some(format!(
            "{recorded} has changed since it was profiled, so its figures may be out of date. \
             {consequence}."
        ))
    }
}

fn warning_of_missing(mut missing: Vec<Missing>, is_capture: bool) -> Option<String> {
    missing.sort_unstable();
    let shown = match missing.iter().all(|it| it.has_text) {
        true if is_capture => "the capture's copy is shown",
        true => "the text that the profile holds is shown",
        false => "lines have no text",
    };
    let names = Vec::from_iter(missing.iter().take(NAMED).map(|it| it.recorded));
    let namesake = missing.iter().take(NAMED).find_map(|it| it.namesake.as_ref());
    let namesake = namesake.map_or(String::new(), |path| {
        format!(" {path} has such a name, but nothing else shows it to be the same file.")
    });
    Some(match missing.len() {
        0 => return None,
        1 => format!("{} is not in this workspace, so {shown}.{namesake} {CURE}", names[0]),
        count => format!(
            "{count} files are not in this workspace, so {shown}: {}{}.{namesake} {CURE}",
            names.join(", "),
            if count > NAMED { " and more" } else { "" }
        ),
    })
}
