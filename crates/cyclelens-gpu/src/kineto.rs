//! The trace of PyTorch's own profiler, Kineto. It has each kernel's time, and no lines inside it.
//!
//! A kernel's event shares its `correlation` with the host's call that launched it, and its
//! `External id` with the PyTorch op around that call. The Python functions that were running are
//! those whose events, on the same thread, enclose that call.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::BufReader;

use cyclelens_machine::{Block, Bytes, Gpu, Microseconds, Nanoseconds, Target, Vendor};
use cyclelens_model::{
    Amount, Basis, Detail, Fact, Fit, FrontEnd, Hardware, Instruction, Kernel, Place, Span, Steps,
    format,
};
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde::de::{Deserializer, SeqAccess, Visitor};
use serde_json::Value;

use crate::error::damaged;
use crate::launched::spans;
use crate::profile::{bounds, new_kernel};
use crate::{Error, Profile};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Trace {
    device_properties: Vec<Device>,
    trace_events: Events,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Device {
    id: i64,
    name: String,
    compute_major: Option<u32>,
    compute_minor: Option<u32>,
    num_sms: Option<u32>,
    total_global_mem: Bytes,
}

/// Times are in microseconds.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    cat: String,
    name: String,
    pid: Value,
    tid: Value,
    ts: f64,
    dur: Option<f64>,
    args: Arguments,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    #[serde(rename = "External id", alias = "external id")]
    op: Option<i64>,
    correlation: Option<i64>,
    kernel_file: Option<String>,
    device: Value,
    grid: Value,
    block: Value,
    #[serde(rename = "registers per thread")]
    registers: Option<u32>,
    #[serde(rename = "shared memory")]
    shared_memory: Option<u64>,
}

