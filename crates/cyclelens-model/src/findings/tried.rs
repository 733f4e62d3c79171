//! Puts what a search has found in place of the advice that it has tried.
//!
//! "Try larger blocks, or unroll the loop" becomes "Tuning found BLOCK 256 → 1024: about 3× faster"
//! if other blocks have won. If they were tried and lost, and the loop has no unroll factor to vary,
//! it becomes "Tuning found no gain in larger blocks. Try unrolling the loop."

use std::cmp::Ordering;
use std::sync::Arc;

use cyclelens_machine::Machine;

use crate::suggestion::{Edit, Suggestion};
use crate::tuning::{Candidate, Cause, Check, Tunable, Tuning};
use crate::{Code, Finding, FrontEnd, KernelReport, Place, Related, Severity, words};

impl KernelReport {
    /// Rewords its findings by `tuning`, whose original must be this very kernel.
    pub fn take_tuning(&mut self, tuning: Arc<Tuning>) {
        for finding in &mut self.findings {
            finding.is_untried = false;
            reword(finding, &tuning);
        }
        if let Some(best) = tuning.proposal()
            && !self.findings.iter().any(|finding| finding.names(&tuning, best))
        {
            let mut finding = Finding {
                code: Code::Tuned,
                severity: Severity::Information,
                place: self.definition.clone().or(self.launch.first().cloned()),
                message: found(&tuning, best),
                at_stake: tuning.speed_up(best).map(|it| 1.0 - 1.0 / it).filter(|it| *it > 0.0),
                ..Finding::default()
            };
            finding.related.extend(values(&tuning, best));
            self.findings.push(finding);
        }
        self.tuning = Some(tuning);
    }

    /// Whether a finding suggests an edit that no search has tried, and that one could judge.
    pub fn has_untried_advice(&self) -> bool {
        self.identity.front_end == FrontEnd::Pallas
            && self.identity.target.as_deref().and_then(Machine::named).is_some()
            && !self.origin.is_uncertain()
            && self.findings.iter().any(|finding| finding.is_untried)
    }
}

impl Finding {
    /// Whether its message has the edit that leads to `candidate`.
    pub fn names(&self, tuning: &Tuning, candidate: &Candidate) -> bool {
        self.message.contains(&words::tuning::title(tuning, candidate))
    }
}

fn reword(finding: &mut Finding, tuning: &Tuning) {
    let Some(Suggestion { words, edits, rest }) = finding.suggestion.clone() else { return };
    let mut sentences = Vec::new();
    if edits == [Edit::Fitting] {
        let Some(fit) = tuning.smallest_fit.map(|at| &tuning.candidates[at]) else { return };
        let edit = words::tuning::edit(tuning, fit);
        sentences.push(format!("Of the edits that were tried, the smallest that fits is {edit}."));
        finding.related.extend(values(tuning, fit));
    } else if let Some(winner) = winner(tuning, edits) {
        sentences.push(found(tuning, winner));
        finding.related.extend(values(tuning, winner));
    } else {
        let (tried, untried): (Vec<Edit>, Vec<Edit>) =
            edits.iter().partition(|&&edit| was_tried(tuning, edit));
        if tried.is_empty() {
            return;
        }
        let list = |edits: &[Edit]| Vec::from_iter(edits.iter().map(|it| it.label())).join(" or ");
        sentences.push(format!("Tuning found no gain in {}.", list(&tried)));
        sentences.extend((!untried.is_empty()).then(|| format!("Try {}.", list(&untried))));
    }
    sentences.extend((!rest.is_empty()).then(|| rest.to_owned()));
    let advice = sentences.join(" ");
    let message = match words.is_empty() {
        true => format!("{} {advice}", finding.message),
        false => finding.message.replacen(&words, &advice, 1),
    };
    finding.untried_message = Some(std::mem::replace(&mut finding.message, message));
    finding.more_buffers = None;
}

fn found(tuning: &Tuning, candidate: &Candidate) -> String {
    // Only the best candidate is ever run in the interpreter.
    let is_checked = tuning.proposal() == Some(candidate) && tuning.results == Check::Passed;
    let caveat = if is_checked { "" } else { " Its results were not checked." };
    format!("Tuning found {}.{caveat}", words::tuning::title(tuning, candidate))
}

/// Lists the lines that the edit changes.
fn values(tuning: &Tuning, candidate: &Candidate) -> Vec<Related> {
    let related = |(tunable, old, new): (&Tunable, &str, &str)| {
        Some(Related {
            place: Place { file: tunable.file.clone(), line: tunable.places.first()?.start.0 },
            message: format!("{} {old} → {new}", tunable.name),
        })
    };
    tuning.changes(candidate).filter_map(related).collect()
}

/// Finds a clearly faster candidate that makes one of `edits`. That is the best candidate if it
/// changes a value of such a kind, and otherwise the fastest that changes nothing else.
fn winner<'a>(tuning: &'a Tuning, edits: &[Edit]) -> Option<&'a Candidate> {
    let is_of_kind = |it: &Tunable| edits.iter().any(|edit| it.effects.contains(&edit.effect()));
    let kinds = |candidate| tuning.changes(candidate).map(|(tunable, ..)| is_of_kind(tunable));
    let best = tuning.proposal().filter(|best| kinds(best).any(|is| is));
    let others = tuning.candidates.iter().filter(|other| kinds(other).all(|is| is));
    best.into_iter().chain(others).find(|candidate| {
        candidate.rejected.is_none()
            && tuning.speed_up(candidate).is_some_and(|times| times > 1.0 + tuning.tie)
    })
}

