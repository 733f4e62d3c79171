//! Tells whether two profiles of a kernel are for the same problem.
//!
//! A kernel that is given half the input takes half the time, and has not become faster. An edited
//! block size leaves the problem as it is, though it changes the grid, and any buffer or argument
//! that counts the blocks.

use std::collections::BTreeSet;

use crate::pairing::{are_detailed, other_parameters};
use crate::{Clue, KernelReport, Shape, Variant};

/// How the earlier of two profiles differs. Each holds words for what the earlier one had.
#[derive(Clone, Debug, PartialEq)]
pub enum OtherProblem {
    /// The inputs have the same sizes, and other types of elements.
    Types(String),
    Size(String),
}

impl OtherProblem {
    /// What one of the profiles does not record is not held against it.
    pub(crate) fn of(old: &KernelReport, new: &KernelReport) -> Option<OtherProblem> {
        let variants @ [ours, theirs] = [old, new].map(|kernel| &kernel.identity.variant);
        let shapes = variants.map(input_shapes);
        let blocks = Blocks::of(variants, &shapes);
        let are_known = shapes.iter().all(|all| !all.is_empty());
        let words = || Vec::from_iter(shapes[0].iter().map(Shape::to_string)).join(" ");
        if are_known && !blocks.explain_shapes(&shapes) {
            return Some(OtherProblem::Size(words()));
        }

        // An integer may be a seed or an index, which changes nothing about the cost.
        let has_other_cost = match old.work.executed.zip(new.work.executed) {
            Some((before, after)) => before != after,
            None => old.total != new.total,
        };
        if has_other_cost && let Some(integers) = other_integers(ours, theirs, &blocks) {
            return Some(OtherProblem::Size(integers));
        }
        let [our_types, their_types] =
            shapes.each_ref().map(|all| BTreeSet::from_iter(all.iter().map(|it| &it.dtype)));
        if are_known && our_types != their_types {
            return Some(OtherProblem::Types(words()));
        }
        if !has_same_code(old, new) {
            return None;
        }
        if let (Some(before), Some(after)) = (grid_size(old), grid_size(new))
            && before != after
        {
            return Some(OtherProblem::Size(format!("a grid of {before}")));
        }
        has_other_clue(ours, theirs, Clue::Types)
            .then(|| OtherProblem::Size("other operands".to_owned()))
    }

    pub fn words(&self) -> &str {
        let (OtherProblem::Types(words) | OtherProblem::Size(words)) = self;
        words
    }
}

/// Whether both have the same parameters, and the same lines in the kernel's body.
pub(crate) fn has_same_code(old: &KernelReport, new: &KernelReport) -> bool {
    let (ours, theirs) = (&old.identity.variant, &new.identity.variant);
    // Where a profile lacks some parameters, only the instructions show that one has changed.
    let needs_instructions = !are_detailed(ours, theirs);
    let [before, after] = [old, new].map(|kernel| {
        let body = kernel.lines.iter().filter(|line| !kernel.launch.contains(&line.place));
        let mut lines: Vec<_> = (body
            .filter(|line| line.instructions > 0 || kernel.origin.has_predicted_code()))
        .map(|line| (&line.source, needs_instructions.then_some(line.instructions)))
        .collect();
        lines.sort_unstable();
        lines
    });
    other_parameters(ours, theirs).next().is_none() && !before.is_empty() && before == after
}

/// The block sizes that may have been edited, and the sizes that they may divide.
struct Blocks {
    /// The numbers in each parameter, before and after.
    edits: Vec<(u64, u64)>,
    /// The sizes that are the same in both profiles.
    wholes: Vec<u64>,
}

impl Blocks {
    fn of([old, new]: [&Variant; 2], [before, after]: &[Vec<Shape>; 2]) -> Blocks {
        let numbers = |text: &str| Vec::from_iter(text.split('x').filter_map(|it| it.parse().ok()));
        let mut edits: Vec<(u64, u64)> = Vec::new();
        for ours in &old.parameters {
            let theirs = new.parameter(&ours.name).map_or(Vec::new(), |it| numbers(&it.value));
            edits.extend(numbers(&ours.value).into_iter().zip(theirs));
        }
        edits.retain(|&(before, after)| before != after && before > 0 && after > 0);

        let mut wholes = Vec::new();
        for Shape { sizes, .. } in before.iter().filter(|shape| after.contains(shape)) {
            wholes.extend(sizes);
            wholes.extend(product(sizes.iter().copied().map(Some)));
        }
        let kept = old.arguments.iter().filter(|argument| new.arguments.contains(argument));
        wholes.extend(kept.filter_map(|(_, value)| u64::try_from(*value).ok()));
        Blocks { edits, wholes }
    }

    /// Whether a size is unchanged, or is the number of blocks in something that is.
    fn explain(&self, before: u64, after: u64) -> bool {
        let counts_blocks_of = |whole: &u64| {
            let mut counts =
                self.edits.iter().map(|&(a, b)| (whole.div_ceil(a), whole.div_ceil(b)));
            counts.any(|counts| counts == (before, after))
        };
        before == after || self.wholes.iter().any(counts_blocks_of)
    }

    fn explain_shapes(&self, shapes: &[Vec<Shape>; 2]) -> bool {
        let [before, after] =
            shapes.each_ref().map(|all| each_once(all.iter().map(|shape| &shape.sizes)));
        let is_explained = |(before, after): (&&Vec<u64>, &&Vec<u64>)| {
            before.len() == after.len()
                && before.iter().zip(*after).all(|(&a, &b)| self.explain(a, b))
        };
        before.len() == after.len() && before.iter().zip(&after).all(is_explained)
    }
}

