//! How far a prediction is from a measurement, on a kernel's `def`. The traces are assembled.

use std::path::PathBuf;

use serde_json::json;

use crate::support::pallas_trace::{PallasTrace, ROWS};
use crate::support::xspace::TRACE;
use crate::support::{Client, Json, Workspace, assert_has, assert_lacks, line_of, read, uri};

fn open(client: &mut Client, workspace: &Workspace) {
    client.command("open", json!({ "profile": uri(&workspace.path(TRACE)) }));
    client.wait_until(|client| !client.shown.is_empty());
    client.shown.clear();
}

/// Returns the hover on the `def` of `kernel`, once the workspace's trace has been opened.
fn hover(workspace: &Workspace, file: &str, kernel: &str) -> String {
    let (path, mut client) = (workspace.path(file), Client::start(workspace));
    client.open_annotated(&path);
    open(&mut client, workspace);
    client.hover(&path, line_of(&path, &format!("def {kernel}")))
}

/// Has a prediction, and a trace in which the kernel takes `factor` times as long.
fn measured_at(factor: f64) -> (Workspace, PathBuf) {
    let workspace = Workspace::with_captures(&["predicted/fast-v6e"]);
    let predicted = workspace.report(&[])["kernels"].only()["time_us"].number();
    PallasTrace { picoseconds: (predicted * factor * 1e6) as u64, ..PallasTrace::of_fast() }
        .write(&workspace);
    let path = workspace.path("k.py");
    (workspace, path)
}

#[test]
fn a_gap_too_large_for_lines_is_still_shown() {
    let (workspace, _) = measured_at(4.0);
    let text = hover(&workspace, "k.py", "kernel");
    assert_has(&text, ", 75% less.");
    assert_lacks(&text, "lines predicted");
}

#[test]
fn either_profile_says_how_far_it_is_from_the_other() {
    let (workspace, path) = measured_at(1.25);
    let (definition, mut client) = (line_of(&path, "def kernel"), Client::start(&workspace));
    client.open_annotated(&path);
    assert_lacks(client.hover(&path, definition), "Measured");

    open(&mut client, &workspace);
    assert_has(client.hint(&path, definition), "v6e measured, lines predicted");
    assert!(client.hint(&path, line_of(&path, "# body")).starts_with('~'));
    assert_has(client.hover(&path, definition), ", 20% less.");

    client.act(&path, definition, "Show f32[512,256]");
    client.wait_for_hint(&path, definition, "v6e predicted");
    assert_has(client.hover(&path, definition), ", 20% less.");
    assert_lacks(client.hover(&path, line_of(&path, "# body")), "Measured");
}

#[test]
fn a_prediction_that_comes_after_the_trace_is_compared_unless_the_code_differs() {
    for (old, new, said) in [
        ("# body", "# another comment", "25% more"),
        ("jnp.exp(x)", "jnp.exp(x + 1)", "the source has changed"),
    ] {
        let (workspace, path) = measured_at(0.8);
        std::fs::remove_dir_all(workspace.path(".cyclelens")).unwrap();
        workspace.write("k.py", read(&path).replace(old, new));
        let (definition, mut client) = (line_of(&path, "def kernel"), Client::start(&workspace));
        open(&mut client, &workspace);
        workspace.add_capture("predicted/fast-v6e");
        client.open(&path);
        client.wait_for_hint(&path, definition, "v6e predicted");
        assert_has(client.hover(&path, definition), said);
    }
}

#[test]
fn another_chip_shape_or_grid_is_not_compared() {
    let own = || PallasTrace::of_prefetched(ROWS);
    for (trace, reason) in [
        (PallasTrace { kind: "TPU v6 Lite", ..own() }, "it is for v4, and the trace is from v6e"),
        (PallasTrace { kind: "", ..own() }, "does not say which chip"),
        (PallasTrace::of_prefetched("f32[64,128]"), "other shapes or types"),
        (PallasTrace { code: Some("fast-v6e"), ..own() }, "another grid"),
    ] {
        let workspace = Workspace::with_captures(&["predicted/steered-v4"]);
        trace.write(&workspace);
        let text = hover(&workspace, "steered.py", "prefetched");
        assert_has(&text, "The prediction is not compared with the trace.");
        assert_has(&text, reason);
        assert_lacks(&text, "Measured");
    }
}

#[test]
fn the_traces_operands_in_vmem_are_predicted_there() {
    let workspace = Workspace::with_captures(&["predicted/steered-v4"]);
    PallasTrace::of_prefetched("f32[32,128]{1,0:S(1)}").write(&workspace);
    let text = hover(&workspace, "steered.py", "prefetched");
    assert_has(&text, "Measured 2.00 µs; predicted ~");
    assert_has(&text, "with `x_ref` in VMEM, as in the trace");
    assert_has(&text, "whether its integer operands were the same");
    assert_lacks(hover(&workspace, "steered.py", "loops"), "trace");
}
