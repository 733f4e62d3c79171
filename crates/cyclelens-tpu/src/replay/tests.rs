//! The replay on listings assembled by hand, and on random ones.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use cyclelens_machine::{Bytes, Machine};
use cyclelens_model::{Guess, StallReason};
use cyclelens_timing::cores::HbmShare;
use cyclelens_timing::network::Network;

use super::*;
use crate::bundles::Program;
use crate::bundles::tests::assemble;
use crate::costs::Costs;
use crate::dataflow::Dataflow;

/// Replays a listing on v4, which has one delay slot.
fn run(listing: &str) -> (Program, Dataflow, Plan, Run) {
    run_within(listing, 5_000, u64::MAX)
}

pub(super) fn run_within(
    listing: &str,
    step_limit: u64,
    skips_after: u64,
) -> (Program, Dataflow, Plan, Run) {
    let (program, machine) = (assemble(listing), Machine::named("v4").unwrap());
    let flow = Dataflow::of(&program, &machine.dialect);
    let plan = Plan::new(&program, &flow, Some(machine.delay_slots.value)).unwrap();
    let conditions = Conditions {
        dialect: &machine.dialect,
        network: Some(Network::new(machine, &[])),
        hbm_share: HbmShare::WHOLE,
        holds: &Holds::none(&program),
        images: &Images::new(),
        step_limit,
        skips_after,
    };
    let run = replay(&program, &plan, &conditions, 0);
    (program, flow, plan, run)
}

#[test]
fn the_worked_example_runs_as_its_text_says() {
    let text = include_str!("mod.rs");
    let rows = text.split("```").nth(1).unwrap().lines().skip(1).take(10);
    let listing: String = rows.map(|row| row["//! 0".len()..].to_owned() + "\n").collect();
    let (.., run) = run(&listing);
    assert_eq!(run.issued, [1, 3, 3, 3, 3, 3, 3, 3, 3, 1]);
    assert_eq!(run.traffic.read, Bytes(3 * 65_536));
    let waits: Vec<_> = run.waits.keys().map(|wait| (wait.reason, wait.operand)).collect();
    assert_eq!(waits, [(StallReason::DmaWait, Some(0)), (StallReason::DmaFill, Some(0))]);
    let (issuing, waiting) =
        (run.bundle_cycles.iter().sum::<f64>(), run.waits.values().sum::<f64>());
    let prose = text.replace("\n//!", "");
    let sentences = format!(
        "take {issuing:.0} cycles. The three waits add {waiting:.0}, for a total of {:.0}.",
        run.cycles
    );
    assert!(prose.contains(&sentences), "{sentences}");
}

/// How often a loop runs whose length `setup` leaves in `s1`, and what was guessed.
fn trips(setup: &str) -> (u64, Vec<Guess>) {
    let head = setup.lines().count() + 1;
    let (.., run) = run(&format!(
        "{setup}\n%s90_s9 = smov 0\n%s91_s9 = sadd.s32 1, %s90_s9\n%p92_p0 = scmp.ge.s32.totalorder %s91_s9, %s1_s1\n\
         %93 = sbr.rel (!%p92_p0) target bundleno = {head}\n\n"
    ));
    (run.issued[head], run.guesses.keys().map(|guessed| guessed.guess).collect())
}

#[test]
fn a_bundle_reads_before_it_writes() {
    let swap = "%s1_s1 = smov 3 ;; %s2_s2 = smov 5\n%s3_s1 = smov %s2_s2 ;; %s4_s2 = smov %s1_s1\n%s5_s1 = ssub.s32 %s3_s1, %s4_s2";
    assert_eq!(trips(swap), (2, vec![]));
}

#[test]
fn a_conditional_move_keeps_the_old_value() {
    let setup = |guard| {
        format!(
            "%s1_s1 = smov 3 ;; %p2_p1 = scmp.eq.s32.totalorder 0, 0\n%s3_s1 = smov ({guard}%p2_p1, %s1_s1), 7"
        )
    };
    assert_eq!([trips(&setup("")).0, trips(&setup("!")).0], [7, 3]);
}

#[test]
fn a_store_reaches_its_word_or_is_reported() {
    let setup = |address| {
        format!(
            "%s1_s2 = smov [#allocation6] ;; %s2_s3 = smov 5\n%s3_s4 = {address}\n\
             %4 = sst [smem:[%s3_s4]] %s2_s3\n%s5_s1 = sld [smem:[#allocation6 + $0x1]]"
        )
    };
    assert_eq!(trips(&setup("scalar_lea.smem %s1_s2, 1 [#allocation6]")), (5, vec![]));
    assert!(trips(&setup("snew %s1_s2")).1.contains(&Guess::Unsupported));
}

