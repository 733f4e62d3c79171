//! A trace's span, idle time, steps, compiles, collectives and memory.
//!
//! The traces are assembled, and their figures are made up. Times are in microseconds.

use serde_json::{Value, json};

use crate::support::chrome::Trace;
use crate::support::xspace::{Event, Op, Plane, Stat, TRACE, US, report_of, workspace_with};
use crate::support::{Json, Workspace, assert_has, assert_lacks, only};

const CODES: [&str; 4] = ["idle", "recompile", "slow-device", "exposed-collective"];

#[test]
fn streams_that_overlap_count_once_however_long_they_are() {
    let stream = |from: u64| (0..3000_u64).map(move |at| kernel("fusion", from + 100 * at, 40));
    let gpu =
        Plane::new("/device:GPU:0").line("Stream #1", stream(0)).line("Stream #2", stream(30));
    let summary = &report_of([gpu])["summary"];
    assert_eq!([&summary["span_us"], &summary["idle_us"]], [299_970.0, 2999.0 * 30.0]);
    assert_eq!(summary["gaps"][0], json!({ "start_us": 70.0, "time_us": 30.0, "host": null }));
    assert_eq!(summary["compiles"], json!({ "count": null, "time_us": null, "each": [] }));
}

#[test]
fn a_tpus_own_clock_decides_and_may_start_over() {
    let op = |at, on_device: u64| {
        event("%fusion = f()", at, 1)
            .with("device_offset_ps", Stat::Number(on_device * US))
            .with("device_duration_ps", Stat::Number(10 * US))
    };
    let ops = [(0, 0), (500, 15), (501, 40), (900, 0), (901, 15), (902, 40)];
    let summary = &report_of([tpu(0).line("XLA Ops", ops.map(|(at, own)| op(at, own)))])["summary"];
    assert_eq!([&summary["span_us"], &summary["idle_us"]], [100.0, 40.0]);
}

#[test]
fn a_gap_is_put_down_to_the_thread_that_launches_and_to_the_users_function() {
    let main = [
        event("$data.py:2 load", 12, 980),
        event("$queue.py:154 get", 20, 960),
        event("$threading.py:288 wait", 21, 950),
        event("PjitFunction(step)", 995, 3),
    ];
    let host =
        Plane::new("/host:CPU").line("logger", [event("$time sleep", 30, 900)]).line("main", main);
    let workspace = workspace_with([gpu(0, [kernel("a", 0, 10), kernel("a", 1000, 10)]), host]);
    let file = workspace.write("data.py", "import queue\ndef load():\n    return batches.get()\n");
    let report = workspace.report(&[TRACE]);
    assert_eq!(
        report["summary"]["gaps"].only()["host"],
        json!({ "cause": "wait", "name": "get", "function": "load", "file": file, "line": 2 })
    );
    let idle = only(findings(&report));
    assert_eq!((idle["code"].text(), &idle["line"]), ("idle", &json!(2)));
    assert_has(idle["message"].text(), "in `get`, from `load` at data.py:2. Prefetch");

    workspace.write("saved.json", report.to_string());
    let saved = workspace.report(&["saved.json"]);
    assert_eq!(saved["summary"], report["summary"]);
    assert_eq!(findings(&saved), findings(&report));

    // This file only has the same name.
    workspace.write("data.py", "import queue\ndef store():\n    pass\n");
    assert_eq!(only(findings(&workspace.report(&[TRACE])))["file"], Value::Null);
}

#[test]
fn no_cause_is_claimed_that_the_trace_does_not_show() {
    let cause = |device: Plane, on_host: Event| {
        let report = report_of([device, Plane::new("/host:CPU").line("main", [on_host])]);
        report["summary"]["gaps"][0]["host"]["name"].clone()
    };
    let on_gpu = || gpu(0, [kernel("a", 1000, 10), kernel("a", 2000, 10)]);
    assert_eq!(cause(on_gpu(), event("load", 1100, 600)), "load");
    assert_eq!(cause(on_gpu(), event("load", 1100, 400)), Value::Null);
    assert_eq!(cause(on_gpu(), event("serve_forever", 0, 90_000)), Value::Null);

    let beside = |other: Event| {
        let launch = [event("PjitFunction(step)", 1995, 3)];
        let host = Plane::new("/host:CPU").line("main", launch).line("pool", [other]);
        report_of([on_gpu(), host])["summary"]["gaps"][0]["host"]["cause"].clone()
    };
    assert_eq!(beside(event("Transfer", 1005, 985)), "other-thread");
    assert_eq!(beside(event("Transfer", 1005, 600)), Value::Null);
    assert_eq!(beside(event("$time sleep", 1005, 985)), Value::Null);

    let on_tpu = |gap: u64| {
        let op = |at: u64| {
            event("%a = f()", at, 10)
                .with("device_offset_ps", Stat::Number((at + 7) * US))
                .with("device_duration_ps", Stat::Number(10 * US))
        };
        tpu(0).line("XLA Ops", [op(0), op(10 + gap)])
    };
    assert_eq!(cause(on_tpu(50_000), event("load", 10, 50_000)), "load");
    // The two clocks may be further apart than this gap is long.
    assert_eq!(cause(on_tpu(500), event("load", 10, 500)), Value::Null);
    let inside = on_tpu(50_000).line("XLA Modules", [event("jit_step(1)", 0, 50_020)]);
    assert_eq!(cause(inside, event("load", 10, 50_000)), Value::Null);
}

