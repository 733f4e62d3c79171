//! Streams a trace, and keeps a few numbers of each event that matters.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::BufReader;

use cyclelens_machine::Bytes;
use cyclelens_model::timeline::{Interval, Step};
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde::de::{Deserializer, SeqAccess, Visitor};
use serde_json::Value;

use super::card::Card;
use super::names::Name;
use super::table::Table;
use super::work::{Inputs, Moved, Work};
use crate::Error;
use crate::error::damaged;

/// In microseconds. No event lasts longer, or lies further from the first: it is about twelve days.
const FARTHEST: f64 = 1e12;
/// In microseconds. Most calls of Python are shorter, and none of those can hold a launch.
const SHORTEST_FUNCTION: f64 = 1.0;
/// PyTorch's numbers for the device types CUDA and HIP.
const GPU_TYPES: [i64; 2] = [1, 6];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Trace {
    #[serde(rename = "deviceProperties")]
    pub(super) cards: Vec<Card>,
    #[serde(rename = "traceEvents")]
    pub(super) events: Events,
}

/// Times are in picoseconds from the first event.
#[derive(Default)]
pub(super) struct Events {
    /// The first event's time, in the file's microseconds.
    origin: Option<f64>,
    thread_numbers: Table<(Value, Value)>,
    pub(super) names: Table<Name>,
    pub(super) shapes: Table<Shape>,
    pub(super) details: Table<Detail>,
    /// By thread, its events. Each comes before those that are inside it.
    pub(super) threads: Vec<Vec<Span>>,
    pub(super) runs: Vec<Run>,
    pub(super) ops: Vec<Op>,
    /// By `External id`, the index among the `ops`.
    pub(super) op_indices: FxHashMap<i64, u32>,
    /// By `correlation`, the start of the host's call.
    pub(super) launches: FxHashMap<i64, Moment>,
    /// By their id, the starts of a forward op and of its backward op.
    pub(super) gradients: FxHashMap<i64, [Option<Moment>; 2]>,
    pub(super) steps: Vec<Step>,
    /// By device, the most that PyTorch's tensors held at once.
    pub(super) peak_memory: BTreeMap<i64, Bytes>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Moment {
    pub(super) thread: u32,
    pub(super) time: i64,
}

#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) during: Interval,
    pub(super) name: u32,
    /// For an op, its index among the `ops`. For any other event, this means nothing.
    pub(super) op: u32,
}

pub(super) struct Op {
    pub(super) start: Moment,
    pub(super) name: u32,
    pub(super) detail: u32,
}

#[derive(Default, PartialEq, Eq, Hash)]
pub(super) struct Detail {
    pub(super) work: Option<Work>,
    /// The file of the Triton kernel that the op is.
    pub(super) kernel_file: Option<String>,
}

/// A kernel as it is launched, or a copy.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Shape {
    pub(super) name: String,
    pub(super) is_copy: bool,
    pub(super) grid: Option<[u64; 3]>,
    pub(super) block: Option<[u64; 3]>,
    pub(super) registers: Option<u32>,
    pub(super) shared_memory: Option<u64>,
}

/// One run of a kernel or a copy.
pub(super) struct Run {
    pub(super) shape: u32,
    pub(super) detail: u32,
    pub(super) device: i64,
    /// The profiler sometimes fails to time a start.
    pub(super) start: Option<i64>,
    pub(super) microseconds: f64,
    pub(super) external_id: Option<i64>,
    pub(super) correlation: Option<i64>,
}

/// Times are in microseconds.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    ph: Value,
    cat: String,
    name: String,
    id: Value,
    pid: Value,
    tid: Value,
    ts: f64,
    dur: Option<f64>,
    args: Arguments,
}

