//! Comparing two traces. All of them are assembled, and their figures are made up.

use serde_json::{Value, json};

use crate::support::chrome::Trace;
use crate::support::xspace::{Event, Plane, Stat, US};
use crate::support::{Client, Json, Workspace, assert_has, assert_lacks, assert_near, uri};

const SOURCE: &str = "def step(x):\n    a = f(x)\n    b = g(a)\n    return h(b)\n\n\nw = init()\n";

/// Ten steps of three ops.
fn earlier() -> Trace {
    Trace::tpu().program("jit_step", 10, three_ops)
}

fn three_ops(trace: Trace) -> Trace {
    trace.op("fusion.1", 2, 20.0).op("fusion.2", 3, 10.0).op("fusion.3", 4, 70.0)
}

/// Twenty steps without the first op, so that the others have new numbers.
fn renumbered() -> Trace {
    Trace::tpu().program("jit_step", 20, |it| it.op("fusion.1", 3, 10.0).op("fusion.2", 4, 70.0))
}

#[test]
fn traces_are_compared_by_step_and_their_ops_by_source() {
    let workspace = workspace(earlier(), renumbered());
    let diff = diff(&workspace);
    assert_total(&diff, [100.0, 80.0], "step");
    assert_near(diff["total"]["change"].number(), -0.2, 1e-9);
    assert_eq!(ops(&diff), [(2, 20.0, 0.0), (3, 10.0, 10.0), (4, 70.0, 70.0)]);
    assert_eq!(diff["kernels"][0]["after"], Value::Null);
    assert_eq!(diff["kernels"][1]["verdict"], "same");
    let pages =
        ["text", "markdown"].map(|it| workspace.run(&["diff", "a", "b", "--format", it]).stdout);
    workspace.assert_snapshot("trace-diff", &pages.join("\n"));
    let page = workspace.run(&["report", "b", "--baseline", "a", "--format", "html"]).stdout;
    assert_has(page, "per step: 100 µs → 80.0 µs ▼20%");
}

#[test]
fn the_total_comes_first_and_then_what_gained_most_time() {
    let [before, after] = [(0.002, 1000.0), (1.0, 2000.0)].map(|(copy, kernel)| {
        let copies = (0..31).fold(Trace::tpu(), |it, n| it.op(&format!("copy-done.{n}"), 2, copy));
        copies.op("my_kernel.1", 3, kernel)
    });
    let workspace = workspace(before, after);
    assert_total(&diff(&workspace), [1000.062, 2031.0], "trace");
    let text = workspace.run(&["diff", "a", "b"]).stdout;
    let rows = Vec::from_iter(text.lines());
    assert_has(rows[0], "in the whole trace: 1.00 ms → 2.03 ms ▲2.0×");
    assert_has(rows[3], "+1.00 ms    1.00 ms → 2.00 ms    my_kernel");
    let one =
        workspace.run(&["diff", "a", "b", "--kernel", "my_kernel", "--format", "json"]).json();
    assert_total(&one, [1000.0, 2000.0], "trace");
}

#[test]
fn marked_steps_count_before_the_runs_of_programs() {
    let trace =
        |steps, runs| Trace::tpu().steps(steps, |it| it.program("jit_step", runs, three_ops));
    assert_total(&diff(&workspace(trace(3, 2), trace(5, 4))), [200.0, 400.0], "step");
}

#[test]
fn what_runs_once_is_no_part_of_a_step() {
    let trace = |steps| {
        let start = Trace::tpu().program("jit_init", 1, |it| it.op("fusion.1", 7, 3000.0));
        start.program("jit_step", steps, three_ops)
    };
    let workspace = workspace(trace(10), trace(20));
    let diff = diff(&workspace);
    assert_total(&diff, [100.0, 100.0], "step");
    assert_eq!(ops(&diff).last(), Some(&(7, 3000.0, 3000.0)));
    for line in diff["kernels"].with("id", "ops")["lines"].items() {
        assert_near(line["before"].number(), line["after"].number(), 1e-6);
    }
    assert_has(workspace.run(&["diff", "a", "b"]).stdout, "not in that total: 3.00 ms → 3.00 ms");
}

