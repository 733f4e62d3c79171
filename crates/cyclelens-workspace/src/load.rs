//! Recognizes a profile by its content, reads it, matches its sources and attributes it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cyclelens_capture::{Capture, Store};
use cyclelens_model::{FileId, Kernel, KernelReport, Report, SCHEMA, SourceLoop, attribute};
use cyclelens_source::{Text, Texts};
use cyclelens_tpu::{Dump, DumpError, Launch};

use crate::locate::{Evidence, Located, Locator, misfit};
use crate::{Settings, canonical, from_capture, read_source};

#[derive(Debug)]
pub struct Profile {
    pub path: PathBuf,
    pub report: Report,
    /// The text that the report's lines refer to, for the files where it is known.
    pub texts: Texts,
    pub capture: Option<Capture>,
    /// The instructions behind each of the report's kernels. Empty for a JSON report.
    pub kernels: Vec<Kernel>,
    /// The path on this machine of each file, by its path in the data.
    pub(crate) local_paths: BTreeMap<String, String>,
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("cannot read {}: {source}", path.display())]
    Io { path: PathBuf, source: std::io::Error },
    #[error(
        "{} is not a profile that cyclelens reads. Give it a capture, a JSON report of its own, or \
         an LLO dump (a folder from `--xla_jf_dump_to`, or a bundles file in one)",
        .0.display()
    )]
    Unrecognized(PathBuf),
    #[error("{} is not a report that this cyclelens reads: {reason}", path.display())]
    BadReport { path: PathBuf, reason: String },
    #[error("there is no capture in {}. Run `cyclelens estimate SCRIPT` first, or name a profile", .0.display())]
    NoCapture(PathBuf),
    #[error(transparent)]
    Capture(#[from] cyclelens_capture::Error),
    #[error(transparent)]
    Dump(#[from] DumpError),
}

/// Loads `path`, or without one the workspace's newest capture that has a compiled kernel.
pub fn load(path: Option<&Path>, root: &Path, settings: &Settings) -> Result<Profile, LoadError> {
    let Some(path) = path else { return newest(root, settings) };
    let unreadable = |source| LoadError::Io { path: path.to_owned(), source };
    let is_folder = fs::metadata(path).map_err(unreadable)?.is_dir();
    let path = &canonical(path);
    let folder = path.parent().filter(|_| path.ends_with("manifest.json")).unwrap_or(path);
    if Capture::is_at(folder) {
        return of_capture(Capture::open(folder)?, root, settings);
    }
    if !is_folder && starts_as_json(path).map_err(unreadable)? {
        return of_report(path, &fs::read(path).map_err(unreadable)?, root, settings);
    }
    let dumps =
        if is_folder { Dump::find(path)? } else { Dump::around(path)?.into_iter().collect() };
    if dumps.is_empty() {
        let store = path.ancestors().take(3).find(|folder| {
            Store::of(folder).captures_folder().starts_with(path)
                && !Store::of(folder).list().is_empty()
        });
        return store
            .map_or(Err(LoadError::Unrecognized(path.clone())), |root| newest(root, settings));
    }
    let read = |dump: &Dump| {
        let name = dump.program.clone();
        let mut kernel = Kernel { id: name.clone(), name, ..Kernel::default() };
        cyclelens_tpu::estimate(
            dump,
            &Launch { chip: settings.target.0, ..Launch::default() },
            &mut kernel,
        )?;
        kernel.assumptions.push(match kernel.sources.files.is_empty() {
            true => "The dump has no source locations. Compile with `--xla_mosaic_enable_llo_source_annotations=true` to see lines.",
            false => "JAX's own locations are taken as they are. Its lowering cache can put a repeated op on the line of its first use, and differentiation can put a whole kernel on one line; `cyclelens estimate` repairs both.",
        }.to_owned());
        Ok(kernel)
    };
    let modified = fs::metadata(path).and_then(|data| data.modified()).ok();
    let created = modified.and_then(|time| jiff::Timestamp::try_from(time).ok());
    let report = Report { created: created.map(|time| time.to_string()), ..Report::default() };
    finish(path, report, dumps.iter().map(read).collect(), None, root, settings)
}

fn newest(root: &Path, settings: &Settings) -> Result<Profile, LoadError> {
    let store = Store::of(root);
    let folders = store.list();
    let is_good =
        |folder: &PathBuf| Capture::open(folder).is_ok_and(|c| c.manifest.has_compiled_kernel());
    let chosen = folders.iter().position(is_good).unwrap_or(0);
    let folder = folders.get(chosen).ok_or(LoadError::NoCapture(store.captures_folder()))?;
    let mut profile = of_capture(Capture::open(folder)?, root, settings)?;
    if chosen > 0 {
        let warning = format!(
            "This is the last good capture. To see why a newer one failed: cyclelens report {}",
            folders[0].display()
        );
        profile.report.warnings.push(warning);
    }
    Ok(profile)
}

fn of_capture(capture: Capture, root: &Path, settings: &Settings) -> Result<Profile, LoadError> {
    let manifest = &capture.manifest;
    let report = Report {
        created: Some(manifest.created.to_string()),
        versions: manifest.versions.clone(),
        warnings: manifest.warnings.clone(),
        ..Report::default()
    };
    let kernels =
        manifest.kernels.iter().map(|record| from_capture::kernel(&capture, record)).collect();
    let (path, root) = (capture.folder.clone(), capture.workspace().unwrap_or(root).to_owned());
    finish(&path, report, kernels, Some(capture), &root, settings)
}

fn starts_as_json(path: &Path) -> std::io::Result<bool> {
    let mut head = Vec::new();
    File::open(path)?.take(4096).read_to_end(&mut head)?;
    Ok(String::from_utf8_lossy(&head).trim_start_matches('\u{feff}').trim_start().starts_with('{'))
}

/// A report's figures stay as they are. Only its sources are looked for.
fn of_report(
    path: &Path,
    bytes: &[u8],
    root: &Path,
    settings: &Settings,
) -> Result<Profile, LoadError> {
    let bad = |reason: String| LoadError::BadReport { path: path.to_owned(), reason };
    let damaged = |error: serde_json::Error| {
        bad(format!("{error}. Write it again with `cyclelens report --format json`"))
    };
    let json: serde_json::Value =
        serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes))
            .map_err(damaged)?;
    match json["schema"].as_u64() {
        None => return Err(LoadError::Unrecognized(path.to_owned())),
        Some(schema) if schema > SCHEMA.into() => {
            return Err(bad(format!("it has schema {schema}. Upgrade cyclelens")));
        }
        Some(_) => {}
    }
    let mut report: Report = Report::from_json(json).map_err(damaged)?;
    let mut positions = Positions::new();
    for place in report.kernels.iter().flat_map(KernelReport::places) {
        positions.entry(place.file.clone()).or_default().push((place.line, 0));
    }
    let (texts, local) = match_sources(&positions, None, root, settings, &mut report.warnings);
    for kernel in &mut report.kernels {
        kernel.rename_files(|file| local.get(file).cloned());
    }
    Ok(Profile {
        path: path.to_owned(),
        report,
        texts,
        capture: None,
        kernels: Vec::new(),
        local_paths: local,
    })
}

