//! What kernels are compiled for.

use serde::{Deserialize, Serialize};

use crate::{Datasheet, Gpu, Machine};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Target {
    Tpu(Box<Machine>),
    /// A TPU for which there is no model and no compiler, and so only a floor.
    Datasheet(Box<Datasheet>),
    Gpu(Box<Gpu>),
}

impl Target {
    pub fn name(&self) -> &str {
        match self {
            Target::Tpu(machine) => &machine.name,
            Target::Datasheet(sheet) => &sheet.name,
            Target::Gpu(gpu) => &gpu.name,
        }
    }

    /// Returns its model, if it is a TPU that has one.
    pub fn tpu(&self) -> Option<&Machine> {
        if let Target::Tpu(machine) = self { Some(machine) } else { None }
    }

    pub fn datasheet(&self) -> Option<&Datasheet> {
        if let Target::Datasheet(sheet) = self { Some(sheet) } else { None }
    }

    pub fn gpu(&self) -> Option<&Gpu> {
        if let Target::Gpu(gpu) = self { Some(gpu) } else { None }
    }

    pub fn is_gpu(&self) -> bool {
        self.gpu().is_some()
    }
}
