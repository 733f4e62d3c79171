//! Reads a JSON report of our own.

use std::collections::BTreeMap;

use cyclelens_json::{ReadError, Report};

use crate::LoadError;
use crate::data::Data;
use crate::recognize::Input;
use crate::refolding::refold;

pub(crate) fn read(input: &Input) -> Result<Data, LoadError> {
    let mut report = Report::read(input.json()?).map_err(|error| match error {
        ReadError::NotAReport => LoadError::Unrecognized(input.original.clone()),
        error => input.error(error),
    })?;
    refold(&mut report);

    let mut quoted_lines = BTreeMap::<String, BTreeMap<u32, String>>::new();
    for line in report.all().flat_map(|kernel| &kernel.lines) {
        let quotes = quoted_lines.entry(line.place.file.clone()).or_default();
        quotes.extend(line.source.clone().map(|text| (line.place.line, text)));
    }
    Ok(Data { report, quoted_lines, ..Data::default() })
}
