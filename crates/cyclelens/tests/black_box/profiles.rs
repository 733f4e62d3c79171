//! Profilers' files. All of these are assembled: the tests in `tests/` read real ones.

use serde_json::{Value, json};

use crate::support::xspace::{Event, Plane, Stat, US};
use crate::support::{Json, Workspace, assert_has, assert_near, gzip, line_of, read};

const TRACE: &str = "t.xplane.pb";

#[test]
fn an_estimate_lends_its_lines_to_a_measured_time() {
    let workspace = Workspace::with_captures(&["fast-v6e"]);
    let path = workspace.path("k.py");
    let measured = |shape: &str| {
        let call = format!(
            "%kernel.1 = f32[{shape}] custom-call(f32[{shape}] %x), custom_call_target=\"tpu_custom_call\""
        );
        let launch = format!("{}:{}", path.display(), line_of(&path, "# launch"));
        let plane = Plane::device("/device:TPU:0", "TPU v6 Lite")
            .describe(&call, "source", Stat::Text(launch))
            .line("XLA Ops", [Event::new(&call, 0, 4 * US)]);
        report_of(&workspace, [plane])["kernels"].only().clone()
    };
    let share_of_body =
        |kernel: &Value| kernel["lines"].with("line", line_of(&path, "# body"))["share"].number();

    let kernel = measured("512,256");
    assert_eq!(kernel["basis"], "measured");
    assert_near(kernel["time_us"].number(), 4.0, 0.004);
    assert_has(kernel["method"].text(), "scaled to that time");
    let estimated = workspace.report(&[]);
    assert_near(share_of_body(&kernel), share_of_body(estimated["kernels"].only()), 1e-3);

    assert_eq!(measured("128,256")["detail"], "op");
    workspace.write("k.py", read(&path).replace("jnp.exp", "jnp.tanh"));
    assert_eq!(measured("512,256")["detail"], "op");
}

#[test]
fn samples_go_to_the_ops_that_they_overlap() {
    let ops = [Event::new("%a = f()", 0, 100 * US), Event::new("%b = f()", 100 * US, 100 * US)];
    let counters = [
        samples("CYCLES", 1, 200, |_| 1.0),
        samples("MXU_BUSY_1", 1, 200, |_| 0.0),
        samples("MXU_BUSY_2", 1, 200, |time| if time <= 100 { 0.8 } else { 0.1 }),
        samples("SYNC_WAIT", 1, 200, |time| if time <= 100 { 0.0 } else { 0.5 }),
    ];
    let plane = tpu7x().line("XLA Ops", ops).line("_counters_", counters.into_iter().flatten());
    let report = report_of(&Workspace::new(), [plane]);
    for (name, mxu, waits) in [("a", 0.8, 0.0), ("b", 0.1, 0.5)] {
        let counted = &report["kernels"].with("name", name)["counters"];
        assert_near(counted["utilization"]["mxu"].number(), mxu, 1e-9);
        assert_near(counted["stalls"]["SYNC_WAIT"].number(), waits, 1e-12);
        assert_eq!(counted["utilization"].get("valu"), Some(&Value::Null));
    }
}

#[test]
fn a_wrapped_counter_is_mended_or_left_out() {
    let options = b"tpu_tc_perf_counter_sampling_options interval_us:40 counter_size_bits:1";
    let task = Plane::new("Task Environment").with("profile_options", Stat::Bytes(options));
    // A sample has 88,000 cycles. 70,400 busy ones read as 4,864, and 44,000 can only be that.
    let counters = [
        samples("CYCLES", 40, 400, |_| 1.0),
        samples("MXU_BUSY_2", 40, 400, |_| 0.8),
        samples("SYNC_WAIT", 40, 400, |_| 0.5),
    ];
    let plane = tpu7x()
        .line("XLA Ops", [Event::new("%a = f()", 0, 400 * US)])
        .line("_counters_", counters.into_iter().flatten());
    let report = report_of(&Workspace::new(), [plane, task]);
    let values = &report["kernels"].only()["counters"]["values"];
    let values: Vec<_> = values.entries().map(|(name, n)| (name.as_str(), n.number())).collect();
    assert_eq!(values, [("CYCLES", 880_000.0), ("SYNC_WAIT", 440_000.0)]);
    assert_has(report["warnings"][0].text(), "wrapped");
}

