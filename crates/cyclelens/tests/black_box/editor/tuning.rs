//! A search's result in reports and in the editor. The captures are real, and the results are
//! **assembled**: only the original's figure is the model's. `tests/test_tuning_editors.py` has real ones.

use std::fs;
use std::path::{Path, PathBuf};

use cyclelens_model::tuning::{
    Candidate, Cause, Check, Effect, Figures, Rejection, Tunable, Tuning,
};
use cyclelens_workspace::tuning::kept;
use cyclelens_workspace::{Job, Settings, Work, load};
use serde_json::{Value, json};

use crate::support::{
    Client, Json, Workspace, assert_has, assert_lacks, line_of, only, read, read_json, start_line,
    uri,
};

const TITLE: &str = "BLOCK_Q 256 → 1024, BLOCK_K 256 → 512: about 3× faster";

fn predicted() -> (Workspace, PathBuf) {
    let workspace = Workspace::with_captures(&["predicted/attention-v6e"]);
    let path = workspace.path("examples/attention.py");
    (workspace, path)
}

fn tunable(path: &Path, name: &str, line: u64, columns: [u32; 2]) -> Tunable {
    let [start, end] = columns.map(|column| (line as u32, column));
    let (name, file) = (name.to_owned(), path.to_string_lossy().into_owned());
    Tunable { name, effects: vec![Effect::Blocks], file, places: vec![start..end] }
}

fn candidate(values: &[&str], figures: Option<Figures>) -> Candidate {
    let values = values.iter().map(ToString::to_string).collect();
    Candidate { values, figures, rejected: None }
}

/// Keeps what `assemble` makes of the figures of the newest capture's kernel `name`.
fn keep(workspace: &Workspace, name: &str, assemble: impl Fn(Option<Figures>) -> Tuning) {
    let (root, settings) = (workspace.root.clone(), Settings::default());
    let profile = load(None, &root, &settings).unwrap();
    let kernel = only(profile.report.kernels.iter().filter(|it| it.identity.name == name));
    let job = Job {
        root,
        command: profile.capture.as_ref().unwrap().manifest.command.clone(),
        kernel: None,
        work: Work::Estimate { target: None, options: settings.estimating() },
        usual_targets: Vec::new(),
        python: None,
        must_set_up: false,
    };
    let (id, target) = (kernel.identity.id.clone(), "v6e".to_owned());
    let tuning = Tuning {
        kernel: id,
        name: name.to_owned(),
        target,
        tie: 0.05,
        ..assemble(Figures::of(kernel))
    };
    kept::keep(&job, &profile.texts, kernel, &tuning);
}

fn keep_attention(workspace: &Workspace, path: &Path) {
    let line = line_of(path, "BLOCK_Q, BLOCK_K = ");
    keep(workspace, "flash", |original| {
        let faster =
            original.map(|it| Figures { cycles: it.cycles / 3, time_us: it.time_us / 3.0, ..it });
        Tuning {
            tunables: vec![
                tunable(path, "BLOCK_Q", line, [19, 22]),
                tunable(path, "BLOCK_K", line, [24, 27]),
            ],
            candidates: vec![
                candidate(&["1024", "512"], faster),
                candidate(&["256", "256"], original),
            ],
            original: 1,
            best: Some(0),
            results: Check::Passed,
            compile: Check::NotMade("libtpu is not installed".to_owned()),
            ..Tuning::default()
        }
    });
}

fn quick_fixes(client: &mut Client, path: &Path, line: u64) -> Vec<Value> {
    let actions = client.unasked_actions(path, line);
    actions.items().iter().filter(|action| action["kind"] == "quickfix").cloned().collect()
}

/// Lists a fix's edits of the file, each as its line from 1, its columns and its text.
fn edits(fix: &Value, path: &Path) -> Vec<(u64, [u64; 2], String)> {
    let edit = |it: &Value| {
        let columns = ["start", "end"].map(|end| it["range"][end]["character"].whole());
        (start_line(it), columns, it["newText"].text().to_owned())
    };
    fix["edit"]["changes"][uri(path)].items().iter().map(edit).collect()
}

fn messages(workspace: &Workspace) -> String {
    workspace.report(&[])["kernels"][0]["findings"].to_string()
}

fn result_file(workspace: &Workspace) -> PathBuf {
    only(kept::files(&workspace.root)).1
}

#[test]
fn a_report_names_the_tried_edit_in_place_of_its_advice() {
    let (workspace, path) = predicted();
    let untried = workspace.run(&["report"]).stdout;
    assert_has(&untried, "larger blocks");
    assert_eq!(untried.matches("cyclelens tune").count(), 1);

    keep_attention(&workspace, &path);
    assert_has(messages(&workspace), TITLE);
    assert_lacks(messages(&workspace), "larger blocks");
    let tried = workspace.run(&["report"]).stdout;
    assert_has(Vec::from_iter(tried.split_whitespace()).join(" "), TITLE);
    assert_lacks(tried, "cyclelens tune");
}

