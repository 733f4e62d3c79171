//! A trace's ops, added up and judged by their FLOPs and bytes. The traces are assembled, and their
//! figures are made up.

use serde_json::{Value, json};

use crate::support::chrome::Trace;
use crate::support::xspace::{Event, Op, Plane, Stat, US};
use crate::support::{Json, Workspace, assert_has, assert_lacks, assert_near};

/// One launch on a TPU whose peaks are 100 TFLOP/s and 1,000 GB/s. In 100 µs, it can do 10 GFLOP
/// and move 100 MB.
#[derive(Clone, Copy)]
struct Launch<'a> {
    name: &'a str,
    /// What follows the `=` in its HLO.
    hlo: &'a str,
    category: &'a str,
    line: u32,
    time: u64,
    model_flops: u64,
    flops: u64,
    bytes: u64,
}

const MB: u64 = 1_000_000;
const GIGA: u64 = 1_000_000_000;

/// It reads 20 MB and writes 20 MB.
const ADD: Launch = Launch {
    name: "add_fusion.1",
    hlo: "f32[5000000]{0} fusion(f32[5000000]{0} %x), kind=kLoop, calls=%f",
    category: "loop fusion",
    line: 3,
    time: 100,
    model_flops: 5 * MB,
    flops: 5 * MB,
    bytes: 40 * MB,
};
const MATMUL: Launch = Launch {
    name: "fusion.2",
    hlo: "f32[5000000]{0} fusion(f32[5000000]{0} %x), kind=kOutput, calls=%f",
    category: "convolution fusion",
    line: 4,
    model_flops: 9 * GIGA,
    flops: 9 * GIGA,
    ..ADD
};
const PALLAS: Launch = Launch {
    name: "attention.3",
    hlo: "f32[5000000]{0} custom-call(f32[5000000]{0} %x), custom_call_target=\"tpu_custom_call\"",
    category: "custom-call",
    line: 5,
    time: 100,
    model_flops: 0,
    flops: 0,
    bytes: 0,
};

#[test]
fn an_op_near_a_peak_gets_its_verdict_and_no_finding() {
    let report = report_of(&[MATMUL, Launch { time: 50, ..ADD }]);
    let [matmul, add] = [MATMUL, ADD].map(|op| report["kernels"].with("name", op.name));
    assert_eq!((&matmul["flops"], &matmul["verdict"]["bound"]), (&json!(9e9), &json!("mxu")));
    assert_near(matmul["flops_per_second"].number(), 90e12, 1.0);
    assert_near(matmul["savable_us"].number(), 10.0, 1e-6);
    assert_eq!(add["hbm_bytes"], json!({ "read": 20 * MB, "written": 20 * MB }));
    assert_eq!(add["verdict"]["message"], "Bound by HBM bandwidth, at 80% of that limit.");
    assert_eq!(line(&report, 4)["verdict"]["bound"], "mxu");
    assert_near(line(&report, 3)["hbm_bytes_per_second"].number(), 800e9, 1.0);
    assert_eq!(report["overview"]["findings"], json!([]));
}

#[test]
fn a_kernel_that_may_multiply_narrow_types_is_not_held_against_the_peak_for_bfloat16() {
    for (chip, dtype, has_peak) in [
        ("TPU v6 Lite", "bf16", true),
        ("TPU v6 Lite", "s8", false),
        ("TPU v8i", "f8e4m3fn", false),
        // Without its code, nothing shows that it does not narrow its operands.
        ("TPU v8t", "bf16", false),
    ] {
        let hlo = PALLAS.hlo.replace("(f32", &format!("({dtype}"));
        for flops in [9 * GIGA, 50 * GIGA] {
            let launch = Launch { hlo: &hlo, model_flops: flops, flops, bytes: 30 * MB, ..PALLAS };
            let plane = Plane::device("/device:TPU:0", chip)
                .with("peak_teraflops_per_second", Stat::Number(100))
                .with("peak_hbm_bw_gigabytes_per_second", Stat::Number(1000));
            let report = read(plane.line("XLA Ops", [event(launch, 0)]).finish());
            let kernel = report["kernels"].only();
            assert_near(kernel["flops_per_second"].number(), flops as f64 * 1e4, 1.0);
            assert_eq!(kernel["of_peak"]["mxu"].is_number(), has_peak, "{chip} {dtype}");
            assert_eq!(kernel["verdict"].is_object(), has_peak && flops == 9 * GIGA);
        }
    }
}

