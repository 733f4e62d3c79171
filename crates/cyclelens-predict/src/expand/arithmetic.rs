//! Ops that work on each element by itself.

use super::Rule;

pub(super) fn rule(_name: &str) -> Option<Rule> {
    None
}
