//! Finds the runs in a folder.
//!
//! ```text
//! sweep/small/plugins/profile/2026_01_01_09_30_00/w-0.xplane.pb   one run of two hosts,
//! sweep/small/plugins/profile/2026_01_01_09_30_00/w-1.xplane.pb
//! sweep/small/plugins/profile/2026_01_01_09_30_00/w-0.trace.json    and another form of it
//! sweep/before.ncu-rep                                            a run
//! sweep/after.ncu-rep                                             another
//! sweep/llo/1700-copy-70-final_bundles.txt                        a dump
//! ```
//!
//! The figures of one run's files are added up or averaged. So files are taken together only where
//! their folder, their names or their times say that they are of one run.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use cyclelens_capture::Capture;
use cyclelens_gpu::Format;
use cyclelens_tpu::{Dump, Trace};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use crate::folder_walk::walk;
use crate::recognize::{Kind, kind_at};

/// A data set may be thousands of JSON files, so only this many are opened to see what they are.
const MOST_OPENED: usize = 2_000;
/// Files whose names all have one of these are of one run's hosts or processes.
const HOST_WORDS: [&str; 7] = ["host", "worker", "node", "rank", "process", "-w-", "gke-"];

pub(crate) struct Run {
    /// The folder that holds it.
    pub(crate) folder: PathBuf,
    pub(crate) content: Content,
    order: Order,
    time: Timestamp,
}

pub(crate) enum Content {
    Capture,
    Dump,
    /// A profiler's files, in each of the forms that it wrote, the best first. None is empty.
    Recording(Vec<Vec<PathBuf>>),
}

/// Which run a folder gives. Among equals, that is the newest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Order {
    /// The folder that was named is a dump itself.
    NamedDump,
    Trace,
    GpuProfile,
    OtherDump,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Family {
    XProf,
    PyTorch,
    Proton,
    Nsight,
    Amd,
}

/// A profiler's file.
struct Found {
    path: PathBuf,
    family: Family,
    /// It is an export, which says less than the profiler's own form of the same run.
    is_export: bool,
    /// Its name without the endings. For XProf that is the host's.
    stem: String,
}

/// Lists the runs in `top` and below it, the one to show first.
pub(crate) fn runs_in(top: &Path) -> Vec<Run> {
    let (mut runs, mut recorded) = (Vec::new(), Recorded::default());
    walk(top, true, |folder, files| {
        // A capture's own dumps and traces mean little without its manifest.
        let capture = Capture::is_at(folder).then(|| Capture::open(folder).ok()).flatten();
        let run = |content, order, time| Run { folder: folder.to_owned(), content, order, time };
        if let Some(Capture { manifest, .. }) = capture {
            runs.push(run(Content::Capture, Order::Trace, manifest.created));
            return false;
        }
        if Dump::find(folder).is_ok_and(|dumps| !dumps.is_empty()) {
            let order = if folder == top { Order::NamedDump } else { Order::OtherDump };
            runs.push(run(Content::Dump, order, last_change(&files)));
        }
        recorded.add(top, folder, files);
        true
    });
    for ((folder, family), files) in recorded.files {
        runs.extend(split(&folder, family, files).into_iter().map(|it| Run::of(&folder, it)));
    }
    sorted(runs)
}

/// Like [`runs_in`], for the folder in which a capture has its profiler's files. All of a GPU
/// profiler's are of that one run.
pub(crate) fn runs_of_capture(top: &Path) -> Vec<Run> {
    let (mut recorded, mut runs) = (Recorded::default(), BTreeMap::<_, Vec<Found>>::new());
    walk(top, false, |folder, files| {
        recorded.add(top, folder, files);
        true
    });
    for ((folder, family), files) in recorded.files {
        let key =
            if family <= Family::PyTorch { (folder, Some(family)) } else { (top.into(), None) };
        runs.entry(key).or_default().extend(files);
    }
    sorted(runs.into_iter().map(|((folder, _), files)| Run::of(&folder, files)).collect())
}

