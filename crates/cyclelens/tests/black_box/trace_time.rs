//! Where a trace's time goes. The traces are assembled, and their figures are made up.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::chrome::Trace;
use crate::support::xspace::{Event, Op, Plane, Stat, TRACE, US, workspace_with};
use crate::support::{Json, Workspace, assert_has, assert_near, fixture, line_of, read};

const FUSION: Op = Op { name: "fusion", opcode: "fusion", stack: &[(4, "step")], body: &[] };

#[test]
fn a_call_keeps_the_kernels_that_bear_its_name() {
    let call = Op { name: "call.1", opcode: "call", stack: &[(3, "step")], body: &[] };
    let kernels = [("gemm", "call.1", 600), ("softmax", "call.1", 300), ("fusion", "fusion", 100)];
    let report = report_of([Plane::program("jit_step", &[call, FUSION]), gpu(0, &kernels)]);
    assert_eq!(report["overview"]["time_us"], 1000.0);
    assert_eq!(own_times(&report), [(3, 900), (4, 100)].into());
}

#[test]
fn a_loop_whose_body_left_no_events_keeps_all_its_time() {
    let body = [Op { name: "sine", stack: &[(2, "body"), (3, "step")], ..FUSION }];
    let call = Op { name: "call", opcode: "call", stack: &[(3, "step")], body: &body };
    // The fusion runs beside the loop, and is no part of it.
    let cpu = Plane::new("/host:CPU")
        .line("first", [on_cpu("call", 0, 990)])
        .line("second", [on_cpu("fusion", 100, 10)]);
    let report = report_of([Plane::program("jit_step", &[call, FUSION]), cpu]);
    assert_eq!(own_times(&report), [(3, 990), (4, 10)].into());
}

#[test]
fn a_loop_counts_once_on_whichever_threads_its_body_runs() {
    let inner =
        [Op { name: "cond", opcode: "conditional", stack: &[(2, "body")], body: &[FUSION] }];
    let outer = [Op { name: "while", opcode: "while", stack: &[(3, "step")], body: &inner }];
    let cpu = Plane::new("/host:CPU")
        .line(
            "first",
            [on_cpu("fusion", 110, 80), on_cpu("cond", 100, 100), on_cpu("while", 0, 1000)],
        )
        .line("second", [on_cpu("cond", 300, 500), on_cpu("fusion", 300, 100)])
        .line("third", [on_cpu("fusion", 350, 400)]);
    let report = report_of([Plane::program("jit_step", &outer), cpu]);
    assert_eq!(own_times(&report), [(2, 20 + 50), (3, 400), (4, 580)].into());
}

#[test]
fn a_loop_in_a_trace_json_counts_once_though_it_is_listed_after_its_body() {
    let body = |trace: Trace| trace.op("fusion.1", 4, 0.333_333_5).op("fusion.2", 4, 79.666_666_5);
    let workspace = Workspace::new();
    workspace.write("t.json", Trace::tpu().container("while", 3, 20.0, body).finish());
    let report = workspace.report(&["t.json"]);
    assert_adds_up(&report);
    assert_eq!(own_times(&report), [(3, 20), (4, 80)].into());
    let facts = report["kernels"].with("name", "while")["facts"].to_string();
    assert_has(facts, "With those, a launch takes 100 µs.");
}

#[test]
fn a_jump_of_the_traces_clock_puts_no_op_inside_another() {
    let timed = |name, length, start: u64, time: u64| {
        Event::new(name, 50 * US, length * US)
            .with("device_offset_ps", Stat::Number(start * US))
            .with("device_duration_ps", Stat::Number(time * US))
    };
    let ops = [timed("%wait = f()", 60, 10, 100), timed("%add = f()", 0, 0, 10)];
    let report = report_of([Plane::device("/device:TPU:0", "TPU v6 Lite").line("XLA Ops", ops)]);
    assert_eq!(report["overview"]["time_us"], 110.0);
}