#[test]
fn fixes_go_by_the_time_that_could_be_saved_and_not_by_the_time_taken() {
    let large = Launch { time: 1000, model_flops: 65 * GIGA, flops: 65 * GIGA, ..MATMUL };
    let report = report_of(&[large, Launch { time: 500, ..ADD }, Launch { time: 400, ..PALLAS }]);
    let fixes = report["summary"]["fixes"].items();
    let ranked = fixes.iter().map(|fix| (fix["name"].text(), fix["at_stake_us"].number().round()));
    assert_eq!(
        Vec::from_iter(ranked),
        [("add_fusion", 460.0), ("attention", 400.0), ("fusion", 350.0)]
    );
    let findings = report["overview"]["findings"].items();
    assert_eq!(Vec::from_iter(findings.iter().map(|it| it["line"].whole())), [3, 4, 5]);
    assert_near(findings[0]["at_stake"].number(), 460.0 / 1900.0, 1e-6);
    assert_has(findings[1]["message"].text(), "matmuls");
    assert_eq!(findings[2]["code"], "unknown-efficiency");
    assert_has(findings[2]["message"].text(), "`cyclelens estimate`");
    assert_lacks(findings[0]["message"].text(), "matmuls");
}

#[test]
fn of_a_kernel_that_is_partly_known_only_the_rest_is_at_stake() {
    let unstated = Launch { name: "fusion.3", model_flops: 0, flops: 0, bytes: 0, ..MATMUL };
    let report = report_of(&[MATMUL, unstated]);
    let fix = report["summary"]["fixes"].only();
    assert_near(fix["at_stake_us"].number(), 100.0, 1e-9);
    assert_has(fix["message"].text(), "the efficiency of 100 µs of that is not known");
}

#[test]
fn a_gpus_copies_have_only_the_time_at_stake_in_which_nothing_else_runs() {
    for (kernel_time, expected) in [(1000, None), (400, Some(500.0))] {
        let gpu = Plane::new("/device:GPU:0")
            .line("Stream #1", [Event::new("gemm", 0, kernel_time * US)])
            .line("Stream #2", [Event::new("MemcpyH2D", 0, 900 * US)]);
        let report = read(gpu.finish());
        let mut fixes = report["summary"]["fixes"].items().iter();
        let wait = fixes.find(|fix| fix["code"] == "transfer-wait");
        assert_eq!(wait.map(|fix| fix["at_stake_us"].number()), expected);
    }
}

#[test]
fn a_matmul_that_states_no_flops_is_unknown_and_not_free() {
    let report = report_of(&[Launch { model_flops: 0, flops: 0, ..MATMUL }]);
    let op = report["kernels"].only();
    assert_eq!([&op["flops"], &op["verdict"]], [&Value::Null; 2]);
}

#[test]
fn the_peak_is_that_of_the_operands_type() {
    let in_int8 = Launch { model_flops: 18 * GIGA, ..MATMUL };
    let report = report_of(&[in_int8]);
    assert_near(report["kernels"].only()["flops_per_second"].number(), 180e12, 1.0);
    assert_near(report["kernels"].only()["of_peak"]["mxu"].number(), 0.9, 1e-9);
}

#[test]
fn a_share_above_the_peak_is_kept_and_gives_no_verdict() {
    let report = report_of(&[Launch { time: 20, ..ADD }]);
    let op = report["kernels"].only();
    assert_near(op["of_peak"]["hbm"].number(), 2.0, 1e-9);
    assert_eq!([&op["verdict"], &op["savable_us"]], [&Value::Null; 2]);
    assert_eq!(report["overview"]["findings"], json!([]));
}

