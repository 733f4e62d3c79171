//! How variants are named, paired and found again. The captures are made of recorded parts.

use serde_json::{Value, json};

use crate::support::{Json, Workspace, assert_has, fixture, read_json};

/// The two schedules that `shapes-v6e` holds.
const FAST: usize = 0;
const SLOW: usize = 1;

/// Writes a capture of one function, for one shape. Each launch is a schedule, and the fields in
/// which its record differs from the recorded one.
fn capture(workspace: &Workspace, name: &str, launches: &[(usize, Value)]) {
    let recorded = fixture("captures/shapes-v6e");
    let mut manifest = read_json(&recorded.join("manifest.json"));
    workspace.copy(&recorded.join("sources"), &format!("{name}/sources"));
    let mut records = Vec::new();
    for (number, (schedule, fields)) in launches.iter().enumerate() {
        let dump = recorded.join(format!("kernels/{schedule}"));
        workspace.copy(&dump, &format!("{name}/kernels/{number}"));
        let mut record = manifest["kernels"][0].clone();
        record["number"] = json!(number);
        fields.entries().for_each(|(field, value)| record[field] = value.clone());
        records.push(record);
    }
    manifest["kernels"] = json!(records);
    workspace.write(&format!("{name}/manifest.json"), manifest.to_string());
}

fn with_reps(schedule: usize, reps: &str) -> (usize, Value) {
    let parameters = json!([["reps", reps], ["eps", "1e-06"], ["causal", "True"]]);
    (schedule, json!({ "parameters": parameters, "code": reps }))
}

fn named(name: &str, (schedule, mut fields): (usize, Value)) -> (usize, Value) {
    fields["name"] = json!(name);
    (schedule, fields)
}

/// The costliest comes first.
fn variants(workspace: &Workspace, profile: &str) -> Vec<String> {
    let report = workspace.report(&[profile]);
    report["kernels"].items().iter().map(|kernel| kernel["variant"].text().to_owned()).collect()
}

fn save(workspace: &Workspace, profile: &str) {
    workspace.write("saved.json", workspace.report(&[profile]).to_string());
}

fn check(workspace: &Workspace, profile: &str, status: i32) -> Value {
    let limit = ["--baseline", "saved.json", "--max-regression", "0.1%", "--format", "json"];
    workspace.try_run(&[&["check", profile], &limit[..]].concat()).with_status(status).json()
}

#[test]
fn variants_are_named_by_what_differs_in_any_order() {
    let workspace = Workspace::new();
    capture(&workspace, "a", &[with_reps(FAST, "1"), with_reps(SLOW, "20")]);
    capture(&workspace, "b", &[with_reps(SLOW, "20"), with_reps(FAST, "1")]);
    capture(&workspace, "lone", &[with_reps(FAST, "1")]);
    for profile in ["a", "b"] {
        assert_eq!(variants(&workspace, profile), ["f32[8,512] reps=20", "f32[8,512] reps=1"]);
    }
    assert_eq!(variants(&workspace, "lone"), ["f32[8,512]"]);

    save(&workspace, "a");
    let (first, read_back) = (workspace.report(&["a"]), workspace.report(&["saved.json"]));
    let parameters = json!({ "reps": 20, "eps": 1e-6, "causal": true });
    assert_eq!(first["kernels"][0]["parameters"], parameters);
    for field in ["variant", "parameters", "pairing"] {
        assert_eq!(first["kernels"][0][field], read_back["kernels"][0][field]);
    }
}

#[test]
fn a_check_pairs_by_name_and_parameters() {
    let workspace = Workspace::new();
    let (light, heavy) =
        (named("light", with_reps(FAST, "1")), named("heavy", with_reps(SLOW, "20")));
    capture(&workspace, "first", &[light.clone(), heavy.clone()]);
    capture(&workspace, "swapped", &[heavy, light]);
    let worse = [named("heavy", with_reps(FAST, "1")), named("light", with_reps(SLOW, "19"))];
    capture(&workspace, "worse", &worse);
    save(&workspace, "first");
    check(&workspace, "swapped", 0);
    let failed = check(&workspace, "worse", 1);
    assert_has(failed["failures"].only()["message"].text(), "`light` went from");
}

#[test]
fn a_saved_kernel_is_found_among_siblings_that_it_did_not_have() {
    let workspace = Workspace::new();
    capture(&workspace, "lone", &[with_reps(FAST, "1")]);
    capture(&workspace, "both", &[with_reps(FAST, "20"), with_reps(SLOW, "1")]);
    save(&workspace, "lone");
    let failed = check(&workspace, "both", 1);
    assert_has(failed["failures"].only()["message"].text(), "went from");
}

