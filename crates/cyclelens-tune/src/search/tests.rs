//! Searches over a made-up kernel, whose time and VMEM are formulas of its values.

use cyclelens_model::tuning::{Cause, Effect, Figures, Rejection, Tunable, Tuning};
use cyclelens_model::{Basis, Certainty};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::moves::around;
use super::{Axis, Search};
use crate::values::{Value, Written};
use crate::{Outcome, rank};

const TIE: f64 = 0.03;
const LENGTH: u64 = 7168;

/// Its values are two blocks, the problem's rows, and a number that changes nothing that is seen.
#[derive(Clone, Copy, Debug)]
struct Kernel {
    written: [u64; 4],
    /// The blocks with which it is fastest.
    ideal: [u64; 2],
    /// The most that the product of the blocks may be.
    room: u64,
    /// The second block must divide the first.
    is_nested: bool,
}

const USUAL: Kernel =
    Kernel { written: [128, 128, LENGTH, 5], ideal: [1792, 512], room: u64::MAX, is_nested: false };
const NAMES: [&str; 4] = ["a", "b", "rows", "seed"];

impl Kernel {
    fn run(&self, [a, b, rows, _]: [u64; 4]) -> Outcome {
        if self.is_nested && !a.is_multiple_of(b) {
            return Outcome::refused("`b` must divide `a`");
        }
        let work = json!({ "operands": [], "outside": [], "sweeps": [], "lines": [] });
        let tiling =
            json!({ "operands": [{ "shape": [rows, LENGTH] }], "blocks": [[a, b]], "work": work });
        let miss = |own: u64, ideal: u64| (own as f64 / ideal as f64).log2().powi(2);
        let time_us = rows as f64 * (1.0 + miss(a, self.ideal[0]) + miss(b, self.ideal[1]));
        let flaw = |cause| Some(Rejection { cause, message: String::new() });
        let figures = Figures {
            cycles: time_us as u64,
            time_us,
            range: None,
            certainty: Certainty::Modelled,
            basis: Basis::Predicted,
            vmem_bytes: Some(a * b),
        };
        Outcome {
            figures: Some(figures).filter(|_| a * b <= self.room),
            tiling: serde_json::from_value(tiling).unwrap(),
            pipelined: Vec::new(),
            flaw: match () {
                _ if a * b > self.room => flaw(Cause::Vmem),
                _ if !LENGTH.is_multiple_of(a) || !LENGTH.is_multiple_of(b) => {
                    flaw(Cause::LessWork)
                }
                _ => None,
            },
        }
    }

    fn written(&self, index: usize) -> Written {
        let count = self.written[index];
        let (name, text) = (NAMES[index].to_owned(), count.to_string());
        Written { name, file: String::new(), places: Vec::new(), text, value: Value::Count(count) }
    }

    fn suspects(&self) -> Vec<Axis> {
        (0..4).filter_map(|index| Axis::suspected(self.written(index), &[LENGTH])).collect()
    }

    /// Runs `at_once` candidates at a time, and returns the result with every run's values.
    fn tune(&self, axes: Vec<Axis>, at_once: usize) -> (Tuning, Vec<[u64; 4]>) {
        let (mut search, mut runs) = (Search::new(axes, self.run(self.written), TIE), Vec::new());
        loop {
            let points = Vec::from_iter((0..at_once).map_while(|_| search.start_next()));
            if points.is_empty() {
                break;
            }
            for point in points.into_iter().rev() {
                let mut values = self.written;
                for (written, new) in search.edits(&point) {
                    values[NAMES.iter().position(|it| *it == written.name).unwrap()] =
                        new.parse().unwrap();
                }
                runs.push(values);
                search.finish(point, Some(self.run(values)));
            }
        }
        let name = |(it, _): (&Written, _)| Tunable { name: it.name.clone(), ..Tunable::default() };
        let mut tuning = Tuning {
            tunables: search.tunables().map(name).collect(),
            candidates: search.candidates().map(|(_, it)| it).collect(),
            original: search
                .candidates()
                .position(|(point, _)| *point == search.original())
                .unwrap(),
            tie: TIE,
            ..Tuning::default()
        };
        rank(&mut tuning);
        (tuning, runs)
    }
}

