//! The walk, on modules that are assembled by hand. Their only ops with a cost of their own are kernels.

use std::collections::BTreeMap;

use cyclelens_machine::{Bytes, Machine};
use cyclelens_model::{Amount, Assumption, Certainty, Guess, Kernel, Omission};

use super::launch::Figures;
use super::text::Module;
use super::*;
use crate::{Cache, Damage};

/// One of its runs takes this many cycles, and keeps HBM busy in a quarter of them.
const WORK: f64 = 100_000.0;
const KERNEL: &str = r#"f32[8]{0} custom-call(), custom_call_target="tpu_custom_call""#;
/// 16 MiB.
const ARRAY: &str = "f32[2048,2048]{1,0:T(8,128)}";
const SIZE: f64 = (16 << 20) as f64;

fn computation(head: &str, ops: &str) -> String {
    let ops: String = ops.lines().map(|op| format!("  {}\n", op.trim())).collect();
    format!("{head} () -> () {{\n{}}}\n\n", ops.replace("KERNEL", KERNEL).replace("ARRAY", ARRAY))
}

/// Its devices are all those of `slice`, and its first parameter is `integer`.
fn estimate(chip: &str, slice: &[u32], hlo: &str, integer: Option<i64>) -> Kernel {
    let (folder, machine) = (tempfile::tempdir().unwrap(), Machine::named(chip).unwrap());
    std::fs::write(folder.path().join("hlo.txt"), hlo).unwrap();
    let figures = Figures { cycles: WORK, dma_busy: WORK / 4.0, ..Figures::default() };
    let kernel = LaunchedKernel {
        id: "k".into(),
        name: "k".into(),
        certainty: Certainty::Modelled,
        integers_vary: false,
        figures,
    };
    let cores = machine.devices_per_chip.value;
    let place = |device: u32| {
        let chip = device / cores;
        [chip % slice[0], chip / slice[0] % slice[1], chip / slice[0] / slice[1], device % cores]
    };
    let launch = ProgramLaunch {
        stacks: BTreeMap::new(),
        integers: integer.map(|value| (0, value)).into_iter().collect(),
        p_state: None,
        slice: slice.to_vec(),
        devices: (0..slice.iter().product::<u32>() * cores).map(place).collect(),
        kernels: ["k", "k.1", "k.2"].map(|name| (name.to_owned(), kernel.clone())).into(),
    };
    let mut program = Kernel::default();
    estimate_program(folder.path(), machine, &launch, &Cache::default(), &mut program).unwrap();
    let of_ops: f64 = program.code.instructions.iter().map(|op| op.work).sum();
    assert!((of_ops - cycles(&program)).abs() < 1e-3);
    program
}

fn cycles(program: &Kernel) -> f64 {
    program.total.map(Amount::count).unwrap()
}

fn guesses(program: &Kernel) -> Vec<Guess> {
    let guess = |it: &Assumption| {
        if let Assumption::Guessed { guess, .. } = it { Some(*guess) } else { None }
    };
    program.origin.assumptions.iter().filter_map(guess).collect()
}

/// A loop from 0 up to the first parameter, whose body is a conditional on `selector`.
fn looped(selector: &str) -> String {
    let state = "%state = (s32[], s32[]) parameter(0)
        %i = s32[] get-tuple-element(%state), index=0
        %n = s32[] get-tuple-element(%state), index=1";
    let body = format!(
        "{state}
        %one = s32[] constant(1)
        %three = s32[] constant(3)
        %selector = {selector}
        %if = () conditional(%selector, %i, %i), branch_computations={{%short, %long}}
        %next = s32[] add(%i, %one)
        ROOT %result = (s32[], s32[]) tuple(%next, %n)"
    );
    let entry = "%n = s32[] parameter(0)
        %zero = s32[] constant(0)
        %first = (s32[], s32[]) tuple(%zero, %n)
        ROOT %while = (s32[], s32[]) while(%first), condition=%test, body=%body";
    computation("%short", "ROOT %k = KERNEL")
        + &computation("%long", "%k.1 = KERNEL\nROOT %k.2 = KERNEL")
        + &computation(
            "%test",
            &format!("{state}\nROOT %less = pred[] compare(%i, %n), direction=LT"),
        )
        + &computation("%body", &body)
        + &computation("ENTRY %main", entry)
}

