use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::Fate::{Changed, Kept, Removed};
use super::*;
use crate::{Dependencies, Texts};

const SMALL: &str = "def small(x):\n    y = exp(x)\n    return y\n";
const BIG: &str = "def big(x):\n    y = exp(x)\n    return y\n";

fn fates<const N: usize>(old: &str, new: &str, lines: [u32; N]) -> [Fate; N] {
    let map = LineMap::new(&Text::new(old), &Text::new(new));
    lines.map(|line| map.fate(line))
}

#[test]
fn an_edited_line_is_changed_and_its_neighbours_move() {
    let old = "a = 1\nb = exp(a)\nc = b\nd = c\n";
    let new = "\u{feff}# new\r\na = 1  \r\nprint()\r\nb = log(a)\r\nd = c\r\n";
    assert_eq!(fates(old, new, [1, 2, 3, 4]), [Kept(2), Changed(4), Removed, Kept(5)]);
}

#[test]
fn lines_follow_their_function_and_never_go_to_its_twin() {
    let both = [SMALL, BIG].concat();
    assert_eq!(fates(&both, &[BIG, SMALL].concat(), [1, 2, 5]), [Kept(4), Kept(5), Kept(2)]);
    assert_eq!(fates(&both, BIG, [2, 5]), [Removed, Kept(2)]);
    assert_eq!(fates(SMALL, &[BIG, &SMALL.replace("exp", "log")].concat(), [2]), [Changed(5)]);
    assert_eq!(fates(SMALL, BIG, [1, 2]), [Changed(1), Changed(2)]);
}

#[test]
fn a_name_is_qualified_by_the_functions_and_classes_around_it() {
    let [a, b] = ["A", "B"].map(|name| format!("class {name}:\n  def kernel(x):\n    y = x\n"));
    assert_eq!(fates(&format!("{a}{b}"), &format!("{b}{a}"), [3, 6]), [Kept(6), Kept(3)]);
}

#[test]
fn functions_of_one_name_are_told_apart_by_their_code() {
    let [a, b] = [0, 1].map(|n| format!("@when(i == {n})\ndef _():\n  y = x\n"));
    assert_eq!(fates(&format!("{a}{b}"), &format!("{b}{a}"), [3, 6]), [Kept(6), Kept(3)]);
    let edited_copy = SMALL.replace("return y", "return -y");
    assert_eq!(fates(SMALL, &(edited_copy + SMALL), [2]), [Kept(5)]);
}

#[test]
fn a_reformatted_line_is_kept() {
    let old = "def f(x):\n  y = g(x, 'a')\n  z = (y +\n    h(y))\n";
    let new = "def f(x):\n    '''Why.'''\n    y = g(\n        x,\n        \"a\",\n    )\n    z = y + h(y)  # how\n";
    assert_eq!(fates(old, new, [1, 2, 3, 4]), [Kept(1), Kept(3), Kept(7), Kept(7)]);
}

#[test]
fn half_typed_code_does_not_take_the_lines_below_it_away() {
    for typed in ["x\n", "    z = f(\n", "    z = 'a\n"] {
        let new = SMALL.replace("    y =", &format!("{typed}    y =")) + BIG;
        assert_eq!(fates(&[SMALL, BIG].concat(), &new, [2, 5]), [Kept(3), Kept(6)], "{typed}");
    }
}

#[test]
fn the_lines_that_a_report_quotes_are_found_without_their_function() {
    assert_eq!(fates("\n    y = exp(x)\n", &format!("\n{SMALL}"), [2]), [Kept(3)]);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_kept_line_has_the_same_text_and_no_line_is_claimed_twice(
        old in "([ab🙂]{0,2}(\n|\r\n|\r)){0,30}",
        new in "([ab🙂]{0,2}(\n|\r\n|\r)){0,30}",
    ) {
        let (old, new) = (Text::new(&old), Text::new(&new));
        let map = LineMap::new(&old, &new);
        for line in 1..=32 {
            if let Kept(moved) = map.fate(line) {
                prop_assert_eq!(old.line(line), new.line(moved));
            }
            if let Some(moved) = map.fate(line).line() {
                prop_assert_eq!(map.origins(moved).collect::<Vec<_>>(), [line]);
            }
        }
    }

    #[test]
    fn any_text_can_be_compared_with_any_other(
        texts in prop::array::uniform2(
            r#"(def |class |async |lambda |getattr|if |f|1e|\n|\n  |'''|[-()\[\],:;=@#'"\\. é]){0,40}"#
        ),
    ) {
        let [old, new] = texts.map(|text| Text::new(&text));
        let map = LineMap::new(&old, &new);
        prop_assert!((1..42).filter_map(|line| map.fate(line).line()).all(|n| new.line(n).is_some()));
        let texts = Texts::from([("k.py".to_owned(), old.into())]);
        let dependencies = Dependencies::of(&texts, [("k.py", 1)].into_iter(), None);
        prop_assert!(!dependencies.changed_in("k.py", &texts["k.py"]));
        dependencies.changed_in("k.py", &new);
    }
}

#[test]
fn a_piece_of_a_line_follows_white_space_and_nothing_else() {
    let old = Text::new("f('é',\n  8,\n  8, 8)\n");
    let moved = |new: &str, piece| {
        let new = Text::new(new);
        LineMap::new(&old, &new).moved(&old, &new, &piece)
    };
    let (first, last) = ((2, 2)..(2, 3), (3, 5)..(3, 6));
    assert_eq!(moved("# 8\nf('é',\n8,\n\t8,8)  # 8\n", last.clone()), Some((4, 3)..(4, 4)));
    assert_eq!(moved("f( 'é',\n8,\n8, 8)\n", (1, 2)..(2, 3)), None);
    assert_eq!(moved("f('é',\n  8,\n  8, 80)\n", last), None);
    assert_eq!(moved("f('é',\n  8, 8, 8)\n", first), Some((2, 2)..(2, 3)));
    assert_eq!(moved("f('é',\n  8, 8, 8)\n", (3, 2)..(3, 3)), None);
}
