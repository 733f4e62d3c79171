//! The documents that the editor has open, with their unsaved edits.

mod misread;
mod notebooks;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use cyclelens_workspace::canonical;
use ropey::Rope;
use tower_lsp_server::ls_types::{
    NotebookCell, NotebookCellKind, NotebookDocument, NotebookDocumentCellChange,
    NotebookDocumentCellChangeStructure, Position, TextDocumentContentChangeEvent,
    TextDocumentItem, Uri,
};

use self::notebooks::Cells;
pub(crate) use self::notebooks::Part;
use crate::encoding::Encoding;
use crate::versions::Version;

/// Which document a URI stands for. Two URIs that lead to the same file have the same id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum DocumentId {
    /// A file, by its path with symbolic links resolved, which is how profiles name it.
    File(String),
    /// A document that only the editor has, such as an untitled buffer or a notebook's cell. Its
    /// text is followed, but no profile can name it. A cell gets its figures through its notebook.
    Virtual(Uri),
}

/// A clone shares all its texts with the original.
#[derive(Clone, Default)]
pub(crate) struct Documents {
    open: HashMap<Uri, Arc<Document>>,
    /// A notebook is in `open` too, with the joined text of its cells.
    notebooks: HashMap<Uri, Arc<Cells>>,
    /// The protocol has no kind for Jupyter's raw cells, so VS Code sends them as code.
    raw_cells: HashSet<Uri>,
}

#[derive(Clone)]
struct Document {
    id: DocumentId,
    rope: Rope,
    /// When the editor last sent text for it.
    edited: SystemTime,
    /// This is made on first use, so a burst of edits costs only the rope's updates.
    version: OnceLock<Arc<Version>>,
}

/// An open document that is a file.
pub(crate) struct OpenFile<'a> {
    pub(crate) uri: &'a Uri,
    pub(crate) path: &'a str,
}

impl DocumentId {
    /// Looks at the disk, to resolve symbolic links.
    pub(crate) fn of(uri: &Uri) -> DocumentId {
        match uri.to_file_path() {
            Some(path) if uri.scheme().as_str().eq_ignore_ascii_case("file") => {
                DocumentId::File(canonical(&path).to_string_lossy().into_owned())
            }
            _ => DocumentId::Virtual(uri.clone()),
        }
    }

    /// The name that profiles have for this document, if they can have one.
    pub(crate) fn path(&self) -> Option<&str> {
        match self {
            DocumentId::File(path) => Some(path),
            DocumentId::Virtual(_) => None,
        }
    }
}

impl Documents {
    pub(crate) fn open(&mut self, uri: Uri, id: DocumentId, text: &str) {
        let (rope, edited) = (Rope::from_str(text), SystemTime::now());
        let document = Document { id, rope, edited, version: OnceLock::new() };
        self.open.insert(uri, Arc::new(document));
    }

    pub(crate) fn change(
        &mut self,
        uri: &Uri,
        changes: &[TextDocumentContentChangeEvent],
        encoding: Encoding,
    ) {
        let Some(document) = self.open.get_mut(uri).map(Arc::make_mut) else { return };
        document.version = OnceLock::new();
        document.edited = SystemTime::now();
        for change in changes {
            apply(&mut document.rope, change, encoding);
        }
    }

    pub(crate) fn close(&mut self, uri: &Uri) {
        self.open.remove(uri);
        for cell in self.notebooks.remove(uri).iter().flat_map(|cells| &cells.all) {
            self.open.remove(&cell.document);
        }
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = OpenFile<'_>> {
        self.open
            .iter()
            .filter_map(|(uri, document)| Some(OpenFile { uri, path: document.id.path()? }))
    }

    /// An open document keeps the id that it had when it was opened.
    pub(crate) fn id(&self, uri: &Uri) -> DocumentId {
        self.open.get(uri).map_or_else(|| DocumentId::of(uri), |document| document.id.clone())
    }