/// A program can add arguments of its own under any name, so no type is taken for granted.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    #[serde(rename = "External id", alias = "external id")]
    external_id: Value,
    correlation: Value,
    device: Value,
    grid: Value,
    block: Value,
    #[serde(rename = "registers per thread")]
    registers: Value,
    #[serde(rename = "shared memory")]
    shared_memory: Value,
    bytes: Value,
    #[serde(rename = "Input Dims", alias = "Input dims")]
    sizes: Value,
    #[serde(rename = "Input Strides")]
    strides: Value,
    #[serde(rename = "Input type")]
    types: Value,
    #[serde(rename = "Concrete Inputs")]
    values: Value,
    flops: Value,
    kernel_file: Value,
    kernel_flop: Value,
    kernel_num_gb: Value,
    #[serde(rename = "Device Type")]
    memory_type: Value,
    #[serde(rename = "Device Id")]
    memory_device: Value,
    #[serde(rename = "Total Allocated")]
    allocated: Value,
}

impl Trace {
    pub(super) fn read(file: File) -> Result<Trace, Error> {
        let text = BufReader::with_capacity(1 << 16, cyclelens_text::decode_stream(file));
        let mut trace: Trace = serde_json::from_reader(text).map_err(damaged)?;
        for spans in &mut trace.events.threads {
            // Of two events with the same times, PyTorch writes the outer one first.
            spans.sort_by_key(|span| span.during.order());
        }
        trace.events.steps = Step::outermost(std::mem::take(&mut trace.events.steps));
        Ok(trace)
    }
}

impl Run {
    pub(super) fn during(&self) -> Option<Interval> {
        self.start.map(|start| Interval { start, end: start + picoseconds(self.microseconds) })
    }
}

/// A tool that has rewritten the trace may have made `7.0` or `"7"` of an id.
fn integer(value: &Value) -> Option<i64> {
    let float = || value.as_f64().filter(|it| it.fract() == 0.0).map(|it| it as i64);
    value.as_i64().or_else(float).or_else(|| value.as_str()?.parse().ok())
}

/// The file has whole nanoseconds at best.
fn picoseconds(microseconds: f64) -> i64 {
    (microseconds * 1e3).round() as i64 * 1000
}

impl Events {
    fn add(&mut self, mut event: Event) {
        // Older versions capitalize the categories, and have shorter names for some.
        event.cat.make_ascii_lowercase();
        if event.name == "[memory]" {
            self.add_allocation(&event.args);
        } else if event.cat == "fwdbwd" || event.cat == "forward_backward" {
            self.add_gradient(event);
        } else if let Some(length) = event.dur.filter(|it| (0.0..FARTHEST).contains(it)) {
            match &*event.cat {
                "kernel" | "gpu_memcpy" | "gpu_memset" | "memcpy" | "memset" => {
                    self.add_run(event, length)
                }
                _ => drop(self.add_span(event, length)),
            }
        }
    }

    fn time(&mut self, microseconds: f64) -> Option<i64> {
        let since = microseconds - *self.origin.get_or_insert(microseconds);
        // Where the clock counts from long ago, a time of 0 is one that was not recorded.
        let is_missing = microseconds == 0.0 && since < -1e9;
        (since.abs() < FARTHEST && !is_missing).then(|| picoseconds(since))
    }

    fn moment(&mut self, pid: Value, tid: Value, microseconds: f64) -> Option<Moment> {
        let (time, thread) = (self.time(microseconds)?, self.thread_numbers.number((pid, tid)));
        self.threads.resize_with(self.threads.len().max(thread as usize + 1), Vec::new);
        Some(Moment { thread, time })
    }

    fn add_allocation(&mut self, args: &Arguments) -> Option<()> {
        integer(&args.memory_type).filter(|it| GPU_TYPES.contains(it))?;
        let allocated = Bytes(args.allocated.as_u64()?);
        let peak = self.peak_memory.entry(integer(&args.memory_device)?).or_default();
        *peak = allocated.max(*peak);
        Some(())
    }

    fn add_gradient(&mut self, Event { ph, id, pid, tid, ts, .. }: Event) -> Option<()> {
        let moment = self.moment(pid, tid, ts);
        self.gradients.entry(id.as_i64()?).or_default()[usize::from(ph == "f")] = moment;
        Some(())
    }

