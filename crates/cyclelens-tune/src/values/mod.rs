//! Finds the values in the user's source that a search may replace.

use std::ops::Range;

use cyclelens_source::{Text, Texts};

/// A value that is written in the source.
#[derive(Clone, Debug, PartialEq)]
pub struct Written {
    /// No other value has it.
    pub name: String,
    /// A key of the texts.
    pub file: String,
    /// As lines from 1 and byte columns from 0. Equal literals that belong together are one value.
    pub places: Vec<Range<(u32, u32)>>,
    /// As it is written.
    pub text: String,
    pub value: Value,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    Count(u64),
    /// As in `unroll=False`.
    Flag(bool),
    /// Only `--vary` can give it other values.
    Other,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct UnknownName(pub String);

/// Lists the values that may reach a block shape, a buffer count or an unroll factor, the likeliest
/// first. `lines` are those of the kernel, of its launch and of that one's callers, with their files.
pub fn suspects(_texts: &Texts, _lines: &[(String, u32)]) -> Vec<Written> {
    unimplemented!()
}

/// Finds the value that `--vary NAME=…` means.
pub fn named(
    _texts: &Texts,
    _lines: &[(String, u32)],
    _name: &str,
) -> Result<Written, UnknownName> {
    unimplemented!()
}

/// Returns `text` with each place replaced.
pub fn replace(_text: &Text, _edits: &[(Range<(u32, u32)>, &str)]) -> String {
    unimplemented!()
}