#[test]
fn loops_and_branches_follow_the_integers() {
    let program = estimate("v6e", &[2, 2], &looped("s32[] remainder(%i, %three)"), Some(7));
    // Iterations 0, 3 and 6 take the short branch. An index beyond the last branch means the last.
    assert_eq!((cycles(&program), guesses(&program)), ((3.0 + 4.0 * 2.0) * WORK, vec![]));
}

#[test]
fn what_the_data_decides_is_a_guess() {
    let branch = estimate("v6e", &[2, 2], &looped("s32[] partition-id()"), Some(7));
    assert_eq!((cycles(&branch), guesses(&branch)), (14.0 * WORK, vec![Guess::SlowestBranch]));
    let length = estimate("v6e", &[2, 2], &looped("s32[] constant(0)"), None);
    assert_eq!((cycles(&length), guesses(&length)), (WORK, vec![Guess::WhileRunsOnce]));
}

#[test]
fn a_loop_that_is_too_long_gives_a_lower_bound() {
    let program = estimate("v6e", &[2, 2], &looped("s32[] constant(0)"), Some(i32::MAX.into()));
    assert!(matches!(program.origin.assumptions[0], Assumption::LowerBound(Omission::AfterOps(_))));
}

#[test]
fn a_copy_hides_in_the_time_in_which_hbm_is_idle() {
    let with = |size: u64, between: &str| {
        let (hbm, vmem) = (format!("u8[{size}]{{0}}"), format!("u8[{size}]{{0:S(1)}}"));
        let ops = format!(
            "%x = {hbm} parameter(0)\n%start = ({vmem}, {hbm}, u32[]{{:S(2)}}) copy-start(%x)\n\
             {between}ROOT %done = {vmem} copy-done(%start)"
        );
        cycles(&estimate("v5e", &[2, 2], &computation("ENTRY %main", &ops), None))
    };
    // v5e reads 751 bytes a nanosecond, at 1.5 GHz, after a start-up of 404 ns.
    assert!((with(751_000, "") - 1.5 * 1404.0).abs() < 1.0);
    assert_eq!(with(751_000, "%k = KERNEL\n"), WORK);
    assert!((with(751 * 100_000, "%k = KERNEL\n") - (150_000.0 + WORK / 4.0)).abs() < 1.0);
}

#[test]
fn an_op_with_no_schedule_is_named_and_never_free() {
    let ops = "%x = ARRAY parameter(0)\nROOT %mystery = ARRAY novelty(%x)";
    let program = estimate("v6e", &[2, 2], &computation("ENTRY %main", ops), None);
    let said = &program.origin.assumptions[0];
    assert!(said.certainty() == Certainty::LowerBound && said.to_string().contains("`mystery`"));
}

/// Checks that a collective takes the time of `sizes` times [`SIZE`] on one link, and of its `hops`.
#[track_caller]
fn assert_takes(chip: &str, slice: &[u32], op: &str, sizes: f64, hops: f64) {
    let ops = format!("%x = ARRAY parameter(0)\nROOT %y = ARRAY {op}");
    let program = estimate(chip, slice, &computation("ENTRY %main", &ops), None);
    let link = &Machine::named(chip).unwrap().link;
    let expected = link.bandwidth.value.time_to_move(Bytes((sizes * SIZE) as u64)).0
        + hops * link.latency.value.0;
    let taken = program.time().unwrap().0 * 1e3;
    assert!((taken / expected - 1.0).abs() < 1e-6, "{taken} ns, not {expected}");
    assert_eq!(guesses(&program), [Guess::Collective]);
}

