//! The pictures agree with the figures, and views follow the text and the newest run.

use serde_json::{Value, json};

use super::{EXP, attention};
use crate::support::{
    Client, Json, Workspace, assert_has, assert_near, line_of, only, start_line, uri,
};

/// Returns the share of a track that its solid strokes cover within the picture.
fn covered(picture: &Value, track: &Value) -> f64 {
    let end = picture["cycles"].number();
    let solid = track["strokes"].items().iter().filter(|stroke| stroke["faint"] == false);
    let visible = |it: &Value| {
        (it["start"].number() + it["length"].number()).min(end) - it["start"].number().min(end)
    };
    solid.map(visible).sum::<f64>() / end / track["lanes"].number()
}

#[test]
fn every_picture_agrees_with_the_report() {
    let (mut loops, mut whole_pipelines) = (0, 0);
    let both = ["findings-v5e", "pipeline-tpu7x", "two-cores-v5p", "steered-v4"].into_iter();
    let both = both.flat_map(|name| [name.to_owned(), format!("predicted/{name}")]);
    for name in both.chain(["format-1", "predicted/attention-v6e"].map(str::to_owned)) {
        let workspace = Workspace::with_captures(&[&name]);
        let (report, mut client) = (workspace.report(&[]), Client::start(&workspace));
        for kernel in report["kernels"].items() {
            let path = std::path::Path::new(kernel["definition"]["file"].text());
            client.open_annotated(path);
            let mut at = |place: &Value| {
                client.command("timeline", json!({ "uri": uri(path), "line": place["line"] }))
            };
            let whole = at(&kernel["definition"]);
            check_units(whole["pictures"].items().last().unwrap(), kernel, "cycles");
            for entry in kernel["loops"].items().iter().filter(|entry| entry["kind"] == "loop") {
                check_units(
                    at(entry)["pictures"].items().last().unwrap(),
                    entry,
                    "cycles_per_iteration",
                );
                loops += 1;
            }
            if whole["pictures"][0]["caption"].text().contains("are the whole launch")
                && whole["pictures"][1].is_object()
            {
                check_pipeline(&whole["pictures"][0], kernel);
                whole_pipelines += 1;
            }
        }
    }
    assert!(loops >= 6 && whole_pipelines >= 6, "{loops} loops, {whole_pipelines} pipelines");
}

fn check_units(picture: &Value, figures: &Value, length: &str) {
    assert_near(picture["cycles"].number(), figures[length].number(), 1.0);
    for (unit, label) in [
        ("mxu", "MXU"),
        ("valu", "VALU"),
        ("eup", "EUP"),
        ("xlu", "XLU"),
        ("load", "loads"),
        ("scalar", "scalar"),
    ] {
        let track = picture["tracks"].with("label", label);
        let busy = figures["utilization"][unit].number();
        assert_near(covered(picture, track), busy, 0.01);
        let said: f64 = track["figure"].text().trim_matches(['~', '<', '%']).parse().unwrap();
        assert_near(said / 100.0, busy, 0.01);
    }
}

fn check_pipeline(picture: &Value, kernel: &Value) {
    let (cycles, tracks) = (kernel["cycles"].number(), &picture["tracks"]);
    assert_near(picture["cycles"].number(), cycles, 1.0);
    let grid = kernel["loops"].items().iter().find(|entry| entry["kind"] == "grid");
    let (steps, cores) = (picture["steps"].items().len() as u64, kernel["cores"].whole());
    if let Some(all) = grid.map(|grid| grid["iterations"].whole()).filter(|&all| all > 1) {
        assert!(steps == 0 || (steps <= all && steps * cores >= all), "{steps} of {all} steps");
        assert!(!picture["caption"].text().contains("iteration"));
    }
    let stalls = kernel["stalls"].entries().filter(|(reason, _)| reason.starts_with("dma"));
    let waited = stalls.map(|(_, cycles)| cycles.number()).sum::<f64>() / cycles;
    assert_near(covered(picture, tracks.with("label", "DMA waits")), waited, 0.005);
    assert_near(covered(picture, tracks.with("label", "compute")), 1.0 - waited, 0.005);
    let streams =
        tracks.items().iter().filter(|it| it["label"] != "compute" && it["label"] != "DMA waits");
    let (moving, busy) =
        (streams.map(|track| covered(picture, track)).sum(), kernel["dma_busy"].number());
    // On other chips than v5e, a read and a write can move at once.
    match kernel["target"] == "v5e" {
        true => assert_near(moving, busy, 0.005),
        false => assert!((busy - 0.005..=2.0 * busy).contains(&moving), "{moving} and {busy}"),
    }
}

