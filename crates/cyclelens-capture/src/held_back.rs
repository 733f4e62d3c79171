//! Tells the user which of the program's writes an estimate has not kept.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// Follows the error of a program that was refused a write.
pub(crate) const WHY_REFUSED: &str = " If that was a write: an estimate's results are stand-ins, \
    so it refuses the writes that it cannot hold back. `--allow-write FOLDER` lets the program \
    change a folder.";

const MOST_NAMED: usize = 5;

pub(crate) fn warning(files: &BTreeSet<String>) -> Option<String> {
    let mut names: Vec<String> = by_folder(files).iter().map(|name| format!("`{name}`")).collect();
    if names.len() > MOST_NAMED {
        let more = names.split_off(MOST_NAMED - 1).len();
        names.push(format!("{more} more"));
    }
    let listed = match names.split_last()? {
        (last, []) => last.clone(),
        (last, others) => format!("{} and {last}", others.join(", ")),
    };
    Some(format!(
        "An estimate's results are stand-ins, so what the program wrote or removed was held back: \
         {listed}. `--allow-write FOLDER` lets it change a folder."
    ))
}

/// Whether an exception's message is that of a write which the system has refused.
pub(crate) fn is_refusal(message: &str) -> bool {
    ["Permission denied", "Read-only file system"].iter().any(|sign| message.contains(sign))
}

/// Names a folder in place of its files, from the deepest, until few enough names are left.
fn by_folder(files: &BTreeSet<String>) -> BTreeSet<String> {
    let depth = |name: &String| Path::new(name).components().count();
    let mut names = files.clone();
    for kept in (1..files.iter().map(depth).max().unwrap_or(0)).rev() {
        if names.len() <= MOST_NAMED {
            break;
        }
        let mut groups = BTreeMap::<&Path, Vec<&String>>::new();
        for name in &names {
            let above = Path::new(name).ancestors().nth(depth(name).saturating_sub(kept));
            groups.entry(above.unwrap_or(Path::new(name))).or_default().push(name);
        }
        let name = |(folder, inside): (&Path, Vec<&String>)| match inside[..] {
            [_, _, ..] if folder.parent().is_some() => vec![format!("{}/", folder.display())],
            _ => inside.into_iter().cloned().collect(),
        };
        names = groups.into_iter().flat_map(name).collect();
    }
    names
}

#[cfg(test)]
mod tests {
    fn listed(files: &[&str]) -> Option<String> {
        let warning = super::warning(&files.iter().map(|it| it.to_string()).collect())?;
        Some(warning.split_once(": ")?.1.split_once(". `--")?.0.to_owned())
    }

    #[test]
    fn a_few_files_are_named_and_many_by_their_folder() {
        assert_eq!(listed(&[]), None);
        assert_eq!(listed(&["out/a", "out/b"]).unwrap(), "`out/a` and `out/b`");
        let many = ["out/1/a", "out/1/b", "out/2/a", "out/2/b", "out/c", "/data/x/y", "z"];
        assert_eq!(listed(&many).unwrap(), "`/data/x/y`, `out/1/`, `out/2/`, `out/c` and `z`");
        let flat = ["a", "b", "c", "d", "/e", "/f"];
        assert_eq!(listed(&flat).unwrap(), "`/e`, `/f`, `a`, `b` and 2 more");
    }
}