#[test]
fn collectives_take_what_their_links_allow() {
    // The end of a line of 4 gets three parts through one link, and a ring has two links.
    assert_takes("v5e", &[4, 4], "all-gather(%x), replica_groups=[4,4]<=[16]", 3.0, 3.0);
    assert_takes("v5e", &[16, 16], "all-gather(%x), replica_groups=[16,16]<=[256]", 7.5, 8.0);
    assert_takes(
        "v5p",
        &[4, 4, 4],
        "reduce-scatter(%x), replica_groups={}",
        63.0 / 64.0 / 6.0,
        6.0,
    );
    assert_takes(
        "v6e",
        &[2, 2],
        "all-reduce(%x), replica_groups={{0,1,2,3}}",
        2.0 * 0.75 / 2.0,
        4.0,
    );
    // Two groups take turns on a line, so they share its middle link.
    assert_takes("v6e", &[4, 4], "all-gather(%x), replica_groups={{0,2},{1,3}}", 2.0, 2.0);
    // Both devices of a chip use its links, each for a group of its own.
    assert_takes("tpu7x", &[2, 2, 1], "all-gather(%x), replica_groups={{0,2},{1,3}}", 2.0, 1.0);
    assert_takes("tpu7x", &[2, 2, 1], "all-gather(%x), replica_groups={{0,1}}", 1.0 / 6.0, 1.0);
    // Four quarters cross the middle of a line of 4.
    assert_takes("v5e", &[4, 4], "all-to-all(%x), replica_groups=[4,4]<=[16]", 1.0, 3.0);
    assert_takes(
        "v5e",
        &[4, 4],
        "collective-permute(%x), source_target_pairs={{0,1},{3,0}}",
        1.0,
        3.0,
    );
}

#[test]
fn a_started_collective_overlaps_other_ops() {
    let ops = "%x = f32[8,128]{1,0} parameter(0)
        %start = (f32[8,128]{1,0}, f32[8,128]{1,0}) collective-permute-start(%x), source_target_pairs={{0,1}}
        %k = KERNEL
        ROOT %done = f32[8,128]{1,0} collective-permute-done(%start)";
    assert_eq!(cycles(&estimate("v6e", &[2, 2], &computation("ENTRY %main", ops), None)), WORK);
}

#[test]
fn each_form_of_groups_is_read() {
    let read = |written: &str| {
        let hlo = computation(
            "ENTRY %main",
            &format!("ROOT %y = () all-gather(), replica_groups={written}"),
        );
        groups::of(&Module::parse(&hlo).unwrap().ops[0], 8)
    };
    let by_column = Some(vec![vec![0, 4], vec![1, 5], vec![2, 6], vec![3, 7]]);
    for written in [
        "{{0,4},{1,5},{2,6},{3,7}}",
        "[4,2]<=[2,4]T(1,0)",
        "mesh['a'=2,'b'=4] {'a'}",
        "mesh['a'=8] {'a':(1)2}",
        "mesh['a'=4,'b'=2], device_ids=([2,4]T(1,0)) {'b'}",
        "mesh['a'=4,'b'=2], device_ids=(0,4,1,5,2,6,3,7) {'b'}",
    ] {
        assert_eq!(read(written), by_column, "{written}");
    }
    for written in ["{{0,8}}", "[1,0]<=[8]", "[2,4]<=[99999999999]", "mesh['a'=2] {'b'}", "new"] {
        assert_eq!(read(written), None, "{written}");
    }
}

#[test]
fn only_ops_that_rearrange_for_a_kernel_alone_serve_it() {
    let ops = r#"%x = f32[8,8]{1,0} parameter(0)
        %turned = f32[8,8]{0,1} copy(%x)
        %shared = f32[8,8]{0,1} copy(%x)
        %fetched = f32[8,8]{1,0:S(1)} copy(%x)
        %k = f32[8,8]{1,0} custom-call(%turned, %shared, %fetched), custom_call_target="tpu_custom_call", metadata={op_name="pallas_call"}
        %back = f32[8,8]{0,1} copy(%k)
        ROOT %sum = f32[8,8]{0,1} add(%back, %shared)"#;
    let served = movers::served(&Module::parse(&computation("ENTRY %main", ops)).unwrap());
    assert_eq!(served, [None, Some(4), None, None, None, Some(4), None]);
}

#[test]
fn a_module_that_is_cut_short_or_nests_without_end_is_refused() {
    let whole = looped("s32[] constant(0)");
    let last = whole.rfind('}').unwrap();
    assert!((0..last).all(|length| Module::parse(&whole[..length]).is_err()));
    let call = |depth: usize| {
        computation(
            &format!("%c{depth}"),
            &format!("ROOT %a = () call(), to_apply=%c{}", depth - 1),
        )
    };
    let deep =
        computation("%c0", "ROOT %a = () tuple()") + &(1..1000).map(call).collect::<String>();
    assert!(matches!(Module::parse(&deep), Err(Damage::TooDeep)));
}