/// What is kept of the events while they stream past.
#[derive(Default)]
struct Events {
    kernels: FxHashMap<Shape, Vec<Run>>,
    /// By `External id`, an op's name and the file of the Triton kernel that it is.
    ops: FxHashMap<i64, (String, Option<String>)>,
    threads: FxHashMap<(Value, Value), Thread>,
    /// The start of each step that the program has told the profiler of.
    steps: Vec<f64>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Shape {
    name: String,
    device: i64,
    grid: Option<[u64; 3]>,
    block: Option<[u64; 3]>,
    registers: Option<u32>,
    shared_memory: Option<u64>,
}

struct Run {
    op: Option<i64>,
    correlation: Option<i64>,
    time: f64,
}

#[derive(Default)]
struct Thread {
    /// The start and the end of each call of a Python function, and its `def`.
    calls: Vec<(f64, f64, Place)>,
    /// When each launch began, and its `correlation`.
    launches: Vec<(f64, i64)>,
}

pub(crate) fn read(file: File) -> Result<Profile, Error> {
    let text = BufReader::with_capacity(1 << 16, cyclelens_text::decode_stream(file));
    let Trace { device_properties: devices, trace_events: events } =
        serde_json::from_reader(text).map_err(damaged)?;
    let steps = Steps { marked: events.count_steps(), programs: Vec::new() };
    let stacks: FxHashMap<i64, Vec<Place>> =
        events.threads.into_values().flat_map(Thread::stacks).collect();
    let mut groups: BTreeMap<_, Vec<f64>> = BTreeMap::new();
    for (shape, runs) in &events.kernels {
        for run in runs {
            let stack =
                run.correlation.and_then(|it| stacks.get(&it)).map_or(&[][..], Vec::as_slice);
            let op = run.op.and_then(|it| events.ops.get(&it));
            groups.entry((shape, op, stack)).or_default().push(run.time);
        }
    }
    let mut profile = Profile::default();
    for ((shape, op, stack), times) in groups {
        // ROCm numbers a kernel's device in another way than its list does.
        let any = devices.first().filter(|first| devices.iter().all(|it| it.name == first.name));
        let mut kernel = shape.kernel(devices.iter().find(|it| it.id == shape.device).or(any));
        if let Some((name, file)) = op {
            kernel.identity.variant.label.extend((*name != shape.name).then_some(name.as_str()));
            kernel.sources.files.extend(file.clone());
        }
        kernel.call.stack = spans(&mut kernel.sources, stack);
        kernel.runs.launches = Some(times.len() as u64);
        let mean = Microseconds(times.iter().sum::<f64>() / times.len() as f64);
        kernel.set_time(Nanoseconds::from(mean).into());
        profile.kernels.push(kernel);
    }
    if profile.kernels.is_empty() {
        return Err(Error::KinetoSawNoKernel);
    }
    let total = events.kernels.values().flatten().map(|run| run.time).sum();
    profile.overview = Some(overview(&profile.kernels, Microseconds(total)));
    profile.steps = Some(steps);
    Ok(profile)
}

/// Puts all the kernels together, on the functions that launch them.
fn overview(kernels: &[Kernel], total: Microseconds) -> Kernel {
    let mut all = new_kernel("all kernels", Basis::Measured, Vendor::Nvidia);
    (all.identity.id, all.identity.front_end) = ("ops".to_owned(), FrontEnd::Xla);
    all.identity.target.clone_from(&kernels[0].identity.target);
    all.hardware = Hardware::gpu(None);
    all.origin.detail = Detail::Program;
    for kernel in kernels {
        let place = |span: &Span| Place {
            file: kernel.sources.path(span.file).to_owned(),
            line: span.line,
        };
        let frames = spans(&mut all.sources, &Vec::from_iter(kernel.call.stack.iter().map(place)));
        let executions = kernel.runs.launches.unwrap_or(1) as f64;
        all.code.instructions.push(Instruction {
            text: kernel.identity.name.chars().take(80).collect::<String>().into(),
            stack: all.sources.stack_id(&frames),
            executions,
            work: executions * kernel.total.map_or(0.0, Amount::count),
            ..Instruction::default()
        });
    }
    let launches = kernels.iter().filter_map(|kernel| kernel.runs.launches).sum();
    all.identity.variant.label = format::counted(launches, "launch", "launches");
    all.set_time(Nanoseconds::from(total).into());
    let lines = match all.sources.files.is_empty() {
        true => "To see which functions launch them, profile with `with_stack=True`.",
        false => {
            "It stands on the `def` of the function that launches it, since PyTorch records no line inside a function."
        }
    };
    all.origin.method = Some(format!(
        "Each kernel's measured time is summed over the trace, and over its devices and streams. {lines}"
    ));
    all
}

impl Shape {
    fn kernel(&self, device: Option<&Device>) -> Kernel {
        let gpu = device.and_then(Device::gpu);
        let is_amd = device.is_some_and(|device| device.name.contains("AMD"));
        let mut kernel = new_kernel(
            &self.name,
            Basis::Measured,
            if is_amd { Vendor::Amd } else { Vendor::Nvidia },
        );
        kernel.identity.target =
            device.map(|device| match (gpu, device.compute_major.zip(device.compute_minor)) {
                (Some(gpu), _) => gpu.name.clone(),
                (None, Some((major, minor))) if !is_amd => format!("sm_{major}{minor}"),
                (None, _) => device.name.clone(),
            });
        kernel.identity.variant.grid = self.grid.map(bounds).unwrap_or_default();
        kernel.identity.variant.threads = self.block.map(bounds).unwrap_or_default();
        kernel.origin.detail = Detail::Op;
        kernel.origin.method = Some("PyTorch's profiler measures whole kernels. For the lines inside a Triton kernel, record it with `cyclelens capture`.".to_owned());
        kernel.origin.facts.extend(self.registers.map(Fact::Registers));
        kernel.origin.facts.extend(self.shared_memory.map(Bytes).map(Fact::SharedMemory));
        if let (Some((device, gpu)), Some(details)) =
            (device.zip(gpu), kernel.hardware.on_gpu_mut())
        {
            details.fit = self.fit(device, gpu);
            // The trace has no clocks. A chip of that name with no more memory is no faster.
            let is_known = device.name.starts_with(&gpu.device_name)
                && device.total_global_mem <= gpu.hbm_capacity;
            kernel.analysis.chip = is_known.then(|| gpu.clone());
        }
        kernel
    }

