//! Hovers on lines, loops and kernels, in Markdown.

use std::collections::BTreeMap;

use cyclelens_model::format::{bar, counted, exact, file_name, percent, time};
use cyclelens_model::{
    Counters, Detail, Expression, KernelReport, LineReport, LoopKind, LoopReport, StallReason,
    Unit, Utilization, Wait, words,
};
use cyclelens_source::Fate;

use crate::markdown::{code, escape, message};
use crate::{File, Shown};

/// Of a line that several kernels share, this many are described.
const MOST_KERNELS: usize = 3;
const MOST_EXPRESSIONS: usize = 5;
const MOST_SCOPES: usize = 8;
const LONGEST_EXPRESSION: usize = 48;

pub fn hover(file: &File, line: u32) -> Option<String> {
    let describe = |(index, origin)| describe(file, &file.kernels[index], line, origin);
    let sections: Vec<String> =
        file.kernels_on(line).take(MOST_KERNELS).filter_map(describe).collect();
    (!sections.is_empty()).then(|| sections.join("\n\n---\n\n"))
}

fn describe(file: &File, shown: &Shown, line: u32, origin: u32) -> Option<String> {
    let (kernel, on) = (shown.kernel, shown.on_line(file.path, origin)?);
    let mut blocks = Vec::new();
    if shown.fate(file.path, origin) != Fate::Kept(line) {
        blocks.push(
            "**Stale.** This line has changed, so its figures no longer hold. Estimate again."
                .to_owned(),
        );
    } else if on.is_definition {
        blocks.extend(about_kernel(shown));
    } else if on.loops.is_empty() {
        blocks.extend(about_line(file, shown, on.line?, line));
    } else {
        blocks.extend(on.loops.iter().flat_map(|entry| about_loop(shown, entry)));
    }
    let mut origin = format!(
        "{} {} · {}",
        code(&kernel.name),
        escape(&kernel.variant),
        escape(&words::provenance(kernel, shown.age))
    );
    if shown.is_out_of_date {
        origin += " · **out of date**";
    }
    if let Some(method) = kernel.method.as_ref().filter(|_| !on.is_definition) {
        blocks.push(message(method));
    }
    if !on.is_definition && !kernel.assumptions.is_empty() {
        let assumptions = counted(kernel.assumptions.len() as u64, "assumption", "assumptions");
        origin += &match kernel.definition {
            Some(_) => format!(" · {assumptions} (hover the kernel's `def`)"),
            None => {
                kernel.assumptions.iter().map(|text| format!("\n- {}", message(text))).collect()
            }
        };
    }
    blocks.push(origin);
    Some(blocks.join("\n\n"))
}

fn about_kernel(shown: &Shown) -> Vec<String> {
    let kernel = shown.kernel;
    let each = if kernel.time_us.is_some() { " a launch" } else { "" };
    let mut blocks =
        vec![format!("**Kernel: {}**{each}", words::amount(kernel, kernel.cycles.unwrap_or(0)))];
    blocks.extend(utilization(kernel, &kernel.utilization));
    let mut facts: Vec<String> =
        shown.before(None).as_deref().map(escape).into_iter().chain(whole_kernel(kernel)).collect();
    let stalls = words::stalls(&kernel.stalls, kernel.cycles).filter(|_| !kernel.lower_bound);
    facts.extend(stalls.map(|stalls| format!("Stalled: {stalls}")));
    let rest = kernel.unattributed_cycles.filter(|&rest| rest > 0);
    facts.extend(rest.map(|rest| format!("On no line: {}", percent(kernel.share_of(rest)))));
    facts.extend(kernel.method.as_deref().map(message));
    facts.extend(kernel.assumptions.iter().map(|text| format!("Assumed: {}", message(text))));
    facts.extend(kernel.validation.iter().map(|text| format!("Accuracy: {}", message(text))));
    blocks.extend(bullets(&facts));
    blocks
}

/// What is known of the kernel as a whole, and of no line.
fn whole_kernel(kernel: &KernelReport) -> Vec<String> {
    let verdict = kernel.verdict.iter().map(|verdict| &verdict.message);
    let mut facts: Vec<String> = verdict.chain(&kernel.facts).map(|fact| message(fact)).collect();
    facts.extend(kernel.vmem.as_ref().map(|vmem| format!("VMEM: {}", words::vmem(vmem))));
    facts.extend(words::spread(kernel).map(|spread| format!("The {}", escape(&spread))));
    facts.extend(counted_by_hardware(kernel.counters.as_ref()));
    for scope in kernel.scopes.iter().take(MOST_SCOPES) {
        let length = scope
            .time_us
            .map(time)
            .or(scope.cycles.map(|cycles| counted(cycles, "cycle", "cycles")));
        let counters = scope.counters.as_ref().and_then(words::counters);
        let counters = counters.map_or(String::new(), |text| format!(" ({})", escape(&text)));
        facts.extend(
            length.map(|length| format!("Scope {}: {length}{counters}", code(&scope.name))),
        );
    }
    facts
}