#[test]
fn sparsecore_ops_stay_apart_from_the_tensorcores() {
    let tensor = tpu7x().line("XLA Ops", [Event::new("%a = f()", 0, 10 * US)]);
    let sparse = Plane::device("/device:TPU:0 SparseCore 0", "TPU v7x")
        .line("Sparse Core Ops", [0, 8 * US].map(|at| Event::new("%gather = f()", at, 7 * US)));
    let report = report_of(&Workspace::new(), [tensor, sparse]);
    let gather = report["kernels"].with("name", "gather");
    assert_eq!((gather["target"].text(), gather["launches"].whole()), ("tpu7x SparseCore", 2));
    assert_eq!((gather["time_us"].number(), &gather["cycles"]), (7.0, &Value::Null));
    assert_eq!(report["overview"]["time_us"], 10.0);
}

#[test]
fn several_devices_give_their_mean_or_the_chosen_one() {
    let workspace = Workspace::with_assembled_profiles();
    let time = |args: &[&str]| {
        workspace.report(args)["kernels"].with("name", "convolution.1")["time_us"].number()
    };
    assert_eq!(time(&["trace.json"]), 40.0);
    assert_eq!(time(&["trace.json", "--device", "TPU:1"]), 50.0);
    let message = workspace.refuse(&["report", "trace.json", "--device", "x"]);
    assert_has(message, "It has: TPU:0, TPU:1");
}

#[test]
fn a_trace_is_read_through_compression_and_refused_when_cut() {
    let workspace = Workspace::new();
    let whole = tpu7x().line("XLA Ops", [Event::new("%a = f()", 0, US)]).finish();
    let packed = gzip(&whole);
    workspace.write(TRACE, &whole);
    workspace.write("packed", &packed);
    assert_eq!(workspace.report(&["packed"])["kernels"], workspace.report(&[TRACE])["kernels"]);
    for (content, message) in [
        (&[][..], "is empty"),
        (&whole[..whole.len() / 2], "ends early"),
        (&Plane::new("/host:CPU").finish(), "nothing ran"),
        (&packed[..packed.len() / 2], "truncated"),
    ] {
        workspace.write(TRACE, content);
        assert_has(workspace.refuse(&["report", TRACE]), message);
    }
}

#[test]
fn protons_instrumented_scopes_are_listed() {
    let node = |name: &str, metrics: Value, children: &[Value]| json!({ "frame": { "name": name }, "metrics": metrics, "children": children });
    let scope = |name, cycles: f64| node(name, json!({ "normalized_cycles": cycles }), &[]);
    let kernel = node("add", json!({}), &[scope("load", 120.0), scope("store", 30.0)]);
    let workspace = Workspace::new();
    workspace.write("p", json!([node("ROOT", json!({}), &[kernel]), {}]).to_string());
    let report = workspace.report(&["p"]);
    let scopes = report["kernels"].only()["scopes"].items().iter();
    let scopes: Vec<_> =
        scopes.map(|scope| (scope["name"].text(), scope["cycles"].whole())).collect();
    assert_eq!(scopes, [("load", 120), ("store", 30)]);
}

fn tpu7x() -> Plane {
    Plane::device("/device:TPU:0", "TPU v7x")
}

/// A 16-bit counter's samples. Times are in microseconds, and `rate` is its count in one cycle.
fn samples(counter: &str, period: u64, length: u64, rate: fn(u64) -> f64) -> Vec<Event> {
    let cycles = (period * 2200) as f64;
    let sample = |time: u64| {
        let count = (rate(time) * cycles).round() as u64 % (1 << 16);
        Event::new(&format!("COUNT_{counter}"), time * US, 0).with("TC Stats", Stat::Number(count))
    };
    (0..=length).step_by(period as usize).map(sample).collect()
}

fn report_of(workspace: &Workspace, planes: impl IntoIterator<Item = Plane>) -> Value {
    workspace.write(TRACE, planes.into_iter().flat_map(Plane::finish).collect::<Vec<_>>());
    workspace.report(&[TRACE])
}