/// Says which of the `runs` below `top` is shown, if there are others.
pub(crate) fn note_on_others(top: &Path, runs: &[Run], shown: usize) -> Option<String> {
    const LISTED: usize = 3;
    let paths = Vec::from_iter(runs.iter().map(|run| run.path_among(runs, top)));
    let name = |path: &Path| {
        let inner = path.strip_prefix(top).ok().filter(|inner| !inner.as_os_str().is_empty());
        inner.unwrap_or(path).display().to_string()
    };
    let others = paths.iter().enumerate().filter(|(at, _)| *at != shown).map(|(_, path)| *path);
    let mut names = Vec::from_iter(others.clone().take(LISTED).map(name));
    let unlisted = runs.len() - 1 - names.len();
    names.extend((unlisted > 0).then(|| format!("and {unlisted} more")));
    let what = if others.take(LISTED).all(Path::is_dir) { "its folder" } else { "it" };
    let shown = match runs[shown].order {
        Order::NamedDump => "its dump".to_owned(),
        _ => name(paths[shown]),
    };
    (runs.len() > 1).then(|| {
        format!(
            "The folder has {} runs, and this is {shown}. To see another, name {what}: {}.",
            runs.len(),
            names.join(", ")
        )
    })
}

impl Run {
    /// There is at least one file.
    fn of(folder: &Path, files: Vec<Found>) -> Run {
        let order =
            if files[0].family <= Family::PyTorch { Order::Trace } else { Order::GpuProfile };
        let (exports, own): (Vec<_>, Vec<_>) = files.into_iter().partition(|file| file.is_export);
        let forms = [own, exports].into_iter().filter(|files| !files.is_empty());
        let forms: Vec<Vec<PathBuf>> =
            forms.map(|files| files.into_iter().map(|file| file.path).collect()).collect();
        // Copying a folder changes its files' dates, and not its name.
        let time = date_in_name(folder).unwrap_or_else(|| last_change(&forms[0]));
        Run { folder: folder.to_owned(), content: Content::Recording(forms), order, time }
    }

    fn first_file(&self) -> Option<&Path> {
        let Content::Recording(forms) = &self.content else { return None };
        Some(&forms[0][0])
    }

    /// Returns what to name to get this run, and none of the other `runs`.
    fn path_among(&self, runs: &[Run], top: &Path) -> &Path {
        let is_shared =
            self.folder == top || runs.iter().filter(|it| it.folder == self.folder).count() > 1;
        self.first_file().filter(|_| is_shared).unwrap_or(&self.folder)
    }
}

fn sorted(mut runs: Vec<Run>) -> Vec<Run> {
    runs.sort_by_cached_key(|run| {
        (run.order, Reverse((run.time, run.first_file().unwrap_or(&run.folder).to_owned())))
    });
    runs
}

/// The profilers' files that a walk has met, by the folder of their run.
#[derive(Default)]
struct Recorded {
    files: BTreeMap<(PathBuf, Family), Vec<Found>>,
    opened: usize,
}

impl Recorded {
    fn add(&mut self, top: &Path, folder: &Path, files: Vec<PathBuf>) {
        // `rocprofv3` writes a folder for each dispatch, whose other files are that one's parts.
        let code = files.iter().find(|path| name_of(path) == "code.json");
        if let Some(path) = code.filter(|path| kind_at(path) != Some(Kind::Json)) {
            let is_dispatch = folder != top && name_of(folder).starts_with("ui_output");
            let run = folder.parent().filter(|_| is_dispatch).unwrap_or(folder);
            let (path, family, stem) = (path.clone(), Family::Amd, String::new());
            let found = Found { path, family, is_export: false, stem };
            return self.files.entry((run.to_owned(), family)).or_default().push(found);
        }
        let has_xspace = files.iter().any(|path| name_of(path).ends_with(".xplane.pb"));
        // A file may be there both as it is and compressed.
        let mut names = BTreeSet::new();
        for path in files {
            let name = name_of(&path);
            // JAX writes this from the first host's trace, if it is asked to.
            let is_copy = has_xspace && name == "perfetto_trace.json";
            if !is_copy
                && let Some(found) = self.recognize(path, &name)
                && names.insert(name)
            {
                self.files.entry((folder.to_owned(), found.family)).or_default().push(found);
            }
        }
    }

