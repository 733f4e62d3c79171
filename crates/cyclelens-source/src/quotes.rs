//! Checks a file against the lines that a profile quotes of it, and finds where those have moved.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::Text;

/// A quoted line with a greater number is not taken for real, since a text is built up to it.
const MOST_LINES: u32 = 1 << 20;

/// Some lines of a file as it was profiled, by their numbers.
#[derive(Clone, Debug, Default)]
pub struct Quotes(BTreeMap<u32, String>);

impl Quotes {
    /// Keeps the lines that hold code. The others cannot tell one file from another.
    pub fn new(lines: impl IntoIterator<Item = (u32, String)>) -> Quotes {
        let is_telling = |(line, text): &(u32, String)| {
            (1..MOST_LINES).contains(line) && !code_of(text).is_empty()
        };
        Quotes(lines.into_iter().filter(is_telling).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether each quoted line has the same code in `text`, on the same line.
    pub fn are_in_place(&self, text: &Text) -> bool {
        self.0.iter().all(|(&line, quote)| text.line(line).map(code_of) == Some(code_of(quote)))
    }

    /// Whether `text` has most of the quoted lines, wherever they are.
    pub fn are_mostly_in(&self, text: &Text) -> bool {
        let found = self.candidates(text, |_| true);
        found.iter().filter(|lines| !lines.is_empty()).count() * 2 > found.len()
    }

    /// Returns the present number of each quoted line, among the lines that `may_be` allows. There
    /// is no answer if one of them is gone, or if they could be placed in more than one way.
    pub fn moves(&self, text: &Text, may_be: impl Fn(u32) -> bool) -> Option<BTreeMap<u32, u32>> {
        let candidates = self.candidates(text, may_be);
        let lines = self.moved_together(&candidates).or_else(|| only_order(&candidates))?;
        Some(self.0.keys().copied().zip(lines).collect())
    }

    /// Makes a text that has only the quoted lines, to stand in for a file that has changed since.
    pub fn to_text(&self) -> Text {
        // Without any indent the lines would pass for a whole program, whose functions are gone.
        let has_indents = self.0.values().any(|quote| quote.starts_with([' ', '\t']));
        let indent = if has_indents { "" } else { "    " };
        let line = |line: u32| match self.0.get(&line) {
            Some(quote) => format!("{indent}{}\n", quote.replace(['\n', '\r'], " ")),
            None => "\n".to_owned(),
        };
        let last = self.0.keys().next_back().copied().unwrap_or(0);
        Text::new(&String::from_iter((1..=last).map(line)))
    }

    /// For each quote, lists the lines of `text` that have its code, in order.
    fn candidates(&self, text: &Text, may_be: impl Fn(u32) -> bool) -> Vec<Vec<u32>> {
        let mut by_code = FxHashMap::<String, Vec<u32>>::default();
        for (number, line) in (1..).zip(text.as_str().lines()).filter(|it| may_be(it.0)) {
            by_code.entry(code_of(line)).or_default().push(number);
        }
        let lines = |quote: &String| by_code.get(&code_of(quote)).cloned().unwrap_or_default();
        self.0.values().map(lines).collect()
    }

    /// Places the quotes with the distances that they had, if there is just one such place.
    fn moved_together(&self, candidates: &[Vec<u32>]) -> Option<Vec<u32>> {
        let first = *self.0.keys().next()?;
        let mut placings = candidates[0].iter().filter_map(|start| {
            let moved = self.0.keys().map(|line| start + (line - first)).zip(candidates);
            moved.map(|(line, among)| among.binary_search(&line).ok().map(|_| line)).collect()
        });
        placings.next().filter(|_| placings.next().is_none())
    }
}

/// Picks one line of each list, in rising order, if that can be done in just one way.
fn only_order(candidates: &[Vec<u32>]) -> Option<Vec<u32>> {
    let mut earliest: Vec<u32> = Vec::new();
    for lines in candidates {
        earliest.push(*lines.iter().find(|&line| Some(line) > earliest.last())?);
    }
    let mut below = u32::MAX;
    for (lines, &chosen) in candidates.iter().zip(&earliest).rev() {
        below = *lines.iter().rfind(|&&line| line < below).filter(|&&latest| latest == chosen)?;
    }
    Some(earliest)
}

/// Leaves out the comment, and what an export or a spreadsheet may have changed: white space,
/// quotes, and all that is not ASCII.
fn code_of(line: &str) -> String {
    let code = line.split('#').next().unwrap_or_default();
    code.chars().filter(|c| c.is_ascii_graphic() && !matches!(c, '"' | '\'')).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a line.
    fn moves(quoted: &str, now: &str) -> Option<Vec<u32>> {
        let quotes = Quotes::new((1..).zip(quoted.chars().map(String::from)));
        let text = Text::new(&String::from_iter(now.chars().flat_map(|line| [line, '\n'])));
        Some(quotes.moves(&text, |_| true)?.into_values().collect())
    }

    #[test]
    fn quotes_are_placed_only_where_there_is_no_doubt() {
        assert_eq!(moves("a b", "xayb"), Some(vec![2, 4]));
        assert_eq!(moves("abc", "axbxc"), Some(vec![1, 3, 5]));
        assert_eq!(moves("ab", "bxabb"), Some(vec![3, 4]));
        for now in ["xac", "cba", "xabcabc", "axbxbxc"] {
            assert_eq!(moves("abc", now), None, "{now}");
        }
    }
}
