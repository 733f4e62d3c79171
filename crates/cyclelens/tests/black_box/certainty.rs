//! The marks on uncertain figures, what `check` makes of those, and the count that checks a replay.
//!
//! The attention capture is real. These tests edit its records to raise each doubt.

use serde_json::{Value, json};

use crate::support::{Client, Json, Workspace, assert_has, read_json};

const CAPTURE: &str = ".cyclelens/captures/0-format-1";

fn attention_with(change: impl Fn(&mut Value)) -> Workspace {
    let workspace = Workspace::with_captures(&["format-1"]);
    let name = format!("{CAPTURE}/manifest.json");
    let mut manifest = read_json(&workspace.path(&name));
    change(&mut manifest);
    workspace.write(&name, manifest.to_string());
    workspace
}

fn attention_counted_as(counted: &Value) -> Workspace {
    let workspace = attention_with(|_| {});
    workspace.write(&format!("{CAPTURE}/kernels/0/counted.json"), counted.to_string());
    workspace
}

/// Its first operand counts as integers that were computed from an earlier kernel's zeros.
fn guessed() -> Workspace {
    let workspace = attention_with(|manifest| {
        manifest["kernels"][0]["runs"]["follows_a_kernel"] = json!(true);
    });
    workspace.write(&format!("{CAPTURE}/kernels/0/scalars.json"), r#"{"0": [0]}"#);
    workspace
}

fn check(workspace: &Workspace, arguments: &str, status: i32) -> String {
    let arguments: Vec<&str> = ["check"].into_iter().chain(arguments.split(' ')).collect();
    workspace.try_run(&arguments).with_status(status).stdout
}

#[test]
fn a_guess_is_marked_in_every_view() {
    let workspace = guessed();
    let report = workspace.report(&[]);
    let kernel = report["kernels"].only();
    assert_eq!((&kernel["certainty"], &kernel["verdict"]), (&json!("guessed"), &Value::Null));
    workspace.write("saved.json", report.to_string());
    for arguments in [
        &["report"][..],
        &["report", "saved.json"],
        &["report", "--format", "html"],
        &["diff", "saved.json", "@0"],
    ] {
        assert_has(workspace.run(arguments).stdout, "~5");
    }

    let path = workspace.path("examples/attention.py");
    let mut client = Client::start(&workspace);
    client.open(&path);
    client.wait_for_diagnostics(&path, "stall");
    for (line, label) in client.hints(&path) {
        assert!(label.starts_with('~'), "{label}");
        let hover = client.hover(&path, line);
        assert_has(&hover, "This is a guess");
        assert_has(&hover, "--compute");
    }
}

#[test]
fn a_guess_keeps_only_a_budget_that_accepts_it() {
    let workspace = guessed();
    assert_has(check(&workspace, "@0 --max-time 1s", 1), "is a guess");
    assert_has(check(&workspace, "@0 --baseline @0", 1), "--accept guessed");
    check(&workspace, "@0 --max-time 1s --accept lower-bound", 1);
    check(&workspace, "@0 --max-time 1s --baseline @0 --accept guessed", 0);
    check(&workspace, "@0 --max-time 1us --accept guessed", 1);
    // The number of spills does not depend on how often they run.
    check(&workspace, "@0 --max-spills 99999", 0);

    workspace.write("cyclelens.toml", "[[budgets]]\nmaxTime = '1s'\naccept = ['guessed']");
    check(&workspace, "@0", 0);
    check(&workspace, "@0 --max-time 2s", 1);
    workspace.write("cyclelens.toml", "[[budgets]]\nmaxTime = '1s'\naccept = ['anything']");
    assert_has(workspace.refuse(&["check", "@0"]), "one of lower-bound, guessed, ended-early");
}

#[test]
fn a_report_of_the_first_release_gets_its_certainty_from_its_words() {
    let workspace = attention_with(|_| {});
    let mut report = workspace.report(&[]);
    let kernel = report["kernels"][0].as_object_mut().unwrap();
    kernel.remove("certainty");
    kernel["assumptions"] =
        json!(["A wait for another core or device is assumed to take no time."]);
    workspace.write("old.json", report.to_string());
    assert_has(check(&workspace, "old.json --max-time 1s", 1), "is a lower bound");
}

#[test]
fn a_run_that_ended_early_fails_unless_that_is_accepted() {
    let workspace = attention_with(|manifest| manifest["is_complete"] = json!(false));
    workspace.write("saved.json", workspace.report(&[]).to_string());
    for profile in ["@0", "saved.json"] {
        assert_has(check(&workspace, &format!("{profile} --max-time 1s"), 1), "ended early");
    }
    check(&workspace, "@0 --max-time 1s --accept ended-early", 0);

    let for_one_kernel = attention_with(|manifest| {
        (manifest["is_complete"], manifest["kernel"]) = (json!(false), json!("flash"));
    });
    check(&for_one_kernel, "@0 --max-time 1s", 0);
}

#[test]
fn a_failed_run_for_one_kernel_ended_early_in_a_capture_of_any_release() {
    let ended_early = |field: &str, value: Value| {
        let workspace = attention_with(|manifest| {
            (manifest["is_complete"], manifest["kernel"]) = (json!(false), json!("flash"));
            manifest[field] = value.clone();
        });
        workspace.report(&[])["ended_early"].clone()
    };
    assert_eq!(ended_early("has_failed", json!(true)), true);
    assert_eq!(ended_early("warnings", json!(["The program stopped early: KeyError: 1."])), true);
    assert_eq!(ended_early("warnings", json!(["The program profiles itself."])), false);
}

#[test]
fn a_budget_for_an_unknown_target_is_an_error() {
    let workspace = attention_with(|_| {});
    let budget = |target| format!("[[budgets]]\ntarget = '{target}'\nmaxTime = '1s'\n");
    workspace.write("cyclelens.toml", budget("v6e") + &budget("v7"));
    for arguments in [&["check"][..], &["check", "@0"], &["check", "@0", "--target", "v6e"]] {
        assert_has(workspace.refuse(arguments), "a budget names an unknown target");
    }
}

#[test]
fn flops_and_bytes_are_those_that_the_shapes_imply() {
    let report = attention_with(|_| {}).report(&[]);
    let kernel = report["kernels"].only();
    // Two matmuls, each of 2,048 queries by 2,048 keys by 128 features.
    assert_eq!(kernel["flops"], 2.0 * 2.0 * 2048.0 * 2048.0 * 128.0);
    assert_eq!(kernel["operands"][0]["bytes"], 2048 * 128 * 2);
}

#[test]
fn a_replay_that_disagrees_with_the_count_is_a_lower_bound_with_a_warning() {
    let too_many_flops = json!({ "matmuls": [{ "dtypes": [], "flops": 1e12 }], "operands": [] });
    let bytes = json!({ "least": 7, "most": 9 });
    let other_bytes = json!({ "matmuls": null, "operands": [bytes, bytes, bytes, bytes] });
    for (counted, cause) in [(too_many_flops, "at the chip's peak"), (other_bytes, "imply 9")] {
        let report = attention_counted_as(&counted).report(&[]);
        let kernel = report["kernels"].only();
        assert_eq!(
            (&kernel["certainty"], &kernel["verdict"]),
            (&json!("lower-bound"), &Value::Null)
        );
        assert_has(report["warnings"].only().text(), cause);
    }
}

#[test]
fn a_share_of_a_guess_is_marked() {
    let workspace = guessed();
    let page = workspace.run(&["report", "--format", "html"]).stdout;
    assert_has(&page, "<small>~100% of the cost");
    assert_has(&page, "<span class=spare>~33%</span>");
    let listing = workspace.run(&["report", "--full"]).stdout;
    let rows = Vec::from_iter(listing.lines().filter(|row| row.contains("s = jnp.dot")));
    assert!(rows.len() == 2 && rows.iter().all(|row| row.contains("~33%")), "{rows:?}");

    workspace.write("cyclelens.toml", "hints.unit = 'share'");
    let (path, mut client) = (workspace.path("examples/attention.py"), Client::start(&workspace));
    client.open_annotated(&path);
    assert_eq!(client.command("hotLines", json!({}))[0]["lines"][0]["label"], "~33%");
}

#[test]
fn every_percentage_in_the_hints_and_hovers_of_a_guess_is_marked() {
    let workspace = guessed();
    let (path, mut client) = (workspace.path("examples/attention.py"), Client::start(&workspace));
    client.open_annotated(&path);
    let mut percentages = 0;
    for (line, label) in client.hints(&path) {
        let text = format!("{label}\n{}", client.hover(&path, line));
        // The sentence on accuracy is about other kernels.
        let rows = text.lines().filter(|row| !row.starts_with("- Accuracy"));
        for word in rows.flat_map(str::split_whitespace).filter(|word| word.contains('%')) {
            assert!(word.contains('~'), "{word} has no mark in {text}");
            percentages += 1;
        }
    }
    assert!(percentages > 20, "{percentages}");
}
