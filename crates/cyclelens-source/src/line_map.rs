//! Carries line numbers from one version of a file to another.
//!
//! Functions are paired by name first, so that a line never moves into a twin of its function.
//! Within each, statements are diffed without their formatting. The lines of the statements that
//! remain are diffed as text.

use std::hash::Hash;
use std::ops::Range;

use imara_diff::{Algorithm, Diff, InternedInput};
use rustc_hash::FxHashMap;

use crate::Text;
use crate::outline::LogicalLine;
use crate::scopes::{self, Pair};

/// What has become of a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// The same code starts on this line, though it may be formatted differently.
    Kept(u32),
    /// This line seems to be an edited form of it. Its numbers no longer hold.
    Changed(u32),
    /// It is gone, or it never held code.
    Removed,
}

#[derive(Debug)]
pub struct LineMap {
    fates: Vec<Fate>,
}

/// Beyond this many pairs, the lines of a rewritten block are not matched up.
const MOST_PAIRS: usize = 10_000;

impl LineMap {
    pub fn new(old: &Text, new: &Text) -> LineMap {
        let all_lines = |text: &Text| (1..=text.line_starts.len() as u32).collect::<Vec<_>>();
        let mut mapper = Mapper { old, new, fates: vec![None; old.line_starts.len()] };
        // What a saved report quotes of a file is no whole program, and may lack its functions.
        if old.outline().is_broken {
            mapper.match_text(&all_lines(old), &all_lines(new));
        } else {
            let mut pairs = scopes::pair(&old.outline().lines, &new.outline().lines);
            pairs.first_mut().into_iter().for_each(|file| mapper.take_moved(file));
            pairs.iter().for_each(|pair| mapper.match_statements(pair));
        }
        LineMap { fates: mapper.fates.iter().map(|fate| fate.unwrap_or(Fate::Removed)).collect() }
    }

    pub fn fate(&self, line: u32) -> Fate {
        let index = (line as usize).checked_sub(1);
        index.and_then(|index| self.fates.get(index)).copied().unwrap_or(Fate::Removed)
    }

    /// The old lines that now stand at `line`, changed or not. A formatter can join several.
    pub fn origins(&self, line: u32) -> impl Iterator<Item = u32> {
        let numbered = (1..).zip(&self.fates);
        numbered.filter(move |(_, fate)| fate.line() == Some(line)).map(|(origin, _)| origin)
    }

    /// Returns where a piece of `old` is in `new`, as lines and columns. The piece must read the same,
    /// and only the white space before it on its lines may differ.
    pub fn moved(
        &self,
        old: &Text,
        new: &Text,
        piece: &Range<(u32, u32)>,
    ) -> Option<Range<(u32, u32)>> {
        let after = |(line, column): (u32, u32)| {
            let Fate::Kept(now) = self.fate(line) else { return None };
            let mut marks = new.line(now)?.char_indices().filter(|(_, it)| !it.is_whitespace());
            let mut end = 0;
            for mark in
                old.line(line)?.get(..column as usize)?.chars().filter(|it| !it.is_whitespace())
            {
                end = marks.next().filter(|(_, it)| *it == mark)?.0 + mark.len_utf8();
            }
            // Of several lines that have been joined, only the first starts the new one.
            (self.origins(now).next() == Some(line)).then_some((now, end as u32))
        };
        let text = old.between(piece)?;
        let first = text.chars().next()?.len_utf8() as u32;
        let (line, column) = after((piece.start.0, piece.start.1 + first))?;
        let moved = (line, column.checked_sub(first)?)..after(piece.end)?;
        (new.between(&moved) == Some(text)).then_some(moved)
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

struct Mapper<'a> {
    old: &'a Text,
    new: &'a Text,
    fates: Vec<Option<Fate>>,
}

/// One step through two sequences, by their indices.
pub enum DiffStep {
    Same(usize, usize),
    Replaced(Range<usize>, Range<usize>),
}

impl Mapper<'_> {
    /// Matches the statements that have changed places, as those of a notebook's cell do when it is
    /// moved, and removes them from the pair. None may have a twin that has moved too.
    fn take_moved(&mut self, pair: &mut Pair) {
        let hashes = |lines: &[&LogicalLine]| Vec::from_iter(lines.iter().map(|line| line.hash));
        let (before, after) = (hashes(&pair.old), hashes(&pair.new));
        let mut places = FxHashMap::<u64, [Vec<usize>; 2]>::default();
        for step in diff(&before, &after) {
            let DiffStep::Replaced(gone, added) = step else { continue };
            gone.for_each(|at| places.entry(before[at]).or_default()[0].push(at));
            added.for_each(|at| places.entry(after[at]).or_default()[1].push(at));
        }
        let mut is_moved = [vec![false; before.len()], vec![false; after.len()]];
        for [gone, added] in places.values() {
            if let (&[old], &[new]) = (&gone[..], &added[..]) {
                self.match_tokens(pair.old[old], pair.new[new]);
                (is_moved[0][old], is_moved[1][new]) = (true, true);
            }
        }
        for (lines, is_moved) in [&mut pair.old, &mut pair.new].into_iter().zip(is_moved) {
            let mut is_moved = is_moved.into_iter();
            lines.retain(|_| is_moved.next() == Some(false));
        }
    }

