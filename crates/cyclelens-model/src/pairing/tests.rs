//! A kernel is written `TOTAL SHAPE PARAMETER…`, and a pair as the totals of its two sides.

use super::*;
use crate::{Cost, Identity};

/// Makes a kernel of which only a text is known, and no parameters.
fn bare(text: &str) -> KernelReport {
    let (total, label) = text.split_once(' ').unwrap();
    let (id, name) = ("k.py::k".to_owned(), "k".to_owned());
    KernelReport {
        identity: Identity { id, name, variant: Variant::labelled(label), ..Identity::default() },
        total: Some(Cost(total.parse().unwrap())),
        ..KernelReport::default()
    }
}

fn kernel(text: &str) -> KernelReport {
    let mut kernel = bare(text);
    let variant = &mut kernel.identity.variant;
    for word in std::mem::take(&mut variant.label).split(' ') {
        match word.split_once('=') {
            Some(("launcher", value)) => variant.add_clue(Clue::Launcher, [value]),
            Some((name, value)) => variant.parameters.push(Parameter::new(name, value)),
            None => variant.label += word,
        }
    }
    variant.add_clue(Clue::Code, [kernel.total.unwrap().0]);
    kernel
}

fn launched_in_order(make: fn(&str) -> KernelReport, texts: &[&str]) -> Vec<KernelReport> {
    let mut kernels = Vec::from_iter(texts.iter().map(|text| make(text)));
    (0..).zip(&mut kernels).for_each(|(place, it)| it.identity.variant.launch_order = place);
    kernels
}

/// Also checks that the order of neither side matters. A side that is absent is 0.
fn pairs(before: &[KernelReport], after: &[KernelReport]) -> (Vec<(u64, u64)>, Vec<Doubt>) {
    let found = |old: &[&KernelReport], new: &[&KernelReport]| {
        let total = |side: Option<&KernelReport>| side.map_or(0, |kernel| kernel.total.unwrap().0);
        let mut pairs: Vec<_> =
            pair_kernels(old, new).into_iter().map(|(old, new)| (total(old), total(new))).collect();
        pairs.sort_unstable();
        (pairs, Vec::from_iter(pairing_doubts(old, new)))
    };
    let (mut old, mut new) = (Vec::from_iter(before), Vec::from_iter(after));
    let first = found(&old, &new);
    old.reverse();
    assert_eq!(found(&old, &new), first);
    new.reverse();
    assert_eq!(found(&old, &new), first);
    first
}

#[track_caller]
fn assert_pairs(before: &[&str], after: &[&str], expected: &[(u64, u64)]) {
    let [before, after] =
        [before, after].map(|side| Vec::from_iter(side.iter().map(|k| kernel(k))));
    assert_eq!(pairs(&before, &after), (expected.to_vec(), vec![]));
}

#[test]
fn kernels_are_paired_by_id_and_shape() {
    let mut before = ["1 f32[8] grid 2", "2 f32[64] grid 2", "3 f32[8]"].map(bare);
    let mut after = ["4 f32[8]", "5 f32[64] grid 4", "6 f32[8] grid 1"].map(bare);
    before[2].identity.id = "gone".to_owned();
    after[0].identity.id = "new".to_owned();
    assert_eq!(pairs(&before, &after).0, [(0, 4), (1, 6), (2, 5), (3, 0)]);
}

#[test]
fn a_name_counts_for_more_than_parameters() {
    let named = |(name, text): (&str, &str)| {
        let mut kernel = kernel(text);
        kernel.identity.name = name.to_owned();
        kernel
    };
    let before = [("light", "1 f32[8] reps=1"), ("heavy", "20 f32[8] reps=20")].map(named);
    let after = [("light", "19 f32[8] reps=19"), ("heavy", "1 f32[8] reps=1")].map(named);
    assert_eq!(pairs(&before, &after).0, [(1, 19), (20, 1)]);
}

