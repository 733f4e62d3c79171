//! Which file a profile's figures land on. All of the profiles are assembled.

use std::fs;

use serde_json::{Value, json};

use crate::support::xspace::{Event, Plane, Stat, US};
use crate::support::{Client, Json, Workspace, assert_has, fixture, read, uri};

const CODE: &str = "def f(y):\n    y = g(y + 1, 2) * h(y, 3)\n    return y\n";
const CHANGED: &str = "def f(y):\n    # It has moved on.\n    return y\n";

/// Reports a trace that has an op on line 2 of each recorded file. Returns the workspace's files
/// that the ops stand on, with the warnings.
fn landing(recorded: &[&str], files: &[(&str, &str)]) -> (Vec<String>, String) {
    let workspace = Workspace::new();
    for (name, text) in files {
        workspace.write(name, text);
    }
    let (mut plane, mut ops) = (Plane::device("/device:TPU:0", "TPU v6 Lite"), Vec::new());
    for (index, place) in (0..).zip(recorded) {
        let (op, place) = (format!("%op.{index} = f()"), place.replace("ROOT", root(&workspace)));
        plane = plane.describe(&op, "source_stack", Stat::Text(place + ":2:4\n"));
        ops.push(Event::new(&op, index * US, US));
    }
    workspace.write("logs/t.xplane.pb", plane.line("XLA Ops", ops).finish());
    let report = workspace.report(&["logs/t.xplane.pb"]);
    let inside = |line: &Value| {
        Some(line["file"].text().strip_prefix(root(&workspace))?[1..].to_owned())
            .filter(|name| workspace.path(name).exists())
    };
    let lines = report["overview"]["lines"].items();
    assert!(!lines.is_empty());
    (lines.iter().filter_map(inside).collect(), report["warnings"].to_string())
}

fn root(workspace: &Workspace) -> &str {
    workspace.root.to_str().unwrap()
}

#[test]
fn a_changed_file_does_not_yield_to_a_namesake() {
    for (recorded, own, namesake) in [
        ("/home/x/pkg/a/v3/kernel.py", "pkg/a/v3/kernel.py", "pkg/experimental/cp/kernel.py"),
        ("/home/x/pkg/a/v3/kernel.py", "pkg/a/v3/kernel.py", "kernel.py"),
        ("/home/x/kernel.py", "kernel.py", "old/kernel.py"),
        ("/env/site-packages/pkg/kernel.py", "pkg/kernel.py", "old/kernel.py"),
    ] {
        let (files, warnings) = landing(&[recorded], &[(own, CHANGED), (namesake, CODE)]);
        assert_eq!(files, [own]);
        assert_has(warnings, "is not the text that was profiled");
    }
}

#[test]
fn a_name_is_not_enough() {
    for (recorded, stranger) in [
        ("/home/x/otherlib/models/qwen3.py", "pkg/models/jax/qwen3.py"),
        ("/home/x/otherlib/models/jax/qwen3.py", "pkg/models/jax/qwen3.py"),
        ("/home/x/otherlib/utils.py", "src/utils.py"),
        ("/env/site-packages/torch/nn/functional.py", "nn/functional.py"),
        ("ROOT/removed/kernel.py", "kernel.py"),
    ] {
        let (files, warnings) = landing(&[recorded], &[(stranger, CODE)]);
        assert_eq!(files, [""; 0], "{recorded}");
        assert_has(warnings, format!("{stranger} has such a name, but nothing else"));
    }
}

#[test]
fn a_file_is_found_by_its_place() {
    for (recorded, own, marker) in [
        ("/home/x/train.py", "train.py", "a"),
        ("/home/x/train.py", "logs/train.py", "a"),
        (r"C:\x\ops\k.py", "ops/k.py", "a"),
        ("/home/x/tests/../ops/k.py", "ops/k.py", "a"),
        ("/home/x/ops/k.py", "src/ops/k.py", "a"),
        ("/home/x/ops/k.py", "vendor/ops/k.py", "vendor/ops/__init__.py"),
        ("/home/x/ops/k.py", "packages/a/ops/k.py", "packages/a/pyproject.toml"),
        ("/env/site-packages/ops/k.py", "clones/a/ops/k.py", "a"),
        ("/home/x/ops/k.py", ".venv/lib/site-packages/ops/k.py", "a"),
    ] {
        let (files, warnings) = landing(&[recorded], &[(own, CODE), (marker, "")]);
        assert_eq!((files, warnings.as_str()), (vec![own.to_owned()], "[]"), "{recorded}");
    }
}

#[test]
fn the_profiles_other_files_tell_which_folder_the_root_was() {
    let files = [("ops/k.py", CODE), ("utils.py", CODE)];
    assert_eq!(landing(&["/x/ops/k.py", "/x/utils.py"], &files).0, ["ops/k.py", "utils.py"]);
    assert_eq!(landing(&["/x/ops/k.py", "/other/utils.py"], &files).0, ["ops/k.py"]);
    assert_eq!(landing(&["/x/utils.py", "/other/utils.py"], &files).0, [""; 0]);
}

