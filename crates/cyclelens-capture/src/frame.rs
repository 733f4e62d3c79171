//! A place in the user's source, and a failure at such a place. The rules of `manifest` hold here too.

use cyclelens_text::{file_name, is_installed};
use serde::{Deserialize, Serialize};

/// Lines count from 1, and columns in UTF-8 bytes from 0.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Frame {
    pub file: String,
    pub line: u32,
    pub column: u32,
    pub end_line: u32,
    pub end_column: u32,
    pub function: String,
    /// In a notebook, the cell and the line within it. Only messages use this.
    #[serde(skip)]
    pub cell: Option<(usize, u32)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub message: String,
    /// Innermost first. It is empty if no line is known to be at fault.
    pub stack: Vec<Frame>,
}

impl Failure {
    /// Returns the message's first line, with the innermost place that is in the user's own code.
    pub(crate) fn summary(&self) -> String {
        let message = self.message.lines().next().unwrap_or_default().trim_end_matches('.');
        match self.stack.iter().find(|frame| !is_installed(&frame.file)) {
            Some(Frame { file, cell: Some((cell, line)), .. }) => {
                format!("{message} ({} cell {cell}:{line})", file_name(file))
            }
            Some(frame) => format!("{message} ({}:{})", file_name(&frame.file), frame.line),
            None => message.to_owned(),
        }
    }
}
