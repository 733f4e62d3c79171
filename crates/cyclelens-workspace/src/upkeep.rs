//! Prunes a workspace's store as its settings say, and words what is left to the user.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use cyclelens_capture::{Capture, Store};
use cyclelens_machine::Bytes;
use cyclelens_model::format::{bytes, counted};
use jiff::Timestamp;
use serde::Deserialize;

use crate::{Settings, canonical, portable};

/// Prunes the store, but not of `newest`, whatever another capture's date may say.
pub(crate) fn prune(root: &Path, settings: &Settings, newest: &Path) {
    let mut needed = vec![newest.to_owned()];
    needed.extend(baseline_capture(root, settings));
    Store::of(root).prune(settings.keep, &needed);
}

/// Returns the capture that the `baseline` setting names, or that its report was written from.
fn baseline_capture(root: &Path, settings: &Settings) -> Option<PathBuf> {
    #[derive(Deserialize)]
    struct Report {
        created: Timestamp,
    }
    let (name, store) = (settings.baseline.as_ref()?, Store::of(root));
    let path = canonical(&root.join(name));
    let by_path = || store.list().into_iter().find(|folder| path.starts_with(folder));
    let by_report = || {
        let file = path.is_file().then(|| File::open(&path))?.ok()?;
        let Report { created } = serde_json::from_reader(BufReader::new(file)).ok()?;
        store.list().into_iter().find(|folder| Capture::created_at(folder) == created)
    };
    by_path().or_else(|| store.find(name)).or_else(by_report)
}

/// Points out the old recordings, if they take much room.
pub fn note_on_room(root: &Path, settings: &Settings) -> Option<String> {
    let recordings = Store::of(root).bulky_recordings(settings.keep);
    let (largest, size) = recordings.first()?;
    let total = recordings.iter().fold(Bytes(0), |total, (_, size)| total.plus(*size));
    Some(format!(
        "{} {}, and recordings are never pruned. The largest is {} ({}). Delete those that you no \
         longer need, or pin them with `cyclelens captures pin`.",
        counted(recordings.len() as u64, "old recording takes", "old recordings take"),
        bytes(total),
        portable(largest, root),
        bytes(*size)
    ))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_baselines_capture_is_found_however_the_setting_names_it() {
        let scratch = tempfile::tempdir().unwrap();
        let root = canonical(scratch.path());
        let [old, _] = [("old", 2020), ("new", 2021)].map(|(name, year)| {
            let folder = Store::of(&root).captures_folder().join(name);
            let created = format!(r#"{{"created": "{year}-01-01T00:00:00Z"}}"#);
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("manifest.json"), &created).unwrap();
            fs::write(root.join(format!("{name}.json")), created).unwrap();
            folder
        });
        fs::write(old.join("name"), "best").unwrap();
        let found = |name: &str| {
            let settings = Settings { baseline: Some(name.to_owned()), ..Settings::default() };
            baseline_capture(&root, &settings)
        };
        let paths = ["./.cyclelens/captures/old/", ".cyclelens/captures/old/manifest.json"];
        for name in ["old", "best", "@1", "old.json"].into_iter().chain(paths) {
            assert_eq!(found(name).as_ref(), Some(&old), "{name}");
        }
        assert_eq!(found("missing.json"), None);
    }
}
