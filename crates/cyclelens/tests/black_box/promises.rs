//! What a release wrote or accepted must keep working. Fields and values may be added.
//!
//! `scripts/record_release.py` records each release in `fixtures/released`.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::{
    Client, Json, Workspace, assert_has, fixture, read, read_json, repository, uri,
};

#[test]
fn released_captures_open_whole() {
    for name in promised("captures").iter().flat_map(Json::items).map(Json::text) {
        let workspace = Workspace::with_captures(&[name]);
        let report = workspace.try_run(&["report", "--format", "json"]).report();
        let manifest = read_json(&fixture("captures").join(name).join("manifest.json"));
        assert_eq!(report["warnings"], json!([]), "{name}");

        let outcomes = |list: &Value, has_figures: fn(&Value) -> bool| {
            let outcome = |kernel: &Value| (kernel["name"].to_string(), has_figures(kernel));
            let mut outcomes: Vec<_> = list["kernels"].items().iter().map(outcome).collect();
            outcomes.sort();
            outcomes
        };
        assert_eq!(
            outcomes(&report, |kernel| kernel["cycles"].is_u64() || kernel["cost"].is_u64()),
            outcomes(&manifest, |record| record["error"].is_null()),
            "{name}"
        );
    }
}

#[test]
fn every_field_of_a_released_report_is_still_written() {
    for (workspace, profile, released) in released_reports() {
        let now = workspace.try_run(&["report", &profile, "--format", "json"]).report();
        assert_keeps_fields(&read_json(&released), &now, &profile);
    }
}

#[test]
fn released_reports_are_still_read() {
    for (workspace, profile, released) in released_reports() {
        let (old, path) = (read_json(&released), released.to_str().unwrap());
        let read_back = workspace.try_run(&["report", path, "--format", "json"]).report();
        assert_keeps_fields(&old, &read_back, path);
        for (old, new) in old["kernels"].items().iter().zip(read_back["kernels"].items()) {
            for field in ["id", "variant", "cycles", "cost", "time_us", "assumptions"] {
                assert_eq!(old[field], new[field], "{field} of {path}");
            }
        }

        let diff = workspace.run(&["diff", path, &profile, "--format", "json"]).json();
        assert!(!diff["kernels"].items().is_empty());
        for change in diff["kernels"].items() {
            assert!(change["before"].is_object() && change["after"].is_object(), "{change}");
            assert!(change["unlike"].is_null() || change["unlike"] == "another model", "{change}");
        }

        // The limit is wide, since a later release may estimate better. One that has changed a chip's
        // model asks for a new baseline.
        let limit = ["--baseline", path, "--max-regression", "100%", "--format", "json"];
        let check = workspace.try_run(&[&["check", &profile], &limit[..]].concat()).json();
        assert_eq!(check["changes"].items().len(), old["kernels"].items().len(), "{path}");
        for failure in check["failures"].items() {
            let is_renewable =
                failure["message"].text().contains("has changed since that was written");
            assert!(failure["code"] == "compile-error" || is_renewable, "{failure}");
        }
    }
}

#[test]
fn released_commands_flags_and_values_are_accepted() {
    let workspace = Workspace::new();
    // `--help` ends the run once all before it is accepted, so nothing is started.
    let accepts = |command: &str, rest: &[&str]| {
        let words: Vec<&str> = command.split_whitespace().collect();
        workspace.try_run(&[&words, rest, &["--help"]].concat()).status == 0
    };
    assert!(!accepts("report", &["--format", "unheard-of"]));
    assert!(!accepts("report", &["--unheard-of"]));
    // The help does not list this one.
    assert!(accepts("lsp", &["--stdio"]));

    for (command, promise) in promised("commands").iter().flat_map(Json::entries) {
        for value in promise["values"].items() {
            assert!(accepts(command, &[value.text()]), "{command} {value}");
        }
        for (flag, values) in promise["flags"].entries() {
            match values.as_array() {
                None => assert!(accepts(command, &[flag]), "{command} {flag}"),
                Some(values) if values.is_empty() => {
                    assert!(accepts(command, &[flag, flag_value(flag)]), "{command} {flag}");
                }
                Some(values) => values.iter().for_each(|value| {
                    assert!(accepts(command, &[flag, value.text()]), "{command} {flag} {value}");
                }),
            }
        }
    }
}