#[test]
fn a_warm_up_before_the_marked_steps_is_no_part_of_them() {
    let trace = |steps: u64| {
        let run = |at: u64| {
            Event::new("dot", at * 100 * US, 90 * US).with("hlo_op", Stat::Text("dot".to_owned()))
        };
        let step = |at: u64| {
            Event::new("train", at * 100 * US, 99 * US).with("step_num", Stat::Number(at))
        };
        Plane::new("/host:CPU")
            .line("main", (3..3 + steps).map(step))
            .line("pool", (0..3 + steps).map(run))
    };
    let workspace = Workspace::new();
    workspace.write("a", trace(2).finish());
    workspace.write("b", trace(6).finish());
    assert_total(&diff(&workspace), [90.0, 90.0], "step");
}

#[test]
fn a_step_is_the_rarest_large_program_under_whatever_name() {
    let layered = |steps, layers| {
        (0..steps).fold(Trace::tpu(), |trace, _| {
            let trace = trace.program("jit_layer", layers, |it| it.op("fusion", 2, 50.0));
            trace.program("jit_head", 1, |it| it.op("fusion", 3, 100.0))
        })
    };
    assert_total(&diff(&workspace(layered(3, 8), layered(2, 4))), [500.0, 300.0], "step");
    let renamed = Trace::tpu().program("jit_faster_step", 4, three_ops);
    assert_total(&diff(&workspace(earlier(), renamed)), [100.0, 100.0], "step");
}

#[test]
fn scopes_tell_ops_apart_and_follow_lines_that_have_moved() {
    let trace = |first_line: u32, ops: [(u32, &str, f64); 4]| {
        let numbered = ops.into_iter().zip(first_line..);
        numbered.fold(Trace::tpu(), |trace, ((line, scope, time), number)| {
            let source = format!("/elsewhere/net.py:{}", first_line + line);
            let args = json!({ "source": source, "tf_op": format!("jit(step)/{scope}:") });
            trace.op_with(&format!("fusion.{number}"), time, args)
        })
    };
    let ops_with =
        |time| [(0, "dot", 1.0), (1, "dot", 2.0), (2, "dot", 3.0), (2, "grad/dot", time)];
    let diff = diff(&workspace(trace(10, ops_with(4.0)), trace(11, ops_with(9.0))));
    assert_eq!(ops(&diff), [(13, 4.0, 9.0), (11, 1.0, 1.0), (12, 2.0, 2.0), (13, 3.0, 3.0)]);
}

#[test]
fn pytorchs_steps_count_too() {
    let trace = |steps: u64, time: u64| {
        let event = |category: &str, name: &str, start: u64, length: u64| json!({ "ph": "X", "cat": category, "name": name, "pid": 1, "tid": 1, "ts": start, "dur": length, "args": { "correlation": start / 100 } });
        let step = |at: u64| event("user_annotation", &format!("ProfilerStep#{at}"), at * 100, 99);
        let launch = |at: u64| {
            let kernel = format!("triton_poi_fused_add_{steps}");
            [
                event("cuda_runtime", "cudaLaunchKernel", at * 100 + 1, 1),
                event("kernel", &kernel, at * 100 + 9, time),
            ]
        };
        // The profiler stops in a step that has only begun.
        let events = Vec::from_iter((0..=steps).map(step).chain((0..steps).flat_map(launch)));
        json!({ "deviceProperties": [], "traceEvents": events }).to_string()
    };
    let workspace = Workspace::new();
    workspace.write("a", trace(2, 50));
    workspace.write("b", trace(5, 40));
    let diff = diff(&workspace);
    assert_total(&diff, [50.0, 40.0], "step");
    assert_eq!(diff["kernels"][0]["verdict"], "faster");
}

#[test]
fn check_pairs_ops_as_diff_does_and_judges_the_total() {
    let judge = |after: Trace| {
        let workspace = workspace(earlier(), after);
        workspace.run(&["check", "a", "--write-baseline", "saved.json"]);
        let result =
            workspace.try_run(&["check", "b", "--baseline", "saved.json", "--format", "json"]);
        let failures = result.json()["failures"].take();
        Vec::from_iter(failures.items().iter().map(|it| it["message"].text().to_owned()))
    };
    let steps = |ops: &dyn Fn(Trace) -> Trace| Trace::tpu().program("jit_step", 20, ops);
    let reordered =
        |it: Trace| it.op("fusion.3", 2, 20.0).op("fusion.1", 3, 10.0).op("fusion.2", 4, 70.0);
    assert_eq!(judge(steps(&reordered)), [""; 0]);
    assert_eq!(
        judge(steps(&|it| reordered(it).op("fusion.9", 7, 30.0))),
        ["`all ops` went from 100 µs to 130 µs (▲30%), and may grow by 5%."]
    );
    assert_eq!(
        judge(steps(&|it| reordered(it).op("fusion.9", 3, 2.0))),
        ["`fusion` went from 10.0 µs to 12.0 µs (▲20%), and may grow by 5%."]
    );
}

