//! Lists and prunes the files of one kind in the store's cache.

use std::fs;
use std::path::PathBuf;
use std::time::SystemTime;

use super::folder::Store;

impl Store {
    /// Lists the files whose names start with `prefix`, with their dates, newest first.
    pub fn cached(&self, prefix: &str) -> Vec<(SystemTime, PathBuf)> {
        let entries = self.cache_folder().and_then(|cache| fs::read_dir(cache).ok());
        let own = (entries.into_iter().flatten().flatten())
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
        let mut files = Vec::from_iter(
            own.filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()))),
        );
        files.sort_by(|a, b| b.cmp(a));
        files
    }

    /// Removes all but the `most` newest of them.
    pub fn prune_cached(&self, prefix: &str, most: usize) {
        for (_, path) in self.cached(prefix).into_iter().skip(most) {
            if let Err(error) = fs::remove_file(&path) {
                tracing::info!("{} is not removed: {error}", path.display());
            }
        }
    }
}