#[test]
fn released_settings_and_their_values_are_accepted() {
    let workspace = Workspace::new();
    // The user's own file may hold every setting, and these JSON values are valid TOML.
    let complaints = |key: &str, value: &Value| {
        for folder in [".config", "Library/Application Support"] {
            let path = format!("../home/{folder}/cyclelens/config.toml");
            workspace.write(&path, format!("{key} = {value}"));
        }
        workspace.run(&["captures"]).stderr
    };
    assert_has(complaints("unheardOf", &json!(1)), "no setting");
    assert_has(complaints("target", &json!("unheard-of")), "is ignored");
    for (key, values) in promised("settings").iter().flat_map(Json::entries) {
        for value in values.items() {
            assert_eq!(complaints(key, value), "", "{key} = {value}");
        }
    }
}

#[test]
fn released_server_commands_still_read_their_fields() {
    let workspace = Workspace::new();
    let mut client = Client::start(&workspace);
    let offered = client.capabilities["executeCommandProvider"]["commands"].clone();
    for (name, fields) in promised("server_commands").iter().flat_map(Json::entries) {
        assert!(offered.items().contains(&json!(format!("cyclelens.{name}"))), "{name}");
        for field in fields.items().iter().map(Json::text) {
            // An unknown field would be ignored. A known one refuses a value of no known type.
            let mut argument = json!({ "uri": uri(&workspace.path("missing.py")) });
            argument[field] = json!([[]]);
            assert!(client.try_command(name, argument).is_err(), "{name} ignores `{field}`");
        }
    }
}

#[test]
fn released_plugin_commands_still_exist() {
    let manifest = read_json(&repository().join("editors/vscode/package.json"));
    let commands = manifest["contributes"]["commands"].items();
    for name in promised("vscode_commands").iter().flat_map(Json::items) {
        assert!(commands.iter().any(|command| command["command"] == *name), "{name}");
    }
    let plugin = read(&repository().join("editors/nvim/lua/cyclelens/init.lua"));
    for name in promised("neovim_functions").iter().flat_map(Json::items) {
        assert_has(&plugin, format!("function M.{}(", name.text()));
    }
}

/// One part of each release's interface.
fn promised(part: &str) -> Vec<Value> {
    let of_release = |folder: PathBuf| read_json(&folder.join("interface.json"))[part].take();
    listing(&fixture("released")).into_iter().map(of_release).collect()
}

/// Each released report, after a workspace with the profile that it is of, and that one's name.
fn released_reports() -> impl Iterator<Item = (Workspace, String, PathBuf)> {
    let releases = listing(&fixture("released")).into_iter();
    releases.flat_map(|release| listing(&release.join("reports"))).map(|report| {
        match report.file_stem().unwrap().to_str().unwrap().split_once("--").unwrap() {
            ("captures", name) => (Workspace::with_captures(&[name]), "@0".to_owned(), report),
            (_, name) => (Workspace::with_assembled_profiles(), name.to_owned(), report.clone()),
        }
    })
}

fn listing(folder: &Path) -> Vec<PathBuf> {
    let paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!paths.is_empty(), "{} is empty", folder.display());
    paths
}

/// A value that a flag with no listed values takes.
fn flag_value(flag: &str) -> &'static str {
    match flag {
        "--duration" | "--max-time" | "--sampling" => "5us",
        "--min-mxu" | "--max-regression" => "5%",
        "--runner" => "ssh host",
        _ => "1",
    }
}

/// Fails if a field of `old` is missing from `new`, or has another type there. An array's items
/// count as one, so figures and their order may change.
fn assert_keeps_fields(old: &Value, new: &Value, origin: &str) {
    let (old, new) = (fields(old, ""), fields(new, ""));
    let lost: Vec<_> = old.iter().filter(|field| !new.contains(field)).collect();
    assert!(lost.is_empty(), "{origin} has lost {lost:#?}");
}

/// Such as `.kernels[].cycles` and `.kernels[].cycles: number`.
fn fields(value: &Value, path: &str) -> Vec<String> {
    let mut found: Vec<String> = match value {
        Value::Null => Vec::new(),
        Value::Bool(_) => vec![format!("{path}: boolean")],
        Value::Number(_) => vec![format!("{path}: number")],
        Value::String(_) => vec![format!("{path}: string")],
        Value::Array(items) => {
            items.iter().flat_map(|item| fields(item, &format!("{path}[]"))).collect()
        }
        Value::Object(entries) => {
            entries.iter().flat_map(|(key, item)| fields(item, &format!("{path}.{key}"))).collect()
        }
    };
    found.push(path.to_owned());
    found.sort();
    found.dedup();
    found
}
