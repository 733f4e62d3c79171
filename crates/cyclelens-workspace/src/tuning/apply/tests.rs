use std::fs::{self, File};
use std::path::Path;

use cyclelens_capture::digest;
use cyclelens_model::tuning::{Candidate, Tunable, Tuning};

use super::{ApplyError, Change, apply, stored, write_all};

/// In each of the files, the tuning changes every `old` that follows `= ` to `new`.
fn tuning(paths: &[&Path], old: &str, new: &str) -> Tuning {
    let mut tuning = Tuning::default();
    for path in paths {
        let file = path.to_str().unwrap().to_owned();
        let text = stored::text(&file, &fs::read(path).unwrap()).unwrap();
        let point = |offset: usize| {
            let lines = Vec::from_iter(text.as_str()[..offset].split('\n'));
            (lines.len() as u32, lines[lines.len() - 1].len() as u32)
        };
        let assigned = format!("= {old}");
        let found = text.as_str().match_indices(&assigned);
        let places = found.map(|(at, it)| point(at + 2)..point(at + it.len())).collect();
        tuning.digests.insert(file.clone(), digest(text.as_str().as_bytes()));
        tuning.tunables.push(Tunable { file, places, ..Tunable::default() });
    }
    let candidate = |value: &str| Candidate {
        values: vec![value.to_owned(); paths.len()],
        ..Candidate::default()
    };
    tuning.candidates = vec![candidate(old), candidate(new)];
    tuning
}

fn edited(name: &str, bytes: &[u8], old: &str, new: &str) -> Result<Vec<u8>, ApplyError> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    fs::write(&path, bytes).unwrap();
    let tuning = tuning(&[&path], old, new);
    assert_eq!(apply(&tuning, &tuning.candidates[1])?, std::slice::from_ref(&path));
    Ok(fs::read(path).unwrap())
}

#[test]
fn only_the_values_bytes_change_however_a_script_is_saved() {
    let scripts: [&[&[u8]]; 6] = [
        &[b"A = ", b"\nB = ", b""],
        &[b"\xef\xbb\xbfA = ", b"\r\n\r\n# 256\rs = '\xc3\xa9 256'; B = ", b"\r\n"],
        &[b"# coding: latin-1\r\ns = '\xe9\xe9 256'; A = ", b"  # \xe9\r\n"],
        &[b"# coding: shift_jis\ns = '\x83\x5c\x82\xa0'; A = ", b"\n"],
        &[b"s = '\xff'; A = ", b"\n"],
        &[b"\x0c\n\tA = ", b"#\n\n\n"],
    ];
    for parts in scripts {
        for new in ["8", "1024"] {
            let after = edited("k.py", &parts.join(&b"256"[..]), "256", new).unwrap();
            assert_eq!(after, parts.join(new.as_bytes()));
        }
    }
    let after = edited("k.py", b"T = (1,\r\n  2)\r\n", "(1,\n  2)", "None").unwrap();
    assert_eq!(after, b"T = None\r\n");
    let refused = edited("k.py", b"# coding: latin-1\nA = 256 # \xe9", "256", "größe");
    assert!(matches!(refused, Err(ApplyError::Encoding(_))));
}

#[test]
fn a_notebook_changes_only_in_its_cells_text() {
    let notebook = r##"{"metadata": {"a": "= 256", "source": [null, 1.50]},
      "cells": [{"cell_type": "markdown", "source": ["A = 256 \" \\"]},
        {"outputs": [{"text": ["A = 256\n"]}], "cell_type": "code",
         "source": ["%time x\r\n", "s = \"\u00e9é\ud83d\ude00\/\"; A = @\r", "\nB = @"]},
        {"cell_type":"code","source":"\tC = @\n"}]}"##;
    for start in ["", "\u{feff}"] {
        let with = |value| format!("{start}{}", notebook.replace('@', value)).into_bytes();
        assert_eq!(edited("k.ipynb", &with("256"), "256", "1024").unwrap(), with("1024"));
        assert_eq!(edited("k.ipynb", &with("256"), "256", "\"a\"").unwrap(), with(r#"\"a\""#));
    }
    let cell = |source| format!(r#"{{"cells": [{{"cell_type": "code", "source": [{source}]}}]}}"#);
    let after = edited("k.ipynb", cell(r#""T = (1,\n", " 2)\n""#).as_bytes(), "(1,\n 2)", "None");
    assert_eq!(after.unwrap(), cell(r#""T = None\n""#).as_bytes());
}

#[test]
fn no_file_is_written_if_any_has_changed() {
    let folder = tempfile::tempdir().unwrap();
    let [first, second] = ["a.py", "b.py"].map(|name| folder.path().join(name));
    for (text, is_edited) in [("B = 256\n", true), ("pass\n", false)] {
        fs::write(&first, "A = 256\n").unwrap();
        fs::write(&second, text).unwrap();
        let mut tuning = tuning(&[&first, &second], "256", "512");
        tuning.tunables.truncate(if is_edited { 2 } else { 1 });
        fs::write(&second, format!("\n{text}")).unwrap();
        let error = apply(&tuning, &tuning.candidates[1]).unwrap_err();
        assert!(matches!(error, ApplyError::Changed(path) if path == second));
        assert_eq!(fs::read_to_string(&first).unwrap(), "A = 256\n");
    }
}

#[test]
fn a_write_that_fails_leaves_every_file_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["a.py", "b.py"].map(|name| folder.path().join(name));
    let mut changes = Vec::from_iter(paths.iter().map(|path| {
        fs::write(path, "A = 256").unwrap();
        Change::prepare(path, b"A = 256".to_vec(), b"A = 1024".to_vec()).unwrap()
    }));
    // A file that is open only for reading refuses the write.
    changes[1].file = File::open(&paths[1]).unwrap();
    assert!(matches!(write_all(changes), Err(ApplyError::Io { path, .. }) if path == paths[1]));
    assert_eq!(paths.map(|path| fs::read_to_string(path).unwrap()), ["A = 256"; 2]);
}

#[cfg(unix)]
#[test]
fn links_and_permissions_stay() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = tempfile::tempdir().unwrap();
    let [file, hard, soft] = ["k.py", "hard.py", "soft.py"].map(|name| folder.path().join(name));
    fs::write(&file, "A = 256").unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o751)).unwrap();
    fs::hard_link(&file, &hard).unwrap();
    symlink(&file, &soft).unwrap();
    let tuning = tuning(&[&soft], "256", "512");
    apply(&tuning, &tuning.candidates[1]).unwrap();
    assert!(soft.is_symlink());
    assert_eq!(fs::read_to_string(hard).unwrap(), "A = 512");
    assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o777, 0o751);
}
