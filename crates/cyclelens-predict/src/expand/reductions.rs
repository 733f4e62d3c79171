//! Ops that reduce a vector along some axes.

use super::Rule;

pub(super) fn rule(_name: &str) -> Option<Rule> {
    None
}
