//! Reads one host's `.xplane.pb`.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use cyclelens_model::timeline::Step;
use rustc_hash::FxHashMap;

use super::beside::Beside;
use super::counters::Counted;
use super::host::HostEvents;
use super::inside::{Inside, Mark};
use super::launches::{Marked, SYNC_LINE};
use super::nesting::{Run, Runs, Summer};
use super::plane::{METADATA, Plane, Stat, TASK};
use super::programs::Programs;
use super::samples::{Register, Samples};
use super::skeleton::Skeleton;
use super::stated::{Peaks, Stated};
use super::streams::{self, Streamed, Summed};
use super::totals::{DROPPED, Device, Family, Op, Selection, Totals};
use super::usage::{Recorder, Task};
use super::wire::{Reader, Value};
use super::{TraceError, frames, steps};
use cyclelens_machine::{Datasheet, Machine};

struct Host<'a> {
    path: &'a Path,
    selection: &'a Selection<'a>,
    programs: Programs,
    register: Register,
    events: HostEvents,
    totals: Totals,
}

/// What is gathered for one kind of op, besides its times.
#[derive(Default)]
struct Gathered {
    inside: Option<(Arc<Skeleton>, Inside)>,
    counters: Counted,
    waited: f64,
}

pub(super) fn read(path: &Path, selection: &Selection) -> Result<Totals, TraceError> {
    let mut reader = Reader::open(path)?;
    let length = reader.length()?;
    if length == 0 {
        return Err(TraceError::Empty);
    }
    let head = reader.read(&(0..length.min(16)))?;
    let is_text = memchr::memmem::find(head, "\u{fffd}".as_bytes()).is_some();
    read_planes(reader, path, selection)
        .map_err(|error| if is_text { TraceError::SavedAsText } else { error.into() })
}

fn read_planes(mut reader: Reader, path: &Path, selection: &Selection) -> io::Result<Totals> {
    let mut totals = Totals::default();
    let mut planes: Vec<(String, Range<u64>)> = Vec::new();
    let mut rest = 0..reader.length()?;
    while let Some(field) = reader.next(&mut rest)? {
        match field {
            (1, Value::Message(place)) => {
                planes.push((Plane::name_at(&mut reader, place.clone())?, place))
            }
            (2 | 3, Value::Message(place)) => {
                let said = reader.text(&place)?;
                // This is how CUPTI's tracer says it.
                totals.is_cut_short |= said.contains("events dropped");
                totals.warn(format!("The profiler said: {said}"))
            }
            _ => {}
        }
    }
    let mut named = |wanted: &str| match planes.iter().find(|(name, _)| name == wanted) {
        Some((_, place)) => Plane::read(&mut reader, place.clone()),
        None => Ok(Plane::default()),
    };
    let (metadata, task) = (named(METADATA)?, named(TASK)?);
    let threads = named("/host:CPU")?;
    let events = HostEvents::of_plane(&threads, path)?;
    totals.steps_on_hosts = steps::count(&events.kept.steps);
    for package in ["jax", "jaxlib"] {
        let version = metadata.text_of(&metadata.stats, &format!("{package}_version"));
        totals.versions.extend(version.map(|version| (package.to_owned(), version)));
    }
    totals.started = task.find(&task.stats, "profile_start_time").and_then(Stat::integer);
    let register = match task.find(&task.stats, "profile_options") {
        Some(Stat::Bytes(options)) => Register::of_options(options),
        _ => Register::default(),
    };

    let states_work = planes.iter().any(|(name, _)| name.starts_with("/device:TPU:"));
    let programs = Programs::new(Reader::open(path)?, metadata, !states_work);
    let mut host = Host { path, selection, programs, register, events, totals };
    for (name, place) in &planes {
        if name.starts_with("/device:TPU:") {
            host.tpu(&Plane::read(&mut reader, place.clone())?)?;
        } else if name.starts_with("/device:GPU:") {
            host.by_stats(&Plane::read(&mut reader, place.clone())?, Family::Gpu)?;
        }
    }
    // Beside an accelerator, the host's threads only feed it.
    if !threads.name.is_empty() && host.totals.known_devices.is_empty() {
        host.by_stats(&threads, Family::Cpu)?;
    }
    std::mem::take(&mut host.programs.warnings)
        .into_iter()
        .for_each(|warning| host.totals.warn(warning));
    Ok(host.totals)
}

