//! What every view says of a prediction, and what `diff` and `check` make of one.
//!
//! No test here depends on a predicted figure's exact value, which moves with the model.

use serde_json::{Value, json};

use crate::support::{
    Client, Json, Workspace, assert_has, assert_lacks, assert_near, line_of, read_json, uri,
};

const ATTENTION: &str = "predicted/attention-v6e";

fn check(workspace: &Workspace, arguments: &str, status: i32) -> String {
    let arguments: Vec<&str> = ["check"].into_iter().chain(arguments.split(' ')).collect();
    workspace.try_run(&arguments).with_status(status).stdout
}

/// Fails if a count of cycles, a time or a percentage in `text` has no mark.
#[track_caller]
fn assert_marked(text: &str) {
    let words = Vec::from_iter(
        text.split_whitespace().map(|it| it.trim_matches(['(', ')', '*', ',', '.', ';', ':'])),
    );
    for (index, word) in words.iter().enumerate() {
        let has_unit = words.get(index + 1).is_some_and(|it| ["cy", "cycles", "µs"].contains(it));
        let is_bare = word.starts_with(|c: char| c.is_ascii_digit());
        assert!(!is_bare || !(has_unit || word.ends_with('%')), "`{word}` has no mark in: {text}");
    }
}

#[test]
fn every_predicted_figure_of_a_report_is_marked() {
    for name in [ATTENTION, "predicted/findings-v5e", "predicted/pipeline-tpu7x"] {
        let workspace = Workspace::with_captures(&[name]);
        let mut report = workspace.report(&[]);
        // The accuracy is a measured figure, and so has no mark.
        for kernel in report["kernels"].as_array_mut().unwrap() {
            kernel["validation"] = Value::Null;
        }
        workspace.write("saved.json", report.to_string());
        let text = workspace.run(&["report", "saved.json", "--full"]).stdout;
        assert_has(&text, "predicted for");
        assert_marked(&text);
        assert_lacks(&text, "spills");
    }
}

#[test]
fn the_json_has_no_figure_that_needs_a_compile() {
    let workspace = Workspace::with_captures(&["predicted/findings-v5e"]);
    for kernel in workspace.report(&[])["kernels"].items() {
        assert_eq!((&kernel["basis"], &kernel["spills"]), (&json!("predicted"), &Value::Null));
        assert!(kernel["model_revision"].is_u64());
        assert!(kernel["lines"].items().iter().all(|line| line["instructions"].is_null()));
    }
    assert_has(workspace.refuse(&["report", "--format", "cycle-counts"]), "a compiled estimate");
}

#[test]
fn a_saved_range_is_shown_unless_the_figure_is_a_guess() {
    let workspace = Workspace::with_captures(&[ATTENTION]);
    let mut report = workspace.report(&[]);
    let time = report["kernels"][0]["time_us"].number();
    report["kernels"][0]["range_us"] = json!([time * 0.75, time * 1.25]);
    workspace.write("saved.json", report.to_string());
    for format in ["text", "html"] {
        assert_has(workspace.run(&["report", "saved.json", "--format", format]).stdout, "µs ±25%");
    }
    let high = workspace.report(&["saved.json"])["kernels"][0]["range_us"][1].number();
    assert_near(high, time * 1.25, 1e-6);

    let (path, mut client) = (workspace.path("examples/attention.py"), Client::start(&workspace));
    client.command("open", json!({ "profile": uri(&workspace.path("saved.json")) }));
    client.open(&path);
    client.wait_for_hint(&path, line_of(&path, "def flash"), "k cy ±25% · v6e predicted");

    report["kernels"][0]["certainty"] = json!("guessed");
    workspace.write("guess.json", report.to_string());
    assert_eq!(workspace.report(&["guess.json"])["kernels"][0]["range_us"], Value::Null);
    assert_has(workspace.run(&["report", "guess.json"]).stdout, "predicted for v6e · a guess");
}

#[test]
fn the_editor_shows_a_prediction_as_one() {
    let workspace = Workspace::with_captures(&[ATTENTION]);
    let (path, mut client) = (workspace.path("examples/attention.py"), Client::start(&workspace));
    client.open_annotated(&path);
    let [definition, exp, looped] =
        ["def flash", " p = jnp.exp", "fori_loop"].map(|text| line_of(&path, text));
    for (line, label) in client.hints(&path) {
        assert!(label.starts_with('~'), "{label}");
        if line != definition {
            assert_marked(&client.hover(&path, line));
        }
    }
    assert!(client.hint(&path, definition).ends_with(" · v6e predicted"));
    assert_has(client.hover(&path, definition), "VMEM: at least");
    assert_has(client.hover(&path, looped), "- 64 iterations of ~");
    assert_has(client.hint(&path, looped), "MXU ~");
    assert_lacks(client.hover(&path, exp), "instructions");

    let listing = client.command("code", json!({ "uri": uri(&path), "line": exp }));
    let mut marked = listing["text"].text().lines().filter(|row| row.starts_with('>'));
    assert!(marked.any(|row| row.contains("math.exp")), "{}", listing["text"].text());
    let bundles = json!({ "uri": uri(&path), "line": exp, "kind": "llo" });
    assert_has(client.refusal("code", bundles), "needs a compile");
}

