//! Finds a place of a file's text among the bytes that store it.

use std::ops::Range;

use cyclelens_source::Text;
use cyclelens_text::decode;
use cyclelens_text::notebook::{self, Notebook, is_notebook};
use cyclelens_tune::values::replace;
use serde_json::Value;

type Place = Range<(u32, u32)>;

/// Returns `None` for a notebook that is damaged.
pub(super) fn text(path: &str, bytes: &[u8]) -> Option<Text> {
    if is_notebook(path) {
        return Some(Text::new(&Notebook::read(&decode(bytes)).ok()?.text));
    }
    Some(Text::from_bytes(bytes))
}

/// Returns the bytes with each place replaced, if they then hold the very text that was tried.
pub(super) fn edit(path: &str, bytes: &[u8], edits: &[(Place, &str)]) -> Option<Vec<u8>> {
    let old = text(path, bytes)?;
    let mut spans = Vec::new();
    for (place, new) in edits {
        spans.push(if is_notebook(path) {
            let quoted = Value::from(*new).to_string();
            (in_notebook(bytes, &old, place)?, quoted[1..quoted.len() - 1].to_owned())
        } else {
            let [start, end] = [place.start, place.end].map(|it| in_script(bytes, &old, it));
            (start?..end?, (*new).to_owned())
        });
    }
    spans.sort_by_key(|(span, _)| span.start);
    let (mut edited, mut done) = (Vec::new(), 0);
    for (span, new) in spans {
        edited.extend(bytes.get(done..span.start)?.iter().chain(new.as_bytes()));
        done = span.end;
    }
    edited.extend(bytes.get(done..)?);
    (text(path, &edited)?.as_str() == replace(&old, edits)).then_some(edited)
}

/// A line's characters may take other numbers of bytes in the file's encoding than in UTF-8. The
/// right offset is the one at which an inserted character turns up at the wanted place.
fn in_script(bytes: &[u8], text: &Text, point: (u32, u32)) -> Option<usize> {
    let ends = (0..bytes.len()).filter(|at| match bytes[*at] {
        b'\r' => bytes.get(at + 1) != Some(&b'\n'),
        byte => byte == b'\n',
    });
    let start =
        [0].into_iter().chain(ends.map(|at| at + 1)).nth(point.0.checked_sub(1)? as usize)?;
    let wanted = replace(text, &[(point..point, "#")]);
    let mark = if start == 0 && bytes.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
    (start..=bytes.len().min(start + mark + point.1 as usize)).rfind(|at| {
        Text::from_bytes(&[&bytes[..*at], b"#", &bytes[*at..]].concat()).as_str() == wanted
    })
}

fn in_notebook(bytes: &[u8], text: &Text, place: &Place) -> Option<Range<usize>> {
    let (cell, line) = notebook::position(text.as_str(), place.start.0);
    let first = text.offset(((place.start.0 + 1).checked_sub(line)?, 0))?;
    let wanted = text.offset(place.start)?.checked_sub(first)?
        ..text.offset(place.end)?.checked_sub(first)?;
    let json: Value = serde_json::from_str(&decode(bytes)).ok()?;
    let source = json.get("cells")?.get(cell.checked_sub(1)?)?.get("source")?;
    let mut before = 0;
    count_strings(&json, source, &mut before);
    let mut own = 0;
    count_strings(source, &Value::Null, &mut own);

    let (mut offset, mut previous, mut spans) = (0, ' ', Vec::new());
    for string in strings(bytes).into_iter().skip(before).take(own) {
        let mut at = string.start;
        while at < string.end {
            let (character, length) = first_character(&bytes[at..string.end])?;
            // The text has one line end for these two.
            if (previous, character) != ('\r', '\n') {
                spans.extend(wanted.contains(&offset).then_some(at..at + length));
                offset += character.len_utf8();
            }
            (previous, at) = (character, at + length);
        }
    }
    Some(spans.first()?.start..spans.last()?.end)
}

/// Counts the keys and strings that are written before `end`, and tells whether it has met that.
fn count_strings(json: &Value, end: &Value, count: &mut usize) -> bool {
    match json {
        _ if std::ptr::eq(json, end) => true,
        Value::Array(items) => items.iter().any(|item| count_strings(item, end, count)),
        Value::Object(entries) => entries.values().any(|value| {
            *count += 1;
            count_strings(value, end, count)
        }),
        _ => {
            *count += usize::from(json.is_string());
            false
        }
    }
}

/// Lists what stands between the quotes of each key and string of a JSON text.
fn strings(json: &[u8]) -> Vec<Range<usize>> {
    let (mut quotes, mut bytes) = (Vec::new(), json.iter().enumerate());
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'"' => quotes.push(at),
            b'\\' => _ = bytes.next(),
            _ => {}
        }
    }
    quotes.as_chunks().0.iter().map(|[open, close]| open + 1..*close).collect()
}

/// Returns the first character of a JSON string's content, and how many bytes spell it.
fn first_character(content: &[u8]) -> Option<(char, usize)> {
    // The longest spelling is a pair of surrogates, such as `\ud83d\ude00`.
    (1..=content.len().min(12)).find_map(|length| {
        Some((serde_json::from_slice(&[b"\"", &content[..length], b"\""].concat()).ok()?, length))
    })
}