#[test]
fn a_captures_sample_explains_each_gap_that_is_longer_than_two_periods() {
    let sample = event("$./train.py:9 batch", 400_000, 0)
        .with("began_ns_ago", Stat::Number(400_000_000))
        .with("ended_ns_ago", Stat::Number(5_000_000))
        .with("sampled_every_ns", Stat::Number(5_000_000));
    let kernels = [0, 8_000, 100_000, 200_000, 300_000].map(|at| kernel("a", at, 10));
    let report = report_of([gpu(0, kernels), Plane::new("/host:CPU").line("sampler", [sample])]);
    let lines = report["summary"]["gaps"].items().iter().map(|gap| &gap["host"]["line"]);
    assert_eq!(json!(Vec::from_iter(lines)), json!([9, 9, 9, null]));
}

#[test]
fn only_the_samples_of_a_thread_that_launches_work_explain_a_gap() {
    let of = |event: Event, thread: u64| event.with("sampled_thread", Stat::Number(thread));
    let sample = |line: u32, thread: u64, began: u64| {
        of(event(&format!("$./train.py:{line} work"), 100_000, 0), thread)
            .with("began_ns_ago", Stat::Number((100_000 - began) * 1000))
            .with("ended_ns_ago", Stat::Number(0))
            .with("sampled_every_ns", Stat::Number(5_000_000))
    };
    let named = |thread: u64| of(event("cyclelens_thread", 0, 0), thread);
    let last_wait = [
        event("cyclelens_barrier", 200_000, 9),
        event("PjitFunction(cyclelens_barrier)", 200_001, 5),
    ];
    let main = [named(1), event("PjitFunction(step)", 0, 5)].into_iter().chain(last_wait);
    let host = Plane::new("/host:CPU")
        .line("main", main)
        .line("worker", [named(2), event("PjitFunction(step)", 99_990, 5)])
        .line("loader", [named(3)])
        .line("sampler", [sample(1, 1, 20_000), sample(2, 2, 0), sample(3, 3, 30_000)]);
    let report = report_of([gpu(0, [kernel("a", 5, 10), kernel("a", 100_000, 10)]), host]);
    assert_eq!(report["summary"]["gaps"].only()["host"]["line"], 2);
}

#[test]
fn each_cause_of_idle_time_has_its_own_cure() {
    for (name, gap, cure) in [
        ("PjitFunction(step)", 100, "one `jax.jit`"),
        ("PjitFunction(step)", 900_000, "only if it waits"),
        ("$api.py:2551 block_until_ready", 100, "before waiting"),
        ("$api.py:2000 device_put", 100, "Keep arrays on the device"),
        ("$data.py:9 __next__", 100, "Prefetch"),
        ("tokenize", 100, "Move that work"),
    ] {
        let host = Plane::new("/host:CPU").line("main", [event(name, 10, gap)]);
        let report = report_of([gpu(0, [kernel("a", 0, 10), kernel("a", 10 + gap, 10)]), host]);
        assert_has(only(findings(&report))["message"].text(), cure);
    }
}

