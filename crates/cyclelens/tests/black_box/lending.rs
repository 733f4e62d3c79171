//! When an estimate lends its lines to a trace. The traces are assembled from recorded HLO.

use serde_json::{Value, json};

use crate::support::pallas_trace::{PallasTrace, ROWS};
use crate::support::xspace::TRACE;
use crate::support::{Json, Workspace, assert_has, assert_lacks, assert_near, read, read_json};

const MANIFEST: &str = ".cyclelens/captures/0-steered-v4/manifest.json";

/// Reports on a trace of the launch of `prefetched`, with the kernel of the recorded capture `code`.
fn traced(workspace: &Workspace, input: &str, code: Option<&'static str>) -> Value {
    PallasTrace { code, ..PallasTrace::of_prefetched(input) }.report(workspace)
}

#[track_caller]
fn assert_refused(kernel: &Value, reason: &str) {
    assert_eq!(kernel["detail"], "op");
    assert_has(kernel["method"].text(), reason);
}

#[test]
fn an_estimate_is_lent_only_if_grid_blocks_and_types_agree() {
    let workspace = Workspace::with_captures(&["steered-v4", "steered-v4"]);
    let own = Some("steered-v4");
    let lent = traced(&workspace, ROWS, own);
    assert_has(lent["method"].text(), "scaled to that time");

    let counts = workspace.run(&["report", "t.xplane.pb", "--format", "cycle-counts"]);
    workspace.write("c.json", counts.stdout);
    assert_eq!(workspace.report(&["c.json"])["kernels"].only()["id"], lent["id"]);

    assert_refused(&traced(&workspace, "f8e4m3fn[32,128]", own), "other shapes or types");
    assert_refused(&traced(&workspace, "f32[32,128]{1,0:S(1)}", own), "in VMEM");
    assert_refused(&traced(&workspace, ROWS, Some("fast-v6e")), "another grid");
    assert_refused(&traced(&workspace, ROWS, None), "does not say which grid and blocks ran");
}

#[test]
fn types_are_compared_as_hlo_spells_them() {
    let workspace = Workspace::with_captures(&["steered-v4"]);
    let mut manifest = read_json(&workspace.path(MANIFEST));
    for (dtype, in_hlo) in [("bool", "pred"), ("int4", "s4"), ("float8_e5m2", "f8e5m2")] {
        manifest["kernels"][0]["operands"][1]["dtype"] = json!(dtype);
        workspace.write(MANIFEST, manifest.to_string());
        let own = Some("steered-v4");
        assert_eq!(traced(&workspace, &format!("{in_hlo}[32,128]"), own)["detail"], "lines");
    }
}

#[test]
fn none_is_lent_if_differing_estimates_fit() {
    let workspace = Workspace::with_captures(&["steered-v4", "steered-v4"]);
    let mut manifest = read_json(&workspace.path(MANIFEST));
    manifest["kernels"][0]["key"] = json!("another");
    workspace.write(MANIFEST, manifest.to_string());
    let kernel = traced(&workspace, ROWS, Some("steered-v4"));
    assert_refused(&kernel, "several differing estimates fit");
}

#[test]
fn a_prediction_is_lent_as_strictly_as_a_compile() {
    let workspace = Workspace::with_captures(&["predicted/steered-v4"]);
    let own = Some("steered-v4");
    assert_has(traced(&workspace, ROWS, own)["method"].text(), "those of a prediction for v4 (~");

    assert_refused(&traced(&workspace, "f32[64,128]", own), "other shapes or types");
    assert_refused(&traced(&workspace, ROWS, Some("fast-v6e")), "another grid");
    assert_refused(&traced(&workspace, ROWS, None), "does not say which grid and blocks ran");
    let on_v5e = PallasTrace { kind: "TPU v5 Lite", ..PallasTrace::of_prefetched(ROWS) };
    assert_refused(&on_v5e.report(&workspace), "it is for v4, and the trace is from v5e");

    let listing = workspace.path(".cyclelens/captures/0-steered-v4/kernels/0/mlir.txt");
    let text = read(&listing);
    for (old, new, reason) in [
        ("math.tanh", "math.exp", "not the code that ran"),
        ("i64: 8, 128", "i64: 16, 128", "other blocks"),
    ] {
        std::fs::write(&listing, text.replace(old, new)).unwrap();
        assert_refused(&traced(&workspace, ROWS, own), reason);
    }
}

