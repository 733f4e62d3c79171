//! Which profile a folder gives. The traces and dumps are assembled.

use crate::support::chrome::Trace;
use crate::support::{Json, Workspace, assert_has};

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
    for manifest in [r#"{"job": "nightly"}"#, r#"{"format": 7}"#, "[]"] {
        for (folder, name) in [("dump", "copy_kernel"), ("logs", "fusion")] {
            workspace.write(&format!("{folder}/manifest.json"), manifest);
            assert_eq!(workspace.report(&[folder])["kernels"].only()["name"], name);
        }
    }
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

fn workspace() -> Workspace {
    let workspace = Workspace::new();
    workspace.write("proj/model.py", "def f(x):\n    y = g(x) + 1\n    return h(y) + 1\n");
    workspace
}

fn dump(workspace: &Workspace, folder: &str, compile: u32, bundles: &str) {
    workspace.write(&format!("{folder}/170{compile}-copy_kernel-70-final_bundles.txt"), bundles);
}
