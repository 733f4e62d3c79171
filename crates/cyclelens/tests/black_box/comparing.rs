//! `diff` and `check`, on a kernel that an edit has made slower.

mod baselines;
mod projects;
mod work;

use serde_json::{Value, json};

use crate::support::{Json, Workspace, assert_has, assert_lacks, line_of, read_json};

#[test]
fn check_fails_on_the_line_that_grew_until_it_is_reverted() {
    let (workspace, planted) = slowed();
    let failure = failed_check(&workspace, "@0 --baseline base.json --max-regression 5%");
    assert_has(failure, format!("k.py:{planted}: This line is new"));
    workspace.run(&["check", "@0", "--baseline", "base.json", "--max-regression", "5000%"]);

    workspace.add_capture("fast-v6e");
    let passed = workspace.run(&["check", "@0", "--baseline", "base.json"]).stdout;
    assert!(passed.ends_with("passed\n"), "{passed}");
}

#[test]
fn diff_follows_lines_through_the_edit() {
    let (workspace, planted) = slowed();
    let diff = workspace.run(&["diff", "@1", "@0", "--format", "json"]).json();
    let kernel = diff["kernels"].only();
    assert!(kernel["change"].number() > 0.5);
    let verdict = |before, after| {
        let diff = workspace.run(&["diff", before, after, "--format", "json"]).json();
        diff["kernels"].only()["verdict"].clone()
    };
    let verdicts = [verdict("@1", "@0"), verdict("@0", "@1"), verdict("@1", "base.json")];
    assert_eq!(verdicts, ["slower", "faster", "same"]);
    let grown = &kernel["lines"][0];
    assert_eq!((grown["line"].whole(), grown.get("before")), (planted, Some(&Value::Null)));
    let body = kernel["lines"].with("line", planted + 1);
    assert!(!body["before"].is_null() && !body["after"].is_null(), "{body}");

    assert_has(workspace.run(&["diff", "@0", "base.json"]).stdout, "removed");
    assert_has(
        workspace.run(&["diff", "base.json", "@0", "--format", "markdown"]).stdout,
        format!(r"| `k.py:{planted}` | `x = jnp.sin(x) * jnp.cos(x) if 1 \| 1 else 0` |"),
    );
}

#[test]
fn unlike_figures_are_labelled_and_never_pass() {
    let (workspace, _) = slowed();
    workspace.add_capture("mended-v4");
    let diff = workspace.run(&["diff", "@1", "@0"]).stdout;
    assert_has(diff, "unlike: v6e estimated → v4 estimated");
    assert_has(failed_check(&workspace, "@0 --baseline base.json"), "cannot be compared");
}

#[test]
fn a_smaller_input_is_not_compared_with_the_baseline() {
    // The capture has one kernel for two shapes.
    let workspace = Workspace::with_captures(&["shapes-v6e"]);
    for (name, shape) in [("base.json", "f32[32,512]"), ("shrunk.json", "f32[8,512]")] {
        workspace.write(name, workspace.report(&["--variant", shape]).to_string());
    }
    let failure = failed_check(&workspace, "shrunk.json --baseline base.json");
    assert_has(&failure, "cannot be compared with the baseline: that is for other inputs");
    assert_has(&failure, "not comparable, since it was for f32[32,512]");
    assert_lacks(failure, "▼");
    let diff = workspace.run(&["diff", "base.json", "shrunk.json", "--format", "json"]).json();
    let change = diff["kernels"].only();
    assert_eq!(
        json!([change["change"], change["verdict"], change["unlike"], change["lines"]]),
        json!([null, "unknown", "f32[32,512]", []])
    );
}

#[test]
fn an_edited_block_size_is_still_compared() {
    let (workspace, _) = slowed();
    workspace.write("now.json", workspace.report(&["@1"]).to_string());
    for (name, grid, block) in [("base.json", 2, "256x256"), ("now.json", 1, "512x256")] {
        edit_json(&workspace, name, |report| {
            report["kernels"][0]["variant"] = json!(format!("f32[512,256] grid {grid}"));
            report["kernels"][0]["parameters"]["x_ref.block"] = json!(block);
        });
    }
    assert_has(workspace.run(&["check", "now.json", "--baseline", "base.json"]).stdout, "±0%");
}

#[test]
fn what_is_accepted_is_accepted_against_a_baseline_too() {
    let (workspace, _) = slowed();
    // This is how a dump with only its final bundles is reported.
    for (name, capture) in [("fast.json", "@1"), ("slow.json", "@0")] {
        workspace.write(name, workspace.report(&[capture]).to_string());
        edit_json(&workspace, name, |report| {
            let kernel = &mut report["kernels"][0];
            (kernel["lower_bound"], kernel["stall_cycles"]) = (json!(true), Value::Null);
        });
    }
    assert_has(failed_check(&workspace, "fast.json --baseline fast.json"), "--accept lower-bound");
    workspace.run(&["check", "fast.json", "--baseline", "fast.json", "--accept", "lower-bound"]);
    let grown = failed_check(&workspace, "slow.json --baseline fast.json --accept lower-bound");
    assert_has(grown, "may grow by 5%");

    edit_json(&workspace, "base.json", |it| it["kernels"][0]["certainty"] = json!("guessed"));
    assert_has(failed_check(&workspace, "@1 --baseline base.json"), "--accept guessed");
    workspace.run(&["check", "@1", "--baseline", "base.json", "--accept", "guessed"]);
}