#[test]
fn a_file_in_another_place_is_found_by_its_columns() {
    let (workspace, capture) = (Workspace::new(), fixture("captures/format-1"));
    let text = read(&capture.join("sources/0-attention.py"));
    let own = workspace.write("b/attention.py", &text);
    workspace.write("a/attention.py", text.replace(" = ", " =  "));
    workspace.copy(&capture.join("kernels/0"), "dump");
    let report = workspace.report(&["dump"]);
    assert_eq!(report["kernels"].only()["lines"][0]["file"].text(), own.to_str().unwrap());
}

#[test]
fn a_gpu_kernels_lines_do_not_land_in_another_function() {
    let workspace = Workspace::with_assembled_profiles();
    let text = read(&workspace.path("transpose.py"));
    let sources = |profile: &str| {
        let report = workspace.report(&[profile]);
        let lines = report["kernels"][0]["lines"].items().iter();
        (lines.filter(|line| !line["source"].is_null()).count(), report["warnings"].to_string())
    };
    let twin = text.replace("def transpose", "def unrelated");
    for profile in ["proton.hatchet", "amd.json"] {
        workspace.write("transpose.py", &twin);
        assert_eq!(sources(profile).0, 0);
        assert_has(sources(profile).1, "is not in this workspace");
        workspace.write("transpose.py", twin.clone() + &text[text.find("@triton").unwrap()..]);
        assert_eq!(sources(profile).0, 0);
        assert_has(sources(profile).1, "is outside `transpose`");
    }
}

/// Reports the Nsight Compute export after an edit of its source. Each line is its number, its
/// text without the comment, and its samples.
fn export_after(edit: impl Fn(&str) -> String) -> (Vec<(u64, String, u64)>, String) {
    let workspace = Workspace::with_assembled_profiles();
    workspace.write("transpose.py", edit(&read(&workspace.path("transpose.py"))));
    let report = workspace.report(&["ncu.csv"]);
    let line = |line: &Value| {
        let code = line["source"].text().split('#').next().unwrap().trim().to_owned();
        (line["line"].whole(), code, line["cost"].whole())
    };
    let lines = report["kernels"].only()["lines"].items().iter().map(line).collect();
    (lines, report["warnings"].to_string())
}

#[test]
fn an_exports_figures_follow_the_text_that_it_holds() {
    let (before, _) = export_after(str::to_owned);
    let moved = |from: u64, by: u64| {
        let lines = before.iter().cloned();
        Vec::from_iter(lines.map(|(line, code, n)| (line + by * u64::from(line >= from), code, n)))
    };
    assert_eq!(export_after(|text| text.replace("# load", "")), (before.clone(), "[]".to_owned()));

    let (lines, warnings) =
        export_after(|it| it.replace("    doubled =", "    y = 1\n    doubled ="));
    assert_eq!(lines, moved(11, 1));
    assert_has(warnings, "has changed since it was profiled");

    let with_twin_above = |text: &str| {
        text.replace("def transpose", "def twin") + &text[text.find("@triton").unwrap()..]
    };
    assert_eq!(export_after(with_twin_above).0, moved(0, 7));

    let (lines, warnings) = export_after(|text| text.replace("x * 2", "x * 3"));
    assert_eq!(lines, before);
    assert_has(warnings, "the numbers and the text that they had then");
}

#[test]
fn an_editor_shows_an_export_of_a_changed_file_as_out_of_date() {
    let hints = |from: &str, to: &str| {
        let workspace = Workspace::with_assembled_profiles();
        let text = read(&workspace.path("transpose.py")).replace(from, to);
        let (path, mut client) = (workspace.write("transpose.py", text), Client::start(&workspace));
        client.open(&path);
        client.command("open", json!({ "profile": uri(&workspace.path("ncu.csv")) }));
        client.wait_until(|client| !client.hints(&path).is_empty() && !client.shown.is_empty());
        if from != to {
            assert_has(client.take_message(), "has changed since it was profiled");
        }
        client.shown.clear();
        client.hints(&path)
    };
    let figure = |label: &str| label.split(" · ").next().unwrap().trim().to_owned();
    let load = figure(&hints("", "")[&10]);
    let inserted = hints("    x = tl", "    y = 1\n    x = tl");
    let edited = hints(
        "    x = tl.load(x_ptr + rows + columns * SIZE)  # load\n    doubled = x * 2",
        "    y = 1\n    x = tl.load(x_ptr + rows + columns * SIZE)  # load\n    doubled = x * 3",
    );
    for hints in [&inserted, &edited] {
        assert_has(&hints[&11], "out of date");
        assert!(
            load.contains(&figure(&hints[&11])) && !hints.contains_key(&10),
            "{load} {hints:?}"
        );
    }
    assert_eq!(edited[&12], "stale");
}

