//! Reads what the driver's `pallas/results/writing.py` writes.

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Content {
    Results(Results),
    /// Why there are no results, as a clause that can follow "because".
    Lacking(String),
    /// The interpreter stopped at an access outside of an array. It has the interpreter's words.
    OutOfBounds(String),
}

#[derive(Deserialize)]
pub(super) struct Results {
    /// The type and shape of each operand that was drawn at random.
    pub(super) inputs: Vec<String>,
    /// The floats that were drawn are all positive, since others gave results that are not finite.
    pub(super) is_positive: bool,
    /// The outputs are the same for other inputs, or are inputs that were left as they were.
    pub(super) is_constant: bool,
    /// The kernel has integer operands that kept the program's values.
    pub(super) is_steered: bool,
    /// One of those is all zeros or all ones.
    #[serde(default)]
    pub(super) has_placeholder: bool,
    /// That of the narrowest float type that the kernel rounds to. It is 0 if there is none.
    pub(super) epsilon: f64,
    pub(super) outputs: Vec<Output>,
}

#[derive(Clone, Deserialize)]
pub(super) struct Output {
    #[serde(rename = "type")]
    pub(super) kind: String,
    pub(super) is_float: bool,
    length: usize,
    /// How many values make a row.
    pub(super) row: std::num::NonZeroUsize,
    /// Each value is the sum of so many of the output's, with random signs.
    pub(super) group: usize,
    /// What the kernel did not write is NaN.
    #[serde(skip)]
    pub(super) values: Vec<f64>,
}

/// Returns `None` for a file that is damaged.
pub(super) fn read(bytes: &[u8]) -> Option<Content> {
    let (header, rest) = bytes.split_at(bytes.iter().position(|byte| *byte == b'\n')?);
    let mut content = serde_json::from_slice(header).ok()?;
    if let Content::Results(results) = &mut content {
        let mut rest = rest[1..].as_chunks().0;
        for output in &mut results.outputs {
            let own;
            (own, rest) = rest.split_at_checked(output.length)?;
            output.values = own.iter().map(|bytes| f64::from_le_bytes(*bytes)).collect();
        }
    }
    Some(content)
}
