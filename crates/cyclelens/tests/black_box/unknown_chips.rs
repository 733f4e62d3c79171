//! A dump or a trace of a chip that has no model is never timed as another chip's.
//!
//! The dumps are real ones, edited to stand for other chips. The traces are assembled.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::pallas_trace::{PallasTrace, field};
use crate::support::xspace::{Event, Plane, Stat, US, report_of};
use crate::support::{Json, Workspace, assert_has, fixture, read, read_json};

const PROTO: &str = "llo_module.pb";
const TABLE: &str = "utilization.txt";

/// Has a recorded kernel's files as someone else's dump, in `dump`.
fn with_dump(kernel: &str) -> Workspace {
    let workspace = Workspace::new();
    workspace.copy(&fixture(&format!("captures/{kernel}")), "dump");
    workspace
}

fn file(workspace: &Workspace, ending: &str) -> PathBuf {
    let mut files = workspace.path("dump").read_dir().unwrap().map(|it| it.unwrap().path());
    files.find(|path| path.to_string_lossy().ends_with(ending)).unwrap()
}

#[track_caller]
fn assert_untimed(workspace: &Workspace, reason: &str) {
    let report = workspace.report(&["dump"]);
    let kernel = report["kernels"].only();
    assert_eq!([&kernel["target"], &kernel["time_us"], &kernel["verdict"]], [&Value::Null; 3]);
    assert_eq!(kernel["certainty"], "lower-bound");
    assert_has(kernel["assumptions"].to_string(), reason);
}

#[test]
fn a_dump_that_names_an_unknown_chip_is_only_counted() {
    // A later field of a message replaces an earlier one.
    for topology in [vec![8, 9], field(2, "other")] {
        let workspace = with_dump("format-1/kernels/0");
        let proto = file(&workspace, PROTO);
        let target = field(7, field(6, topology));
        fs::write(&proto, [fs::read(&proto).unwrap(), target].concat()).unwrap();
        workspace.write("cyclelens.toml", "target = \"v6e\"");
        assert_untimed(&workspace, "a chip that cyclelens has no model of");
        for target in ["v6e", "tpu8i"] {
            assert_has(workspace.refuse(&["report", "dump", "--target", target]), "cannot apply");
        }
    }
}

#[test]
fn units_tell_a_chip_only_if_all_of_them_fit_it() {
    let workspace = with_dump("format-1/kernels/0");
    fs::remove_file(file(&workspace, PROTO)).unwrap();
    let report = workspace.report(&["dump"]);
    assert_eq!(report["kernels"].only()["target"], "v6e");
    assert_has(report["kernels"].only()["assumptions"].to_string(), "does not name its chip");
    assert_has(workspace.refuse(&["report", "dump", "--target", "v5e"]), "cannot apply");

    // This leaves v6e's MXUs and XLUs, with twice its VALUs.
    let table = file(&workspace, TABLE);
    fs::write(&table, read(&table).replacen("2     2     4", "2     2     8", 1)).unwrap();
    assert_untimed(&workspace, "a chip that cyclelens has no model of");
    assert_has(workspace.refuse(&["report", "dump", "--target", "v6e"]), "cannot apply");
}

#[test]
fn units_that_a_newer_chip_may_share_tell_no_chip() {
    let workspace = with_dump("format-1/kernels/0");
    fs::remove_file(file(&workspace, PROTO)).unwrap();
    let bundles = file(&workspace, "post-ra.txt");
    fs::write(&bundles, read(&bundles).replace(".mrf", ".mrb")).unwrap();
    assert_untimed(&workspace, "Name it with `--target`");
}

#[test]
fn a_capture_for_an_unknown_chip_is_refused() {
    for name in ["fast-v6e", "predicted/fast-v6e"] {
        let workspace = Workspace::with_captures(&[name]);
        let path = ".cyclelens/captures/0-fast-v6e/manifest.json";
        let mut manifest = read_json(&workspace.path(path));
        manifest["target"] = json!("tpu9x");
        workspace.write(path, manifest.to_string());
        assert_has(
            workspace.refuse(&["report"]),
            "`tpu9x`, which this version of cyclelens does not know",
        );
    }
}

#[test]
fn a_trace_of_an_unknown_chip_has_times_and_nothing_of_another_chip() {
    let workspace = Workspace::with_captures(&["fast-v6e", "predicted/fast-v6e"]);
    workspace.write("cyclelens.toml", "target = \"v6e\"");
    for kind in ["TPU v3", "TPU v4 Lite", "TPU7", "TPU9x"] {
        let kernel = PallasTrace { kind, ..PallasTrace::of_fast() }.report(&workspace);
        assert_eq!([&kernel["target"], &kernel["detail"]], [kind, "op"]);
        assert_eq!((kernel["time_us"].number(), &kernel["cycles"]), (3.0, &Value::Null));
        assert_has(kernel["method"].text(), format!("no model of {kind}"));
    }
}

#[test]
fn only_a_known_chip_has_peaks_that_its_trace_does_not_state() {
    let peaks = |kind| {
        let op = "%fusion.1 = f32[8] fusion(f32[8] %x)";
        let plane = Plane::device("/device:TPU:0", kind)
            .describe(op, "flops", Stat::Number(1000))
            .describe(op, "bytes_accessed", Stat::Number(64))
            .line("XLA Ops", [Event::new(op, 0, US)]);
        report_of([plane])["kernels"].only()["peaks"]["hbm_bytes"].as_f64()
    };
    assert_eq!(["TPU8t", "TPU9x", ""].map(peaks), [Some(6.4e12), None, None]);
}
