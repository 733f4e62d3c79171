//! The instructions that ops become, against those in recorded schedules of the same kernels.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use cyclelens_machine::Machine;
use cyclelens_predict::{Graph, count_instructions};

use crate::support::{Case, said};

/// Mnemonics that start so do no arithmetic, or belong to a matmul or to another unit.
const NOT_ON_THE_VALU: [&str; 10] =
    ["vld", "vst", "vsync", "vpop", "vpush", "vmat", "vxpose", "vphi", "vmov", "vcombine"];
const ON_THE_EUP: [&str; 5] = ["vexp2", "vtanh", "vrcp", "vsinq", "vcosq"];

fn kernel_folder(kind: &str, capture: &str, number: usize) -> PathBuf {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures");
    fixtures.join(format!("{kind}/{capture}/kernels/{number}"))
}

fn recorded(capture: &str, number: usize) -> BTreeMap<&'static str, u64> {
    let files = fs::read_dir(kernel_folder("captures", capture, number)).unwrap();
    let mut paths = files.map(|entry| entry.unwrap().path());
    let path = paths.find(|it| it.to_string_lossy().ends_with("01-packed-bundles-post-ra.txt"));
    let listing = fs::read_to_string(path.unwrap()).unwrap();
    let mut counts = BTreeMap::new();
    for mnemonic in listing.split(" = ").filter_map(|rest| rest.split_whitespace().next()) {
        let is_among = |starts: &[&str]| starts.iter().any(|start| mnemonic.starts_with(start));
        let unit = match mnemonic.starts_with('v') && !is_among(&NOT_ON_THE_VALU) {
            false => continue,
            true if is_among(&ON_THE_EUP) => "Eup",
            true if mnemonic.contains(".xlane") => "LaneReduce",
            true => "Valu",
        };
        *counts.entry(unit).or_default() += 1;
    }
    counts
}

#[test]
fn the_arithmetic_is_that_of_the_recorded_schedules() {
    let kernels = [
        ("fast-v6e", 0, "v6e"),
        ("slow-v6e", 0, "v6e"),
        ("mended-v6e", 0, "v6e"),
        ("mended-v4", 0, "v4"),
        ("shapes-v6e", 0, "v6e"),
        ("shapes-v6e", 1, "v6e"),
        ("steered-v4", 1, "v4"),
        ("steered-v4", 2, "v4"),
        ("findings-v5e", 2, "v5e"),
        ("pipeline-tpu7x", 0, "tpu7x"),
        ("format-1", 0, "v6e"),
    ];
    for (capture, number, chip) in kernels {
        let predicted = if capture == "format-1" { "attention-v6e" } else { capture };
        let graph = fs::read(kernel_folder("predicted", predicted, number).join("graph.json"));
        let graph = Graph::read(&graph.unwrap()).unwrap();
        let ours = count_instructions(&graph, Machine::named(chip).unwrap());
        let of_kind = |kind: &str| ours.instructions.get(kind).map_or(0, |it| it.values().sum());
        let real = recorded(capture, number);
        let of_unit = |unit: &str| real.get(unit).copied().unwrap_or(0);
        for unit in ["Eup", "LaneReduce"] {
            assert_eq!(of_kind(unit), of_unit(unit), "{unit} in {capture} {number}");
        }
        let (valu, real_valu): (u64, u64) = (of_kind("Valu") + of_kind("Mask"), of_unit("Valu"));
        assert!(
            valu.abs_diff(real_valu) <= real_valu / 10,
            "{valu} for {real_valu} in {capture} {number}: {ours:?}"
        );
    }
}

#[test]
fn an_op_that_was_never_heard_of_is_a_named_guess_and_not_free() {
    let mut case = Case::of("fast-v6e", "kernel");
    assert!(!said(&case.predict()).contains("does not know"));
    case.op("math.exp")["name"] = "tpu.novel".into();
    let with_it = case.predict();
    assert!(said(&with_it).contains("does not know is a guess (`tpu.novel`"), "{}", said(&with_it));
    let graph = Graph::read(case.graph.to_string().as_bytes()).unwrap();
    let counts = count_instructions(&graph, Machine::named("v6e").unwrap());
    // Each pass of its loop works on two vregs.
    assert_eq!(counts.instructions["Valu"].values().sum::<u64>(), 2);
}
