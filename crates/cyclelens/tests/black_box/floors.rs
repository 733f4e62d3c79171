//! The TPUs that have only a floor. An op graph names no chip, so these tests relabel real ones.

use serde_json::{Value, json};

use crate::support::pallas_trace::PallasTrace;
use crate::support::{
    Client, Json, Workspace, assert_has, assert_lacks, assert_near, line_of, read_json,
};

/// Has the prediction `name`, as if it were for `target`, after any `earlier` captures.
fn relabelled(earlier: &[&str], name: &str, target: &str, edit: impl Fn(&mut Value)) -> Workspace {
    let workspace = Workspace::with_captures(&[earlier, &[&format!("predicted/{name}")]].concat());
    let path = format!(".cyclelens/captures/{}-{name}/manifest.json", earlier.len());
    let mut manifest = read_json(&workspace.path(&path));
    manifest["target"] = json!(target);
    edit(&mut manifest["kernels"][0]);
    workspace.write(&path, manifest.to_string());
    workspace
}

/// The bytes that `fast-v6e` reads and writes.
const MOVED: f64 = 2.0 * 512.0 * 256.0 * 4.0;

#[test]
fn a_floor_is_the_work_at_the_published_peaks_and_has_no_cycles() {
    for (target, gigabytes) in [("tpu8i", 4300.0), ("tpu8t", 6400.0)] {
        let workspace = relabelled(&[], "fast-v6e", target, |_| {});
        let report = workspace.report(&[]);
        let kernel = report["kernels"].only();
        assert_near(kernel["time_us"].number(), MOVED / gigabytes / 1e3, 1e-9);
        assert_near(kernel["roofline"]["time_us"].number(), MOVED / gigabytes / 1e3, 1e-9);
        assert_eq!([&kernel["certainty"], &kernel["roofline"]["bound"]], ["lower-bound", "hbm"]);
        assert_eq!([&kernel["cycles"], &kernel["range_us"], &kernel["verdict"]], [&Value::Null; 3]);
        assert_has(kernel["validation"].text(), format!("Never validated on {target}"));
        assert_lacks(kernel.to_string(), "v6e");

        workspace.write("saved.json", report.to_string());
        assert_eq!(workspace.report(&["saved.json"])["kernels"], report["kernels"]);
        workspace.try_run(&["check", "@0", "--max-time", "1s"]).with_status(1);
    }
}

#[test]
fn its_matmuls_are_those_that_the_driver_counted() {
    let workspace = relabelled(&[], "attention-v6e", "tpu8i", |_| {});
    let counted =
        read_json(&workspace.path(".cyclelens/captures/0-attention-v6e/kernels/0/counted.json"));
    let flops: f64 =
        counted["matmuls"].as_array().unwrap().iter().map(|it| it["flops"].number()).sum();
    let report = workspace.report(&[]);
    let kernel = report["kernels"].only();
    assert_eq!((kernel["flops"].number(), kernel["roofline"]["bound"].text()), (flops, "mxu"));
    assert_near(kernel["time_us"].number(), flops / 550.5e6, 1e-9);
    let lines = kernel["lines"].as_array().unwrap().iter().filter(|it| it["share"].number() > 0.0);
    assert_eq!(lines.filter(|it| it["source"].text().contains("dot")).count(), 2);
}

#[test]
fn an_operand_that_xla_may_keep_in_vmem_is_left_out() {
    let share_output = |kernel: &mut Value| kernel["call"]["shared_with_xla"] = json!([1]);
    let report = relabelled(&[], "fast-v6e", "tpu8t", share_output).report(&[]);
    let kernel = report["kernels"].only();
    assert_eq!(kernel["hbm_bytes"]["written"], 0);
    assert_has(kernel["assumptions"].to_string(), "`o_ref` in VMEM, so the floor leaves out");
}

#[test]
fn a_floor_is_not_compared_with_a_prediction() {
    let workspace = relabelled(&["predicted/fast-v6e"], "fast-v6e", "tpu8i", |_| {});
    let text = workspace.run(&["diff", "@1", "@0"]).stdout;
    assert_has(&text, "not comparable, since one is only a floor");
    assert_lacks(&text, "▼");
}

