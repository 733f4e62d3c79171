//! A search's result as a document: its edit, what was checked, and the ranked table.

use cyclelens_model::tuning::Tuning;
use cyclelens_model::words::tuning as words;

use crate::summary::wrapped;

/// Writes plain text. The table's rows are never wrapped.
pub fn candidates(tuning: &Tuning) -> String {
    let paragraph = |lines: &[String]| String::from_iter(lines.iter().map(|line| wrapped(line)));
    let row = |row: &String| row.replace(char::is_control, " ") + "\n";
    let mut parts = vec![
        wrapped(&format!("{}  {}", tuning.name, words::heading(tuning))),
        wrapped(&format!("{}.", words::outcome(tuning))),
        paragraph(&words::notes(tuning)),
        words::table(tuning, true).rows().iter().map(row).collect(),
        paragraph(&words::rejections(tuning, true)),
    ];
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}
