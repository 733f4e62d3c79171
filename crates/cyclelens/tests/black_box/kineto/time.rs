//! The timeline of a PyTorch trace.

use serde_json::json;

use super::assembled::{Trace, event};
use crate::support::{Json, assert_has, assert_near};

#[test]
fn idle_time_and_groups_equal_plain_sums() {
    let (mut trace, mut busy, mut sums) = (Trace::new(), [0_u8; 4000], [0; 3]);
    let names = ["void a<int>(int)", "b", "ncclDevKernel_AllReduce(int)"];
    for number in 0..90 {
        let (start, length) = (100 + number * 977 % 3500, 1 + number * 31 % 53);
        trace.run(names[number % 3], number as u64, [start as u64, (start + length) as u64]);
        sums[number % 3] += length;
        busy[start..start + length].iter_mut().for_each(|it| *it |= 1 << (number % 3));
    }
    let span = &busy[100..=busy.iter().rposition(|&it| it > 0).unwrap()];
    let count = |is_it: fn(u8) -> bool| span.iter().filter(|&&it| is_it(it)).count() as f64;
    let summary = &trace.report()["summary"];
    assert_eq!(summary["span_us"].number(), span.len() as f64);
    assert_eq!(summary["idle_us"].number(), count(|it| it == 0));
    assert_eq!(summary["collectives"]["time_us"].number(), count(|it| it >= 4));
    assert_eq!(summary["collectives"]["exposed_us"].number(), count(|it| it == 4));
    for (name, sum) in ["a", "b", "ncclDevKernel_AllReduce"].into_iter().zip(sums) {
        let group = summary["groups"].with("name", name);
        assert_eq!(group["launches"].number(), 30.0);
        assert_near(group["time_us"].number(), sum as f64, 1e-9);
    }
}

#[test]
fn each_gap_says_what_the_host_did() {
    let mut trace = Trace::new();
    trace.host("python_function", "train.py(7): main", [0, 30_000]);
    trace.run("k", 1, [10, 20]);
    trace.host("user_annotation", "enumerate(DataLoader)#_Iter.__next__", [30, 9000]);
    trace.run("k", 9010, [9020, 9030]);
    trace.host("python_function", "<built-in function sleep>", [9040, 14_000]);
    trace.run("k", 14_010, [14_020, 14_030]);
    trace.op("aten::to", [14_040, 17_000], json!({}));
    trace.run("Memcpy HtoD (Pageable -> Device)", 14_050, [16_900, 16_950]);
    let report = trace.report();
    let hosts = report["summary"]["gaps"].items().iter().map(|gap| &gap["host"]);
    assert_eq!(
        Vec::from_iter(hosts.map(|it| (it["cause"].text(), it["name"].text(), it["line"].whole()))),
        [("input", "DataLoader", 7), ("wait", "sleep", 7), ("transfer", "aten::to", 7)]
    );
    assert_has(
        report["overview"]["findings"].with("code", "idle")["message"].text(),
        "num_workers",
    );
}

#[test]
fn a_step_lasts_until_its_kernels_have_ended() {
    let mut trace = Trace::new();
    // This was still queued when the profiler started.
    trace.push(event("kernel", "k", 5, 95, json!({ "correlation": 0, "device": 0 })));
    for (step, ran) in [[100, 400], [400, 1300], [1300, 1600]].into_iter().enumerate() {
        let start = 10 * step as u64;
        trace.host("user_annotation", &format!("ProfilerStep#{}", step + 4), [start, start + 10]);
        trace.run("k", start + 1, ran);
    }
    trace.host("user_annotation", "ProfilerStep#7", [30, 1700]);
    let report = trace.report();
    let steps = &report["summary"]["steps"];
    let figures = ["count", "median_us", "slowest_us", "slowest_step"].map(|it| steps[it].number());
    assert_eq!(figures, [3.0, 300.0, 900.0, 5.0]);
    assert_eq!(report["kernels"].only()["traced"]["launches_before_steps"], 0.25);
}

#[test]
fn only_dynamos_numbers_make_a_compile_a_recompile() {
    let mut trace = Trace::new();
    trace.host("python_function", "train.py(7): main", [0, 9000]);
    for (start, id) in [(0, "0/0"), (2000, "1/0"), (4000, "0/1")] {
        trace.op("_compile.compile_inner (dynamo_timed)", [start + 10, start + 1010], json!({}));
        trace.op(&format!("Torch-Compiled Region: {id}"), [start + 1020, start + 1090], json!({}));
        trace.host("python_function", "model.py(3): forward", [start + 1030, start + 1080]);
        trace.run("k", start + 1040, [start + 1050, start + 2000]);
    }
    let report = trace.report();
    let compiles = &report["summary"]["compiles"];
    assert_eq!((compiles["count"].whole(), compiles["time_us"].number()), (3, 3000.0));
    let finding = report["overview"]["findings"].with("code", "recompile");
    assert_has(finding["message"].text(), "`forward` is compiled again, which takes 1");
    assert_eq!(finding["line"], 7);
    let host = &report["summary"]["gaps"][0]["host"];
    assert_eq!((host["cause"].text(), host["name"].text()), ("compile", "forward"));
}

#[test]
fn peak_memory_is_the_gpus() {
    let mut trace = Trace::new();
    trace.run("k", 1, [2, 3]);
    for (kind, bytes) in [(1, 500), (1, 900), (0, 7000), (1, 100)] {
        let args = json!({ "Device Type": kind, "Device Id": kind - 1, "Total Allocated": bytes });
        trace.push(json!({ "ph": "i", "name": "[memory]", "ts": 1, "args": args }));
    }
    assert_eq!(trace.report()["summary"]["peak_memory"]["bytes"], 900);
}

#[test]
fn a_kernel_with_no_start_does_not_stretch_the_span() {
    let (mut trace, now) = (Trace::new(), 1_700_000_000_000_000);
    let report = trace.run("k", now, [now + 5, now + 25]).run("k", now + 1, [0, 30]).report();
    assert_eq!(report["summary"]["span_us"], 20.0);
    assert_eq!(report["overview"]["time_us"], 50.0);
    assert_has(report["warnings"].only().text(), "no start for 1 kernel");
}