#[test]
fn ops_that_outlast_their_loop_do_not_add_up() {
    let timed = |name, start, length, on_device: u64| {
        Event::new(name, start * US, length * US)
            .with("device_duration_ps", Stat::Number(on_device * US))
    };
    let ops = [timed("%while = f()", 0, 100, 100), timed("%body = f()", 10, 80, 150)];
    let workspace = Workspace::new();
    workspace
        .write(TRACE, Plane::device("/device:TPU:0", "TPU v6 Lite").line("XLA Ops", ops).finish());
    assert_has(workspace.run(&["report", TRACE]).stderr, "`all ops` do not add up");
}

#[test]
fn samples_that_do_not_add_up_are_not_scaled_to_fit() {
    let workspace = Workspace::with_assembled_profiles();
    let export = read(&fixture("assembled/ncu.csv"));
    workspace.write("bad.csv", export.replace("\"1450\"", "\"2500\""));
    let warning = workspace.run(&["report", "bad.csv"]).stderr;
    assert_has(warning, "its instructions add up to 3000.0, and its total is 2000.0");
}

#[test]
fn a_device_that_only_copied_is_no_part_of_the_mean() {
    let planes = || {
        let devices = [gpu(0, &[("MemcpyH2D", "", 2)]), gpu(1, &[("fusion", "fusion", 1000)])];
        devices.into_iter().chain([Plane::program("jit_step", &[FUSION])])
    };
    let report = report_of(planes());
    assert_eq!(own_times(&report), [(4, 1000)].into());
    assert_eq!(report["kernels"].only()["time_us"], 1000.0);
    assert_has(report["overview"]["method"].text(), "GPU:0 (2.00 µs)");
    let copier = workspace_with(planes()).report(&[TRACE, "--device", "GPU:0"]);
    assert_eq!(copier["kernels"].only()["time_us"], 2.0);
}

#[test]
fn an_op_that_one_of_two_devices_ran_has_the_mean_of_its_line() {
    let ops = [FUSION, Op { name: "dot", stack: &[(3, "step")], ..FUSION }];
    let planes = || {
        let both = gpu(0, &[("fusion", "fusion", 100), ("dot", "dot", 600)]);
        [Plane::program("jit_step", &ops), both, gpu(1, &[("fusion", "fusion", 300)])]
    };
    let report = report_of(planes());
    assert_eq!(own_times(&report), [(3, 300), (4, 200)].into());
    assert_eq!(report["kernels"].with("name", "fusion")["launches"].whole(), 1);
    let text = workspace_with(planes()).run(&["report", TRACE]).stdout;
    assert_has(text, "300 µs      0.5    600 µs  dot");
}

#[test]
fn the_kernels_of_one_call_are_one_launch() {
    let call = [("clear", "fusion", 10), ("main", "fusion", 380), ("finish", "fusion", 10)];
    let report = report_of([Plane::program("jit_step", &[FUSION]), gpu(0, &[call, call].concat())]);
    let op = report["kernels"].only();
    assert_eq!((op["launches"].whole(), op["time_us"].number()), (2, 400.0));
}

#[test]
fn the_line_that_first_called_a_jitted_function_gets_none_of_its_time() {
    // A method of the same name calls it, and the second loop has kept a frame of the first.
    let ops = [
        Op { stack: &[(2, "body"), (4, "step"), (7, "Trainer.step"), (9, "<module>")], ..FUSION },
        Op {
            name: "dot",
            stack: &[(2, "body"), (4, "step"), (5, "step"), (7, "Trainer.step"), (9, "<module>")],
            ..FUSION
        },
    ];
    let kernels = [("fusion", "fusion", 100), ("dot", "dot", 600)];
    let report = report_of([Plane::program("jit_step", &ops), gpu(0, &kernels)]);
    assert_eq!(times(&report, "inclusive_cost"), [(2, 700), (4, 100), (5, 600)].into());
}

