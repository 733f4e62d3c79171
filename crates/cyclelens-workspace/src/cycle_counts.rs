//! `cycle_counts`: cycles by instruction, laid over a profile's instructions. The format is our own.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cyclelens_machine::Cycles;
use cyclelens_model::{Amount, Basis, Instruction, Kernel, Quantity};
use serde::{Deserialize, Serialize};

use crate::error::FileProblem;
use crate::recognize::{Input, Kind};
use crate::{LoadError, NotInProfile};

#[derive(Serialize, Deserialize)]
pub struct CycleCounts {
    /// A path from the file's own folder, or a capture's name. Without it, the newest capture.
    profile: Option<String>,
    /// A kernel's name, where the profile has several.
    kernel: Option<String>,
    /// Its id, where several kernels have that name.
    id: Option<String>,
    /// Its variant or the start of that, where the kernel has several.
    variant: Option<String>,
    /// The cycles in one launch, including those in which the instruction waits.
    cycle_counts: BTreeMap<u32, f64>,
}

impl CycleCounts {
    /// Returns the counts of the first kernel that has cycles by instruction. `path` is that of
    /// the kernels' profile.
    pub fn of(path: &Path, kernels: &[Kernel]) -> Result<CycleCounts, NotInProfile> {
        let kernel = (kernels.iter())
            .find(|kernel| kernel.quantity() == Quantity::Cycles && has_instructions(kernel))
            .ok_or(NotInProfile::CyclesByInstruction)?;
        let mut cycle_counts = BTreeMap::new();
        for instruction in &kernel.code.instructions {
            let cycles = instruction.work + instruction.stalled();
            if cycles > 0.0 {
                *cycle_counts.entry(instruction.id).or_default() += cycles;
            }
        }
        Ok(CycleCounts {
            profile: underlying(path).map(|path| path.to_string_lossy().into_owned()),
            kernel: Some(kernel.identity.name.clone()),
            id: Some(kernel.identity.id.clone()),
            variant: Some(kernel.identity.variant.to_string()),
            cycle_counts,
        })
    }

    pub(crate) fn read(input: &Input) -> Result<CycleCounts, LoadError> {
        serde_json::from_value(input.json()?)
            .map_err(|error| input.error(FileProblem::NotCycleCounts(error)))
    }

    /// Returns the profile that the counts are for, if `input`, their own file, names one.
    pub(crate) fn profile(&self, input: &Input) -> Result<Option<PathBuf>, LoadError> {
        let Some(name) = &self.profile else { return Ok(None) };
        let beside = input.original.with_file_name("").join(name);
        let path = if beside.exists() { beside } else { name.into() };
        if path.is_file() && Input::open(&path)?.kind == Kind::CycleCounts {
            return Err(input.error(FileProblem::CountsOverCounts));
        }
        Ok(Some(path))
    }

    /// Keeps only the one kernel that the counts are for, and gives it their cycles.
    pub(crate) fn lay_over(self, kernels: &mut Vec<Kernel>) -> Result<(), FileProblem> {
        self.choose(kernels);
        let [kernel] = &mut kernels[..] else {
            return Err(FileProblem::CountsFitKernels(kernels.len()));
        };
        let mut counts = self.cycle_counts;
        if let Some((&id, _)) = counts.iter().find(|(_, cycles)| !(0.0..1e18).contains(*cycles)) {
            return Err(FileProblem::CountOutOfRange(id));
        }
        let code = &mut kernel.code;
        code.elapsed = None;
        for instruction in &mut code.instructions {
            instruction.stretch(0.0);
            instruction.stalls.clear();
            instruction.work = counts.remove(&instruction.id).unwrap_or(0.0);
        }
        if let Some(&id) = counts.keys().next() {
            return Err(FileProblem::CountOfOtherCode { id, kernel: kernel.identity.name.clone() });
        }
        let work = |instruction: &Instruction| instruction.work;
        for entry in &mut code.loops {
            let inside = code.instructions.iter().filter(|i| entry.bundles.contains(&i.bundle));
            entry.cost = inside.map(work).sum();
        }
        kernel.total = Some(Amount::Cycles(Cycles(code.instructions.iter().map(work).sum())));
        kernel.hardware.forget_dma_busy();
        let origin = &mut kernel.origin;
        origin.basis = Basis::Measured;
        origin.lacks_stalls = true;
        origin.is_partial = false;
        origin.has_estimated_lines = false;
        origin.validation = None;
        origin.method = Some("Cycles are those of a `cycle_counts` file. How often instructions run comes from the profile under it.".to_owned());
        Ok(())
    }

    /// Keeps the kernels that fit best.
    fn choose(&self, kernels: &mut Vec<Kernel>) {
        kernels.retain(has_instructions);
        if let Some(name) = &self.kernel {
            kernels
                .retain(|Kernel { identity, .. }| [&identity.name, &identity.id].contains(&name));
        }
        let start = self.variant.as_deref().unwrap_or_default();
        kernels.retain(|kernel| kernel.identity.variant.to_string().starts_with(start));
        // A trace's ids depend on where the workspace is, so an id that fits none is no error.
        prefer(kernels, |kernel| self.id.as_ref() == Some(&kernel.identity.id));
        prefer(kernels, |kernel| self.variant == Some(kernel.identity.variant.to_string()));
    }
}

/// Keeps only the kernels that fit, if any does.
fn prefer(kernels: &mut Vec<Kernel>, fits: impl Fn(&Kernel) -> bool) {
    if kernels.iter().any(&fits) {
        kernels.retain(fits);
    }
}

/// Counts cannot be laid over counts, so a file of counts stands for the profile under it.
fn underlying(path: &Path) -> Option<PathBuf> {
    match Input::open(path).ok().filter(|input| input.kind == Kind::CycleCounts) {
        Some(input) => CycleCounts::read(&input).ok()?.profile(&input).ok()?,
        None => Some(path.to_owned()),
    }
}

/// A prediction has ops in place of instructions, and no ids that a count could name.
fn has_instructions(kernel: &Kernel) -> bool {
    !kernel.origin.has_predicted_code()
        && kernel.code.instructions.iter().any(|instruction| instruction.unit.is_some())
}
