//! Checks that the Rust and the Python sides of the driver agree. No Python is run: the dataclasses
//! are read from their source.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use cyclelens_machine::Target;
use serde_json::{Value, json};
use walkdir::WalkDir;

use super::event::{Event, EventLog};
use super::files;
use super::request::{DriverRequest, Placed};
use crate::{Command, Host, Profiler, Program, Recording, Request, Runner, Targets, Task, Trial};

const REQUEST_PY: &str = include_str!("../../python/cyclelens_driver/protocol/request.py");
const EVENTS_PY: &str = include_str!("../../python/cyclelens_driver/protocol/events.py");

/// Returns the annotation of each field of a dataclass in `source`.
fn fields<'a>(source: &'a str, class: &str) -> Option<BTreeMap<&'a str, &'a str>> {
    let after = |base| source.split_once(&format!("\nclass {class}{base}:\n"));
    let (_, body) = after("").or_else(|| after("(Event)"))?;
    let lines = body.lines().take_while(|line| line.is_empty() || line.starts_with(' '));
    let pairs = lines.filter_map(|line| line.strip_prefix("    ")?.split_once(": "));
    let is_name = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let annotated = pairs.filter(|(name, _)| is_name(name));
    Some(annotated.map(|(name, rest)| (name, rest.split(" = ").next().unwrap_or(rest))).collect())
}

/// Whether `value` fits an annotation in `source`. An enum's case fits the dataclass of its name.
pub(crate) fn fits(source: &str, annotation: &str, value: &Value) -> bool {
    let inside = |start| annotation.strip_prefix(start)?.strip_suffix(']');
    if let Some(item) = inside("list[") {
        return value.as_array().is_some_and(|all| all.iter().all(|one| fits(source, item, one)));
    }
    if let Some(item) = inside("dict[str, ") {
        let all = value.as_object();
        return all.is_some_and(|all| all.values().all(|one| fits(source, item, one)));
    }
    if let Some(choices) = inside("Literal[") {
        let json = value.to_string();
        return choices.split(", ").any(|choice| choice == json);
    }
    if annotation.contains(" | ") {
        return annotation
            .split(" | ")
            .any(|case| fits(source, case, value.get(case.to_lowercase()).unwrap_or(value)));
    }
    match (annotation, value) {
        ("str", Value::String(_)) | ("bool", Value::Bool(_)) | ("None", Value::Null) => true,
        ("int", Value::Number(number)) => !number.is_f64(),
        ("Any", _) => true,
        (class, Value::Object(given)) => fields(source, class).is_some_and(|fields| {
            let is_given = |(name, annotation): (&&str, &&str)| {
                given.get(*name).is_some_and(|value| fits(source, annotation, value))
            };
            fields.len() == given.len() && fields.iter().all(is_given)
        }),
        _ => false,
    }
}

pub(crate) fn driver_request(program: Program, task: Task) -> DriverRequest {
    let runner = Runner::default();
    let request = Request {
        trial: Some(Trial {
            texts: [("run.py".into(), String::new())].into(),
            keeps_results: true,
            earlier_variants: 1,
        }),
        writable: Vec::new(),
        root: "/project".into(),
        command: Command { args: vec!["--small".to_owned()], ..Command::of(program) },
        kernel: None,
        task,
        host: Host::There(runner),
    };
    DriverRequest::new(&request).unwrap()
}

fn written(program: Program, task: Task) -> Value {
    let request = driver_request(program, task);
    json!(Placed::new(&request, Path::new("/project"), Path::new("/draft")))
}

fn estimate_for(target: &str) -> Value {
    let targets = Targets::choose(Some(Target::named(target).unwrap()), None);
    written(
        Program::Script("run.py".to_owned()),
        Task::Estimate { targets, options: crate::Options::default() },
    )
}

#[test]
fn every_request_has_the_fields_and_types_of_pythons_dataclasses() {
    let recording = |name| {
        let profiler = Profiler::named(name).unwrap();
        let counters = vec!["HBM".to_owned()];
        let task = Task::Record(Recording {
            profiler,
            counters,
            warm_up: Some(crate::Length::Steps(2)),
            ..Recording::default()
        });
        written(Program::Module("run".to_owned()), task)
    };
    let estimates = Target::names().into_iter().map(estimate_for);
    for request in estimates.chain(Profiler::NAMES.map(recording)) {
        assert!(fits(REQUEST_PY, "Request", &request), "request.py cannot read {request:#}");
    }
}

#[test]
fn a_field_that_only_one_side_has_or_that_has_another_type_is_noticed() {
    let request = estimate_for("sm_90");
    for changed in ["", "    warp_size: str\n", "    warp_size: int\n    clock: int\n"] {
        let source = REQUEST_PY.replace("    warp_size: int\n", changed);
        assert!(!fits(&source, "Request", &request), "{changed}");
    }
}

#[test]
fn a_gpu_is_named_as_triton_names_it() {
    let named = |target| {
        let gpu = &estimate_for(target)["task"]["estimate"]["gpu"];
        json!([gpu["backend"], gpu["architecture"], gpu["warp_size"]])
    };
    assert_eq!(named("sm_100"), json!(["cuda", 100, 32]));
    assert_eq!(named("gfx942"), json!(["hip", "gfx942", 64]));
}

