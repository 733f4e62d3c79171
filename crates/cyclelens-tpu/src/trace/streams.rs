//! Sums the ops on a GPU's streams or a CPU's threads, whose events name their op in their stats.

use std::io;
use std::path::Path;

use rustc_hash::{FxHashMap, FxHashSet};

use super::calls::Calls;
use super::nesting::{OnThread, Run, Runs, Summer};
use super::plane::{Plane, Stat};
use super::programs::Programs;
use super::stated::Stated;

/// An op's program, its name, and its source if its events have one.
pub(super) type OpId = (u64, String, Option<String>);

#[derive(Clone, Default)]
pub(super) struct Streamed {
    pub(super) id: OpId,
    pub(super) runs: Runs,
    pub(super) stated: Stated,
    /// On a GPU, the kinds of its kernels' events.
    pub(super) kernels: FxHashSet<i64>,
}

pub(super) struct Summed {
    pub(super) ops: Vec<Streamed>,
    /// The names that the events give their programs, by their ids.
    pub(super) modules: FxHashMap<u64, String>,
    /// On a CPU, each run of a program: the program's id, and the run's.
    pub(super) run_ids: FxHashSet<(u64, i64)>,
}

/// `first_step` is when the first marked step began.
pub(super) fn sum(
    plane: &Plane,
    path: &Path,
    is_gpu: bool,
    first_step: Option<i64>,
    programs: &mut Programs,
) -> io::Result<Summed> {
    let [program_id, hlo_op, tf_op, source, hlo_module, correlation_id, run_id] =
        ["program_id", "hlo_op", "tf_op", "source", "hlo_module", "correlation_id", "run_id"]
            .map(|name| (plane.id_of(name), name));
    // Each op gets a number, since its name would be slow to sum by.
    let mut numbers: FxHashMap<OpId, usize> = FxHashMap::default();
    let mut modules: FxHashMap<u64, String> = FxHashMap::default();
    let mut ops: Vec<Streamed> = Vec::new();
    let mut summer = Summer::new(first_step);
    let (mut calls, mut on_threads) = (Calls::new(), Vec::new());
    let lines = plane.lines.iter().filter(|line| !is_gpu || line.name.starts_with("Stream"));
    for (thread, line) in lines.enumerate() {
        summer.start_line();
        let mut cursor = line.cursor(path)?;
        while let Some(event) = cursor.next()? {
            let shared = |name| plane.find(&plane.kinds.get(&event.kind)?.stats, name);
            let get = |(id, name): (Option<i64>, _)| {
                id.and_then(|_| event.stat(id).or_else(|| shared(name)))
            };
            let number = |stat| get(stat).and_then(Stat::integer);
            let op = plane.text(get(hlo_op)).or_else(|| plane.text(get(tf_op).filter(|_| is_gpu)));
            let is_of_op = op.is_some();
            let Some(op) = op.or_else(|| is_gpu.then(|| plane.kind_name(event.kind).to_owned()))
            else {
                continue;
            };
            let (program, next) = (number(program_id).unwrap_or(0).cast_unsigned(), numbers.len());
            let op = *numbers.entry((program, op, plane.text(get(source)))).or_insert(next);
            if op == next {
                ops.push(Streamed { stated: Stated::of(plane, &event), ..Streamed::default() });
                modules.extend(plane.text(get(hlo_module)).map(|name| (program, name)));
            }
            let run = Run::new(op, event.start, event.end());
            if !is_gpu {
                on_threads.push(OnThread { run, thread, run_id: number(run_id) });
                continue;
            }
            summer.add(run);
            ops[op].kernels.insert(event.kind);
            if is_of_op {
                calls.add(op, event.kind, number(correlation_id));
            }
        }
        calls.end_stream();
    }

    numbers.into_iter().for_each(|(id, number)| ops[number].id = id);
    let run_ids =
        on_threads.iter().filter_map(|on| Some((ops[on.run.op].id.0, on.run_id?))).collect();
    sum_threads(on_threads, &ops, programs, &mut summer)?;
    let calls = calls.by_op();
    for (op, runs) in summer.runs {
        ops[op].runs = runs.with_calls(calls.get(&op).copied());
    }
    Ok(Summed { ops, modules, run_ids })
}

/// Sums a CPU's runs, each of which names its op by its place in `ops`.
fn sum_threads(
    runs: Vec<OnThread<usize>>,
    ops: &[Streamed],
    programs: &mut Programs,
    summer: &mut Summer<usize>,
) -> io::Result<()> {
    let mut described = Vec::new();
    for Streamed { id: (program, name, _), .. } in ops {
        described.push(programs.op(*program, name)?.cloned().unwrap_or_default());
    }
    let is_inside = |outer: usize, inner: usize| {
        let is_listed = described[inner].inside.contains(&ops[outer].id.1);
        // Where the program lacks a body, only the times tell what is in it.
        let may_be = !described[outer].has_known_body && !described[inner].holds_ops;
        ops[outer].id.0 == ops[inner].id.0 && (is_listed || may_be)
    };
    summer.add_threads(runs, |op| described[op].holds_ops, is_inside);
    Ok(())
}
