//! Tells apart the functions that share a name, such as two classes' `forward`, or two lambdas.
//!
//! A program has only its function's name. Two programs of one name are of one function if their
//! ops share a line of that function, and have been through the same transforms.

use std::collections::{BTreeMap, BTreeSet};

use cyclelens_text::frames::is_library;

use super::frames::Frame;
use super::host_names::{function_of, letters};
use super::totals::Op;

/// `jax.grad(f)` and `jax.vmap(f)` keep the name of `f`, and add these to their ops' scopes.
const TRANSFORMS: [&str; 3] = ["jvp(", "transpose(", "vmap("];

/// Numbers the functions of each name from 0, in the order of their lines.
#[derive(Default)]
pub(super) struct Functions {
    /// By the letters of a program's function, and its id. A program with no lines has no number.
    numbers: BTreeMap<String, BTreeMap<u64, Option<usize>>>,
}

#[derive(Default)]
struct Traits<'a> {
    /// The lines in the jitted function's own frame.
    own: BTreeSet<(&'a str, u32)>,
    /// The lines that make the ops. They serve where no frame is known to be that function's.
    innermost: BTreeSet<(&'a str, u32)>,
    transforms: [bool; 3],
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Function<'a> {
    lines: BTreeSet<(&'a str, u32)>,
    transforms: [bool; 3],
    programs: Vec<u64>,
}

impl Functions {
    /// Takes the ops with their whole stacks.
    pub(super) fn of<'a>(ops: impl Iterator<Item = &'a Op>) -> Functions {
        let mut named: BTreeMap<&str, BTreeMap<u64, Vec<&Op>>> = BTreeMap::new();
        for op in ops.filter(|op| !op.module.is_empty()) {
            named.entry(&op.module).or_default().entry(op.program).or_default().push(op);
        }
        let mut functions = Functions::default();
        for (module, programs) in named {
            let name = function_of(module);
            let numbers = match programs.len() {
                1 => programs.into_keys().map(|id| (id, Some(0))).collect(),
                _ => numbered(programs.iter().map(|(&id, ops)| (id, Traits::of(&name, ops)))),
            };
            functions.numbers.entry(name).or_default().extend(numbers);
        }
        functions
    }

    /// Lists the ids of the programs of a name's letters, each with its function's number.
    pub(super) fn named(&self, name: &str) -> impl Iterator<Item = (u64, Option<usize>)> {
        self.numbers.get(name).into_iter().flatten().map(|(&id, &number)| (id, number))
    }

    /// A program whose function is not known goes with the first of its name.
    pub(super) fn number_of(&self, module: &str, id: u64) -> usize {
        self.numbers.get(&function_of(module)).and_then(|ids| *ids.get(&id)?).unwrap_or(0)
    }
}

/// Finds the outermost frame of the function whose name has these letters.
pub(super) fn jitted_frame(stack: &[Frame], name: &str) -> Option<usize> {
    let own = |frame: &Frame| letters(frame.function.rsplit('.').next().unwrap_or_default());
    stack.iter().rposition(|frame| own(frame) == name)
}

impl<'a> Traits<'a> {
    fn of(name: &str, ops: &[&'a Op]) -> Traits<'a> {
        let mut traits = Traits::default();
        let line = |frame: &'a Frame| (&*frame.file, frame.line);
        let is_users = |frame: &&Frame| !is_library(&frame.file);
        for op in ops {
            // A library's jitted function, such as flax's `apply`, goes by the user's that it calls.
            let inside = jitted_frame(&op.stack, name).map_or(&[][..], |at| &op.stack[..=at]);
            traits.own.extend(inside.iter().rfind(is_users).map(line));
            traits.innermost.extend(op.stack.iter().find(is_users).map(line));
            for (has, transform) in traits.transforms.iter_mut().zip(TRANSFORMS) {
                *has |= op.scope.contains(transform);
            }
        }
        traits
    }
}

fn numbered<'a>(programs: impl Iterator<Item = (u64, Traits<'a>)>) -> BTreeMap<u64, Option<usize>> {
    let mut numbers = BTreeMap::new();
    let mut functions: Vec<Function> = Vec::new();
    for (id, Traits { own, innermost, transforms }) in programs {
        numbers.insert(id, None);
        let lines = if own.is_empty() { innermost } else { own };
        let is_same =
            |it: &mut Function| it.transforms == transforms && !it.lines.is_disjoint(&lines);
        let same = Vec::from_iter(functions.extract_if(.., is_same));
        let mut joined = Function { lines, transforms, programs: vec![id] };
        for function in same {
            joined.lines.extend(function.lines);
            joined.programs.extend(function.programs);
        }
        functions.extend(Some(joined).filter(|function| !function.lines.is_empty()));
    }
    functions.sort();
    for (number, function) in functions.into_iter().enumerate() {
        numbers.extend(function.programs.into_iter().map(|id| (id, Some(number))));
    }
    numbers
}
