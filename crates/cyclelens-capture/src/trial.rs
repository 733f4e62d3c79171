//! A run that tries an edit, without changing the user's files.

use std::collections::BTreeMap;

use serde::Serialize;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Trial {
    /// The texts that are run in place of files, by the names that a capture gives those files.
    pub texts: BTreeMap<String, String>,
    /// The wanted kernel is also run in the interpreter, on random inputs.
    pub keeps_results: bool,
    /// This many of the wanted kernel's variants are passed over, in the order of their launches.
    pub earlier_variants: usize,
}