fn values(tuning: &Tuning, index: Option<usize>) -> String {
    tuning.candidates[index.unwrap()].values.join(" ")
}

#[test]
fn a_problems_size_and_a_number_with_no_effect_are_probed_and_then_left_alone() {
    let (tuning, runs) = USUAL.tune(USUAL.suspects(), 1);
    assert_eq!(Vec::from_iter(tuning.tunables.iter().map(|it| it.name.as_str())), ["a", "b"]);
    assert_eq!(values(&tuning, tuning.best), "1792 512");
    for index in [2, 3] {
        assert!(runs.iter().filter(|run| run[index] != USUAL.written[index]).count() <= 2);
    }
}

#[test]
fn a_block_that_cannot_move_alone_at_first_is_still_tuned() {
    let kernel = Kernel { ideal: [1024, 1024], is_nested: true, ..USUAL };
    let (tuning, _) = kernel.tune(kernel.suspects(), 2);
    assert_eq!(values(&tuning, tuning.best), "1024 1024");
}

#[test]
fn given_values_are_all_combined_and_no_others_are_tried() {
    let given = |index, values: &[&str]| {
        Axis::given(USUAL.written(index), &Vec::from_iter(values.iter().map(|it| it.to_string())))
    };
    let axes = vec![given(0, &["512", "1024", "512"]), given(1, &["128", "256"])];
    let mut blocks = Vec::from_iter(USUAL.tune(axes, 3).1.iter().map(|run| (run[0], run[1])));
    blocks.sort_unstable();
    assert_eq!(blocks, [(512, 128), (512, 256), (1024, 128), (1024, 256)]);
}

#[test]
fn a_tie_goes_to_the_least_vmem_or_else_to_the_original() {
    // 896 and 1024 are 1.5% and 0.5% slower than the ideal.
    let kernel = Kernel { ideal: [975, 128], ..USUAL };
    let (tuning, _) = kernel.tune(kernel.suspects(), 1);
    assert_eq!([Some(0), tuning.best].map(|it| values(&tuning, it)), ["1024 128", "896 128"]);
    let kernel = Kernel { written: [1024, 128, LENGTH, 5], ideal: [940, 128], ..USUAL };
    let (tuning, _) = kernel.tune(kernel.suspects(), 1);
    assert_eq!((values(&tuning, Some(0)).as_str(), tuning.proposal()), ("896 128", None));
}

#[test]
fn an_overflow_gets_its_smallest_change_besides_the_fastest() {
    let kernel =
        Kernel { written: [1024, 1024, LENGTH, 5], ideal: [128, 256], room: 1 << 18, ..USUAL };
    let (tuning, _) = kernel.tune(kernel.suspects(), 2);
    assert_eq!(values(&tuning, tuning.smallest_fit), "256 1024");
    assert_eq!(values(&tuning, tuning.best), "128 256");
}

#[test]
fn the_only_other_divisor_of_an_axis_is_reached_past_the_sizes_of_other_axes() {
    let mut axis = Axis::suspected(USUAL.written(0), &[640, 1152, 1536]).unwrap();
    let far = axis.sizes.iter().position(|&size| size == 640).unwrap();
    axis.effects.insert(Effect::Blocks);
    let from = vec![axis.original];
    assert!(around(&[axis], &from).iter().any(|it| it.to == [far]));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(28), ..ProptestConfig::default() })]

    #[test]
    fn the_ideal_is_found_from_anywhere_and_nothing_is_run_twice(
        sizes in prop::array::uniform4(prop::sample::select(vec![128, 256, 512, 896, 1024, 1792, 3584, LENGTH])),
        at_once in 1..9_usize,
    ) {
        let kernel = Kernel { written: [sizes[0], sizes[1], LENGTH, 5], ideal: [sizes[2], sizes[3]], ..USUAL };
        let (tuning, mut runs) = kernel.tune(kernel.suspects(), at_once);
        prop_assert_eq!(values(&tuning, Some(0)), format!("{} {}", sizes[2], sizes[3]));
        let count = runs.len();
        runs.sort_unstable();
        runs.dedup();
        prop_assert_eq!(runs.len(), count);
    }
}
