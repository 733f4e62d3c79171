//! Chooses a host's steps from the marks on all its threads.
//!
//! A program may mark its epochs and its evaluations beside its steps. The steps are the most
//! numerous marks of one name and one depth.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use cyclelens_model::timeline::Step;

/// A mark and its thread.
pub(super) type Mark = (usize, Step);

#[derive(Default)]
pub(super) struct Marks<'a> {
    by_name: BTreeMap<&'a str, Vec<Mark>>,
}

impl<'a> Marks<'a> {
    pub(super) fn add(&mut self, thread: usize, name: &'a str, step: Step) {
        self.by_name.entry(name).or_default().push((thread, step));
    }

    /// Returns the steps in the order of their starts. Those of different threads may overlap.
    pub(super) fn into_steps(self, launches_work: impl Fn(usize) -> bool) -> Vec<Mark> {
        let mut alike: BTreeMap<String, Vec<Mark>> = BTreeMap::new();
        for (name, marks) in self.by_name {
            // A name that only one step has may hold that step's number, as in `train 7`.
            let is_of_one = marks.iter().all(|(_, step)| step.number == marks[0].1.number);
            let name = name.replace(|letter: char| is_of_one && letter.is_ascii_digit(), "");
            alike.entry(name).or_default().extend(marks);
        }
        let kinds = alike.into_values().flat_map(by_depth);
        let kinds = kinds.map(|marks| without_repeats(marks, &launches_work));
        let mut steps = kinds.max_by_key(|marks| rank(marks, &launches_work)).unwrap_or_default();
        steps.sort_by_key(|(_, step)| step.during.order());
        steps
    }
}

/// Splits marks by how many of them are around each. Each part is in the order of the threads.
fn by_depth(mut marks: Vec<Mark>) -> Vec<Vec<Mark>> {
    marks.sort_by_key(|&(thread, step)| (thread, step.during.order()));
    let (mut depths, mut open) = (Vec::<Vec<Mark>>::new(), Vec::<Mark>::new());
    for mark @ (thread, step) in marks {
        while open.pop_if(|(of, it)| *of != thread || it.during.end < step.during.end).is_some() {}
        if depths.len() == open.len() {
            depths.push(Vec::new());
        }
        depths[open.len()].push(mark);
        open.push(mark);
    }
    depths
}

/// Several threads, such as a loader's and the main one, may mark a step of the same number.
fn without_repeats(marks: Vec<Mark>, launches_work: &impl Fn(usize) -> bool) -> Vec<Mark> {
    let mut threads = Vec::from_iter(marks.chunk_by(|a, b| a.0 == b.0));
    if threads.len() == 1 {
        return marks;
    }
    threads.sort_by_cached_key(|marks| {
        Reverse((launches_work(marks[0].0), rank(marks, launches_work)))
    });
    let (mut kept, mut numbers) = (Vec::new(), BTreeSet::new());
    for marks in threads {
        kept.extend(marks.iter().filter(|(_, step)| !numbers.contains(&step.number)));
        numbers.extend(marks.iter().map(|(_, step)| step.number));
    }
    kept
}

/// More marks are better, then those of a thread that launches work, and then longer ones.
fn rank(marks: &[Mark], launches_work: &impl Fn(usize) -> bool) -> (usize, bool, i128) {
    let time = marks.iter().map(|(_, step)| i128::from(step.during.length())).sum();
    (marks.len(), marks.iter().any(|&(thread, _)| launches_work(thread)), time)
}
