//! Listings, timelines and hot lines.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::{DOT, EXP, attention};
use crate::support::{Client, Json, Workspace, assert_has, line_of, only, read, start_line, uri};

#[test]
fn the_code_behind_a_line_is_marked_and_leads_back() {
    let (workspace, path, mut client) = attention();
    client.insert(&path, [1, 0], "\n");
    let line = EXP + 1;
    for (title, op) in [("LLO", "vexp2"), ("Mosaic MLIR", "math.exp"), ("HLO", "math.exp")] {
        client.act(&path, line, &format!("Show this line's {title}"));
        client.wait_until(|client| !client.shown.is_empty());
        let shown = only(client.shown.drain(..));
        let name = shown["uri"].text().rsplit('/').next().unwrap();
        let listing = workspace.path(".cyclelens/views").join(name);
        assert_eq!(listing.metadata().unwrap().permissions().mode() & 0o222, 0);

        let text = read(&listing);
        let marked: Vec<&str> = text.lines().filter(|row| row.starts_with('>')).collect();
        assert_has(marked.concat(), op);
        assert!(marked.iter().all(|row| row.ends_with(&format!("attention.py:{line}"))));
        let first = &shown["selection"]["start"];
        assert_eq!(text.lines().nth(first["line"].whole() as usize), Some(marked[0]));
        let params = json!({ "textDocument": { "uri": shown["uri"] }, "position": first });
        let back = client.request("textDocument/definition", params);
        assert_eq!((back["uri"].text(), start_line(&back)), (uri(&path).as_str(), line));
        assert_eq!(text.contains("tpu_custom_call"), title == "HLO");
    }
}

#[test]
fn each_of_tritons_listings_leads_back() {
    let workspace = Workspace::with_captures(&["matmul-sm_90"]);
    let (path, mut client) = (workspace.path("triton_matmul.py"), Client::start(&workspace));
    client.open_annotated(&path);
    let line = line_of(&path, "tl.dot");
    for (kind, op) in [("ttir", "tt.dot"), ("ttgir", "dot"), ("ptx", "mma"), ("asm", "MMA")] {
        let view = client.command("code", json!({ "uri": uri(&path), "line": line, "kind": kind }));
        let rows: Vec<&str> = view["text"].text().lines().collect();
        let mut marked = view["marked"].items().iter().map(|row| row.whole() as usize - 1);
        let row = marked.find(|&row| rows[row].contains(op)).unwrap();
        assert_eq!(view["sources"][row], json!({ "file": path, "line": line }));
    }
    let llo = json!({ "uri": uri(&path), "line": line, "kind": "llo" });
    assert_has(client.refusal("code", llo), "no such listing");
}

#[test]
fn hot_lines_are_listed_also_as_symbols() {
    let (_workspace, _, mut client) = attention();
    assert_eq!(client.request("workspace/symbol", json!({ "query": "flash" })), Value::Null);
    let symbols = client.request("workspace/symbol", json!({ "query": "hot" }));
    assert_has(symbols[0]["name"].text(), "flash");
    assert_has(symbols[1]["name"].text(), "s = jnp.dot");
    assert_eq!(start_line(&symbols[1]["location"]), DOT);
    assert_eq!(client.command("hotLines", json!({})).only()["lines"][0]["line"], DOT);
}

#[test]
fn a_loops_picture_has_its_dots_on_the_mxu() {
    let (_workspace, path, mut client) = attention();
    let timeline = client.command("timeline", json!({ "uri": uri(&path), "line": EXP }));
    let picture = timeline["pictures"].items().last().unwrap();
    let source =
        |stroke: &Value| picture["places"][stroke["place"].whole() as usize]["text"].text();
    let strokes = picture["tracks"].with("label", "MXU")["strokes"].items();
    let on_mxu: BTreeSet<&str> = strokes.iter().map(source).collect();
    assert_eq!(on_mxu.iter().map(|text| text.contains("jnp.dot")).collect::<Vec<_>>(), [true; 2]);
}
