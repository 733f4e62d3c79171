//! What a search has found: its edit with the gain, what was checked, and its ranked table.

use std::collections::BTreeMap;

use super::configurations::Configurations;
use super::ranking::{Ranked, factor};
use crate::format::counted;
use crate::tuning::{Candidate, Cause, Check, Ending, Tuning};

/// The short table has this many of the fastest candidates, and then the best and the original.
const MOST_ROWS: usize = 10;

/// `BLOCK_Q 256 → 1024, BLOCK_K 256 → 1024`
pub fn edit(tuning: &Tuning, candidate: &Candidate) -> String {
    let changes = tuning.changes(candidate);
    let changes = changes.map(|(tunable, old, new)| format!("{} {old} → {new}", tunable.name));
    Vec::from_iter(changes).join(", ")
}

/// `about 3× faster`. Against an original that has no sure figure, no gain is claimed.
pub fn gain(tuning: &Tuning, candidate: &Candidate) -> String {
    let original = &tuning.candidates[tuning.original];
    match (tuning.speed_up(candidate), original.cause()) {
        (Some(times), Some(Cause::Vmem)) => {
            format!("fits in VMEM, and is {}", against_original(times, tuning.tie))
        }
        (Some(times), _) => against_original(times, tuning.tie),
        (None, Some(Cause::Vmem)) => "fits in VMEM".to_owned(),
        (None, Some(Cause::Refused)) => "no longer refused".to_owned(),
        (None, _) => "the fastest with a sure figure".to_owned(),
    }
}

fn against_original(times: f64, tie: f64) -> String {
    match times {
        _ if times > 1.0 + tie => format!("about {} faster", factor(times)),
        _ if 1.0 / times > 1.0 + tie => format!("about {} slower", factor(1.0 / times)),
        _ => "about as fast".to_owned(),
    }
}

/// `BLOCK_Q 256 → 1024, BLOCK_K 256 → 1024: about 3× faster`
pub fn title(tuning: &Tuning, candidate: &Candidate) -> String {
    format!("{}: {}", edit(tuning, candidate), gain(tuning, candidate))
}

/// The edit with its gain, or else why there is none. It has no full stop.
pub fn outcome(tuning: &Tuning) -> String {
    let others = counted(tuning.candidates.len() as u64 - 1, "other candidate", "other candidates");
    match (tuning.proposal(), tuning.best) {
        (Some(best), _) => title(tuning, best),
        _ if tuning.candidates.len() == 1 => "No other candidate was tried".to_owned(),
        (None, Some(_)) if tuning.candidates[1].rejected.is_some() => {
            format!("Of {others}, none is accepted")
        }
        (None, Some(_)) => format!("Of {others}, none is clearly faster than the original"),
        (None, None) if tuning.candidates[0].rejected.is_none() => {
            "The original and every candidate that was compiled are rejected".to_owned()
        }
        (None, None) => format!("The original and {others} are all rejected"),
    }
}

/// `34 candidates for v6e`
pub fn heading(tuning: &Tuning) -> String {
    let count = counted(tuning.candidates.len() as u64, "candidate", "candidates");
    format!("{count} for {}", tuning.target)
}

/// Unless it `is_full`, the table has only the fastest, the best and the original.
pub fn table(tuning: &Tuning, is_full: bool) -> Configurations {
    let is_chosen =
        |index| [Some(tuning.original), tuning.best, tuning.smallest_fit].contains(&Some(index));
    let shown = (tuning.candidates.iter().enumerate()).filter(|&(index, candidate)| {
        is_full || is_chosen(index) || (index < MOST_ROWS && candidate.rejected.is_none())
    });
    let row = |(index, candidate): (usize, &Candidate)| {
        let is_best = tuning.best == Some(index);
        let remarks = [
            is_best.then_some("best"),
            (!is_best && tuning.is_tied(candidate)).then_some("tie"),
            (tuning.smallest_fit == Some(index)).then_some("smallest change that fits"),
            (tuning.original == index).then_some("original"),
            candidate.cause().map(label),
        ];
        let names = tuning.tunables.iter().map(|tunable| tunable.name.clone());
        Ranked {
            parameters: names.zip(candidate.values.iter().cloned()).collect(),
            figures: candidate.figures,
            speed_up: tuning.speed_up(candidate),
            remark: Vec::from_iter(remarks.into_iter().flatten()).join(", "),
        }
    };
    Configurations::ranked(&Vec::from_iter(shown.map(row)))
}

