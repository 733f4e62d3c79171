//! The phrases that a report opens with: where the cost is, and what to try next.

use std::borrow::Cow;

use crate::format::{counted, exact};
use crate::{Basis, Bound, Cost, KernelReport, LineReport, Place};

use super::{bare, share};

/// A report opens with this many lines.
const LISTED: usize = 5;

/// The lines that cost most by themselves. A line that only calls others is not among them.
pub struct Hottest<'a> {
    pub lines: Vec<HotLine<'a>>,
    /// Where the remaining cost is, if there is any.
    pub rest: Option<String>,
}

/// A figure that the line does not have is an empty string.
pub struct HotLine<'a> {
    pub place: &'a Place,
    /// Its text, or else the name of its function.
    pub source: Cow<'a, str>,
    /// Its own cost as a part of the total, from 0 to 1.
    pub fraction: f64,
    pub cost: String,
    pub share: String,
    /// The part of its own cost in which it stalls.
    pub stalled: String,
    pub spills: String,
}

impl<'a> Hottest<'a> {
    pub fn of(kernel: &'a KernelReport) -> Hottest<'a> {
        let all = kernel.hottest_lines();
        let (listed, others) = all.split_at(all.len().min(LISTED));
        let row = |line: &&'a LineReport| HotLine {
            place: &line.place,
            source: source_or_name(line),
            fraction: kernel.share_of(line.own),
            cost: bare(kernel, line.own),
            share: share(kernel, line.own),
            stalled: own_stalls(kernel, line),
            spills: if line.spills == 0 { String::new() } else { exact(line.spills) },
        };
        let on_others: Cost = others.iter().map(|line| line.own).sum();
        let count = counted(others.len() as u64, "other line", "other lines");
        let parts =
            [(on_others, count.as_str()), (kernel.unattributed.unwrap_or_default(), "no line")];
        let parts = parts.iter().filter(|(cost, _)| !cost.is_zero());
        let parts =
            Vec::from_iter(parts.map(|(cost, at)| format!("{} is on {at}", share(kernel, *cost))));
        Hottest {
            lines: listed.iter().map(row).collect(),
            rest: (!parts.is_empty()).then(|| parts.join(", and ") + "."),
        }
    }

    pub fn has_stalls(&self) -> bool {
        self.lines.iter().any(|line| !line.stalled.is_empty())
    }

    pub fn has_spills(&self) -> bool {
        self.lines.iter().any(|line| !line.spills.is_empty())
    }
}

/// Returns a line's text without its indentation. Where that is not known, it returns such words as
/// `in forward`, or else nothing.
pub fn source_or_name(line: &LineReport) -> Cow<'_, str> {
    match line.name_without_source() {
        Some(name) => format!("in {name}").into(),
        None => line.source.as_deref().unwrap_or_default().trim().into(),
    }
}

/// `31%`, the part of a line's own cost in which it stalls. It is empty if the line does not stall.
pub fn own_stalls(kernel: &KernelReport, line: &LineReport) -> String {
    let stalled = line.stalled.filter(|stalled| !stalled.is_zero());
    stalled.map_or(String::new(), |stalled| super::ratio(kernel, stalled.share_of(line.own)))
}

/// Counts a kernel's spills. A GPU compile has them among its facts already.
pub fn spills(kernel: &KernelReport) -> Option<String> {
    let is_untold = kernel.origin.basis != Basis::Static && kernel.program.is_none();
    let count = kernel.spills.filter(|&count| count > 0 && is_untold)?;
    let instructions =
        counted(count, "instruction saves or restores", "instructions save or restore");
    Some(format!("{instructions} a register."))
}

/// Says what to try on a kernel that has no finding.
pub fn step_without_findings(kernel: &KernelReport) -> Option<&'static str> {
    if kernel.origin.is_uncertain() {
        return Some("Read what is assumed before you act on this figure.");
    }
    Some(match kernel.verdict.as_ref().map(|verdict| verdict.bound) {
        Some(Bound::Mxu) => "There is no finding. Try fewer FLOPs, or narrower operands.",
        Some(Bound::Hbm) => "There is no finding. Try moving fewer bytes.",
        Some(Bound::Vector | Bound::Scalar) => {
            "There is no finding. Try taking work off the unit that is full."
        }
        _ if kernel.origin.basis == Basis::Static || kernel.hottest_lines().is_empty() => {
            return None;
        }
        _ => "There is no finding. Start with the hottest line.",
    })
}

/// Lists the method, the assumptions and the accuracy of a figure, each under its label.
pub fn caveats(kernel: &KernelReport) -> Vec<(&'static str, String)> {
    let origin = &kernel.origin;
    let method = origin.method.iter().map(|method| ("method", method.clone()));
    let assumed = origin.assumptions.iter().map(|assumption| ("assumed", assumption.to_string()));
    let accuracy = origin.validation.iter().map(|validation| ("accuracy", validation.clone()));
    method.chain(assumed).chain(accuracy).collect()
}
