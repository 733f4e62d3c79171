//! What the capture tells of a program, besides the compiler's files.

use std::collections::BTreeMap;

use cyclelens_model::{Amount, Certainty, HbmTraffic, Kernel, PerUnit, Span};
use serde::{Deserialize, Serialize};

/// Its spans refer to the sources of the program that is being estimated.
#[derive(Debug, Default)]
pub struct ProgramLaunch {
    /// The frames of each `stack_frame_id`, innermost first.
    pub stacks: BTreeMap<u32, Vec<Span>>,
    /// The values of the integer parameters that are known, by their numbers.
    pub integers: BTreeMap<usize, i64>,
    /// The p-state that the program asks for, if it does.
    pub p_state: Option<String>,
    /// The chips along each axis of the slice.
    pub slice: Vec<u32>,
    /// For each of its devices, the three coordinates of the chip, and the core on that chip.
    pub devices: Vec<[u32; 4]>,
    /// The kernels that have been estimated, by the names of the ops that launch them.
    pub kernels: BTreeMap<String, LaunchedKernel>,
}

#[derive(Clone, Debug)]
pub struct LaunchedKernel {
    pub(super) id: String,
    pub(super) name: String,
    pub(super) certainty: Certainty,
    /// Its launches get different integer operands.
    pub(super) integers_vary: bool,
    pub(super) figures: Figures,
}

/// What one run of an op takes and does.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Figures {
    pub(super) cycles: f64,
    /// The cycles in which its transfers move data.
    pub(super) dma_busy: f64,
    pub(super) traffic: HbmTraffic,
    /// For how long it occupies each unit, on the average core that has work.
    pub(super) busy: PerUnit,
}

impl LaunchedKernel {
    /// There is none for a kernel that has no estimate of its time.
    pub fn of(kernel: &Kernel, integers_vary: bool) -> Option<LaunchedKernel> {
        let Amount::Cycles(cycles) = kernel.total? else { return None };
        let mut busy = PerUnit::default();
        kernel.code.instructions.iter().for_each(|instruction| busy.add(&instruction.busy));
        Some(LaunchedKernel {
            id: kernel.identity.id.clone(),
            name: kernel.identity.name.clone(),
            certainty: kernel.origin.certainty()?,
            integers_vary,
            figures: Figures {
                cycles: cycles.0,
                dma_busy: kernel.hardware.tpu()?.dma_busy? * cycles.0,
                traffic: kernel.work.hbm?,
                busy,
            },
        })
    }
}
