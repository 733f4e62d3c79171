//! Tells whether the code that a program ran has changed.
//!
//! Every top-level statement of every file has run, and counts. The exceptions are those that
//! cannot matter: a function, a class or a constant that nothing which ran can reach, and the
//! `__main__` block of an imported file. Names are matched across files and scopes by their
//! spelling alone, which can only make more code count.

use std::hash::{Hash, Hasher};

use rustc_hash::{FxHashMap, FxHashSet, FxHasher};

use crate::names::ANY;
use crate::outline::{LogicalLine, Name, Role};
use crate::statements::{self, Effect, Statement};
use crate::{Text, Texts, path_parts, tokens};

#[derive(Debug, Default)]
pub struct Dependencies {
    /// The names that the code which ran may have used.
    reached: FxHashSet<u64>,
    /// A test runner called into the program, so it may have called any test.
    runs_tests: bool,
    /// The files whose `__main__` block may have run.
    main_files: FxHashSet<String>,
    /// By file, a hash of all that counts in it.
    fingerprints: FxHashMap<String, u64>,
}

/// Follows names to the statements that define them, and on to the names that those use.
#[derive(Default)]
struct Reach<'a> {
    names: FxHashSet<u64>,
    /// The definitions that no name has led to yet.
    waiting: FxHashMap<u64, Vec<(&'a Text, &'a [LogicalLine])>>,
}

impl Dependencies {
    /// `texts` are the program's files, and `lines` are lines of them that are known to have run.
    /// `script` is the file that Python was started with, if that is known.
    pub fn of<'a>(
        texts: &Texts,
        lines: impl Iterator<Item = (&'a str, u32)>,
        script: Option<&str>,
    ) -> Dependencies {
        let mut found = Dependencies::default();
        let script = script.filter(|script| texts.contains_key(*script));
        // A file that nothing imports was run in another way, as by `runpy` or in a child process.
        let imported = FxHashSet::from_iter(texts.values().flat_map(|text| imported_names(text)));
        let is_main = |path: &&String| {
            script.is_none_or(|script| script == *path) || !imported.contains(&module_name(path))
        };
        found.main_files = texts.keys().filter(is_main).cloned().collect();
        for (path, line) in lines {
            let Some(text) = texts.get(path) else { continue };
            let Some(statement) = statement_at(text, line) else { continue };
            let mut defined = lines_of(text, statement).iter().filter_map(|it| it.role.defined());
            found.runs_tests |= defined.any(|name| name.is_test);
            match statement.effect {
                Effect::Definition(name) | Effect::Constant(name) => {
                    found.reached.insert(name.hash);
                }
                Effect::InMainFile => drop(found.main_files.insert(path.to_owned())),
                Effect::Always => {}
            }
        }
        let mut reach = Reach::default();
        for (path, text) in texts {
            for statement in text.statements() {
                reach.run(text, found.counted(path, text, statement));
                if let Effect::Definition(name) | Effect::Constant(name) = statement.effect {
                    reach.define(name, text, lines_of(text, statement));
                }
            }
        }
        found.reached.extend(reach.names);
        let fingerprints = texts.iter().map(|(path, text)| (path.clone(), found.hash(path, text)));
        found.fingerprints = fingerprints.collect();
        found
    }

    /// Whether the program could behave differently with `text` as the file at `path`.
    pub fn changed_in(&self, path: &str, text: &Text) -> bool {
        self.fingerprints.get(path).is_some_and(|&old| old != self.hash(path, text))
    }

