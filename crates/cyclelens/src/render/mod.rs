//! The forms that results are printed in. Users' text stays text in each.

pub(crate) mod changes;
pub(crate) mod gate;
pub(crate) mod html;
pub(crate) mod text;
pub(crate) mod trace_changes;

use std::path::Path;

use anstyle::Style;
use cyclelens_model::Place;
use cyclelens_source::{Texts, place_label};
use cyclelens_workspace::Profile;

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();

/// A profile's text must not steer the terminal.
pub(crate) fn printable(text: &str) -> String {
    text.replace('\t', "    ").replace(|c: char| c.is_control() && c != '\n', "\u{fffd}")
}

/// `file` from `folder`, if it lies there.
fn relative<'a>(file: &'a str, folder: &Path) -> &'a str {
    Path::new(file).strip_prefix(folder).ok().and_then(Path::to_str).unwrap_or(file)
}

/// `kernels/attention.py:40`, with the path from `folder`.
fn place_name(place: &Place, texts: &Texts, folder: &Path) -> String {
    let text = texts.get(&place.file).map(AsRef::as_ref);
    place_label(relative(&place.file, folder), text, place.line)
}

/// Lists all that must be said of a profile, and of its comparison with an earlier one. Each format
/// holds these, since it may be read far from the terminal that has shown them.
pub(crate) fn warnings(profile: &Profile, before: Option<&Profile>) -> Vec<String> {
    let mut all = profile.report.warnings.clone();
    if let Some(before) = before {
        let earlier = before.report.warnings.iter().filter(|it| !all.contains(it));
        all.extend(Vec::from_iter(earlier.map(|it| format!("In the earlier profile: {it}"))));
        all.extend(profile.doubts_since(before));
    }
    all
}