#[test]
fn a_recompile_stands_on_the_call_that_caused_it_and_counts_once() {
    let stack = [(4, "step"), (9, "train")];
    let program =
        Plane::program("jit_step", &[Op { name: "a", opcode: "fusion", stack: &stack, body: &[] }]);
    let host = [
        step(4, 0, 100),
        event("PjitFunction(step)", 1, 5),
        step(5, 100, 1000),
        event("PjitFunction(step)", 100, 805),
        event("PjitFunction(step)", 101, 803),
        event("backend_compile_and_load", 300, 600),
        event("PJRT_Client_Compile", 310, 580),
    ];
    let host = Plane::new("/host:CPU")
        .line("main", host)
        .line("runtime", [event("GpuCompiler::Compile", 320, 500)]);
    let earlier = event("a", 5, 95).with("hlo_module", Stat::Text("jit_step".to_owned()));
    let report = report_of([program, gpu(0, [earlier, kernel("a", 910, 100)]), host]);
    let expected = json!({ "name": "step", "time_us": 600.0, "tracing_us": 200.0, "file": "/proj/model.py", "line": 9, "step": 5, "recompile": true });
    assert_eq!(
        report["summary"]["compiles"],
        json!({ "count": 1, "time_us": 600.0, "each": [expected] })
    );
    // The idle time is the recompile's, and is not reported twice.
    let finding = only(findings(&report));
    assert_eq!((finding["code"].text(), &finding["line"]), ("recompile", &json!(9)));
    assert_has(finding["message"].text(), "`step` is compiled again in step 5, which takes 800 µs");
}

#[test]
fn a_programs_first_compiles_are_no_finding() {
    let names = ["broadcast_in_dim", "broadcast_in_dim", "<lambda>", "<lambda>", "step"];
    let compiles = (0..).zip(names).flat_map(|(at, name)| {
        let call = event(&format!("PjitFunction({name})"), 1000 * at, 990);
        [call, event("backend_compile", 1000 * at + 100, 880)]
    });
    let kernels = (1..=5).map(|at| kernel("a", 1000 * at - 10, 10));
    let kernels = kernels.chain([kernel("a", 5000, 1000)]);
    let report = report_of([gpu(0, kernels), Plane::new("/host:CPU").line("main", compiles)]);
    assert_eq!(report["summary"]["compiles"]["count"], 5);
    assert_eq!(findings(&report), [&Value::Null; 0]);
}

#[test]
fn steps_are_the_marked_ones_or_else_the_runs_that_diff_counts() {
    let runs = [(0, 100), (120, 300), (440, 110)];
    let device = || {
        gpu(
            0,
            runs.into_iter()
                .flat_map(|(at, time)| [kernel("a", at, 10), kernel("b", at + 10, time - 10)]),
        )
    };
    let steps = |host: &[(u64, u64)]| {
        let marks = (7..).zip(host).map(|(number, &(at, time))| step(number, at, time));
        let workspace = workspace_with([device(), Plane::new("/host:CPU").line("main", marks)]);
        let total = &workspace.run(&["diff", TRACE, TRACE, "--format", "json"]).json()["total"];
        assert_eq!((total["per"].text(), total["after_us"].number()), ("step", 170.0));
        let steps = &workspace.report(&[TRACE])["summary"]["steps"];
        json!(["count", "median_us", "slowest_us", "slowest_step", "program"].map(|it| &steps[it]))
    };
    assert_eq!(steps(&[]), json!([3, 110.0, 300.0, 1, "jit_step"]));
    assert_eq!(steps(&[(0, 120), (120, 320), (440, 130)]), json!([3, 130.0, 320.0, 8, null]));
    // This host launches its steps and does not wait for them.
    assert_eq!(steps(&[(0, 2), (2, 2), (4, 2)]), json!([3, 130.0, 320.0, 8, null]));
    assert_eq!(report_of([gpu(0, [kernel("a", 0, 10)])])["summary"]["steps"], Value::Null);
}

#[test]
fn a_collective_is_exposed_where_nothing_computes_beside_it() {
    let expected = json!({ "time_us": 100.0, "exposed_us": 30.0 });
    let ops = [
        ("all-gather-start.1", 0, 5),
        ("fusion", 5, 70),
        ("all-gather-done.1", 75, 25),
        ("add", 100, 50),
    ];
    let in_loop = [event("while.2", 0, 150)]
        .into_iter()
        .chain(ops.map(|(name, at, time)| event(name, at, time)));
    assert_eq!(report_of([tpu(0).line("XLA Ops", in_loop)])["summary"]["collectives"], expected);

    let listed = tpu(0)
        .line("XLA Ops", [event("fusion", 0, 70), event("add", 100, 50)])
        .line("Async XLA Ops", [event("all-reduce-start", 0, 100), event("copy-start", 90, 50)]);
    assert_eq!(report_of([listed])["summary"]["collectives"], expected);

    let streams = gpu(0, [kernel("fusion", 0, 90), event("MemcpyD2D", 90, 30)])
        .line("Stream #2", [event("ncclDevKernel_AllReduce_Sum_f32_RING_LL", 20, 100)]);
    let report = report_of([streams]);
    assert_eq!(report["summary"]["collectives"], expected);
    assert_eq!(only(findings(&report))["code"], "exposed-collective");

    let workspace = Workspace::new();
    let trace =
        ops.iter().fold(Trace::tpu(), |trace, &(name, _, time)| trace.op(name, 1, time as f64));
    workspace.write("t.json", trace.finish());
    assert_eq!(workspace.report(&["t.json"])["summary"]["collectives"], expected);
}