#[test]
fn only_bytes_in_hbm_count_against_its_peak() {
    let traffic = |hlo: &str, bytes: u64| {
        let op = report_of(&[Launch { hlo, bytes, ..ADD }])["kernels"].only().clone();
        (op["hbm_bytes"].clone(), op["verdict"]["bound"].clone())
    };
    let moved = |read: u64, written: u64| json!({ "read": read, "written": written });
    let into_vmem =
        "f32[1000]{0:T(1024)S(1)} fusion(s4[10000]{0:E(4)} %a, pred[8]{0} %b), kind=kLoop";
    assert_eq!(traffic(into_vmem, 9008), (moved(5008, 0), json!("latency")));
    let in_vmem = "f32[1000]{0:S(1)} fusion(f32[1000]{0:S(1)} %a, f32[8]{0} %b), kind=kLoop";
    assert_eq!(traffic(in_vmem, 8032), (moved(32, 0), Value::Null));
    let slice = "f32[1000]{0:S(1)} fusion(f32[64,1000]{1,0} %a), kind=kLoop";
    assert_eq!(traffic(slice, 8000).0, moved(4000, 0));
    let of_either =
        "f32[1000]{0} fusion(f32[9,1000]{1,0} %a, f32[9,1000]{1,0:S(1)} %b), kind=kLoop";
    assert_eq!(traffic(of_either, 12_000), (Value::Null, Value::Null));
}

#[test]
fn the_listed_memory_spaces_come_before_the_layouts() {
    // It reads 100 bytes from HBM, and writes 50 bytes to VMEM.
    const LISTED: &[u8] = b"\n\x06\x08\x01\x10\x01\x18\x64\n\x06\x08\x02\x10\x03\x18\x32";
    let event = event(ADD, 0).with("memory_access_breakdown", Stat::Bytes(LISTED));
    let report = read(tpu().line("XLA Ops", [event]).finish());
    assert_eq!(report["kernels"].only()["hbm_bytes"], json!({ "read": 100, "written": 0 }));
}

#[test]
fn a_pallas_call_has_rates_only_from_a_cost_estimate() {
    let one_pass = Launch { model_flops: GIGA, flops: GIGA, ..PALLAS };
    for op in [PALLAS, one_pass] {
        let report = report_of(&[op]);
        let op = report["kernels"].only();
        assert_eq!([&op["flops"], &op["hbm_bytes"], &op["verdict"]], [&Value::Null; 3]);
    }
    let report = report_of(&[Launch { bytes: 40 * MB, ..one_pass }]);
    assert_near(report["kernels"].only()["verdict"]["of_limit"].number(), 0.4, 1e-9);
    assert_has(report["kernels"].only()["facts"].to_string(), "`cost_estimate`");
}

#[test]
fn waits_loops_and_collectives_are_not_held_against_hbm() {
    let named = |name, hlo| Launch { name, hlo, category: name, ..ADD };
    let report = report_of(&[
        named("copy-done", "f32[5000000]{0} copy-done((f32[5000000]{0}, u32[]{:S(2)}) %start)"),
        named("while", "(f32[5000000]{0}) while((f32[5000000]{0}) %x), condition=%c, body=%b"),
        named("all-reduce", "f32[5000000]{0} all-reduce(f32[5000000]{0} %x), to_apply=%add"),
    ]);
    let op = |name: &str| report["kernels"].with("name", name);
    assert!(report["kernels"].items().iter().all(|op| op["verdict"].is_null()));
    for name in ["copy-done", "while"] {
        assert_eq!([&op(name)["flops"], &op(name)["hbm_bytes_per_second"]], [&Value::Null; 2]);
    }
    assert_near(op("all-reduce")["hbm_bytes_per_second"].number(), 400e9, 1.0);
    let fixes = &report["summary"]["fixes"];
    assert_eq!(fixes.with("name", "copy-done")["code"], "transfer-wait");
    assert_lacks(fixes.to_string(), "all-reduce");
}

