//! Changes that leave an input well formed, and so reach the code behind the parsers.

use std::ops::Range;

use fastrand::Rng;
use prost::encoding::{decode_varint, encode_varint};

const EDGES: [u64; 12] =
    [0, 1, 2, 3, 31, 64, 1 << 20, (1 << 31) - 1, 1 << 31, (1 << 32) - 1, (1 << 63) - 1, u64::MAX];
const WORDS: [&str; 5] = ["-1", "1e308", "1e-300", "-2147483648", "99999999999999999999999"];

/// Several changes at once, since a run costs far more than a change.
pub(crate) fn mutate(input: &[u8], rng: &mut Rng) -> Vec<u8> {
    (0..1 << rng.u8(..6)).fold(input.to_vec(), |input, _| once(&input, rng).unwrap_or(input))
}

/// Changes one of the input's files, which `harness.rs` describes.
fn once(input: &[u8], rng: &mut Rng) -> Option<Vec<u8>> {
    let (reader, bytes) = input.split_first()?;
    let mut parts: Vec<Vec<u8>> = crate::harness::split(bytes).into_iter().map(Vec::from).collect();
    let at = rng.usize(..parts.len());
    let part = &parts[at];
    parts[at] = match (std::str::from_utf8(part).is_ok(), rng.u8(..4)) {
        (false, _) => message(part, rng)?,
        (true, 0) => line(part, rng),
        (true, _) => number(part, rng)?,
    };
    Some([vec![*reader], parts.join(crate::harness::SEPARATOR)].concat())
}

fn replaced(bytes: &[u8], range: Range<usize>, new: &[u8]) -> Vec<u8> {
    [&bytes[..range.start], new, &bytes[range.end..]].concat()
}

/// Drops a line, or copies one to another place.
fn line(text: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut lines: Vec<&[u8]> = text.split(|&byte| byte == b'\n').collect();
    let (from, to) = (rng.usize(..lines.len()), rng.usize(..lines.len()));
    if rng.bool() {
        lines.remove(from);
    } else {
        lines.insert(to, lines[from]);
    }
    lines.join(&b'\n')
}

fn number(text: &[u8], rng: &mut Rng) -> Option<Vec<u8>> {
    let mut pick = || {
        let from = rng.usize(..=text.len());
        let start = from + text[from..].iter().position(u8::is_ascii_digit)?;
        Some(start..start + text[start..].iter().take_while(|byte| byte.is_ascii_digit()).count())
    };
    let (target, other) = (pick()?, pick()?);
    let new = match rng.u8(..4) {
        0 => text[other].to_vec(),
        1 => rng.choice(WORDS)?.into(),
        _ => rng.choice(EDGES)?.to_string().into(),
    };
    Some(replaced(text, target, &new))
}

/// Changes, drops or repeats one field of a protobuf message, at any depth.
fn message(bytes: &[u8], rng: &mut Rng) -> Option<Vec<u8>> {
    let (mut rest, mut fields) = (bytes, Vec::new());
    let at = |rest: &[u8]| bytes.len() - rest.len();
    while !rest.is_empty() {
        let (start, key) = (at(rest), decode_varint(&mut rest).ok()?);
        let length = match key & 7 {
            0 => decode_varint(&mut rest).map(|_| 0).ok()?,
            1 => 8,
            2 => decode_varint(&mut rest).ok()? as usize,
            5 => 4,
            _ => return None,
        };
        let (body, after) = rest.split_at_checked(length)?;
        rest = after;
        fields.push((start..at(rest), key, body));
    }
    let (range, key, body) = rng.choice(fields)?;
    let mut field = Vec::new();
    encode_varint(key, &mut field);
    match (rng.u8(..16), key & 7) {
        (0, _) => field.clear(),
        (1, _) => field = bytes[range.clone()].repeat(2),
        (_, 0) => encode_varint(rng.choice(EDGES)?, &mut field),
        (_, 1) => field.extend(rng.choice([f64::NAN, f64::MAX, -1.0, 0.0])?.to_le_bytes()),
        (_, 2) => {
            let body = message(body, rng).or_else(|| number(body, rng))?;
            encode_varint(body.len() as u64, &mut field);
            field.extend(body);
        }
        _ => field.extend(u32::MAX.to_le_bytes()),
    }
    Some(replaced(bytes, range, &field))
}
