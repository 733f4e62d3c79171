//! What the interpreter computes from random inputs, and whether two kernels agree in that.

mod difference;
mod file;
#[cfg(test)]
mod tests;

use cyclelens_model::tuning::{Cause, Check, Rejection};
use cyclelens_text::counted;
use difference::Difference;
use file::{Content, Output, Results};

/// A trial that keeps results leaves this file in the kernel's folder.
pub const FILE: &str = "results.bin";

/// Compares the contents of two such files. An error says how the results differ.
pub fn compare(original: &[u8], candidate: &[u8]) -> Result<Check, Rejection> {
    let (Some(original), Some(candidate)) = (file::read(original), file::read(candidate)) else {
        return not_made("the file with the interpreter's results is damaged");
    };
    match (original, candidate) {
        (Content::Results(original), Content::Results(candidate)) => judge(&original, &candidate),
        (Content::OutOfBounds(words), _) => {
            not_made(&format!("the interpreter stops the original too ({words})"))
        }
        (Content::Lacking(reason), _) | (_, Content::Lacking(reason)) => not_made(&reason),
        (_, Content::OutOfBounds(words)) => {
            rejected(format!("In the interpreter, it reaches outside of an array ({words})."))
        }
    }
}

fn judge(original: &Results, candidate: &Results) -> Result<Check, Rejection> {
    let is_alike = |(old, new): (&Output, &Output)| {
        old.kind == new.kind && old.values.len() == new.values.len()
    };
    let pairs = || original.outputs.iter().zip(&candidate.outputs);
    let has_same_outputs =
        original.outputs.len() == candidate.outputs.len() && pairs().all(is_alike);
    if original.inputs != candidate.inputs || !has_same_outputs {
        return not_made("the edit gives the kernel's operands other shapes, as padding does");
    }
    match (original.is_positive, candidate.is_positive) {
        (true, false) => return not_made(NOT_FINITE),
        (false, true) => {
            return rejected(
                "On random inputs, its results are not finite where the original's are.".to_owned(),
            );
        }
        _ => {}
    }
    let (mut doubtful, mut may_be_stale) = (0, false);
    for (index, (old, new)) in pairs().enumerate() {
        // The original sets the tolerance, so an edit that rounds more coarsely gains none by that.
        match difference::between(old, new, original.epsilon) {
            Difference::None => {}
            Difference::Doubtful(count) => doubtful += count,
            Difference::Real(_)
                if original.is_steered && agrees_in_the_rest(old, new, original.epsilon) =>
            {
                may_be_stale = true;
            }
            Difference::Real(how) => {
                let output = match original.outputs.len() {
                    1 => "the output".to_owned(),
                    _ => format!("output {}", index + 1),
                };
                return rejected(format!("On random inputs, {output} {how}."));
            }
        }
    }
    let is_lost = |it: &Output| !it.values.is_empty() && !it.values.iter().any(|it| it.is_finite());
    if original.outputs.iter().any(is_lost) {
        return not_made(NOT_FINITE);
    }
    if original.is_constant {
        return not_made("the original's results do not depend on its inputs");
    }
    if original.has_placeholder {
        return not_made(
            "the program passes integers that are all 0 or all 1, which may hide a difference",
        );
    }
    if may_be_stale {
        return not_made(
            "the results differ only in rows that the original repeats, which it may have left unwritten",
        );
    }
    if doubtful > 0 {
        let results = counted(doubtful as u64, "integer result differs", "integer results differ");
        return not_made(&format!("{results}, and rounding may or may not explain that"));
    }
    Ok(Check::Passed)
}

/// Whether the outputs agree where the original repeats nothing, which must be in most of it.
fn agrees_in_the_rest(original: &Output, candidate: &Output, epsilon: f64) -> bool {
    let rest = difference::without_repeats(original);
    let written = |output: &Output| output.values.iter().filter(|it| !it.is_nan()).count();
    2 * written(&rest) > written(original)
        && matches!(difference::between(&rest, candidate, epsilon), Difference::None)
}

const NOT_FINITE: &str = "the original's results are not finite on random inputs";

fn not_made(reason: &str) -> Result<Check, Rejection> {
    Ok(Check::NotMade(reason.to_owned()))
}

fn rejected(message: String) -> Result<Check, Rejection> {
    Err(Rejection { cause: Cause::OtherResults, message })
}
