//! Which compiles are recompiles, and which are of different functions with one name.
//!
//! The traces are assembled, and their figures are made up. Times are in microseconds.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::Json;
use crate::support::both_formats::{FILES, Program, Recording, TPU};

const STEP: Program = Program::new("step", 99, 2);

#[test]
fn functions_that_share_a_name_are_no_recompiles_and_each_has_its_own_runs() {
    let forward = Program::new("forward", 1, 6);
    let on_another_line = Program::new("forward", 2, 11);
    let its_gradient = Program { id: 2, scope: "transpose(jvp())/dot_general", ..forward };
    for other in [on_another_line, its_gradient] {
        // Both are called from one line.
        let summary = summary_of(&[(forward, 14), (other, 14)].repeat(10), &[]);
        assert_eq!(recompiles(&summary), [false, false]);
        assert_eq!(summary["steps"]["count"], 10);
    }
    let in_another_shape = Program { id: 2, ..forward };
    let summary = summary_of(&[(forward, 14), (in_another_shape, 15)].repeat(10), &[]);
    assert_eq!(recompiles(&summary), [false, true]);
    assert_eq!(summary["steps"]["count"], 20);
}

#[test]
fn a_function_that_is_first_called_in_a_later_step_is_no_recompile() {
    let calls = [(STEP, 9), (STEP, 9), (Program::new("step", 2, 30), 12)];
    assert_eq!(recompiles(&summary_of(&calls, &[0..1, 1..3])), [false, false]);
}

#[test]
fn setting_up_arrays_of_many_shapes_is_no_recompile() {
    let zeros = (1..=4).map(|id| (Program::new("broadcast_in_dim", id, 9), 9));
    let once = Vec::from_iter([(Program::new("init", 9, 4), 8)].into_iter().chain(zeros.clone()));
    for steps in [0, 10] {
        let calls = [once.clone(), vec![(STEP, 11); steps]].concat();
        assert!(!recompiles(&summary_of(&calls, &[])).contains(&true));
    }
    let in_loop = Vec::from_iter(zeros.flat_map(|call| [call, (STEP, 10)]));
    assert_eq!(recompiles(&summary_of(&in_loop, &[])), [false, false, true, true, true]);
}

#[test]
fn three_compiles_from_one_line_are_recompiles_even_in_the_first_step() {
    let shapes = |count: u64| {
        let again = (1..=count).map(|id| (Program { id, ..STEP }, 9));
        Vec::from_iter([(STEP, 6)].into_iter().chain(again))
    };
    assert_eq!(recompiles(&summary_of(&shapes(3), &[1..4, 4..5])), [false, true, true, true]);
    assert_eq!(recompiles(&summary_of(&shapes(2), &[1..3, 3..4])), [false; 3]);
    // These warm up before the steps.
    assert_eq!(recompiles(&summary_of(&shapes(3), &[4..5, 5..6])), [false; 4]);
}

#[test]
fn an_op_outside_jit_is_recompiled_if_a_loop_gives_it_new_shapes() {
    let turn =
        |at: u64| [("matmul", at), ("add", 10 + at)].map(|(op, id)| (Program::new(op, id, 5), 5));
    let calls = Vec::from_iter((1..=3).flat_map(turn));
    assert_eq!(recompiles(&summary_of(&calls, &[])), [false, false, true, true, true, true]);
}

#[test]
fn a_compile_is_in_the_step_of_its_own_thread() {
    let mut trace = Recording::on(TPU);
    trace.mark("one", "request", 0, (0, 1000));
    trace.mark("two", "request", 1, (100, 800));
    trace.call("one", "step", (200, 500));
    trace.event("one", "backend_compile", (210, 480));
    trace.run(STEP, (700, 100));
    let workspace = trace.write();
    for file in FILES {
        assert_eq!(workspace.report(&[file])["summary"]["compiles"]["each"].only()["step"], 0);
    }
}

/// Calls each program from a line, as a capture records that, and compiles it the first time. Each
/// of the marked `steps` holds a range of the calls. Both kinds of trace must tell the same.
fn summary_of(calls: &[(Program, u32)], steps: &[std::ops::Range<u64>]) -> Value {
    let (mut trace, mut compiled) = (Recording::on(TPU), BTreeSet::new());
    for (began, &(program, line)) in (0..).step_by(1000).zip(calls) {
        trace.call("main", program.function, (began + 10, 700));
        if compiled.insert(program.id) {
            trace.event("main", &format!("$/proj/model.py:{line} main"), (began + 20, 600));
            trace.event("main", "backend_compile", (began + 30, 500));
        }
        trace.run(program, (began + 700, 200));
    }
    for (step, calls) in (0..).zip(steps) {
        trace.mark("main", "train", step, (1000 * calls.start, 1000 * (calls.end - calls.start)));
    }
    let workspace = trace.write();
    let [whole, listed] = FILES.map(|file| workspace.report(&[file])["summary"].take());
    let told = |summary: &Value| json!([summary["compiles"], summary["steps"]]);
    assert_eq!(told(&whole), told(&listed));
    whole
}

fn recompiles(summary: &Value) -> Vec<bool> {
    summary["compiles"]["each"].items().iter().map(|it| it["recompile"] == true).collect()
}
