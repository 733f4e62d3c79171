//! What must fit in VMEM, and what XLA may keep there.

use cyclelens_machine::Bytes;

use crate::support::{Case, TILE, cycles, said, traffic};

const MIB: u64 = 1 << 20;

#[test]
fn only_blocks_that_change_have_two_buffers() {
    let used = |name| Case::named(name).predict().hardware.vmem().unwrap().used.0;
    assert_eq!(used("overlapped"), 4 * TILE);
    assert_eq!(used("synchronous"), 2 * TILE);
    assert_eq!(used("unrolled"), 2 * 8 * TILE);
    assert_eq!(used("emitted"), (3 + 2) * TILE);
}

#[test]
fn buffers_that_cannot_fit_are_an_error_on_the_line_of_the_largest() {
    let mut case = Case::named("scopes");
    let kernel = case.predict();
    let error = kernel.compile_error.unwrap();
    assert!(
        error.message.contains("`f32[24576,128]` 12 MiB, `kept_ref` 8 MiB, `o_ref`"),
        "{}",
        error.message
    );
    assert_eq!(kernel.sources.path(error.span.unwrap().file), "control_flow.py");
    assert_eq!(kernel.total, None);

    // Two scopes that follow each other share their room.
    case.launch.requested_vmem = Some(Bytes(20 * MIB + TILE));
    assert!(case.predict().compile_error.is_none());
    case.launch.requested_vmem = Some(Bytes(20 * MIB + TILE - 1));
    assert!(case.predict().compile_error.is_some());
}

#[test]
fn an_input_that_xla_makes_is_shown_in_vmem_and_the_other_case_is_played_too() {
    let mut case = Case::named("overlapped");
    let in_hbm = case.predict();
    assert!(!said(&in_hbm).contains("VMEM"));

    case.launch.operands[0].is_made_by_xla = true;
    let in_vmem = case.predict();
    assert_eq!(traffic(&in_vmem), (0, 8 * TILE));
    assert!(cycles(&in_vmem) < cycles(&in_hbm));
    let otherwise = cyclelens_model::format::count(cycles(&in_hbm));
    assert!(
        said(&in_vmem).contains(&format!("With it in HBM, the kernel takes ~{otherwise} cycles"))
    );

    case.launch.operands[0].memory_space = Some("hbm".to_owned());
    assert_eq!(cycles(&case.predict()), cycles(&in_hbm));
}

#[test]
fn an_output_that_xla_takes_is_shown_in_hbm() {
    let mut case = Case::named("overlapped");
    case.launch.operands[1].is_used_by_xla = true;
    let kernel = case.predict();
    assert_eq!(traffic(&kernel), (8 * TILE, 8 * TILE));
    assert!(said(&kernel).contains(
        "`x_ref`, `o_ref` in VMEM, and spare those copies. The figures have them in HBM"
    ));
}

#[test]
fn a_program_that_closes_vmem_to_operands_has_them_in_hbm() {
    let mut case = Case::named("overlapped");
    case.launch.operands[0].is_made_by_xla = true;
    case.launch.is_vmem_closed = true;
    let kernel = case.predict();
    assert_eq!(traffic(&kernel), (8 * TILE, 8 * TILE));
    assert!(!said(&kernel).contains("VMEM"));
}

#[test]
fn a_small_op_leaves_no_time_to_fetch_a_large_input() {
    let mut case = Case::of("findings-v5e", "stall");
    let (large, small) = (2048 * 128 * 2, 128 * 128 * 2);
    assert_eq!(traffic(&case.predict()).0, large + small);
    case.launch.operands[1].is_made_by_xla = true;
    let kernel = case.predict();
    assert_eq!(traffic(&kernel).0, large);
    assert!(said(&kernel).contains("The figures have it in HBM"), "{}", said(&kernel));
    case.launch.operands[0].is_made_by_xla = true;
    case.launch.operands[1].is_made_by_xla = false;
    assert_eq!(traffic(&case.predict()).0, 0);
}

#[test]
fn a_placement_that_changes_no_figure_gets_no_note() {
    let mut case = Case::of("findings-v5e", "stall");
    case.launch.operands[1].is_made_by_xla = true;
    let notes = |case: &Case| said(&case.predict()).matches("XLA may keep").count();
    assert_eq!(notes(&case), 2);
    // Beside operands that are eight times as long, the small one no longer matters.
    case.graph = case.graph.to_string().replace("[2048,", "[16384,").parse().unwrap();
    [0, 2].into_iter().for_each(|operand| case.launch.operands[operand].shape[0] = 16384);
    assert_eq!(notes(&case), 1);
}
