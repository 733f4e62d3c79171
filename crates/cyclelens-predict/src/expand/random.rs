//! The chip's generator of random bits.

use super::Rule;

pub(super) fn rule(_name: &str) -> Option<Rule> {
    None
}
