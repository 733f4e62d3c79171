//! What the tests share: a scratch workspace, a language client, and ways to read their output.

pub(crate) mod both_formats;
pub(crate) mod chrome;
mod client;
mod editing;
mod json;
pub(crate) mod pallas_trace;
mod snapshot;
mod workspace;
pub(crate) mod xspace;

use std::io::Write;
use std::path::Path;

pub(crate) use client::{Client, uri};
pub(crate) use editing::start_line;
pub(crate) use json::Json;
pub(crate) use snapshot::{checksum, rows};
pub(crate) use workspace::{Output, Workspace, fixture, read, read_json, repository};

/// Fails unless `text` holds `part`, and then shows both.
#[track_caller]
pub(crate) fn assert_has(text: impl AsRef<str>, part: impl AsRef<str>) {
    let (text, part) = (text.as_ref(), part.as_ref());
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

#[track_caller]
pub(crate) fn assert_lacks(text: impl AsRef<str>, part: &str) {
    assert!(!text.as_ref().contains(part), "{part:?} is in:\n{}", text.as_ref());
}

#[track_caller]
pub(crate) fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!((found - expected).abs() <= tolerance, "{found} is not {expected} ± {tolerance}");
}

/// The one item that there is.
#[track_caller]
pub(crate) fn only<T: std::fmt::Debug>(items: impl IntoIterator<Item = T>) -> T {
    let mut items: Vec<T> = items.into_iter().collect();
    assert_eq!(items.len(), 1, "expected one item, and found {items:#?}");
    items.remove(0)
}

/// The number, from 1, of the file's one line that holds `part`.
#[track_caller]
pub(crate) fn line_of(path: &Path, part: &str) -> u64 {
    only(read(path).lines().zip(1..).filter(|(line, _)| line.contains(part))).1
}

/// The path as an argument, or as a report writes it.
pub(crate) fn text_of(path: &Path) -> &str {
    path.to_str().unwrap()
}

pub(crate) fn gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}