    /// The URI under which the editor has `path` open, or else the path's own URI.
    pub(crate) fn uri(&self, path: &str) -> Option<Uri> {
        let open = self.files().find(|file| file.path == path);
        open.map(|file| file.uri.clone()).or_else(|| Uri::from_file_path(path))
    }

    pub(crate) fn open_notebook(
        &mut self,
        notebook: NotebookDocument,
        texts: Vec<TextDocumentItem>,
        id: DocumentId,
    ) {
        self.open_cells(texts);
        self.join(notebook.uri, id, notebook.cells);
    }

    pub(crate) fn change_notebook(
        &mut self,
        uri: &Uri,
        change: NotebookDocumentCellChange,
        encoding: Encoding,
    ) {
        let Some(mut cells) = self.notebooks.get(uri).map(|cells| cells.all.clone()) else {
            return;
        };
        if let Some(NotebookDocumentCellChangeStructure { array, did_open, did_close }) =
            change.structure
        {
            did_close.iter().flatten().for_each(|closed| self.close(&closed.uri));
            self.open_cells(did_open.unwrap_or_default());
            let ends = [array.start, array.start.saturating_add(array.delete_count)];
            let [start, end] = ends.map(|index| cells.len().min(index as usize));
            cells.splice(start..end, array.cells.unwrap_or_default());
        }
        for changed in change.data.into_iter().flatten() {
            let same = cells.iter_mut().filter(|cell| cell.document == changed.document);
            same.for_each(|cell| cell.kind = changed.kind.clone());
        }
        for edit in change.text_content.into_iter().flatten() {
            self.change(&edit.document.uri, &edit.changes, encoding);
        }
        self.join(uri.clone(), self.id(uri), cells);
    }

    /// Returns the part of a file that a document is. That is all of it, unless it is a cell.
    pub(crate) fn part(&self, uri: &Uri) -> Part {
        let mut cells = self.notebooks.values().flat_map(|cells| &cells.parts);
        cells.find(|part| part.uri == *uri).cloned().unwrap_or_else(|| Part::whole(uri))
    }

    /// Lists the documents in which the editor shows a file.
    pub(crate) fn parts_of(&self, file: &Uri) -> Vec<Part> {
        self.notebooks
            .get(file)
            .map_or_else(|| vec![Part::whole(file)], |cells| cells.parts.clone())
    }

    fn open_cells(&mut self, texts: Vec<TextDocumentItem>) {
        for TextDocumentItem { uri, text, language_id, .. } in texts {
            self.raw_cells.remove(&uri);
            self.raw_cells.extend((language_id == "raw").then(|| uri.clone()));
            self.open(uri.clone(), DocumentId::Virtual(uri), &text);
        }
    }

    fn join(&mut self, uri: Uri, id: DocumentId, all: Vec<NotebookCell>) {
        let text_of =
            |cell: &Uri| self.open.get(cell).map(|it| it.rope.to_string()).unwrap_or_default();
        let is_code = |cell: &NotebookCell| {
            cell.kind == NotebookCellKind::CODE && !self.raw_cells.contains(&cell.document)
        };
        let (cells, text) = Cells::join(&uri, all, is_code, text_of);
        self.open(uri.clone(), id, &text);
        self.notebooks.insert(uri, Arc::new(cells));
    }

    /// When the editor last sent text for the file, if that is open.
    pub(crate) fn last_edit(&self, path: &str) -> Option<SystemTime> {
        let document = self.open.values().find(|document| document.id.path() == Some(path))?;
        Some(document.edited)
    }

    /// The editor's text of a document, if it is open.
    pub(crate) fn version(&self, id: &DocumentId) -> Option<Arc<Version>> {
        let document = self.open.values().find(|document| document.id == *id)?;
        let make = || Version::new(misread::repaired(&document.rope.to_string(), id.path()));
        Some(document.version.get_or_init(make).clone())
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
mod tests;
