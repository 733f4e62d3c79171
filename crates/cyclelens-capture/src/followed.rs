//! The files that a capture depends on and holds no copy of. The rules of `manifest` hold here too.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Its paths keep their symbolic links, since a link may come to lead elsewhere.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Followed {
    /// The [`digest`] of each file that the program ran.
    pub digests: BTreeMap<String, String>,
    /// Where an import looked for a module and found none. Each is a path without `.py`.
    pub missing_modules: BTreeSet<String>,
    /// The modules that an estimated program wrote and then ran. Only the capture has them.
    pub generated: BTreeSet<String>,
}

/// Returns SHA-256 in hexadecimal, as the driver writes it.
pub fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}
