//! Which line of a trace's stacks gets an op's time, and what that line is called. The traces are
//! assembled.

use serde_json::{Value, json};

use crate::support::chrome::Trace;
use crate::support::{Json, Workspace, assert_has, assert_lacks, assert_near};

const MODULE: &str = "/venv/site-packages/torch/nn/modules/module.py:1775";
const ATEN: &str = "/venv/site-packages/torchax/ops/jaten.py:334";
const DENSE: &str = "/venv/site-packages/flax/linen/linear.py:287";

/// Adds an op with this stack, from the innermost frame.
fn op(trace: Trace, name: &str, time: f64, scope: &str, stack: &[&str]) -> Trace {
    let rows: String = stack.iter().map(|frame| format!("{frame}:4\n")).collect();
    let args = json!({ "source": stack[0], "source_stack": rows, "tf_op": format!("{scope}:") });
    trace.op_with(name, time, args)
}

/// One step of a model, whose first op takes `time`.
fn step(trace: Trace, time: f64) -> Trace {
    let installed = "/venv/site-packages/vllm/models/qwen.py:30";
    let kernel = "/venv/site-packages/jax/experimental/pallas/ops/tpu/matmul.py:70";
    let ops: [(&str, f64, &str, &[&str]); 7] = [
        ("fusion.1", time, "jit(f)/l0/attn/dot_general", &[MODULE, "/proj/model.py:2", MODULE]),
        ("fusion.2", 10.0, "jit(f)/l1/attn/mul", &[ATEN, "/proj/model.py:2", MODULE]),
        ("fusion.3", 7.0, "jit(f)/norm/add", &[MODULE, installed, "/proj/model.py:3"]),
        ("fusion.4", 5.0, "jit(f)/sub", &["/proj/module.py:1", "/usr/lib/python3.12/runpy.py:88"]),
        ("matmul.1", 3.0, "jit(f)/pallas_call", &[kernel, "/proj/model.py:3"]),
        ("fusion.5", 2.0, "jit(f)/Dense_0/dot_general", &[DENSE, MODULE]),
        ("fusion.6", 1.0, "jit(f)/copy", &[MODULE]),
    ];
    ops.into_iter()
        .fold(trace, |trace, (name, time, scope, stack)| op(trace, name, time, scope, stack))
}

fn workspace() -> Workspace {
    let workspace = Workspace::new();
    workspace.write("t.trace.json", Trace::tpu().steps(2, |trace| step(trace, 40.0)).finish());
    workspace
}

/// The lines that have time of their own, as `file:line time function`.
fn own_lines(report: &Value) -> Vec<String> {
    let lines = report["overview"]["lines"].items().iter().filter(|it| it["cost"].whole() > 0);
    let written = |line: &Value| {
        let file = line["file"].text().rsplit('/').next().unwrap();
        let function = line["function"].as_str().unwrap_or("?");
        format!("{file}:{} {:.0} {function}", line["line"], line["time_us"].number())
    };
    lines.map(written).collect()
}

#[test]
fn an_ops_time_is_on_the_nearest_line_of_the_users() {
    let report = workspace().report(&["t.trace.json"]);
    let expected = [
        "model.py:2 100 attn",
        "module.py:1 10 f",
        "linear.py:287 4 Dense_0",
        "matmul.py:70 6 f",
        "qwen.py:30 14 norm",
    ];
    assert_eq!(own_lines(&report), expected);
    assert_near(report["overview"]["time_us"].number(), 136.0, 1e-9);
    let op = report["kernels"].with("name", "fusion.1");
    assert_eq!(op["launch"], json!([{ "file": "/proj/model.py", "line": 2 }]));
    assert_eq!(report["kernels"].with("name", "fusion.6")["launch"], json!([]));

    let missing = report["warnings"].only().text();
    assert_has(missing, "5 files are not in this workspace");
    assert_lacks(report.to_string(), "torch");
}

#[test]
fn a_program_whose_ops_all_come_from_one_line_keeps_that_line() {
    let workspace = Workspace::new();
    let trace = Trace::tpu().program("jit_apply", 2, |trace| {
        let trace = op(trace, "fusion.1", 3.0, "", &[DENSE, "/proj/model.py:2", "/proj/main.py:9"]);
        op(trace, "fusion.2", 4.0, "", &[ATEN, "/proj/model.py:2", "/proj/main.py:9"])
    });
    workspace.write("t.trace.json", trace.finish());
    assert_eq!(own_lines(&workspace.report(&["t.trace.json"])), ["model.py:2 14 ?"]);
}

#[test]
fn a_saved_report_gives_the_same_lines() {
    let workspace = workspace();
    let report = workspace.report(&["t.trace.json"]);
    workspace.write("saved.json", report.to_string());
    assert_eq!(workspace.report(&["saved.json"])["overview"]["lines"], report["overview"]["lines"]);
}

#[test]
fn a_baseline_that_has_libraries_frames_is_compared_on_the_users_lines() {
    let workspace = workspace();
    // Under other names the frames are not folded, as they were not by earlier releases.
    let names = [
        ("/torch/", "/t0rch/"),
        ("/torchax/", "/t0rchax/"),
        ("/flax/", "/fl4x/"),
        ("/python3.12/", "/pyth0n/"),
    ];
    let trace = Trace::tpu().steps(2, |trace| step(trace, 40.0)).finish();
    workspace.write("old.trace.json", names.iter().fold(trace, |text, (a, b)| text.replace(a, b)));
    let old = workspace.report(&["old.trace.json"]);
    assert_has(own_lines(&old).join("\n"), "module.py:1775 96");
    workspace
        .write("old.json", names.iter().fold(old.to_string(), |text, (a, b)| text.replace(b, a)));

    let times = |name: &str| {
        let lines = own_lines(&workspace.report(&[name]));
        Vec::from_iter(lines.iter().map(|line| line.rsplit_once(' ').unwrap().0.to_owned()))
    };
    assert_eq!(times("old.json"), times("t.trace.json"));
    workspace.run(&["check", "t.trace.json", "--baseline", "old.json"]);

    workspace.write("slow.trace.json", Trace::tpu().steps(2, |trace| step(trace, 60.0)).finish());
    let diff = workspace.run(&["diff", "old.json", "slow.trace.json"]).stdout;
    assert_has(&diff, "6 other ops did not change");
    assert_has(&diff, "+20.0 µs    50.0 µs → 70.0 µs    /proj/model.py:2");
    assert_lacks(&diff, "module.py");
}

#[test]
fn a_stack_that_was_cut_before_the_users_frame_meets_the_whole_one() {
    let workspace = Workspace::new();
    for (name, stack) in [("cut", &[ATEN][..]), ("whole", &[ATEN, "/proj/model.py:2"])] {
        let trace = op(Trace::tpu(), "fusion", 9.0, "jit(f)/dot_general", stack);
        workspace.write(&format!("{name}.trace.json"), trace.finish());
    }
    let diff = workspace.run(&["diff", "cut.trace.json", "whole.trace.json"]).stdout;
    assert_has(&diff, "±0%");
    assert_lacks(&diff, "removed");
}