#[test]
fn a_result_changes_no_check_and_no_baseline() {
    let (workspace, path) = predicted();
    let check = |file| {
        let arguments = ["check", "@0", "--accept", "predicted", "--format", "json"];
        let output = workspace.run(&[&arguments[..], &["--write-baseline", file]].concat());
        (output.stdout, read(&workspace.path(file)))
    };
    let before = check("before.json");
    keep_attention(&workspace, &path);
    assert_eq!(check("after.json"), before);
}

#[test]
fn an_edit_that_no_finding_suggests_is_a_finding_that_no_diff_lists() {
    let (workspace, path) = predicted();
    keep_attention(&workspace, &path);
    let file = result_file(&workspace);
    fs::write(&file, read(&file).replace("\"Blocks\"", "\"Buffers\"")).unwrap();
    let report = workspace.report(&[]);
    let findings = report["kernels"][0]["findings"].items();
    let tuned = only(findings.iter().filter(|finding| finding["code"] == "tuned"));
    assert_eq!(tuned["message"], format!("Tuning found {TITLE}."));
    assert_eq!(tuned["line"], line_of(&path, "def flash"));
    assert_has(workspace.run(&["report"]).stdout, TITLE);

    workspace.write("saved.json", report.to_string());
    assert_lacks(workspace.run(&["diff", "saved.json", "@0", "--format", "json"]).stdout, "tuned");
}

#[test]
fn a_result_that_is_damaged_or_of_another_kernel_is_ignored() {
    let (workspace, path) = predicted();
    let untried = messages(&workspace);
    keep_attention(&workspace, &path);
    let file = result_file(&workspace);
    let whole = read_json(&file);
    let source = format!("/sources/{}", path.to_string_lossy().replace('/', "~1"));
    for (pointer, value) in [
        ("", json!("text")),
        ("/subject", json!("another variant")),
        (&*source, json!(read(&path).replace("2048, 128", "4096, 128"))),
        ("/tuning/original", json!(2)),
        ("/tuning/best", json!(9)),
        ("/tuning/candidates/0/values", json!(["1024"])),
        ("/tuning/candidates/1/figures", Value::Null),
        ("/tuning/candidates/1/figures/cycles", json!(1)),
        ("/tuning/candidates/1/figures/basis", json!("estimated")),
        ("/tuning/tunables/0/file", json!("/elsewhere.py")),
        ("/tuning/tunables/0/places/0/end", json!([9_999, 0])),
        ("/tuning/tunables/1/places/0/start", json!([0, 0])),
    ] {
        let mut changed = whole.clone();
        *changed.pointer_mut(pointer).unwrap() = value;
        fs::write(&file, changed.to_string()).unwrap();
        assert_eq!(messages(&workspace), untried, "{pointer}");
    }
}

#[test]
fn a_result_holds_for_a_capture_whose_comments_differ() {
    let (workspace, path) = predicted();
    keep_attention(&workspace, &path);
    let (file, line) = (result_file(&workspace), line_of(&path, "BLOCK_Q, BLOCK_K = "));
    let mut result = read_json(&file);
    result["sources"][path.to_str().unwrap()] = json!(format!("# Since removed.\n{}", read(&path)));
    for tunable in 0..2 {
        for end in ["start", "end"] {
            result["tuning"]["tunables"][tunable]["places"][0][end][0] = json!(line + 1);
        }
    }
    fs::write(file, result.to_string()).unwrap();
    assert_eq!(
        workspace.report(&[])["kernels"][0]["findings"][0]["related"].items().last().unwrap()["line"],
        line
    );
    assert_has(messages(&workspace), TITLE);
}

#[test]
fn only_the_newest_results_are_kept() {
    let (workspace, path) = predicted();
    let date = std::time::UNIX_EPOCH;
    for number in 0..40 {
        let old = workspace.write(&format!(".cyclelens/cache/tuning-{number}.json"), "");
        fs::File::open(old).unwrap().set_modified(date).unwrap();
    }
    keep_attention(&workspace, &path);
    assert_eq!(kept::files(&workspace.root).len(), 32);
    assert_has(messages(&workspace), TITLE);
}

