//! The TPU that a program sees while it is estimated.

use cyclelens_machine::{Bytes, Datasheet, Machine, Target};
use serde::Serialize;

use crate::Engine;

/// How many TPU devices the program sees, unless the user says otherwise.
const DEVICES: u32 = 4;
/// A floor leaves out the links, so a chip whose slices are not known gets one row of up to this many.
const LONGEST_ROW: u32 = 256;

/// It matches `Tpu` in `protocol/request.py`.
#[derive(Serialize)]
pub(super) struct Tpu {
    /// These two are libtpu's names, and are empty for a chip that it does not know.
    family: String,
    accelerator_type: String,
    slices: Vec<Vec<u32>>,
    devices_per_chip: u32,
    device_kind: String,
    new_version: Option<String>,
    devices: u32,
    cores_per_device: u32,
    scalar_memory: Bytes,
    hbm: Bytes,
}

/// Returns the number of devices in the target's largest slice.
pub(crate) fn most_devices(target: &Target, engine: Engine) -> u32 {
    match target {
        Target::Tpu(machine) if engine == Engine::Predict => machine.most_devices(),
        Target::Tpu(machine) => machine.as_compiled().most_devices(),
        Target::Datasheet(sheet) => LONGEST_ROW * sheet.devices_per_chip.value,
        Target::Gpu(_) => 1,
    }
}

impl Tpu {
    /// Describes `target` for a compile or for a prediction, if it is a TPU.
    pub(super) fn of(target: &Target, is_compiled: bool, devices: Option<u32>) -> Option<Tpu> {
        let devices = devices.unwrap_or(DEVICES);
        match target {
            Target::Tpu(it) if is_compiled => Some(Tpu::of_machine(&it.as_compiled(), devices)),
            Target::Tpu(machine) => Some(Tpu::of_machine(machine, devices)),
            Target::Datasheet(sheet) => Some(Tpu::of_datasheet(sheet, devices)),
            Target::Gpu(_) => None,
        }
    }

    fn of_machine(machine: &Machine, devices: u32) -> Tpu {
        Tpu {
            family: machine.names.family.clone(),
            accelerator_type: machine.names.accelerator_type.clone(),
            slices: machine.slices.value.clone(),
            devices_per_chip: machine.devices_per_chip.value,
            device_kind: machine.names.device_kind.clone(),
            new_version: None,
            devices,
            cores_per_device: machine.cores.value,
            scalar_memory: Bytes(4 * u64::from(machine.dialect.smem_words.value)),
            hbm: machine.hbm.capacity.value,
        }
    }

    fn of_datasheet(sheet: &Datasheet, devices: u32) -> Tpu {
        Tpu {
            family: String::new(),
            accelerator_type: String::new(),
            slices: (1..=LONGEST_ROW).map(|chips| vec![chips, 1, 1]).collect(),
            devices_per_chip: sheet.devices_per_chip.value,
            device_kind: sheet.device_kind.clone(),
            new_version: Some(sheet.version.clone()),
            devices,
            cores_per_device: 1,
            scalar_memory: sheet.smem_capacity.value,
            hbm: sheet.hbm_capacity.value,
        }
    }
}