    /// A file with a profiler's own ending counts even if it is damaged, so that the user is told.
    fn recognize(&mut self, path: PathBuf, name: &str) -> Option<Found> {
        let (stem, ending) = name.rsplit_once('.')?;
        let (family, is_export) = match ending {
            "pb" if stem.ends_with(".xplane") => (Family::XProf, false),
            "hatchet" | "hatchet_msgpack" => (Family::Proton, false),
            "ncu-rep" | "ncu-repz" => (Family::Nsight, false),
            "json" if stem.ends_with(".pt.trace") => (Family::PyTorch, false),
            "json" | "csv" if self.opened < MOST_OPENED || stem.contains("trace") => {
                self.opened += 1;
                match kind_at(&path) {
                    Some(Kind::Gpu(Format::Kineto)) => (Family::PyTorch, false),
                    Some(Kind::Gpu(Format::NcuCsv)) => (Family::Nsight, true),
                    Some(Kind::Gpu(Format::AmdCsv)) => (Family::Amd, true),
                    // Many tools write Chrome's format, and XProf's files say so in their names.
                    Some(Kind::TraceJson) if stem.contains("trace") => (Family::XProf, true),
                    _ if name.ends_with(".trace.json") => (Family::XProf, true),
                    _ => return None,
                }
            }
            _ => return None,
        };
        let stem = [".xplane", ".trace", ".source"]
            .iter()
            .find_map(|it| stem.strip_suffix(it))
            .unwrap_or(stem);
        Some(Found { stem: stem.to_owned(), path, family, is_export })
    }
}

/// Splits one folder's files of one family into runs.
fn split(folder: &Path, family: Family, files: Vec<Found>) -> Vec<Vec<Found>> {
    let names_a_host = |file: &Found| HOST_WORDS.iter().any(|it| file.stem.contains(it));
    let xspaces = files.iter().filter(|file| !file.is_export).map(|file| file.path.as_path());
    let is_one_run = match family {
        // PyTorch's files say which rank and which window they are of, and their reader knows that.
        Family::PyTorch | Family::Amd => true,
        Family::XProf if is_tensorboard_run(folder) || Trace::are_simultaneous(xspaces) => true,
        _ => files.iter().all(names_a_host),
    };
    let mut runs = BTreeMap::<Option<String>, Vec<Found>>::new();
    for file in files {
        runs.entry((!is_one_run).then(|| file.stem.clone())).or_default().push(file);
    }
    runs.into_values().collect()
}

fn is_tensorboard_run(folder: &Path) -> bool {
    folder.parent().is_some_and(|it| it.ends_with("plugins/profile"))
        || date_in_name(folder).is_some()
}

/// Reads `2026_01_31_09_30_00`, as XProf names a run. It does not say in which time zone.
fn date_in_name(folder: &Path) -> Option<Timestamp> {
    let name = folder.file_name()?.to_str()?;
    let date = ["%Y_%m_%d_%H_%M_%S", "%Y_%m_%d"]
        .iter()
        .find_map(|it| DateTime::strptime(it, name).ok())?;
    TimeZone::UTC.to_timestamp(date).ok()
}

fn last_change(files: &[PathBuf]) -> Timestamp {
    let modified =
        |path: &PathBuf| Timestamp::try_from(path.metadata().ok()?.modified().ok()?).ok();
    files.iter().filter_map(modified).max().unwrap_or_default()
}

/// Returns a file's name without the ending of its compression.
fn name_of(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.trim_end_matches(".gz").trim_end_matches(".zst").to_owned()
}
