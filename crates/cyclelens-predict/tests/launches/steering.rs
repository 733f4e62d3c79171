//! How often code runs, and what is said where that is not known.

use cyclelens_model::{Assumption, Certainty, Omission};

use crate::support::{Case, TILE, cycles, iterations, said, traffic};

#[test]
fn a_loop_is_unrolled_as_its_mark_says_and_the_rest_is_another_loop() {
    // 8 trips by four, and then 11 trips by four.
    assert_eq!(iterations(&Case::named("unrolled").predict()), [2, 2, 3]);
}

#[test]
fn narrow_integers_in_pipelined_blocks_steer_a_loop() {
    assert_eq!(iterations(&Case::named("scalar_blocks").predict()), [1 + 2 + 40]);
}

#[test]
fn floats_steer_a_loop() {
    assert_eq!(iterations(&Case::named("halving").with(&[&[100]]).predict()), [7]);
    assert_eq!(iterations(&Case::named("halving").with(&[&[-4]]).predict()), [0]);
}

#[test]
fn what_depends_on_unknown_values_is_a_guess_on_its_line() {
    let without_values = |mut case: Case| {
        case.launch.operands[0].values = None;
        case.predict()
    };
    let kernel = without_values(Case::named("halving"));
    assert_eq!(iterations(&kernel), [1]);
    assert!(
        said(&kernel).contains("is assumed to run once (control_flow.py:"),
        "{}",
        said(&kernel)
    );
    let kernel = without_values(Case::named("by_hand"));
    assert!(said(&kernel).contains("A transfer of unknown size"), "{}", said(&kernel));
    let kernel = without_values(Case::named("causal"));
    assert!(said(&kernel).contains("is assumed to run once (launch.py:1)"), "{}", said(&kernel));
    // Each block is taken to be another than the one before.
    let kernel = without_values(Case::of("steered-v4", "prefetched"));
    assert_eq!(traffic(&kernel).0, 512 + 4 * TILE);
    assert!(said(&kernel).contains("A branch on unknown data"), "{}", said(&kernel));
}

#[test]
fn an_op_that_is_not_followed_is_named_if_it_steers() {
    let mut case = Case::named("halving");
    case.op("arith.mulf")["name"] = "math.powf".into();
    assert!(said(&case.predict()).contains("count as unknown data (`math.powf`)"));
}

#[test]
fn a_grid_of_no_steps_copies_no_block() {
    assert_eq!(traffic(&Case::named("causal").with(&[&[2], &[0]]).predict()), (0, 0));
}

#[test]
fn billions_of_steps_are_skipped_through() {
    let few = Case::named("causal").with(&[&[100], &[8], &[64]]).predict();
    let many = Case::named("causal").with(&[&[10_000_000], &[8], &[64]]).predict();
    assert!(!many.origin.is_partial);
    assert_eq!(traffic(&many).1, 100_000 * traffic(&few).1);
    assert!((cycles(&many) / cycles(&few) / 100_000.0 - 1.0).abs() < 0.01);

    let emitted = Case::named("emitted").with(&[&[40_000, 50_000]]).predict();
    assert_eq!(traffic(&emitted), (512 + 40_000 * 50_000 * TILE, 40_000 * TILE));
}

#[test]
fn a_loop_that_never_ends_gives_a_lower_bound() {
    let mut case = Case::named("halving");
    case.op("arith.mulf")["name"] = "arith.maximumf".into();
    let kernel = case.predict();
    assert!(kernel.origin.is_partial);
    assert!(matches!(
        kernel.origin.assumptions[0],
        Assumption::LowerBound(Omission::AfterScalarOps(_))
    ));
}

#[test]
fn an_op_of_a_newer_mosaic_makes_the_figure_a_guess() {
    let mut case = Case::named("overlapped");
    assert_eq!(case.predict().origin.certainty(), Some(Certainty::Modelled));
    case.op("arith.addf")["name"] = "tpu.invented_later".into();
    let kernel = case.predict();
    assert_eq!(kernel.origin.certainty(), Some(Certainty::Guessed));
    assert!(
        said(&kernel)
            .contains("does not know is a guess (`tpu.invented_later` at control_flow.py:")
    );
}
