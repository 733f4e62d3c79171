//! Edits that follow a finding's advice, or that a search has found.

use std::ops::Range;

use cyclelens_model::tuning::{Candidate, Tuning};
use cyclelens_model::{Code, Finding, MoreBuffers, Place, words};
use cyclelens_source::{BlockSpec, Fate};

use crate::{File, Shown, site};

#[derive(Clone, Debug, PartialEq)]
pub struct Fix {
    pub title: String,
    /// All of them are made, or none.
    pub replacements: Vec<Replacement>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Replacement {
    pub file: String,
    /// As lines and byte columns.
    pub replaced: Range<(u32, u32)>,
    pub text: String,
}

/// Lists the fixes that are offered on `line`. The first is the one to prefer.
pub fn fixes(file: &File, line: u32) -> Vec<Fix> {
    let kernel_here = site(file, line).and_then(|site| site.shown);
    let kernel_here = kernel_here.map(|index| &file.kernels[index].kernel.identity.id);
    let mut all = Vec::new();
    for shown in &file.kernels {
        let is_here = |place: &Place| {
            place.file == file.path && shown.fate(file.path, place.line) == Fate::Kept(line)
        };
        let findings = shown.kernel.findings.iter().filter(|it| it.place.iter().any(is_here));
        let is_tried = |it: &Finding| {
            it.untried_message.is_some() || matches!(it.code, Code::Tuned | Code::CompileError)
        };
        let is_wanted =
            kernel_here == Some(&shown.kernel.identity.id) || findings.clone().any(is_tried);
        let edits_line = |fix: &Fix| {
            let mut own = fix.replacements.iter().filter(|it| it.file == file.path);
            own.any(|it| (it.replaced.start.0..=it.replaced.end.0).contains(&line))
        };
        let tuned = tuned_fixes(shown).into_iter().filter(|fix| is_wanted || edits_line(fix));
        let buffers = findings.filter_map(|it| more_buffers(file, line, it.more_buffers?));
        for fix in tuned.chain(buffers) {
            if !all.contains(&fix) {
                all.push(fix);
            }
        }
    }
    all
}

/// Lists the edit that a search proposes, and the smallest that fits in VMEM if that is another.
/// There is none once the code has changed.
pub fn tuned_fixes(shown: &Shown) -> Vec<Fix> {
    let Some(tuning) = shown.tuning() else { return Vec::new() };
    let best = tuning.proposal().map(|best| (best, words::tuning::title(tuning, best)));
    let fit = tuning.smallest_fit.filter(|&fit| Some(fit) != tuning.best).map(|fit| {
        let fit = &tuning.candidates[fit];
        (fit, format!("{}: the smallest change that fits", words::tuning::edit(tuning, fit)))
    });
    let fix = |(candidate, title)| {
        Some(Fix { title, replacements: replacements(shown, tuning, candidate)? })
    };
    best.into_iter().chain(fit).filter_map(fix).collect()
}

/// There are none unless every value can be found in the present text.
fn replacements(shown: &Shown, tuning: &Tuning, candidate: &Candidate) -> Option<Vec<Replacement>> {
    let mut all = Vec::new();
    for (tunable, _, new) in tuning.changes(candidate) {
        let file = tunable.file.as_str();
        let (then, now) = (shown.texts_then.get(file)?, shown.texts.get(file)?);
        for place in &tunable.places {
            let replaced = shown.maps.get(file)?.moved(then, now, place)?;
            all.push(Replacement { file: file.to_owned(), replaced, text: new.to_owned() });
        }
    }
    Some(all)
}

fn more_buffers(file: &File, line: u32, wanted: MoreBuffers) -> Option<Fix> {
    let MoreBuffers { buffers: count, column } = wanted;
    let is_meant = |spec: &&BlockSpec| spec.start == (line, column);
    let spec = file.text.syntax().block_specs.iter().find(is_meant)?;
    let (replaced, text) = match &spec.buffer_count {
        Some(written) => (written.clone(), count.to_string()),
        None => (spec.end..spec.end, format!(", pipeline_mode={}Buffered({count})", spec.module)),
    };
    Some(Fix {
        title: format!("Give this operand {count} buffers"),
        replacements: vec![Replacement { file: file.path.to_owned(), replaced, text }],
    })
}