#[test]
fn an_unknown_mnemonic_or_form_is_never_silent() {
    for setup in ["%s1_s1 = snew.s32 4, 4", "%s1_s1 = sadd.s32 4, 4, 4", "%s1_s1 = smov (4), 4"] {
        assert_eq!(trips(setup), (1, vec![Guess::Unsupported, Guess::LoopRunsOnce]), "{setup}");
    }
}

fn guesses(run: &Run) -> Vec<(Guess, bool)> {
    run.guesses.iter().map(|(guessed, at_most)| (guessed.guess, at_most.is_finite())).collect()
}

#[test]
fn an_unknown_instruction_with_no_result_is_never_free() {
    for instruction in ["%1 = snew 4", "%1 = vnew.wait [#allocation1]", "%1 = dma.new 0, 1, 0"] {
        assert_eq!(guesses(&run(instruction).3), [(Guess::UnknownEffect, false)], "{instruction}");
    }
    assert_eq!(guesses(&run("%1 = sfence\n%v2_v0 = vnew 1\n%3 = vmaxabs.f32.vacc0 %v2_v0").3), []);
}

#[test]
fn a_general_copy_finds_its_memories_through_spills() {
    let listing = |source| {
        format!(
            "%s1_s0 = {source}\n%2 = sst [smem:[#allocation9_spill]] %s1_s0\n\
             %s3_s1 = sld [smem:[#allocation9_spill]] ;; %s4_s2 = int_to_ptr.vmem %s0_s3\n\
             %5 = dma.general %s3_s1, 16777216, %s4_s2, [#allocation1], 0, [#allocation2], 0, 0\n\
             %6 = dma.done.wait [#allocation1], 16777216"
        )
    };
    let operand = |memory| format!("inlined_call_operand.{memory} [shape: f32[8], index: 0]");
    let (.., from_hbm) = run(&listing(operand("hbm")));
    assert_eq!((from_hbm.traffic.read, guesses(&from_hbm)), (Bytes(8 << 30), vec![]));
    assert_eq!(guesses(&run(&listing(operand("vmem"))).3), [(Guess::CopyWithinChip, true)]);
    assert_eq!(guesses(&run(&listing("smov 0".to_owned())).3), [(Guess::UnknownMemory, false)]);
}

#[test]
fn only_a_general_copy_takes_a_link() {
    let copy = |copy: &str| {
        let pointers = "%s2_s2 = int_to_ptr.hbm 0 ;; %s3_s3 = int_to_ptr.vmem 0";
        run(&format!("%s1_s1 = sor.u32 24576, [#allocation1] ;; {pointers}\n%4 = {copy}\n%5 = dma.done.wait [#allocation1], 4096")).3
    };
    let shared = copy("dma.hbm_to_vmem %s2_s2, 4096, %s3_s3, %s1_s1");
    assert!(shared.shares_reads && shared.guesses.is_empty());
    // The last chip of v4's smallest slice is two hops away. A link carries 45 bytes a nanosecond.
    let remote =
        copy("dma.general %s2_s2, 4096, %s3_s3, %s1_s1, [#allocation2], [#allocation3], 3, 0");
    assert_eq!(guesses(&remote), [(Guess::RemoteCopy, false)]);
    assert!(
        (remote.cycles / 1.05 - (4096.0 * 512.0 / 45.0 + 2000.0)).abs() < 5.0,
        "{}",
        remote.cycles
    );
}

#[test]
fn the_cores_index_is_where_the_listing_says() {
    assert_eq!(
        trips("%s2_s2 = sld [smem:[#allocation6]] /* core id */\n%s1_s1 = sadd.s32 3, %s2_s2"),
        (3, vec![])
    );
}

#[test]
fn a_constant_guard_decides_as_a_register_does() {
    let read = |guard| {
        let (.., run) = run(&format!("%1 = dma.hbm_to_vmem ({guard}), 0, 1, 0, [#allocation1]"));
        (run.traffic.read.0, guesses(&run))
    };
    assert_eq!(["1", "!0"].map(read), [(512, vec![]), (512, vec![])]);
    assert_eq!(["!1", "0"].map(read), [(0, vec![]), (0, vec![])]);
    assert_eq!(read("new"), (0, vec![(Guess::UnknownEffect, false)]));
}

