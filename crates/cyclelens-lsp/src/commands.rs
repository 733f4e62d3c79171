//! The server's commands. Their names, arguments and results are part of the public contract.

use std::path::Path;
use std::sync::Arc;

use cyclelens_capture::{Command, Program, Target};
use cyclelens_ide::{Hot, Shown, hints, hottest, site};
use cyclelens_model::{ListingKind, Measure, Place};
use cyclelens_workspace::settings::Kind;
use cyclelens_workspace::{Job, Work};
use serde::Deserialize;
use serde_json::{Value, json};
use tower_lsp_server::ls_types::{MessageType, Uri};

use crate::catalog::Entry;
use crate::invocation::Invocation;
use crate::state::{State, lock};
use crate::{actions, loader, runs, views};

pub(crate) const ESTIMATE: &str = "cyclelens.estimate";
pub(crate) const CAPTURE: &str = "cyclelens.capture";
pub(crate) const COMPARE: &str = "cyclelens.compare";
pub(crate) const SET_DEVICE: &str = "cyclelens.setDevice";
pub(crate) const SHOW: &str = "cyclelens.show";
pub(crate) const CLEAR: &str = "cyclelens.clear";
pub(crate) const SHOW_CODE: &str = "cyclelens.showCode";
pub(crate) const SET_UNIT: &str = "cyclelens.setUnit";

type Handler = fn(&Arc<State>, Arguments) -> Result<Value, String>;

/// A handler may block: each runs on a thread of its own.
pub(crate) const ALL: [(&str, Handler); 14] = [
    (CAPTURE, capture),
    (COMPARE, compare),
    (SET_DEVICE, set_device),
    (ESTIMATE, estimate),
    ("cyclelens.cancel", cancel),
    (SHOW, show),
    (CLEAR, clear),
    ("cyclelens.open", open),
    (SET_UNIT, set_unit),
    (SHOW_CODE, views::show_code),
    ("cyclelens.code", views::code),
    ("cyclelens.timeline", views::timeline),
    ("cyclelens.hotLines", hot_lines),
    ("cyclelens.status", status),
];

/// Every command takes one object, and reads the fields that it needs.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Arguments {
    uri: Option<Uri>,
    /// Counts from 1.
    pub(crate) line: Option<u32>,
    target: Option<String>,
    kernel: Option<String>,
    script: Option<Uri>,
    python: Option<String>,
    setup: bool,
    capture: Option<String>,
    variant: Option<String>,
    profile: Option<Uri>,
    unit: Option<Value>,
    compute: Option<bool>,
    connect: Option<String>,
    duration: Option<Value>,
    continuous: bool,
    profiler: Option<Value>,
    regions: Option<bool>,
    lanes: Option<bool>,
    counters: Option<Vec<String>>,
    sampling: Option<Value>,
    device: Option<String>,
    pub(crate) kind: Option<ListingKind>,
}

impl Arguments {
    pub(crate) fn path(&self, state: &State) -> Result<String, String> {
        local_path(state, self.uri.as_ref(), "uri")
    }

    fn names(&self, entry: &Entry) -> bool {
        let kernel = entry.kernel();
        self.kernel.as_ref().is_none_or(|name| *name == kernel.id || *name == kernel.name)
    }
}

fn local_path(state: &State, uri: Option<&Uri>, field: &str) -> Result<String, String> {
    let uri = uri.ok_or_else(|| format!("the command needs `{field}`"))?;
    state
        .documents
        .path(uri)
        .ok_or_else(|| format!("{} is not a file on disk. Save it first", uri.as_str()))
}

fn estimate(state: &Arc<State>, arguments: Arguments) -> Result<Value, String> {
    let target = arguments.target.as_deref().map(Target::named).transpose()?;
    let invocation = invocation(state, &arguments)?;
    let must_compute =
        arguments.compute.unwrap_or(state.read_settings(&invocation.root).0.must_compute);
    let job = invocation.job(Work::Estimate { target, must_compute }, arguments.kernel);
    runs::start(state, Job { python: arguments.python, must_set_up: arguments.setup, ..job });
    Ok(Value::Null)
}

