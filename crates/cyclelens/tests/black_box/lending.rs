//! When an estimate lends its lines to a trace. The traces are assembled from recorded HLO.

use serde_json::{Value, json};

use crate::support::xspace::{Event, Plane, Stat, US, header};
use crate::support::{Json, Workspace, assert_has, fixture, read, read_json};

const MANIFEST: &str = ".cyclelens/captures/0-steered-v4/manifest.json";
const ROWS: &str = "f32[32,128]{1,0:T(8,128)}";

/// Returns the `backend_config` of a recorded kernel.
fn configuration(capture: &str, kernel: usize) -> String {
    let hlo = read(&fixture(&format!("captures/{capture}/kernels/{kernel}/hlo.txt")));
    hlo.split_once("backend_config=").unwrap().1.lines().next().unwrap().to_owned()
}

fn field(number: u64, content: impl AsRef<[u8]>) -> Vec<u8> {
    [&header(number, content.as_ref().len() as u64), content.as_ref()].concat()
}

/// Reports on a trace of the launch of `prefetched`, whose second input has the type `input`.
fn traced(workspace: &Workspace, input: &str, configuration: Option<String>) -> Value {
    let call = format!(
        "%step.1 = {ROWS} custom-call(s32[4]{{0}} %rows, {input} %x), \
         custom_call_target=\"tpu_custom_call\""
    );
    let launch = &read_json(&workspace.path(MANIFEST))["kernels"][0]["launch"][0];
    let source = format!("{}:{}", workspace.path(launch["file"].text()).display(), launch["line"]);
    let mut trace = Plane::device("/device:TPU:0", "TPU v4")
        .describe(&call, "source", Stat::Text(source))
        .line("XLA Ops", [Event::new(&call, 0, 9 * US)])
        .finish();
    if let Some(configuration) = configuration {
        let op = [field(1, "step.1"), field(2, "custom-call"), field(43, configuration)].concat();
        let program = Stat::Bytes(field(1, field(3, field(2, op))).leak());
        let programs = Plane::new("/host:metadata").describe("jit_step(0)", "Hlo Proto", program);
        trace.extend(programs.finish());
    }
    workspace.write("t.xplane.pb", trace);
    workspace.report(&["t.xplane.pb"])["kernels"].only().clone()
}

#[track_caller]
fn assert_refused(kernel: &Value, reason: &str) {
    assert_eq!(kernel["detail"], "op");
    assert_has(kernel["method"].text(), reason);
}

#[test]
fn an_estimate_is_lent_only_if_grid_blocks_and_types_agree() {
    let workspace = Workspace::with_captures(&["steered-v4", "steered-v4"]);
    let own = || Some(configuration("steered-v4", 0));
    let lent = traced(&workspace, ROWS, own());
    assert_has(lent["method"].text(), "scaled to that time");

    let counts = workspace.run(&["report", "t.xplane.pb", "--format", "cycle-counts"]);
    workspace.write("c.json", counts.stdout);
    assert_eq!(workspace.report(&["c.json"])["kernels"].only()["id"], lent["id"]);

    assert_refused(&traced(&workspace, "f8e4m3fn[32,128]", own()), "other shapes or types");
    assert_refused(&traced(&workspace, "f32[32,128]{1,0:S(1)}", own()), "in VMEM");
    assert_refused(&traced(&workspace, ROWS, Some(configuration("fast-v6e", 0))), "another grid");
    assert_refused(&traced(&workspace, ROWS, None), "does not say which grid and blocks ran");
}

#[test]
fn types_are_compared_as_hlo_spells_them() {
    let workspace = Workspace::with_captures(&["steered-v4"]);
    let mut manifest = read_json(&workspace.path(MANIFEST));
    for (dtype, in_hlo) in [("bool", "pred"), ("int4", "s4"), ("float8_e5m2", "f8e5m2")] {
        manifest["kernels"][0]["operands"][1]["dtype"] = json!(dtype);
        workspace.write(MANIFEST, manifest.to_string());
        let own = Some(configuration("steered-v4", 0));
        assert_eq!(traced(&workspace, &format!("{in_hlo}[32,128]"), own)["detail"], "lines");
    }
}

#[test]
fn none_is_lent_if_differing_estimates_fit() {
    let workspace = Workspace::with_captures(&["steered-v4", "steered-v4"]);
    let mut manifest = read_json(&workspace.path(MANIFEST));
    manifest["kernels"][0]["key"] = json!("another");
    workspace.write(MANIFEST, manifest.to_string());
    let kernel = traced(&workspace, ROWS, Some(configuration("steered-v4", 0)));
    assert_refused(&kernel, "several differing estimates fit");
}

#[test]
fn a_trace_takes_no_lines_from_a_prediction() {
    let workspace = Workspace::with_captures(&["predicted/steered-v4"]);
    let kernel = traced(&workspace, ROWS, Some(configuration("steered-v4", 0)));
    assert_refused(&kernel, "it is a prediction");
}
