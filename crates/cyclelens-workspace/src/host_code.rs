//! Puts a trace's timeline on the user's files, and adds its findings to the overview.
//!
//! XProf's Python tracer names a function by its file's last name and the line of its `def`. A file
//! here is taken to be that one only if it has such a function on that line.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use cyclelens_model::timeline::{Call, findings};
use cyclelens_model::{ALL_KERNELS, Code, Place, Report};
use cyclelens_source::Text;
use cyclelens_text::{file_name, is_installed};

use crate::sources::Matched;
use crate::{canonical, read_source};

/// Python gives a decorated function the line of its first decorator. The `def` is within this many.
const DECORATORS: u32 = 8;

pub(crate) fn finish(report: &mut Report, matched: &Matched, root: &Path) {
    let Some(timeline) = &mut report.timeline else { return };
    // The program's other files are looked for beside those that its ops are in.
    let own = matched.local.values().filter(|path| !is_installed(path));
    let mut folders = Vec::from_iter(own.filter_map(|path| Path::new(path).parent()).chain([root]));
    folders.sort_unstable();
    folders.dedup();
    let mut texts: BTreeMap<String, Option<Arc<Text>>> = BTreeMap::new();
    let identify = |call: &mut Call| {
        let is_bare = |place: &&mut Place| file_name(&place.file) == place.file;
        let Some(place) = call.place.as_mut().filter(is_bare).filter(|_| !call.is_users) else {
            return;
        };
        let paths = folders.iter().map(|folder| canonical(&folder.join(&place.file)));
        let mut found = paths.map(|path| path.to_string_lossy().into_owned()).filter(|path| {
            let text = texts.entry(path.clone()).or_insert_with(|| {
                let known = matched.texts.get(path).cloned();
                known.or_else(|| read_source(Path::new(path)).map(Arc::new))
            });
            text.as_ref().is_some_and(|text| defines(text, place.line, &call.name))
        });
        if let (Some(path), None) = (found.next(), found.next()) {
            (place.file, call.is_users) = (path, true);
        }
    };
    timeline.locate(identify, |place| {
        let moved = matched.moves.get(&place.file).and_then(|moves| moves.get(&place.line));
        place.line = moved.copied().unwrap_or(place.line);
        if let Some(local) = matched.local.get(&place.file) {
            place.file.clone_from(local);
        }
    });
    let Some(overview) = &mut report.overview else { return };
    let is_ours = |code| {
        matches!(
            code,
            Code::Idle
                | Code::WarmUp
                | Code::Recompile
                | Code::SlowDevice
                | Code::ExposedCollective
        )
    };
    overview.findings.retain(|finding| !is_ours(finding.code));
    let is_jax = overview.identity.name != ALL_KERNELS;
    overview.findings.splice(0..0, findings(timeline, is_jax));
}

fn defines(text: &Text, line: u32, function: &str) -> bool {
    let Some(first) = text.line(line) else { return false };
    if function == "<lambda>" {
        return first.contains("lambda");
    }
    let more = if first.trim_start().starts_with('@') { DECORATORS } else { 0 };
    let mut lines = (line..=line.saturating_add(more)).filter_map(|line| text.line(line));
    lines.any(|line| line.contains(&format!("def {function}(")))
}