/// A kernel that cannot be read becomes a warning, unless none can.
fn finish(
    path: &Path,
    mut report: Report,
    read: Vec<Result<Kernel, LoadError>>,
    capture: Option<Capture>,
    root: &Path,
    settings: &Settings,
) -> Result<Profile, LoadError> {
    let (mut kernels, mut errors) = (Vec::new(), Vec::new());
    read.into_iter().for_each(|result| {
        result.map_or_else(|error| errors.push(error), |kernel| kernels.push(kernel))
    });
    if kernels.is_empty() {
        return Err(errors.into_iter().next().unwrap_or(LoadError::Unrecognized(path.to_owned())));
    }
    report.warnings.extend(errors.iter().map(|error| format!("{error}.")));

    let mut positions = Positions::new();
    let kept = capture.iter().flat_map(|capture| capture.manifest.sources.keys());
    positions.extend(kept.map(|file| (file.clone(), Vec::new())));
    for kernel in &kernels {
        for span in kernel.sources.stacks().iter().flatten() {
            let ends = [(span.line, span.column), (span.end_line, span.end_column)];
            positions.entry(kernel.sources.path(span.file).to_owned()).or_default().extend(ends);
        }
    }
    let (texts, local) =
        match_sources(&positions, capture.as_ref(), root, settings, &mut report.warnings);
    let mut pairs: Vec<(KernelReport, Kernel)> = Vec::new();
    for mut kernel in kernels {
        for file in &mut kernel.sources.files {
            file.clone_from(local.get(file).unwrap_or(&file.clone()));
        }
        // Closures can make different code of one function for the same shapes.
        let base = kernel.variant.clone();
        for number in 2.. {
            if !pairs
                .iter()
                .any(|(other, _)| other.id == kernel.id && other.variant == kernel.variant)
            {
                break;
            }
            kernel.variant = format!("{base} #{number}");
        }
        let loops = read_source_structure(&mut kernel, &texts);
        pairs.push((attribute(&kernel, &loops, &settings.thresholds()), kernel));
    }
    pairs.sort_by(|a, b| b.0.weight().total_cmp(&a.0.weight()));
    let (reports, kernels) = pairs.into_iter().unzip();
    let report = Report { schema: SCHEMA, kernels: reports, ..report };
    Ok(Profile { path: path.to_owned(), report, texts, capture, kernels, local_paths: local })
}

