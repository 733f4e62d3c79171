//! A Jupyter notebook as one Python text, so that all else can treat it as a file.
//!
//! The code cells follow each other, and a comment such as `# %% [cell 3]` stands before each. The
//! notebook's very first cell needs none, so in a notebook of one cell the lines keep their numbers.

use serde::{Deserialize, Serialize};

const MARK: [&str; 2] = ["# %% [cell ", "]"];

#[derive(Debug, Default, Serialize)]
pub struct Notebook {
    pub text: String,
    pub cells: Vec<Cell>,
}

/// A code cell. Its text has its line ends as `\n`.
#[derive(Clone, Debug, Serialize)]
pub struct Cell {
    /// The line of the notebook's text on which it starts, from 1.
    pub first_line: u32,
    pub text: String,
}

#[derive(Debug, thiserror::Error)]
pub enum NotANotebook {
    #[error("it is not a notebook of format 4 ({0}). Open it in Jupyter, and save it again")]
    Damaged(#[from] serde_json::Error),
    #[error("its language is {0}, and only Python notebooks can be run")]
    Language(String),
}

#[derive(Deserialize)]
struct Stored {
    cells: Vec<StoredCell>,
    #[serde(default)]
    metadata: serde_json::Value,
}

#[derive(Deserialize)]
struct StoredCell {
    cell_type: String,
    source: Source,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Source {
    Whole(String),
    Lines(Vec<String>),
}

pub fn is_notebook(path: &str) -> bool {
    path.ends_with(".ipynb")
}

/// Returns the number of the cell that a line of a notebook's text is in, and the line within that.
pub fn position(text: &str, line: u32) -> (usize, u32) {
    let marks =
        (1..=line).zip(text.lines()).filter_map(|(at, text)| Some((marked(text)?, line - at)));
    marks.last().unwrap_or((1, line))
}

/// Returns the number of the cell that a line announces, if it is a mark.
fn marked(line: &str) -> Option<usize> {
    line.strip_prefix(MARK[0])?.strip_suffix(MARK[1])?.parse().ok()
}

impl Notebook {
    /// Reads the content of an `.ipynb` file.
    pub fn read(json: &str) -> Result<Notebook, NotANotebook> {
        let stored: Stored = serde_json::from_str(json)?;
        let language = stored.metadata.pointer("/kernelspec/language").and_then(|it| it.as_str());
        if let Some(other) = language.filter(|name| !name.to_lowercase().starts_with("python")) {
            return Err(NotANotebook::Language(other.to_owned()));
        }
        Ok(Notebook::of(stored.cells.into_iter().map(|cell| match cell.source {
            _ if cell.cell_type != "code" => None,
            Source::Whole(text) => Some(text),
            Source::Lines(lines) => Some(lines.concat()),
        })))
    }

    /// Finds the cells of a text that was joined, and may have been edited since.
    pub fn split(text: &str) -> Notebook {
        let lines = Vec::from_iter((1..).zip(text.lines()));
        let cells = lines.split(|(_, line)| marked(line).is_some()).filter_map(|lines| {
            let text = Vec::from_iter(lines.iter().map(|(_, line)| *line)).join("\n");
            Some(Cell { first_line: lines.first()?.0, text })
        });
        Notebook { text: text.to_owned(), cells: cells.collect() }
    }

    /// Joins all of a notebook's cells. One that holds no code is given as `None`.
    pub fn of(cells: impl Iterator<Item = Option<String>>) -> Notebook {
        let (mut notebook, mut first_line) = (Notebook::default(), 1);
        for (number, text) in (1..).zip(cells).filter_map(|(number, text)| Some((number, text?))) {
            if number > 1 {
                notebook.text += &format!("{}{number}{}\n", MARK[0], MARK[1]);
                first_line += 1;
            }
            let cell = Cell { first_line, text: text.replace("\r\n", "\n").replace('\r', "\n") };
            first_line = cell.lines().end;
            notebook.text += &cell.text;
            notebook.text.push('\n');
            notebook.cells.push(cell);
        }
        notebook
    }
}

impl Cell {
    /// Returns the lines of the notebook's text that it takes.
    pub fn lines(&self) -> std::ops::Range<u32> {
        self.first_line..self.first_line + self.text.split('\n').count() as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_of_the_text_leads_back_to_its_cell() {
        let json = r#"{"cells": [
            {"cell_type": "code", "source": ["a\r\n", "b\n"], "outputs": [{"text": "no"}]},
            {"cell_type": "markdown", "source": "no"},
            {"cell_type": "code", "source": ""},
            {"cell_type": "code", "source": "c\nd"}
        ]}"#;
        let Notebook { text, cells } = Notebook::read(json).unwrap();
        assert_eq!(text, "a\nb\n\n# %% [cell 3]\n\n# %% [cell 4]\nc\nd\n");
        let parts = |cells: &[Cell]| {
            Vec::from_iter(cells.iter().map(|it| (it.first_line, it.text.clone())))
        };
        assert_eq!(parts(&Notebook::split(&text).cells), parts(&cells));
        assert_eq!(Vec::from_iter(cells.iter().map(Cell::lines)), [1..4, 5..6, 7..9]);
        assert_eq!(
            [2, 5, 7, 8].map(|line| position(&text, line)),
            [(1, 2), (3, 1), (4, 1), (4, 2)]
        );
    }

    #[test]
    fn other_files_are_refused_with_the_reason() {
        let reason = |json| Notebook::read(json).unwrap_err().to_string();
        assert!(reason(r#"{"worksheets": []}"#).contains("missing field `cells`"));
        let julia = r#"{"cells": [], "metadata": {"kernelspec": {"language": "julia"}}}"#;
        assert!(reason(julia).contains("its language is julia"));
    }
}