/// Names the earlier integer arguments, if they differ and no edited block size explains that.
fn other_integers(old: &Variant, new: &Variant, blocks: &Blocks) -> Option<String> {
    let has_changed = |(name, before): &&(String, i64)| {
        let after = new.arguments.iter().find(|(other, _)| other == name);
        after.is_some_and(|(_, after)| !blocks.explain(*before as u64, *after as u64))
    };
    if let Some((name, value)) = old.arguments.iter().find(has_changed) {
        return Some(format!("{name}={value}"));
    }
    (blocks.edits.is_empty() && has_other_clue(old, new, Clue::Integers))
        .then(|| "other integer operands".to_owned())
}

fn has_other_clue(old: &Variant, new: &Variant, clue: Clue) -> bool {
    old.clues.get(&clue).zip(new.clues.get(&clue)).is_some_and(|(ours, theirs)| ours != theirs)
}

/// A saved report has its shapes only as words.
fn input_shapes(variant: &Variant) -> Vec<Shape> {
    let shape = |word: &str| {
        let (dtype, sizes) = word.strip_suffix(']')?.split_once('[')?;
        let sizes = sizes.split_terminator(',').map(|size| size.parse().ok());
        let is_type = !dtype.is_empty() && dtype.chars().all(|c| c.is_alphanumeric() || c == '_');
        is_type.then_some(Shape { dtype: dtype.to_owned(), sizes: sizes.collect::<Option<_>>()? })
    };
    each_once(variant.plain().split(' ').filter_map(shape))
}

/// Returns the number of a GPU's blocks, or of a TPU's steps, in one launch.
fn grid_size(kernel: &KernelReport) -> Option<u64> {
    let text = kernel.identity.variant.plain();
    match text.split(' ').skip_while(|word| *word != "grid").nth(1) {
        Some(bounds) => product(bounds.split('x').map(|bound| bound.parse().ok())),
        None => Some(kernel.hardware.on_gpu()?.fit?.waves?.blocks),
    }
}

fn product(mut sizes: impl Iterator<Item = Option<u64>>) -> Option<u64> {
    sizes.try_fold(1, |all: u64, size| all.checked_mul(size?))
}

fn each_once<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut found = Vec::new();
    for item in items {
        if !found.contains(&item) {
            found.push(item);
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Cost, LineReport, Parameter};

    /// The words are shapes, a grid, `PARAMETER=1` and `argument=1`. Its cost follows from them.
    fn kernel(words: &str) -> KernelReport {
        let mut kernel = KernelReport::default();
        let variant = &mut kernel.identity.variant;
        variant.label = words.to_owned();
        for (name, value) in words.split(' ').filter_map(|word| word.split_once('=')) {
            if name.starts_with(char::is_uppercase) {
                variant.parameters.push(Parameter::new(name, value));
            } else {
                variant.arguments.push((name.to_owned(), value.parse().unwrap()));
            }
        }
        kernel.total = Some(Cost(words.bytes().map(u64::from).sum()));
        kernel.lines.push(LineReport { instructions: 1, ..LineReport::default() });
        kernel
    }

    fn size(words: &str) -> Option<OtherProblem> {
        Some(OtherProblem::Size(words.to_owned()))
    }

    #[test]
    fn an_edited_block_size_leaves_the_problem_as_it_is() {
        for (before, after) in [
            ("f32[4096] grid 8 BLOCK=512", "f32[4096] grid 4 BLOCK=1024"),
            ("f32[64,64] grid 8x1 X.block=8x64", "f32[64,64] grid 2x2 X.block=32x32"),
            ("f32[4000] f32[8] BLOCK=512", "f32[4000] f32[4] BLOCK=1024"),
            ("f32[4096] BLOCK=512 tiles=8", "f32[4096] BLOCK=1024 tiles=4"),
            ("f32[4096] n=4096", "f32[4096] n=4096 stride=2"),
            ("jit_step", "f32[4096]"),
        ] {
            assert_eq!(OtherProblem::of(&kernel(before), &kernel(after)), None, "{after}");
        }
    }

    #[test]
    fn other_shapes_integers_and_grids_are_other_problems() {
        for (before, after, expected) in [
            ("f32[4096]", "f32[2048]", size("f32[4096]")),
            ("f32[8,4]", "f32[4,8]", size("f32[8,4]")),
            ("f32[8]", "f32[8] f32[2]", size("f32[8]")),
            ("f32[64,8] f32[8,9] B=16", "f32[32,8] f32[8,9] B=32", size("f32[64,8] f32[8,9]")),
            ("f32[4096] n=4096", "f32[4096] n=2048", size("n=4096")),
            ("f32[4096] B=64 n=4096", "f32[4096] B=128 n=2048", size("n=4096")),
            ("f32[4096] grid 8", "f32[4096] grid 4", size("a grid of 8")),
            ("f32[8]", "bf16[8]", Some(OtherProblem::Types("f32[8]".to_owned()))),
        ] {
            assert_eq!(OtherProblem::of(&kernel(before), &kernel(after)), expected, "{after}");
        }
    }

    #[test]
    fn integers_count_only_where_the_cost_differs() {
        let [mut old, mut new] = ["i32[2]"; 2].map(kernel);
        old.identity.variant.add_clue(Clue::Integers, [512, 512]);
        new.identity.variant.add_clue(Clue::Integers, [512, 8]);
        assert_eq!(OtherProblem::of(&old, &new), None);
        new.total = Some(Cost(1));
        assert_eq!(OtherProblem::of(&old, &new), size("other integer operands"));
    }
}
