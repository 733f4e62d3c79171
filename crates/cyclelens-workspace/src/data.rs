//! What a reader found, before its sources are matched and its kernels are summed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cyclelens_capture::Capture;
use cyclelens_model::{Kernel, KernelReport, Report};
use cyclelens_tpu::Signature;

use crate::sources::Positions;
use crate::{CycleCounts, LoadError};

#[derive(Default)]
pub(crate) struct Data {
    pub(crate) path: PathBuf,
    /// It has kernels only if it was read from JSON. Their figures then stay as they are.
    pub(crate) report: Report,
    pub(crate) kernels: Vec<Kernel>,
    pub(crate) programs: Vec<Kernel>,
    pub(crate) overview: Option<Kernel>,
    pub(crate) pallas_calls: Vec<PallasCall>,
    /// The sources as they were, by their paths in the data. One that is known to have changed has no text.
    pub(crate) stored_sources: BTreeMap<String, Option<Vec<u8>>>,
    /// The driver has repaired its locations.
    pub(crate) is_repaired: bool,
    pub(crate) capture: Option<Capture>,
    /// The cycles to lay over one of the kernels, once the kernels have their final names.
    pub(crate) counts: Option<CycleCounts>,
}

/// A traced kernel that an estimate could say more about.
pub(crate) struct PallasCall {
    /// Its index among the kernels.
    pub(crate) kernel: usize,
    pub(crate) signature: Signature,
}

impl Data {
    /// A kernel or a program that cannot be read becomes a warning, unless none can.
    pub(crate) fn of_kernels(
        read: impl IntoIterator<Item = Result<Kernel, LoadError>>,
        path: &Path,
    ) -> Result<Data, LoadError> {
        let (mut data, mut errors) = (Data::default(), Vec::new());
        for result in read {
            match result {
                Ok(program) if program.program.is_some() => data.programs.push(program),
                Ok(kernel) => data.kernels.push(kernel),
                Err(error) => errors.push(error),
            }
        }
        if data.kernels.is_empty() && data.programs.is_empty() {
            return Err(errors
                .into_iter()
                .next()
                .unwrap_or(LoadError::Unrecognized(path.to_owned())));
        }
        data.report.warnings.extend(errors.iter().map(|error| format!("{error}.")));
        Ok(data)
    }

    pub(crate) fn all_mut(&mut self) -> impl Iterator<Item = &mut Kernel> {
        self.kernels.iter_mut().chain(&mut self.programs).chain(&mut self.overview)
    }

    /// Lists the lines and columns that the data names in each file.
    pub(crate) fn positions(&self) -> Positions {
        let mut positions: Positions =
            self.stored_sources.keys().map(|file| (file.clone(), Default::default())).collect();
        for kernel in self.kernels.iter().chain(&self.programs).chain(&self.overview) {
            let spans = || kernel.sources.stacks().iter().flatten().chain(&kernel.call.stack);
            for (index, file) in kernel.sources.files.iter().enumerate() {
                let own = spans().filter(|span| span.file.0 as usize == index);
                positions.entry(file.clone()).or_default().extend(
                    own.flat_map(|span| {
                        [(span.line, span.column), (span.end_line, span.end_column)]
                    }),
                );
            }
        }
        for place in self.report.all().flat_map(KernelReport::places) {
            positions.entry(place.file.clone()).or_default().insert((place.line, 0));
        }
        positions
    }
}