#[test]
fn without_the_names_of_functions_no_caller_of_all_the_ops_gets_their_time() {
    let stack = |lines: &[u32]| {
        let rows = lines.iter().map(|line| format!("/proj/model.py:{line}:0\n"));
        json!({ "source_stack": String::from_iter(rows) })
    };
    // JAX has cut the longest stacks short.
    let trace =
        Trace::tpu().program("jit_step", 5, |trace| {
            (trace.op_with("a", 1.0, stack(&[4, 8, 9])).op_with("b", 2.0, stack(&[5, 8, 9])))
                .op_with("c", 4.0, stack(&[1, 2, 5, 8]))
        });
    let workspace = Workspace::new();
    workspace.write("t.json", trace.finish());
    let expected = [(1, 20), (2, 20), (4, 5), (5, 30)].into();
    assert_eq!(times(&workspace.report(&["t.json"]), "inclusive_cost"), expected);
}

#[test]
fn the_numbered_ops_of_one_kernel_share_a_row_and_a_name() {
    let mut trace = (0..16).fold(Trace::tpu(), |it, n| it.op(&format!("fusion.{n}"), 7, 110.0));
    let workspace = Workspace::with_assembled_profiles();
    let source = json!({ "source": format!("layer.py:{}", line_of(&workspace.path("layer.py"), "# matmul")) });
    trace =
        (0..64).fold(trace, |it, n| it.op_with(&format!("my_kernel.{n}"), 100.0, source.clone()));
    workspace.write("t.json", trace.finish());
    for arguments in [&[][..], &["--kernel", "my_kernel"]] {
        let text = workspace.run(&[&["report", "t.json"], arguments].concat()).stdout;
        let first = text.lines().skip_while(|line| !line.contains("in all")).nth(1).unwrap();
        assert_has(first, "6.40 ms       64    100 µs  my_kernel  layer.py:");
    }
    let kept = |name| workspace.report(&["t.json", "--kernel", name])["kernels"].items().len();
    assert_eq!([kept("my_kernel"), kept("my_kernel.3")], [64, 1]);
    assert_has(workspace.refuse(&["report", "t.json", "--kernel", "my"]), "fusion, my_kernel");
}

/// One stream, from each kernel's name, its op's name if it has an op, and its microseconds.
fn gpu(index: u32, kernels: &[(&str, &str, u64)]) -> Plane {
    let mut now = 0;
    let events = kernels.iter().map(|&(kernel, op, time)| {
        let event = Event::new(kernel, now * US, time * US);
        now += time + 1;
        if op.is_empty() { event } else { of_op(event, op) }
    });
    Plane::new(&format!("/device:GPU:{index}")).line("Stream #1(Compute)", events)
}

fn on_cpu(op: &str, start: u64, time: u64) -> Event {
    of_op(Event::new(op, start * US, time * US), op)
}

fn of_op(event: Event, op: &str) -> Event {
    event.with("program_id", Stat::Number(1)).with("hlo_op", Stat::Text(op.to_owned()))
}

fn report_of(planes: impl IntoIterator<Item = Plane>) -> Value {
    let report = workspace_with(planes).report(&[TRACE]);
    assert_adds_up(&report);
    report
}

#[track_caller]
fn assert_adds_up(report: &Value) {
    let ops = report["kernels"].items().iter();
    let sum = ops.map(|op| op["launches"].number() * op["time_us"].number()).sum();
    assert_near(sum, report["overview"]["time_us"].number(), 1e-5);
}

fn own_times(report: &Value) -> BTreeMap<u64, u64> {
    times(report, "cost")
}

/// Returns the overview's lines, each with a figure in whole microseconds.
fn times(report: &Value, figure: &str) -> BTreeMap<u64, u64> {
    let lines = report["overview"]["lines"].items().iter();
    lines.map(|line| (line["line"].whole(), (line[figure].whole() + US / 2) / US)).collect()
}
