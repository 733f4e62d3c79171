//! From what a reader found to a profile: sources matched, and kernels attributed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cyclelens_capture::Capture;
use cyclelens_model::{Kernel, KernelReport, Report, SCHEMA, attribute};

use crate::sources::{Matched, Positions};
use crate::{LoadError, Profile, Settings, estimates, structure};

#[derive(Default)]
pub(crate) struct Data {
    pub(crate) path: PathBuf,
    /// It has kernels only if it was read from JSON. Their figures then stay as they are.
    pub(crate) report: Report,
    pub(crate) kernels: Vec<Kernel>,
    pub(crate) overview: Option<Kernel>,
    /// The HLO of each kernel that an estimate could say more about, by its index.
    pub(crate) pallas_calls: Vec<(usize, String)>,
    /// The sources as they were, by their paths in the data. None for one known to have changed.
    pub(crate) copies: BTreeMap<String, Option<Vec<u8>>>,
    /// The driver has repaired its locations.
    pub(crate) is_repaired: bool,
    pub(crate) capture: Option<Capture>,
}

impl Data {
    /// A kernel that cannot be read becomes a warning, unless none can.
    pub(crate) fn of_kernels(
        read: impl IntoIterator<Item = Result<Kernel, LoadError>>,
        path: &Path,
    ) -> Result<Data, LoadError> {
        let (mut data, mut errors) = (Data::default(), Vec::new());
        read.into_iter().for_each(|result| {
            result.map_or_else(|error| errors.push(error), |kernel| data.kernels.push(kernel))
        });
        if data.kernels.is_empty() {
            return Err(errors
                .into_iter()
                .next()
                .unwrap_or(LoadError::Unrecognized(path.to_owned())));
        }
        data.report.warnings.extend(errors.iter().map(|error| format!("{error}.")));
        Ok(data)
    }

    fn positions(&self) -> Positions {
        let mut positions: Positions =
            self.copies.keys().map(|file| (file.clone(), Default::default())).collect();
        for kernel in self.kernels.iter().chain(&self.overview) {
            let spans = || kernel.sources.stacks().iter().flatten().chain(&kernel.launch);
            for (index, file) in kernel.sources.files.iter().enumerate() {
                let own = spans().filter(|span| span.file.0 as usize == index);
                positions.entry(file.clone()).or_default().extend(
                    own.flat_map(|span| {
                        [(span.line, span.column), (span.end_line, span.end_column)]
                    }),
                );
            }
        }
        for place in
            self.report.kernels.iter().chain(&self.report.overview).flat_map(KernelReport::places)
        {
            positions.entry(place.file.clone()).or_default().insert((place.line, 0));
        }
        positions
    }
}

pub(crate) fn finish(mut data: Data, root: &Path, settings: &Settings) -> Profile {
    let root = &data.capture.as_ref().and_then(Capture::workspace).unwrap_or(root).to_owned();
    let mut matched = Matched::of(&data.positions(), &data.copies, &data.path, root, settings);
    data.report.warnings.append(&mut matched.warnings);
    for kernel in data.report.kernels.iter_mut().chain(&mut data.report.overview) {
        kernel.rename_files(|file| matched.local.get(file).cloned());
    }
    for kernel in data.kernels.iter_mut().chain(&mut data.overview) {
        kernel.merge_files(|file| matched.local.get(file).map_or(file, String::as_str).to_owned());
    }
    estimates::lend_lines(&mut data.kernels, &data.pallas_calls, root, &mut matched.texts);
    structure::find_triton_kernels(&mut data.kernels, root, &mut matched);

    let report_of = |kernel: &mut Kernel| {
        if !data.is_repaired {
            structure::drop_stray_frames(kernel, &matched.texts);
        }
        structure::identify(kernel, &matched.texts, root);
        let mut report =
            attribute(kernel, &structure::loops(kernel, &matched.texts), &settings.thresholds());
        for line in &mut report.lines {
            line.source = matched
                .texts
                .get(&line.place.file)
                .and_then(|text| text.line(line.place.line))
                .map(str::to_owned);
        }
        report
    };
    let mut pairs: Vec<(KernelReport, Kernel)> =
        data.kernels.into_iter().map(|mut kernel| (report_of(&mut kernel), kernel)).collect();
    // Closures can make different code of one function for the same shapes.
    let mut seen: BTreeMap<(String, String), u32> = BTreeMap::new();
    for (report, _) in &mut pairs {
        let count = seen.entry((report.id.clone(), report.variant.clone())).or_default();
        *count += 1;
        if *count > 1 {
            report.variant += &format!(" #{count}");
        }
    }
    pairs.sort_by(|a, b| b.0.weight().total_cmp(&a.0.weight()));
    let (reports, kernels): (Vec<_>, _) = pairs.into_iter().unzip();

    let mut report = Report { schema: SCHEMA, ..data.report };
    report.kernels.extend(reports);
    report.overview = report.overview.or(data.overview.as_mut().map(report_of));
    for kernel in &mut report.kernels {
        kernel.findings.retain(|finding| finding.code != cyclelens_model::Code::Budget);
        let budgets = settings
            .budgets
            .0
            .iter()
            .filter(|budget| budget.applies_to(kernel) && !kernel.failed_to_compile());
        let broken: Vec<_> = budgets.flat_map(|budget| budget.broken_by(kernel)).collect();
        kernel.findings.splice(0..0, broken);
    }
    Profile {
        path: data.path,
        report,
        texts: matched.texts,
        capture: data.capture,
        kernels,
        local_paths: matched.local,
    }
}