fn counted_by_hardware(counters: Option<&Counters>) -> Option<String> {
    Some(format!("Hardware counters: {}", escape(&words::counters(counters?)?)))
}

/// What a GPU's main reason for stalling means.
fn advice(stalls: &BTreeMap<StallReason, u64>) -> Option<String> {
    let (reason, _) = stalls.iter().max_by_key(|(_, cycles)| **cycles)?;
    reason.meaning().map(message)
}

fn about_loop(shown: &Shown, entry: &LoopReport) -> Vec<String> {
    let cycles = entry.cycles.unwrap_or(0);
    let title = match entry.kind {
        LoopKind::Grid => "Grid",
        LoopKind::Loop => "Loop",
        LoopKind::Unrolled => "Unrolled loop",
    };
    let share = percent(shown.kernel.share_of(cycles));
    let kernel = shown.kernel;
    let mut facts =
        vec![words::iterations(entry).unwrap_or_else(|| "Summed over its lines".to_owned())];
    // The grid has the kernel's verdict instead.
    let bound =
        entry.bound.iter().filter(|_| entry.kind != LoopKind::Grid || kernel.verdict.is_none());
    facts.extend(bound.map(|bound| format!("Bound by {}", escape(bound))));
    let stalled = entry.stall_cycles.filter(|&stalled| stalled > 0 && cycles > 0);
    let reasons = words::stalls(&entry.stalls, entry.cycles)
        .map_or(String::new(), |list| format!(": {list}"));
    facts.extend(stalled.map(|stalled| {
        format!("Stalled in {} of it{reasons}", percent(stalled as f64 / cycles as f64))
    }));
    facts.extend(advice(&entry.stalls));
    facts.extend(counted_by_hardware(entry.counters.as_ref()));
    if entry.kind == LoopKind::Grid {
        facts.extend(whole_kernel(kernel));
    }
    facts.extend(entry.derived.then(|| "Tensor-core use is derived: the kernel's, by this loop's part of the matmuls and of the samples".to_owned()));
    if kernel.gpu
        && kernel.basis != cyclelens_model::Basis::Static
        && entry.utilization.mxu.is_none()
    {
        facts.push(
            "Tensor-core use is unknown: it takes an `.ncu-rep` with instructions".to_owned(),
        );
    }
    let head = format!(
        "**{title}: {}** · {share} of {}",
        words::amount(kernel, cycles),
        words::whole(kernel)
    );
    [Some(head), bullets(&facts), utilization(kernel, &entry.utilization)]
        .into_iter()
        .flatten()
        .collect()
}

