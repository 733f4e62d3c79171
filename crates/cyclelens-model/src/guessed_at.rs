//! The place in a kernel or a program that an assumption names.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GuessedAt {
    Line {
        file_name: String,
        line: u32,
    },
    Mnemonic(String),
    /// An op of a program.
    Op(String),
}

impl fmt::Display for GuessedAt {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            GuessedAt::Line { file_name, line } => write!(out, "{file_name}:{line}"),
            GuessedAt::Mnemonic(name) | GuessedAt::Op(name) => write!(out, "`{name}`"),
        }
    }
}
