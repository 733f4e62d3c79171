//! What Python's own conventions say of a file: its encoding, and whether it is installed.

use std::borrow::Cow;

use encoding_rs::Encoding;

use crate::decode;

/// The folders that installers put packages in.
const PACKAGE_FOLDERS: [&str; 2] = ["site-packages", "dist-packages"];

/// For a file of an installed package, returns its path from `site-packages` on.
pub fn installed_name(path: &str) -> Option<&str> {
    let mut folder = path;
    while let Some(end) = folder.rfind(['/', '\\']) {
        folder = &path[..end];
        if PACKAGE_FOLDERS.contains(&crate::file_name(folder)) {
            return Some(&path[end + 1..]);
        }
    }
    None
}

/// Whether the path is that of a file in an installed package.
pub fn is_installed(path: &str) -> bool {
    installed_name(path).is_some()
}

/// Turns the bytes of a Python file into text, by the encoding that a comment at its top declares.
///
/// Valid UTF-8 is taken as that whatever is declared, as editors take it. So a copy of the text that
/// this returns can be decoded again.
pub fn decode_python(bytes: &[u8]) -> Cow<'_, str> {
    let Some(name) = declared_encoding(bytes).filter(|_| str::from_utf8(bytes).is_err()) else {
        return decode(bytes);
    };
    // Python and the web have other names for some encodings, and the web's Latin-1 is Windows'.
    let label = match name.as_str() {
        "latin" | "latin-1" | "latin1" | "l1" | "iso-8859-1" | "iso8859-1" | "iso-latin-1" => {
            return encoding_rs::mem::decode_latin1(bytes);
        }
        "cp932" => "shift_jis",
        "cp936" => "gbk",
        "cp949" => "euc-kr",
        "cp950" => "big5",
        "latin9" | "latin-9" => "iso-8859-15",
        "mac-roman" => "macintosh",
        name => name,
    };
    let mut labels = [label.to_owned(), label.replace('-', "")].into_iter();
    match labels.find_map(|label| Encoding::for_label_no_replacement(label.as_bytes())) {
        Some(encoding) => encoding.decode(bytes).0,
        None => decode(bytes),
    }
}

/// Finds `coding: NAME` or `coding=NAME` in a comment on one of the first two lines.
fn declared_encoding(bytes: &[u8]) -> Option<String> {
    let lines = bytes.split(|&byte| byte == b'\n').take(2).map(<[u8]>::trim_ascii);
    lines.take_while(|line| line.is_empty() || line.starts_with(b"#")).find_map(|line| {
        let line = String::from_utf8_lossy(line);
        let rest = line.split("coding").skip(1).find_map(|rest| rest.strip_prefix([':', '=']))?;
        let is_in_name = |c: &char| c.is_ascii_alphanumeric() || "-_.".contains(*c);
        let name = String::from_iter(rest.trim_start().chars().take_while(is_in_name));
        Some(name.to_lowercase().replace('_', "-"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_installers_own_folder_holds_packages() {
        for (path, name) in [
            ("/env/lib/site-packages/jax/core.py", Some("jax/core.py")),
            (r"C:\env\Lib\site-packages\six.py", Some("six.py")),
            ("dist-packages/a/site-packages/b.py", Some("b.py")),
            ("/home/a/ml-packages/ops/k.py", None),
            ("/home/a/my-site-packages/k.py", None),
        ] {
            assert_eq!(installed_name(path), name, "{path}");
        }
    }

    #[test]
    fn a_comment_at_the_top_declares_the_encoding() {
        for (head, bytes, text) in [
            ("# coding: latin-1\n", &b"\xe9\x80"[..], "é\u{80}"),
            ("#!/bin/python\n# -*- coding: cp1252 -*-\r\n", b"\xe9\x80", "é€"),
            ("\n# vim: fileencoding=Shift_JIS\n", b"\x82\xa0", "あ"),
            ("# coding: latin-1\n", "é".as_bytes(), "é"),
            ("x = 1\n# coding: latin-1\n", b"\xe9", "\u{fffd}"),
            ("# coding: unheard-of\n", b"\xe9", "\u{fffd}"),
        ] {
            assert_eq!(decode_python(&[head.as_bytes(), bytes].concat()), [head, text].concat());
        }
    }
}
