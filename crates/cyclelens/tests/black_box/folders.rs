//! Which profile a folder gives. The traces and dumps are assembled.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::support::chrome::Trace;
use crate::support::xspace::{Event, Plane, Stat, US};
use crate::support::{Json, Workspace, assert_has, fixture, gzip};

const BUNDLES: &str = r#"= control target key start
= control target key end

     0   :  { %v1_v0 = vld [vmem:[#allocation0] sm:$0xff] /* loc("/proj/model.py":2:4 to :9) */ }
   0x1   :  { %2 = vst [vmem:[#allocation1] sm:$0xff] /*vst_source=*/%v1_v0 /* loc("/proj/model.py":3:4 to :9) */ }
"#;

#[test]
fn a_folder_of_several_runs_names_the_one_that_it_shows_and_the_others() {
    let workspace = workspace();
    let [small, large] = ["small/plugins/profile/2026_01_01", "large/plugins/profile/2026_01_02"];
    for (run, time) in [(small, 10.0), (large, 900.0)] {
        let trace = Trace::tpu().op("fusion", 2, time);
        workspace.write(&format!("sweep/{run}/host.trace.json"), trace.finish());
    }
    let report = workspace.report(&["sweep"]);
    assert_eq!(report["overview"]["time_us"], 900.0);
    assert_eq!(
        report["warnings"].only().text(),
        format!(
            "The folder has 2 runs, and this is {large}. To see another, name its folder: {small}."
        )
    );
    let report = workspace.report(&["sweep/small"]);
    assert_eq!(report["overview"]["time_us"], 10.0);
    assert!(report["warnings"].items().is_empty());
}

#[test]
fn a_dump_is_found_below_the_folder() {
    let workspace = workspace();
    dump(&workspace, "job/llo", 0, BUNDLES);
    assert_eq!(workspace.report(&["job"])["kernels"].only()["name"], "copy_kernel");
    dump(&workspace, "job/other/llo", 0, BUNDLES);
    assert_has(workspace.report(&["job"])["warnings"].only().text(), "The folder has 2 runs");
}

#[test]
fn another_tools_manifest_makes_no_capture() {
    let workspace = workspace();
    dump(&workspace, "dump", 0, BUNDLES);
    workspace.write("logs/t.trace.json", Trace::tpu().op("fusion", 2, 1.0).finish());
    for manifest in [r#"{"job": "nightly"}"#, r#"{"format": 7}"#, "[]", "job: nightly", ""] {
        for (folder, name) in [("dump", "copy_kernel"), ("logs", "fusion")] {
            workspace.write(&format!("{folder}/manifest.json"), manifest);
            assert_eq!(workspace.report(&[folder])["kernels"].only()["name"], name);
        }
    }
    workspace.write("dump/sources/k.py", "");
    assert_eq!(workspace.report(&["dump"])["kernels"].only()["name"], "copy_kernel");
    workspace.write("app/manifest.json", r#"{"name": "app"}"#);
    assert_has(workspace.refuse(&["report", "app"]), "is not a profile");
    workspace.write("lost/manifest.json", "{");
    assert_has(workspace.refuse(&["report", "lost"]), "its manifest is damaged");
}

#[test]
fn compiles_that_came_out_the_same_are_one_kernel() {
    let workspace = workspace();
    (0..3).for_each(|compile| dump(&workspace, "dump", compile, BUNDLES));
    assert_eq!(workspace.report(&["dump"])["kernels"].only()["cycles"], 2);
    assert_has(workspace.run(&["report", "dump"]).stdout, "`copy_kernel` was compiled 3 times");
    dump(&workspace, "dump", 3, &BUNDLES.replace("sm:$0xff", "sm:$0xf"));
    assert_eq!(workspace.report(&["dump"])["kernels"].items().len(), 2);
}

#[test]
fn runs_are_found_at_any_depth_and_the_newest_is_shown() {
    let workspace = workspace();
    let deep = "out/2026/sweep/lr=0.1/seed=1/tensorboard/plugins/profile/run_9";
    for (folder, second, time) in [("out/run_10", 20, 5.0), (deep, 30, 7.0), ("out/z", 10, 9.0)] {
        date(&trace(&workspace, &format!("{folder}/h.trace.json"), time), second);
        workspace.write(&format!("{folder}/events.out.tfevents.1.h"), "");
    }
    let report = workspace.report(&["out"]);
    assert_eq!(report["overview"]["time_us"], 7.0);
    assert_has(note(&report), "name its folder: run_10, z.");
}

#[test]
fn traces_that_were_recorded_at_the_same_time_are_of_one_runs_hosts() {
    let workspace = workspace();
    for (folder, later_start, expected) in [("together", 50, 20.0), ("in_turn", 150, 30.0)] {
        for (name, start, time) in [("a", 1, 10), ("b", later_start, 30)] {
            let ops = [Event::new("fusion", 0, time * US)];
            let device = Plane::device("/device:TPU:0", "TPU v6 Lite").line("XLA Ops", ops);
            let task = Plane::new("Task Environment")
                .with("profile_start_time", Stat::Number(start))
                .with("profile_stop_time", Stat::Number(start + 100));
            let planes = [device.finish(), task.finish()].concat();
            date(&workspace.write(&format!("{folder}/{name}.xplane.pb"), planes), start);
        }
        assert_eq!(workspace.report(&[folder])["overview"]["time_us"], expected);
    }
}

#[test]
fn traces_side_by_side_are_averaged_only_if_they_are_of_one_runs_hosts() {
    let workspace = workspace();
    for (folder, names) in [
        ("flat", ["before", "after"]),
        ("hosts", ["host0", "host1"]),
        ("plugins/profile/x", ["a", "b"]),
    ] {
        for (second, (name, time)) in (1..).zip(names.into_iter().zip([10.0, 30.0])) {
            date(&trace(&workspace, &format!("{folder}/{name}.trace.json"), time), second);
        }
    }
    let report = workspace.report(&["flat"]);
    assert_eq!(report["overview"]["time_us"], 30.0);
    assert_has(
        note(&report),
        "this is after.trace.json. To see another, name it: before.trace.json.",
    );

    let unpacked = fs::read(workspace.path("hosts/host0.trace.json")).unwrap();
    workspace.write("hosts/host0.trace.json.gz", gzip(&unpacked));
    for folder in ["hosts", "plugins"] {
        let report = workspace.report(&[folder]);
        assert_eq!(report["overview"]["time_us"], 20.0);
        assert!(report["warnings"].items().is_empty());
    }
}

#[test]
fn runs_of_every_kind_are_named() {
    let workspace = workspace();
    trace(&workspace, "job/logs/trace.json", 4.0);
    dump(&workspace, "job/llo", 0, BUNDLES);
    workspace.write("job/config.json", r#"{"layers": 2}"#);
    workspace.write("job/ncu/export.csv", fs::read(fixture("assembled/ncu.csv")).unwrap());
    let report = workspace.report(&["job"]);
    assert_eq!(report["overview"]["time_us"], 4.0);
    assert_has(
        note(&report),
        "3 runs, and this is logs. To see another, name its folder: ncu, llo.",
    );
    assert_eq!(workspace.report(&["job/ncu"])["kernels"][0]["basis"], "sampled");

    trace(&workspace, "job/llo/t.trace.json", 4.0);
    assert_has(
        note(&workspace.report(&["job/llo"])),
        "its dump. To see another, name it: t.trace.json.",
    );
}

#[test]
fn a_gpu_profilers_runs_stay_apart() {
    let workspace = Workspace::with_assembled_profiles();
    let profile = fs::read(workspace.path("proton.hatchet")).unwrap();
    for (second, name) in (1..).zip(["gpu/old/p", "gpu/new/v1", "gpu/new/v2"]) {
        date(&workspace.write(&format!("{name}.hatchet"), &profile), second);
    }
    let report = workspace.report(&["gpu"]);
    assert_eq!(report["kernels"], workspace.report(&["proton.hatchet"])["kernels"]);
    assert_has(
        note(&report),
        "this is new/v2.hatchet. To see another, name it: new/v1.hatchet, old.",
    );
}

#[test]
fn the_dispatches_of_a_thread_trace_are_one_run() {
    let workspace = Workspace::with_assembled_profiles();
    let code = fs::read(workspace.path("amd.json")).unwrap();
    for folder in ["att/new/ui_output_agent_1_dispatch_1", "att/new/ui_output_agent_1_dispatch_2"] {
        workspace.write(&format!("{folder}/code.json"), &code);
    }
    date(&workspace.write("att/old/code.json", &code), 0);
    let report = workspace.report(&["att"]);
    assert_eq!(report["kernels"].items().len(), 2);
    assert_has(note(&report), "2 runs, and this is new.");
}

#[test]
fn pytorchs_trace_is_found_under_any_name() {
    let workspace = workspace();
    let kernel = json!({ "ph": "X", "cat": "kernel", "name": "k", "ts": 0, "dur": 50 });
    let trace = json!({ "deviceProperties": [], "traceEvents": [kernel] }).to_string();
    workspace.write("logs/iteration_10/rank-0.json.gz", gzip(trace.as_bytes()));
    date(&workspace.path("logs/iteration_10/rank-0.json.gz"), 0);
    workspace.write("logs/iteration_20/rank-0.json", trace.replace("\"kernel\"", "\"cpu_op\""));
    let report = workspace.report(&["logs"]);
    assert_eq!(report["kernels"].only()["time_us"], 50.0);
    assert_has(report["warnings"][0].text(), "This is iteration_10/rank-0.json.gz instead");
}

#[test]
fn a_capture_that_was_copied_into_a_folder_is_read_as_one() {
    let workspace = workspace();
    workspace.copy(&fixture("captures/fast-v6e"), "results/fast");
    assert_eq!(workspace.report(&["results"]), workspace.report(&["results/fast"]));
}

#[test]
fn links_are_followed_and_nothing_counts_twice() {
    let workspace = workspace();
    trace(&workspace, "disk/run/host0.trace.json", 10.0);
    trace(&workspace, "disk/run/host1.trace.json", 30.0);
    trace(&workspace, "beside.trace.json", 99.0);
    fs::create_dir(workspace.path("logs")).unwrap();
    for (link, target) in [
        ("logs/run", "../disk/run"),
        ("logs/latest", "run"),
        ("logs/up", ".."),
        ("logs/self", "self"),
        ("logs/gone.xplane.pb", "nowhere"),
        ("disk/latest", "run"),
        ("disk/run/loop", "."),
        ("disk/last.trace.json", "run/host0.trace.json"),
    ] {
        symlink(target, workspace.path(link)).unwrap();
    }
    for folder in ["logs", "disk"] {
        let report = workspace.report(&[folder]);
        assert_eq!(report["overview"]["time_us"], 20.0);
        assert!(report["warnings"].items().is_empty(), "{}", report["warnings"]);
    }
}

#[test]
fn a_kernel_that_is_compiled_again_and_again_among_others_is_counted() {
    let workspace = workspace();
    for compile in 0..12 {
        let (name, mask) = [("copy", "0xff"), ("other", "0xff"), ("copy", "0xf")][compile % 3];
        // Comments hold what differs between any two compiles.
        let text = BUNDLES.replace("0xff", mask).replace("vst_source=", &format!("{compile}="));
        workspace.write(&format!("dump/17{compile:02}-{name}-70-final_bundles.txt"), text);
    }
    let report = workspace.report(&["dump"]);
    assert_eq!(report["kernels"].items().len(), 3);
    report["kernels"].items().iter().for_each(|it| assert_has(it["method"].text(), "4 times"));
}

fn trace(workspace: &Workspace, name: &str, time: f64) -> std::path::PathBuf {
    workspace.write(name, Trace::tpu().op("fusion", 2, time).finish())
}

fn date(file: &Path, second: u64) {
    let date = UNIX_EPOCH + Duration::from_secs(1_700_000_000 + second);
    fs::File::open(file).unwrap().set_modified(date).unwrap();
}

/// The warning about the folder's other runs.
fn note(report: &Value) -> &str {
    let mut warnings = report["warnings"].items().iter().map(Json::text);
    warnings.find(|warning| warning.starts_with("The folder has")).unwrap()
}

fn workspace() -> Workspace {
    let workspace = Workspace::new();
    workspace.write("proj/model.py", "def f(x):\n    y = g(x) + 1\n    return h(y) + 1\n");
    workspace
}

fn dump(workspace: &Workspace, folder: &str, compile: u32, bundles: &str) {
    workspace.write(&format!("{folder}/170{compile}-copy_kernel-70-final_bundles.txt"), bundles);
}
