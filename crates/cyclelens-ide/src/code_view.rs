//! A listing as a document, with one source line's rows marked and each row's source named.

use cyclelens_model::format::counted;
use cyclelens_model::{Listing, ListingKind, Place, words};
use serde::Serialize;

use crate::Shown;

#[derive(Clone, Debug, Serialize)]
pub struct CodeView {
    /// A name for the document, with no separators in it.
    pub name: String,
    pub text: String,
    /// The document's lines that come from the source line, counted from 1.
    pub marked: Vec<u32>,
    /// For each of the document's lines, where its source is now.
    pub sources: Vec<Option<Place>>,
    /// Where each was when the profile was made.
    #[serde(skip)]
    pub origins: Vec<Option<Place>>,
}

/// `origin` is a place of the kernel's report.
pub fn code_view(shown: &Shown, kind: ListingKind, listing: &Listing, origin: &Place) -> CodeView {
    let kernel = shown.kernel;
    let name = |place: &Place| shown.name_of(place, None);
    let rows = listing.rows.iter().filter(|row| row.stack.contains(origin)).count() as u64;
    let state = if shown.is_out_of_date() { " · out of date" } else { "" };
    let line = shown.moved(origin).unwrap_or_else(|| origin.clone());
    let mut lines = vec![
        format!(
            "// {} of {} {} · {}{state}",
            kind.label(),
            kernel.identity.name,
            kernel.identity.variant,
            words::provenance(kernel, None)
        ),
        format!("// > marks {} from {}", counted(rows, "row", "rows"), name(&line)),
    ];
    if kernel.origin.has_predicted_code() {
        lines.push("// Its LLO bundles need a compile, with libtpu.".to_owned());
    }
    lines.push(String::new());
    let mut sources = vec![None; lines.len()];
    let (mut origins, mut marked) = (sources.clone(), Vec::new());
    for row in &listing.rows {
        let source = row.stack.first().and_then(|place| shown.moved(place));
        let is_marked = row.stack.contains(origin);
        let note = source.as_ref().map_or(String::new(), |place| format!("  // {}", name(place)));
        lines.push(format!("{} {}{note}", if is_marked { '>' } else { ' ' }, row.text));
        marked.extend(is_marked.then_some(lines.len() as u32));
        sources.push(source);
        origins.push(row.stack.first().cloned());
    }
    let stem: String = kernel
        .identity
        .name
        .chars()
        .take(80)
        .map(|c| if c.is_alphanumeric() { c } else { '_' })
        .collect();
    let text = lines
        .iter()
        .map(|line| line.replace(char::is_control, " ").trim_end().to_owned() + "\n")
        .collect();
    CodeView {
        name: format!("{stem}-{}.{}", line.line, kind.name()),
        text,
        marked,
        sources,
        origins,
    }
}