fn about_line(file: &File, shown: &Shown, entry: &LineReport, line: u32) -> Vec<String> {
    let kernel = shown.kernel;
    let (own, inclusive) = (entry.cycles.unwrap_or(0), entry.inclusive_cycles.unwrap_or(0));
    let share = percent(kernel.share_of(inclusive));
    let head =
        format!("**{}** · {share} of {}", words::amount(kernel, inclusive), words::whole(kernel));
    let mut facts: Vec<String> = entry.ops.iter().map(|op| message(op)).collect();
    facts.extend(shown.before(Some(&entry.place)).as_deref().map(escape));
    if kernel.detail == Detail::Program {
        facts.extend(whole_kernel(kernel));
        return [Some(head), bullets(&facts)].into_iter().flatten().collect();
    }
    if inclusive > own {
        facts.push(format!(
            "In what it calls: {}",
            words::rounded(kernel, (inclusive - own) as f64)
        ));
    }
    let mut units: Vec<_> = entry.units.iter().collect();
    units.sort_by_key(|(_, cycles)| std::cmp::Reverse(**cycles));
    let units: Vec<String> = units
        .iter()
        .map(|(unit, cycles)| {
            format!("{} {}", unit.label(kernel.gpu), words::bare(kernel, **cycles as f64))
        })
        .collect();
    if !units.is_empty() {
        facts.push(format!("By unit: {}", units.join(", ")));
    }
    if let Some(stalls) =
        words::stalls(&entry.stalls, Some(inclusive)).filter(|_| !kernel.lower_bound)
    {
        facts.push(format!("Stalled: {stalls} of this line"));
        facts.extend(advice(&entry.stalls));
    }
    let describe = |wait: &Wait| {
        let place = shown.moved(&wait.place)?;
        let name = if place.file == file.path {
            "line ".to_owned()
        } else {
            format!("{}:", escape(file_name(&place.file)))
        };
        Some(format!(
            "{name}{} ({}, {})",
            place.line,
            wait.reason.label(),
            words::bare(kernel, wait.cycles as f64)
        ))
    };
    for (lead, waits) in [("Holds up", &entry.waiters), ("Waits for", &entry.waits_for)] {
        let notable = waits.iter().filter(|wait| wait.cycles * 100 >= inclusive);
        let listed: Vec<String> = notable.filter_map(describe).take(3).collect();
        facts.extend((!listed.is_empty()).then(|| format!("{lead} {}", listed.join(", "))));
    }
    if entry.instructions > 0 {
        let spills = if entry.spills > 0 {
            format!(", {} of them spills or fills", entry.spills)
        } else {
            String::new()
        };
        facts.push(counted(entry.instructions, "instruction", "instructions") + &spills);
    }
    if kernel.gpu {
        facts.extend((entry.matrix_instructions > 0).then(|| {
            counted(
                entry.matrix_instructions,
                "tensor-core instruction",
                "tensor-core instructions",
            )
        }));
        let accesses = entry.access_bytes.iter().rev();
        facts.extend(accesses.map(|(bytes, &count)| {
            format!(
                "{} of {bytes} bytes a thread",
                counted(count, "global access", "global accesses")
            )
        }));
        facts.extend(entry.registers.map(|live| format!("Up to {live} registers live")));
    }
    facts.extend(entry.recorded.map(|raw| {
        format!("The profiler recorded {} here, before blame", exact(raw.round() as u64))
    }));
    let source = file.text.line(line).unwrap_or_default();
    let expression = |expression: &Expression| {
        Some(format!(
            "{} {}",
            words::bare(kernel, expression.cycles as f64),
            code(&excerpt(source, expression, entry.place.line)?)
        ))
    };
    let expressions: Vec<String> =
        entry.expressions.iter().filter_map(expression).take(MOST_EXPRESSIONS).collect();
    let by_expression = bullets(&expressions).filter(|_| expressions.len() > 1);
    let by_expression =
        by_expression.map(|list| format!("By expression, without its parts:\n\n{list}"));
    [Some(head), bullets(&facts), by_expression].into_iter().flatten().collect()
}

/// The expression's text. A long one loses its middle, since its end is what sets it apart.
fn excerpt(source: &str, expression: &Expression, line: u32) -> Option<String> {
    let start = expression.column as usize;
    let text = match expression.end_line == line {
        true => source.get(start..expression.end_column as usize)?.to_owned(),
        false => format!("{} …", source.get(start..)?),
    };
    let characters: Vec<char> = text.chars().collect();
    if characters.len() <= LONGEST_EXPRESSION {
        return Some(text).filter(|text| !text.is_empty());
    }
    let half = LONGEST_EXPRESSION / 2;
    Some(
        characters[..half]
            .iter()
            .chain(&['…'])
            .chain(&characters[characters.len() - half..])
            .collect(),
    )
}

/// As a block of fixed width, which every editor aligns. The MXU is listed even when idle.
fn utilization(kernel: &KernelReport, utilization: &Utilization) -> Option<String> {
    let row = |(unit, busy): (Unit, f64)| {
        let useful = utilization
            .mxu_useful
            .filter(|&useful| unit == Unit::Mxu && percent(useful) != percent(busy));
        let useful =
            useful.map_or(String::new(), |useful| format!("  ({} useful FLOPs)", percent(useful)));
        format!("{:<6} {:>4} {}{useful}", unit.label(kernel.gpu), percent(busy), bar(busy, 20))
            .trim_end()
            .to_owned()
    };
    let rows: Vec<String> = utilization
        .known()
        .filter(|&(unit, busy)| busy > 0.0 || unit == Unit::Mxu)
        .map(row)
        .collect();
    (!rows.is_empty()).then(|| format!("```text\n{}\n```", rows.join("\n")))
}

fn bullets(items: &[String]) -> Option<String> {
    (!items.is_empty()).then(|| format!("- {}", items.join("\n- ")))
}
