//! Pairs each file that a profile names with a file on this machine, and with the text that it had.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cyclelens_capture::Store;
use cyclelens_model::is_triton_library;
use cyclelens_source::{Text, Texts};

use crate::locate::{Evidence, Located, Locator, is_python, misfit};
use crate::{Settings, canonical, read_source};

/// For each recorded path, the lines and columns that the profile names in it.
pub(crate) type Positions = BTreeMap<String, BTreeSet<(u32, u32)>>;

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
    /// These two hold local paths, and mean what they do in a [`Profile`](crate::Profile).
    pub(crate) changed: BTreeSet<String>,
    pub(crate) expected: BTreeSet<String>,
    pub(crate) absent: Vec<Absent>,
    pub(crate) warnings: Vec<String>,
}

impl Matched {
    pub(crate) fn of(
        positions: &Positions,
        stored_sources: &BTreeMap<String, Option<Vec<u8>>>,
        profile: &Path,
        root: &Path,
        settings: &Settings,
    ) -> Matched {
        let locator = Locator::new(root, profile, &settings.source_map);
        let (mut matched, mut missing) = (Matched::default(), Vec::new());
        let captures = Store::of(root).captures_folder();
        let is_stored_here = captures.parent().is_some_and(|store| profile.starts_with(store));
        for (recorded, positions) in positions {
            let positions: Vec<(u32, u32)> = positions.iter().copied().collect();
            let stored =
                stored_sources.get(recorded).map(|bytes| bytes.as_deref().map(Text::from_bytes));
            let evidence = stored
                .as_ref()
                .and_then(Option::as_ref)
                .map_or(Evidence::Positions(&positions), Evidence::Stored);
            let mut warn = |text: String| {
                if !positions.is_empty() {
                    matched.warnings.push(text);
                }
            };
            // The capture was made in this workspace, and the file was part of that.
            let is_own = is_stored_here
                && stored.is_some()
                && Path::new(recorded).is_relative()
                && !recorded.starts_with(".cyclelens/");
            let located = if is_own && (positions.is_empty() || root.join(recorded).is_file()) {
                // No mapping may lead away from it, and if it has no lines to show, no other file
                // of the same name may stand in for it.
                Located::At(canonical(&root.join(recorded)).to_string_lossy().into_owned())
            } else {
                locator.locate(recorded, &evidence)
            };
            let path = match located {
                Located::At(path) => Some(path),
                Located::Ambiguous(paths) => {
                    warn(format!("{recorded} could be {}. {CURE}", paths.join(" or ")));
                    None
                }
                Located::Missing => {
                    let is_notable = !positions.is_empty() && !is_triton_library(recorded);
                    missing.extend(is_notable.then_some((
                        recorded.contains("-packages/"),
                        recorded.as_str(),
                        matches!(stored, Some(Some(_))),
                    )));
                    None
                }
            };
            let mut unfit_line = None;
            let on_disk = || {
                let text = read_source(Path::new(path.as_ref()?))?;
                let Some(line) = misfit(&text, &positions) else { return Some(text) };
                warn(does_not_fit(recorded, line));
                unfit_line = Some(line);
                None
            };
            let text = stored.unwrap_or_else(on_disk);
            // A profiler copies the file when the kernel runs, which may be long after its compile.
            let is_on_comment =
                |it: &&(u32, u32)| text.as_ref().is_some_and(|text| text.is_comment(it.0));
            if let Some(&(line, _)) = positions.iter().find(is_on_comment) {
                warn(does_not_fit(recorded, line));
            }
            let is_absent = (path.is_none() && !is_own) || unfit_line.is_some();
            if is_absent && !positions.is_empty() && !is_triton_library(recorded) {
                let (recorded, tried) = (recorded.clone(), locator.direct(recorded));
                matched.absent.push(Absent { recorded, tried, misfit: unfit_line });
            }
            let is_expected = (is_own || path.is_some())
                && is_python(Path::new(recorded))
                && !recorded.contains("-packages/");
            let path = path.unwrap_or_else(|| root.join(recorded).to_string_lossy().into_owned());
            matched.expected.extend(is_expected.then(|| path.clone()));
            matched.changed.extend((is_expected && text.is_none()).then(|| path.clone()));
            matched.texts.extend(text.map(|text| (path.clone(), Arc::new(text))));
            matched.local.insert(recorded.clone(), path);
        }

        matched.absent.sort_by_key(|absent| absent.recorded.contains("-packages/"));
        missing.sort_unstable();
        let shown = if missing.iter().all(|(.., is_stored)| *is_stored) {
            "the capture's copy is shown"
        } else {
            "lines have no text"
        };
        let names: Vec<&str> = missing.iter().take(NAMED).map(|(_, name, _)| *name).collect();
        matched.warnings.extend(match missing.len() {
            0 => None,
            1 => Some(format!("{} is not in this workspace, so {shown}. {CURE}", names[0])),
            count => Some(format!(
                "{count} files are not in this workspace, so {shown}: {}{}. {CURE}",
                names.join(", "),
                if count > NAMED { " and more" } else { "" }
            )),
        });
        matched
    }
}

fn does_not_fit(recorded: &str, line: u32) -> String {
    format!(
        "{recorded} is not the text that was profiled: its line {line} does not fit. Restore that \
         version, or profile again."
    )
}