/// Runs the program under a profiler, or with `connect`, asks a profiler server.
fn capture(state: &Arc<State>, arguments: Arguments) -> Result<Value, String> {
    fn or<T: Kind>(given: Option<Value>, setting: T) -> Result<T, String> {
        given.as_ref().map_or(Ok(setting), T::parse)
    }
    let invocation = match &arguments.connect {
        Some(address) => Invocation {
            root: state.root_for(&arguments.path(state)?),
            command: Command::of(Program::Server(address.clone())),
        },
        None => invocation(state, &arguments)?,
    };
    let (settings, is_started) =
        (state.read_settings(&invocation.root).0, arguments.connect.is_none());
    let mut recording = settings.recording();
    recording.regions = arguments.regions.unwrap_or(recording.regions && is_started);
    recording.lanes = arguments.lanes.unwrap_or(recording.lanes && is_started);
    recording.profiler = or(arguments.profiler, recording.profiler)?;
    recording.sampling = or(arguments.sampling, recording.sampling)?;
    recording.counters = arguments.counters.unwrap_or(recording.counters);
    let work = Work::Record {
        recording,
        duration: or(arguments.duration, settings.duration)?,
        snapshots: arguments.continuous.then_some(u64::MAX),
    };
    runs::start(state, Job { python: arguments.python, ..invocation.job(work, arguments.kernel) });
    Ok(Value::Null)
}

fn invocation(state: &State, arguments: &Arguments) -> Result<Invocation, String> {
    let path = arguments.path(state)?;
    let function = arguments
        .line
        .and_then(|line| state.with_file(&path, |file, _| site(file, line))??.function);
    let invocation = match &arguments.script {
        Some(script) => Invocation::of_script(state, &local_path(state, Some(script), "script")?),
        None => {
            Invocation::for_file(state, &path, arguments.kernel.as_deref().or(function.as_deref()))
        }
    };
    if let (Some(now), Some(saved)) = (state.documents.current(&path), state.documents.saved(&path))
        && now.text.as_str().trim_end() != saved.text.as_str().trim_end()
    {
        state.tell(MessageType::WARNING, "this file has unsaved changes. The saved text is run");
    }
    Ok(invocation)
}

fn cancel(state: &Arc<State>, _: Arguments) -> Result<Value, String> {
    state.runs.cancel(None);
    Ok(Value::Null)
}

fn show(state: &Arc<State>, arguments: Arguments) -> Result<Value, String> {
    let entry = named_entry(state, &arguments)?;
    lock(&state.catalog).choose(&entry, true);
    state.changed.notify_one();
    Ok(Value::Null)
}

/// Without `capture` or `target`, goes back to the baseline or the previous capture.
fn compare(state: &Arc<State>, arguments: Arguments) -> Result<Value, String> {
    if arguments.capture.is_some() || arguments.target.is_some() {
        let entry = named_entry(state, &arguments)?;
        lock(&state.catalog).pin(&entry, true);
    } else {
        let (path, mut catalog) = (arguments.path(state)?, lock(&state.catalog));
        for entry in catalog.shown().iter().filter(|e| arguments.names(e) && e.touches(&path)) {
            catalog.pin(entry, false);
        }
    }
    state.changed.notify_one();
    Ok(Value::Null)
}

/// Without `device`, shows the mean of all.
fn set_device(state: &Arc<State>, arguments: Arguments) -> Result<Value, String> {
    lock(&state.editor).device = Some(arguments.device.unwrap_or_default());
    state.loader.wake();
    Ok(Value::Null)
}

fn named_entry(state: &State, arguments: &Arguments) -> Result<Entry, String> {
    let path = arguments.path(state)?;
    let fits = |entry: &Entry| {
        let kernel = entry.kernel();
        arguments.names(entry)
            && entry.touches(&path)
            && kernel.cycles.is_some()
            && arguments
                .capture
                .as_ref()
                .is_none_or(|capture| entry.profile_path() == Path::new(capture))
            && arguments.variant.as_ref().is_none_or(|variant| kernel.variant == *variant)
            && arguments.target.as_ref().is_none_or(|target| kernel.target.as_ref() == Some(target))
    };
    let entry = lock(&state.catalog).entries().find(fits);
    entry.ok_or_else(|| {
        "there is no such capture of that kernel; it may have been pruned".to_owned()
    })
}