#[test]
fn the_fix_appears_by_itself_follows_comments_and_goes_with_the_code() {
    let (workspace, path) = predicted();
    let [values, definition, launch, dot, idle] =
        ["BLOCK_Q, BLOCK_K = ", "def flash", "pl.pallas_call(", "s = jnp.dot", "q = q_ref"]
            .map(|part| line_of(&path, part));
    let mut client = Client::start(&workspace);
    client.open_annotated(&path);
    for line in [definition, launch, dot] {
        assert_eq!(client.titles(&path, line, "Tune"), ["Tune this kernel (v6e)"]);
    }
    assert_eq!(client.unasked_actions(&path, dot), json!([]));
    assert_has(client.refusal("candidates", json!({ "uri": uri(&path) })), "Tune one first");

    keep_attention(&workspace, &path);
    let stall = |client: &mut Client| Value::from(client.found(&path, "stall")).to_string();
    client.wait_until(|client| stall(client).contains(TITLE));
    for line in [values, definition, launch, dot] {
        assert_eq!(only(quick_fixes(&mut client, &path, line))["title"], TITLE);
    }
    assert_eq!(quick_fixes(&mut client, &path, idle), [Value::Null; 0]);

    client.act(&path, definition, "Show the candidates");
    let table = read(&workspace.path(".cyclelens/views/flash-candidates.txt"));
    for part in [TITLE, "best", "original", "It was not compiled, because libtpu", "results agree"]
    {
        assert_has(&table, part);
    }

    client.edit(
        &path,
        [values - 1, 0],
        [values, 0],
        "# 😀\r\n\r\nBLOCK_Q,BLOCK_K = 256,256  # 256\r\n",
    );
    let fix = only(quick_fixes(&mut client, &path, definition + 2));
    let expected = [([18, 21], "1024"), ([22, 25], "512")];
    assert_eq!(edits(&fix, &path), expected.map(|(at, text)| (values + 2, at, text.to_owned())));

    client.insert(&path, [idle + 1, 4], "q = 0; ");
    assert_eq!(quick_fixes(&mut client, &path, definition + 2), [Value::Null; 0]);
    client.wait_until(|client| stall(client).contains("Out of date"));
    assert_lacks(stall(&mut client), "faster");
    assert_eq!(client.titles(&path, definition + 2, "Show the candidates"), [""; 0]);
}

#[test]
fn an_overflow_offers_a_search_and_then_the_smallest_change_that_fits() {
    let workspace = Workspace::with_captures(&["predicted/broken-v6e"]);
    let (path, mut client) = (workspace.path("broken.py"), Client::start(&workspace));
    let (sizes, launch) = (line_of(&path, "huge = "), line_of(&path, "# too large"));
    client.open_annotated(&path);
    assert_eq!(
        client.titles(&path, launch, "Tune"),
        ["Tune this kernel until it fits in VMEM (v6e)"]
    );

    let fine = load(None, &workspace.root, &Settings::default()).unwrap();
    let figures = fine.report.kernels.iter().find_map(Figures::of);
    keep(&workspace, "oversized", |_| {
        let rejected = Some(Rejection { cause: Cause::Vmem, message: String::new() });
        let original = Candidate { rejected, ..candidate(&["8192"], None) };
        Tuning {
            tunables: vec![tunable(&path, "rows", sizes, [29, 33])],
            candidates: vec![candidate(&["64"], figures), candidate(&["256"], figures), original],
            original: 2,
            best: Some(0),
            smallest_fit: Some(1),
            ..Tuning::default()
        }
    });
    let errors =
        |client: &mut Client| Value::from(client.found(&path, "compile-error")).to_string();
    client
        .wait_until(|client| errors(client).contains("the smallest that fits is rows 8192 → 256"));
    assert_lacks(errors(&mut client), "Try smaller blocks");
    let fixes = quick_fixes(&mut client, &path, launch);
    assert_eq!(fixes[0]["title"], "rows 8192 → 64: fits in VMEM");
    assert_eq!(edits(&fixes[1], &path), [(sizes, [29, 33], "256".to_owned())]);
}

#[test]
fn the_compilers_own_overflow_offers_a_search_too() {
    let workspace = Workspace::with_captures(&["broken-v6e"]);
    let (path, mut client) = (workspace.path("broken.py"), Client::start(&workspace));
    client.open_annotated(&path);
    let titles = ["# too large", "# unsupported op"]
        .map(|it| client.titles(&path, line_of(&path, it), "Tune"));
    assert_eq!(titles, [&["Tune this kernel until it fits in VMEM (v6e)"][..], &[]]);
}

#[test]
fn only_a_pallas_kernel_on_a_modelled_chip_is_offered_a_search() {
    let workspace = Workspace::new();
    let pallas = workspace.write("p.py", "def kernel(x_ref):\n    pass\n");
    let triton = workspace.write("t.py", "import triton\n@triton.jit\ndef kernel(x):\n    pass\n");
    let mut client = Client::start(&workspace);
    assert_eq!(client.titles(&pallas, 1, "Tune"), ["Tune this kernel (v6e)"]);
    assert_eq!(client.titles(&triton, 3, "Tune"), [""; 0]);
    for (argument, reason) in [
        (json!({ "uri": uri(&triton), "line": 4 }), "only a Pallas kernel"),
        (json!({ "uri": uri(&pallas), "target": "sm_90" }), "only a Pallas kernel"),
        (json!({ "uri": uri(&pallas), "budget": "soon" }), "a time such as"),
        (json!({ "uri": uri(&pallas), "vary": ["BLOCK"] }), "lacks a name or a value"),
    ] {
        assert_has(client.refusal("tune", argument), reason);
    }
    let sheet = cyclelens_machine::Target::all().iter().find(|it| it.datasheet().is_some());
    workspace.write("cyclelens.toml", format!("target = '{}'", sheet.unwrap().name()));
    client.wait_until(|client| client.titles(&pallas, 1, "Tune").is_empty());
}
