//! Figures that no longer hold never look fresh, and those that still hold always do.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{BLOCK_SIZES, DOT, attention};
use crate::support::{
    Client, Json, Workspace, assert_has, assert_lacks, line_of, read, read_json, uri,
};

/// The capture of `k.py` is given a module of constants, as if the program had imported that.
fn with_module(copy: Option<&str>) -> (Workspace, PathBuf) {
    let workspace = Workspace::with_captures(&["fast-v6e"]);
    let folder = ".cyclelens/captures/0-fast-v6e";
    let mut manifest = read_json(&workspace.path(folder).join("manifest.json"));
    manifest["sources"]["lib/sizes.py"] = json!(copy.map(|_| "sources/1-sizes.py"));
    workspace.write(&format!("{folder}/manifest.json"), manifest.to_string());
    workspace.write(&format!("{folder}/sources/1-sizes.py"), copy.unwrap_or_default());
    workspace.write("lib/sizes.py", "step = 8\n");
    let path = workspace.path("k.py");
    (workspace, path)
}

fn open(workspace: &Workspace, path: &Path) -> Client {
    let mut client = Client::start(workspace);
    client.open_annotated(path);
    client
}

/// Every hint, heat mark, hover and hot line must show it.
#[track_caller]
fn assert_out_of_date(client: &mut Client, path: &Path, reason: &str) {
    let status = client.status(path);
    assert!(status["hints"].items().len() > 1, "{status}");
    for hint in status["hints"].items() {
        assert_eq!((&hint["stale"], &hint["heat"]), (&json!(true), &json!(null)), "{hint}");
        let line = hint["line"].whole();
        if hint["label"] != "stale" {
            assert_has(client.hint(path, line), "out of date");
            assert_has(client.hover(path, line), reason);
        }
    }
    for kernel in client.command("hotLines", json!({})).items() {
        for hot in kernel["lines"].items().iter().chain([kernel]) {
            assert_has(hot["label"].text(), "out of date");
        }
    }
}

#[test]
fn a_new_block_size_marks_every_hint() {
    let (_workspace, path, mut client) = attention();
    let before = client.hints(&path);
    client.insert(&path, [BLOCK_SIZES - 1, 99], " // 2");
    assert_out_of_date(&mut client, &path, "`attention.py` has changed");
    assert_eq!(client.hints(&path).len(), before.len());
    assert_eq!(client.hint(&path, DOT), "18k cy · out of date");
}

#[test]
fn a_top_level_call_counts_and_a_reformat_does_not() {
    let (workspace, path) = with_module(Some("step = 8\n"));
    let (mut client, text) = (open(&workspace, &path), read(&path));
    let labels = |client: &mut Client| client.hints(&path).into_values().collect::<Vec<_>>();
    let before = labels(&mut client);
    let wrapped = text.replace("    ", "  ").replace("exp(x)  # body", "exp(\n(x),\n)");
    client.save(&path, &wrapped.replace("before an edit", "in other words"));
    assert_eq!(labels(&mut client), before);

    client.save(&path, &text.replace("\nx =", "\njax.config.update('precision', 'highest')\nx ="));
    assert_out_of_date(&mut client, &path, "`k.py` has changed");
}

#[test]
fn a_module_that_is_not_open_counts_when_it_is_saved_or_removed() {
    let (workspace, path) = with_module(Some("step = 8\n"));
    let mut client = open(&workspace, &path);
    let fresh = client.hints(&path);
    client.wait_until(|client| client.refreshes > 0);
    let mut change = |change: &dyn Fn(), reason: Option<&str>| {
        let refreshes = client.refreshes;
        change();
        client.wait_until(|client| client.refreshes > refreshes);
        match reason {
            Some(reason) => assert_out_of_date(&mut client, &path, reason),
            None => assert_eq!(client.hints(&path), fresh),
        }
    };
    change(&|| drop(workspace.write("lib/sizes.py", "step = 4\n")), Some("`sizes.py` has changed"));
    change(&|| drop(workspace.write("lib/sizes.py", "step = 8  # rows\n")), None);
    workspace.write("elsewhere/sizes.py", "step = 8\n");
    let removed = "`sizes.py` has been removed";
    change(&|| fs::remove_dir_all(workspace.path("lib")).unwrap(), Some(removed));
    assert_out_of_date(&mut open(&workspace, &path), &path, removed);
}

/// SHA-256 of `step = 8` and a line end.
const STEP_8: &str = "29ff8f1fdaf1273222b6206315175037dda0cb8cd1a1f7431f5584d6ff83edd1";

/// The capture of `k.py` is told that the program ran, or looked for, other files.
fn following(followed: Value) -> (Workspace, PathBuf) {
    let workspace = Workspace::with_captures(&["fast-v6e"]);
    let name = ".cyclelens/captures/0-fast-v6e/manifest.json";
    let mut manifest = read_json(&workspace.path(name));
    manifest["followed"] = followed;
    workspace.write(name, manifest.to_string());
    let path = workspace.path("k.py");
    (workspace, path)
}

/// Makes a change on disk, and waits until the server says by itself that the hints have changed.
fn change_disk(client: &mut Client, change: impl FnOnce()) {
    client.wait_until(|client| client.refreshes > 0);
    let refreshes = client.refreshes;
    change();
    client.wait_until(|client| client.refreshes > refreshes);
}

