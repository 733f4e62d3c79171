//! How the kernels of a PyTorch trace become calls, with their scopes and their work.

use serde_json::{Value, json};

use super::assembled::{Trace, event};
use crate::support::{Json, Workspace, assert_has, assert_near};

const GEMM: &str = "void cutlass::Kernel2<my_gemm>(my_gemm::Params)";
const REDUCE: &str = "void cublasLt::splitKreduce_kernel<32, float>(float*)";
const MEMSET: &str = "Memset (Device)";

fn inputs(sizes: Value, kind: &str) -> Value {
    json!({ "Input type": vec![kind; sizes.items().len()], "Input Dims": sizes })
}

/// Each of 12 layers has one matmul of 400 µs, in three kernels.
fn layers(kind: &str) -> Trace {
    let mut trace = Trace::new();
    for layer in 0..12 {
        let at = 1000 * layer;
        trace.host("user_annotation", &format!("stage {layer}"), [at, at + 99]);
        trace.host("python_function", &format!("nn.Module: Linear_{layer}"), [at + 1, at + 90]);
        trace.op("aten::mm", [at + 2, at + 80], inputs(json!([[4096, 8192], [8192, 2048]]), kind));
        trace.run(MEMSET, at + 3, [at + 100, at + 110]);
        trace.run(GEMM, at + 5, [at + 110, at + 450]);
        trace.run(REDUCE, at + 7, [at + 450, at + 500]);
    }
    trace
}

#[test]
fn an_op_of_several_kernels_is_one_call_with_a_verdict() {
    let report = layers("c10::BFloat16").report();
    let (call, group) = (report["kernels"].only(), report["summary"]["groups"].only());
    assert_eq!((call["launches"].whole(), call["time_us"].number()), (12, 400.0));
    assert_eq!((group["name"].text(), group["category"].text()), ("my_gemm", "matmul"));
    assert_eq!(call["traced"]["scope"], "stage */Linear/aten::mm");
    assert_eq!(call["scopes"].with("name", REDUCE)["time_us"], 50.0);
    let flops = 2.0 * 4096.0 * 8192.0 * 2048.0;
    assert_eq!(call["flops"], flops);
    assert_eq!(call["hbm_bytes"], json!({ "read": 96 << 20, "written": 16 << 20 }));
    assert_near(call["verdict"]["of_limit"].number(), flops / 989.4e6 / 400.0, 1e-9);
}

#[test]
fn a_call_goes_by_each_of_its_names() {
    let workspace = Workspace::new();
    layers("c10::Half").run("other", 20_000, [20_001, 20_002]).write(&workspace, "t.json");
    for name in [GEMM, "my_gemm", "aten::mm", REDUCE, "splitKreduce_kernel"] {
        assert_eq!(workspace.report(&["t.json", "--kernel", name])["kernels"].only()["name"], GEMM);
    }
}

#[test]
fn there_is_no_verdict_against_a_peak_that_may_be_another() {
    let call = |trace: &Trace| trace.report()["kernels"].only().clone();
    assert_eq!(call(&layers("float"))["verdict"], Value::Null);
    for (field, value) in [("name", json!("NVIDIA H100 PCIe")), ("numSms", json!(60))] {
        let mut trace = layers("c10::Half");
        trace.whole["deviceProperties"][0][field] = value;
        let call = call(&trace);
        assert!(call["verdict"].is_null() && call["flops"].is_number());
    }
}

#[test]
fn the_users_kernels_and_those_of_a_graph_stay_apart() {
    let mut trace = Trace::new();
    trace.op("mine::both", [0, 10], json!({})).run("first", 1, [20, 30]).run("second", 3, [30, 40]);
    trace.op("mine::replay", [50, 60], json!({})).run(GEMM, 51, [70, 80]);
    trace.push(event("kernel", REDUCE, 80, 10, json!({ "correlation": 3, "device": 0 })));
    assert_eq!(trace.report()["kernels"].items().len(), 4);
}

