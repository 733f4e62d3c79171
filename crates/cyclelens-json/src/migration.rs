//! Brings a report that an earlier release wrote up to today's form, before it is read.
//!
//! No other module knows an earlier form. The first release said in words what today's reports
//! state in fields of their own:
//!
//! | it wrote | which becomes |
//! |---|---|
//! | a warning that the program stopped | `ended_early` |
//! | an assumption that makes a figure uncertain | `certainty` |
//! | a trace's `overview`, and nothing of its steps | `step_counts` that tell none |
//! | an estimate's `validation`, and no `model_revision` | revision 1 |
//! | `f32[8]` and `f32[8] #2` | `f32[8] rank=1` and `f32[8] rank=2`, by cost; the 2 goes to `pairing` |
//!
//! A report of today passes unchanged. So does whatever is damaged, for the reader to report.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cyclelens_model::Certainty;
use serde_json::{Value, json};

/// How each warning began that told of an early end.
const EARLY_ENDS: [&str; 2] = ["The program stopped early", "The program ended abruptly"];

/// How each assumption began that makes an estimate uncertain.
const DOUBTS: [(&str, Certainty); 8] = [
    ("A branch on unknown data", Certainty::Guessed),
    ("The results of scalar instructions", Certainty::Guessed),
    ("Its integer operands were recorded after", Certainty::Guessed),
    ("A loop whose length", Certainty::LowerBound),
    ("A transfer of unknown size", Certainty::LowerBound),
    ("A copy within the chip", Certainty::LowerBound),
    ("A wait for another core", Certainty::LowerBound),
    ("The code is assumed to fit", Certainty::LowerBound),
];

pub(crate) fn migrate(report: &mut Value) {
    state_early_end(report);
    if let Some(kernels) = report.get_mut("kernels").and_then(Value::as_array_mut) {
        kernels.iter_mut().for_each(state_certainty);
        rename_numbered_variants(kernels);
    }
    for list in ["kernels", "programs"] {
        let entries = report.get_mut(list).and_then(Value::as_array_mut);
        entries.into_iter().flatten().for_each(state_model_revision);
    }
    report.get_mut("overview").into_iter().for_each(state_certainty);
    if report["overview"].is_object() && report["step_counts"].is_null() {
        report["step_counts"] = json!({});
    }
}

fn state_early_end(report: &mut Value) {
    let has_ended_early = EARLY_ENDS.iter().any(|start| has_text(&report["warnings"], start));
    if let Some(fields) = report.as_object_mut() {
        fields.entry("ended_early").or_insert(has_ended_early.into());
    }
}

fn state_certainty(kernel: &mut Value) {
    let assumed = DOUBTS.into_iter().filter(|(start, _)| has_text(&kernel["assumptions"], start));
    let certainty = assumed.map(|(_, certainty)| certainty).max();
    if let Some(fields) = kernel.as_object_mut() {
        fields.entry("certainty").or_insert(json!(certainty));
    }
}

/// An estimate says how far its model is validated only if that model timed it.
fn state_model_revision(kernel: &mut Value) {
    if is_estimated(kernel)
        && kernel["validation"].is_string()
        && kernel["model_revision"].is_null()
    {
        kernel["model_revision"] = 1.into();
    }
}

/// Whether one of `texts` begins with `start`.
fn has_text(texts: &Value, start: &str) -> bool {
    let mut texts = texts.as_array().into_iter().flatten().filter_map(Value::as_str);
    texts.any(|text| text.starts_with(start))
}

/// The first release ended the variants that read alike with `#2`, `#3` and so on, in the order of
/// their launches. It recorded nothing of how they differ, and today such variants are ranked.
fn rename_numbered_variants(kernels: &mut [Value]) {
    let mut groups: BTreeMap<[String; 3], Vec<(usize, Option<u32>)>> = BTreeMap::new();
    for (index, kernel) in kernels.iter().enumerate().filter(|(_, it)| may_be_numbered(it)) {
        let Some((plain, number)) = kernel["variant"].as_str().map(split_number) else { continue };
        let key = [plain.to_owned(), kernel["id"].to_string(), kernel["target"].to_string()];
        groups.entry(key).or_default().push((index, number));
    }
    for ([plain, ..], mut alike) in groups {
        let numbered = alike.iter().filter(|(_, number)| number.is_some()).count();
        // A profile's scope may itself be named `layer #2`, and then there need be no `layer`.
        let may_be_names = numbered == alike.len() && !is_estimated(&kernels[alike[0].0]);
        if numbered == 0 || may_be_names {
            continue;
        }
        alike.sort_by_key(|&(index, _)| {
            Reverse(kernels[index]["cycles"].as_u64().or(kernels[index]["cost"].as_u64()))
        });
        for (rank, &(index, number)) in (1..).zip(&alike) {
            let distinction = if alike.len() > 1 { format!("rank={rank}") } else { String::new() };
            kernels[index]["variant"] = format!("{plain} {distinction}").trim().into();
            kernels[index]["pairing"] = json!({ "distinction": distinction, "ordinal": number });
        }
    }
}

/// Only the first release wrote no `parameters`. A later one that read such a report and saved it
/// again kept the numbers, which are certain to be numbers in an estimate, since that has no scopes.
fn may_be_numbered(kernel: &Value) -> bool {
    kernel["pairing"].is_null() && (kernel["parameters"].is_null() || is_estimated(kernel))
}

fn is_estimated(kernel: &Value) -> bool {
    kernel["basis"] == "estimated"
}

fn split_number(variant: &str) -> (&str, Option<u32>) {
    let split = variant.rsplit_once(" #").and_then(|(plain, number)| {
        Some((plain, Some(number.parse().ok().filter(|&number| number >= 2)?)))
    });
    split.unwrap_or((variant, None))
}

#[cfg(test)]
mod tests;