impl Host<'_> {
    fn tpu(&mut self, plane: &Plane) -> io::Result<()> {
        let kind = plane.text_of(&plane.stats, "device_type_string");
        let chip = kind.as_deref().and_then(Machine::of_device);
        let sheet = kind.as_deref().and_then(Datasheet::of_device);
        let known = chip.map(|chip| &chip.name).or(sheet.map(|sheet| &sheet.name)).cloned();
        let target = known.or(kind.filter(|it| !it.is_empty())).unwrap_or_else(|| "TPU".to_owned());
        let name = plane.name.trim_start_matches("/device:").to_owned();
        let (device, ops_line) = match name.contains("SparseCore") {
            true => (
                Device {
                    name,
                    target: target + " SparseCore",
                    family: Family::SparseCore,
                    ..Device::default()
                },
                "Sparse Core Ops",
            ),
            false => (
                Device {
                    name,
                    target,
                    chip,
                    peaks: Peaks::of(plane),
                    counters: self.whole_counters(plane)?,
                    ..Device::default()
                },
                "XLA Ops",
            ),
        };
        let (family, chip) = (device.family, device.chip);
        let Some(index) = self.totals.add_device(device, self.selection) else { return Ok(()) };
        self.note_dropped(plane)?;

        let mut gathered: FxHashMap<i64, Gathered> = FxHashMap::default();
        for (&id, _) in plane
            .kinds
            .iter()
            .filter(|(_, kind)| chip.is_some() && kind.name.contains("\"tpu_custom_call\""))
        {
            let (program, name) = identify(plane, id);
            let skeleton = self.programs.skeleton(program, &name)?;
            gathered.entry(id).or_default().inside =
                skeleton.map(|skeleton| (skeleton, Inside::default()));
        }
        // This rate only bounds how many cycles can lie between two events.
        let clock = chip.map_or(0.0, |chip| chip.fastest_clock().0);
        let samples = Samples::read(plane, self.path, self.register, clock)?;
        if samples.has_dropped_any {
            self.totals.warn("Some counter samples may have wrapped around, and are left out. Sample more often, or with wider counters.".to_owned());
        }
        let mut marked =
            Marked::new(plane, self.path, gathered.values().any(|op| op.inside.is_some()))?;
        let has_sync = plane.lines.iter().any(|line| line.name == SYNC_LINE);
        let has_detail = has_sync || !gathered.is_empty() || !samples.is_empty();
        let mut gather = |(kind, start, end): (i64, i64, i64)| -> io::Result<()> {
            let op = gathered.entry(kind).or_default();
            samples.add_between(start, end, &mut op.counters);
            let marks = marked.within(start, end)?;
            op.waited += marks
                .iter()
                .filter(|(.., mark)| matches!(mark, Mark::Wait))
                .map(|(from, to, _)| (to - from) as f64)
                .sum::<f64>();
            if let Some((skeleton, inside)) = &mut op.inside {
                inside.add_launch(skeleton, (start, end), marks, &samples, clock);
            }
            Ok(())
        };

        let dropped = kind_of_dropped(plane);
        let (mut beside, mut recorder) = (Beside::new(plane, self.path)?, Recorder::default());
        let steps = self.note_steps(plane)?;
        // A TPU's clock is too far from the host's to tell which ops came before the host's steps.
        let mut summer = Summer::new(steps.first().map(|step| step.during.start));
        let (mut stated, mut tasks) = (Vec::new(), Vec::new());
        let on_device = ["device_offset_ps", "device_duration_ps"].map(|name| plane.id_of(name));
        for line in plane.lines.iter().filter(|line| line.name == ops_line) {
            summer.start_line();
            let mut cursor = line.cursor(self.path)?;
            // An op gets the events inside it once the next one shows that it holds no other op.
            let mut pending = None;
            while let Some(event) = cursor.next()? {
                if Some(event.kind) == dropped {
                    continue;
                }
                let [start, time] = on_device.map(|id| event.stat(id).and_then(Stat::integer));
                let run = Run::new(event.kind, event.start, event.end()).on_device(start, time);
                let added = summer.add(run);
                if added.at == stated.len() {
                    let said = Stated::of(plane, &event);
                    tasks.push(Task::of_op(plane.op_name(event.kind), said.category.as_deref()));
                    stated.push(said);
                }
                if added.has_started_over {
                    recorder.start_over();
                }
                beside.catch_up(event.start, &mut recorder)?;
                recorder.tpu_op(run.during(), event.start, tasks[added.at]);
                if has_detail {
                    let before = pending.replace((event.kind, event.start, event.end()));
                    before
                        .filter(|&(.., end)| end < event.end() || end <= event.start)
                        .map(&mut gather)
                        .transpose()?;
                }
            }
            pending.map(&mut gather).transpose()?;
        }

        beside.catch_up(i64::MAX, &mut recorder)?;
        self.note_usage(index, recorder, &steps);
        let listed = beside.runs.iter();
        let listed = listed.map(|(&(name, id), &runs)| ((name.to_owned(), id, index), runs));
        self.totals.program_runs.extend(listed);
        let modules = FxHashMap::from_iter(beside.runs.into_keys().map(|(name, id)| (id, name)));

        let is_unplaced =
            !samples.is_empty() && gathered.values().all(|op| op.counters.by_name.is_empty());
        if is_unplaced {
            self.totals.warn("The counters' samples are longer than the ops, so no op has them. Sample more often, or at events.".to_owned());
        }
        for ((kind, runs), stated) in summer.runs.into_iter().zip(stated) {
            let (program, name) = identify(plane, kind);
            let stats = plane.kinds.get(&kind).map_or(&[][..], |kind| &kind.stats);
            let [stack, source] = ["source_stack", "source"].map(|name| plane.text_of(stats, name));
            let stack = frames::of_stats(stack.as_deref(), source.as_deref());
            let Gathered { inside, counters, waited } = gathered.remove(&kind).unwrap_or_default();
            let is_pallas = plane.kind_name(kind).contains("tpu_custom_call");
            let body = if is_pallas { self.programs.body(program, &name)? } else { None };
            let op = self.add_op((family, program, name), stack, index, &runs)?;
            (op.body, op.stated) = (body, stated);
            if op.module.is_empty() {
                op.module = modules.get(&program).copied().unwrap_or_default().to_owned();
            }
            if let Some(tf_op) = plane.text_of(stats, "tf_op") {
                op.scope = frames::scope_of(&tf_op);
            }
            plane.kind_name(kind).clone_into(&mut op.text);
            op.counters.add(&counters);
            op.sync_waits = has_sync.then(|| op.sync_waits.unwrap_or(0.0) + waited);
            match (&mut op.inside, inside) {
                (Some((_, known)), Some((_, more))) => known.add(more),
                (known, found) => *known = known.take().or(found),
            }
        }
        Ok(())
    }

    fn note_steps(&mut self, device: &Plane) -> io::Result<Vec<Step>> {
        let marked = steps::on_device(device, self.path)?;
        self.totals.steps_on_devices = self.totals.steps_on_devices.max(steps::count(&marked));
        Ok(marked)
    }

    fn note_usage(&mut self, device: usize, recorder: Recorder, steps: &[Step]) {
        let device = &mut self.totals.devices[device];
        device.usage = recorder.finish(&device.name, steps, &self.events);
    }

    fn note_dropped(&mut self, plane: &Plane) -> io::Result<()> {
        const COUNT: &str = "dropped_traces";
        let is_some = |stat: Option<Stat>| {
            let count = stat.and_then(Stat::real).or_else(|| plane.text(stat)?.parse().ok());
            count.is_some_and(|count| count > 0.0)
        };
        let (kind, count) = (kind_of_dropped(plane), plane.id_of(COUNT));
        self.totals.is_cut_short |= is_some(plane.find(&plane.stats, COUNT));
        // A name can be listed and never used, so the events are looked through.
        for line in plane.lines.iter().filter(|_| kind.is_some() || count.is_some()) {
            let mut cursor = line.cursor(self.path)?;
            while !self.totals.is_cut_short
                && let Some(event) = cursor.next()?
            {
                self.totals.is_cut_short = Some(event.kind) == kind || is_some(event.stat(count));
            }
        }
        Ok(())
    }

    fn whole_counters(&self, plane: &Plane) -> io::Result<Counted> {
        let mut counted = Counted::default();
        for line in plane.lines.iter().filter(|line| line.name.starts_with("counters_")) {
            let mut cursor = line.cursor(self.path)?;
            let stats =
                ["performance_counter_id", "counter_value"].map(|name| (plane.id_of(name), name));
            while let Some(event) = cursor.next()? {
                let shared = |name| plane.find(&plane.kinds.get(&event.kind)?.stats, name);
                let [id, value] = stats.map(|(id, name)| event.stat(id).or_else(|| shared(name)));
                if let Some(value) = value.and_then(Stat::real).filter(|&value| value >= 0.0) {
                    counted.count_whole(
                        id.and_then(Stat::integer).map(i64::cast_unsigned),
                        plane.kind_name(event.kind),
                        value,
                    );
                }
            }
        }
        Ok(counted)
    }

    /// A GPU's or a CPU's events name their op in their stats.
    fn by_stats(&mut self, plane: &Plane, family: Family) -> io::Result<()> {
        let is_gpu = family == Family::Gpu;
        let target = match plane.text_of(&plane.stats, "device_vendor") {
            _ if !is_gpu => "CPU".to_owned(),
            vendor => plane
                .text_of(&plane.stats, "gpu_device_name")
                .unwrap_or(vendor.map_or("GPU".to_owned(), |vendor| vendor + " GPU")),
        };
        let name =
            plane.name.trim_start_matches("/device:").trim_start_matches("/host:").to_owned();
        let device = Device { name, target, family, peaks: Peaks::of(plane), ..Device::default() };
        let Some(index) = self.totals.add_device(device, self.selection) else { return Ok(()) };
        self.note_dropped(plane)?;
        let steps = if is_gpu { self.note_steps(plane)? } else { Vec::new() };
        let first_step =
            steps.first().or(self.events.kept.steps.first()).map(|step| step.during.start);
        let (path, barrier, programs) = (self.path, self.events.barrier, &mut self.programs);
        let Summed { ops, run_ids, recorder } = match is_gpu {
            true => streams::sum_gpu(plane, path, first_step, barrier, programs)?,
            false => streams::sum_cpu(plane, path, first_step, programs)?,
        };
        self.note_usage(index, recorder, &steps);
        let modules = ops.iter().filter(|op| !op.module.is_empty());
        let modules = FxHashMap::from_iter(modules.map(|op| (op.id.0, op.module.clone())));
        for Streamed { id: (program, name, source), runs, stated, kernels, .. } in ops {
            let stack = frames::of_stats(None, source.as_deref());
            let op = self.add_op((family, program, name), stack, index, &runs)?;
            op.stated = stated;
            op.kernels.extend(kernels.into_keys().map(|kind| plane.kind_name(kind).to_owned()));
            if op.module.is_empty() {
                op.module = modules.get(&program).cloned().unwrap_or_default();
            }
        }
        for (program, _) in run_ids {
            let name = self.programs.name(program).or(modules.get(&program).map(String::as_str));
            let key = (name.unwrap_or_default().to_owned(), program, index);
            *self.totals.program_runs.entry(key).or_default() += 1;
        }
        Ok(())
    }

    /// `stack` is the one that the op's events have, if any. Its program may know more.
    fn add_op(
        &mut self,
        key: super::totals::Key,
        mut stack: Vec<frames::Frame>,
        device: usize,
        runs: &Runs,
    ) -> io::Result<&mut Op> {
        let (program, name) = (key.1, &key.2);
        let found = self.programs.op(program, name)?.cloned();
        let described = found.clone().unwrap_or_default();
        for frame in &mut stack {
            let mut known = described.stack.iter();
            let known = known.find(|known| known.line == frame.line && known.file == frame.file);
            frame.function = known.map(|known| known.function.clone()).unwrap_or_default();
        }
        let module = self.programs.name(program).unwrap_or_default().to_owned();
        let op = self.totals.ops.entry(key).or_insert_with(|| Op {
            stack: if stack.is_empty() { described.stack } else { stack },
            module,
            program,
            scope: described.scope,
            described: found,
            is_nested: !described.inside.is_empty(),
            device,
            ..Op::default()
        });
        op.add_runs(device, runs);
        Ok(op)
    }
}

fn kind_of_dropped(plane: &Plane) -> Option<i64> {
    plane.kinds.iter().find(|(_, kind)| kind.name == DROPPED).map(|(&id, _)| id)
}

/// A TPU op's program and name.
fn identify(plane: &Plane, kind: i64) -> (u64, String) {
    let stats = plane.kinds.get(&kind).map_or(&[][..], |kind| &kind.stats);
    let program = plane.find(stats, "program_id").and_then(Stat::integer).unwrap_or(0);
    (program.cast_unsigned(), plane.op_name(kind).to_owned())
}