    fn match_statements(&mut self, pair: &Pair) {
        let Pair { old, new, is_renamed } = pair;
        let [before, after] =
            [old, new].map(|lines| lines.iter().map(|line| line.hash).collect::<Vec<_>>());
        for step in diff(&before, &after) {
            match step {
                DiffStep::Same(a, b) => self.match_tokens(old[a], new[b]),
                DiffStep::Replaced(a, b) => self.match_text(&numbers(&old[a]), &numbers(&new[b])),
            }
        }
        if *is_renamed {
            for line in numbers(old) {
                let fate = &mut self.fates[line as usize - 1];
                *fate = fate.and_then(Fate::line).map(Fate::Changed);
            }
        }
    }

    /// The two are the same statement. Each line goes to where its first token is now.
    fn match_tokens(&mut self, old: &LogicalLine, new: &LogicalLine) {
        let (before, after) =
            (self.old.outline().breaks_of(old), self.new.outline().breaks_of(new));
        let is_wrapped_alike = before == after;
        for (index, tokens_above) in before.iter().enumerate() {
            let below = if is_wrapped_alike {
                index
            } else {
                after.partition_point(|other| other <= tokens_above) - 1
            };
            self.set(old.first + index as u32, Fate::Kept(new.first + below as u32));
        }
    }

    /// Diffs two lists of line numbers by the lines' text, without the white space around it.
    fn match_text(&mut self, old: &[u32], new: &[u32]) {
        let [before, after] = [(self.old, old), (self.new, new)].map(|(text, lines)| {
            lines.iter().map(|&line| text.line(line).unwrap_or_default().trim()).collect::<Vec<_>>()
        });
        for step in diff(&before, &after) {
            match step {
                DiffStep::Same(a, b) => self.set(old[a], Fate::Kept(new[b])),
                DiffStep::Replaced(a, b) => {
                    let partners = rewritten(&before[a.clone()], &after, b);
                    for (&line, partner) in old[a].iter().zip(partners) {
                        self.set(line, partner.map_or(Fate::Removed, |b| Fate::Changed(new[b])));
                    }
                }
            }
        }
    }

    /// Of several statements on one line, the first decides where it goes, and any can change it.
    fn set(&mut self, line: u32, fate: Fate) {
        let rest = &self.old.as_str()[self.old.line_starts[line as usize - 1]..];
        let first = rest.bytes().find(|byte| !matches!(byte, b' ' | b'\t'));
        if matches!(first, None | Some(b'#' | b'\n')) {
            return;
        }
        let slot = &mut self.fates[line as usize - 1];
        *slot = Some(match (*slot, fate) {
            (None, _) => fate,
            (Some(first @ Fate::Kept(_)), Fate::Kept(_)) => first,
            (Some(first), _) => first.line().or(fate.line()).map_or(Fate::Removed, Fate::Changed),
        });
    }
}

/// The numbers of the file's lines that these logical lines span.
fn numbers(lines: &[&LogicalLine]) -> Vec<u32> {
    let mut numbers: Vec<u32> = lines.iter().flat_map(|line| line.first..=line.last).collect();
    numbers.dedup();
    numbers
}

/// Lists what two sequences share and where they differ, from their starts to their ends.
pub fn diff<T: Copy + Default + Eq + Hash>(old: &[T], new: &[T]) -> Vec<DiffStep> {
    let same = |a: Range<usize>, b: usize| a.zip(b..).map(|(a, b)| DiffStep::Same(a, b));
    if old == new {
        return same(0..old.len(), 0).collect();
    }
    let mut input = InternedInput::default();
    input.update_before(old.iter().copied());
    input.update_after(new.iter().copied());
    let mut diff = Diff::compute(Algorithm::Histogram, &input);
    diff.postprocess_no_heuristic(&input);
    let (mut steps, mut next) = (Vec::new(), (0, 0));
    for hunk in diff.hunks() {
        let [before, after] = [hunk.before, hunk.after].map(|r| r.start as usize..r.end as usize);
        steps.extend(same(next.0..before.start, next.1));
        next = (before.end, after.end);
        steps.push(DiffStep::Replaced(before, after));
    }
    steps.extend(same(next.0..old.len(), next.1));
    steps
}

/// For each line of a replaced block, returns the index of the new line that is most like it.
fn rewritten(old: &[&str], new: &[&str], block: Range<usize>) -> Vec<Option<usize>> {
    if (old.len(), block.len()) == (1, 1) {
        return vec![Some(block.start)];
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
        best.map(|(_, at)| free.remove(at))
    };
    old.iter().map(pair).collect()
}

/// How many bytes two lines share at their starts and their ends.
fn likeness(a: &str, b: &str) -> usize {
    let (a, b) = (a.as_bytes(), b.as_bytes());
    let prefix = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    prefix
        + a[prefix..].iter().rev().zip(b[prefix..].iter().rev()).take_while(|(a, b)| a == b).count()
}

#[cfg(test)]
mod tests;
