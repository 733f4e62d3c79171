//! What idle time is put down to, and when it or uneven work is a finding. The traces are assembled.
//!
//! Times are in microseconds.

use serde_json::{Value, json};

use crate::support::xspace::{Event, Plane, TRACE, US, report_of, workspace_with};
use crate::support::{Json, Workspace, assert_has, assert_lacks, assert_near};

#[test]
fn a_gap_is_divided_among_its_causes() {
    let calls = [("load", 1, 10, 500), ("log", 3, 510, 300), ("save", 5, 810, 400)];
    let sleeps = calls.into_iter().flat_map(|(name, line, at, time)| {
        [event(&format!("$/p/train.py:{line} {name}"), at, time), event("$time sleep", at, time)]
    });
    let module = [event("$/p/train.py:1 <module>", 0, 1300)];
    let workspace = workspace_with(gap_of(1200, module.into_iter().chain(sleeps)));
    let report = workspace.report(&[TRACE]);
    assert_eq!(
        causes(&report, "function"),
        json!([["load", 500.0], ["save", 400.0], ["log", 300.0]])
    );
    let idle = finding(&report, "idle").unwrap();
    assert_has(idle["message"].text(), "in `time.sleep`, from `load` at train.py:1. Prefetch");
    workspace.write("saved.json", report.to_string());
    let text = workspace.run(&["report", "saved.json"]).stdout;
    assert_has(text, "1.20 ms, 500 µs of it in `time.sleep`");
}

#[test]
fn a_function_is_named_where_none_of_its_calls_is_the_main_cause() {
    let calls = (0..5).map(|at| event(&format!("$numpy op{at}"), 10 + 200 * at, 200));
    let host = [event("$/p/train.py:7 augment", 10, 1000)].into_iter().chain(calls);
    let report = report_of(gap_of(1000, host));
    let message = finding(&report, "idle").unwrap()["message"].text();
    assert_has(message, "For 1.00 ms, the host is in `augment` at train.py:7.");
}

#[test]
fn a_compile_that_takes_less_than_half_of_a_gap_is_no_launch() {
    let host = [event("$time sleep", 10, 600)].into_iter().chain(compile("step", 610, 400));
    let report = report_of(gap_of(1000, host));
    assert_eq!(causes(&report, "cause"), json!([["wait", 600.0], ["compile", 400.0]]));
    let message = finding(&report, "idle").unwrap()["message"].text();
    assert_has(message, "98% of the span, and for 97% of the time outside compiles");
}

#[test]
fn a_frame_that_only_passes_a_call_on_is_not_named() {
    let wrapper = || event("$traceback_util.py:177 reraise_with_filtered_traceback", 10, 1000);
    let report = report_of(gap_of(1000, [event("$/p/train.py:7 step", 9, 1002), wrapper()]));
    assert_eq!(causes(&report, "name"), json!([["step", 1000.0]]));
}

#[test]
fn a_trace_of_mostly_first_compiles_needs_a_warm_up_and_has_too_little_idle_time_besides() {
    let host = compile("step", 10, 970).into_iter().chain([event("$time sleep", 980, 30)]);
    let report = report_of(gap_of(1000, host));
    assert_eq!(finding(&report, "idle"), None);
    assert_has(finding(&report, "warm-up").unwrap()["message"].text(), "95% of the span");
}

#[test]
fn most_of_the_devices_can_be_slow() {
    let report = |slow: usize, all: usize| {
        report_of((0..all).map(|index| {
            let time = if index < slow { 950 } else { 200 };
            tpu(index, [event("fusion", 0, time), event("all-reduce", time, 1000 - time)])
        }))
    };
    for (slow, all, gain) in [(5, 8, 0.28125), (3, 4, 0.1875)] {
        let report = report(slow, all);
        let found = finding(&report, "slow-device").unwrap();
        assert_has(found["message"].text(), format!("{slow} of {all} devices"));
        assert_near(found["at_stake"].number(), gain, 1e-9);
    }
    // Equal shares would gain 2%.
    assert_eq!(finding(&report(31, 32), "slow-device"), None);
}

