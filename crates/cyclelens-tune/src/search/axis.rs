//! One value that a search varies, and what is known of its effect.

use std::collections::{BTreeMap, BTreeSet};

use cyclelens_model::tuning::{Cause, Effect};

use crate::ladder;
use crate::values::{Value, Written};

/// A value is left alone once this many changes of it have shown that it does not tile the work.
/// One is too few: a block that is already its whole axis cannot grow.
const STRIKES: u8 = 2;
/// A size is given up once it has lost work this often.
const MISFITS: u8 = 2;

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
    /// Options that are taken to fail a check, each with the one that was seen to.
    pub(super) ruled_out: BTreeMap<usize, (usize, Cause)>,
    /// How often a move to each option alone has lost some of the work.
    pub(super) misfits: Vec<u8>,
    /// The lengths of the operands' axes that the written size divides. It probably tiles one of them.
    lengths: Vec<u64>,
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
        let lengths = lengths.iter().copied().filter(|it| it.is_multiple_of(own)).collect();
        Some(Axis { sizes, lengths, ..Axis::new(written, options, original) })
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
        let (sizes, given, effects, ruled_out, lengths) = Default::default();
        let misfits = vec![0; options.len()];
        Axis {
            written,
            options,
            original,
            sizes,
            given,
            effects,
            strikes: 0,
            ruled_out,
            misfits,
            lengths,
        }
    }

    /// Whether `option` is a change that goes toward `further`, and not past it.
    pub(super) fn leads_to(&self, option: usize, further: usize) -> bool {
        let is_between = (self.original..further).contains(&option)
            || (further..self.original).contains(&option);
        option != self.original && (option == further || (self.given.is_empty() && is_between))
    }

    /// A size that divides no axis is given up once it has lost work. One that does may only have been
    /// too large for another block, and gets more chances.
    pub(super) fn may_fit(&self, option: usize) -> bool {
        let divides = self.lengths.iter().any(|it| it.is_multiple_of(self.sizes[option]));
        self.misfits[option] < if divides { MISFITS } else { 1 }
    }

    /// Lists the next divisors of each axis, on both sides of `from`. They may be far off.
    pub(super) fn next_divisors(&self, from: usize) -> impl Iterator<Item = usize> {
        self.lengths.iter().flat_map(move |length| {
            let divides = |it: &usize| length.is_multiple_of(self.sizes[*it]);
            [(0..from).rfind(divides), (from + 1..self.sizes.len()).find(divides)]
                .into_iter()
                .flatten()
        })
    }

    /// Whether the user has named it, or it is known to tile the work.
    pub(super) fn is_tunable(&self) -> bool {
        !self.given.is_empty() || !self.effects.is_empty()
    }

    pub(super) fn may_move(&self) -> bool {
        self.is_tunable() || self.strikes < STRIKES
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
        beyond.filter(|&to| self.may_fit(to)).min_by(|a, b| miss(a).total_cmp(&miss(b)))
    }
}
