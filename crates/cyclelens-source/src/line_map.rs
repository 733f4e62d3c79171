//! Carries line numbers from one version of a file to another.

use std::ops::Range;

use imara_diff::{Algorithm, Diff, InternedInput};

use crate::Text;

/// What has become of a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// The same text stands on this line.
    Kept(u32),
    /// This line seems to be an edited form of it. Its numbers no longer hold.
    Changed(u32),
    Removed,
}

#[derive(Debug)]
pub struct LineMap {
    fates: Vec<Fate>,
}

/// Beyond this many pairs, the lines of a rewritten block are not matched up.
const MOST_PAIRS: usize = 10_000;

impl LineMap {
    /// White space at the end of a line is no change.
    pub fn new(old: &Text, new: &Text) -> LineMap {
        let [old, new] =
            [old, new].map(|text| text.as_str().split('\n').map(str::trim_end).collect::<Vec<_>>());
        let mut input = InternedInput::default();
        input.update_before(old.iter().copied());
        input.update_after(new.iter().copied());
        let mut diff = Diff::compute(Algorithm::Histogram, &input);
        diff.postprocess_lines(&input);

        let mut fates = Vec::with_capacity(old.len());
        let mut next = 1;
        let keep_until = |end: usize, next: u32, fates: &mut Vec<Fate>| {
            fates.extend((next..).take(end - fates.len()).map(Fate::Kept));
        };
        for hunk in diff.hunks() {
            keep_until(hunk.before.start as usize, next, &mut fates);
            let [before, after] =
                [&hunk.before, &hunk.after].map(|r| r.start as usize..r.end as usize);
            fates.extend(rewritten(&old[before], &new, after));
            next = hunk.after.end + 1;
        }
        keep_until(old.len(), next, &mut fates);
        LineMap { fates }
    }

    pub fn fate(&self, line: u32) -> Fate {
        let index = (line as usize).checked_sub(1);
        index.and_then(|index| self.fates.get(index)).copied().unwrap_or(Fate::Removed)
    }

    /// The old line that now stands at `line`, changed or not.
    pub fn origin(&self, line: u32) -> Option<u32> {
        self.fates.iter().position(|fate| fate.line() == Some(line)).map(|index| index as u32 + 1)
    }
}

impl Fate {
    pub fn line(self) -> Option<u32> {
        match self {
            Fate::Kept(line) | Fate::Changed(line) => Some(line),
            Fate::Removed => None,
        }
    }
}

/// Pairs each line of a replaced block with the new line that is most like it.
fn rewritten(old: &[&str], new: &[&str], block: Range<usize>) -> Vec<Fate> {
    if (old.len(), block.len()) == (1, 1) {
        return block.map(|index| Fate::Changed(index as u32 + 1)).collect();
    }
    let mut free: Vec<usize> = block.collect();
    if old.len() * free.len() > MOST_PAIRS {
        free.clear();
    }
    let pair = |line: &&str| {
        let scores = free.iter().enumerate().map(|(at, &index)| (likeness(line, new[index]), at));
        let best = scores
            .filter(|&(score, _)| score > 0)
            .max_by_key(|&(score, at)| (score, usize::MAX - at));
        best.map_or(Fate::Removed, |(_, at)| Fate::Changed(free.remove(at) as u32 + 1))
    };
    old.iter().map(pair).collect()
}

/// How many bytes two lines share at their starts and their ends.
fn likeness(a: &str, b: &str) -> usize {
    let (a, b) = (a.trim_start().as_bytes(), b.trim_start().as_bytes());
    let prefix = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    prefix
        + a[prefix..].iter().rev().zip(b[prefix..].iter().rev()).take_while(|(a, b)| a == b).count()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn an_edited_line_is_changed_and_its_neighbours_move() {
        let old = Text::new("a = 1\nb = exp(a)\nc = b\nd = c\n");
        let new = Text::new("\u{feff}# new\r\na = 1  \r\nprint()\r\nb = log(a)\r\nd = c\r\n");
        let map = LineMap::new(&old, &new);
        let fates = [1, 2, 3, 4].map(|line| map.fate(line));
        assert_eq!(fates, [Fate::Kept(2), Fate::Changed(4), Fate::Removed, Fate::Kept(5)]);
        assert_eq!((map.origin(4), map.origin(3)), (Some(2), None));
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
                if let Fate::Kept(moved) = map.fate(line) {
                    prop_assert_eq!(old.line(line), new.line(moved));
                }
                if let Some(moved) = map.fate(line).line() {
                    prop_assert_eq!(map.origin(moved), Some(line));
                }
            }
        }
    }
}
