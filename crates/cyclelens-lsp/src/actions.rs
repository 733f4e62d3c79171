//! Code actions, each carrying one of the server's commands.

use cyclelens_capture::Target;
use cyclelens_ide::{Action, File, Fix, actions, fixes, site};
use cyclelens_model::words;
use cyclelens_workspace::age;
use serde_json::{Value, json};
use tower_lsp_server::ls_types::{
    CodeAction, CodeActionKind, CodeActionOrCommand, Command, Range, TextEdit, Uri, WorkspaceEdit,
};

use crate::catalog::Entry;
use crate::invocation::Invocation;
use crate::state::{State, lock};
use crate::{commands, convert};

/// Of a kernel's other captures and shapes, this many are offered.
const MOST_CHOICES: usize = 8;

pub(crate) fn at(
    state: &State,
    uri: &Uri,
    file: &File,
    entries: &[Entry],
    line: u32,
    is_asked: bool,
) -> Vec<CodeActionOrCommand> {
    let mut offered = Vec::new();
    let mut offer = |title: String, command: &str, mut argument: Value| {
        argument["uri"] = json!(uri);
        let command = Command::new(title.clone(), command.to_owned(), Some(vec![argument]));
        offered.push(CodeAction { title, command: Some(command), ..CodeAction::default() }.into());
    };
    let site = site(file, line).unwrap_or_default();
    let settings = state.settings_for(file.path);
    let is_triton = site.is_triton || (site.shown.is_none() && file.text.syntax().has_triton);
    let target = Target::for_kind(settings.target.0, is_triton);
    for action in actions(file, line, is_asked) {
        match action {
            Action::Estimate => {
                let invocation = Invocation::for_file(state, file.path, site.function.as_deref());
                let is_own = invocation == Invocation::of_script(state, file.path);
                let through = if is_own {
                    String::new()
                } else {
                    format!(", through {}", invocation.command.label())
                };
                offer(
                    format!(
                        "Estimate {} ({}{through})",
                        if is_triton { "instructions" } else { "cycles" },
                        target.name()
                    ),
                    commands::ESTIMATE,
                    json!({ "line": line }),
                );
                if !is_own && file.text.syntax().is_script {
                    offer(
                        "Estimate cycles by running this file".to_owned(),
                        commands::ESTIMATE,
                        json!({ "script": uri }),
                    );
                }
            }
            Action::EstimateOnly(kernel) => {
                offer(
                    format!("Estimate only {kernel}, and stop there"),
                    commands::ESTIMATE,
                    json!({ "kernel": kernel }),
                );
            }
            Action::EstimateForOtherTargets => {
                for name in Target::all()
                    .filter(|other| *other != target && other.is_gpu() == is_triton)
                    .map(Target::name)
                {
                    offer(
                        format!("Estimate for {name}"),
                        commands::ESTIMATE,
                        json!({ "target": name, "line": line }),
                    );
                }
            }
            Action::Capture => {
                let through = settings.runner.0.first().map_or(String::new(), |_| {
                    format!(", through {}", settings.runner.0.join(" "))
                });
                let mut capture = |title: &str, mut argument: Value| {
                    argument["line"] = json!(line);
                    offer(
                        format!(
                            "Capture {title}{}",
                            if argument["connect"].is_null() { &through } else { "" }
                        ),
                        commands::CAPTURE,
                        argument,
                    );
                };
                if is_triton {
                    let tools = [
                        ("Proton", "proton"),
                        ("Nsight Compute", "ncu"),
                        ("rocprofv3", "rocprofv3"),
                    ];
                    tools.into_iter().for_each(|(name, profiler)| {
                        capture(&format!("with {name}"), json!({ "profiler": profiler }))
                    });
                    continue;
                }
                capture("a profile", json!({}));
                if site.function.is_some() {
                    capture(
                        "with region tracing, which changes the kernel",
                        json!({ "regions": true }),
                    );
                    capture("with hardware counters", json!({ "counters": ["TC_COMPUTATION"] }));
                }
                if let Some(address) = &settings.connect {
                    capture(&format!("from {address}"), json!({ "connect": address }));
                    capture(
                        &format!("continuously from {address}"),
                        json!({ "connect": address, "continuous": true }),
                    );
                }
            }
            Action::ChooseDevice(index) => {
                let devices = &entries[index].loaded.profile.report.devices;
                let others = devices.iter().filter(|device| {
                    devices.len() > 1 && Some(*device) != settings.device.as_ref()
                });
                for device in others.take(MOST_CHOICES) {
                    offer(
                        format!("Show only {device}"),
                        commands::SET_DEVICE,
                        json!({ "device": device }),
                    );
                }
                if settings.device.is_some() && !devices.is_empty() {
                    offer(
                        "Show the mean of all devices".to_owned(),
                        commands::SET_DEVICE,
                        json!({}),
                    );
                }
            }
            Action::Choose(id) => {
                let same = || entries.iter().filter(|entry| entry.kernel().id == id);
                let all = same()
                    .next()
                    .map_or(Vec::new(), |entry| lock(&state.catalog).alternatives(entry));
                for other in all
                    .iter()
                    .filter(|other| !same().any(|entry| entry.is(other)))
                    .take(MOST_CHOICES)
                {
                    offer(format!("Show {}", describe(other)), commands::SHOW, choice(other));
                }
                for other in all
                    .iter()
                    .filter(|other| is_asked && !same().any(|entry| entry.is(other)))
                    .take(MOST_CHOICES)
                {
                    offer(
                        format!("Compare with {}", describe(other)),
                        commands::COMPARE,
                        choice(other),
                    );
                }
                if same().any(|entry| lock(&state.catalog).has_pin(entry)) {
                    offer(
                        "Stop comparing with that capture".to_owned(),
                        commands::COMPARE,
                        json!({ "kernel": id }),
                    );
                }
            }
            Action::Clear(id) => {
                offer("Clear these figures".to_owned(), commands::CLEAR, json!({ "kernel": id }))
            }
            Action::ShowCode(kind) => {
                offer(
                    format!("Show this line's {}", kind.label()),
                    commands::SHOW_CODE,
                    json!({ "line": line, "kind": kind }),
                );
            }
            Action::SwitchMeasure => {
                let next = state.hint_options(file.path).measure.next().name();
                offer(
                    format!("Switch hints to {next}"),
                    commands::SET_UNIT,
                    json!({ "unit": next }),
                );
            }
        }
    }
    offered
}