#[test]
fn the_slow_device_is_the_one_that_the_others_wait_for_on_any_host() {
    let report = |times: [u64; 4], flags: &[&str]| {
        let workspace = Workspace::new();
        let device = |index: usize| {
            let (time, end) = (times[index], times.iter().max().unwrap() + 20);
            let ops = [event("fusion", 0, time), event("all-reduce", time, end - time)];
            tpu(index % 2).line("XLA Ops", ops).finish()
        };
        workspace.write("run/host0.xplane.pb", [device(0), device(1)].concat());
        workspace.write("run/host1.xplane.pb", [device(2), device(3)].concat());
        workspace.report(&[&["run"], flags].concat())
    };
    let uneven = report([600, 600, 980, 600], &[]);
    assert_eq!(uneven["summary"]["collectives"]["exposed_us"], 305.0);
    let finding = only(findings(&uneven));
    assert_eq!((finding["code"].text(), finding["at_stake"].number()), ("slow-device", 0.38));
    assert_has(finding["message"].text(), "`host1/TPU:0` computes for 980 µs, against 600 µs");
    assert!(findings(&report([960, 970, 980, 950], &[])).is_empty());
    let alone = report([600, 600, 980, 600], &["--device", "host1/TPU:0"]);
    assert_eq!(alone["summary"]["collectives"]["exposed_us"], 20.0);
}

#[test]
fn peak_memory_is_the_fullest_devices_and_never_the_hosts() {
    let allocation = |allocator: &str, allocated: u64| {
        event("MemoryAllocation", 0, 0)
            .with("allocator_name", Stat::Text(allocator.to_owned()))
            .with("bytes_reserved", Stat::Number(10))
            .with("bytes_allocated", Stat::Number(allocated))
            .with("bytes_available", Stat::Number(990 - allocated))
    };
    let events =
        [("GPU_0_bfc", 90), ("GPU_1_bfc", 490), ("xla_gpu_host_bfc", 900), ("GPU_1_bfc", 5)];
    let host =
        Plane::new("/host:CPU").line("main", events.map(|(name, bytes)| allocation(name, bytes)));
    let workspace =
        workspace_with([gpu(0, [kernel("a", 0, 1)]), gpu(1, [kernel("a", 0, 1)]), host]);
    let peak = |arguments: &[&str]| workspace.report(arguments)["summary"]["peak_memory"].clone();
    assert_eq!(peak(&[TRACE]), json!({ "bytes": 500, "capacity_bytes": 1000 }));
    assert_eq!(peak(&[TRACE, "--device", "GPU:0"])["bytes"], 100);
    assert_lacks(workspace.run(&["report", TRACE]).stdout, "compiles");
}

#[test]
fn a_captures_last_wait_is_no_part_of_the_span() {
    let barrier =
        event("add", 9010, 5).with("hlo_module", Stat::Text("jit_cyclelens_barrier".to_owned()));
    let device = gpu(0, [kernel("a", 0, 100), event("MemcpyH2D", 9001, 1), barrier]);
    let host = [event("cyclelens_barrier", 9000, 20), event("backend_compile", 9003, 5)];
    let summary = &report_of([device, Plane::new("/host:CPU").line("main", host)])["summary"];
    assert_eq!([&summary["span_us"], &summary["compiles"]["time_us"]], [100.0, 0.0]);
}

fn event(name: &str, start: u64, time: u64) -> Event {
    Event::new(name, start * US, time * US)
}

fn kernel(op: &str, start: u64, time: u64) -> Event {
    event(op, start, time)
        .with("program_id", Stat::Number(1))
        .with("hlo_module", Stat::Text("jit_step".to_owned()))
        .with("hlo_op", Stat::Text(op.to_owned()))
}

fn step(number: u64, start: u64, time: u64) -> Event {
    event("train", start, time).with("step_num", Stat::Number(number))
}

fn gpu(index: usize, kernels: impl IntoIterator<Item = Event>) -> Plane {
    Plane::new(&format!("/device:GPU:{index}")).line("Stream #1", kernels)
}

fn tpu(index: usize) -> Plane {
    Plane::device(&format!("/device:TPU:{index}"), "TPU v6 Lite")
}

fn findings(report: &Value) -> Vec<&Value> {
    let all = report["overview"]["findings"].items().iter();
    all.filter(|finding| CODES.contains(&finding["code"].text())).collect()
}