#[test]
fn work_follows_from_the_shapes() {
    let work = |op: &str, args: Value| {
        let report = Trace::new().op(op, [0, 9], args).run("k", 1, [10, 20]).report();
        let (call, bytes) = (report["kernels"].only(), &report["kernels"][0]["hbm_bytes"]);
        (call["flops"].as_f64(), bytes["read"].as_u64(), bytes["written"].as_u64())
    };
    let mut broadcast = inputs(json!([[10, 20], [10, 20]]), "float");
    broadcast["Input Strides"] = json!([[20, 1], [0, 1]]);
    assert_eq!(work("aten::mul", broadcast), (None, Some(880), Some(800)));
    let outer = inputs(json!([[10, 1], [20]]), "c10::Half");
    assert_eq!(work("aten::add", outer), (None, Some(60), Some(400)));
    let attention = |causal: &str, window: &str| {
        let mut args = inputs(json!([[2, 8, 3, 16], [2, 8, 3, 16], [2, 8, 3, 16]]), "c10::Half");
        args["Concrete Inputs"] =
            json!(["", "", "", "", "", "8", "8", "0.", causal, "", "", window]);
        work("aten::_flash_attention_forward", args).0
    };
    assert_eq!(attention("False", ""), Some(f64::from(4 * 2 * 3 * 16 * 64)));
    assert_eq!(attention("True", "-1"), Some(f64::from(4 * 2 * 3 * 16 * 36)));
    assert_eq!(attention("True", "4"), None);
    let mut convolution = inputs(json!([[1, 3, 224, 224], [64, 3, 7, 7]]), "c10::Half");
    convolution["Concrete Inputs"] = json!(["", "", "[3, 3]", "[2, 2]", "[1, 1]", "1"]);
    let flops = f64::from(2 * 64 * 112 * 112 * 3 * 49);
    assert_eq!(work("aten::cudnn_convolution", convolution).0, Some(flops));
    let huge = inputs(json!([[u64::MAX, 9], [9, 9]]), "float");
    assert_eq!(work("aten::mm", huge), (None, None, None));
}

#[test]
fn only_a_copy_within_the_gpu_is_held_against_its_memory() {
    let mut trace = Trace::new();
    trace.run("Memcpy DtoD (Device -> Device)", 1, [10, 11]).run(
        "Memcpy HtoD (Pinned -> Device)",
        3,
        [20, 60],
    );
    trace.op("triton_poi_fused_0", [5, 9], json!({ "kernel_num_gb": 0.03 }));
    let report = trace.run("triton_poi_fused_0", 6, [60, 70]).report();
    let verdict = |name| &report["kernels"].with("name", name)["verdict"];
    assert_near(verdict("Memcpy DtoD (Device -> Device)")["of_limit"].number(), 2.0 / 3.352, 1e-9);
    assert_eq!(*verdict("Memcpy HtoD (Pinned -> Device)"), Value::Null);
    assert_eq!(verdict("triton_poi_fused_0")["bound"], "hbm");
}

#[test]
fn a_backward_kernel_stands_where_its_forward_op_does() {
    let flow = |end, time| json!({ "ph": end, "cat": "fwdbwd", "id": 1, "pid": 1, "ts": time });
    let mut trace = Trace::new();
    trace.host("python_function", "nn.Module: Mlp_0", [0, 50]);
    trace.host("python_function", "model.py(3): forward", [1, 40]);
    trace.op("aten::mm", [5, 20], json!({})).push(flow("s", 5)).run("ahead", 6, [30, 40]);
    trace.thread = 2;
    trace.op("MmBackward0", [60, 90], json!({})).push(flow("f", 60));
    let report = trace.op("aten::mm", [61, 80], json!({})).run("back", 62, [70, 90]).report();
    let back = report["kernels"].with("name", "back");
    assert_eq!(back["traced"]["scope"], "backward/Mlp/aten::mm");
    assert_eq!(back["launch"].only()["line"], 3);
}

#[test]
fn a_baseline_that_lists_each_kernel_of_a_call_still_judges_it() {
    let (workspace, mut apart) = (Workspace::new(), layers("c10::Half"));
    apart.write(&workspace, "now.json");
    apart.whole["traceEvents"].as_array_mut().unwrap().retain(|it| it["cat"] != "cpu_op");
    let mut saved = apart.report();
    for kernel in saved["kernels"].as_array_mut().unwrap() {
        kernel.as_object_mut().unwrap().remove("traced");
    }
    workspace.write("saved.json", saved.to_string());
    workspace.run(&["check", "now.json", "--baseline", "saved.json"]);
    let slower = layers("c10::Half").whole.to_string().replace("\"dur\":50,", "\"dur\":60,");
    workspace.write("now.json", slower);
    let checked =
        workspace.try_run(&["check", "now.json", "--baseline", "saved.json", "--format", "json"]);
    assert_has(checked.json()["failures"].only()["message"].text(), "splitKreduce_kernel");
}

#[test]
fn a_budget_is_for_the_kernel_or_the_operator_that_it_names() {
    let workspace = Workspace::new();
    layers("c10::Half").write(&workspace, "t.json");
    for (name, time) in [(REDUCE, 50), ("my_gemm", 340), ("aten::mm", 400)] {
        let budget = |time| format!("[[budgets]]\nkernel = '{name}'\nmaxTime = '{time}us'\n");
        workspace.write("cyclelens.toml", budget(time + 1));
        workspace.run(&["check", "t.json"]);
        workspace.write("cyclelens.toml", budget(time - 1));
        let checked = workspace.try_run(&["check", "t.json", "--format", "json"]);
        assert_has(checked.json()["failures"].only()["message"].text(), format!("is {time}"));
    }
}
