//! Takes a program from the compiler's files to the model.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use cyclelens_machine::{Cycles, Machine};
use cyclelens_model::{
    self as model, Amount, Assumption, Certainty, Fact, Guess, GuessedAt, Hardware, Instruction,
    Kernel, Omission, TpuDetails, format,
};
use cyclelens_text::{decode, file_name};
use cyclelens_timing::assumptions::{self, GuessesByKind};
use cyclelens_timing::network::{self, Network};
use cyclelens_timing::p_state;
use rustc_hash::FxHashMap;

use super::collectives::Devices;
use super::launch::ProgramLaunch;
use super::lines::{self, Lines};
use super::movers;
use super::replays::Replays;
use super::roles::Roles;
use super::scalars::Value;
use super::text::Module;
use super::walk::{self, Stop, Walked};
use crate::cache::Key;
use crate::{Artefact, Cache, Dump, DumpError};

/// The facts of a program tell the lengths of at most this many loops.
const MOST_LOOPS: usize = 4;

/// Fills in `program` from the compiler's files in `folder`. The spans of `launch` refer to it.
pub fn estimate_program(
    folder: &Path,
    machine: &Machine,
    launch: &ProgramLaunch,
    cache: &Cache,
    program: &mut Kernel,
) -> Result<(), DumpError> {
    let _timed = tracing::info_span!("walk", program = program.identity.name).entered();
    let asked = launch.p_state.as_deref();
    let machine = &p_state::machine_in(machine, asked);
    let hlo = Artefact::read(&folder.join("hlo.txt"))?;
    let text = decode(&hlo.bytes);
    let module = hlo.parse(|_| Module::parse(&text))?;
    let (dumps, caller) = (Dump::find(folder)?, Dump::caller(folder)?);
    let network = Network::new(machine, &launch.slice);
    let roles = Roles::new(&module, &dumps, launch, Devices { network, places: &launch.devices });

    let mut key = Key::default();
    key.add(&(&hlo.bytes, &launch.integers, &launch.slice, &launch.devices));
    key.add_printed(&(machine, &launch.kernels));
    for dump in dumps.iter().chain(&caller).filter(|_| cache.folder.is_some()) {
        key.add(&dump.program);
        dump.read()?.add_to(&mut key);
    }
    let count = module.ops.len();
    let fits =
        |kept: &Walked| kept.ops.len() == count && kept.guesses.keys().all(|&(_, op)| op < count);
    let walked = cache.get(key, fits, || {
        let calls = caller.as_ref().map(Dump::read).transpose()?;
        let calls = calls.as_ref().map(|calls| decode(&calls.bundles.bytes)).unwrap_or_default();
        let approaches = approaches(&calls);
        let stop = |index: usize| Stop {
            role: roles.of(index),
            approach: approaches.get(module.ops[index].name).copied().unwrap_or(0.0),
        };
        let stops: Vec<Stop> = (0..count).map(stop).collect();
        let parameter =
            |number| launch.integers.get(&number).map_or(Value::Unknown, |&it| Value::Integer(it));
        let parameters: Vec<Value> =
            (0..module.computations[module.entry].ops.len()).map(parameter).collect();
        walk::walk(&module, &stops, Replays::new(&dumps, network, &launch.slice), &parameters)
    })?;

    let lines = Lines::new(&module, &launch.stacks);
    let schedules = roles.dumps.iter().map(|dump| dump.map(|dump| &*dumps[dump].program)).collect();
    let finished = Finished { module: &module, launch, walked: &walked, lines, schedules };
    finished.add_ops(program);
    finished.add_totals(machine, program);
    finished.add_facts(program);
    finished.add_assumptions(machine, program);
    p_state::note(machine, asked, program);
    Ok(())
}

/// Returns, for each op that the calling program calls, the bundles since the call before it.
/// Those set up the op's arguments, start and await copies, and compute with scalars.
fn approaches(listing: &str) -> FxHashMap<&str, f64> {
    let mut found = FxHashMap::default();
    let mut last = None;
    for line in listing.lines().filter(|line| line.contains(" = inlined_call ")) {
        let address = line.split_whitespace().next().unwrap_or_default();
        let Ok(address) = u32::from_str_radix(address.trim_start_matches("0x"), 16) else {
            continue;
        };
        let name = line.split_once("/* %").and_then(|(_, rest)| rest.split_once(" = "));
        // What comes before the first op is the runtime's, and belongs to the launch.
        if let Some((name, _)) = name {
            found.insert(name, f64::from(last.map_or(0, |last| address.saturating_sub(last))));
            last = Some(address);
        }
    }
    found
}

struct Finished<'a> {
    module: &'a Module<'a>,
    launch: &'a ProgramLaunch,
    walked: &'a Walked,
    lines: Lines<'a>,
    /// For each op, the name of the dump that it runs.
    schedules: Vec<Option<&'a str>>,
}