    /// Returns the lines of a statement that may have had an effect.
    fn counted<'a>(&self, path: &str, text: &'a Text, statement: &Statement) -> &'a [LogicalLine] {
        let lines = lines_of(text, statement);
        let counts = match statement.effect {
            Effect::Always => true,
            Effect::InMainFile => self.main_files.contains(path),
            Effect::Constant(name) | Effect::Definition(name) => self.reaches(name),
        };
        // The arguments of decorators, and the defaults of parameters, are computed in any case.
        let head = &lines[..statement.head_length];
        match counts {
            true => lines,
            false if head.iter().any(|line| line.has_call) => head,
            false => &[],
        }
    }

    fn reaches(&self, name: Name) -> bool {
        name.is_hook
            || (name.is_test && self.runs_tests)
            || self.reached.contains(&name.hash)
            || self.reached.contains(&ANY)
    }

    /// Statements count in their order, but a definition may move. Of its place, all that counts is
    /// whether it is needed before it is made, and which values the names in its head have by then.
    fn hash(&self, path: &str, text: &Text) -> u64 {
        let outline = text.outline();
        let (mut in_order, mut in_any_order) = (FxHasher::default(), 0_u64);
        let (mut reach, mut bindings) = (Reach::default(), FxHashMap::<u64, u32>::default());
        for statement in text.statements() {
            let lines = self.counted(path, text, statement);
            match statement.effect {
                _ if lines.is_empty() => {}
                _ if lines.len() < statement.lines.len() => {
                    in_any_order = in_any_order.wrapping_add(statements::hash(lines));
                }
                Effect::Definition(name) => {
                    let mut hasher = FxHasher::default();
                    (statement.hash, reach.names.contains(&name.hash)).hash(&mut hasher);
                    let head = lines[..statement.head_length].iter();
                    let names = head.flat_map(|line| outline.used_by(line));
                    for name in names.chain([&name.hash]) {
                        bindings.get(name).hash(&mut hasher);
                    }
                    in_any_order = in_any_order.wrapping_add(hasher.finish());
                    *bindings.entry(name.hash).or_default() += 1;
                    reach.define(name, text, lines);
                }
                _ => {
                    statement.hash.hash(&mut in_order);
                    for &name in lines.iter().flat_map(|line| outline.bound_by(line)) {
                        *bindings.entry(name).or_default() += 1;
                    }
                    reach.run(text, lines);
                }
            }
        }
        in_order.finish() ^ in_any_order
    }
}

impl<'a> Reach<'a> {
    fn define(&mut self, name: Name, text: &'a Text, lines: &'a [LogicalLine]) {
        if self.names.contains(&name.hash) {
            self.run(text, lines);
        } else {
            self.waiting.entry(name.hash).or_default().push((text, lines));
        }
    }

    fn run(&mut self, text: &'a Text, lines: &'a [LogicalLine]) {
        let mut pending = vec![(text, lines)];
        while let Some((text, lines)) = pending.pop() {
            let outline = text.outline();
            for &name in lines.iter().flat_map(|line| outline.used_by(line)) {
                if self.names.insert(name) {
                    pending.extend(self.waiting.remove(&name).unwrap_or_default());
                }
            }
        }
    }
}

/// Lists every word of the file's imports.
fn imported_names(text: &Text) -> impl Iterator<Item = u64> {
    let outline = text.outline();
    let imports = outline.lines.iter().filter(|line| line.role == Role::Import);
    imports.flat_map(|line| outline.bound_by(line)).copied()
}

/// Returns the hash of the name by which an import would name the file.
fn module_name(path: &str) -> u64 {
    let mut parts = path_parts(path.trim_end_matches(".py")).into_iter();
    tokens::hash(parts.rfind(|part| *part != "__init__").unwrap_or_default().as_bytes())
}

fn lines_of<'a>(text: &'a Text, statement: &Statement) -> &'a [LogicalLine] {
    &text.outline().lines[statement.lines.clone()]
}

fn statement_at(text: &Text, line: u32) -> Option<&Statement> {
    let (statements, lines) = (text.statements(), &text.outline().lines);
    let after = statements.partition_point(|statement| lines[statement.lines.start].first <= line);
    statements.get(after.checked_sub(1)?)
}

#[cfg(test)]
mod tests;