#[test]
fn an_edited_block_still_pairs() {
    assert_pairs(&["1 f32[8] x.block=8"], &["2 f32[8] x.block=4"], &[(1, 2)]);
    assert_pairs(
        &["1 f32[8] chunk=1 x.block=8 o.block=8", "2 f32[8] chunk=2 x.block=4 o.block=4"],
        &["3 f32[8] chunk=1 x.block=4 o.block=4", "4 f32[8] chunk=2 x.block=2 o.block=2"],
        &[(1, 3), (2, 4)],
    );
}

#[test]
fn a_sibling_that_comes_or_goes_leaves_the_others_paired() {
    let (one, three) = (["1 f32[8] n=2"], ["2 f32[8] n=1", "3 f32[8] n=2", "4 f32[8] n=2 m=1"]);
    assert_pairs(&one, &three, &[(0, 2), (0, 4), (1, 3)]);
    assert_pairs(&three, &one, &[(2, 0), (3, 1), (4, 0)]);
}

#[test]
fn a_number_matches_however_it_is_spelt() {
    assert_pairs(
        &["1 f32[8] eps=1e-06"],
        &["2 f32[8] eps=1e-6", "3 f32[8] eps=1"],
        &[(0, 3), (1, 2)],
    );
}

#[test]
fn the_launching_function_counts_for_more_than_the_code() {
    let before = ["1 f32[8] launcher=a", "2 f32[8] launcher=b"];
    assert_pairs(&before, &["2 f32[8] launcher=a", "1 f32[8] launcher=b"], &[(1, 2), (2, 1)]);
}

#[test]
fn twins_that_nothing_tells_apart_are_not_paired() {
    let before = launched_in_order(kernel, &["1 f32[8]", "2 f32[8]"]);
    let after = launched_in_order(kernel, &["3 f32[8]", "4 f32[8]"]);
    let doubts = vec![Doubt::Undecided("k".to_owned())];
    assert_eq!(pairs(&before, &after), (vec![(0, 3), (0, 4), (1, 0), (2, 0)], doubts));
}

#[test]
fn twins_are_paired_where_the_choice_changes_nothing() {
    assert_pairs(&["1 f32[8]", "1 f32[8]"], &["2 f32[8]", "3 f32[8]"], &[(1, 2), (1, 3)]);
}

#[test]
fn the_order_of_launches_is_a_last_resort_where_parameters_are_unknown() {
    let before = launched_in_order(bare, &["1 f32[8]", "2 f32[8]"]);
    let reordered = launched_in_order(kernel, &["2 f32[8] n=2", "1 f32[8] n=1"]);
    assert_eq!(pairs(&before, &reordered), (vec![(1, 1), (2, 2)], vec![]));
    let changed = launched_in_order(kernel, &["3 f32[8] n=1", "4 f32[8] n=2"]);
    let doubts = vec![Doubt::ByLaunchOrder("k".to_owned())];
    assert_eq!(pairs(&before, &changed), (vec![(1, 3), (2, 4)], doubts));
}

#[test]
fn the_order_of_launches_pairs_nothing_if_it_may_have_changed() {
    let before = launched_in_order(bare, &["10 f32[8]", "20 f32[8]"]);
    let swapped = launched_in_order(kernel, &["21 f32[8] n=2", "11 f32[8] n=1"]);
    let one_more = launched_in_order(kernel, &["5 f32[8] n=0", "11 f32[8] n=1", "21 f32[8] n=2"]);
    let unordered = ["11 f32[8] n=1", "21 f32[8] n=2"].map(kernel).to_vec();
    for after in [swapped, one_more, unordered] {
        let (pairs, doubts) = pairs(&before, &after);
        assert!(pairs.iter().all(|&(old, new)| old == 0 || new == 0), "{pairs:?}");
        assert_eq!(doubts, [Doubt::Undecided("k".to_owned())]);
    }
}
