//! A file's logical lines, without their comments, docstrings and layout.

use std::ops::Range;

use crate::names;
use crate::normal_form::Normalizer;
use crate::tokens::{Kind, Lexer, Token, continues_statement, hash};

#[derive(Debug, Default)]
pub(crate) struct Outline {
    pub(crate) lines: Vec<LogicalLine>,
    /// It has an open bracket or a stray indent, so Python could not have run it.
    pub(crate) is_broken: bool,
    /// The lines hold ranges of these two, which saves an allocation for each line.
    names: Vec<u64>,
    breaks: Vec<u32>,
}

/// A simple statement, or the head of a compound one.
#[derive(Debug)]
pub(crate) struct LogicalLine {
    pub(crate) first: u32,
    pub(crate) last: u32,
    pub(crate) indent: u32,
    pub(crate) opens_block: bool,
    /// Equal for two lines that differ only in their formatting.
    pub(crate) hash: u64,
    pub(crate) role: Role,
    /// It calls something, apart from applying a decorator.
    pub(crate) has_call: bool,
    used: Range<usize>,
    bound: Range<usize>,
    breaks: Range<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    Decorator {
        is_passive: bool,
    },
    Function(Name),
    Class {
        name: Name,
        has_bases: bool,
    },
    /// `NAME = value`, where the value calls nothing.
    Constant(Name),
    /// `if __name__ == "__main__":`.
    MainGuard,
    /// `else`, `except` and their like.
    Clause,
    Import,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Name {
    pub(crate) hash: u64,
    pub(crate) is_hook: bool,
    pub(crate) is_test: bool,
}

impl Outline {
    pub(crate) fn of(text: &str) -> Outline {
        let (mut lexer, mut normalizer) = (Lexer::new(text), Normalizer::default());
        let (mut outline, mut tokens) = (Outline::default(), Vec::new());
        let mut deepest_allowed = 0;
        while let Some(extent) = lexer.logical_line(&mut tokens) {
            outline.is_broken |= extent.has_open_bracket || extent.indent > deepest_allowed;
            deepest_allowed = if extent.opens_block { u32::MAX } else { extent.indent };
            let hash = normalizer.reduce(&mut tokens);
            if tokens.iter().all(|token| token.kind == Kind::String) {
                continue;
            }
            let role = role(&tokens);
            // A `def` has brackets of its own, and so may a decorator.
            let own_calls = usize::from(matches!(role, Role::Function(_) | Role::Decorator { .. }));
            let mut tokens_before = 0;
            let breaks = appended(&mut outline.breaks, |breaks| {
                for line in extent.first..=extent.last {
                    let rest = tokens[tokens_before..].iter();
                    tokens_before += rest.take_while(|token| token.line < line).count();
                    breaks.push(tokens_before as u32);
                }
            });
            outline.lines.push(LogicalLine {
                first: extent.first,
                last: extent.last,
                indent: extent.indent,
                opens_block: extent.opens_block,
                hash,
                role,
                has_call: names::count_calls(&tokens) > own_calls,
                used: appended(&mut outline.names, |all| names::add_used(&tokens, all)),
                bound: appended(&mut outline.names, |all| names::add_bound(&tokens, all)),
                breaks,
            });
        }
        outline
    }

    pub(crate) fn used_by(&self, line: &LogicalLine) -> &[u64] {
        &self.names[line.used.clone()]
    }

    pub(crate) fn bound_by(&self, line: &LogicalLine) -> &[u64] {
        &self.names[line.bound.clone()]
    }

    /// For each line of the file that `line` spans, how many of its tokens stand above that one.
    pub(crate) fn breaks_of(&self, line: &LogicalLine) -> &[u32] {
        &self.breaks[line.breaks.clone()]
    }

    /// Whether a line of the file is part of a logical line.
    pub(crate) fn covers(&self, line: u32) -> bool {
        let index = self.lines.partition_point(|logical| logical.last < line);
        self.lines.get(index).is_some_and(|logical| logical.first <= line)
    }
}

impl Role {
    /// The name of the function or the class that the line starts.
    pub(crate) fn defined(self) -> Option<Name> {
        match self {
            Role::Function(name) | Role::Class { name, .. } => Some(name),
            _ => None,
        }
    }
}

/// Returns where in `all` the items that `add` appends are.
fn appended<T>(all: &mut Vec<T>, add: impl FnOnce(&mut Vec<T>)) -> Range<usize> {
    let start = all.len();
    add(all);
    start..all.len()
}

fn role(tokens: &[Token]) -> Role {
    let name = |index: usize| {
        let text = tokens[index].text;
        Name { hash: hash(text), is_hook: names::is_hook(text), is_test: names::is_test(text) }
    };
    match (tokens[0].text, names::definition(tokens)) {
        (b"class", Some(index)) => Role::Class { name: name(index), has_bases: tokens.len() > 3 },
        (_, Some(index)) => Role::Function(name(index)),
        (b"@", _) => Role::Decorator { is_passive: names::is_passive_decorator(tokens) },
        (b"if", _) if is_main_guard(tokens) => Role::MainGuard,
        _ if names::is_import(tokens) => Role::Import,
        (word, _) if continues_statement(word) => Role::Clause,
        _ => names::constant(tokens).map_or(Role::Other, |index| Role::Constant(name(index))),
    }
}

fn is_main_guard(tokens: &[Token]) -> bool {
    let [_, left, equals, right, _] = tokens else { return false };
    left.text == b"__name__"
        && equals.text == b"=="
        && matches!(right.text, b"'__main__'" | b"\"__main__\"")
}
