//! Finds the values in the user's source that a search may replace.
//!
//! Nothing here is proven: the search tries each value, and drops one that changes no block, buffer
//! count or unroll factor. So a value that may matter is included.
//!
//! | module | tells |
//! |---|---|
//! | `program`, `calls` | what each name is bound to, and what each parameter is given |
//! | `reach` | which code concerns the kernel that is meant |
//! | `uses` | where that code takes a size or a count |
//! | `flow` | which written values may get there |
//! | `literals` | which equal literals are one value |
//! | `ranking`, `naming`, `lookup` | which values are offered, and under which names |

mod calls;
mod flow;
mod literals;
mod lookup;
mod naming;
mod program;
mod ranking;
mod reach;
#[cfg(test)]
mod tests;
mod uses;
mod vocabulary;
mod written;

use std::ops::Range;

use calls::Calls;
use cyclelens_source::code::Form;
use cyclelens_source::{Text, Texts};
use program::Program;
use ranking::{Analysis, Suspect};
use reach::Reach;
pub use written::{UnknownName, Value, Written};

/// Lists the values that may reach a block shape, a buffer count or an unroll factor, the likeliest
/// first. `lines` are those of the kernel, of its launch and of that one's callers, with their files.
pub fn suspects(texts: &Texts, lines: &[(String, u32)]) -> Vec<Written> {
    analyse(texts, lines, |analysis| {
        let suspects = analysis.suspects();
        let named = Vec::from_iter(suspects.iter().map(|it| (it.literals[0], it.name.clone())));
        let names = analysis.names.apart(&named);
        suspects.iter().zip(names).map(|(it, name)| written(analysis.program, it, name)).collect()
    })
}

/// Finds the value that `--vary NAME=…` means.
pub fn named(texts: &Texts, lines: &[(String, u32)], name: &str) -> Result<Written, UnknownName> {
    analyse(texts, lines, |analysis| {
        Ok(written(analysis.program, &lookup::find(analysis, name)?, name.to_owned()))
    })
}

/// Returns `text` with each place replaced. A place that is not in the text, or that overlaps an
/// earlier one, is left out.
pub fn replace(text: &Text, edits: &[(Range<(u32, u32)>, &str)]) -> String {
    let mut edits = Vec::from_iter(edits.iter().filter_map(|(place, new)| {
        Some((text.offset(place.start)?, text.offset(place.end)?, *new))
    }));
    edits.sort_by_key(|(start, ..)| *start);
    let (mut edited, mut done) = (String::new(), 0);
    for (start, end, new) in edits {
        if done <= start && start <= end {
            edited.extend([&text.as_str()[done..start], new]);
            done = end;
        }
    }
    edited + &text.as_str()[done..]
}

fn analyse<T>(texts: &Texts, lines: &[(String, u32)], ask: impl FnOnce(&Analysis) -> T) -> T {
    let program = Program::new(texts, lines);
    let calls = Calls::new(&program);
    let reach = Reach::new(&program, &calls);
    ask(&Analysis::new(&program, &calls, &reach))
}

fn written(program: &Program, suspect: &Suspect, name: String) -> Written {
    let first = suspect.literals[0];
    let mut places =
        Vec::from_iter(suspect.literals.iter().map(|it| program.code[*it].place.clone()));
    places.sort_by_key(|place| place.start);
    let value = match program.form(first) {
        Form::Count(count) => Value::Count(*count),
        Form::Flag(flag) => Value::Flag(*flag),
        _ => Value::Other,
    };
    Written {
        name,
        file: program.path(first).to_owned(),
        places,
        text: program.text(first).to_owned(),
        value,
    }
}
