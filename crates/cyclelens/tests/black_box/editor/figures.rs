//! Hints, hovers, diagnostics and code actions on a file as it was recorded.

use serde_json::json;

use super::{DEF, DOT, EXP, LAUNCH, LOOP, attention};
use crate::support::{Client, Json, Workspace, assert_has, line_of, only, read, start_line, uri};

#[test]
fn a_new_capture_brings_hints_diagnostics_and_hovers() {
    let recorded = Workspace::with_captures(&["format-1"]);
    let (workspace, name) = (Workspace::new(), "examples/attention.py");
    let path = workspace.write(name, read(&recorded.path(name)));
    let mut client = Client::start(&workspace);
    client.open(&path);
    assert_eq!(client.raw_hints(&path), json!([]));
    assert_eq!(client.unasked_actions(&path, DOT), json!([]));

    workspace.add_capture("format-1");
    client.wait_until(|client| client.refreshes > 0);
    let hints = client.hints(&path);
    assert!(hints[&DEF].ends_with("v6e estimated"), "{hints:?}");
    assert_has(&hints[&LOOP], "MXU");
    let stall = only(client.wait_for_diagnostics(&path, "stall"));
    assert_eq!((start_line(&stall), stall["severity"].whole()), (DOT, 2));
    assert_has(client.hover(&path, LOOP), "64 iterations");
    assert_has(client.hover(&path, LAUNCH), "8 grid steps");
    assert_has(client.hover(&path, EXP), "`jnp.exp(s - new_top)`");

    let report = workspace.report(&[]);
    let cycles = &report["kernels"].only()["lines"].with("line", DOT)["inclusive_cycles"];
    assert_has(client.hover(&path, DOT).replace(',', ""), format!("**{cycles} cycles"));
}

#[test]
fn a_definition_and_a_launch_offer_to_estimate_and_to_capture() {
    let workspace = Workspace::with_captures(&["two-cores-v5p"]);
    let path = workspace.write("other.py", read(&workspace.path("two_cores.py")));
    let mut client = Client::start_with(&workspace, "utf-16", json!({ "target": "v5e" }));
    client.open(&path);
    let titles = client.titles(&path, line_of(&path, "def matmul"), "");
    assert_eq!(client.titles(&path, line_of(&path, "pl.pallas_call"), ""), titles);
    for title in ["Estimate cycles (v5e)", "Estimate for tpu7x", "Capture a profile"] {
        assert!(titles.iter().any(|offered| offered == title), "{title} is not in {titles:?}");
    }
}

#[test]
fn the_quick_fix_gives_an_operand_more_buffers() {
    let workspace = Workspace::with_captures(&["pipeline-tpu7x"]);
    let (path, mut client) = (workspace.path("pipeline.py"), Client::start(&workspace));
    client.open(&path);
    let line = line_of(&path, "pl.Buffered(1)");
    assert_eq!(start_line(&only(client.wait_for_diagnostics(&path, "dma-wait"))), line);

    let report = workspace.report(&[]);
    let buffers = &report["kernels"].only()["findings"].with("code", "dma-wait")["buffers"];
    let actions = client.unasked_actions(&path, line);
    let fix = actions.with("kind", "quickfix");
    assert_eq!(fix["title"], format!("Give this operand {buffers} buffers"));
    let edit = fix["edit"]["changes"][uri(&path)].only();
    assert_eq!(start_line(edit), line);
    let [start, end] = ["start", "end"].map(|end| edit["range"][end]["character"].whole() as usize);
    let before = read(&path).lines().nth(line as usize - 1).unwrap().to_owned();
    let after = [&before[..start], edit["newText"].text(), &before[end..]].concat();
    assert_eq!(after, before.replace("Buffered(1)", &format!("Buffered({buffers})")));
}

#[test]
fn settings_take_effect_at_once() {
    let (_workspace, path, mut client) = attention();
    client.wait_for_diagnostics(&path, "stall");
    client.settings = json!({ "hints": { "floor": 0.3, "unit": "time" }, "thresholds.stall": 0.5 });
    client.notify("workspace/didChangeConfiguration", json!({ "settings": null }));
    client.wait_until(|client| client.found(&path, "stall").is_empty());
    assert_eq!(client.hint(&path, EXP), "");
    assert_has(client.hint(&path, DOT), "µs");

    client.act(&path, DOT, "Switch hints to share");
    assert!(client.hint(&path, DOT).split(' ').next().unwrap().ends_with('%'));
    assert_eq!(client.command("setUnit", json!({ "uri": uri(&path) })), "per-iteration");
    assert_has(client.hint(&path, DOT), "cy/it");
}

#[test]
fn errors_reach_the_user_and_the_figures_stay() {
    let (workspace, path, mut client) = attention();
    let (before, file) = (client.hints(&path), uri(&path));
    for (name, argument, reason) in [
        ("estimate", json!({ "uri": file, "target": "v9" }), "unknown target"),
        ("estimate", json!({ "uri": "untitled:x" }), "not a file on disk"),
        ("estimate", json!({ "uri": 5 }), "bad argument"),
        ("open", json!({ "profile": file }), "is a program"),
        ("code", json!({ "uri": file, "line": 1 }), "in no kernel"),
        ("show", json!({ "uri": file, "target": "v4" }), "no such capture"),
        ("nothing", json!({}), "no command"),
    ] {
        assert_has(client.refusal(name, argument), reason);
    }
    client.command("estimate", json!({ "uri": file, "python": "no-such-python" }));
    assert_has(client.take_message(), "no-such-python");

    workspace.write("broken/manifest.json", "{");
    let stored = workspace.path(".cyclelens/captures/9-broken");
    std::fs::rename(workspace.path("broken"), stored).unwrap();
    assert_has(client.take_message(), "not a whole capture");
    assert_eq!(client.hints(&path), before);
}

#[test]
fn a_capture_that_is_copied_in_file_by_file_is_read_whole() {
    for (first, last) in [("kernels", "manifest.json"), ("manifest.json", "kernels")] {
        let (recorded, name) = (Workspace::with_captures(&["format-1"]), "examples/attention.py");
        let workspace = Workspace::with_captures(&["mended-v6e"]);
        let path = workspace.write(name, read(&recorded.path(name)));
        let folder = workspace.path(".cyclelens/captures/1-arriving");
        let bring = |part: &str| {
            let from = recorded.path(".cyclelens/captures/0-format-1").join(part);
            std::fs::rename(from, folder.join(part)).unwrap();
        };
        std::fs::create_dir(&folder).unwrap();
        bring("sources");
        bring(first);
        let mut client = Client::start(&workspace);
        client.open(&path);
        // The other capture's hints show that the server has looked at the store.
        client.open_annotated(&workspace.path("k.py"));

        bring(last);
        client.wait_for_hint(&path, DOT, "33%");
        // The server has said what the capture lacked.
        client.shut_down();
        client.messages.clear();
    }
}