#[test]
fn the_editor_shows_a_floor() {
    let workspace = relabelled(&[], "fast-v6e", "tpu8i", |_| {});
    let (path, mut client) = (workspace.path("k.py"), Client::start(&workspace));
    client.open_annotated(&path);
    let definition = line_of(&path, "def kernel");
    assert_eq!(client.hint(&path, definition), "≥244 ns · tpu8i floor");
    let hover = client.hover(&path, definition);
    assert_has(&hover, "Never validated on tpu8i");
    assert_has(&hover, "so it has no verdict.\n\n- Only this chip");
    assert_has(&hover, "written at least once");
    assert_lacks(&hover, "cycles");
}

#[test]
fn a_grid_step_of_a_floor_is_a_time() {
    let workspace = relabelled(&[], "attention-v6e", "tpu8i", |_| {});
    let kernel = workspace.report(&[])["kernels"].only().clone();
    let grid = kernel["loops"].with("kind", "grid");
    let steps = grid["iterations"].number();
    let each = format!("≥{:.0} ns", kernel["time_us"].number() * 1e3 / steps);
    let text = workspace.run(&["report", "--full"]).stdout;
    assert_has(&text, format!("{steps} grid steps of {each}"));
    assert_lacks(&text, "cycles");

    let settings = json!({ "hints": { "unit": "per-iteration" } });
    let mut client = Client::start_with(&workspace, "utf-16", settings);
    let path = workspace.path(grid["file"].text());
    client.open_annotated(&path);
    assert_eq!(client.hint(&path, grid["line"].whole()), each + "/it");
    assert!(client.hints(&path).values().all(|hint| !hint.contains("cy")));
}

#[test]
fn floors_are_compared_only_if_neither_leaves_out_work() {
    let save = |target, shared: Value| {
        let edit = |kernel: &mut Value| kernel["call"]["shared_with_xla"] = shared.clone();
        relabelled(&[], "fast-v6e", target, edit).report(&[]).to_string()
    };
    let workspace = Workspace::with_captures(&["predicted/fast-v6e"]);
    workspace.write("8i.json", save("tpu8i", json!([])));
    workspace.write("8t.json", save("tpu8t", json!([])));
    workspace.write("part.json", save("tpu8t", json!([1])));
    assert_has(workspace.run(&["diff", "8i.json", "8t.json"]).stdout, "▼33%");
    for [before, after] in [["8i.json", "part.json"], ["part.json", "8i.json"]] {
        let text = workspace.run(&["diff", before, after]).stdout;
        assert_has(&text, "not comparable, since a floor leaves out");
        assert!(!text.contains(['▲', '▼']), "{text}");
    }
}

#[test]
fn the_editor_offers_neither_cycles_nor_programs_for_such_a_chip() {
    let workspace = relabelled(&[], "fast-v6e", "tpu8i", |_| {});
    let (path, mut client) = (workspace.path("k.py"), Client::start(&workspace));
    client.open_annotated(&path);
    let titles = client.titles(&path, line_of(&path, "def kernel"), "Estimate").join("\n");
    assert_has(&titles, "Estimate a floor (tpu8i");
    assert_lacks(&titles, "whole programs");
}

#[test]
fn a_trace_of_such_a_chip_keeps_its_time_and_takes_no_lines_from_a_floor() {
    let workspace = relabelled(&[], "fast-v6e", "tpu8i", |_| {});
    let kernel = PallasTrace { kind: "TPU v8i", ..PallasTrace::of_fast() }.report(&workspace);
    assert_eq!([&kernel["target"], &kernel["detail"]], ["tpu8i", "op"]);
    assert_eq!((kernel["time_us"].number(), &kernel["cycles"]), (3.0, &Value::Null));
    assert_has(kernel["method"].text(), "only a lower bound");
}

#[test]
fn libtpu_is_never_asked_for_such_a_chip() {
    let workspace = Workspace::with_captures(&["fast-v6e"]);
    for flags in [&["--engine", "compile"][..], &["--programs"]] {
        let command = ["estimate", "k.py", "--target", "tpu8t", "--python", "/bin/false"];
        assert_has(
            workspace.refuse(&[&command, flags].concat()),
            "libtpu does not compile for tpu8t",
        );
    }
}