#[test]
fn a_file_outside_the_workspace_is_followed_by_its_digest() {
    let (workspace, path) = following(json!({ "digests": { "../beside/sizes.py": STEP_8 } }));
    let write = |text: &str| drop(workspace.write("../beside/sizes.py", text));
    write("step = 8\n");
    let mut client = open(&workspace, &path);
    let fresh = client.hints(&path);
    assert!(fresh.values().all(|label| !label.contains("out of date")));
    write("step = 8  # rows\n");
    assert_eq!(client.hints(&path), fresh);
    change_disk(&mut client, || write("step = 4\n"));
    assert_out_of_date(&mut client, &path, "`sizes.py` has changed");

    let mut later = open(&workspace, &path);
    assert_out_of_date(&mut later, &path, "`sizes.py` has changed");
    change_disk(&mut later, || write("step = 8\n"));
    assert_eq!(later.hints(&path), fresh);
}

#[test]
fn a_link_that_comes_to_lead_elsewhere_counts() {
    let (workspace, path) = following(json!({ "digests": { "sizes.py": STEP_8 } }));
    let link = workspace.path("sizes.py");
    symlink(workspace.write("small.py", "step = 8\n"), &link).unwrap();
    let mut client = open(&workspace, &path);
    assert_lacks(client.hint(&path, line_of(&path, "# body")), "out of date");
    fs::remove_file(&link).unwrap();
    symlink(workspace.write("large.py", "step = 64\n"), &link).unwrap();
    assert_out_of_date(&mut client, &path, "`sizes.py` has changed");
}

#[test]
fn a_module_that_an_import_did_not_find_counts_once_it_is_created() {
    for (file, reason) in [("tuned.py", "`tuned.py`"), ("tuned/__init__.py", "`__init__.py`")] {
        let (workspace, path) = following(json!({ "missing_modules": ["tuned"] }));
        workspace.write("tuned/log.txt", "");
        let mut client = open(&workspace, &path);
        assert_lacks(client.hint(&path, line_of(&path, "# body")), "out of date");
        change_disk(&mut client, || drop(workspace.write(file, "step = 4\n")));
        assert_out_of_date(&mut client, &path, &format!("{reason} has been created"));
    }
}

#[test]
fn an_unchanged_file_in_another_encoding_is_fresh_however_the_editor_reads_it() {
    let (workspace, path) = with_module(Some(""));
    let bytes = b"# coding: latin-1\nprint('caf\xe9')\n";
    workspace.write(".cyclelens/captures/0-fast-v6e/sources/1-sizes.py", bytes);
    let module = workspace.write("lib/sizes.py", bytes);
    let mut client = open(&workspace, &path);
    for (letter, is_changed) in [('é', false), ('\u{fffd}', false), ('è', true)] {
        let text = format!("# coding: latin-1\nprint('caf{letter}')\n");
        let document =
            json!({ "uri": uri(&module), "languageId": "python", "version": 1, "text": text });
        client.notify("textDocument/didOpen", json!({ "textDocument": document }));
        let hint = client.hint(&path, line_of(&path, "# body"));
        assert_eq!(hint.contains("out of date"), is_changed, "{letter}");
    }
}

#[test]
fn a_module_whose_text_was_lost_during_the_run_counts() {
    let (workspace, path) = with_module(None);
    assert_out_of_date(&mut open(&workspace, &path), &path, "`sizes.py` has changed");
}

#[test]
fn a_run_that_left_no_capture_marks_the_figures_before_it() {
    let (workspace, path) = with_module(Some("step = 8\n"));
    let mut client = open(&workspace, &path);
    let command = json!({ "script": "k.py", "args": [], "directory": "." });
    let runs = json!([{ "command": command, "time": "2100-01-01T00:00:00Z" }]);
    workspace.write(".cyclelens/failed-runs.json", runs.to_string());
    client.wait_for_hint(&path, line_of(&path, "# body"), "out of date");
    assert_out_of_date(&mut client, &path, "last run ended before this kernel");
}

#[test]
fn figures_follow_their_function_and_not_its_pasted_twin() {
    let (workspace, path) = with_module(Some("step = 8\n"));
    let (mut client, text) = (open(&workspace, &path), read(&path));
    let function = &text[text.find("def kernel").unwrap()..text.find("x = jnp.ones").unwrap()];
    let twin = function.replace("def kernel", "def twin");
    let (before, height) = (client.hints(&path), function.lines().count() as u64);
    let launch = line_of(&path, "# launch");
    for (above, below) in [(function, twin.as_str()), (&twin, function)] {
        client.save(&path, &text.replace(function, &[above, below].concat()));
        let moved = before.iter().map(|(&line, label)| {
            let has_moved = above == twin || line == launch;
            (line + if has_moved { height } else { 0 }, label.clone())
        });
        assert_eq!(client.hints(&path), moved.collect());
    }
}

#[test]
fn a_profile_whose_lines_land_on_comments_does_not_fit() {
    let workspace = Workspace::with_assembled_profiles();
    let path = workspace.path("transpose.py");
    workspace.write("transpose.py", read(&path).replace("    x = tl", "    # Loads.\n    x = tl"));
    let report = workspace.report(&["proton.hatchet"]);
    assert_has(report["warnings"].to_string(), "its line 10 does not fit");

    let mut client = Client::start(&workspace);
    client.open(&path);
    client.command("open", json!({ "profile": uri(&workspace.path("proton.hatchet")) }));
    assert_has(client.take_message(), "does not fit");
    assert_eq!(client.raw_hints(&path), json!([]));
}
