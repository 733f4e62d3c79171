//! The few helpers for text that crates on both sides of the model need.
//!
//! Internal to cyclelens: this API is no promise. The crate does no I/O.

pub mod frames;
pub mod notebook;
mod python;
pub mod scopes;

use std::borrow::Cow;
use std::io::Read;

pub use python::{decode_python, installed_name, is_installed};

/// Turns the bytes of any text file into text.
///
/// They are UTF-8 unless a byte order mark says UTF-16, and the mark is dropped. Bytes that are not
/// valid become U+FFFD.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// Does what [`decode`] does, for a file that is too large to read whole.
pub fn decode_stream(bytes: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytes::new(bytes)
}

/// Writes every digit, in groups of three: `51,234`.
pub fn exact(value: u64) -> String {
    let digits = value.to_string();
    let mut text = String::new();
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// Writes `count` with its noun: `1 launch`, `1,024 launches`.
pub fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", exact(count), if count == 1 { one } else { many })
}

/// Returns the last component of a path, whichever separator the path uses.
pub fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

/// Writes a path of this machine with `/`. On Linux and macOS, a backslash is part of a name.
pub fn with_slashes(path: &str) -> String {
    path.replace(std::path::MAIN_SEPARATOR, "/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_chooses_the_encoding_and_is_dropped() {
        for bytes in
            [&b"\xc3\xa4"[..], b"\xef\xbb\xbf\xc3\xa4", b"\xff\xfe\xe4\0", b"\xfe\xff\0\xe4"]
        {
            assert_eq!(decode(bytes), "ä");
            assert_eq!(std::io::read_to_string(decode_stream(bytes)).unwrap(), "ä");
        }
    }

    #[test]
    fn digits_are_grouped_in_threes() {
        assert_eq!([0, 999, 1_234_567].map(exact), ["0", "999", "1,234,567"]);
    }
}
