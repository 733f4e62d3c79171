//! Compares two profiles that are both traces.

use std::collections::{BTreeMap, BTreeSet};

use cyclelens_model::{
    Detail, KernelChange, KernelReport, Place, TraceChange, Traced, WithoutSteps, condensed,
    kind_of,
};
use cyclelens_source::{DiffStep, diff};

use crate::Profile;
use crate::refolding::lost_callers;

/// The scopes and kinds of the ops that each line of a file leads to.
type Calls<'a> = BTreeMap<u32, BTreeSet<(&'a str, &'a str)>>;

impl Profile {
    /// Returns None unless both are traces. The indices in it are those of their reports' kernels.
    pub fn trace_change_since(
        &self,
        before: &Profile,
        without_steps: WithoutSteps,
    ) -> Option<TraceChange> {
        let (old, new) = (before.traced()?, self.traced()?);
        let [old_all, new_all] =
            [&old, &new].map(|side| Vec::from_iter(side.ops.iter().copied().chain(side.overview)));
        let by_text = self.line_moves(&new_all, before, &old_all);
        let [old_calls, new_calls] = [&old, &new].map(|side| calls_by_file(&side.ops));
        // A trace holds no source, so both may have been given the file as it is today.
        let mut by_ops: BTreeMap<&str, (&str, BTreeMap<u32, u32>)> = BTreeMap::new();
        for (&file, calls) in &old_calls {
            let mut places = calls.keys().map(|&line| Place { file: file.to_owned(), line });
            let Some(now) = places.find_map(|place| by_text(&place)) else { continue };
            let texts = before.texts.get(file).zip(self.texts.get(&now.file));
            if let Some((&now, new_calls)) = new_calls.get_key_value(now.file.as_str())
                && texts.is_none_or(|(old, new)| old.as_str() == new.as_str())
                && let Some(lines) = shifted_lines(calls, new_calls)
            {
                by_ops.insert(file, (now, lines));
            }
        }
        let callers = lost_callers(&old.ops, &new.ops, &by_text);
        let moved = |place: &Place| match by_ops.get(place.file.as_str()) {
            Some((file, lines)) if old_calls[place.file.as_str()].contains_key(&place.line) => {
                Some(Place { file: (*file).to_owned(), line: *lines.get(&place.line)? })
            }
            _ => by_text(place).or_else(|| callers.get(place).map(|&caller| caller.clone())),
        };
        crate::pytorch::compare([&old, &new], |sides| TraceChange::of(sides, without_steps, &moved))
    }

    /// Compares one of this trace's kernels, or its overview, with whatever it was in `before`.
    pub fn traced_change_of(
        &self,
        kernel: &KernelReport,
        before: &Profile,
    ) -> Option<KernelChange> {
        let change = self.trace_change_since(before, WithoutSteps::WholeTrace)?;
        let Some(index) = self.traced()?.ops.iter().position(|op| std::ptr::eq(*op, kernel)) else {
            return Some(change.total.change);
        };
        Some(change.ops.into_iter().find(|group| group.ops[1].contains(&index))?.compared.change)
    }

    /// Takes the ops that have no hints out of the report, and keeps what a comparison needs of them.
    pub fn set_ops_aside(&mut self) {
        let ops = self.report.kernels.extract_if(.., |kernel| !kernel.is_annotated());
        self.ops_set_aside = condensed(&Vec::from_iter(ops));
    }

    fn traced(&self) -> Option<Traced<'_>> {
        let (overviews, ops): (Vec<_>, Vec<_>) = (self.report.all().chain(&self.ops_set_aside))
            .partition(|kernel| kernel.origin.detail == Detail::Program);
        Some(Traced {
            ops,
            overview: overviews.first().copied(),
            steps: self.report.steps.as_ref()?,
        })
    }
}

fn calls_by_file<'a>(ops: &[&'a KernelReport]) -> BTreeMap<&'a str, Calls<'a>> {
    let mut files: BTreeMap<&str, Calls> = BTreeMap::new();
    for op in ops {
        let Some(traced) = op.runs.traced.as_ref().filter(|it| !it.scope.is_empty()) else {
            continue;
        };
        for Place { file, line } in &op.launch {
            let calls = files.entry(file).or_default().entry(*line).or_default();
            calls.insert((&traced.scope, kind_of(op)));
        }
    }
    files
}

/// Follows a file's lines by the ops that they lead to, if more of them agree that way than where
/// they stand. That is so after an edit has moved them up or down.
fn shifted_lines(old: &Calls, new: &Calls) -> Option<BTreeMap<u32, u32>> {
    let [old_lines, new_lines] = [old, new].map(|calls| Vec::from_iter(calls.keys().copied()));
    let [old_calls, new_calls] = [old, new].map(|calls| Vec::from_iter(calls.values().map(Some)));
    let (mut pairs, mut agreeing) = (Vec::new(), 0);
    for step in diff(&old_calls, &new_calls) {
        match step {
            DiffStep::Same(from, to) => {
                pairs.push((from, to));
                agreeing += 1;
            }
            DiffStep::Replaced(from, to) if from.len() == to.len() => pairs.extend(from.zip(to)),
            DiffStep::Replaced(..) => {}
        }
    }
    let lines = pairs.into_iter().map(|(from, to)| (old_lines[from], new_lines[to])).collect();
    let in_place = old.iter().filter(|(line, calls)| new.get(line) == Some(calls)).count();
    (agreeing > in_place).then_some(lines)
}
