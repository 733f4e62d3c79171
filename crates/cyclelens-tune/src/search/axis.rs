//! One value that a search varies, and what is known of its effect.

use std::collections::BTreeSet;

use cyclelens_model::tuning::Effect;

use crate::ladder;
use crate::values::{Value, Written};

/// A value is left alone once this many changes of it have shown that it does not tile the work.
/// One is too few: a block that is already its whole axis cannot grow.
const STRIKES: u8 = 2;

#[derive(Clone, Debug)]
pub struct Axis {
    pub written: Written,
    /// Each is Python source. Numbers are in order, unless the user gave them.
    pub(super) options: Vec<String>,
    /// The index of the option that is written.
    pub(super) original: usize,
    /// The number that each option stands for, where a `False` is 1 and a `True` 2.
    pub(super) sizes: Vec<u64>,
    /// The options that the user gave. Without any, the search chooses.
    pub(super) given: Vec<usize>,
    pub(super) effects: BTreeSet<Effect>,
    pub(super) strikes: u8,
    /// It has changed the kernel's results.
    pub(super) is_ruled_out: bool,
}

impl Axis {
    /// For a value that may or may not tile the work. `lengths` are those of the operands' axes.
    pub fn suspected(written: Written, lengths: &[u64]) -> Option<Axis> {
        let (mut options, sizes, own) = match written.value {
            Value::Count(count) => {
                let sizes = ladder::sizes(count, lengths);
                (Vec::from_iter(sizes.iter().map(u64::to_string)), sizes, count)
            }
            Value::Flag(is_set) => {
                (vec!["False".to_owned(), "True".to_owned()], vec![1, 2], 1 + u64::from(is_set))
            }
            Value::Other => return None,
        };
        let original = sizes.iter().position(|&size| size == own)?;
        options[original].clone_from(&written.text);
        Some(Axis { sizes, ..Axis::new(written, options, original) })
    }

    /// For `--vary`.
    pub fn given(written: Written, values: &[String]) -> Axis {
        let (mut options, mut given) = (vec![written.text.clone()], Vec::new());
        for value in values {
            let is_written = value.parse().is_ok_and(|it| written.value == Value::Count(it));
            let known = options.iter().position(|it| it == value).or(is_written.then_some(0));
            let index = known.unwrap_or_else(|| {
                options.push(value.clone());
                options.len() - 1
            });
            given.extend((!given.contains(&index)).then_some(index));
        }
        Axis { given, ..Axis::new(written, options, 0) }
    }

    fn new(written: Written, options: Vec<String>, original: usize) -> Axis {
        let (sizes, given, effects) = Default::default();
        Axis { written, options, original, sizes, given, effects, strikes: 0, is_ruled_out: false }
    }

    /// Whether the user has named it, or it is known to tile the work.
    pub(super) fn is_tunable(&self) -> bool {
        !self.given.is_empty() || !self.effects.is_empty()
    }

    pub(super) fn may_move(&self) -> bool {
        !self.is_ruled_out && (self.is_tunable() || self.strikes < STRIKES)
    }

    /// Returns how many doublings lie between two options. It is negative if `to` is smaller.
    pub(super) fn doublings(&self, from: usize, to: usize) -> f64 {
        let size = |index: usize| (self.sizes[index] as f64).max(0.5);
        (size(to) / size(from)).log2()
    }

    /// Returns the option that comes closest to `doublings` from `from`, on that side of it.
    pub(super) fn step(&self, from: usize, doublings: f64) -> Option<usize> {
        let miss = |to: &usize| (self.doublings(from, *to) - doublings).abs();
        let beyond = (0..self.sizes.len()).filter(|&to| self.doublings(from, to) * doublings > 0.0);
        beyond.min_by(|a, b| miss(a).total_cmp(&miss(b)))
    }
}