/// Hides figures until the next capture. Nothing stored is removed.
fn clear(state: &Arc<State>, arguments: Arguments) -> Result<Value, String> {
    let path = arguments.uri.is_some().then(|| arguments.path(state)).transpose()?;
    let mut catalog = lock(&state.catalog);
    for entry in catalog.shown() {
        if arguments.names(&entry) && path.as_ref().is_none_or(|path| entry.touches(path)) {
            catalog.choose(&entry, false);
        }
    }
    state.changed.notify_one();
    Ok(Value::Null)
}

fn open(state: &Arc<State>, arguments: Arguments) -> Result<Value, String> {
    let profile = local_path(state, arguments.profile.as_ref(), "profile")?;
    let folder = lock(&state.editor).folders.first().cloned();
    let root = arguments.path(state).ok().map(|path| state.root_for(&path)).or(folder);
    loader::open(state, Path::new(&profile), &root.unwrap_or_else(|| state.root_for(&profile)))?;
    Ok(Value::Null)
}

/// Without `unit`, goes on to the next one.
fn set_unit(state: &Arc<State>, arguments: Arguments) -> Result<Value, String> {
    let measure = match &arguments.unit {
        Some(unit) => Measure::parse(unit)?,
        None => state.hint_options(&arguments.path(state)?).measure.next(),
    };
    lock(&state.editor).measure = Some(measure);
    state.changed.notify_one();
    Ok(json!(measure.name()))
}

pub(crate) fn hot(state: &State) -> Vec<Hot> {
    let entries = lock(&state.catalog).shown();
    let kernels: Vec<Shown> = entries.iter().map(|entry| state.carry_over(entry)).collect();
    let floor = entries
        .first()
        .map_or(0.0, |entry| state.settings_for(&entry.loaded.root.to_string_lossy()).hint_floor.0);
    let text_at = |place: &Place| {
        state.documents.current(&place.file)?.text.line(place.line).map(str::to_owned)
    };
    hottest(&kernels, floor, text_at)
}

fn hot_lines(state: &Arc<State>, _: Arguments) -> Result<Value, String> {
    Ok(json!(hot(state)))
}

/// All that a plugin draws for one file.
fn status(state: &Arc<State>, arguments: Arguments) -> Result<Value, String> {
    let path = arguments.path(state)?;
    let options = state.hint_options(&path);
    let describe = |(shown, entry): (&Shown, &Entry)| {
        let choice = |other: &Entry| json!({ "label": actions::describe(other), "shown": other.is(entry), "argument": actions::choice(other) });
        let kernel = shown.kernel;
        json!({
            "id": kernel.id,
            "name": kernel.name,
            "variant": kernel.variant,
            "target": kernel.target,
            "basis": kernel.basis,
            "cycles": kernel.cycles,
            "age": shown.age.map(cyclelens_model::format::age),
            "outOfDate": shown.is_out_of_date,
            "listings": ListingKind::of(kernel),
            "choices": lock(&state.catalog).alternatives(entry).iter().map(choice).collect::<Vec<_>>(),
        })
    };
    let found = state.with_file(&path, |file, entries| {
        let kernels: Vec<Value> = file.kernels.iter().zip(entries).map(describe).collect();
        // Only a file without figures needs a parse, which is too slow for every keystroke.
        let (has_kernels, is_triton) = match file
            .kernels
            .iter()
            .find(|shown| shown.kernel.detail == cyclelens_model::Detail::Lines)
        {
            Some(shown) => (true, shown.kernel.gpu),
            None => {
                let syntax = file.text.syntax();
                let is_launched = !kernels.is_empty() || !syntax.launches.is_empty();
                (is_launched || syntax.functions.iter().any(|f| f.is_kernel), syntax.has_triton)
            }
        };
        (hints(file, options), kernels, has_kernels, is_triton)
    });
    let (hints, kernels, has_kernels, is_triton) = found.unwrap_or_default();
    let settings = state.settings_for(&path);
    Ok(json!({
        "hints": hints,
        "kernels": kernels,
        "hasKernels": has_kernels,
        "running": state.runs.is_busy(),
        "unit": options.measure.name(),
        "target": Target::for_kind(settings.target.0, is_triton).name(),
        "targets": Target::all().filter(|target| target.is_gpu() == is_triton).map(Target::name).collect::<Vec<_>>(),
        "connect": settings.connect,
    }))
}