#[test]
fn a_wait_for_the_cores_own_signal_is_no_guess() {
    let listing =
        |amount| format!("%1 = vsyncadd [#allocation1], {amount}\n%2 = vwait.ge [#allocation1], 2");
    assert_eq!(guesses(&run(&listing(2)).3), []);
    assert_eq!(guesses(&run(&listing(1)).3), [(Guess::ForeignWait, false)]);
}

#[test]
fn a_guess_about_a_branch_is_bounded_only_if_its_body_leaves_nothing_behind() {
    let listing =
        |body| format!("%1 = sbr.rel (%p0_p0) target bundleno = 3\n\n{body}\n%s3_s2 = smov %s2_s1");
    assert_eq!(guesses(&run(&listing("%v2_v0 = vmov 0")).3), [(Guess::BodyRuns, true)]);
    for body in ["%s2_s1 = smov 5", "%2 = sst [smem:[#allocation1]] 5", "%2 = vdelay 9000"] {
        assert_eq!(guesses(&run(&listing(body)).3), [(Guess::BodyRuns, false)], "{body}");
    }
}

#[test]
fn an_endless_loop_is_cut_short() {
    assert!(run("%1 = sbr.rel target bundleno = 0\n\n").3.was_cut_short);
}

#[test]
fn scalar_code_hides_behind_a_vector_wait() {
    let wait =
        format!("%1 = vadd.xlane.f32.xlu0 %v0_v0{}%v2_v1 = vpop.xlane.xlu0 %1\n", "\n".repeat(80));
    let tail = "%s3_s1 = smov 0\n".repeat(30) + "%v4_v2 = vmov 0";
    assert_eq!(run(&(wait + &tail)).3.cycles, 82.0);
    assert_eq!(run(&("%v1_v1 = vmov 0\n".repeat(81) + &tail)).3.cycles, 112.0);
}

const PIECES: [&str; 16] = [
    "",
    "%v# = vadd.f32 %v@_v1, %v@_v2",
    "%v# = vld [vmem:[#allocation3_spill]] (%p@_p0)",
    "%# = vmatmul.bf16.mxu0 %v@_v1",
    "%v# = vpop.f32.mrf.mxu0",
    "%s#_s1 = sadd.s32 1, %s@_s1",
    "%s#_s1 = smov @",
    "%s#_s1 = spop %@",
    "%p#_p0 = scmp.lt.s32.totalorder %s@_s1, @",
    "%# = sbr.rel (%p@_p0) target bundleno = @",
    "%# = dma.hbm_to_vmem (%p@_p0), 0, @, 0, [#allocation1]",
    "%# = dma.vmem_to_hbm 0, %s@_s1, 0, [#allocation1]",
    "%# = dma.done.wait [#allocation1], @",
    "%# = vsyncadd [#allocation1], @",
    "%# = vdelay @",
    "%# = dma.hbm_to_hbm 0, @, 0, [#allocation1]",
];

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_program_ends_and_its_cycles_are_all_shared_out(
        pieces in vec((0..PIECES.len(), 0..100_usize, 1..30_usize), 1..30),
    ) {
        let count = |&(piece, _, repeats): &(usize, usize, usize)| if piece < 3 { repeats } else { 1 };
        let total: usize = pieces.iter().map(count).sum();
        let lines = pieces.iter().flat_map(|piece| std::iter::repeat_n(piece, count(piece))).enumerate();
        let line = |(at, &(piece, number, _)): (usize, &(usize, usize, usize))| {
            PIECES[piece].replacen("#", &at.to_string(), 1).replace('@', &(number % total).to_string()) + "\n"
        };
        let (program, flow, plan, run) = run(&(lines.map(line).collect::<String>() + "%999 = sfence"));

        let stacks = vec![None; program.instructions.len()];
        let mut instructions = vec![cyclelens_model::Instruction::default(); stacks.len()];
        Costs { program: &program, flow: &flow, dialect: cyclelens_machine::Dialect::usual(), stacks: &stacks, branches: &plan.branches, occupancy: None, run: &run }.share(&mut instructions);
        let shared: f64 = instructions.iter().map(|i| i.work + i.stalled()).sum();
        let accounted = shared + run.waits.values().sum::<f64>();
        prop_assert!((accounted - run.cycles).abs() < 0.01, "{accounted} of {}", run.cycles);
    }
}