pub(crate) fn fixes_at(
    state: &State,
    uri: &Uri,
    file: &File,
    line: u32,
) -> Vec<CodeActionOrCommand> {
    let action = |Fix { title, replaced, text }| {
        let [start, end] = [replaced.start, replaced.end]
            .map(|at| convert::position(file.text, at, state.abilities().encoding));
        let edit = WorkspaceEdit::new(
            [(uri.clone(), vec![TextEdit::new(Range::new(start, end), text)])].into(),
        );
        CodeAction {
            title,
            kind: Some(CodeActionKind::QUICKFIX),
            edit: Some(edit),
            is_preferred: Some(true),
            ..CodeAction::default()
        }
        .into()
    };
    fixes(file, line).into_iter().map(action).collect()
}

/// `bf16[2048,128] grid 8: 54k cy, estimated for v6e · 3 min ago`.
pub(crate) fn describe(entry: &Entry) -> String {
    let kernel = entry.kernel();
    let cycles =
        kernel.cycles.map_or(String::new(), |cycles| words::short(kernel, cycles as f64) + ", ");
    format!(
        "{}: {cycles}{}",
        kernel.variant,
        words::provenance(kernel, age(&entry.loaded.profile.report))
    )
}

/// The argument of `cyclelens.show` that chooses `entry`.
pub(crate) fn choice(entry: &Entry) -> Value {
    let kernel = entry.kernel();
    json!({ "kernel": kernel.id, "variant": kernel.variant, "capture": entry.profile_path().to_string_lossy() })
}