#[test]
fn a_baseline_with_no_scopes_and_no_steps_still_finds_its_ops() {
    let trace = || {
        let ops = Trace::tpu().op_with("reduce.1", 5.0, json!({ "tf_op": "jit(step)/sum:" }));
        ops.op_with("reduce.2", 7.0, json!({}))
    };
    let workspace = workspace(trace(), trace());
    let mut saved = workspace.report(&["a"]);
    saved.as_object_mut().unwrap().remove("step_counts");
    for op in saved["kernels"].as_array_mut().unwrap() {
        op.as_object_mut().unwrap().remove("traced");
    }
    workspace.write("a", saved.to_string());
    assert_total(&diff(&workspace), [12.0, 12.0], "trace");
    assert_lacks(workspace.run(&["check", "b", "--baseline", "a"]).stderr, "not in the baseline");
}

#[test]
fn check_prints_the_total_and_one_row_for_each_group() {
    let layers = |time| {
        Trace::tpu().program("jit_step", 2, |it| it.op("attend.1", 2, 10.0).op("attend.2", 2, time))
    };
    let text =
        workspace(layers(10.0), layers(20.0)).try_run(&["check", "b", "--baseline", "a"]).stdout;
    let expected = [
        "FAIL all ops mean of 2 steps: 20.0 µs → 30.0 µs ▲50% (TPU measured)",
        "FAIL attend jit_step: 20.0 µs → 30.0 µs ▲50% (TPU measured)",
        "",
    ];
    assert_eq!(Vec::from_iter(text.lines().take(3)), expected);
}

#[test]
fn without_steps_check_compares_single_launches() {
    let launches =
        |count, time| (0..count).fold(Trace::tpu(), |it, _| it.op("my_kernel.1", 3, time));
    let status = |after| {
        workspace(launches(3, 10.0), after).try_run(&["check", "b", "--baseline", "a"]).status
    };
    assert_eq!([launches(9, 10.0), launches(1, 20.0)].map(status), [0, 1]);
}

#[test]
fn the_editors_arrows_are_for_a_step() {
    let faster =
        |it: Trace| it.op("fusion.7", 2, 20.0).op("fusion.8", 3, 10.0).op("fusion.9", 4, 35.0);
    let start = || Trace::tpu().program("jit_init", 1, |it| it.op("fusion.1", 7, 500.0));
    let workspace = workspace(
        start().program("jit_step", 10, three_ops),
        start().program("jit_step", 20, faster),
    );
    let (path, mut client) = (workspace.path("proj/model.py"), Client::start(&workspace));
    client.open(&path);
    for name in ["a", "b"] {
        client.command("open", json!({ "profile": uri(&workspace.path(name)) }));
    }
    assert_has(client.hint(&path, 4), "▼50%");
    assert_has(client.hover(&path, 4), "Was 70.0 µs (TPU measured · mean of 10 steps");
    for line in [2, 3, 7] {
        let hint = client.hint(&path, line);
        assert_has(&hint, "µs");
        ["▲", "▼"].into_iter().for_each(|arrow| assert_lacks(&hint, arrow));
    }
}

/// Has the two traces as `a` and `b`.
fn workspace(before: Trace, after: Trace) -> Workspace {
    let workspace = Workspace::new();
    workspace.write("proj/model.py", SOURCE);
    workspace.write("a", before.finish());
    workspace.write("b", after.finish());
    workspace
}

fn diff(workspace: &Workspace) -> Value {
    workspace.run(&["diff", "a", "b", "--format", "json"]).json()
}

#[track_caller]
fn assert_total(diff: &Value, [before, after]: [f64; 2], per: &str) {
    assert_eq!(diff["total"]["per"], per);
    assert_near(diff["total"]["before_us"].number(), before, 1e-6);
    assert_near(diff["total"]["after_us"].number(), after, 1e-6);
}

/// Lists each op's line and its microseconds before and after.
fn ops(diff: &Value) -> Vec<(u64, f64, f64)> {
    let ops = diff["kernels"].items().iter().filter(|kernel| kernel["id"] != "ops");
    let time = |time: &Value| (time.number() * 1e6).round() / 1e6;
    ops.map(|op| (op["line"].whole(), time(&op["before_us"]), time(&op["after_us"]))).collect()
}
