//! The files here are assembled. `tests/test_tuning_results.py` compares what the interpreter gives.

use cyclelens_model::tuning::{Cause, Check};
use serde_json::{Value, json};

use super::compare;

const ROW: usize = 128;
const BFLOAT16: f64 = 1.0 / 128.0;
const FLOAT32: f64 = f32::EPSILON as f64;

/// Returns 512 rows of numbers that are spread like the sums of a matmul.
fn sums() -> Vec<f64> {
    let wave = |at: usize, step: f64| (at as f64 * step).sin();
    (1..=512 * ROW).map(|at| wave(at, 1.0) + wave(at, 0.37) + wave(at, 2.9)).collect()
}

fn file(values: &[f64], epsilon: f64, change: impl Fn(&mut Value)) -> Vec<u8> {
    let output =
        json!({"type": "t", "is_float": true, "length": values.len(), "row": ROW, "group": 1});
    let mut results = json!({
        "inputs": ["t"], "is_positive": false, "is_constant": false, "is_steered": false,
        "epsilon": epsilon, "outputs": [output],
    });
    change(&mut results);
    let header = format!("{}\n", json!({ "results": results }));
    header.bytes().chain(values.iter().flat_map(|it| it.to_le_bytes())).collect()
}

fn verdict(original: &[u8], candidate: &[u8]) -> String {
    match compare(original, candidate) {
        Ok(Check::NotMade(reason)) => format!("not made: {reason}"),
        Ok(check) => format!("{check:?}"),
        Err(rejection) => {
            assert_eq!(rejection.cause, Cause::OtherResults);
            rejection.message
        }
    }
}

/// The candidate's values follow from the original's, and from their indices.
fn edited(original: &[f64], epsilon: f64, edit: impl Fn(usize, f64) -> f64) -> String {
    let candidate = Vec::from_iter(original.iter().enumerate().map(|(at, it)| edit(at, *it)));
    verdict(&file(original, epsilon, |_| ()), &file(&candidate, epsilon, |_| ()))
}

#[test]
fn the_tolerance_follows_the_narrowest_type() {
    let noise = |size: f64| move |at: usize, value: f64| value + size * (at as f64 * 7.7).sin();
    assert_eq!(edited(&sums(), BFLOAT16, noise(0.01)), "Passed");
    assert_eq!(edited(&sums(), FLOAT32, noise(0.00001)), "Passed");
    let huge = Vec::from_iter(sums().iter().map(|it| it * 1e15));
    assert_eq!(edited(&huge, BFLOAT16, noise(1e13)), "Passed");
    assert!(edited(&sums(), FLOAT32, noise(0.01)).contains("the output differs in"));
    assert!(edited(&sums(), BFLOAT16, noise(0.1)).contains("the output differs in"));
}

#[test]
fn one_wrong_row_or_value_is_told_with_its_size() {
    let last_row =
        |wrong: f64| move |at: usize, value: f64| if at >= 511 * ROW { wrong } else { value };
    assert_eq!(
        edited(&sums(), BFLOAT16, last_row(f64::NAN)),
        "On random inputs, the output is unwritten or not finite in 0.20% of its values."
    );
    assert!(edited(&sums(), BFLOAT16, last_row(0.0)).contains("differs in 0.19% of its values"));
    assert_eq!(
        edited(&[2.0; 1000], FLOAT32, |at, value| if at == 7 { 3.0 } else { value }),
        "On random inputs, the output differs in 0.10% of its values, by up to 20%."
    );
}

#[test]
fn marks_and_unwritten_parts_of_the_original_hide_nothing() {
    for mark in [f64::NAN, f64::NEG_INFINITY, -1e30, -1e4] {
        let masked =
            sums().into_iter().enumerate().map(|(at, it)| if at % ROW < 70 { mark } else { it });
        let masked = Vec::from_iter(masked);
        assert_eq!(edited(&masked, BFLOAT16, |_, value| value), "Passed");
        assert!(
            edited(&masked, BFLOAT16, |at, it| if at == 100 { it + 1.0 } else { it })
                .contains("differs")
        );
        let unmasked = edited(&masked, BFLOAT16, |at, value| if at == 0 { 1.0 } else { value });
        assert_eq!(unmasked == "Passed", mark.is_nan(), "{unmasked}");
    }
}

#[test]
fn rows_that_may_be_left_from_an_earlier_block_reject_nothing() {
    let mut original = sums();
    original.copy_within(..ROW, 511 * ROW);
    let compared = |is_steered: bool, unwritten: usize| {
        let mut candidate = original.clone();
        candidate[(512 - unwritten) * ROW..].fill(f64::NAN);
        let of = |values| file(values, BFLOAT16, |it| it["is_steered"] = is_steered.into());
        verdict(&of(&original), &of(&candidate))
    };
    assert!(compared(true, 1).starts_with("not made: the results differ only in rows"));
    assert!(compared(true, 2).starts_with("On random inputs"));
    assert!(compared(false, 1).starts_with("On random inputs"));
}

#[test]
fn integers_must_be_equal_and_only_floats_can_excuse_a_few() {
    let original = Vec::from_iter(sums().iter().map(|it| (it * 40.0).round()));
    let compared = |epsilon, wrong: usize| {
        let mut candidate = original.clone();
        candidate[..wrong].iter_mut().for_each(|it| *it += 1.0);
        let of = |values| file(values, epsilon, |it| it["outputs"][0]["is_float"] = false.into());
        verdict(&of(&original), &of(&candidate))
    };
    assert_eq!(compared(0.0, 0), "Passed");
    assert!(compared(0.0, 1).contains("differs in 0.0015% of its values"));
    assert!(compared(BFLOAT16, 1).starts_with("not made: 1 integer result differs"));
    assert!(compared(BFLOAT16, ROW).contains("differs in 0.20% of its values"));
}

#[test]
fn a_check_that_proves_nothing_is_not_made() {
    let good = file(&sums(), FLOAT32, |_| ());
    let with = |key: &str, value: Value| file(&sums(), FLOAT32, |it| it[key] = value.clone());
    let lost = file(&vec![f64::NAN; sums().len()], FLOAT32, |_| ());
    let outside = b"{\"out_of_bounds\": \"a read\"}\n".to_vec();
    for (original, candidate, reason) in [
        (&good, &with("inputs", json!(["padded"])), "other shapes"),
        (&with("is_constant", true.into()), &good, "do not depend"),
        (&with("is_positive", true.into()), &good, "not finite"),
        (&lost, &good, "not finite"),
        (&good, &b"{\"lacking\": \"it is slow\"}\n".to_vec(), "it is slow"),
        (&outside, &outside, "the original too"),
        (&good, &good[..good.len() - 1].to_vec(), "damaged"),
        (&Vec::new(), &good, "damaged"),
    ] {
        let verdict = verdict(original, candidate);
        assert!(verdict.starts_with("not made") && verdict.contains(reason), "{verdict}");
    }
    assert!(verdict(&good, &outside).starts_with("In the interpreter, it reaches outside"));
    assert!(verdict(&good, &with("is_positive", true.into())).starts_with("On random inputs"));
}