#[test]
fn every_module_of_the_driver_is_embedded_and_nothing_else() {
    let python = Path::new(env!("CARGO_MANIFEST_DIR")).join("python");
    let folders = ["start.py", "workers", "cyclelens_driver"].map(|it| python.join(it));
    let paths = folders.iter().flat_map(WalkDir::new).map(|entry| entry.unwrap().into_path());
    let on_disk = BTreeSet::from_iter(paths.filter(|it| it.extension() == Some("py".as_ref())));
    assert_eq!(BTreeSet::from_iter(files::all().map(|file| python.join(file.name))), on_disk);
}

/// Returns values of an annotation in `source` that differ from every default: one for each choice.
fn examples(source: &str, annotation: &str) -> Vec<Value> {
    let annotation = annotation.strip_suffix(" | None").unwrap_or(annotation);
    let inside = |start| annotation.strip_prefix(start)?.strip_suffix(']');
    let first = |annotation| examples(source, annotation).remove(0);
    if let Some((_, rest)) = source.split_once(&format!("\n{annotation} = Literal[")) {
        let choices = rest.split(']').next().unwrap().split('"').skip(1).step_by(2);
        return choices.map(Value::from).collect();
    }
    vec![match annotation {
        "str" => json!("text"),
        "int" => json!(7),
        "bool" => json!(true),
        "dict[str, str]" => json!({ "key": "text" }),
        "Stack" => json!([first("Frame")]),
        "Frame" => json!({
            "file": "k.py", "line": 1, "column": 2, "end_line": 3, "end_column": 4, "function": "f"
        }),
        _ => match (inside("list["), inside("tuple[")) {
            (Some(item), _) => json!([first(item)]),
            (_, Some(items)) => items.split(", ").map(first).collect(),
            _ => return objects(source, annotation),
        },
    }]
}

fn objects(source: &str, class: &str) -> Vec<Value> {
    let fields = fields(source, class).unwrap_or_else(|| panic!("there is no {class}"));
    let choices = Vec::from_iter(fields.iter().map(|(name, it)| (name, examples(source, it))));
    let count = choices.iter().map(|(_, values)| values.len()).max().unwrap_or(1);
    let object = |at: usize| {
        Value::from_iter(choices.iter().map(|(name, all)| (**name, all[at % all.len()].clone())))
    };
    (0..count).map(object).collect()
}

/// Returns each of Python's events by its name, as the driver would write it.
fn events_of(source: &str) -> Vec<(String, Value)> {
    let classes = source.lines().filter_map(|it| it.strip_prefix("class ")?.split_once("(Event)"));
    let mut events = Vec::new();
    for (class, _) in classes {
        let dashed = class.chars().flat_map(|c| [c.is_uppercase().then_some('-'), Some(c)]);
        let name = dashed.flatten().skip(1).collect::<String>().to_lowercase();
        for mut event in objects(source, class) {
            event["event"] = json!(name);
            events.push((name.clone(), event));
        }
    }
    events
}

/// Whether all that was `sent` is still there once it has been read.
fn arrives(sent: &Value) -> bool {
    fn is_within(sent: &Value, read: &Value) -> bool {
        match sent {
            Value::Object(all) => all.iter().all(|(name, it)| is_within(it, &read[name])),
            Value::Array(all) => all.iter().enumerate().all(|(at, it)| is_within(it, &read[at])),
            _ => sent == read,
        }
    }
    // A manifest stores this one field under another name.
    let stored: Value = sent.to_string().replace("instances", "copies").parse().unwrap();
    serde_json::from_value::<Event>(sent.clone()).is_ok_and(|it| is_within(&stored, &json!(it)))
}

#[test]
fn every_event_of_pythons_is_read_whole_and_there_is_no_other() {
    let events = events_of(EVENTS_PY);
    for (_, event) in &events {
        assert!(arrives(event), "event.rs cannot read all of {event:#}");
    }
    // This error lists the names that are known, each between backticks.
    let error = serde_json::from_value::<Event>(json!({ "event": "" })).unwrap_err().to_string();
    let known = BTreeSet::from_iter(error.split('`').skip(3).step_by(2));
    assert_eq!(known, events.iter().map(|(name, _)| name.as_str()).collect());
}

#[test]
fn an_events_field_that_is_lost_or_that_has_another_type_is_noticed() {
    for changed in ["    block_bytes: str\n", "    block_bytes: int\n    rows: int\n", ""] {
        let source = EVENTS_PY.replace("    block_bytes: int\n", changed);
        assert!(!events_of(&source).iter().all(|(_, event)| arrives(event)), "{changed}");
    }
}

#[test]
fn an_event_is_read_once_its_line_is_whole() {
    let mut log = EventLog::default();
    assert!(log.read(br#"{"event": "compil"#).is_empty());
    let events = log.read(b"ing\", \"number\": 2}\n{\"event\": \"loading\"}\n{");
    assert!(matches!(events[..], [Event::Compiling { number: 2 }, Event::Loading]));
}
