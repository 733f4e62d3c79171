//! Code actions, each carrying one of the server's commands.

use cyclelens_ide::{Action, File, actions, site};
use cyclelens_model::words;
use cyclelens_tpu::CHIPS;
use cyclelens_workspace::age;
use serde_json::{Value, json};
use tower_lsp_server::ls_types::{CodeAction, CodeActionOrCommand, Command, Uri};

use crate::catalog::Entry;
use crate::commands;
use crate::runs::Invocation;
use crate::state::{State, lock};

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
    let target = state.settings_for(file.path).target.chip();
    for action in actions(file, line, is_asked) {
        match action {
            Action::Estimate => {
                let invocation = Invocation::for_file(state, file.path, site.function.as_deref());
                let is_own = invocation == Invocation::of_script(state, file.path);
                let through = if is_own {
                    String::new()
                } else {
                    format!(", through {}", invocation.label())
                };
                offer(
                    format!("Estimate cycles ({}{through})", target.name),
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
                for chip in CHIPS.iter().filter(|chip| *chip != target) {
                    offer(
                        format!("Estimate for {}", chip.name),
                        commands::ESTIMATE,
                        json!({ "target": chip.name, "line": line }),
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
