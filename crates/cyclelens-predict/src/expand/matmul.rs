//! Matrix multiplications.

use super::Rule;

pub(super) fn rule(_name: &str) -> Option<Rule> {
    None
}
