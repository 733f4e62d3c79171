//! How a trace's steps are counted, timed and numbered.
//!
//! The traces are assembled, and their figures are made up. Times are in microseconds.

use serde_json::{Value, json};

use crate::support::Json;
use crate::support::both_formats::{FILES, GPU, Program, Recording, TPU};

const GRAD: Program = Program::new("grad", 1, 2);
const UPDATE: Program = Program::new("update", 2, 3);
const MS: u64 = 1000;

#[test]
fn a_step_that_the_host_does_not_wait_for_lasts_until_its_runs_have_ended() {
    let two_programs = [(GRAD, 6 * MS), (UPDATE, 4 * MS)];
    for runs in [&two_programs[..], &[(GRAD, 2500); 4]] {
        for (has_calls, has_warm_up) in [(false, false), (false, true), (true, false), (true, true)]
        {
            check(json!([10, 10_000.0, 30_000.0, 130]), |trace| {
                let mut now = 50 * MS;
                if has_warm_up {
                    trace.run(GRAD, (now - MS, 5 * MS));
                    now += 4 * MS;
                }
                for step in 0..10 {
                    let began = 50 * MS + 50 * step;
                    trace.mark("main", "train", 100 + 10 * step, (began, 45));
                    for (at, &(program, time)) in (0..).zip(runs) {
                        let time = if step == 3 { 3 * time } else { time };
                        trace.run(program, (now, time));
                        now += time;
                        if has_calls {
                            trace.call("main", program.function, (began + 10 * at, 5));
                        }
                    }
                }
            });
        }
    }
}

#[test]
fn the_hosts_calls_tell_which_runs_are_a_steps() {
    // The steps launch one, two and three runs, and an evaluation after them launches four.
    check(json!([3, 2000.0, 3000.0, 2]), |trace| {
        (0..3).for_each(|step| trace.mark("main", "train", step, (50 * step, 45)));
        for (at, call) in (0..).zip([0, 50, 60, 100, 110, 120, 200, 210, 220, 230]) {
            trace.call("main", "grad", (call, 5));
            trace.run(GRAD, (at * MS, MS));
        }
    });
    // The trace ends when three of ten steps have run, each of four runs.
    check(json!([10, 4000.0, 4000.0, 0]), |trace| {
        (0..10).for_each(|step| trace.mark("main", "train", step, (40 * step, 39)));
        (0..40).for_each(|at| trace.call("main", "grad", (10 * at, 5)));
        (0..12).for_each(|at| trace.run(GRAD, (at * MS, MS)));
    });
    // The trace begins while the device has eleven runs of earlier steps to do.
    check(json!([10, 1000.0, 1000.0, 0]), |trace| {
        for step in 0..10 {
            trace.mark("main", "train", step, (100 + 50 * step, 45));
            trace.call("main", "grad", (100 + 50 * step, 5));
        }
        (0..21).for_each(|at| trace.run(GRAD, (at * MS, MS)));
    });
}

#[test]
fn a_launch_time_is_never_given_as_a_steps_time() {
    check(json!([null, null, null, null]), |trace| {
        (0..10).for_each(|step| trace.mark("main", "train", step, (50 * step, 45)));
        (0..27).for_each(|at| trace.run(GRAD, (100 + at * MS, MS)));
    });
}

#[test]
fn steps_that_the_host_waits_for_are_as_marked_whatever_runs_after_them() {
    check(json!([5, 1500.0, 1500.0, 0]), |trace| {
        (0..5).for_each(|step| trace.mark("main", "train", step, (2 * MS * step, 1500)));
        (0..15).for_each(|at| trace.run(GRAD, (100 + 2 * MS * at, MS)));
    });
}

#[test]
fn the_marks_of_all_threads_are_steps_unless_two_mark_the_same_one() {
    check(json!([12, 3000.0, 3000.0, 0]), |trace| {
        for step in 0..12 {
            let (worker, began) = (["one", "two"][step as usize % 2], 2 * MS * step);
            trace.mark(worker, "request", step, (began, 3 * MS));
            trace.call(worker, "grad", (began + 5, 5));
            trace.run(GRAD, (began + 100, MS));
            trace.mark("loader", "request", step, (4 * MS * step, 4 * MS));
        }
    });
}

#[test]
fn the_steps_are_the_most_numerous_marks_of_one_name_and_depth() {
    let names: [fn(u64) -> String; 2] = [|_| "train".to_owned(), |step| format!("train {step}")];
    for (epoch, name) in [("epoch", names[0]), ("train", names[0]), ("epoch", names[1])] {
        check(json!([12, 1500.0, 1500.0, 0]), |trace| {
            trace.mark("main", epoch, 0, (0, 24 * MS));
            for step in 0..12 {
                trace.mark("main", &name(step), step, (2 * MS * step, 1500));
                trace.run(GRAD, (2 * MS * step + 100, MS));
            }
            for step in [3, 7, 11] {
                trace.mark("main", "eval", step, (2 * MS * step + 1600, 300));
            }
        });
    }
}

#[test]
fn a_devices_own_steps_have_the_programs_numbers() {
    for is_marked_on_host in [false, true] {
        check(json!([4, 1000.0, 1500.0, 503]), |trace| {
            for (at, time) in (0..).zip([MS, MS, MS, 1500]) {
                let name = if is_marked_on_host { at } else { 500 + at };
                trace.device_step(&name.to_string(), (2 * MS * at, time));
                trace.run(GRAD, (2 * MS * at, time));
                if is_marked_on_host {
                    trace.mark("main", "train", 500 + at, (50 * at, 45));
                }
            }
        });
    }
}

/// Expects the count, the median, the slowest time and that step's number, of each kind of device
/// and trace, and that `diff` counts as many steps.
#[track_caller]
fn check(expected: Value, record: impl Fn(&mut Recording)) {
    for device in [GPU, TPU] {
        let mut trace = Recording::on(device);
        record(&mut trace);
        let workspace = trace.write();
        for file in FILES {
            let steps = &workspace.report(&[file])["summary"]["steps"];
            let found = ["count", "median_us", "slowest_us", "slowest_step"].map(|it| &steps[it]);
            assert_eq!(json!(found), expected, "{device} in {file}");
        }
        let diff = workspace.run(&["diff", FILES[0], FILES[1], "--format", "json"]).json();
        if !expected[0].is_null() {
            let counts = ["before", "after"].map(|side| diff["total"]["steps"][side].number());
            assert_eq!(counts, [expected[0].number(); 2]);
        }
    }
}