    fn add_run(&mut self, Event { cat, name, pid, ts, args, .. }: Event, microseconds: f64) {
        let is_copy = cat != "kernel";
        let copied = args.bytes.as_u64().filter(|_| is_copy).and_then(|bytes| match () {
            () if name.contains("DtoD") => Work::moving(bytes, bytes),
            () if name.contains("DtoH") || name.contains("PtoP") => Work::moving(bytes, 0),
            () if name.contains("HtoD") || cat.ends_with("memset") => Work::moving(0, bytes),
            () => None,
        });
        let work = copied.or_else(|| args.stated_work());
        let [grid, block] = [args.grid, args.block].map(|it| serde_json::from_value(it).ok());
        let registers = args.registers.as_u64().and_then(|count| count.try_into().ok());
        let shared_memory = args.shared_memory.as_u64();
        let run = Run {
            shape: self.shapes.number(Shape {
                name,
                is_copy,
                grid,
                block,
                registers,
                shared_memory,
            }),
            detail: self.details.number(Detail { work, kernel_file: None }),
            device: integer(&args.device).or(pid.as_i64()).unwrap_or(0),
            start: self.time(ts),
            microseconds,
            external_id: integer(&args.external_id),
            correlation: integer(&args.correlation),
        };
        self.runs.push(run);
    }

    fn add_span(&mut self, event: Event, length: f64) -> Option<()> {
        let Event { cat, name, pid, tid, ts, args, .. } = event;
        let name = match &*cat {
            "python_function" if length >= SHORTEST_FUNCTION => Name::of_python(&name),
            "user_annotation" => Name::Annotation(name),
            "cpu_op" | "operator" => Name::Op(name),
            "cuda_runtime" | "cuda_driver" | "runtime" => Name::Runtime(name),
            _ => return None,
        };
        let start = self.moment(pid, tid, ts)?;
        let during = Interval { start: start.time, end: start.time + picoseconds(length) };
        if let Some(number) = name.text().strip_prefix("ProfilerStep#") {
            self.steps.push(Step { during, number: number.parse().ok() });
            return Some(());
        }
        let (name, op) = (self.names.number(name), self.ops.len() as u32);
        match &*self.names[name] {
            Name::Op(text) => {
                let work = Work::of(text, &args.inputs()).or_else(|| args.stated_work());
                let kernel_file = args.kernel_file.as_str().filter(|it| !it.is_empty());
                let detail = Detail { work, kernel_file: kernel_file.map(str::to_owned) };
                self.ops.push(Op { start, name, detail: self.details.number(detail) });
                self.op_indices.extend(integer(&args.external_id).map(|id| (id, op)));
            }
            Name::Runtime(_) => {
                self.launches.extend(integer(&args.correlation).map(|id| (id, start)))
            }
            _ => {}
        }
        self.threads[start.thread as usize].push(Span { during, name, op });
        Some(())
    }
}

impl Arguments {
    fn inputs(&self) -> Inputs<'_> {
        let Arguments { sizes, strides, types, values, .. } = self;
        Inputs { sizes, strides, types, values }
    }

    /// Inductor states its kernels' work where it is told to benchmark them.
    fn stated_work(&self) -> Option<Work> {
        let whole = |value: &Value, unit: f64| {
            let number = value.as_f64().or_else(|| value.as_str()?.parse().ok())? * unit;
            (0.0..1e19).contains(&number).then(|| number.round() as u64)
        };
        let flops = whole(&self.kernel_flop, 1.0).or(whole(&self.flops, 1.0).filter(|&it| it > 0));
        let bytes = whole(&self.kernel_num_gb, 1e9).filter(|&it| it > 0).map(Moved::Together);
        (flops.is_some() || bytes.is_some()).then(|| Work {
            flops,
            bytes,
            operands: self.inputs().first_element(),
        })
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