/// Says why candidates are rejected: each one if `is_full`, or else the first of each cause.
pub fn rejections(tuning: &Tuning, is_full: bool) -> Vec<String> {
    let mut by_cause: BTreeMap<Cause, Vec<String>> = BTreeMap::new();
    let mut all = Vec::new();
    for (index, candidate) in tuning.candidates.iter().enumerate() {
        let Some(rejection) = &candidate.rejected else { continue };
        if index == tuning.original {
            all.insert(0, format!("The original: {}", rejection.message));
        } else {
            let sentence = format!("{}: {}", edit(tuning, candidate), rejection.message);
            by_cause.entry(rejection.cause).or_default().push(sentence);
        }
    }
    for mut sentences in by_cause.into_values() {
        if !is_full && sentences.len() > 1 {
            let others = counted(sentences.len() as u64 - 1, "other is", "others are");
            sentences = vec![format!("{} {others} rejected likewise.", sentences[0])];
        }
        all.append(&mut sentences);
    }
    all
}

/// Lists whole sentences on the tie, on what was and was not checked, and on how the search ended.
pub fn notes(tuning: &Tuning) -> Vec<String> {
    let mut notes = Vec::new();
    if tuning.candidates.iter().filter(|it| tuning.is_tied(it)).count() > 1 {
        let choice = match tuning.proposal() {
            Some(_) => "Of those, the best is the one that needs least VMEM.",
            None => "The original is one of those.",
        };
        notes.push(format!(
            "The model cannot tell apart candidates within {:.1}% of the fastest. {choice}",
            tuning.tie * 100.0
        ));
    }
    let checks = [
        (
            &tuning.results,
            "In the interpreter, on random inputs, its results agree with the original's within rounding.",
            "Its results were not checked",
        ),
        (
            &tuning.other_launches,
            "The program's other launches do the same work with it.",
            "The program's other launches were not checked",
        ),
        (&tuning.compile, "It was compiled with libtpu.", "It was not compiled"),
    ];
    notes.extend(checks.into_iter().filter_map(|(check, passed, not_made)| match check {
        Check::NotNeeded => None,
        Check::Passed => Some(passed.to_owned()),
        Check::NotMade(reason) => Some(format!("{not_made}, because {reason}.")),
    }));
    if tuning.candidates.iter().any(|it| it.cause() == Some(Cause::OtherProblem)) {
        notes.push(
            "Padding may follow a block's size only inside the `jax.jit` that launches the kernel."
                .to_owned(),
        );
    }
    notes.extend(tuning.remarks.iter().cloned());
    let ending = match tuning.ending {
        Ending::Exhausted => None,
        Ending::OutOfTime => Some("The time ran out"),
        Ending::Cancelled => Some("The search was cancelled"),
    };
    notes.extend(ending.map(|it| format!("{it}. Tuning again goes on from here.")));
    notes
}

fn label(cause: Cause) -> &'static str {
    match cause {
        Cause::OtherProblem => "rejected: another problem",
        Cause::LessWork => "rejected: less work",
        Cause::UnknownWork => "rejected: unknown work",
        Cause::Refused => "rejected: refused",
        Cause::Uncertain => "rejected: uncertain",
        Cause::Vmem => "rejected: VMEM",
        Cause::OtherResults => "rejected: other results",
        Cause::OtherLaunch => "rejected: another launch",
    }
}
