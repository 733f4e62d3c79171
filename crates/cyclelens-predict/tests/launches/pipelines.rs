//! What is copied, and when.

use cyclelens_machine::{Bytes, Machine};
use cyclelens_model::{Assumption, Certainty, StallReason, Violation};
use cyclelens_timing::{CountedBytes, CountedMatmuls};

use crate::support::{Case, TILE, cycles, iterations, said, stalled, traffic};

#[test]
fn a_block_at_an_edge_moves_only_the_tiles_that_the_array_has() {
    // f32[20, 300] has 3 by 3 tiles, and its four blocks would have 4 each.
    assert_eq!(traffic(&Case::named("edges").predict()), (9 * TILE, 9 * TILE));
}

#[test]
fn blocks_of_elements_overlap_and_their_padding_does_not_move() {
    assert_eq!(traffic(&Case::named("elements").predict()), ((8 * 3 - 2) * TILE, 8 * TILE));
}

#[test]
fn a_single_buffer_waits_for_each_whole_copy() {
    let machine = Machine::named("v5e").unwrap();
    let (dma, hbm, tile) = (&machine.dma, &machine.hbm, Bytes(TILE));
    let read = dma.read_start_for(tile) + hbm.read.value.time_to_move(tile);
    let write = dma.write_start.value + hbm.write.value.time_to_move(tile);
    let all = 8.0 * machine.clock.value.cycles_in(read + write).0;
    let waited = |name| {
        let kernel = Case::named(name).predict();
        let reasons = [StallReason::DmaFill, StallReason::DmaWait, StallReason::DmaDrain];
        reasons.into_iter().map(|reason| stalled(&kernel, reason)).sum::<f64>()
    };
    assert!((waited("synchronous") - all).abs() < 1.0);
    assert!(waited("overlapped") < all / 2.0);
}

#[test]
fn a_block_is_read_again_only_when_its_index_changes() {
    let read =
        |rows: &[i64]| traffic(&Case::of("steered-v4", "prefetched").with(&[rows]).predict()).0;
    assert_eq!(read(&[0, 1, 2, 3]) - read(&[1, 1, 1, 1]), 3 * TILE);
    assert_eq!(read(&[1, 1, 3, 1]) - read(&[1, 1, 1, 1]), 2 * TILE);
}

#[test]
fn the_picture_has_each_step_and_each_operand() {
    let kernel = Case::named("overlapped").predict();
    let picture = kernel.code.elapsed.clone().unwrap().pipeline.unwrap();
    assert_eq!((picture.steps.len(), picture.is_grid, picture.is_whole), (8, true, true));
    assert_eq!(picture.cycles, cycles(&kernel));
    let streams =
        Vec::from_iter(picture.streams.iter().map(|it| (it.operand.as_str(), it.is_write)));
    assert_eq!(streams, [("x_ref", false), ("o_ref", true)]);
}

#[test]
fn an_emitted_pipeline_copies_what_its_specs_say() {
    let kernel = Case::named("emitted").with(&[&[5, 7]]).predict();
    // The bounds themselves take 512 bytes.
    assert_eq!(traffic(&kernel), (512 + 5 * 7 * TILE, 5 * TILE));
    let picture = kernel.code.elapsed.unwrap().pipeline.unwrap();
    assert_eq!((picture.step_count, picture.is_grid), (35, false));
}

#[test]
fn one_wait_can_be_for_two_copies_whose_sizes_came_by_dma() {
    let kernel = Case::named("by_hand").with(&[&[64, 64, 16, 40]]).predict();
    assert_eq!(traffic(&kernel).0, 512 + 7 * TILE);
    assert_eq!(iterations(&kernel), [2]);
    assert!(!said(&kernel).contains("assumed"), "{}", said(&kernel));
    assert_eq!(stalled(&kernel, StallReason::Delay).round(), 2000.0 * kernel.clock.unwrap().0);
}

#[test]
fn two_cores_share_the_parallel_axes() {
    let case = Case::named("causal").with(&[&[3], &[4], &[4]]);
    let (one, two) = (case.predict(), case.predict_for(Machine::named("v5p").unwrap()));
    assert_eq!((one.hardware.cores(), two.hardware.cores()), (1, 2));
    assert_eq!(traffic(&two).1, 3 * 4 * TILE);
    assert_eq!(two.code.elapsed.unwrap().pipeline.unwrap().step_count, 3 * 4 * 4 / 2);
}

#[test]
fn how_two_cores_share_an_inner_axis_is_a_guess() {
    let mut case = Case::named("causal").with(&[&[3], &[4], &[4]]);
    let kinds =
        ["arbitrary", "parallel", "arbitrary"].map(|it| format!("#tpu.dimension_semantics<{it}>"));
    case.op("func.func")["attributes"]["dimension_semantics"] =
        format!("[{}]", kinds.join(", ")).into();
    let kernel = case.predict_for(Machine::named("v5p").unwrap());
    assert_eq!(traffic(&kernel).1, 3 * 4 * TILE);
    assert!(said(&kernel).contains("Two cores are assumed to share"), "{}", said(&kernel));
    assert!(!said(&case.predict()).contains("Two cores"));
}

#[test]
fn a_copy_to_another_device_takes_as_long_as_the_link_needs() {
    let (kernel, machine) = (Case::named("to_neighbour").predict(), Machine::named("v5e").unwrap());
    let crossing =
        machine.link.bandwidth.value.time_to_move(Bytes(4 << 20)) + machine.link.latency.value;
    let ratio = cycles(&kernel) / machine.clock.value.cycles_in(crossing).0;
    assert!((1.0..1.01).contains(&ratio), "{ratio}");
    assert_eq!(kernel.origin.certainty(), Some(Certainty::Guessed));
    assert!(said(&kernel).contains("A wait for another core or device"));
}

#[test]
fn code_that_does_not_fit_in_the_core_waits_for_its_overlays() {
    let mut machine = Machine::named("v5e").unwrap().clone();
    let overlays = |machine: &Machine| {
        stalled(&Case::named("unrolled").predict_for(machine), StallReason::Overlay)
    };
    assert_eq!(overlays(&machine), 0.0);
    machine.code_capacity.value = 8;
    machine.overlays.as_mut().unwrap().value.length = 4;
    assert!(overlays(&machine) > 0.0);
}

#[test]
fn a_figure_that_disagrees_with_the_count_is_only_a_lower_bound() {
    let violation = |case: &Case| {
        case.predict().origin.assumptions.into_iter().find_map(|assumption| match assumption {
            Assumption::DefiesPhysics(violation) => Some(violation),
            _ => None,
        })
    };
    let mut case = Case::named("overlapped");
    let exactly =
        |tiles| Some(CountedBytes { least: Bytes(tiles * TILE), most: Bytes(tiles * TILE) });
    case.launch.counted.operands = vec![exactly(8), exactly(8)];
    assert_eq!(violation(&case), None);
    case.launch.counted.matmuls = Some(vec![CountedMatmuls { dtypes: Vec::new(), flops: 1e12 }]);
    assert!(matches!(violation(&case), Some(Violation::TooFast { .. })));
    case.launch.counted.operands[1] = exactly(9);
    assert!(matches!(violation(&case), Some(Violation::OtherBytes { .. })));
}
