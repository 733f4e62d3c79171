//! What a report on a trace opens with, in the terminal, on the page and in the editor.

use serde_json::{Value, json};

use crate::support::{Client, Json, Workspace, assert_has, assert_lacks, only, read, uri};

const MODEL: &str =
    "import jax\ndef layer(x):\n    x = matmul(x)\n    x = attention(x)\n    return x + 1\n";

/// Assembles a TPU's trace of four layers. Each runs for 1,000 µs, and the device is idle for
/// 2,000 µs between two. The two sizes of `matmul` take more than `attention` only together.
fn layers(attention: &str) -> String {
    let named = |what: &str, name: &str| json!({ "ph": "M", "pid": 0, "tid": 1, "name": what, "args": { "name": name } });
    let mut events = vec![named("process_name", "/device:TPU:0"), named("thread_name", "XLA Ops")];
    for layer in 0..4 {
        let mut now = layer * 3000;
        for (name, line, scope, time) in [
            ("matmul_256_512", 3, "mlp", 300),
            ("matmul_512_256", 3, "mlp", 200),
            (attention, 4, "attend", 400),
            ("add_fusion", 5, "residual", 100),
        ] {
            let mut args = json!({
                "source": format!("/proj/model.py:{line}"),
                "tf_op": format!("jit(step)/{scope}/op:"),
                "hlo_category": "custom-call",
            });
            if line == 5 {
                args["hlo_category"] = "loop fusion".into();
                args["long_name"] =
                    "%add_fusion = f32[1000000]{0} fusion(f32[1000000]{0} %x)".into();
                args["bytes_accessed"] = "8000000".into();
            }
            let name = format!("{name}.{layer}");
            events.push(json!({ "ph": "X", "pid": 0, "tid": 1, "name": name, "ts": now, "dur": time, "args": args }));
            now += time;
        }
    }
    json!({ "traceEvents": events }).to_string()
}

fn workspace() -> Workspace {
    let workspace = Workspace::new();
    workspace.write("t.trace.json", layers("attention"));
    workspace.write("model.py", MODEL);
    workspace
}

/// Fails unless `text` has these parts in this order. A run of spaces counts as one.
#[track_caller]
fn assert_in_order(text: &str, parts: &[&str]) {
    let spaced = Vec::from_iter(text.split_whitespace()).join(" ");
    let mut rest = spaced.as_str();
    for part in parts {
        rest =
            rest.split_once(part).unwrap_or_else(|| panic!("no {part:?} in its place:\n{text}")).1;
    }
}

#[test]
fn the_terminal_has_the_idle_time_the_kernels_and_the_next_step() {
    let text = workspace().run(&["report", "t.trace.json"]).stdout;
    assert_in_order(
        &text,
        &[
            "span: 10.0 ms, idle for 6.00 ms (60%)",
            "50% 2.00 ms 8 250 µs matmul_*",
            "40% 1.60 ms 4 400 µs attention model.py:4",
            "10% 400 µs 4 100 µs add_fusion model.py:5 · 80 GB/s",
            "by category: custom-call 90%, loop fusion 10%",
            "by scope: mlp 50%, attend 40%, residual 10%",
            "hottest lines",
            "next: warning[idle]",
        ],
    );
}

#[test]
fn the_full_report_has_a_table_of_each_sum_and_the_rates_of_lines() {
    let text = workspace().run(&["report", "t.trace.json", "--full"]).stdout;
    assert_in_order(
        &text,
        &[
            "longest gaps: 2.00 ms at",
            "each category 90% 3.60 ms 12 300 µs custom-call",
            "each scope 50% 2.00 ms 8 250 µs mlp",
            "return x + 1 [80 GB/s]",
        ],
    );
}

#[test]
fn a_family_that_is_asked_for_shows_its_kernels() {
    let text = workspace().run(&["report", "t.trace.json", "--kernel", "matmul_*"]).stdout;
    assert_in_order(
        &text,
        &["60% 1.20 ms 4 300 µs matmul_256_512", "40% 800 µs 4 200 µs matmul_512_256"],
    );
    assert_lacks(&text, "attention");
    assert_lacks(&text, "span:");
}

#[test]
fn the_page_has_the_same_answer() {
    let workspace = workspace();
    let page = workspace.run(&["report", "t.trace.json", "--format", "html"]).stdout;
    let parts = [
        "idle for 6.00 ms (60%)",
        "Next step",
        "By kernel",
        "matmul_*",
        "80 GB/s",
        "By category",
        "By scope",
        "matmul_256_512",
        "Hottest lines",
    ];
    assert_in_order(&page, &parts);
    let page =
        workspace.run(&["report", "t.trace.json", "--format", "html", "--kernel", "attention"]);
    assert_in_order(&page.stdout, &["By kernel", "1.60 ms", "<code>attention</code>"]);
}

#[test]
fn a_kernels_name_stays_text() {
    let workspace = workspace();
    workspace.write("t.trace.json", layers("<img src=x>\u{1b}[2J"));
    assert_lacks(workspace.run(&["report", "t.trace.json", "--full"]).stdout, "\u{1b}[2J");
    let page = workspace.run(&["report", "t.trace.json", "--format", "html"]).stdout;
    assert_has(&page, "img src=x");
    assert_lacks(&page, "<img");
}

#[test]
fn a_baseline_names_its_groups_lines_from_the_projects_root() {
    let workspace = workspace();
    workspace.run(&["check", "t.trace.json", "--write-baseline", "base.json"]);
    let text = read(&workspace.path("base.json"));
    assert_lacks(&text, workspace.root.to_str().unwrap());
    let baseline: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(baseline["summary"]["groups"][0]["file"], "model.py");
}

#[test]
fn the_editor_has_the_answer_in_a_sentence_on_the_lines_and_in_a_summary() {
    let workspace = workspace();
    let (path, mut client) = (workspace.path("model.py"), Client::start(&workspace));
    assert_has(client.refusal("summary", json!({})), "no profile is shown");
    let reply = client.command("open", json!({ "profile": uri(&workspace.path("t.trace.json")) }));
    assert_eq!(
        reply["summary"],
        "60% of 10.0 ms is idle. The work takes 4.00 ms, 50% in `matmul_*`."
    );
    client.wait_until(|client| !client.shown.is_empty());
    client.shown.clear();
    client.open_annotated(&path);
    assert_has(client.hint(&path, 5), "80 GB/s");
    assert_has(client.hover(&path, 5), "It reaches 80 GB/s");

    let reply = client.act(&path, 3, "Show where the time goes");
    client.wait_until(|client| !client.shown.is_empty());
    assert_eq!(only(client.shown.drain(..))["uri"].text(), reply["uri"].text());
    let summary = workspace.path(".cyclelens/views/t.trace.json.txt");
    assert_eq!(reply["uri"], uri(&summary));
    let parts = [
        "Span: 10.0 ms, idle for 6.00 ms",
        "[idle]",
        "By kernel",
        "2.00 ms 50% 8 matmul_* model.py:3",
        "By scope",
        "Hottest lines",
    ];
    assert_in_order(&read(&summary), &parts);

    client.insert(&path, [2, 4], "y = ");
    assert_has(client.hover(&path, 3), "Capture again.");
    client.command("summary", json!({ "uri": uri(&path) }));
    client.wait_until(|client| !client.shown.is_empty());
    client.shown.clear();
    assert_has(read(&summary), "Out of date: `model.py` has changed. Capture again.");
}
