//! A loaded profile, and how it differs from another.

use std::collections::BTreeMap;
use std::path::PathBuf;

use cyclelens_capture::Capture;
use cyclelens_model::{Kernel, KernelChange, KernelReport, Place, Report, pair_kernels};
use cyclelens_source::{LineMap, Texts, best_matches};

#[derive(Debug, Default)]
pub struct Profile {
    pub path: PathBuf,
    pub report: Report,
    /// The text that the report's lines refer to, for the files where it is known.
    pub texts: Texts,
    pub capture: Option<Capture>,
    /// The instructions behind each of the report's kernels. Empty for a JSON report.
    pub kernels: Vec<Kernel>,
    /// The path on this machine of each file, by its path in the data.
    pub(crate) local_paths: BTreeMap<String, String>,
}

impl Profile {
    /// Keeps only the kernels with this name or id. The error lists those that there are.
    pub fn keep_only(&mut self, name: &str) -> Result<(), String> {
        let mut is_kept = self.report.kernels.iter().map(|kernel| kernel.is_called(name));
        if !is_kept.clone().any(|is_kept| is_kept) {
            let names: Vec<&str> =
                self.report.kernels.iter().map(|kernel| kernel.name.as_str()).take(20).collect();
            return Err(format!(
                "the profile has no kernel `{name}`. It has: {}",
                names.join(", ")
            ));
        }
        self.kernels.retain(|_| is_kept.next().unwrap_or(false));
        self.report.kernels.retain(|kernel| kernel.is_called(name));
        self.report.overview = None;
        Ok(())
    }

    /// Takes in the kernels of another run.
    pub fn absorb(&mut self, mut other: Profile) {
        self.report.schema = other.report.schema;
        self.report.created = other.report.created;
        self.report.versions.append(&mut other.report.versions);
        self.report.warnings.append(&mut other.report.warnings);
        self.report.kernels.append(&mut other.report.kernels);
        self.kernels.append(&mut other.kernels);
        self.texts.append(&mut other.texts);
    }

    /// Each kernel of either profile, largest change first.
    pub fn changes_since(&self, before: &Profile) -> Vec<KernelChange> {
        let [old, new] = [before, self].map(|profile| {
            profile.report.kernels.iter().chain(&profile.report.overview).collect::<Vec<_>>()
        });
        let mut changes: Vec<KernelChange> = pair_kernels(&old, &new)
            .into_iter()
            .filter_map(|(old, new)| self.change_of(new, before, old))
            .collect();
        changes.sort_by(|a, b| b.size().total_cmp(&a.size()));
        changes
    }

    /// From `old`, a kernel of `before`, to `new`, one of this profile's. Lines follow the diff of the sources.
    pub fn change_of(
        &self,
        new: Option<&KernelReport>,
        before: &Profile,
        old: Option<&KernelReport>,
    ) -> Option<KernelChange> {
        let mut files: Vec<&str> = new
            .into_iter()
            .flat_map(KernelReport::places)
            .map(|place| place.file.as_str())
            .collect();
        files.sort_unstable();
        files.dedup();
        let mut maps: BTreeMap<&str, (&str, Option<LineMap>)> = BTreeMap::new();
        for place in old.into_iter().flat_map(KernelReport::places) {
            if let ([file], false) =
                (&best_matches(&place.file, &files)[..], maps.contains_key(place.file.as_str()))
            {
                let texts = before.texts.get(&place.file).zip(self.texts.get(*file));
                maps.insert(&place.file, (file, texts.map(|(old, new)| LineMap::new(old, new))));
            }
        }
        KernelChange::of(old, new, &|place| {
            let (file, map) = maps.get(place.file.as_str())?;
            Some(Place {
                file: (*file).to_owned(),
                line: map.as_ref().map_or(Some(place.line), |map| map.fate(place.line).line())?,
            })
        })
    }
}

/// Seconds since the report's data was recorded.
pub fn age(report: &Report) -> Option<i64> {
    let created: jiff::Timestamp = report.created.as_ref()?.parse().ok()?;
    Some(jiff::Timestamp::now().duration_since(created).as_secs())
}
