//! Reads a JSON report of our own.

use std::collections::BTreeMap;

use cyclelens_json::{ReadError, Report};

use crate::data::Data;
use crate::recognize::Input;
use crate::{LoadError, read_source};

/// A quoted line with a greater number is not taken for real, since a text is built up to it.
const MOST_LINES: u32 = 1 << 20;

pub(crate) fn read(input: &Input) -> Result<Data, LoadError> {
    let report = Report::read(input.json()?).map_err(|error| match error {
        ReadError::NotAReport => LoadError::Unrecognized(input.original.clone()),
        error => input.error(error),
    })?;

    // Where a file has changed since, the lines that the report quotes stand in for it.
    let mut quoted: BTreeMap<&str, BTreeMap<u32, &str>> = BTreeMap::new();
    for line in report
        .all()
        .flat_map(|kernel| &kernel.lines)
        .filter(|line| (1..MOST_LINES).contains(&line.place.line))
    {
        quoted
            .entry(&line.place.file)
            .or_default()
            .extend(line.source.as_deref().map(|text| (line.place.line, text)));
    }
    let stored = |(file, lines): (&str, BTreeMap<u32, &str>)| {
        let is_unchanged = read_source(file.as_ref())
            .is_some_and(|text| lines.iter().all(|(&line, &quote)| text.line(line) == Some(quote)));
        let last = *lines.keys().next_back().filter(|_| !is_unchanged)?;
        let text: String = (1..=last)
            .map(|line| {
                lines.get(&line).copied().unwrap_or_default().replace(['\n', '\r'], " ") + "\n"
            })
            .collect();
        Some((file.to_owned(), Some(text.into_bytes())))
    };
    let stored_sources = quoted.into_iter().filter_map(stored).collect();
    Ok(Data { report, stored_sources, ..Data::default() })
}