#[test]
fn a_released_baseline_with_numbered_variants_still_matches() {
    let workspace = Workspace::new();
    capture(&workspace, "now", &[with_reps(FAST, "1"), with_reps(SLOW, "20")]);
    let mut released = workspace.report(&["now"]);
    for (index, variant) in ["f32[8,512] #2", "f32[8,512]"].into_iter().enumerate() {
        let kernel = released["kernels"][index].as_object_mut().unwrap();
        kernel.retain(|field, _| !["parameters", "pairing"].contains(&field.as_str()));
        kernel["variant"] = json!(variant);
        kernel["cycles"] = json!(kernel["cycles"].whole() + 1);
    }
    workspace.write("saved.json", released.to_string());
    let passed = check(&workspace, "now", 0);
    assert_has(passed["warnings"].only().text(), "in the order of their launches");

    let read_back = workspace.run(&["report", "saved.json", "--format", "json"]).json();
    let names = read_back["kernels"].items().iter().map(|kernel| kernel["variant"].text());
    assert_eq!(Vec::from_iter(names), ["f32[8,512] rank=1", "f32[8,512] rank=2"]);

    // The baseline cannot show whether the launches were swapped, or their costs.
    capture(&workspace, "swapped", &[with_reps(SLOW, "20"), with_reps(FAST, "1")]);
    let failed = check(&workspace, "swapped", 1);
    assert_has(failed["warnings"][0].text(), "are not compared");
    assert_has(failed["failures"][0]["message"].text(), "write the baseline again");
}

#[test]
fn the_same_launch_in_another_program_takes_no_place_in_the_order() {
    let workspace = Workspace::new();
    let mut again = with_reps(SLOW, "1");
    again.1["program"] = json!("step");
    capture(&workspace, "more", &[with_reps(FAST, "1"), again, with_reps(SLOW, "20")]);
    save(&workspace, "more");
    for profile in ["more", "saved.json"] {
        let report = workspace.report(&[profile]);
        let later = report["kernels"].items().iter().filter(|it| it["pairing"]["ordinal"] == 2);
        assert_eq!(crate::support::only(later)["parameters"]["reps"], 20);
    }
}

#[test]
fn a_budget_names_a_variant_by_its_parameters_and_not_by_number() {
    let workspace = Workspace::new();
    capture(&workspace, "now", &[with_reps(FAST, "1"), with_reps(SLOW, "20")]);
    workspace.write("cyclelens.toml", "[[budgets]]\nvariant = '512] #2'\nmaxTime = '1s'\n");
    let refusal = workspace.try_run(&["check", "now"]).with_status(2).stderr;
    assert_has(&refusal, "`512] #2` ends in a number, and variants are not numbered");
    assert_has(&refusal, "Name it by its parameters");

    save(&workspace, "now");
    workspace.write("cyclelens.toml", "[[budgets]]\nvariant = '512] reps=20'\nmaxCycles = 1\n");
    for profile in ["now", "saved.json"] {
        let report = workspace.try_run(&["report", profile, "--format", "json"]).report();
        let is_broken = |kernel: &&Value| kernel["findings"][0]["code"] == "budget";
        let broken = report["kernels"].items().iter().filter(is_broken);
        assert_eq!(crate::support::only(broken)["parameters"]["reps"], 20);
    }
}

#[test]
fn twins_of_a_released_capture_are_ranked_by_cost() {
    let workspace = Workspace::new();
    capture(&workspace, "old", &[(FAST, json!({})), (SLOW, json!({}))]);
    assert_eq!(variants(&workspace, "old"), ["f32[8,512] rank=1", "f32[8,512] rank=2"]);
}

#[test]
fn programs_share_a_row_unless_they_change_the_kernel() {
    let workspace = Workspace::new();
    let inside = |schedule, name: &str| (schedule, json!({ "code": "same", "program": name }));
    capture(&workspace, "a", &[inside(FAST, "g"), inside(SLOW, "h"), inside(FAST, "f")]);
    let kernels = &workspace.report(&["a"])["kernels"];
    assert_eq!(kernels.items().len(), 2);
    assert_eq!(kernels.with("variant", "f32[8,512] program=f,g")["launches"], 2);
    assert_eq!(kernels.with("variant", "f32[8,512] program=h")["launches"], 1);
}

#[test]
fn exported_cycle_counts_read_back() {
    let workspace = Workspace::new();
    let elsewhere =
        json!({ "definition": { "file": "other.py", "line": 1, "function": "kernel" } });
    capture(&workspace, "prefix", &[with_reps(FAST, "10"), with_reps(SLOW, "1")]);
    capture(&workspace, "namesakes", &[(FAST, elsewhere), (SLOW, json!({}))]);
    capture(&workspace, "twins", &[(FAST, json!({})), (SLOW, json!({}))]);
    for (profile, file) in
        [("prefix", "a.json"), ("namesakes", "b.json"), ("twins", "c.json"), ("a.json", "d.json")]
    {
        let counts = workspace.run(&["report", profile, "--format", "cycle-counts"]);
        workspace.write(file, counts.stdout);
        let (before, after) = (workspace.report(&[profile]), workspace.report(&[file]));
        for field in ["id", "variant", "cycles"] {
            assert_eq!(before["kernels"][0][field], after["kernels"].only()[field], "{profile}");
        }
    }
}
