//! Repairs the text of a file that the editor has read as UTF-8, against what the file declares.
//!
//! VS Code ignores `# coding: latin-1`, and shows U+FFFD for each byte that is not UTF-8. The lines
//! that have one are unchanged all the same.

use std::collections::HashMap;

use cyclelens_source::Text;
use cyclelens_text::{decode, decode_python};

/// `shown` is the editor's text of the file at `path`.
pub(super) fn repaired(shown: &str, path: Option<&str>) -> Text {
    let path = path.filter(|path| path.ends_with(".py") && shown.contains('\u{fffd}'));
    let Some(bytes) = path.and_then(|path| std::fs::read(path).ok()) else {
        return Text::new(shown);
    };
    let (misread, declared) = (decode(&bytes), decode_python(&bytes));
    let right: HashMap<&str, &str> = misread.lines().zip(declared.lines()).collect();
    let lines = shown.split('\n').map(|line| line.trim_end_matches('\r'));
    Text::new(&Vec::from_iter(lines.map(|line| *right.get(line).unwrap_or(&line))).join("\n"))
}
