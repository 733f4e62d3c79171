//! Reports in their earlier forms, and what they are read as.

use super::*;
use crate::Report;

fn kernel(basis: &str, variant: &str, cycles: u64) -> Value {
    json!({ "id": "k.py::k", "basis": basis, "variant": variant, "cycles": cycles })
}

fn with(field: &str, value: Value, mut kernel: Value) -> Value {
    kernel[field] = value;
    kernel
}

/// Returns each kernel's variant, and its place in the order of the launches. Also checks that a
/// second migration, of the report as it is written today, changes neither.
fn variants(kernels: &[Value]) -> Vec<String> {
    let report = Report::read(json!({ "schema": 1, "kernels": kernels })).unwrap();
    let again = Report::read(json!(Report::of(&report))).unwrap();
    let [first, second] = [report, again].map(|report| {
        let variants = report.kernels.iter().map(|kernel| &kernel.identity.variant);
        Vec::from_iter(variants.map(|variant| format!("{variant}, {}", variant.launch_order)))
    });
    assert_eq!(first, second);
    first
}

#[test]
fn numbered_variants_are_ranked_and_keep_their_order() {
    let kernels = [("f32[8] #3", 20), ("f32[8]", 10), ("f32[8] #2", 30), ("f32[16]", 5)];
    assert_eq!(
        variants(&kernels.map(|(variant, cycles)| kernel("estimated", variant, cycles))),
        ["f32[8] rank=2, 2", "f32[8] rank=3, 0", "f32[8] rank=1, 1", "f32[16], 0"]
    );
    let unnamed = [kernel("measured", "", 2), kernel("measured", " #2", 1)];
    assert_eq!(variants(&unnamed), ["rank=1, 0", "rank=2, 1"]);
}

#[test]
fn each_function_and_target_is_ranked_apart() {
    let kernels = [
        kernel("estimated", "f32[8]", 1),
        kernel("estimated", "f32[8] #2", 2),
        with("target", json!("v4"), kernel("estimated", "f32[8]", 3)),
        with("id", json!("k.py::other"), kernel("estimated", "f32[8] #2", 4)),
    ];
    assert_eq!(
        variants(&kernels),
        ["f32[8] rank=2, 0", "f32[8] rank=1, 1", "f32[8], 0", "f32[8], 1"]
    );
}

#[test]
fn an_estimate_that_was_saved_again_loses_its_numbers_too() {
    let saved = |variant| with("parameters", json!({}), kernel("estimated", variant, 1));
    assert_eq!(
        variants(&["f32[8]", "f32[8] #2"].map(saved)),
        ["f32[8] rank=1, 0", "f32[8] rank=2, 1"]
    );
}

#[test]
fn a_scope_keeps_a_number_that_is_part_of_its_name() {
    assert_eq!(variants(&[kernel("measured", "layer #2", 1)]), ["layer #2, 0"]);
    let today = |variant| with("parameters", json!({}), kernel("measured", variant, 1));
    assert_eq!(variants(&["layer", "layer #2"].map(today)), ["layer, 0", "layer #2, 0"]);
}

#[test]
fn words_become_fields_unless_those_are_there() {
    let assumptions = ["A loop whose length is unknown runs once.", "A branch on unknown data is."];
    let mut report = json!({
        "warnings": ["The program stopped early: KeyError: 1."],
        "kernels": [
            { "assumptions": assumptions },
            { "assumptions": [assumptions[0]] },
            { "assumptions": [] },
            { "assumptions": assumptions, "certainty": "modelled" },
        ],
    });
    let mut stated = with("ended_early", json!(false), report.clone());
    migrate(&mut report);
    migrate(&mut stated);
    assert_eq!([&report["ended_early"], &stated["ended_early"]], [true, false]);
    let kernels = report["kernels"].as_array().unwrap();
    assert_eq!(
        json!(Vec::from_iter(kernels.iter().map(|kernel| &kernel["certainty"]))),
        json!([Certainty::Guessed, Certainty::LowerBound, null, Certainty::Modelled])
    );
}

#[test]
fn damage_is_left_for_the_reader() {
    for kernels in [json!(7), json!([7, null, []]), json!([{ "variant": 7, "assumptions": 7 }])] {
        let report = json!({ "schema": 1, "kernels": kernels, "overview": null });
        assert!(matches!(Report::read(report), Err(crate::ReadError::Damaged(_))));
    }
}
