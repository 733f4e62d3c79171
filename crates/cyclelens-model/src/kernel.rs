//! A kernel as a reader leaves it: instructions with costs and call stacks, before any is summed.

use rustc_hash::FxHashMap;

use crate::{
    Basis, Counters, Detail, DeviceTime, PerUnit, Quantity, Scope, StallReason, Unit, Vmem,
};

#[derive(Clone, Debug, Default)]
pub struct Kernel {
    /// Its file and qualified name, as `attention.py::flash`.
    pub id: String,
    pub name: String,
    /// Its shapes and grid.
    pub variant: String,
    pub target: Option<String>,
    pub basis: Basis,
    pub quantity: Quantity,
    pub detail: Detail,
    pub is_gpu: bool,
    /// Which of its figures are measured, and how the others follow from those.
    pub method: Option<String>,
    /// What else is known of it, each as a phrase: `96 registers a thread`.
    pub facts: Vec<String>,
    /// On each device.
    pub launches: Option<u64>,
    /// Where it ran on several.
    pub devices: Vec<DeviceTime>,
    pub counters: Option<Counters>,
    pub scopes: Vec<Scope>,
    /// The cores that share one launch. Costs are those of the slowest.
    pub cores: u32,
    /// Elapsed cycles of one launch.
    pub cycles: Option<f64>,
    pub clock_ghz: Option<f64>,
    /// The real figure is at least `cycles`; stalls and utilization are unknown.
    pub is_lower_bound: bool,
    /// Its data does not tell waiting from working.
    pub lacks_stalls: bool,
    pub assumptions: Vec<String>,
    /// How far the model behind the figures has been checked against hardware.
    pub validation: Option<String>,
    pub definition: Option<Span>,
    /// The stack of the call that launches the kernel, innermost first.
    pub launch: Vec<Span>,
    /// Steps of the grid in one launch, if the kernel has a grid.
    pub grid_steps: Option<u64>,
    pub sources: Sources,
    pub instructions: Vec<Instruction>,
    pub loops: Vec<Loop>,
    /// `loops` are all that the compiled code has, so any other loop of the source was unrolled.
    pub knows_loops: bool,
    /// How often its code ran is partly guessed, so an estimate of it says more.
    pub has_guessed_runs: bool,
    /// How many of each unit a core has. Zero where unknown.
    pub capacity: PerUnit,
    /// The share of the time in which a transfer moved data.
    pub dma_busy: Option<f64>,
    /// The cycles before a read's first data moves.
    pub dma_start_up: Option<f64>,
    /// The rows and columns of an MXU.
    pub mxu_width: Option<u32>,
    pub vmem: Option<Vmem>,
    pub buffered: Vec<Buffered>,
    pub compile_error: Option<CompileError>,
    /// How many bundles its schedule has.
    pub bundles: u32,
    /// Its number in the capture that it comes from.
    pub record: Option<usize>,
}

/// An operand that a pipeline copies block by block.
#[derive(Clone, Debug)]
pub struct Buffered {
    /// Its `BlockSpec`.
    pub span: Span,
    pub buffers: u32,
    /// The most that its pipeline supports.
    pub most_buffers: u32,
    pub block_bytes: u64,
}

/// Interned file names and call stacks.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    /// A later step may replace these by the paths that they have on this machine.
    pub files: Vec<String>,
    stacks: Vec<Vec<Span>>,
    stack_ids: FxHashMap<Vec<Span>, StackId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackId(pub u32);

/// Lines count from 1. Columns count UTF-8 bytes from 0, and the end is exclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    pub file: FileId,
    pub line: u32,
    pub column: u32,
    pub end_line: u32,
    pub end_column: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Instruction {
    pub id: u32,
    pub text: String,
    /// Its place in the schedule.
    pub bundle: u32,
    pub stack: Option<StackId>,
    /// The unit that its cycles are listed under. None for one that takes no slot.
    pub unit: Option<Unit>,
    /// How often it ran in one launch.
    pub executions: f64,
    /// Its part of the cycles in which some unit worked.
    pub cycles: f64,
    /// Unit-cycles that it occupied in one launch, on the average active core.
    pub busy: PerUnit,
    /// The MXU-cycles that its arithmetic would take on a full array, where known.
    pub mxu_useful: Option<f64>,
    /// It saves or restores a vector register.
    pub is_spill: bool,
    /// It only moves data within or between registers, as for a transpose or an unaligned slice.
    pub is_relayout: bool,
    /// Its part of the cycles in which spills, and no compute unit, were the limit.
    pub spill_bound_cycles: f64,
    /// The cycles in which it waited.
    pub stalls: Vec<Stall>,
    /// The profiler's own figure for it.
    pub recorded: Option<f64>,
    /// Sectors of global memory, and passes through shared memory.
    pub global_traffic: Traffic,
    pub shared_traffic: Traffic,
    /// The bytes that each thread moves, for a GPU's access to global memory.
    pub access_bytes: Option<u32>,
    /// The registers that hold a value while it runs.
    pub live_registers: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub actual: f64,
    pub ideal: f64,
}

#[derive(Clone, Debug)]
pub struct Stall {
    pub reason: StallReason,
    pub cycles: f64,
    /// The index of the instruction that is waited for, if that is another one.
    pub cause: Option<usize>,
    /// The operand whose transfer is waited for.
    pub operand: Option<String>,
}