    fn fit(&self, device: &Device, gpu: &Gpu) -> Option<Fit> {
        let product = |sizes: [u64; 3]| sizes.into_iter().try_fold(1, u64::checked_mul);
        let block = Block {
            warps: u32::try_from(product(self.block?)?).ok()?.div_ceil(gpu.warp_size),
            registers: self.registers.filter(|_| gpu.vendor == Vendor::Nvidia)?,
            shared_memory: Bytes(self.shared_memory?),
            ..Block::default()
        };
        let chip = Gpu { multiprocessors: device.num_sms.unwrap_or(0), ..gpu.clone() };
        Some(Fit::of(&block, self.grid.and_then(product), &chip))
    }
}

impl Device {
    fn gpu(&self) -> Option<&'static Gpu> {
        let is_it = |gpu: &&Gpu| match self.compute_major.zip(self.compute_minor) {
            Some(version) => {
                version == (gpu.major, gpu.minor)
                    && self.name.contains("AMD") == (gpu.vendor == Vendor::Amd)
            }
            None => self.name.starts_with(&gpu.device_name),
        };
        Target::all().iter().filter_map(Target::gpu).find(is_it)
    }
}

impl Events {
    /// The profiler can stop in a step that has launched nothing yet, which does not count.
    fn count_steps(&self) -> Option<u64> {
        let launches = self.threads.values().flat_map(|thread| &thread.launches);
        let last = launches.map(|&(time, _)| time).reduce(f64::max).unwrap_or(f64::INFINITY);
        let count = self.steps.iter().filter(|&&start| start <= last).count();
        (count > 0).then_some(count as u64)
    }

    fn add(&mut self, Event { cat, name, pid, tid, ts, dur, args }: Event) {
        let Some(time) = dur.filter(|time| (0.0..1e13).contains(time)) else { return };
        // Older versions capitalize the categories, and have shorter names for some.
        match cat.to_lowercase().as_str() {
            "user_annotation" | "cpu_op" | "operator" if name.starts_with("ProfilerStep#") => {
                self.steps.push(ts);
            }
            "kernel" | "gpu_memcpy" | "gpu_memset" | "memcpy" | "memset" => {
                let [grid, block] =
                    [args.grid, args.block].map(|sizes| serde_json::from_value(sizes).ok());
                let Arguments { op, correlation, registers, shared_memory, .. } = args;
                let shape = Shape {
                    name,
                    device: args.device.as_i64().unwrap_or(0),
                    grid,
                    block,
                    registers,
                    shared_memory,
                };
                self.kernels.entry(shape).or_default().push(Run { op, correlation, time });
            }
            "cpu_op" | "operator" => {
                self.ops.extend(args.op.map(|id| (id, (name, args.kernel_file))))
            }
            "cuda_runtime" | "cuda_driver" | "runtime" => {
                self.threads
                    .entry((pid, tid))
                    .or_default()
                    .launches
                    .extend(args.correlation.map(|id| (ts, id)));
            }
            "python_function" => {
                self.threads
                    .entry((pid, tid))
                    .or_default()
                    .calls
                    .extend(function(&name).map(|at| (ts, ts + time, at)));
            }
            _ => {}
        }
    }
}

/// Reads `model.py(12): forward`. The functions of PyTorch and Triton themselves are left out.
fn function(name: &str) -> Option<Place> {
    let (file, line) = name.split_once("): ")?.0.rsplit_once('(')?;
    let package = cyclelens_text::installed_name(file).unwrap_or(file).split('/').next()?;
    let place = Place { file: file.to_owned(), line: line.parse().ok()? };
    (file.ends_with(".py") && !["torch", "triton"].contains(&package)).then_some(place)
}

impl Thread {
    /// Returns each launch's `correlation`, with the functions around it from the innermost.
    fn stacks(mut self) -> Vec<(i64, Vec<Place>)> {
        self.calls.sort_by(|a, b| a.0.total_cmp(&b.0).then(b.1.total_cmp(&a.1)));
        self.launches.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (mut calls, mut open) = (self.calls.iter().peekable(), Vec::new());
        let stack = |&(time, correlation): &(f64, i64)| {
            open.extend(std::iter::from_fn(|| calls.next_if(|call| call.0 <= time)));
            open.retain(|call| time < call.1);
            (correlation, open.iter().rev().map(|call| call.2.clone()).collect())
        };
        self.launches.iter().map(stack).collect()
    }
}

impl<'de> Deserialize<'de> for Events {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Events, D::Error> {
        deserializer.deserialize_seq(Events::default())
    }
}

impl<'de> Visitor<'de> for Events {
    type Value = Events;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a list of events")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut events: A) -> Result<Events, A::Error> {
        while let Some(event) = events.next_element()? {
            self.add(event);
        }
        Ok(self)
    }
}
