//! Places in source files, and the call stacks that instructions share.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::Serialize;

/// A line of a file, as reports name it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    pub file: String,
    /// Counts from 1.
    pub line: u32,
}

/// Interned file names and call stacks.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    /// A later step may replace these by the paths that they have on this machine.
    pub files: Vec<String>,
    stacks: Vec<Vec<Span>>,
    stack_ids: FxHashMap<Vec<Span>, StackId>,
    /// The function that each line is in, or else its scope, where the profile tells.
    names: BTreeMap<Line, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackId(pub u32);

/// Lines count from 1. Columns count UTF-8 bytes from 0, and the end is exclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    pub file: FileId,
    pub line: u32,
    pub column: u32,
    pub end_line: u32,
    pub end_column: u32,
}

/// A line of one of a kernel's own files. It is a cheaper key than a [`Place`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Line {
    pub(crate) file: FileId,
    pub(crate) line: u32,
}

/// Whether a path is in Triton's own library, which is inlined into kernels.
pub fn is_triton_library(path: &str) -> bool {
    path.contains("triton/language/") || path.contains("_inductor/runtime/")
}

impl Span {
    /// Returns the start of a line, with no extent.
    pub fn at_line(file: FileId, line: u32) -> Span {
        Span { file, line, column: 0, end_line: line, end_column: 0 }
    }

    pub(crate) fn first_line(&self) -> Line {
        Line { file: self.file, line: self.line }
    }
}

impl Sources {
    pub fn file_id(&mut self, path: &str) -> FileId {
        let index = self.files.iter().position(|file| file == path).unwrap_or_else(|| {
            self.files.push(path.to_owned());
            self.files.len() - 1
        });
        FileId(index as u32)
    }

    /// Interns the stack of one line. Compilers write line 0 for "no line", and that has no id.
    pub fn line_id(&mut self, path: &str, line: u32) -> Option<StackId> {
        let span = (line > 0).then(|| Span::at_line(self.file_id(path), line))?;
        self.stack_id(&[span])
    }

    pub fn path(&self, file: FileId) -> &str {
        &self.files[file.0 as usize]
    }

    /// Interns a stack, given innermost frame first. An empty one has no id.
    pub fn stack_id(&mut self, frames: &[Span]) -> Option<StackId> {
        if frames.is_empty() {
            return None;
        }
        if let Some(&id) = self.stack_ids.get(frames) {
            return Some(id);
        }
        let id = StackId(self.stacks.len() as u32);
        self.stacks.push(frames.to_vec());
        self.stack_ids.insert(frames.to_vec(), id);
        Some(id)
    }

    /// Returns the frames, innermost first. There is at least one.
    pub fn stack(&self, id: StackId) -> &[Span] {
        &self.stacks[id.0 as usize]
    }

    pub fn stacks(&self) -> &[Vec<Span>] {
        &self.stacks
    }

    /// Notes the function or the scope that `span` starts in. A line keeps the first name that it
    /// gets, and an empty name is none.
    pub fn name_line(&mut self, span: &Span, name: &str) {
        if !name.is_empty() {
            self.names.entry(span.first_line()).or_insert_with(|| name.replace("<locals>.", ""));
        }
    }

    /// Returns the function or the scope that `span` starts in.
    pub fn name_of(&self, span: &Span) -> Option<&str> {
        self.names.get(&span.first_line()).map(String::as_str)
    }

    /// Keeps each name with its line, where `change` moves that.
    pub(crate) fn move_names(&mut self, change: &dyn Fn(&mut Span)) {
        for (Line { file, line }, name) in std::mem::take(&mut self.names) {
            let mut span = Span::at_line(file, line);
            change(&mut span);
            self.names.insert(span.first_line(), name);
        }
    }

    pub(crate) fn place(&self, line: Line) -> Place {
        Place { file: self.path(line.file).to_owned(), line: line.line }
    }

    /// Lets `change` edit the frames of every stack. Returns the new id of each, by its old id.
    pub(crate) fn change_stacks(
        &mut self,
        mut change: impl FnMut(&Sources, &mut Vec<Span>),
    ) -> Vec<Option<StackId>> {
        let old = std::mem::take(&mut self.stacks);
        self.stack_ids.clear();
        let changed = old.into_iter().map(|mut frames| {
            change(self, &mut frames);
            self.stack_id(&frames)
        });
        changed.collect()
    }
}
