//! Budgets count wherever they are written, and annotations find their files in a repository.

use std::fs;

use serde_json::Value;

use super::{failed_check, slowed};
use crate::support::{Json, Output, Workspace, assert_has, fixture};

const BROKEN: &str = "budget is at most 10.";

#[test]
fn both_settings_files_count() {
    let workspace = Workspace::with_captures(&["fast-v6e"]);
    workspace.write("pyproject.toml", "[[tool.cyclelens.budgets]]\nmaxCycles = 10");
    for own in ["", "target = 'v6e'", "[[budgets]]\nmaxTime = '1s'"] {
        workspace.write("cyclelens.toml", own);
        assert_has(failed_check(&workspace, "@0 --max-spills 999"), BROKEN);
    }
    workspace
        .write("cyclelens.toml", "budgets = [{ maxCycles = 10 }]\ntool.cyclelens.target = 'v4'");
    workspace.write("pyproject.toml", "[[tool.cyclelens.budgets]]\nmaxTime = '1ns'");
    assert_has(failed_check(&workspace, "@0"), "2 failures");

    for (shared, message) in [
        ("tool.cyclelens.target = 'v5e'", "`target` in cyclelens.toml gives it another value"),
        ("[[tool.cyclelens]]\nbudgets = []", "is not a table"),
        ("[tool.cyclelens", "not valid TOML"),
    ] {
        workspace.write("pyproject.toml", shared);
        assert_has(workspace.refuse(&["check", "@0"]), message);
    }
}

#[test]
fn two_spellings_of_one_key_never_drop_a_limit() {
    let workspace = Workspace::with_captures(&["fast-v6e"]);
    workspace
        .write("cyclelens.toml", "budgets = [{ maxCycles = 10 }]\nBudgets = [{ maxTime = '1s' }]");
    assert_has(failed_check(&workspace, "@0"), BROKEN);
    for (settings, message) in [
        ("[[budgets]]\nmaxCycles = 10\nmax_cycles = 99999", "both `maxCycles` and `max_cycles`"),
        ("check.maxRegression = '1%'\ncheck.max-regression = '90%'", "gives it another value"),
        ("'check.scripts' = ['a.py']\ncheck.scripts = ['b.py']", "gives it another value"),
    ] {
        workspace.write("cyclelens.toml", settings);
        assert_has(workspace.refuse(&["check", "@0", "--max-time", "1s"]), message);
    }
}

#[test]
fn a_subfolder_does_not_escape_the_budgets_above_it() {
    let capture = fixture("captures/fast-v6e");
    for (marker, content, status) in [
        (".cyclelens/.gitignore", "*", 2),
        ("pyproject.toml", "project.name = 'ops'", 2),
        ("cyclelens.toml", "target = 'v6e'", 2),
        ("notes.txt", "", 1),
        ("cyclelens.toml", "budgets = []", 0),
        (".git/HEAD", "", 0),
    ] {
        let workspace = Workspace::new();
        workspace.write("cyclelens.toml", "[[budgets]]\nmaxCycles = 10");
        workspace.write(&format!("ops/{marker}"), content);
        let mut command = workspace.command();
        command.current_dir(workspace.path("ops")).args(["check", "--max-time", "1s"]);
        let output = Output::of(command.arg(&capture)).with_status(status);
        assert_eq!(output.stderr.contains("would be left out"), status == 2, "{marker}");
    }
}

#[test]
fn the_budgets_of_a_subfolder_hold_for_its_kernels() {
    let workspace = Workspace::with_captures(&["fast-v6e", "format-1"]);
    workspace.write("examples/cyclelens.toml", "[[budgets]]\nmaxCycles = 10");
    assert_has(failed_check(&workspace, "@0 --max-time 1s"), BROKEN);
    workspace.run(&["check", "@1", "--max-time", "1s"]);
    workspace.write("examples/cyclelens.toml", "[[budgets]]\nmaxCycle = 10");
    assert_has(workspace.refuse(&["check", "@0", "--max-time", "1s"]), "could hide a budget");
}

#[test]
fn annotations_have_the_paths_of_the_repository() {
    let (mut workspace, planted) = slowed();
    let top = workspace.root.with_file_name("repository");
    fs::create_dir_all(top.join("packages")).unwrap();
    // In a worktree, `.git` is a file.
    fs::write(top.join(".git"), "").unwrap();
    fs::rename(&workspace.root, top.join("packages/ops")).unwrap();
    workspace.root = top.join("packages/ops");

    let arguments = "@0 --baseline base.json --kernel gone --max-spills 0 --format";
    let github = failed_check(&workspace, &format!("{arguments} github"));
    assert_has(github, format!("::error file=packages/ops/k.py,line={planted},"));
    let sarif: Value =
        serde_json::from_str(&failed_check(&workspace, &format!("{arguments} sarif"))).unwrap();
    let results = sarif["runs"][0]["results"].items().iter();
    let uris =
        results.map(|it| it["locations"][0]["physicalLocation"]["artifactLocation"]["uri"].text());
    assert_eq!(Vec::from_iter(uris), ["packages/ops/cyclelens.toml", "packages/ops/k.py"]);
}

#[test]
fn a_closed_pipe_does_not_turn_a_failure_into_a_pass() {
    let workspace = Workspace::with_captures(&["fast-v6e"]);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = workspace.command();
    Output::of(command.args(["check", "@0", "--max-cycles", "10"]).stdout(writer)).with_status(1);
}
