//! Takes this machine's folders out of a report, so that it can be committed.
//!
//! | a file | is named |
//! |---|---|
//! | of an installed package | `site-packages/jax/api.py` |
//! | in the project | `ops/k.py` |
//! | elsewhere in its repository | `../shared/k.py` |
//! | anywhere else | `<outside>/k.py`, with as many folders as tell it from its namesakes |

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cyclelens_capture::repository_of;
use cyclelens_model::{KernelReport, OUTSIDE, Place, Report, Timeline, add_breakdown};
use cyclelens_text::{installed_name, with_slashes};
use serde_json::Value;

/// In a message, a path ends at one of these, or at a space.
const DELIMITERS: &str = "\"'`()[]{},;=";

pub(super) fn json(mut report: Report, root: &Path) -> serde_json::Result<Value> {
    // They are about one run, and quote whatever its program raised.
    report.warnings.clear();
    let on_host = report.timeline.iter().flat_map(Timeline::places);
    let places = report.all().flat_map(KernelReport::places).chain(on_host);
    let files = places.map(|place| place.file.clone());
    let namer = Namer { root, files: files.filter(|it| Path::new(it).is_absolute()).collect() };
    for kernel in report.all_mut() {
        kernel.rename_files(|file| namer.name(file));
        if let Some((file, function)) = kernel.identity.id.split_once("::")
            && let Some(name) = namer.name(file)
        {
            kernel.identity.id = format!("{name}::{function}");
        }
    }
    if let Some(timeline) = &mut report.timeline {
        let rename =
            |place: &mut Place| place.file = namer.name(&place.file).unwrap_or(place.file.clone());
        timeline.locate(|_| {}, rename);
    }
    add_breakdown(&mut report);
    let mut json = serde_json::to_value(cyclelens_json::Report::of(&report))?;
    namer.rename_within(&mut json);
    Ok(json)
}

struct Namer<'a> {
    root: &'a Path,
    /// The absolute paths of the report's files.
    files: BTreeSet<String>,
}

impl Namer<'_> {
    /// Returns nothing for a path that is relative already.
    fn name(&self, file: &str) -> Option<String> {
        let path = Some(Path::new(file)).filter(|path| path.is_absolute())?;
        let top = repository_of(self.root).unwrap_or(self.root);
        let mut near = self.root.ancestors().take_while(|it| it.starts_with(top)).enumerate();
        let name = if let Some(rest) = installed_name(file) {
            Path::new("site-packages").join(rest)
        } else if let Some((ups, rest)) =
            near.find_map(|(ups, folder)| Some((ups, path.strip_prefix(folder).ok()?)))
        {
            PathBuf::from_iter(std::iter::repeat_n("..", ups)).join(rest)
        } else {
            let is_outside = |other: &&Path| *other != path && !other.starts_with(top);
            let others = Vec::from_iter(self.files.iter().map(Path::new).filter(is_outside));
            let mut endings = path.ancestors().skip(1).filter_map(|it| path.strip_prefix(it).ok());
            let ending = endings.find(|it| !others.iter().any(|other| other.ends_with(it)));
            Path::new(OUTSIDE).join(ending.or(path.file_name().map(Path::new))?)
        };
        let name = with_slashes(&name.to_string_lossy());
        Some(if name.is_empty() { ".".to_owned() } else { name })
    }

    /// Renames the paths in messages, labels and parameters. The text of the user's lines stays.
    fn rename_within(&self, json: &mut Value) {
        match json {
            Value::String(text) => *text = self.rename_in(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.rename_within(item)),
            Value::Object(fields) => {
                let is_line = fields.contains_key("file");
                let others = fields.iter_mut().filter(|(key, _)| !is_line || *key != "source");
                others.for_each(|(_, value)| self.rename_within(value));
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }

    fn rename_in(&self, text: &str) -> String {
        let is_delimiter = |c: char| c.is_whitespace() || DELIMITERS.contains(c);
        let (mut rest, mut renamed) = (text, String::new());
        while !rest.is_empty() {
            // A path that is known may have spaces in it.
            let known = self.files.iter().map(String::as_str).chain(self.root.to_str());
            let start = known.filter(|it| rest.starts_with(it)).map(str::len).max().unwrap_or(0);
            let end = rest[start..].find(is_delimiter).map_or(rest.len(), |length| start + length);
            let (word, after) = rest.split_at(end);
            // An op's scope, as in `jit(f)/while/body`, goes on after a bracket.
            let is_path =
                !renamed.ends_with([')', ']']) && Path::new(word).components().count() > 2;
            renamed += self.name(word).filter(|_| is_path).as_deref().unwrap_or(word);
            let mut after = after.chars();
            renamed.extend(after.next());
            rest = after.as_str();
        }
        renamed
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn paths_in_messages_are_renamed_and_scopes_are_not() {
        let files = ["/opt/a/ops/k.py", "/opt/b/ops/k.py"].map(str::to_owned).into();
        let namer = Namer { root: Path::new("/no such/project"), files };
        for (text, expected) in [
            ("at /no such/project/ops/k.py:3.", "at ops/k.py:3."),
            (
                "`/opt/a/ops/k.py` calls /opt/c/util.py",
                "`<outside>/a/ops/k.py` calls <outside>/util.py",
            ),
            ("table='/home/me/table.npy' n=2", "table='<outside>/table.npy' n=2"),
            ("/usr/lib/python3/dist-packages/jax/api.py", "site-packages/jax/api.py"),
            ("jit(f)/while/body, 3 GB/s, 1 / 2", "jit(f)/while/body, 3 GB/s, 1 / 2"),
        ] {
            assert_eq!(namer.rename_in(text), expected);
        }
    }
}