impl Finished<'_> {
    /// Lists the indices of the ops that took any time.
    fn costly(&self) -> impl Iterator<Item = usize> {
        (0..self.module.ops.len()).filter(|&index| self.walked.ops[index].cycles > 0.0)
    }

    fn add_ops(&self, program: &mut Kernel) {
        let costly: Vec<usize> = self.costly().collect();
        let served = movers::served(self.module);
        let (mut ops, mut own, mut fused) = (Vec::new(), Vec::new(), Vec::new());
        for &index in &costly {
            let (op, tally) = (&self.module.ops[index], &self.walked.ops[index]);
            let mut instruction = |stack| Instruction {
                text: op.name.into(),
                stack: program.sources.stack_id(stack),
                ..Instruction::default()
            };
            let whole = instruction(self.lines.of(index));
            own.push(Instruction {
                executions: tally.runs as f64,
                work: tally.cycles,
                busy: tally.busy,
                ..whole
            });
            let first = costly.len() + fused.len();
            fused.extend(self.lines.fused(index).into_iter().map(instruction));
            ops.push(model::Op {
                kind: lines::kind(self.module, op),
                kernel: self
                    .launch
                    .kernels
                    .get(op.name)
                    .map(|kernel| kernel.id.clone())
                    .or_else(|| op.is_kernel().then(|| op.name.to_owned())),
                fused: first..costly.len() + fused.len(),
                serves: served[index].and_then(|kernel| costly.binary_search(&kernel).ok()),
                schedule: self.schedules[index].map(str::to_owned),
            });
        }
        program.code.instructions = [own, fused].concat();
        program.program.get_or_insert_default().ops = ops;
    }

    fn add_totals(&self, machine: &Machine, program: &mut Kernel) {
        let walked = self.walked;
        program.total = Some(Amount::Cycles(Cycles(walked.cycles)));
        program.clock = Some(machine.clock.value);
        program.code.capacity = walked.capacity;
        program.work.hbm = Some(walked.traffic);
        program.hardware = Hardware::Tpu(TpuDetails {
            cores: machine.cores.value,
            dma_busy: Some(walked.dma_busy / walked.cycles.max(1.0)),
            ..TpuDetails::default()
        });
        program.origin.model_revision = Some(machine.revision);
        program.origin.lacks_stalls = true;
        program.origin.is_partial = !walked.omissions.is_empty();
        program.origin.validation = Some(
            "No whole program has been compared with a real chip. The time leaves out the launch, which the host and the runtime take."
                .to_owned(),
        );
    }

    fn add_facts(&self, program: &mut Kernel) {
        let is_known =
            |index: usize| !self.walked.guesses.contains_key(&(Guess::WhileRunsOnce, index));
        let is_whole = !self.walked.omissions.iter().any(|it| matches!(it, Omission::AfterOps(_)));
        let mut loops = BTreeSet::new();
        for (index, tally) in self.walked.ops.iter().enumerate() {
            if let (1.., Some(at), true) =
                (tally.iterations, self.lines.of(index).first(), is_whole && is_known(index))
            {
                loops.insert((file_name(program.sources.path(at.file)), at.line, tally.iterations));
            }
        }
        let facts = loops.into_iter().take(MOST_LOOPS).map(|(file, line, iterations)| {
            format!(
                "The loop at {file}:{line} runs {}.",
                format::counted(iterations, "iteration", "iterations")
            )
        });
        let mut facts: Vec<String> = facts.collect();
        if self.module.ops.iter().any(|op| op.attribute("cross_program_prefetch_index").is_some()) {
            facts.push("XLA may keep one argument in VMEM from one launch to the next. This launch fetches it.".to_owned());
        }
        program.origin.facts.extend(facts.into_iter().map(Fact::Remark));
    }

    fn add_assumptions(&self, machine: &Machine, program: &mut Kernel) {
        let walked = self.walked;
        let mut kinds = GuessesByKind::new();
        for (&(guess, index), at_most) in &walked.guesses {
            let (places, sum) = kinds.entry(guess).or_default();
            places.insert(GuessedAt::Op(self.module.ops[index].name.to_owned()));
            *sum += at_most;
        }
        let uses_links =
            kinds.keys().any(|guess| matches!(guess, Guess::Collective | Guess::RemoteCopy));
        let mut all: Vec<Assumption> =
            walked.omissions.iter().copied().map(Assumption::LowerBound).collect();
        all.extend(assumptions::weigh(kinds, walked.cycles));

        let mut kernels: BTreeMap<&str, (Certainty, bool, u64)> = BTreeMap::new();
        for index in self.costly() {
            let Some(kernel) = self.launch.kernels.get(self.module.ops[index].name) else {
                continue;
            };
            let (certainty, varies, runs) =
                kernels.entry(&kernel.name).or_insert((kernel.certainty, false, 0));
            *certainty = kernel.certainty.max(*certainty);
            *varies |= kernel.integers_vary;
            *runs += walked.ops[index].runs;
        }
        for (name, (certainty, varies, runs)) in kernels {
            all.extend(
                (certainty > Certainty::Modelled)
                    .then(|| Assumption::UncertainKernel(name.to_owned(), certainty)),
            );
            all.extend(
                (varies && runs > 1).then(|| Assumption::KernelIntegersVary(name.to_owned())),
            );
        }
        all.extend(uses_links.then(|| network::assumption(machine)));
        all.extend(assumptions::code_fits(walked.longest_code, machine));
        all.extend(assumptions::unmeasured_transfers(machine));
        program.origin.assumptions.splice(0..0, all);
    }
}
