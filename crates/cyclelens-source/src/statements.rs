//! A file's top-level statements, with the names that each defines and uses.
//!
//! This runs at every keystroke, where a parse is ten times too slow, so it only looks at tokens.

use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::RangeInclusive;

use rustc_hash::{FxBuildHasher, FxHasher};

/// Names are kept as hashes.
#[derive(Debug)]
pub(crate) struct Statement {
    pub(crate) lines: RangeInclusive<u32>,
    /// A hash that comments and layout do not change.
    pub(crate) tokens: u64,
    pub(crate) defines: Vec<u64>,
    pub(crate) uses: Vec<u64>,
}

#[derive(Clone, Copy)]
struct Token<'a> {
    text: &'a [u8],
    is_name: bool,
    is_in_brackets: bool,
}

pub(crate) fn of(text: &str) -> Vec<Statement> {
    let mut lexer = Lexer { rest: text.as_bytes(), line: 1 };
    let (mut statements, mut tokens) = (Vec::<Statement>::new(), Vec::new());
    // The indents of the open blocks, and that of the outermost `def` or `class` among them.
    let (mut blocks, mut scope) = (Vec::new(), None);
    let mut is_decorated = false;
    while let Some((indent, lines)) = lexer.logical_line(&mut tokens) {
        let first = tokens[0].text;
        let goes_on = matches!(first, b"else" | b"elif" | b"except" | b"finally");
        if statements.is_empty() || (indent == 0 && !goes_on && !is_decorated) {
            let (defines, uses) = Default::default();
            statements.push(Statement { lines: lines.clone(), tokens: 0, defines, uses });
        }
        is_decorated = first == b"@";
        blocks.retain(|&outer| outer < indent);
        blocks.push(indent);
        scope = scope.filter(|&outer| outer < indent);

        let Some(statement) = statements.last_mut() else { break };
        statement.lines = *statement.lines.start()..=*lines.end();
        let mut hasher = FxHasher::default();
        (statement.tokens, blocks.len()).hash(&mut hasher);
        tokens.iter().for_each(|token| token.text.hash(&mut hasher));
        statement.tokens = hasher.finish();
        statement.uses.extend(names(&tokens));
        if scope.is_none() {
            statement.defines.extend(names(targets(&tokens)));
            scope = matches!(first, b"def" | b"class" | b"async").then_some(indent);
        }
    }
    statements
}

fn names(tokens: &[Token]) -> impl Iterator<Item = u64> {
    let is_name = |token: &&Token| token.is_name && token.text != b"as";
    tokens.iter().filter(is_name).map(|token| FxBuildHasher.hash_one(token.text))
}

/// The part of a logical line whose names it binds or changes.
fn targets<'t, 'a>(tokens: &'t [Token<'a>]) -> &'t [Token<'a>] {
    let is = |text: &'static [u8]| move |token: &Token| token.text == text && !token.is_in_brackets;
    let find = |text| tokens.iter().position(is(text));
    let range = match tokens[0].text {
        b"def" | b"class" => Some(1..2),
        b"async" => Some(2..3),
        b"import" | b"from" => find(b"import").map(|at| at + 1..tokens.len()),
        b"for" => find(b"in").map(|at| 1..at),
        b"with" => find(b"as").map(|at| at + 1..at + 2),
        _ => tokens.iter().rposition(is(b"=")).map(|last| match (find(b":"), find(b"=")) {
            // An annotation.
            (Some(1), _) if tokens[0].text != b"else" => 0..1,
            (Some(colon), Some(first)) if colon < first => colon + 1..last,
            _ => 0..last,
        }),
    };
    range.and_then(|range| tokens.get(range)).unwrap_or_default()
}

struct Lexer<'a> {
    rest: &'a [u8],
    line: u32,
}

impl<'a> Lexer<'a> {
    /// Fills `tokens` with at least one, and returns their indent and their lines.
    fn logical_line(
        &mut self,
        tokens: &mut Vec<Token<'a>>,
    ) -> Option<(usize, RangeInclusive<u32>)> {
        tokens.clear();
        let (mut indent, mut brackets, mut lines) = (0, 0_u32, 0..=0);
        while let Some(&byte) = self.rest.first() {
            let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_' || *byte > 127;
            let length = match (byte, self.rest.get(1)) {
                (b'\n', _) => {
                    self.take(1);
                    self.line += 1;
                    // A bracket that is still being typed must not swallow the rest of the file.
                    let is_over = brackets == 0 || self.rest.starts_with(b"def ");
                    match tokens.is_empty() {
                        true => indent = 0,
                        false if is_over => break,
                        false => {}
                    }
                    continue;
                }
                (b'\\', Some(b'\n')) => {
                    self.take(2);
                    self.line += 1;
                    continue;
                }
                (b' ' | b'\t' | b'\x0c', _) => {
                    indent += usize::from(tokens.is_empty());
                    self.take(1);
                    continue;
                }
                (b'#', _) => {
                    self.take(self.rest.iter().take_while(|&&byte| byte != b'\n').count());
                    continue;
                }
                (b'"' | b'\'', _) => self.string_length(byte),
                (b'=' | b'!' | b'<' | b'>', Some(b'=')) => 2,
                _ => self.rest.iter().take_while(|byte| is_word(byte)).count().max(1),
            };
            let start = if tokens.is_empty() { self.line } else { *lines.start() };
            let text = self.take(length);
            match byte {
                b'(' | b'[' | b'{' => brackets += 1,
                b')' | b']' | b'}' => brackets = brackets.saturating_sub(1),
                b'"' | b'\'' => self.line += text.iter().filter(|&&b| b == b'\n').count() as u32,
                _ => {}
            }
            lines = start..=self.line;
            let is_name = is_word(&byte) && !byte.is_ascii_digit();
            tokens.push(Token { text, is_name, is_in_brackets: brackets > 0 });
        }
        (!tokens.is_empty()).then_some((indent, lines))
    }

    fn string_length(&self, quote: u8) -> usize {
        let quotes = if self.rest.starts_with(&[quote; 3]) { 3 } else { 1 };
        let mut at = quotes;
        while let Some(&byte) = self.rest.get(at) {
            match byte {
                b'\\' => at += 2,
                b'\n' if quotes == 1 => return at,
                _ if byte == quote && self.rest[at..].starts_with(&self.rest[..quotes]) => {
                    return at + quotes;
                }
                _ => at += 1,
            }
        }
        self.rest.len()
    }

    fn take(&mut self, length: usize) -> &'a [u8] {
        let taken;
        (taken, self.rest) = self.rest.split_at(length);
        taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statements_span_their_strings_brackets_and_clauses() {
        let text = "import a.b as c\n@jit\ndef f(x=1):\n  '''\nq = 1 # \\''''\n  y = (\n2)\n\n\
                    if x <= 2:\n  n: int = 1\nelse: m, k = 2, 3\nz = g(w=1,\ndef h(): pass\n";
        let hashes = |names: &[&str]| -> Vec<u64> {
            names.iter().map(|name| FxBuildHasher.hash_one(name.as_bytes())).collect()
        };
        let found: Vec<_> = of(text).into_iter().map(|one| (one.lines, one.defines)).collect();
        let expected = [
            (1..=1, hashes(&["a", "b", "c"])),
            (2..=7, hashes(&["f"])),
            (9..=11, hashes(&["n", "m", "k"])),
            (12..=12, hashes(&["z"])),
            (13..=13, hashes(&["h"])),
        ];
        assert_eq!(found, expected);
    }
}
