//! Tells whether anything that a kernel depends on has changed.
//!
//! A kernel depends on the top-level statements that hold its lines and its launch, and on those
//! that define a name which these use, in any of its files. Comments and layout do not count.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use crate::statements::Statement;
use crate::{Text, Texts};

#[derive(Debug, Default)]
pub struct Dependencies {
    names: FxHashSet<u64>,
    /// By file: the tokens of the statements that the kernel depends on.
    statements: BTreeMap<String, FxHashSet<u64>>,
}

impl Statement {
    fn defines_any(&self, names: &FxHashSet<u64>) -> bool {
        self.defines.iter().any(|name| names.contains(name))
    }
}

impl Dependencies {
    /// `lines` are the kernel's own, by file, in `texts`.
    pub fn of<'a>(texts: &Texts, lines: impl Iterator<Item = (&'a str, u32)>) -> Dependencies {
        let lines: Vec<(&str, u32)> = lines.collect();
        let mut rest: Vec<(&String, &Statement)> = texts
            .iter()
            .flat_map(|(path, text)| text.statements().iter().map(move |item| (path, item)))
            .collect();
        let mut found = Dependencies::default();
        loop {
            let before = rest.len();
            rest.retain(|&(path, item)| {
                let holds =
                    |&(file, line): &(&str, u32)| item.lines.contains(&line) && file == path;
                let is_needed = item.defines_any(&found.names) || lines.iter().any(holds);
                if is_needed {
                    found.names.extend(&item.uses);
                    found.statements.entry(path.clone()).or_default().insert(item.tokens);
                }
                !is_needed
            });
            if rest.len() == before {
                return found;
            }
        }
    }

    /// The files that hold something that the kernel depends on.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.statements.keys().map(String::as_str)
    }

    /// Whether `text`, the file's present text, has lost such a statement or gained a definition.
    pub fn changed_in(&self, path: &str, text: &Text) -> bool {
        let Some(statements) = self.statements.get(path) else { return false };
        let items = text.statements();
        let present: FxHashSet<u64> = items.iter().map(|item| item.tokens).collect();
        !statements.is_subset(&present)
            || items
                .iter()
                .any(|item| item.defines_any(&self.names) && !statements.contains(&item.tokens))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KERNEL: &str = "from sizes import BLOCK\nOTHER = 1\ndef kernel(x_ref):\n    x_ref[...] = BLOCK\ndef unrelated():\n    return OTHER\n";
    const SIZES: &str = "BASE = 64\nBLOCK = 2 * BASE\nUNUSED = 0\n";

    fn changes(file: &str, from: &str, to: &str) -> bool {
        let texts = Texts::from(
            [("k.py", KERNEL), ("sizes.py", SIZES)]
                .map(|(path, text)| (path.to_owned(), Text::new(text).into())),
        );
        let edited = Text::new(&texts[file].as_str().replace(from, to));
        Dependencies::of(&texts, [("k.py", 4)].into_iter()).changed_in(file, &edited)
    }

    #[test]
    fn the_body_and_the_constants_that_it_uses_count() {
        assert!(changes("k.py", "= BLOCK", "= BLOCK + 1"));
        assert!(changes("k.py", "OTHER = 1", "BLOCK = 1"));
        assert!(changes("sizes.py", "64", "128"));
        assert!(changes("k.py", "    x_ref[...]", "x_ref[...]"));
    }

    #[test]
    fn comments_layout_and_unrelated_code_do_not() {
        assert!(!changes(
            "k.py",
            "    x_ref[...] = BLOCK",
            "    # why\n\n    x_ref[ ... ] = BLOCK  # how"
        ));
        assert!(!changes("k.py", "OTHER = 1", "OTHER = 2"));
        assert!(!changes("sizes.py", "UNUSED = 0", ""));
    }
}
