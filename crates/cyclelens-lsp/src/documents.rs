//! The text that the user has now: open documents, and files on disk.

use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::SystemTime;

use cyclelens_source::{LineMap, Text};
use cyclelens_workspace::read_source;
use dashmap::DashMap;
use ropey::Rope;
use tower_lsp_server::ls_types::{Position, TextDocumentContentChangeEvent, Uri};

use crate::convert::{self, Encoding};
use crate::state::lock;

#[derive(Default)]
pub(crate) struct Documents {
    open: DashMap<Uri, Document>,
    on_disk: DashMap<String, (Stamp, Arc<Version>)>,
}

/// A file's modification time and length.
type Stamp = (Option<SystemTime>, u64);

struct Document {
    /// With symbolic links resolved, as profiles name it.
    path: String,
    rope: Rope,
    /// Made on first use, so a burst of edits costs only the rope's updates.
    version: OnceLock<Arc<Version>>,
}

/// One state of a file, with the line maps that lead to it.
pub(crate) struct Version {
    pub(crate) text: Text,
    maps: Mutex<Vec<(Weak<Text>, Arc<LineMap>)>>,
}

impl Documents {
    pub(crate) fn open(&self, uri: Uri, text: &str) {
        if let Some(path) = convert::path(&uri) {
            self.open.insert(
                uri,
                Document { path, rope: Rope::from_str(text), version: OnceLock::new() },
            );
        }
    }

    pub(crate) fn change(
        &self,
        uri: &Uri,
        changes: &[TextDocumentContentChangeEvent],
        encoding: Encoding,
    ) {
        let Some(mut document) = self.open.get_mut(uri) else { return };
        document.version = OnceLock::new();
        for change in changes {
            apply(&mut document.rope, change, encoding);
        }
    }

    pub(crate) fn close(&self, uri: &Uri) {
        self.open.remove(uri);
    }

    /// The open documents, with their paths.
    pub(crate) fn list(&self) -> Vec<(Uri, String)> {
        self.open.iter().map(|entry| (entry.key().clone(), entry.path.clone())).collect()
    }

    /// The name under which the editor has `path` open, or else its own.
    pub(crate) fn uri(&self, path: &str) -> Option<Uri> {
        let open =
            self.open.iter().find(|entry| entry.path == path).map(|entry| entry.key().clone());
        open.or_else(|| Uri::from_file_path(path))
    }

    pub(crate) fn path(&self, uri: &Uri) -> Option<String> {
        self.open.get(uri).map(|document| document.path.clone()).or_else(|| convert::path(uri))
    }

    /// The editor's text if the file is open, and otherwise the disk's.
    pub(crate) fn current(&self, path: &str) -> Option<Arc<Version>> {
        let open = self.open.iter().find(|entry| entry.path == path).map(|document| {
            document
                .version
                .get_or_init(|| Version::new(Text::new(&document.rope.to_string())))
                .clone()
        });
        open.or_else(|| self.saved(path))
    }

    pub(crate) fn saved(&self, path: &str) -> Option<Arc<Version>> {
        let stamp = std::fs::metadata(path).map(|data| (data.modified().ok(), data.len())).ok()?;
        if let Some(known) = self.on_disk.get(path).filter(|known| known.0 == stamp) {
            return Some(known.1.clone());
        }
        let version = Version::new(read_source(Path::new(path))?);
        self.on_disk.insert(path.to_owned(), (stamp, version.clone()));
        Some(version)
    }
}

impl Version {
    fn new(text: Text) -> Arc<Version> {
        Arc::new(Version { text, maps: Mutex::default() })
    }

    pub(crate) fn map_from(&self, old: &Arc<Text>) -> Arc<LineMap> {
        let mut maps = lock(&self.maps);
        maps.retain(|(text, _)| text.strong_count() > 0);
        if let Some((_, map)) = maps.iter().find(|(text, _)| text.as_ptr() == Arc::as_ptr(old)) {
            return map.clone();
        }
        let map = Arc::new(LineMap::new(old, &self.text));
        maps.push((Arc::downgrade(old), map.clone()));
        map
    }
}

fn apply(rope: &mut Rope, change: &TextDocumentContentChangeEvent, encoding: Encoding) {
    let Some(range) = change.range else {
        *rope = Rope::from_str(&change.text);
        return;
    };
    let [start, end] =
        [range.start, range.end].map(|position| char_index(rope, position, encoding));
    rope.remove(start.min(end)..start.max(end));
    rope.insert(start.min(end), &change.text);
}

/// A position past the end of its line, or of the text, stands for that end.
fn char_index(rope: &Rope, position: Position, encoding: Encoding) -> usize {
    let Some(line) = rope.get_line(position.line as usize) else { return rope.len_chars() };
    let mut units = 0;
    let is_before = |character: &char| {
        units += encoding.width(*character);
        units <= position.character && !matches!(character, '\r' | '\n')
    };
    rope.line_to_char(position.line as usize) + line.chars().take_while(is_before).count()
}

#[cfg(test)]
mod tests {
    use tower_lsp_server::ls_types::Range;

    use super::*;

    fn edited(encoding: Encoding, from: (u32, u32), to: (u32, u32)) -> String {
        let mut rope = Rope::from_str("a🙂b\u{c}c\r\nd");
        let range = Range::new(Position::new(from.0, from.1), Position::new(to.0, to.1));
        apply(
            &mut rope,
            &TextDocumentContentChangeEvent {
                range: Some(range),
                range_length: None,
                text: "_".into(),
            },
            encoding,
        );
        rope.to_string()
    }

    #[test]
    fn columns_follow_the_encoding_and_stop_at_the_end() {
        assert_eq!(edited(Encoding::Utf16, (0, 3), (0, 4)), "a🙂_\u{c}c\r\nd");
        assert_eq!(edited(Encoding::Utf8, (0, 5), (0, 6)), "a🙂_\u{c}c\r\nd");
        assert_eq!(edited(Encoding::Utf16, (0, 99), (7, 0)), "a🙂b\u{c}c_");
    }
}
