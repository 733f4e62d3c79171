//! Checks the rules of `docs/architecture.md` against the source of every crate.
//!
//! Set `CYCLELENS_CHECKOUT` to check another checkout than the one that the test was built in.

#[path = "architecture/circles.rs"]
mod circles;
#[path = "architecture/examples.rs"]
mod examples;
#[path = "architecture/modules.rs"]
mod modules;
#[path = "architecture/resolve.rs"]
mod resolve;

use std::fs;
use std::path::{Path, PathBuf};

use modules::Modules;

struct Rule {
    name: &'static str,
    /// Our crates that it may depend on, without their `cyclelens-` prefix.
    may_use: &'static [&'static str],
    does_io: bool,
}

#[rustfmt::skip]
const RULES: &[Rule] = &[
    Rule { name: "cyclelens-text",      does_io: false, may_use: &[] },
    Rule { name: "cyclelens-machine",   does_io: false, may_use: &[] },
    Rule { name: "cyclelens-source",    does_io: false, may_use: &["text"] },
    Rule { name: "cyclelens-model",     does_io: false, may_use: &["text", "machine"] },
    Rule { name: "cyclelens-json",      does_io: false, may_use: &["text", "machine", "model"] },
    Rule { name: "cyclelens-timing",    does_io: false, may_use: &["text", "machine", "model"] },
    Rule { name: "cyclelens-tpu",       does_io: true,  may_use: &["text", "machine", "model", "timing"] },
    Rule { name: "cyclelens-predict",   does_io: false, may_use: &["text", "machine", "model", "timing"] },
    Rule { name: "cyclelens-tune",      does_io: false, may_use: &["text", "machine", "model", "source"] },
    Rule { name: "cyclelens-gpu",       does_io: true,  may_use: &["text", "machine", "model"] },
    Rule { name: "cyclelens-capture",   does_io: true,  may_use: &["text", "machine"] },
    Rule { name: "cyclelens-ide",       does_io: false, may_use: &["text", "machine", "model", "source"] },
    Rule { name: "cyclelens-workspace", does_io: true,  may_use: &["text", "machine", "model", "source", "json", "capture", "timing", "tpu", "predict", "gpu", "tune"] },
    Rule { name: "cyclelens-lsp",       does_io: true,  may_use: &["text", "machine", "model", "source", "json", "capture", "ide", "workspace"] },
    Rule { name: "cyclelens",           does_io: true,  may_use: &["text", "machine", "model", "source", "json", "capture", "ide", "workspace", "lsp"] },
];

const IO_MODULES: [&str; 4] = ["fs", "process", "net", "env"];

#[test]
fn no_modules_import_each_other_in_a_circle() {
    check_each_crate(import_circles);
}

#[test]
fn each_crate_depends_only_on_those_that_its_rule_names() {
    check_each_crate(forbidden_dependencies);
}

#[test]
fn the_pure_crates_do_no_io() {
    check_each_crate(forbidden_io);
}

/// Fails with every problem that `check` finds in the folder of any crate.
fn check_each_crate(check: fn(&Path) -> Vec<String>) {
    let own = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let checkout = std::env::var_os("CYCLELENS_CHECKOUT").map_or(own, PathBuf::from);
    let entries = fs::read_dir(checkout.join("crates")).expect("the checkout has crates");
    let mut folders: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    folders.retain(|folder| folder.join("Cargo.toml").is_file());
    folders.sort();
    let mut problems = String::new();
    for folder in &folders {
        for problem in check(folder) {
            problems += &format!("\n{}: {problem}\n", crate_name(folder));
        }
    }
    assert!(problems.is_empty(), "{problems}");
}

fn import_circles(folder: &Path) -> Vec<String> {
    targets(folder).iter().flat_map(circles::describe).collect()
}

/// A crate's tests may depend on any crate.
fn forbidden_dependencies(folder: &Path) -> Vec<String> {
    let Some(rule) = rule_for(folder) else {
        return vec!["it has no entry in `RULES`".to_owned()];
    };
    let manifest: toml::Table =
        fs::read_to_string(folder.join("Cargo.toml")).unwrap().parse().unwrap();
    let platforms = manifest.get("target").and_then(toml::Value::as_table);
    let platforms = platforms.into_iter().flat_map(|platforms| platforms.values());
    let mut problems = Vec::new();
    for table in [&manifest].into_iter().chain(platforms.filter_map(toml::Value::as_table)) {
        let lists = ["dependencies", "build-dependencies"].map(|key| table.get(key)?.as_table());
        for name in lists.into_iter().flatten().flat_map(toml::Table::keys) {
            if name.strip_prefix("cyclelens-").is_some_and(|ours| !rule.may_use.contains(&ours)) {
                problems.push(format!("it must not depend on {name}"));
            }
        }
    }
    problems
}

fn forbidden_io(folder: &Path) -> Vec<String> {
    if rule_for(folder).is_none_or(|rule| rule.does_io) {
        return Vec::new();
    }
    let mut problems = Vec::new();
    for (name, module) in targets(folder).iter().flatten() {
        for path in module.uses.iter().map(|entry| &entry.path).chain(&module.mentions) {
            if let [first, second, ..] = &path[..]
                && first == "std"
                && IO_MODULES.contains(&second.as_str())
            {
                problems.push(format!("{} must not name std::{second}", name.join("::")));
            }
        }
    }
    problems.sort();
    problems.dedup();
    problems
}

/// The modules of the crate's library and of its binary.
fn targets(folder: &Path) -> Vec<Modules> {
    let roots = ["src/lib.rs", "src/main.rs"].map(|root| folder.join(root));
    roots.iter().filter(|root| root.is_file()).map(|root| modules::read(root)).collect()
}

fn rule_for(folder: &Path) -> Option<&'static Rule> {
    RULES.iter().find(|rule| rule.name == crate_name(folder))
}

fn crate_name(folder: &Path) -> &str {
    folder.file_name().and_then(|name| name.to_str()).expect("a crate's folder has a name")
}
