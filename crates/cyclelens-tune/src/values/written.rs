//! What is told of a value that was found.

use std::ops::Range;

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
