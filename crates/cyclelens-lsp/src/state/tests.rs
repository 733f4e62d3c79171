//! What snapshots show, before and after the state changes.

use std::path::Path;
use std::sync::Arc;

use cyclelens_ide::hints;
use cyclelens_model::{KernelChange, Measure};
use cyclelens_workspace::Settings;
use cyclelens_workspace::settings::Scope;
use serde_json::json;

use super::State;
use crate::documents::DocumentId;
use crate::encoding::Encoding;
use crate::snapshot::Snapshot;
use crate::testing::{FILE, ROOT, SOURCE, capture, kernel, replace_all, uri};

const URI: &str = "file:///project/k.py";

/// `FILE` is open, and has one capture of 1,000 cycles.
fn state_with(settings: Settings) -> State {
    let state = State::default();
    state.edit_configuration(|all| all.set_project(Path::new(ROOT), settings));
    state.edit_documents(|all| all.open(uri(URI), DocumentId::File(FILE.to_owned()), SOURCE));
    add_capture(&state, 1, 1_000);
    state
}

fn add_capture(state: &State, second: i64, cycles: u64) {
    state.edit_catalog(|all| all.insert(capture(second, vec![kernel("kernel", "x", cycles)])));
}

fn type_text(state: &State, text: &str) {
    state.edit_documents(|all| all.change(&uri(URI), &[replace_all(text)], Encoding::Utf16));
}

/// Each hint as `LINE: LABEL`.
fn labels(snapshot: &Snapshot) -> Vec<String> {
    let options = snapshot.configuration().hint_options(FILE);
    let hints = snapshot.with_file(FILE, |file, _| hints(file, options)).unwrap();
    hints.iter().map(|hint| format!("{}: {}", hint.line, hint.label)).collect()
}

fn change(state: &State) -> Option<Arc<KernelChange>> {
    let found = state.snapshot().with_file(FILE, |file, _| file.kernels[0].change.clone());
    found.unwrap().map(|(change, _age)| change)
}

#[test]
fn a_snapshot_does_not_see_later_changes() {
    let state = state_with(Settings::default());
    let before = state.snapshot();
    type_text(&state, &format!("\n{SOURCE}"));
    add_capture(&state, 2, 2_000);
    state.edit_configuration(|all| all.set_measure(Measure::Share));

    assert_eq!(labels(&before), ["2: 1.0k cy · v6e estimated", "3: 1.0k cy 100% ██████"]);
    let after = labels(&state.snapshot());
    assert!(after[0].starts_with("3: 2.0k cy") && after[1].starts_with("4: 100%"), "{after:?}");
}

#[test]
fn only_an_edit_that_the_kernel_depends_on_puts_it_out_of_date() {
    let state = state_with(Settings::default());
    let is_out_of_date_after = |from, to| {
        type_text(&state, &SOURCE.replace(from, to));
        state.snapshot().with_file(FILE, |file, _| file.kernels[0].is_out_of_date()).unwrap()
    };
    assert!(is_out_of_date_after("128", "256"));
    assert!(is_out_of_date_after("exp", "log"));
    assert!(!is_out_of_date_after("pass", "return"));
}

#[test]
fn a_comparison_is_made_once_for_each_baseline() {
    let state = state_with(Settings::default());
    assert!(change(&state).is_none());
    add_capture(&state, 3, 500);
    let first = change(&state).unwrap();
    type_text(&state, &format!("\n{SOURCE}"));
    assert!(Arc::ptr_eq(&first, &change(&state).unwrap()));

    add_capture(&state, 2, 250);
    assert!(!Arc::ptr_eq(&first, &change(&state).unwrap()));
}

#[test]
fn a_pin_is_compared_even_where_the_setting_turns_comparison_off() {
    let state = state_with(Settings { must_compare: false, ..Settings::default() });
    add_capture(&state, 2, 500);
    assert!(change(&state).is_none());
    let oldest = state.snapshot().catalog().entries().last().unwrap();
    state.edit_catalog(|catalog| catalog.pin(&oldest, &oldest));
    assert!(change(&state).is_some());
}

#[test]
fn a_chosen_unit_holds_until_its_own_setting_changes() {
    let state = state_with(Settings::default());
    let measure_after = |change| {
        let mut settings = Settings::default();
        assert!(settings.apply(&change, Scope::User, "test").is_empty());
        state.edit_configuration(|all| all.set_project(Path::new(ROOT), settings));
        state.snapshot().configuration().hint_options(FILE).measure
    };
    assert_eq!(measure_after(json!({})), Measure::Cycles);
    state.edit_configuration(|all| all.set_measure(Measure::Time));
    assert_eq!(measure_after(json!({ "target": "v4" })), Measure::Time);
    assert_eq!(measure_after(json!({ "hints.unit": "share" })), Measure::Share);
}

#[test]
fn a_snapshot_keeps_the_first_text_that_it_read_from_disk() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("k.py");
    let text = |snapshot: &Snapshot| {
        snapshot.current(path.to_str().unwrap()).map(|version| version.text.as_str().to_owned())
    };
    let state = State::default();
    assert_eq!(text(&state.snapshot()), None);

    std::fs::write(&path, "first").unwrap();
    let before = state.snapshot();
    assert_eq!(text(&before).unwrap(), "first");
    std::fs::write(&path, "the second").unwrap();
    assert_eq!(text(&before).unwrap(), "first");
    assert_eq!(text(&state.snapshot()).unwrap(), "the second");
}