/// A loop in the compiled code.
#[derive(Clone, Debug)]
pub struct Loop {
    pub span: Span,
    pub bundles: std::ops::Range<u32>,
    /// In all, in one launch, over all cores.
    pub iterations: u64,
    pub cycles: f64,
    pub stall_cycles: f64,
    pub counters: Option<Counters>,
}

#[derive(Clone, Debug)]
pub struct CompileError {
    pub span: Option<Span>,
    pub message: String,
}

impl Span {
    /// The start of a line, with no extent.
    pub fn at_line(file: FileId, line: u32) -> Span {
        Span { file, line, column: 0, end_line: line, end_column: 0 }
    }
}

impl Sources {
    pub fn file_id(&mut self, path: &str) -> FileId {
        let index = self.files.iter().position(|file| file == path).unwrap_or_else(|| {
            self.files.push(path.to_owned());
            self.files.len() - 1
        });
        FileId(index as u32)
    }

    /// The stack of one line, with no extent. None for line 0, which compilers use for no line.
    pub fn line_id(&mut self, path: &str, line: u32) -> Option<StackId> {
        let span = (line > 0).then(|| Span::at_line(self.file_id(path), line))?;
        self.stack_id(&[span])
    }

    pub fn path(&self, file: FileId) -> &str {
        &self.files[file.0 as usize]
    }

    /// Interns a stack, given innermost frame first. An empty one has no id.
    pub fn stack_id(&mut self, frames: &[Span]) -> Option<StackId> {
        if frames.is_empty() {
            return None;
        }
        if let Some(&id) = self.stack_ids.get(frames) {
            return Some(id);
        }
        let id = StackId(self.stacks.len() as u32);
        self.stacks.push(frames.to_vec());
        self.stack_ids.insert(frames.to_vec(), id);
        Some(id)
    }

    /// Never empty; innermost frame first.
    pub fn stack(&self, id: StackId) -> &[Span] {
        &self.stacks[id.0 as usize]
    }

    pub fn stacks(&self) -> &[Vec<Span>] {
        &self.stacks
    }
}

impl Kernel {
    /// The frames of an instruction, innermost first. Empty if it has no location.
    pub fn frames(&self, instruction: &Instruction) -> &[Span] {
        instruction.stack.map_or(&[], |id| self.sources.stack(id))
    }

    pub fn time_us(&self, cycles: f64) -> Option<f64> {
        match self.quantity {
            Quantity::Cycles => self.clock_ghz.map(|ghz| cycles / ghz / 1000.0),
            Quantity::Picoseconds => Some(cycles / 1e6),
            Quantity::Samples | Quantity::Instructions => None,
        }
    }

    /// Sets its length from a measured time: in cycles if the clock is known.
    pub fn set_time(&mut self, picoseconds: f64) {
        (self.quantity, self.cycles) = match self.clock_ghz {
            Some(ghz) => (Quantity::Cycles, Some(picoseconds * ghz / 1000.0)),
            None => (Quantity::Picoseconds, Some(picoseconds)),
        };
    }

    /// Stretches all that elapses so that the whole takes `cycles`. The units' work stays as it is.
    pub fn stretch_to(&mut self, cycles: f64) {
        let factor = cycles / self.cycles.unwrap_or(0.0).max(1.0);
        for instruction in &mut self.instructions {
            instruction.cycles *= factor;
            instruction.spill_bound_cycles *= factor;
            instruction.stalls.iter_mut().for_each(|stall| stall.cycles *= factor);
        }
        for entry in &mut self.loops {
            (entry.cycles, entry.stall_cycles) =
                (entry.cycles * factor, entry.stall_cycles * factor);
        }
        (self.cycles, self.dma_busy) = (Some(cycles), None);
    }

    /// Renames its files. Those that get the same name become one.
    pub fn merge_files(&mut self, rename: impl Fn(&str) -> String) {
        let old = std::mem::take(&mut self.sources.files);
        let ids: Vec<FileId> = old.iter().map(|file| self.sources.file_id(&rename(file))).collect();
        if ids.len() > self.sources.files.len() {
            let change = |span: &mut Span| span.file = ids[span.file.0 as usize];
            self.change_stacks(|_, frames| frames.iter_mut().for_each(change));
            let error = self.compile_error.as_mut().and_then(|error| error.span.as_mut());
            let loops = self.loops.iter_mut().map(|entry| &mut entry.span);
            let loops = loops.chain(self.buffered.iter_mut().map(|operand| &mut operand.span));
            self.launch
                .iter_mut()
                .chain(&mut self.definition)
                .chain(error)
                .chain(loops)
                .for_each(change);
        }
    }

    /// Gives every instruction's stack the frames that `change` leaves in it.
    pub fn change_stacks(&mut self, mut change: impl FnMut(&Sources, &mut Vec<Span>)) {
        let old = std::mem::take(&mut self.sources.stacks);
        self.sources.stack_ids.clear();
        let changed = old.into_iter().map(|mut frames| {
            change(&self.sources, &mut frames);
            self.sources.stack_id(&frames)
        });
        let ids: Vec<Option<StackId>> = changed.collect();
        for instruction in &mut self.instructions {
            instruction.stack = instruction.stack.and_then(|id| ids[id.0 as usize]);
        }
    }
}