/// Whether a candidate that was timed, or that has no room, differs by just this edit from the original or the best.
fn was_tried(tuning: &Tuning, edit: Edit) -> bool {
    let original = &tuning.candidates[tuning.original];
    let is_judged = |it: &&Candidate| match it.cause() {
        None => tuning.speed_up(it).is_some(),
        Some(cause) => cause == Cause::Vmem,
    };
    let mut judged = tuning.candidates.iter().filter(is_judged);
    judged.any(|to| {
        let mut starts = [original].into_iter().chain(tuning.proposal());
        to != original && starts.any(|from| is_step(tuning, edit, [from, to]))
    })
}

fn is_step(tuning: &Tuning, edit: Edit, [from, to]: [&Candidate; 2]) -> bool {
    let values = tuning.tunables.iter().zip(from.values.iter().zip(&to.values));
    let changed = Vec::from_iter(values.filter(|(_, (old, new))| old != new));
    if changed.is_empty() || !changed.iter().all(|(it, _)| it.effects.contains(&edit.effect())) {
        return false;
    }
    let wanted = match edit {
        Edit::Unrolling => return true,
        Edit::LargerBlocks | Edit::MoreBuffers => Ordering::Greater,
        Edit::SmallerBlocks | Edit::Fitting => Ordering::Less,
    };
    // A value may count the blocks instead of sizing them, so their VMEM tells more than it does.
    match [from, to].map(|it| it.figures.and_then(|figures| figures.vmem_bytes)) {
        [Some(before), Some(after)] if before != after => after.cmp(&before) == wanted,
        _ => changed.iter().all(|(_, (old, new))| {
            let [old, new] = [old, new].map(|text| text.replace('_', "").parse::<u64>().ok());
            old.zip(new).is_some_and(|(old, new)| new.cmp(&old) == wanted)
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tuning::{Effect, Figures, Rejection};
    use crate::{Basis, Certainty};

    const ADVICE: &str = "Try larger blocks, or unroll the loop.";

    /// The result is assembled. Each row is a block size, an unroll factor and a time, and the fastest
    /// comes first. The original is `256 1 100`, and `best` is the index of a row.
    fn advice(rows: &[(&str, &str, f64)], best: usize, cause: Option<Cause>) -> Vec<String> {
        let tunable = |name: &str, effect| Tunable {
            name: name.to_owned(),
            effects: vec![effect],
            ..Tunable::default()
        };
        let candidate = |&(block, unroll, time_us): &(&str, &str, f64)| Candidate {
            values: vec![block.to_owned(), unroll.to_owned()],
            figures: Some(Figures {
                cycles: time_us as u64,
                time_us,
                range: None,
                certainty: Certainty::Modelled,
                basis: Basis::Predicted,
                vmem_bytes: None,
            }),
            rejected: cause
                .filter(|_| time_us != 100.0)
                .map(|cause| Rejection { cause, message: String::new() }),
        };
        let tuning = Tuning {
            tunables: vec![tunable("B", Effect::Blocks), tunable("U", Effect::Unrolling)],
            candidates: rows.iter().map(candidate).collect(),
            original: rows.iter().position(|row| row.2 == 100.0).unwrap(),
            best: Some(best),
            tie: 0.05,
            results: Check::Passed,
            ..Tuning::default()
        };
        let finding = |edits| {
            let mut finding = Finding { message: ADVICE.to_owned(), ..Finding::default() };
            finding.suggests(ADVICE, edits, "");
            finding
        };
        let findings = vec![finding(&[Edit::LargerBlocks, Edit::MoreBuffers])];
        let mut kernel = KernelReport { findings, ..KernelReport::default() };
        kernel.take_tuning(Arc::new(tuning));
        kernel.findings.into_iter().map(|finding| finding.message).collect()
    }

    const ORIGINAL: (&str, &str, f64) = ("256", "1", 100.0);
    const NO_GAIN: &str = "Tuning found no gain in larger blocks. Try more buffers.";

    #[test]
    fn the_best_edit_takes_the_place_of_advice_of_its_kind() {
        let found = advice(&[("512", "2", 25.0), ("512", "1", 50.0), ORIGINAL], 0, None);
        assert_eq!(found, ["Tuning found B 256 → 512, U 1 → 2: about 4× faster."]);
    }

    #[test]
    fn a_best_edit_of_another_kind_gets_a_finding_of_its_own() {
        let best = "Tuning found U 1 → 2: about 4× faster.";
        assert_eq!(advice(&[("256", "2", 25.0), ORIGINAL], 0, None), [ADVICE, best]);
        let rows = [("256", "2", 25.0), ("512", "2", 30.0), ORIGINAL];
        assert_eq!(advice(&rows, 0, None), [NO_GAIN, best]);
        let rows = [("256", "2", 25.0), ("512", "1", 50.0), ORIGINAL];
        let other = "Tuning found B 256 → 512: about 2× faster. Its results were not checked.";
        assert_eq!(advice(&rows, 0, None), [other, best]);
    }

    #[test]
    fn a_tie_is_no_gain_and_smaller_blocks_say_nothing_of_larger_ones() {
        assert_eq!(advice(&[("512", "1", 97.0), ORIGINAL], 1, None), [NO_GAIN]);
        assert_eq!(advice(&[ORIGINAL, ("128", "1", 150.0)], 0, None), [ADVICE]);
    }

    #[test]
    fn a_rejected_candidate_is_never_named_and_only_a_lack_of_room_settles_the_advice() {
        let rows = [ORIGINAL, ("512", "1", 10.0)];
        assert_eq!(advice(&rows, 0, Some(Cause::LessWork)), [ADVICE]);
        assert_eq!(advice(&rows, 0, Some(Cause::Vmem)), [NO_GAIN]);
        assert_eq!(advice(&rows, 0, Some(Cause::Uncertain)), [ADVICE]);
    }
}