#[test]
fn a_profilers_copy_is_checked_against_the_file_and_the_lines() {
    let workspace = Workspace::with_assembled_profiles();
    let text = read(&workspace.path("transpose.py"));
    let copies = json!({ "/": { "home": { "someone": { "transpose.py": "copy.txt" } } } });
    workspace.write("snapshots.json", copies.to_string());
    workspace.write("copy.txt", &text);
    workspace.write("backup/transpose.py", &text);
    workspace.write("transpose.py", text.replace("    x = tl", "    y = 1\n    x = tl"));
    let report = workspace.report(&["amd.json"]);
    let load = report["kernels"].only()["lines"].with("line", 10);
    assert_eq!(load["file"].text(), workspace.path("transpose.py").to_str().unwrap());
    assert_has(load["source"].text(), "# load");
    assert_has(report["warnings"].only().text(), "has changed since it was profiled");

    workspace.write("copy.txt", text.replace("    x = tl", "    # Loads.\n    x = tl"));
    let report = workspace.report(&["amd.json"]);
    assert_eq!(report["kernels"].only()["lines"].with("line", 11)["source"], Value::Null);
    assert_has(report["warnings"].only().text(), "its line 10 does not fit");
}

#[test]
fn a_saved_report_from_another_machine_finds_its_unchanged_source() {
    let (there, here) = (Workspace::with_captures(&["fast-v6e"]), Workspace::new());
    let report = here.write("r.json", there.report(&[]).to_string());
    let path = here.write("moved/k.py", read(&there.path("k.py")));
    fs::remove_file(there.path("k.py")).unwrap();
    let mut client = Client::start(&here);
    client.open(&path);
    client.command("open", json!({ "profile": uri(&report) }));
    client.wait_until(|client| !client.hints(&path).is_empty() && !client.shown.is_empty());
    client.shown.clear();
    assert!(client.hints(&path).values().all(|label| !label.contains("out of date")));
}

#[test]
fn an_exports_stalls_are_read_however_their_columns_are_worded() {
    let workspace = Workspace::with_assembled_profiles();
    let plain = read(&workspace.path("ncu.csv"));
    let report = |text: String| {
        workspace.write("ncu.csv", text);
        workspace.report(&["ncu.csv"])
    };
    let expected = report(plain.clone())["kernels"].take();
    assert_eq!(expected[0]["stall_costs"]["long-scoreboard"], 1450);
    for text in [
        plain.replace("stall_", "smsp__pcsamp_warps_issue_stalled_").replace("_sb", "_scoreboard"),
        plain.replace("stall_", "smsp__pcsamp_warp_stall_"),
        plain
            .replace("stall_long_sb", "Stall Long Scoreboard")
            .replace("stall_lg", "Stall LG Throttle"),
        plain.replace("stall_long_sb", "stall_long_sb (All Samples)"),
        plain.replace("stall_long_sb", "Long Scoreboard [warp]"),
    ] {
        let report = report(text);
        assert_eq!((&report["kernels"], &report["warnings"]), (&expected, &json!([])));
    }
    for (text, warning) in [
        (plain.replace("stall_", "why "), "no column for any reason of stalls"),
        (plain.replace("stall_", "% stalled by "), "`% stalled by barrier` cannot be read"),
        (plain.replace("\"1450\"", "\"97%\""), "`stall_long_sb` cannot be read"),
    ] {
        let report = report(text);
        let kernel = report["kernels"].only();
        assert_eq!((&kernel["stall_cost"], &kernel["cost"]), (&Value::Null, &expected[0]["cost"]));
        assert_has(report["warnings"].only().text(), warning);
    }
}

#[test]
fn a_diff_does_not_pair_a_line_with_one_of_a_namesake() {
    let workspace = Workspace::new();
    for (name, costs) in [("a.json", &[("a", 30), ("b", 50)][..]), ("b.json", &[("b", 70)])] {
        let line = |(folder, cycles): &(&str, u64)| {
            let file = format!("/x/{folder}/utils.py");
            json!({ "file": file, "line": 2, "cycles": cycles, "inclusive_cycles": cycles })
        };
        let (lines, total) = (costs.iter().map(line), costs.iter().map(|it| it.1).sum::<u64>());
        let kernel =
            json!({ "id": "k", "name": "k", "cycles": total, "lines": Vec::from_iter(lines) });
        workspace.write(name, json!({ "schema": 1, "kernels": [kernel] }).to_string());
    }
    let diff = workspace.run(&["diff", "a.json", "b.json", "--format", "json"]).json();
    let lines = &diff["kernels"].only()["lines"];
    assert_eq!(lines.with("file", "/x/b/utils.py")["before"].number(), 50.0);
    assert_eq!(lines.with("file", "/x/a/utils.py")["before"].number(), 30.0);
}
