//! Two programs in one project, which share a module. Their recordings are assembled.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::chrome::Trace;
use crate::support::{Client, Json, Workspace, assert_has, assert_lacks, read_json, uri};

const SCRIPT: &str = "import layers\ndef step(x):\n    return layers.f(x) @ x\n";
const LAYERS: &str = "def f(x):\n    return x + 1\ndef g(x):\n    return x * 2\n";
/// The line of each script that has an op.
const OWN: u64 = 3;

/// Returns a profile's name and text, given the script, its line in `layers.py`, and each op's time.
type Profiler = fn(&str, u64, u64) -> (&'static str, String);

fn xprof(script: &str, shared: u64, time: u64) -> (&'static str, String) {
    let places = [format!("/proj/{script}:{OWN}"), format!("/proj/layers.py:{shared}")];
    let trace = places.iter().zip(["dot", "add"]).fold(Trace::tpu(), |trace, (place, name)| {
        trace.op_with(name, time as f64, json!({ "source": place }))
    });
    ("host.trace.json", trace.finish())
}

fn pytorch(script: &str, shared: u64, time: u64) -> (&'static str, String) {
    let places = [format!("/proj/{script}({OWN}): step"), format!("/proj/layers.py({shared}): f")];
    let events = places.iter().zip([1, 2]).flat_map(|(place, id)| {
        let event = |category: &str, name: &str, start: u64, length: u64| {
            let (start, args) = (id * 1000 + start, json!({ "correlation": id, "device": 0 }));
            json!({ "ph": "X", "cat": category, "name": name, "pid": 1, "tid": 1, "ts": start, "dur": length, "args": args })
        };
        [
            event("python_function", place, 0, 9),
            event("cuda_runtime", "cudaLaunchKernel", 1, 1),
            event("kernel", &format!("kernel_{id}"), 20, time),
        ]
    });
    let trace = json!({ "deviceProperties": [], "traceEvents": Vec::from_iter(events) });
    ("host.pt.trace.json", trace.to_string())
}

/// Does what `cyclelens capture SCRIPT` would have done at this minute.
fn record(workspace: &Workspace, minute: u32, script: &str, profile: (&str, String)) -> PathBuf {
    let manifest = json!({
        "format": 1,
        "created": format!("2026-01-01T00:{minute:02}:00Z"),
        "command": { "script": script, "args": [], "directory": "." },
        "target": "TPU",
        "versions": {},
        "is_complete": true,
        "warnings": [],
        "sources": { script: "sources/0.py", "layers.py": "sources/1.py" },
        "kernels": [],
        "recording": {
            "profiler": "auto", "regions": false, "lanes": false, "counters": [],
            "sampling": { "every-microseconds": 1 },
        },
        "recorded_root": "/proj",
    });
    workspace.write(".cyclelens/draft/manifest.json", manifest.to_string());
    workspace.write(&format!(".cyclelens/draft/profile/{}", profile.0), profile.1);
    workspace.write(".cyclelens/draft/sources/0.py", SCRIPT);
    workspace.write(".cyclelens/draft/sources/1.py", LAYERS);
    let folder = workspace.path(&format!(".cyclelens/captures/{minute}"));
    std::fs::create_dir_all(folder.parent().unwrap()).unwrap();
    std::fs::rename(workspace.path(".cyclelens/draft"), &folder).unwrap();
    folder
}

fn project() -> (Workspace, [PathBuf; 3]) {
    let workspace = Workspace::new();
    let files = [("a.py", SCRIPT), ("b.py", SCRIPT), ("layers.py", LAYERS)];
    let paths = files.map(|(name, text)| workspace.write(name, text));
    (workspace, paths)
}

/// Starts an editor that shows times.
fn editor(workspace: &Workspace, paths: &[PathBuf]) -> Client {
    let mut client = Client::start_with(workspace, "utf-16", json!({ "hints.unit": "time" }));
    paths.iter().for_each(|path| client.open(path));
    client
}

fn choices(client: &mut Client, path: &std::path::Path) -> Vec<Value> {
    client.status(path)["kernels"][0]["choices"].as_array().cloned().unwrap_or_default()
}

#[test]
fn a_second_programs_recording_neither_hides_the_first_nor_is_compared_with_it() {
    for profiler in [xprof, pytorch] as [Profiler; 2] {
        let (workspace, paths) = project();
        let ([a, b, layers], mut client) = (&paths, editor(&workspace, &paths));
        record(&workspace, 1, "a.py", profiler("a.py", 2, 100));
        client.wait_for_hint(a, OWN, "100 µs");
        record(&workspace, 2, "b.py", profiler("b.py", 4, 700));
        client.wait_for_hint(b, OWN, "700 µs");
        assert_has(client.hint(a, OWN), "100 µs");
        assert_has(client.hint(layers, 2), "100 µs");
        assert_has(client.hint(layers, 4), "700 µs");
        assert_eq!(choices(&mut client, b).iter().filter(|it| it["baseline"] == true).count(), 0);
        assert_lacks(client.hint(b, OWN), "▲");

        record(&workspace, 3, "a.py", profiler("a.py", 2, 50));
        client.wait_for_hint(a, OWN, "▼50%");
        assert_eq!([a, b].map(|path| choices(&mut client, path).len()), [2, 1]);
        let before = paths.each_ref().map(|path| client.hints(path));
        drop(client);
        let mut client = editor(&workspace, &paths);
        client.wait_until(|client| paths.each_ref().map(|path| client.hints(path)) == before);
    }
}

#[test]
fn choosing_comparing_and_clearing_are_for_one_program() {
    let (workspace, paths) = project();
    let first = record(&workspace, 1, "a.py", xprof("a.py", 2, 100));
    let second = record(&workspace, 2, "a.py", xprof("a.py", 2, 200));
    record(&workspace, 3, "a.py", xprof("a.py", 2, 300));
    let ([a, b, layers], mut client) = (&paths, editor(&workspace, &paths));
    client.wait_until(|client| choices(client, a).len() == 3);
    client.command("show", json!({ "uri": uri(a), "capture": first }));
    client.command("compare", json!({ "uri": uri(a), "capture": second }));

    record(&workspace, 4, "b.py", xprof("b.py", 2, 700));
    client.wait_for_hint(b, OWN, "700 µs");
    assert_lacks(client.hint(b, OWN), "▲");
    assert_has(client.hint(a, OWN), "▼50%");
    assert_has(client.hint(layers, 2), "700 µs");
    client.command("show", json!({ "uri": uri(layers), "capture": first }));
    assert_has(client.hint(layers, 2), "100 µs");

    client.command("clear", json!({ "uri": uri(b) }));
    assert!(client.hints(b).is_empty());
    assert_has(client.hint(a, OWN), "100 µs");
}

#[test]
fn opened_traces_and_a_baseline_are_compared_only_within_one_program() {
    let (workspace, paths) = project();
    let ([a, b, _], mut client) = (&paths, editor(&workspace, &paths));
    let mut open = |name: &str, script: &str, time: f64| {
        let source = format!("{}:{OWN}", workspace.path(script).display());
        let trace = Trace::tpu().op_with("dot", time, json!({ "source": source }));
        client.command("open", json!({ "profile": uri(&workspace.write(name, trace.finish())) }));
    };
    open("1.trace.json", "a.py", 100.0);
    open("2.trace.json", "b.py", 700.0);
    open("3.trace.json", "a.py", 50.0);
    assert_has(client.hint(a, OWN), "▼50%");
    assert_has(client.hint(b, OWN), "700 µs");

    workspace
        .write("old.json", workspace.report(&["1.trace.json"]).to_string().replace("100", "250"));
    workspace.write("cyclelens.toml", "baseline = 'old.json'");
    client.wait_for_hint(a, OWN, "▼80%");
    assert_lacks(client.hint(b, OWN), "▲");
}

#[test]
fn estimates_of_one_kernel_by_two_programs_are_not_compared() {
    let workspace = Workspace::with_captures(&["slow-v6e", "fast-v6e"]);
    let name = ".cyclelens/captures/1-fast-v6e/manifest.json";
    let mut manifest = read_json(&workspace.path(name));
    manifest["command"]["script"] = "other.py".into();
    workspace.write(name, manifest.to_string());
    let (path, mut client) = (workspace.path("k.py"), Client::start(&workspace));
    client.open(&path);
    client.wait_until(|client| choices(client, &path).len() == 2);
    assert_eq!(client.status(&path)["kernels"].only()["outOfDate"], false);
    assert!(choices(&mut client, &path).iter().all(|choice| choice["baseline"] == false));

    client.command(
        "compare",
        json!({ "uri": uri(&path), "capture": workspace.path(".cyclelens/captures/0-slow-v6e") }),
    );
    assert_eq!(choices(&mut client, &path)[1]["baseline"], true);
}

#[test]
fn an_old_recording_says_to_capture_again() {
    for profiler in [xprof, pytorch] as [Profiler; 2] {
        let (workspace, paths) = project();
        record(&workspace, 1, "a.py", profiler("a.py", 2, 100));
        let ([a, _, layers], mut client) = (&paths, editor(&workspace, &paths));
        client.wait_for_hint(a, OWN, "100 µs");
        client.save(layers, &LAYERS.replace("x + 1", "x + 2"));
        client.wait_for_hint(a, OWN, "out of date");
        for (path, line) in [(a, OWN), (layers, 2)] {
            let said = [client.hover(path, line), client.raw_hints(path).to_string()].join("\n");
            assert_has(&said, "Capture again");
            assert_lacks(&said, "Estimate again");
        }
    }
}

#[test]
fn a_diff_of_two_programs_recordings_says_that_they_are() {
    let (workspace, _) = project();
    for (minute, script) in [(1, "a.py"), (2, "a.py"), (3, "b.py")] {
        record(&workspace, minute, script, xprof(script, 2, 100));
    }
    assert_has(
        workspace.run(&["diff", "@1", "@0"]).stderr,
        "different programs: `a.py`, and then `b.py`",
    );
    assert_lacks(workspace.run(&["diff", "@2", "@1"]).stderr, "different programs");
}
