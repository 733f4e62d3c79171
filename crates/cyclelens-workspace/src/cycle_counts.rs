//! `cycle_counts`: cycles by instruction, laid over a profile's instructions. The format is our own.

use std::collections::BTreeMap;
use std::path::Path;

use cyclelens_model::{Basis, Instruction, Quantity};
use serde::{Deserialize, Serialize};

use crate::finish::Data;
use crate::recognize::{Input, Kind};
use crate::{LoadError, Profile, Settings, from_report, load};

#[derive(Serialize, Deserialize)]
struct CycleCounts {
    /// From the file's own folder. Without it, the newest capture.
    profile: Option<String>,
    /// A name, where the profile has several kernels.
    kernel: Option<String>,
    /// The start of its variant, where the kernel has several.
    variant: Option<String>,
    /// In one launch, with the cycles in which the instruction waits.
    cycle_counts: BTreeMap<u32, f64>,
}

pub(crate) fn read(input: &Input, root: &Path, settings: &Settings) -> Result<Data, LoadError> {
    let file: CycleCounts = serde_json::from_value(from_report::json(input)?).map_err(|error| {
        input.error(format!(
            "is not a `cycle_counts` file, which maps instruction ids to cycles: {error}"
        ))
    })?;
    let mut data = match &file.profile {
        Some(profile) => {
            let path = Some(input.original.with_file_name("").join(profile))
                .filter(|path| path.exists())
                .unwrap_or(profile.into());
            if path.is_file() && Input::open(&path)?.kind == Kind::CycleCounts {
                return Err(input.error("names another `cycle_counts` file as its profile. Name a capture, a dump or a trace"));
            }
            load::read(&path, root, settings)?
        }
        None => load::newest(root, settings)?.0,
    };
    data.kernels.retain(|kernel| {
        kernel.instructions.iter().any(|instruction| instruction.unit.is_some())
            && file.kernel.as_ref().is_none_or(|name| *name == kernel.name || *name == kernel.id)
            && file.variant.as_ref().is_none_or(|variant| kernel.variant.starts_with(variant))
    });
    let [kernel] = &mut data.kernels[..] else {
        return Err(input.error(format!("fits {} of its profile's kernels. Choose one that has instructions, with `kernel` and `variant`", data.kernels.len())));
    };
    let mut counts = file.cycle_counts;
    if let Some((id, _)) = counts.iter().find(|(_, cycles)| !(0.0..1e18).contains(*cycles)) {
        return Err(
            input.error(format!("gives instruction {id} a count that is negative or too large"))
        );
    }
    for instruction in &mut kernel.instructions {
        (instruction.cycles, instruction.stalls, instruction.spill_bound_cycles) =
            (counts.remove(&instruction.id).unwrap_or(0.0), Vec::new(), 0.0);
    }
    if let Some(id) = counts.keys().next() {
        return Err(input.error(format!("counts an instruction {id} that `{}` does not have. It belongs to another compile: name that in `profile`", kernel.name)));
    }
    let sum = |within: &dyn Fn(&&Instruction) -> bool| {
        kernel.instructions.iter().filter(within).map(|instruction| instruction.cycles).sum::<f64>()
    };
    let loops: Vec<f64> = kernel
        .loops
        .iter()
        .map(|entry| sum(&|instruction| entry.bundles.contains(&instruction.bundle)))
        .collect();
    kernel.cycles = Some(sum(&|_| true));
    kernel.loops.iter_mut().zip(loops).for_each(|(entry, cycles)| entry.cycles = cycles);
    (kernel.basis, kernel.quantity, kernel.lacks_stalls, kernel.is_lower_bound) =
        (Basis::Measured, Quantity::Cycles, true, false);
    (kernel.validation, kernel.dma_busy) = (None, None);
    kernel.method = Some("Cycles are those of a `cycle_counts` file. How often instructions run comes from the profile under it.".to_owned());
    (data.overview, data.pallas_calls, data.report.created) = (None, Vec::new(), None);
    Ok(data)
}

impl Profile {
    /// Of the first kernel that has instructions.
    pub fn cycle_counts(&self) -> Result<serde_json::Value, &'static str> {
        let has_cycles = |kernel: &&cyclelens_model::Kernel| {
            kernel.quantity == Quantity::Cycles
                && kernel.instructions.iter().any(|i| i.unit.is_some())
        };
        let kernel = self.kernels.iter().find(has_cycles).ok_or("this profile has no cycles by instruction. Use an estimate, a trace with LLO, or an `.ncu-rep`")?;
        let mut cycle_counts = BTreeMap::new();
        for instruction in &kernel.instructions {
            let cycles = instruction.cycles
                + instruction.stalls.iter().map(|stall| stall.cycles).sum::<f64>();
            if cycles > 0.0 {
                *cycle_counts.entry(instruction.id).or_default() += cycles;
            }
        }
        let profile = Some(self.path.to_string_lossy().into_owned());
        Ok(serde_json::json!(CycleCounts {
            profile,
            kernel: Some(kernel.name.clone()),
            variant: Some(kernel.variant.clone()),
            cycle_counts
        }))
    }
}