#[test]
fn devices_that_take_turns_are_a_finding_only_on_one_host() {
    let stage = |at: u64| tpu(at as usize, [event("fusion", 5000 * at, 5000)]);
    let workspace = workspace_with((0..4).map(stage));
    let report = workspace.report(&[TRACE]);
    let spans = ["span_us", "idle_us", "joint_span_us"].map(|it| &report["summary"][it]);
    assert_eq!(spans, [5000.0, 0.0, 20_000.0]);
    assert_eq!(finding(&report, "idle").unwrap()["at_stake"], 0.75);
    workspace.write("saved.json", report.to_string());
    assert_has(workspace.run(&["report", "saved.json"]).stdout, "together span 20.0 ms");

    for host in 0..2 {
        workspace.write(&format!("run/host{host}.xplane.pb"), stage(host).finish());
    }
    let hosts = workspace.report(&["run"]);
    assert_eq!(hosts["summary"]["devices"].items().len(), 2);
    assert_eq!(hosts["summary"]["joint_span_us"], Value::Null);
}

#[test]
fn a_device_that_barely_worked_is_left_out_and_another_number_of_devices_is_a_warning() {
    let workspace = Workspace::new();
    for (name, time) in [("one", None), ("touched", Some(9)), ("two", Some(10))] {
        let other = time.map(|time| tpu(1, [event("fusion", 0, time)]).finish());
        let bytes = [tpu(0, [event("fusion", 0, 1000)]).finish(), other.unwrap_or_default()];
        workspace.write(&format!("{name}.xplane.pb"), bytes.concat());
    }
    let all = &workspace.report(&["touched.xplane.pb"])["overview"];
    assert_eq!(all["time_us"], 1000.0);
    assert_has(all["method"].text(), "TPU:1 (9.00 µs)");
    let warning = "devices that worked was 1, and is now 2";
    assert_lacks(workspace.run(&["diff", "one.xplane.pb", "touched.xplane.pb"]).stderr, "devices");
    assert_has(workspace.run(&["diff", "one.xplane.pb", "two.xplane.pb"]).stderr, warning);
    let check = ["check", "two.xplane.pb", "--baseline", "one.xplane.pb"];
    assert_has(workspace.run(&check).stderr, warning);
}

fn event(name: &str, start: u64, time: u64) -> Event {
    Event::new(name, start * US, time * US)
}

fn compile(function: &str, start: u64, time: u64) -> [Event; 2] {
    let call = event(&format!("PjitFunction({function})"), start, time);
    [call, event("backend_compile", start + 10, time - 10)]
}

/// A GPU is idle from 10 µs for this long, and then the host's one thread launches on it.
fn gap_of(length: u64, host: impl IntoIterator<Item = Event>) -> [Plane; 2] {
    let host = host.into_iter().chain([event("PjitFunction(next)", 10 + length, 1)]);
    let gpu = gpu([event("a", 0, 10), event("a", 10 + length, 10)]);
    [gpu, Plane::new("/host:CPU").line("main", host)]
}

fn gpu(kernels: [Event; 2]) -> Plane {
    Plane::new("/device:GPU:0").line("Stream #1", kernels)
}

fn tpu(index: usize, ops: impl IntoIterator<Item = Event>) -> Plane {
    Plane::device(&format!("/device:TPU:{index}"), "TPU v6 Lite").line("XLA Ops", ops)
}

/// Lists one field of each cause, with its time.
fn causes(report: &Value, field: &str) -> Value {
    let causes = report["summary"]["idle_causes"].items().iter();
    causes.map(|cause| json!([cause["host"][field], cause["time_us"]])).collect()
}

fn finding<'a>(report: &'a Value, code: &str) -> Option<&'a Value> {
    report["overview"]["findings"].items().iter().find(|finding| finding["code"] == code)
}
