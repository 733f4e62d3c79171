//! Ops that change the type of each element.

use super::Rule;

pub(super) fn rule(_name: &str) -> Option<Rule> {
    None
}