#[test]
fn the_baseline_setting_never_stands_for_the_capture_that_is_checked() {
    let (workspace, _) = slowed();
    workspace.write("cyclelens.toml", "baseline = '@0'");
    assert_has(workspace.refuse(&["check", "@0"]), "the very capture that is checked");
}

#[test]
fn a_baseline_of_other_versions_is_flagged() {
    let (workspace, _) = slowed();
    let mut baseline = read_json(&workspace.path("base.json"));
    baseline["versions"]["libtpu"] = json!("0.0.1");
    workspace.write("base.json", baseline.to_string());
    let warnings = workspace.run(&["check", "@1", "--baseline", "base.json"]).stderr;
    assert_has(warnings, "libtpu 0.0.1, now");
}

#[test]
fn a_kernel_that_is_gone_fails_and_a_new_one_is_flagged() {
    let (workspace, _) = slowed();
    workspace.add_capture("shapes-v6e");
    let output = workspace.try_run(&["check", "@0", "--baseline", "base.json"]).with_status(1);
    assert_has(output.stdout, "is in the baseline, and was not launched");
    assert_has(output.stderr, "is not in the baseline");
}

#[test]
fn budgets_hold_break_and_never_pass_in_silence() {
    let (workspace, _) = slowed();
    let cycles = workspace.report(&[])["kernels"].only()["cycles"].whole();
    workspace.run(&["check", "@0", "--max-cycles", &cycles.to_string(), "--max-time", "1ms"]);
    let fewer = cycles - 1;
    assert_has(
        failed_check(&workspace, &format!("@0 --max-cycles {fewer}")),
        format!("at most {},{:03}", fewer / 1000, fewer % 1000),
    );
    for (arguments, message) in [
        ("@0 --max-time 10ns", "at most 10 ns"),
        ("@0 --min-mxu 1%", "MXU use is 0%"),
        ("@0 --kernel other --max-spills 9", "matches no kernel"),
    ] {
        assert_has(failed_check(&workspace, arguments), message);
    }
    assert_has(workspace.refuse(&["check", "@0"]), "nothing to check");
    workspace.write("cyclelens.toml", "[[budgets]]\nmax_cycle = 5");
    assert_has(workspace.refuse(&["check", "@0"]), "could hide a budget");
}

#[test]
fn spills_unknown_figures_and_compile_errors_fail_a_check() {
    let workspace = Workspace::with_captures(&["broken-v6e", "spill-sm_80"]);
    let spills = workspace.report(&[])["kernels"].only()["spills"].whole();
    workspace.run(&["check", "@0", "--max-spills", &spills.to_string()]);
    assert_has(failed_check(&workspace, &format!("@0 --max-spills {}", spills - 1)), "spill");
    assert_has(failed_check(&workspace, "@0 --max-time 1s"), "unknown");
    assert_has(failed_check(&workspace, "@1 --kernel fine --max-cycles 99999"), "not compile");
}

#[test]
fn the_settings_give_the_baseline_and_budgets_for_their_target() {
    let (workspace, _) = slowed();
    workspace.write("cyclelens.toml", "baseline = 'base.json'");
    assert_has(failed_check(&workspace, "@0"), "may grow by 5");
    workspace.run(&["check", "@1"]);

    let budget = |target: &str, cycles: u64| {
        format!("[[budgets]]\nkernel = 'kernel'\ntarget = '{target}'\nmaxCycles = {cycles}\n")
    };
    workspace.write("cyclelens.toml", budget("v6e", 1_000_000) + &budget("v4", 10));
    assert_has(failed_check(&workspace, "@0"), "`kernel` `v4` matches no kernel");
    workspace.run(&["check", "@0", "--target", "v6e"]);
}

#[test]
fn the_formats_suit_their_consumers() {
    let (workspace, planted) = slowed();
    let check = |format: &str| {
        failed_check(&workspace, &format!("@0 --baseline base.json --format {format}"))
    };
    let json = |format: &str| serde_json::from_str::<Value>(&check(format)).unwrap();
    assert!(check("github").starts_with(&format!("::error file=k.py,line={planted},")));
    assert_eq!(json("json")["passed"], false);
    assert_eq!(
        json("sarif")["runs"][0]["results"].only()["locations"][0]["physicalLocation"],
        json!({ "artifactLocation": { "uri": "k.py" }, "region": { "startLine": planted } })
    );
    assert_has(check("openmetrics"), "cyclelens_failures 1\n");
}

/// A workspace with the fast kernel as `@1` and as `base.json`, and the slow one as `@0`; and the
/// line that makes it slow. The baseline was written in another folder, as a CI runner's is.
fn slowed() -> (Workspace, u64) {
    let elsewhere = Workspace::with_captures(&["fast-v6e"]);
    elsewhere.run(&["check", "@0", "--write-baseline", "base.json"]);
    let workspace = Workspace::with_captures(&["fast-v6e", "slow-v6e"]);
    std::fs::copy(elsewhere.path("base.json"), workspace.path("base.json")).unwrap();
    let planted = line_of(&workspace.path("k.py"), "jnp.sin");
    (workspace, planted)
}

fn edit_json(workspace: &Workspace, name: &str, edit: impl FnOnce(&mut Value)) {
    let mut json = read_json(&workspace.path(name));
    edit(&mut json);
    workspace.write(name, json.to_string());
}

/// What `check` prints with these arguments, with which it must fail.
#[track_caller]
fn failed_check(workspace: &Workspace, arguments: &str) -> String {
    let words: Vec<&str> = ["check"].into_iter().chain(arguments.split(' ')).collect();
    workspace.try_run(&words).with_status(1).stdout
}