/// For each recorded path, the lines and columns that the profile names in it.
type Positions = BTreeMap<String, Vec<(u32, u32)>>;

/// Returns the texts by local path, and the local path of each recorded one that has one.
fn match_sources(
    positions: &Positions,
    capture: Option<&Capture>,
    root: &Path,
    settings: &Settings,
    warnings: &mut Vec<String>,
) -> (Texts, BTreeMap<String, String>) {
    let locator = Locator::new(root, &settings.source_map);
    let (mut texts, mut local) = (Texts::new(), BTreeMap::new());
    for (recorded, positions) in positions {
        let copy = capture
            .and_then(|capture| fs::read(capture.source(recorded)?).ok())
            .map(|bytes| Text::from_bytes(&bytes));
        let evidence = copy.as_ref().map_or(Evidence::Positions(positions), Evidence::Copy);
        let mut warn = |text: String| {
            warnings
                .extend(Some(text).filter(|text| !positions.is_empty() && !warnings.contains(text)))
        };
        let cure = "Say where it is with the `sourceMap` setting.";
        let path = match locator.locate(recorded, &evidence) {
            Located::At(path) => Some(path),
            Located::Ambiguous(paths) => {
                warn(format!("{recorded} could be {}. {cure}", paths.join(" or ")));
                None
            }
            Located::Missing => {
                let shown = if copy.is_some() {
                    "the capture's copy is shown"
                } else {
                    "its lines have no text"
                };
                warn(format!("{recorded} is not in this workspace, so {shown}. {cure}"));
                None
            }
        };
        // Without its copy, a capture's file is known to have changed.
        let on_disk = || {
            let text = read_source(Path::new(path.as_ref().filter(|_| capture.is_none())?))?;
            let Some(line) = misfit(&text, positions) else { return Some(text) };
            warn(format!(
                "{recorded} is not the text that was profiled: its line {line} does not fit. Restore that version, or profile again."
            ));
            None
        };
        let text = copy.or_else(on_disk);
        let path = path.unwrap_or_else(|| root.join(recorded).to_string_lossy().into_owned());
        texts.extend(text.map(|text| (path.clone(), Arc::new(text))));
        local.insert(recorded.clone(), path);
    }
    (texts, local)
}

/// Moves the kernel's definition from its first decorator to its `def`, and lists its files' loops.
fn read_source_structure(kernel: &mut Kernel, texts: &Texts) -> Vec<SourceLoop> {
    let mut loops = Vec::new();
    for (index, path) in kernel.sources.files.iter().enumerate() {
        let (file, Some(text)) = (FileId(index as u32), texts.get(path)) else { continue };
        if let Some(definition) = kernel.definition.as_mut().filter(|span| span.file == file) {
            definition.line =
                text.syntax().function_at(definition.line).map_or(definition.line, |f| f.line);
        }
        loops.extend(text.syntax().loops.iter().map(|entry| SourceLoop {
            file,
            line: entry.line,
            body_line: entry.body_line,
            extent: entry.extent.clone(),
        }));
    }
    loops
}

/// Seconds since the report's data was recorded.
pub fn age(report: &Report) -> Option<i64> {
    let created: jiff::Timestamp = report.created.as_ref()?.parse().ok()?;
    Some(jiff::Timestamp::now().duration_since(created).as_secs())
}