#[test]
fn a_hint_has_an_arrow_only_against_the_same_engine() {
    let workspace = Workspace::with_captures(&["predicted/fast-v6e", "predicted/slow-v6e"]);
    let (path, mut client) = (workspace.path("k.py"), Client::start(&workspace));
    let definition = line_of(&path, "def kernel");
    client.open(&path);
    client.wait_for_hint(&path, definition, "~▲");
    workspace.add_capture("slow-v6e");
    client.wait_for_hint(&path, definition, "v6e estimated");
    let has_arrow =
        |client: &mut Client| client.hints(&path).values().any(|it| it.contains(['▲', '▼']));
    assert!(!has_arrow(&mut client));

    client.act(&path, definition, "Compare with");
    assert_has(client.hover(&path, definition), "by the other engine");
    assert!(!has_arrow(&mut client));
}

#[test]
fn an_editor_judges_no_budget_by_a_prediction_that_a_compile_is_about_to_replace() {
    for (libtpu, findings) in [("missing", 1), ("installed", 0)] {
        let workspace = Workspace::with_captures(&[ATTENTION]);
        workspace.write("cyclelens.toml", "budgets = [{ maxTime = '1s' }]");
        let name = ".cyclelens/captures/0-attention-v6e/manifest.json";
        let mut manifest = read_json(&workspace.path(name));
        (manifest["engine"], manifest["libtpu"]) = (json!("auto"), json!(libtpu));
        workspace.write(name, manifest.to_string());
        let (path, mut client) =
            (workspace.path("examples/attention.py"), Client::start(&workspace));
        client.open(&path);
        client.wait_for_diagnostics(&path, "mxu-idle");
        assert_eq!(client.found(&path, "budget").len(), findings);
        check(&workspace, "@0", 1);
    }
}

#[test]
fn the_page_lists_a_predictions_ops_and_no_bundles() {
    let page = Workspace::with_captures(&[ATTENTION]).run(&["report", "--format", "html"]).stdout;
    for part in ["predicted for v6e", "math.exp", "predicted schedule"] {
        assert_has(&page, part);
    }
    assert_lacks(&page, "bundle");
}

#[test]
fn a_prediction_passes_a_check_only_if_chosen_or_accepted() {
    let workspace = Workspace::with_captures(&[ATTENTION]);
    assert_has(check(&workspace, "@0 --max-time 1s", 1), "`--accept predicted`");
    assert_has(check(&workspace, "@0 --baseline @0", 1), "`--engine predict`");
    check(&workspace, "@0 --max-time 1s --accept guessed", 1);
    check(&workspace, "@0 --max-time 1s --baseline @0 --accept predicted", 0);
    check(&workspace, "@0 --max-time 1s --baseline @0 --engine predict", 0);
    assert_has(check(&workspace, "@0 --max-time 1us --engine predict", 1), "time is ~");
    assert_has(check(&workspace, "@0 --max-spills 99999 --engine predict", 1), "Only a compile");
    let other = ["check", "@0", "--max-time", "1s", "--engine", "compile"];
    assert_has(workspace.refuse(&other), "from the other engine");
    for settings in ["engine = 'predict'", "budgets = [{ accept = ['predicted'] }]"] {
        workspace.write("cyclelens.toml", settings);
        check(&workspace, "@0 --max-time 1s", 0);
    }
}

#[test]
fn a_prediction_is_not_compared_with_a_compile() {
    let workspace = Workspace::with_captures(&["format-1", ATTENTION]);
    assert_has(workspace.run(&["diff", "@1", "@0"]).stdout, "since the engines differ");
    let diff = workspace.run(&["diff", "@1", "@0", "--format", "json"]).json();
    let change = diff["kernels"].only();
    assert_eq!((&change["change"], &change["verdict"]), (&Value::Null, &json!("unknown")));
    assert_eq!((&change["lines"], &change["findings_removed"]), (&json!([]), &json!([])));
    let generous = "--max-regression 100% --accept predicted";
    assert_has(check(&workspace, &format!("@0 --baseline @1 {generous}"), 1), "which needs libtpu");
    assert_has(check(&workspace, &format!("@1 --baseline @0 {generous}"), 1), "that was predicted");
}

#[test]
fn a_predicted_baseline_finds_a_regression_until_the_model_changes() {
    let workspace = Workspace::with_captures(&["predicted/fast-v6e", "predicted/slow-v6e"]);
    check(&workspace, "@1 --write-baseline b.json", 0);
    check(&workspace, "@1 --baseline b.json --engine predict", 0);
    let annotations = check(&workspace, "@0 --baseline b.json --engine predict --format github", 1);
    assert_has(annotations, "went from ~");

    let mut baseline = workspace.report(&["b.json"]);
    baseline["kernels"][0]["model_revision"] = json!(u32::MAX);
    workspace.write("b.json", baseline.to_string());
    assert_has(check(&workspace, "@1 --baseline b.json --engine predict", 1), "has changed");
}