#[test]
fn a_wait_for_the_hosts_memory_is_called_so() {
    let hlo = "f32[8]{0} copy-done((f32[8]{0}, f32[8]{0:S(5)}, u32[]{:S(2)}) %start)";
    let report = report_of(&[Launch { name: "copy-done", hlo, category: "copy-done", ..ADD }]);
    assert_has(report["summary"]["fixes"].only()["message"].text(), "the host's memory");
}

#[test]
fn of_many_small_kernels_the_first_is_still_named() {
    let trace =
        (1..=40).fold(Trace::tpu(), |it, n| it.op(&format!("fusion.{n}"), n, f64::from(100 + n)));
    assert_eq!(read(trace.finish())["summary"]["fixes"].only()["line"], 40);
}

#[test]
fn a_line_with_an_op_of_unknown_work_has_no_diluted_rate() {
    let report = report_of(&[MATMUL, Launch { line: MATMUL.line, ..PALLAS }]);
    assert_eq!(line(&report, 4)["flops_per_second"], Value::Null);
    let report = report_of(&[MATMUL, Launch { line: MATMUL.line, time: 50, ..ADD }]);
    assert_near(line(&report, 4)["verdict"]["of_limit"].number(), (90.0 + 40.0) / 150.0, 1e-9);
    assert_has(line(&report, 4)["verdict"]["message"].text(), "Bound mostly by the MXU");
}

#[test]
fn a_trace_json_has_rates_and_no_verdict() {
    let stats = json!({ "model_flops": "9000000000", "bytes_accessed": "40000000" });
    let report = read(Trace::tpu().op_with("fusion.1", 100.0, stats).finish());
    let group = report["summary"]["groups"].only();
    assert_near(group["flops_per_second"].number(), 90e12, 1.0);
    assert_near(group["hbm_bytes_per_second"].number(), 400e9, 1.0);
    assert_eq!(group["verdict"], Value::Null);
}

#[test]
fn ops_are_added_up_by_kernel_family_category_and_scope() {
    let report = read(layers());
    assert_eq!(line(&report, 3)["ops"], json!(["800 µs in 8 runs of `matmul_512_64`"]));
    let summary = &report["summary"];
    assert_eq!(
        sums(&summary["groups"]),
        [
            ("matmul_512_64", 8, 800),
            ("matmul_128_64", 8, 400),
            ("fusion", 8, 240),
            ("fusion", 1, 60)
        ]
    );
    assert_eq!(sums(&summary["families"])[0], ("matmul_*", 16, 1200));
    assert_eq!(sums(&summary["categories"]), [("custom-call", 16, 1200), ("loop fusion", 9, 300)]);
    assert_eq!(
        sums(&summary["scopes"]),
        [("layers_*/mlp", 16, 1040), ("layers_*/attention", 8, 400), ("loss", 1, 60)]
    );
}

#[test]
fn kernel_takes_the_name_of_any_row() {
    let workspace = Workspace::new();
    workspace.write("t.json", layers());
    let kept = |name| workspace.report(&["t.json", "--kernel", name])["summary"].clone();
    assert_eq!(sums(&kept("matmul_*")["categories"]), [("custom-call", 16, 1200)]);
    assert_eq!(kept("matmul"), kept("matmul_*"));
    assert_eq!(sums(&kept("matmul_128_64")["families"]), [("matmul_128_64", 8, 400)]);
    assert_lacks(kept("matmul_128_64")["fixes"].to_string(), "100%");
}

#[test]
fn a_sparsecores_ops_are_in_no_sum_with_the_others() {
    let side = Plane::device("/device:TPU:0 SparseCore 0", "TPU v6 Lite");
    let side = side.line("Sparse Core Ops", [Event::new("gather.1", 0, 70 * US)]);
    let report = read([plane(&[ADD]), side.finish()].concat());
    assert_eq!(sums(&report["summary"]["groups"]), [("add_fusion", 1, 100)]);
    assert_eq!(sums(&report["summary"]["beside"]), [("gather", 1, 70)]);
}

