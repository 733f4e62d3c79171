//! Decides which compiles are recompiles.
//!
//! Every function has to be compiled once, and functions can share a name. JAX's own, such as
//! `broadcast_in_dim`, are also compiled for each shape while a program sets up its arrays.

use std::collections::{BTreeMap, BTreeSet};

use cyclelens_model::Place;
use cyclelens_model::timeline::{Compile, Interval};

use super::functions::Functions;
use super::host_names::{letters, sets_up};
use super::usage::Usage;

/// A function that is compiled this often from one line, with runs between, is compiled in a loop.
const IN_A_LOOP: usize = 3;

/// A compile, with what the trace's programs tell of it.
pub(super) struct Known {
    /// `is_recompile` says only that a function of its name had run or been compiled before.
    pub(super) compile: Compile,
    pub(super) during: Interval,
    /// When the program that it made first ran.
    pub(super) first_run: Option<i64>,
    /// The number of its function among those of its name.
    pub(super) function: Option<usize>,
    /// It is one of JAX's own functions, called outside any `jit`.
    pub(super) is_jaxs: bool,
}

pub(super) struct Judge<'a> {
    pub(super) device: &'a Usage,
    pub(super) functions: &'a Functions,
    /// The letters of the names of JAX's own functions.
    pub(super) jaxs: &'a BTreeSet<String>,
    /// Where no step is marked, when the user's repeated program first ran.
    pub(super) loop_start: Option<i64>,
}

/// The earlier compiles of a function from one line.
#[derive(Default)]
struct Earlier<'a> {
    last: Option<&'a Known>,
    /// How many came after a run since the one before them, and the first.
    rounds: usize,
}

impl Judge<'_> {
    /// Takes a host's compiles in order.
    pub(super) fn decide(&self, all: Vec<Known>) -> Vec<Compile> {
        let mut lines: BTreeMap<_, Earlier> = BTreeMap::new();
        for known in all.iter().filter(|known| !self.is_setting_up(known)) {
            let earlier = lines.entry(known.source()).or_default();
            let last = earlier.last.replace(known);
            earlier.rounds += usize::from(last.is_none_or(|last| self.ran_between(last, known)));
        }
        let mut last_from: BTreeMap<_, &Known> = BTreeMap::new();
        let mut compiled: BTreeMap<&str, (usize, BTreeSet<Option<usize>>)> = BTreeMap::new();
        let verdicts = Vec::from_iter(all.iter().map(|known| {
            let last = last_from.insert(known.source(), known);
            let (times, functions) = compiled.entry(&known.compile.name).or_default();
            let is_same = self.is_same_function(known, functions);
            *times += 1;
            functions.insert(known.function);
            if !known.compile.is_recompile || is_same == Some(false) || self.is_setting_up(known) {
                return false;
            }
            let in_loop = lines[&known.source()].rounds >= IN_A_LOOP;
            let has_line = known.compile.place.is_some();
            let is_from_same_line = last.is_some() && has_line;
            // The same function may have been called from another line before, as in a warm-up.
            let is_again = last.is_some() || (is_same == Some(true) && !known.is_jaxs);
            let steps = &self.device.host.steps;
            match steps.first() {
                // The first step compiles all that a step needs, in several shapes.
                Some(first) if known.during.end <= first.during.end => {
                    in_loop && is_again && (!known.is_jaxs || steps.len() == 1)
                }
                Some(_) if known.is_jaxs => known.compile.step.is_some() || (in_loop && is_again),
                None if known.is_jaxs => {
                    let is_later_turn = last.is_some_and(|last| {
                        self.was_called(last, known, |name| !self.jaxs.contains(name))
                    });
                    (in_loop && is_again) || (is_from_same_line && is_later_turn)
                }
                _ if is_same == Some(true) || is_from_same_line || (in_loop && is_again) => true,
                // All lambdas have one name.
                _ if known.compile.name.starts_with('<') => false,
                Some(_) => true,
                // Functions that share a name are each compiled in the first turn of their loop.
                None => !has_line && self.calls_before(known) >= (*times).max(2),
            }
        }));
        let compiles = all.into_iter().zip(verdicts);
        compiles.map(|(known, is_recompile)| Compile { is_recompile, ..known.compile }).collect()
    }

    /// Whether it comes before the steps, where a program may warm up for several shapes.
    fn is_setting_up(&self, known: &Known) -> bool {
        let marked = self.device.host.steps.first().map(|step| step.during.start);
        let start = marked.or(self.loop_start.filter(|_| known.is_jaxs));
        start.is_some_and(|start| known.during.end <= start)
    }

    /// Whether its very function had run or been `compiled` before, where the trace tells.
    fn is_same_function(&self, known: &Known, compiled: &BTreeSet<Option<usize>>) -> Option<bool> {
        let has_run =
            |id| self.device.first_runs.get(&id).is_some_and(|&at| at < known.during.start);
        let name = letters(&known.compile.name);
        let ran = self.functions.named(&name).filter(|&(id, _)| has_run(id));
        let earlier = Vec::from_iter(ran.map(|(_, function)| function).chain(compiled.clone()));
        if earlier.contains(&Some(known.function?)) {
            return Some(true);
        }
        // JAX's own function is the same one on whichever line it is called.
        (!earlier.is_empty() && !earlier.contains(&None) && !known.is_jaxs).then_some(false)
    }

    /// One pass over a tree of arrays runs nothing but the functions that set up arrays.
    fn ran_between(&self, last: &Known, next: &Known) -> bool {
        let has_run = last.first_run.is_some_and(|at| at < next.during.start);
        (has_run && !(last.is_jaxs && sets_up(&last.compile.name)))
            || self.was_called(last, next, |name| !(sets_up(name) && self.jaxs.contains(name)))
    }

    /// Whether a call of a `wanted` function ended between two compiles.
    fn was_called(&self, last: &Known, next: &Known, wanted: impl Fn(&str) -> bool) -> bool {
        self.device.host.launches.iter().any(|(name, calls)| {
            let call = calls.get(calls.partition_point(|call| call.end < last.during.end));
            call.is_some_and(|call| call.end <= next.during.start) && wanted(name)
        })
    }

    fn calls_before(&self, known: &Known) -> usize {
        let calls = self.device.host.launches.get(&letters(&known.compile.name));
        calls.map_or(0, |calls| calls.partition_point(|call| call.end <= known.during.start))
    }
}

impl Known {
    fn source(&self) -> (&str, Option<usize>, &Option<Place>) {
        (&self.compile.name, self.function, &self.compile.place)
    }
}
