//! Several devices in one PyTorch trace, and one trace for each rank.

use serde_json::json;

use super::assembled::Trace;
use crate::support::{Json, Workspace, assert_has};

#[test]
fn figures_are_the_mean_of_the_devices_that_worked() {
    let (workspace, mut trace) = (Workspace::new(), Trace::new());
    trace.run("k", 1, [100, 200]).run("once", 2, [300, 340]);
    trace.device = 1;
    trace.run("k", 3, [100, 400]);
    trace.device = 2;
    trace.run("Memcpy HtoD (Pinned -> Device)", 4, [10, 17]).write(&workspace, "t.json");
    let report = workspace.report(&["t.json"]);
    assert_eq!(report["overview"]["time_us"], 220.0);
    assert_eq!(report["summary"]["idle_us"], 50.0);
    assert_eq!(report["kernels"].with("name", "once")["launches"], 0.5);
    assert_has(report["overview"]["method"].text(), "GPU:2 (7");
    workspace
        .write("text.json", trace.whole.to_string().replace("\"device\":1", "\"device\":\"1\""));
    assert_eq!(workspace.report(&["text.json"])["devices"], report["devices"]);
    for (device, time) in [("gpu:1", 300.0), ("GPU:2", 7.0)] {
        assert_eq!(workspace.report(&["t.json", "--device", device])["overview"]["time_us"], time);
    }
    assert_has(workspace.refuse(&["report", "t.json", "--device", "GPU:7"]), "GPU:0, GPU:1, GPU:2");
}

#[test]
fn a_device_that_barely_worked_is_no_part_of_the_mean() {
    let mut trace = Trace::new();
    trace.run("k", 1, [100, 1100]).device = 1;
    let report = trace.run("fill", 2, [10, 19]).report();
    assert_eq!([&report["overview"]["time_us"], &report["summary"]["span_us"]], [1000.0; 2]);
    assert_has(report["overview"]["method"].text(), "GPU:1 (9");
}

#[test]
fn the_devices_of_one_process_that_take_turns_are_a_finding() {
    let mut trace = Trace::new();
    trace.run("k", 1, [100, 1100]).device = 1;
    let report = trace.run("k", 2, [1100, 2100]).report();
    assert_eq!(report["summary"]["joint_span_us"], 2000.0);
    assert_eq!(report["overview"]["findings"].with("code", "idle")["at_stake"], 0.5);
}

/// Rank 1 computes for three times as long, and the others wait for it.
fn write_rank(workspace: &Workspace, rank: u64, step: u64) {
    let (mut trace, done) = (Trace::new(), if rank == 1 { 910 } else { 310 });
    trace.whole["distributedInfo"] = json!({ "backend": "nccl", "rank": rank, "world_size": 3 });
    trace.device = rank;
    trace.host("user_annotation", &format!("ProfilerStep#{step}"), [0, 9]);
    trace.run("k", 1, [10, done]).run("ncclDevKernel_AllReduce(int)", 2, [done, 1000]);
    trace.write(workspace, &format!("log/rank{rank}_step{step}.json"));
}

#[test]
fn the_ranks_in_a_folder_are_one_run_in_which_the_slow_one_is_found() {
    let workspace = Workspace::new();
    (0..3).for_each(|rank| write_rank(&workspace, rank, 5));
    let report = workspace.report(&["log"]);
    assert_eq!(report["warnings"], json!([]));
    assert_eq!(report["summary"]["groups"].with("name", "k")["time_us"], 500.0);
    let finding = report["overview"]["findings"].with("code", "slow-device");
    assert_has(finding["message"].text(), "rank1/GPU:1");
    let slow = workspace.report(&["log", "--device", "rank1"]);
    assert_eq!(slow["summary"]["groups"].with("name", "k")["time_us"], 900.0);
}

#[test]
fn ranks_are_not_mixed_with_other_steps_and_one_that_is_damaged_is_named() {
    let workspace = Workspace::new();
    for (rank, step) in [(0, 5), (1, 5), (1, 8), (2, 5)] {
        write_rank(&workspace, rank, step);
    }
    let report = workspace.report(&["log"]);
    assert_eq!(report["devices"].items().len(), 3);
    assert_has(report["warnings"].only().text(), "4 traces, and this is rank2_step5.json, with");
    let whole = crate::support::read(&workspace.path("log/rank0_step5.json"));
    workspace.write("log/rank0_step5.json", whole.replacen("\"dur\":", "", 1));
    assert_has(workspace.report(&["log"])["warnings"][0].text(), "rank0_step5.json");
}