#[test]
fn a_saved_report_gives_the_same_sums_rates_and_findings() {
    let fusion = Op { name: "fusion", opcode: "fusion", stack: &[(4, "step")], body: &[] };
    let on_cpu = Event::new("fusion", 0, 90 * US)
        .with("program_id", Stat::Number(1))
        .with("hlo_op", Stat::Text("fusion".to_owned()));
    let cpu =
        [Plane::program("jit_step", &[fusion]), Plane::new("/host:CPU").line("main", [on_cpu])];
    for trace in [plane(&[MATMUL, ADD, PALLAS]), cpu.map(Plane::finish).concat()] {
        let report = read(trace);
        assert_ne!(report["summary"]["fixes"], json!([]));
        let again = read(report.to_string());
        assert_eq!(again["summary"], report["summary"]);
        assert_eq!(again["overview"]["findings"], report["overview"]["findings"]);
        assert_eq!(again["overview"]["lines"], report["overview"]["lines"]);
    }
}

/// Eight layers of two matmuls and an activation, and then a loss.
fn layers() -> String {
    let op = |trace: Trace, name: &str, line: u32, time: f64, scope: &str| {
        let category = if name.starts_with("fusion") { "loop fusion" } else { "custom-call" };
        let stats = json!({
            "source": format!("/proj/model.py:{line}"),
            "hlo_category": category,
            "tf_op": format!("jit(step)/jit(main)/{scope}:"),
        });
        trace.op_with(name, time, stats)
    };
    let layers = (0..8).fold(Trace::tpu(), |trace, n| {
        let attention = format!("Model/layers_{n}/attention/shard_map/matmul_128_64/pallas_call");
        let mlp = format!("transpose(jvp(Model))/layers_{n}/mlp");
        let trace = op(trace, &format!("matmul_128_64.{n}"), 2, 50.0, &attention);
        let kernel = format!("{mlp}/matmul_512_64/pallas_call");
        let trace = op(trace, &format!("matmul_512_64.{n}"), 3, 100.0, &kernel);
        let again = format!("jvp(Model)/layers_{n}/mlp/checkpoint/rematted_computation");
        op(trace, &format!("fusion.{n}"), 4, 30.0, &format!("{mlp}/{again}/jit(gelu)/tanh"))
    });
    op(layers, "fusion.8", 9, 60.0, "jit(loss)/jit(log_softmax)/exp").finish()
}

fn sums(groups: &Value) -> Vec<(&str, u64, u64)> {
    let time = |group: &Value| group["time_us"].number().round() as u64;
    groups.items().iter().map(|it| (it["name"].text(), it["launches"].whole(), time(it))).collect()
}

fn line(report: &Value, number: u32) -> &Value {
    report["overview"]["lines"].with("line", number)
}

fn report_of(launches: &[Launch]) -> Value {
    read(plane(launches))
}

fn read(trace: impl AsRef<[u8]>) -> Value {
    let workspace = Workspace::new();
    workspace.write("trace", trace);
    workspace.report(&["trace"])
}

fn tpu() -> Plane {
    Plane::device("/device:TPU:0", "TPU v6 Lite")
        .with("peak_teraflops_per_second", Stat::Number(100))
        .with("peak_hbm_bw_gigabytes_per_second", Stat::Number(1000))
}

fn plane(launches: &[Launch]) -> Vec<u8> {
    let (mut plane, mut events, mut start) = (tpu(), Vec::new(), 0);
    for &launch in launches {
        let source = Stat::Text(format!("/proj/model.py:{}", launch.line));
        plane = plane.describe(&text(launch), "source", source);
        events.push(event(launch, start));
        start += launch.time;
    }
    plane.line("XLA Ops", events).finish()
}

fn event(launch: Launch, start: u64) -> Event {
    Event::new(&text(launch), start * US, launch.time * US)
        .with("hlo_category", Stat::Text(launch.category.to_owned()))
        .with("model_flops", Stat::Number(launch.model_flops))
        .with("flops", Stat::Number(launch.flops))
        .with("bytes_accessed", Stat::Number(launch.bytes))
}

fn text(launch: Launch) -> String {
    format!("%{} = {}", launch.name, launch.hlo)
}
