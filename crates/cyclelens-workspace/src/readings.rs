//! Reads an estimate's kernels and programs, and spares a run's later results from reading them again.

use std::collections::BTreeMap;
use std::fs;

use cyclelens_capture::{Capture, KernelRecord, ProgramRecord, ProgramRuns, Runs};
use cyclelens_model::Kernel;
use serde_json::{Value, json};

use crate::LoadError;
use crate::data::Data;
use crate::from_capture::{self, Placement};
use crate::programs::{self, Placed};

/// The files of a kernel that its launches decide. All others are final once it is compiled.
const OF_LAUNCHES: [&str; 3] = ["scalars.json", "counted.json", "launch.json"];

/// What has been read of one run.
#[derive(Default)]
pub(crate) struct Readings {
    /// The run goes on, so what is read now will be needed again.
    pub(crate) must_remember: bool,
    /// By the kernel's number, and the index of its placement.
    kernels: BTreeMap<(usize, usize), Reading>,
    programs: BTreeMap<usize, Reading>,
}

struct Reading {
    /// All that the figures follow from, and that may still change.
    inputs: Value,
    kernel: Kernel,
}

impl Readings {
    pub(crate) fn read(&mut self, capture: &Capture) -> Result<Data, LoadError> {
        let is_in_use = self.must_remember || !self.kernels.is_empty() || !self.programs.is_empty();
        let (mut read, mut ops, mut inputs) = (Vec::new(), Vec::new(), BTreeMap::new());
        for record in &capture.manifest.kernels {
            let own = if is_in_use { inputs_of_kernel(capture, record) } else { Value::Null };
            match from_capture::placements(capture, record) {
                Ok(placements) => placements.into_iter().for_each(|placement| {
                    read.push(self.kernel(capture, record, &placement, &own));
                    ops.push(placement.ops);
                }),
                Err(error) => {
                    read.push(Err(error));
                    ops.push(Vec::new());
                }
            }
            inputs.insert(record.number, own);
        }
        let placed = read
            .iter()
            .zip(&ops)
            .filter_map(|(kernel, ops)| Some(Placed { kernel: kernel.as_ref().ok()?, ops }));
        let placed: Vec<Placed> = placed.collect();
        let program = |record: &ProgramRecord| {
            let inputs = inputs_of_program(record, &inputs);
            let read = || programs::program(capture, record, &placed);
            let mut program =
                recall(&mut self.programs, record.number, &inputs, self.must_remember, read)?;
            program.runs.launches = record.runs.as_ref().and_then(|runs| runs.launches);
            Ok(program)
        };
        let programs = Vec::from_iter(capture.manifest.programs.iter().map(program));
        Data::of_kernels(read.into_iter().chain(programs), &capture.folder)
    }

    fn kernel(
        &mut self,
        capture: &Capture,
        record: &KernelRecord,
        placement: &Placement,
        inputs: &Value,
    ) -> Result<Kernel, LoadError> {
        let key = (record.number, placement.index);
        let read = || from_capture::kernel(capture, record, placement);
        let mut kernel = recall(&mut self.kernels, key, inputs, self.must_remember, read)?;
        kernel.runs.launches = placement.launches(record);
        Ok(kernel)
    }
}

fn recall<K: Ord>(
    known: &mut BTreeMap<K, Reading>,
    key: K,
    inputs: &Value,
    must_remember: bool,
    read: impl FnOnce() -> Result<Kernel, LoadError>,
) -> Result<Kernel, LoadError> {
    let kernel = match known.remove(&key) {
        Some(reading) if reading.inputs == *inputs => reading.kernel,
        _ => read()?,
    };
    if must_remember {
        known.insert(key, Reading { inputs: inputs.clone(), kernel: kernel.clone() });
    }
    Ok(kernel)
}

/// No figure depends on the number of launches, so that is left out.
fn inputs_of_kernel(capture: &Capture, record: &KernelRecord) -> Value {
    let runs = Runs { launches: None, ..record.runs.clone().unwrap_or_default() };
    let folder = capture.kernel_folder(record.number);
    let files = OF_LAUNCHES.map(|name| fs::read_to_string(folder.join(name)).ok());
    json!([KernelRecord { runs: Some(runs), ..record.clone() }, files])
}

fn inputs_of_program(record: &ProgramRecord, kernels: &BTreeMap<usize, Value>) -> Value {
    let runs = ProgramRuns { launches: None, ..record.runs.clone().unwrap_or_default() };
    let own = Vec::from_iter(record.kernels.iter().map(|number| kernels.get(number)));
    json!([ProgramRecord { runs: Some(runs), ..record.clone() }, own])
}