#[test]
fn predicted_lines_keep_their_marks_and_claim_no_code() {
    let workspace = Workspace::with_captures(&["predicted/fast-v6e"]);
    let kernel = PallasTrace::of_fast().report(&workspace);
    assert_eq!([&kernel["basis"], &kernel["certainty"]], ["measured"; 2]);
    assert_eq!([&kernel["estimated_lines"], &kernel["predicted_lines"]], [true; 2]);
    assert_near(kernel["time_us"].number(), 3.0, 1e-9);
    let line = &kernel["lines"][0];
    assert_eq!([&kernel["spills"], &kernel["range_us"], &line["instructions"]], [&Value::Null; 3]);
    assert_lacks(kernel["assumptions"].to_string(), "does not show that it compiles");

    workspace.write("saved.json", workspace.run(&["report", TRACE, "--format", "json"]).stdout);
    for profile in [TRACE, "saved.json"] {
        let text = workspace.run(&["report", profile, "--full"]).stdout;
        assert_has(&text, "measured on v6e · lines predicted");
        assert_has(&text, "\n5,250 cycles · 3.00 µs\n");
        let body = text.lines().find(|line| line.ends_with("# body")).unwrap();
        assert!(body.trim_start().starts_with('~'), "{body}");
    }
    workspace.refuse(&["report", TRACE, "--format", "cycle-counts"]);
}

#[test]
fn a_prediction_takes_the_traces_operands_in_vmem() {
    let workspace = Workspace::with_captures(&["predicted/steered-v4"]);
    let [in_hbm, in_vmem] =
        [ROWS, "f32[32,128]{1,0:S(1)}"].map(|input| traced(&workspace, input, Some("steered-v4")));
    let read = |kernel: &Value| kernel["hbm_bytes"]["read"].whole();
    assert_eq!(read(&in_hbm) - read(&in_vmem), 2 * 8 * 128 * 4);
    assert_has(in_vmem["facts"].to_string(), "keeps `x_ref` in VMEM");
}

#[test]
fn lines_are_not_stretched_far_or_beyond_a_peak() {
    for capture in ["fast-v6e", "predicted/fast-v6e"] {
        let workspace = Workspace::with_captures(&[capture]);
        let estimated = workspace.report(&[])["kernels"].only()["time_us"].number();
        let at = |factor: f64| {
            let picoseconds = (estimated * factor * 1e6) as u64;
            PallasTrace { picoseconds, ..PallasTrace::of_fast() }.report(&workspace)
        };
        assert_eq!([&at(0.6)["detail"], &at(1.9)["detail"]], ["lines"; 2]);
        for factor in [0.4, 2.1] {
            assert_refused(&at(factor), "too far from the measured one");
            assert_eq!(at(factor)["verdict"], Value::Null);
        }
    }
}

#[test]
fn a_compile_is_preferred_to_a_newer_prediction() {
    let workspace = Workspace::with_captures(&["fast-v6e", "predicted/fast-v6e"]);
    assert_has(PallasTrace::of_fast().report(&workspace)["method"].text(), "those of an estimate");
}

#[test]
fn a_trace_that_names_no_chip_takes_lines_and_no_clock() {
    for capture in ["fast-v6e", "predicted/fast-v6e"] {
        let workspace = Workspace::with_captures(&[capture]);
        let kernel = PallasTrace { kind: "", ..PallasTrace::of_fast() }.report(&workspace);
        assert_eq!([&kernel["detail"], &kernel["target"]], ["lines", "TPU"]);
        assert_near(kernel["time_us"].number(), 3.0, 1e-9);
        assert_eq!(
            [&kernel["cycles"], &kernel["verdict"], &kernel["utilization"]["valu"]],
            [&Value::Null; 3]
        );
        assert_has(kernel["method"].text(), "does not say which chip ran it");
    }
}
