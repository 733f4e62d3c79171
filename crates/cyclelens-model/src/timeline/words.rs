//! A timeline as labelled rows, which every view shows. Names from the trace are between backticks.

use super::activity::{Cause, HostActivity};
use super::figures::{Compile, Gap, Timeline};
use crate::Place;
use crate::format::{bytes, counted, percent, time};

/// A longer name is cut to this many characters.
const LONGEST_NAME: usize = 32;
/// The full form lists this many gaps, causes and compiles.
const LISTED: usize = 5;
/// The short form names a gap that is at least this share of the span.
const NOTABLE_GAP: f64 = 0.01;

pub type Row = (&'static str, String);
type WritePlace<'a> = &'a dyn Fn(&Place) -> String;

/// Returns one row for each topic on which there is something to say.
pub fn short(timeline: &Timeline, place: WritePlace) -> Vec<Row> {
    let gap = timeline.gaps.first().filter(|gap| timeline.share_of(gap.time) >= NOTABLE_GAP);
    let compiles = compiles(timeline).filter(|_| timeline.compiles.iter().flatten().count() > 0);
    let again = timeline.recompiles_by_line().into_iter().next().map(|(_, compiles)| {
        let at = compiles[0].place.as_ref().map(|at| format!(" at {}", place(at)));
        format!("{}{}{}", quoted(&compiles[0].name), when(&compiles), at.unwrap_or_default())
    });
    let rows = [
        ("span", Some(span(timeline))),
        ("longest gap", gap.map(|gap| time(gap.time) + &during(gap, place))),
        ("steps", steps(timeline)),
        ("compiles", compiles),
        ("recompiled", again),
        ("collectives", collectives(timeline)),
        ("peak memory", memory(timeline)),
    ];
    rows.into_iter().filter_map(|(label, text)| Some((label, text?))).collect()
}

/// Returns all that is known. A row that goes on with the list above it has an empty label.
pub fn full(timeline: &Timeline, place: WritePlace) -> Vec<Row> {
    let mut rows = vec![("span", span(timeline))];
    let mut list = |label, texts: &mut dyn Iterator<Item = String>| {
        rows.extend(texts.enumerate().map(|(at, text)| (if at == 0 { label } else { "" }, text)));
    };
    let gaps = timeline.gaps.iter().take(LISTED);
    let gap =
        |gap: &Gap| format!("{} at {}{}", time(gap.time), time(gap.start), during(gap, place));
    list("longest gaps", &mut gaps.map(gap));
    let causes = timeline.causes.iter().take(LISTED);
    let causes = causes.map(|it| format!("{} {}", time(it.time), activity(&it.host, place)));
    list("idle while", &mut { causes });
    list("steps", &mut steps(timeline).into_iter());
    let mut longest = Vec::from_iter(timeline.compiles.iter().flatten());
    longest.sort_by(|a, b| b.is_recompile.cmp(&a.is_recompile).then(b.time.0.total_cmp(&a.time.0)));
    let longest = longest.into_iter().take(LISTED).map(|compile| {
        one_compile(compile, place) + if compile.is_recompile { ", a recompile" } else { "" }
    });
    list("compiles", &mut compiles(timeline).into_iter().chain(longest));
    list("collectives", &mut collectives(timeline).into_iter());
    list("peak memory", &mut memory(timeline).into_iter());
    rows
}

/// Returns such words as "compiling `step` at train.py:28", or "in `sleep` in `batch` at train.py:18".
pub fn activity(host: &HostActivity, place: WritePlace) -> String {
    let mut text = match host.cause {
        Cause::Compile if host.name.is_empty() => "compiling".to_owned(),
        Cause::Compile => format!("compiling {}", quoted(&host.name)),
        Cause::OtherThread => format!("in {}, on another thread", quoted(&host.name)),
        _ => format!("in {}", quoted(&host.name)),
    };
    let caller = host.function.as_ref().filter(|it| **it != host.name && *it != "<module>");
    text.extend(caller.map(|function| format!(", from {}", quoted(function))));
    text.extend(host.place.as_ref().map(|at| format!(" at {}", place(at))));
    text
}

/// Returns such words as " in steps 1 and 6" or " 40 times", each with a space before it.
pub(super) fn when(compiles: &[&Compile]) -> String {
    let steps: Option<Vec<i64>> = compiles.iter().map(|compile| compile.step).collect();
    let mut steps = steps.unwrap_or_default();
    steps.dedup();
    match (compiles.len(), &steps[..]) {
        (1, []) => String::new(),
        (1, [step]) => format!(" in step {step}"),
        (2, [first, last]) => format!(" in steps {first} and {last}"),
        (3, [first, second, last]) => format!(" in steps {first}, {second} and {last}"),
        (2, []) => " twice".to_owned(),
        (count, []) => format!(" {count} times"),
        (count, [step]) => format!(" {count} times in step {step}"),
        (count, [first, .., last]) => format!(" {count} times in steps {first} to {last}"),
    }
}

/// Writes the idle time as a share of the span. A device that worked at all is not idle for 100%.
pub fn idle_share(timeline: &Timeline) -> String {
    let share = percent(timeline.share_of(timeline.idle));
    if share == "100%" && timeline.idle.0 < timeline.span.0 { ">99%".to_owned() } else { share }
}

/// Puts a name from the trace between backticks, and cuts a long one.
pub fn quoted(name: &str) -> String {
    let mut letters = name.chars().filter(|&letter| letter != '`' && !letter.is_control());
    let kept = String::from_iter(letters.by_ref().take(LONGEST_NAME));
    format!("`{kept}{}`", if letters.next().is_some() { "…" } else { "" })
}

fn span(timeline: &Timeline) -> String {
    let idle = format!("{} ({})", time(timeline.idle), idle_share(timeline));
    let devices = match timeline.devices.len() {
        0 | 1 => String::new(),
        count => format!(", on the mean of {count} devices"),
    };
    let joint = timeline.joint_span.map(|it| format!(", which together span {}", time(it)));
    format!("{}, idle for {idle}{devices}{}", time(timeline.span), joint.unwrap_or_default())
}

fn during(gap: &Gap, place: WritePlace) -> String {
    match (&gap.host, gap.host_time) {
        (Some(host), None) => format!(", the host {}", activity(host, place)),
        (Some(host), Some(part)) => format!(", {} of it {}", time(part), activity(host, place)),
        (None, _) => ", whose cause the trace does not show".to_owned(),
    }
}

fn steps(timeline: &Timeline) -> Option<String> {
    let steps = timeline.steps.as_ref()?;
    let count = match &steps.program {
        Some(program) => format!("{} of {}", counted(steps.count, "run", "runs"), quoted(program)),
        None => steps.count.to_string(),
    };
    let (median, slowest) = (time(steps.median), time(steps.slowest));
    Some(match steps.count {
        1 => format!("{count}, of {median}"),
        _ => format!("{count}, median {median}, slowest {slowest} (step {})", steps.slowest_step),
    })
}

fn compiles(timeline: &Timeline) -> Option<String> {
    let count = timeline.compiles.as_ref()?.len();
    let all = format!("{count}, taking {}", time(timeline.compile_time()?));
    Some(match timeline.recompiles().count() as u64 {
        _ if count == 0 => "none".to_owned(),
        0 => all,
        again => format!("{all}, with {}", counted(again, "recompile", "recompiles")),
    })
}

fn one_compile(compile: &Compile, place: WritePlace) -> String {
    let mut text = time(compile.time);
    text.extend((!compile.name.is_empty()).then(|| format!(" for {}", quoted(&compile.name))));
    text.extend(compile.step.map(|step| format!(" in step {step}")));
    text.extend(compile.place.as_ref().map(|at| format!(" at {}", place(at))));
    text
}

fn collectives(timeline: &Timeline) -> Option<String> {
    let collectives = timeline.collectives?;
    Some(format!(
        "{}, of which {} is exposed ({} of the span)",
        time(collectives.time),
        time(collectives.exposed),
        percent(timeline.share_of(collectives.exposed))
    ))
}

fn memory(timeline: &Timeline) -> Option<String> {
    let peak = timeline.peak_memory?;
    let capacity = peak.capacity.map(|all| format!(" of {}", bytes(all)));
    Some(bytes(peak.used) + &capacity.unwrap_or_default())
}