#[test]
fn the_pipeline_has_its_steps_and_leads_to_each_block_spec() {
    for (name, file, steps, operand, spec) in [
        ("format-1", "examples/attention.py", 8, "q_ref in", " pl.BlockSpec((BLOCK_Q, HEAD)"),
        ("pipeline-tpu7x", "pipeline.py", 16, "x_hbm in", "source = pl.BlockSpec"),
        ("pipeline-tpu7x", "pipeline.py", 16, "o_hbm out", "result = pl.BlockSpec"),
    ] {
        let workspace = Workspace::with_captures(&[name]);
        let (path, mut client) = (workspace.path(file), Client::start(&workspace));
        client.open_annotated(&path);
        let reply =
            client.command("timeline", json!({ "uri": uri(&path), "line": line_of(&path, spec) }));
        let picture = &reply["pictures"][0];
        assert_eq!(picture["steps"].items().len(), steps);
        let place = picture["tracks"].with("label", operand)["place"].whole() as usize;
        assert_eq!(picture["places"][place]["line"], line_of(&path, spec));
    }
}

#[test]
fn a_view_follows_its_line_and_the_newest_run() {
    for command in ["code", "timeline"] {
        let workspace = Workspace::with_captures(&["mended-v6e"]);
        let (path, mut client) = (workspace.path("k.py"), Client::start(&workspace));
        let line = line_of(&path, "# body");
        client.open_annotated(&path);
        let first = client.command(command, json!({ "uri": uri(&path), "line": line }));
        let again = |client: &mut Client, view: &Value| {
            client.command(command, json!({ "anchor": view["anchor"] }))
        };
        assert_eq!(again(&mut client, &first), Value::Null);

        client.insert(&path, [0, 0], "\n\n\n");
        let moved = again(&mut client, &first);
        let lines = |view: &Value| -> Vec<u64> {
            let places =
                if command == "code" { &view["sources"] } else { &view["pictures"][1]["places"] };
            places.items().iter().filter_map(|place| place["line"].as_u64()).collect()
        };
        assert!(lines(&first).contains(&line));
        assert_eq!(lines(&moved), Vec::from_iter(lines(&first).iter().map(|line| line + 3)));

        let text = format!("\n\n\n{}", crate::support::read(&path));
        let rest = Vec::from_iter(text.lines().filter(|line| !line.contains("# body")));
        client.save(&path, &rest.join("\n"));
        let without = again(&mut client, &moved);
        client.save(&path, &text);
        assert_eq!(again(&mut client, &without)["anchor"], moved["anchor"]);

        workspace.add_capture("mended-v4");
        client.wait_until(|client| !again(client, &moved).is_null());
        let newest = again(&mut client, &moved);
        assert_has(newest.to_string(), "estimated for v4");
        assert_eq!(newest["anchor"]["line"], line + 3);
    }
}

#[test]
fn a_written_listing_leads_to_the_line_as_it_is_now() {
    let (_workspace, path, mut client) = attention();
    client.act(&path, EXP, "Show this line's LLO");
    client.wait_until(|client| !client.shown.is_empty());
    let shown = only(client.shown.drain(..));
    client.insert(&path, [1, 0], "\n\n");
    let params =
        json!({ "textDocument": { "uri": shown["uri"] }, "position": shown["selection"]["start"] });
    assert_eq!(start_line(&client.request("textDocument/definition", params)), EXP + 2);
}
