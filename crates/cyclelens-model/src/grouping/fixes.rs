//! Ranks the families of kernels by the time that working on them could save.
//!
//! That is a family's time, less what its known work needs at the chip's peaks. So a kernel that
//! states no work has all its time at stake, and one that is near a peak has little.

use cyclelens_machine::Microseconds;

use super::advice;
use crate::bound::SATURATED;
use crate::breakdown::words;
use crate::format::{percent, time};
use crate::rates::{is_above_peak, is_collective, limit};
use crate::{Code, Detail, Finding, Fix, Group, KernelReport, OpKind, Severity};

/// Less than this share of the ops' time is not worth a finding.
const WORTHWHILE: f64 = 0.05;
/// Where the time is spread over many small kernels, the first of them is still named.
const LEAST_FOR_FIRST: f64 = 0.01;
/// A known loss of this share of the span is a warning.
const SERIOUS: f64 = 0.1;

const CODES: [Code; 4] =
    [Code::BelowRoofline, Code::UnknownEfficiency, Code::TransferWait, Code::HotKernel];

/// `all` is the time of all the ops. It is the trace's own if `is_whole`. A GPU copies beside its
/// kernels, so its copies cost no more than the time in which it was `only_copying`.
pub(super) fn of(
    families: &[Group],
    kernels: &[KernelReport],
    all: Microseconds,
    is_whole: bool,
    only_copying: Option<Microseconds>,
) -> Vec<Fix> {
    let large = families.iter().filter(|family| family.time.0 >= LEAST_FOR_FIRST * all.0);
    let fixes =
        large.filter_map(|family| fix(family, kernels, is_whole.then_some(all), only_copying));
    let mut fixes = Vec::from_iter(fixes.filter(|fix| fix.at_stake.0 >= LEAST_FOR_FIRST * all.0));
    fixes.sort_by(|a, b| b.at_stake.0.total_cmp(&a.at_stake.0));
    fixes.truncate(fixes.partition_point(|fix| fix.at_stake.0 >= WORTHWHILE * all.0).max(1));
    fixes
}

/// Replaces those that an earlier call, or a saved report, has left. `whole` is the trace's span.
pub(super) fn add_findings(overview: &mut KernelReport, fixes: &[Fix], whole: Microseconds) {
    overview.findings.retain(|finding| !CODES.contains(&finding.code));
    overview.findings.extend(fixes.iter().map(|fix| {
        let share = fix.at_stake.0 / whole.0;
        let is_serious =
            share >= SERIOUS && matches!(fix.code, Code::BelowRoofline | Code::TransferWait);
        Finding {
            code: fix.code,
            severity: if is_serious { Severity::Warning } else { Severity::Information },
            place: fix.place.clone(),
            message: fix.message(),
            at_stake: Some(share).filter(|share| share.is_finite()),
            ..Finding::default()
        }
    }));
    overview.findings = overview.findings_by_urgency().into_iter().cloned().collect();
}

fn fix(
    family: &Group,
    kernels: &[KernelReport],
    all: Option<Microseconds>,
    only_copying: Option<Microseconds>,
) -> Option<Fix> {
    let ops = || family.ops.iter().map(|&index| &kernels[index]);
    let main = ops().max_by(|a, b| at_stake(a).total_cmp(&at_stake(b)))?;
    let (efficiency, kind) = (&family.efficiency, main.runs.traced.as_ref()?.kind);
    let at_stake = efficiency.savable.unwrap_or(Microseconds(ops().map(at_stake).sum()));
    if at_stake.0 <= (1.0 - SATURATED) * family.time.0 {
        return None;
    }
    let most = only_copying.filter(|_| kind == OpKind::Transfer && main.hardware.is_gpu());
    let at_stake = most.filter(|most| *most < at_stake).unwrap_or(at_stake);
    let share = all
        .map_or(String::new(), |all| format!(" ({} of the ops)", percent(family.time.0 / all.0)));
    let takes = format!("`{}` takes {}{share}", family.name, time(family.time));
    let own = main.findings_by_urgency().into_iter().find(|it| it.code != Code::Budget);
    let own = own.filter(|_| main.origin.detail == Detail::Lines);
    let unknown = Microseconds(ops().filter(|op| !is_judged(op)).map(KernelReport::weight).sum());
    let (code, problem) = match (&efficiency.verdict, words::cell(efficiency)) {
        // Such a kernel has findings of its own, which say more than its rates do.
        (_, rates) if main.origin.detail == Detail::Lines => {
            (Code::HotKernel, takes + &rates.map_or(".".to_owned(), |it| format!(" at {it}.")))
        }
        _ if matches!(kind, OpKind::Transfer | OpKind::Offload) => {
            (Code::TransferWait, format!("{takes}, and computes nothing."))
        }
        (Some(verdict), _) => {
            let (share, saved) = (percent(verdict.of_limit), time(at_stake));
            let problem =
                format!("{takes} at {share} of its limit, so up to {saved} can be saved.");
            (Code::BelowRoofline, problem)
        }
        (None, _) if unknown.0 == 0.0 => (
            Code::BelowRoofline,
            format!("{takes}, of which up to {} can be saved.", time(at_stake)),
        ),
        (None, _) if ops().any(is_judged) => {
            let part = format!("the efficiency of {} of that is not known", time(unknown));
            (Code::UnknownEfficiency, format!("{takes}, and {part}."))
        }
        (None, Some(rates)) if efficiency.of_peak.highest().is_some_and(|it| it.1 > 0.0) => (
            Code::UnknownEfficiency,
            format!("{takes} at {rates}, and its other work is not known."),
        ),
        (None, Some(rates)) => {
            (Code::UnknownEfficiency, format!("{takes} at {rates}, and its limit is not known."))
        }
        (None, None) => {
            (Code::UnknownEfficiency, format!("{takes}, and its efficiency is not known."))
        }
    };
    Some(Fix {
        name: family.name.clone(),
        code,
        place: main.launch.first().or(family.places.first()).cloned(),
        at_stake,
        problem,
        advice: match own {
            Some(finding) => format!("Its first finding: {}", finding.message),
            None => advice::on(main, kind).to_owned(),
        },
    })
}

/// The timeline tells how much of a collective is exposed, which is all that could be saved of it.
/// An op that seems to run above a peak is fast for its size, by however much, and one that is near
/// a peak has little to gain.
fn at_stake(op: &KernelReport) -> f64 {
    if is_collective(op) || is_above_peak(op) {
        return 0.0;
    }
    let share = limit(op).map_or(0.0, |limit| limit.share);
    if share < SATURATED { op.weight() * (1.0 - share) } else { 0.0 }
}

/// Whether enough of an op's work is known to say how good it is.
fn is_judged(op: &KernelReport) -> bool {
    is_above_peak(op) || limit(op).is_some_and(|limit| limit.is_certain)
}
