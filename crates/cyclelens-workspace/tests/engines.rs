//! What does not depend on a schedule must be the same in a prediction as in a recorded compile.

use std::path::Path;

use cyclelens_model::{Assumption, Kernel, Stall, StallReason};
use cyclelens_workspace::{Settings, load};

const CAPTURES: [&str; 7] = [
    "findings-v5e",
    "pipeline-tpu7x",
    "two-cores-v5p",
    "steered-v4",
    "shapes-v6e",
    "slow-v6e",
    "mended-v4",
];

fn kernels(folder: &str, capture: &str) -> Vec<Kernel> {
    let path =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures").join(folder).join(capture);
    let mut kernels = load(Some(&path), &path, &Settings::default()).unwrap().kernels;
    kernels.sort_by_key(|kernel| kernel.record);
    kernels
}

/// Lists the operands whose first blocks are waited for, each with the line of that wait.
fn first_waits(kernel: &Kernel) -> Vec<(Option<String>, u32)> {
    let is_long_fill = |stall: &&Stall| stall.reason == StallReason::DmaFill && stall.cost > 100.0;
    let instructions = kernel.code.instructions.iter();
    let waits = instructions
        .flat_map(|it| it.stalls.iter().filter(is_long_fill).map(move |stall| (it, stall)));
    waits.map(|(it, stall)| (stall.operand.clone(), kernel.frames(it)[0].line)).collect()
}

#[test]
fn both_engines_move_the_same_bytes_through_the_same_buffers() {
    let mut pairs = vec![("format-1", "attention-v6e")];
    pairs.extend(CAPTURES.map(|name| (name, name)));
    for (compiled, predicted) in pairs {
        let (compiled, predicted) =
            (kernels("captures", compiled), kernels("predicted", predicted));
        assert_eq!(compiled.len(), predicted.len());
        for (compiled, predicted) in compiled.iter().zip(&predicted) {
            let name = &compiled.identity.id;
            assert_eq!(predicted.work.operands, compiled.work.operands, "{name}");
            assert_eq!(predicted.hardware.cores(), compiled.hardware.cores(), "{name}");
            assert_eq!(first_waits(predicted), first_waits(compiled), "{name}");
            // Only the compiler knows what its spills need besides.
            let has_spills = compiled.code.instructions.iter().any(|it| it.is_spill);
            let [least, used] = [predicted, compiled].map(|it| it.hardware.vmem().unwrap().used);
            assert!(
                least == used || has_spills && least < used,
                "{name}: {least:?} against {used:?}"
            );
            let defies_physics = |it: &Assumption| matches!(it, Assumption::DefiesPhysics(_));
            assert!(!predicted.origin.assumptions.iter().any(defies_physics), "{name}");
        }
    }
}
