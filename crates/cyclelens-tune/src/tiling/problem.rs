//! Tells whether two launches work on the same problem.

use cyclelens_model::tuning::Effect;
use cyclelens_text::counted;

use super::description::{Description, Operand};

/// Returns a sentence on how the problem of `candidate` differs, if it does.
pub(super) fn difference(
    candidate: &Description,
    original: &Description,
    effects: &[Effect],
) -> Option<String> {
    // A table may describe the blocks. If those are the same, it describes something else.
    let counts = |it: &&Operand| !it.is_table || !effects.contains(&Effect::Blocks);
    let [ours, theirs] =
        [candidate, original].map(|it| Vec::from_iter(it.operands.iter().filter(counts)));
    if ours.len() != theirs.len() {
        return Some(format!(
            "The kernel has {}, and the original has {}.",
            counted(ours.len() as u64, "operand", "operands"),
            theirs.len()
        ));
    }
    let is_same_program = candidate.program.is_some() && candidate.program == original.program;
    ours.into_iter().zip(theirs).find_map(|(new, old)| {
        let is_same_type = (&new.dtype, new.is_output) == (&old.dtype, old.is_output);
        let has_same_data = is_same_program && new.data_shape() == old.data_shape();
        let consequence = match (is_same_type, &old.unpadded) {
            (true, _) if new.shape == old.shape && new.data_shape() == old.data_shape() => {
                return None;
            }
            (true, Some(_)) if has_same_data => return None,
            (true, None) if has_same_data => ", so XLA would make a copy that is not timed",
            (true, _) if new.shape == old.shape => {
                let (name, new, old) = (new.title(), new.data_shape(), old.data_shape());
                return Some(format!("The data in {name} has the shape {new:?}, and not {old:?}."));
            }
            _ => "",
        };
        let (name, new, old) = (old.title(), new.kind(), old.kind());
        Some(format!("The kernel has {new} for {name}, and not {old}{consequence}."))
    })
}
