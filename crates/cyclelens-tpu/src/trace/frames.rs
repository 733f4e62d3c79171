//! The Python stack behind an op: from its stats, or from the frames of its HLO module.

use rustc_hash::FxHashMap;

use crate::proto::hlo;

/// No real stack is deeper, and a damaged index may go round in circles.
const DEEPEST: usize = 256;

/// Lines count from 1. Columns count UTF-8 bytes from 0, and are all 0 where unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Frame {
    pub(super) file: String,
    /// Empty where the trace embeds no program.
    pub(super) function: String,
    pub(super) line: u32,
    pub(super) column: u32,
    pub(super) end_line: u32,
    pub(super) end_column: u32,
}

/// Innermost first, from rows of `path:line:column` in `source_stack`, and `path:line` in `source`.
pub(super) fn of_stats(source_stack: Option<&str>, source: Option<&str>) -> Vec<Frame> {
    fn split(text: &str) -> Option<(&str, u32)> {
        let (rest, number) = text.trim_end().rsplit_once(':')?;
        Some((rest, number.parse::<i64>().ok()?.try_into().unwrap_or(0)))
    }
    let frame = |row: &str| {
        let (rest, last) = split(row)?;
        let (file, line) = split(rest).unwrap_or((rest, last));
        (line > 0 && is_source(file)).then(|| Frame {
            file: file.to_owned(),
            line,
            end_line: line,
            ..Frame::default()
        })
    };
    let mut stack: Vec<Frame> =
        source_stack.into_iter().flat_map(str::lines).filter_map(frame).take(DEEPEST).collect();
    let Some(innermost) = source.and_then(frame) else { return stack };
    // Older traces list the outermost frame first.
    if stack.first() != Some(&innermost) && stack.last() == Some(&innermost) {
        stack.reverse();
    }
    if stack.is_empty() { vec![innermost] } else { stack }
}

/// Python starts a program from modules that are frozen into it, and a worker from a string.
fn is_source(file: &str) -> bool {
    !file.starts_with("<frozen ") && file != "<string>"
}

/// Returns the instruction's scope, and its stack. `roots` are those of the module's computations.
pub(super) fn of_instruction(
    module: &hlo::Module,
    roots: &FxHashMap<i64, &hlo::Instruction>,
    instruction: &hlo::Instruction,
) -> (String, Vec<Frame>) {
    let own = |instruction: &hlo::Instruction| {
        let scope = instruction.origin.as_ref().map(|origin| origin.scope.clone());
        (scope.unwrap_or_default(), own_stack(module, instruction))
    };
    let found = own(instruction);
    // A fusion that has lost its own origin is named after its root.
    let root = instruction.called_computations.first().and_then(|id| roots.get(id));
    match root {
        Some(root) if found.1.is_empty() && instruction.opcode == "fusion" => own(root),
        _ => found,
    }
}

/// Returns the scope in an op's `tf_op`, which is `scope:type`.
pub(super) fn scope_of(tf_op: &str) -> String {
    tf_op.rsplit_once(':').map_or(tf_op, |(scope, _)| scope).to_owned()
}

fn own_stack(module: &hlo::Module, instruction: &hlo::Instruction) -> Vec<Frame> {
    fn at<T>(list: &[T], id: i32) -> Option<&T> {
        list.get(usize::try_from(id).ok()?.checked_sub(1)?)
    }
    let number = |value: i32| u32::try_from(value).unwrap_or(0);
    let Some(origin) = &instruction.origin else { return Vec::new() };
    let mut stack = Vec::new();
    if let Some(index) = &module.frames {
        let chain = std::iter::successors(at(&index.frames, origin.frame), |frame| {
            at(&index.frames, frame.caller)
        });
        stack.extend(chain.take(DEEPEST).filter_map(|frame| {
            let position = at(&index.positions, frame.position).filter(|found| found.line > 0)?;
            Some(Frame {
                file: at(&index.files, position.file).filter(|file| is_source(file))?.clone(),
                function: at(&index.functions, position.function).cloned().unwrap_or_default(),
                line: number(position.line),
                column: number(position.column),
                end_line: number(position.end_line.max(position.line)),
                end_column: number(position.end_column),
            })
        }));
    }
    if stack.is_empty() && origin.line > 0 && !origin.file.is_empty() {
        let line = number(origin.line);
        stack.push(Frame { file: origin.file.clone(), line, end_line: line, ..Frame::default() });
    }
    stack
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_may_hold_colons_and_a_column_may_be_absent() {
        let places = |stack, source| -> Vec<_> {
            super::of_stats(stack, source).into_iter().map(|f| (f.file, f.line)).collect()
        };
        let expected = [(r"C:\a.py".to_owned(), 48), ("b.py".to_owned(), 7)];
        assert_eq!(places(Some("C:\\a.py:48:9\nb.py:7:-1\n"), None), expected);
        assert_eq!(places(Some(""), Some("b.py:7")), expected[1..]);
        assert_eq!(places(Some("b.py:7:2\nC:\\a.py:48:9"), Some(r"C:\a.py:48")), expected);
    }
}
