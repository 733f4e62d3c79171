//! Where a trace has only a Pallas kernel's total, an estimate of that kernel lends it its lines.
//!
//! The lines of another kernel would be wrong, so an estimate is lent only if it is known to be
//! of the kernel that ran. A compile is preferred to a prediction.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use cyclelens_capture::{Capture, Store};
use cyclelens_machine::{Machine, Microseconds};
use cyclelens_model::{
    Amount, Assumption, Basis, Clue, Compiled, Detail, Hardware, Instruction, Kernel, Place, Runs,
    Unit, WithoutCompiler, format,
};
use cyclelens_source::{Text, Texts};

use crate::from_capture::Placement;
use crate::matching::{Estimate, MeasuredCall, Refusal};
use crate::{canonical, from_capture};

/// An estimate's kernel, and the texts that it was made of.
type Loan = (Kernel, Texts);

/// Beyond this factor, the estimate is of another kernel or misses what most of the time goes to.
const MOST_STRETCH: f64 = 2.0;

pub(crate) fn lend_lines(
    kernels: &mut [Kernel],
    calls: &[MeasuredCall],
    root: &Path,
    texts: &mut Texts,
) {
    let is_wanted = calls.iter().any(|call| call.lacks_code);
    let folders = if is_wanted { Store::of(root).list() } else { Vec::new() };
    let captures: Vec<Capture> =
        folders.iter().filter_map(|folder| Capture::open(folder).ok()).collect();
    let mut estimates = Vec::new();
    for capture in &captures {
        for record in capture.manifest.kernels.iter().filter(|record| record.error.is_none()) {
            for placement in from_capture::placements(capture, record).into_iter().flatten() {
                estimates
                    .push((Estimate { capture, record, placement: placement.index }, placement));
            }
        }
    }
    for measured in kernels {
        let Some(call) = measured.pallas_call.map(|at| &calls[at]).filter(|it| it.lacks_code)
        else {
            continue;
        };
        // The code that a trace has of its own is nearer to the truth than a prediction.
        let has_lines = measured.origin.detail == Detail::Lines;
        let useful = estimates.iter().filter(|(it, _)| !(has_lines && it.record.is_predicted));
        match choose(call, useful, root, texts) {
            Ok((estimate, mut stored_sources)) => {
                if let Some(scaled) = scaled(measured, estimate) {
                    *measured = scaled;
                    texts.append(&mut stored_sources);
                }
            }
            Err(Some(refusal)) => {
                let said = measured.origin.method.take().map_or(String::new(), |said| said + " ");
                measured.origin.method =
                    Some(format!("{said}An estimate of it is not used, since {refusal}."));
            }
            Err(None) => {}
        }
    }
}

/// Finds the newest estimate of the kernel that ran. There is no refusal if none is of its launch.
fn choose<'a>(
    measured: &MeasuredCall,
    estimates: impl Iterator<Item = &'a (Estimate<'a>, Placement)>,
    root: &Path,
    texts: &Texts,
) -> Result<Loan, Option<Refusal>> {
    let mut near = Vec::from_iter(estimates.filter_map(|(estimate, placement)| {
        let launch = estimate.record.launch.first()?;
        let launch = Place { file: local(root, &launch.file), line: launch.line };
        let rank = (estimate.distance(&launch, measured)?, estimate.record.is_predicted);
        Some((rank, estimate, placement))
    }));
    near.sort_by_key(|&(rank, ..)| rank);
    let mut closest = None;
    let mut chosen: Option<(_, &Estimate, Loan)> = None;
    for (rank, estimate, placement) in near {
        if chosen.as_ref().is_some_and(|(best, first, _)| rank > *best || estimate.repeats(first)) {
            continue;
        }
        match estimate
            .check(measured)
            .and_then(|()| read(estimate, placement, measured, root, texts))
        {
            Ok(_) if chosen.is_some() => return Err(Some(Refusal::Ambiguous)),
            Ok(loan) => chosen = Some((rank, estimate, loan)),
            Err(refusal) => closest = closest.max(Some(refusal)),
        }
    }
    let (.., loan) = chosen.ok_or(closest)?;
    if loan.0.origin.is_uncertain() {
        return Err(Some(Refusal::Uncertain));
    }
    let chip = measured.target.as_deref().and_then(Machine::named);
    check_stretch(&loan.0, measured.time.ok_or(None)?, chip)?;
    Ok(loan)
}

/// Fails if `estimate` cannot be believed once it is stretched to the measured `time`.
fn check_stretch(
    estimate: &Kernel,
    time: Microseconds,
    chip: Option<&Machine>,
) -> Result<(), Refusal> {
    let own = estimate.time().ok_or(Refusal::Unreadable)?;
    let stretch = time.0 / own.0;
    if !(1.0 / MOST_STRETCH..=MOST_STRETCH).contains(&stretch) {
        let mark = if estimate.origin.is_predicted() { "~" } else { "" };
        return Err(Refusal::TooFar(format!("{mark}{}", format::time(own))));
    }
    let Some(chip) = chip else { return Ok(()) };
    let moving = estimate.work.hbm_total().map(|size| chip.hbm.peak.value.time_to_move(size));
    if moving.is_some_and(|moving| time < moving.into()) {
        return Err(Refusal::AbovePeak("HBM"));
    }
    let cycles = estimate.total.map_or(0.0, Amount::count) * stretch;
    let is_overfull = |&unit: &Unit| {
        let busy: f64 = estimate.code.instructions.iter().map(|it| it.busy[unit]).sum();
        let capacity = estimate.code.capacity[unit];
        capacity > 0.0 && busy > capacity * cycles
    };
    let overfull = Unit::ALL.into_iter().find(is_overfull);
    overfull.map_or(Ok(()), |unit| Err(Refusal::AbovePeak(unit.label_on_tpu())))
}

/// Fails if `estimate` was made of another text than the one that the trace is shown on.
fn read(
    estimate: &Estimate,
    placement: &Placement,
    measured: &MeasuredCall,
    root: &Path,
    texts: &Texts,
) -> Result<Loan, Refusal> {
    let Estimate { capture, record, .. } = *estimate;
    let mut kernel = match record.is_predicted {
        true => estimate.predict(measured)?,
        false => {
            from_capture::kernel(capture, record, placement).map_err(|_| Refusal::Unreadable)?
        }
    };
    let mut stored_sources = Texts::new();
    for file in &mut kernel.sources.files {
        let stored = capture.source(file).and_then(|stored| fs::read(stored).ok());
        *file = local(root, file);
        stored_sources
            .extend(stored.map(|bytes| (file.clone(), Arc::new(Text::from_bytes(&bytes)))));
    }
    let has_changed = (stored_sources.iter())
        .any(|(path, stored)| texts.get(path).is_some_and(|text| text.as_str() != stored.as_str()));
    if has_changed { Err(Refusal::OtherSource) } else { Ok((kernel, stored_sources)) }
}

fn local(root: &Path, file: &str) -> String {
    canonical(&root.join(file)).to_string_lossy().into_owned()
}

/// Returns the estimate, stretched to the measured time.
fn scaled(measured: &Kernel, mut kernel: Kernel) -> Option<Kernel> {
    let (estimated, is_predicted) = (format::time(kernel.time()?), kernel.origin.is_predicted());
    let (what, mark) = if is_predicted { ("a prediction", "~") } else { ("an estimate", "") };
    let source = format!("{what} for {} ({mark}{estimated})", kernel.identity.target.as_deref()?);
    kernel.origin.method = Some(match measured.total? {
        Amount::Cycles(_) => format!(
            "Only the kernel's time is measured. Its lines, stalls and loops are those of {source}, scaled to that time."
        ),
        _ => {
            keep_only_lines(&mut kernel);
            format!(
                "Only the kernel's time is measured. Its lines are those of {source}, scaled to that time. The trace does not say which chip ran it, and on another chip they would differ."
            )
        }
    });
    kernel.stretch_to(measured.total?);
    (kernel.clock, kernel.pallas_call) = (measured.clock, measured.pallas_call);
    kernel.identity.target.clone_from(&measured.identity.target);
    let origin = &mut kernel.origin;
    origin.basis = Basis::Measured;
    (origin.has_estimated_lines, origin.has_predicted_lines) = (true, is_predicted);
    (origin.validation, origin.earned_range) = (None, None);
    origin.assumptions.retain(|it| *it != Assumption::Predicted(WithoutCompiler::MayNotCompile));
    kernel.work.peaks.hbm_bytes = measured.work.peaks.hbm_bytes;
    kernel.runs = Runs { scopes: Vec::new(), ..measured.runs.clone() };
    // One estimate may be lent to several ops, and these tell them apart.
    let (variant, program) = (&mut kernel.identity.variant, &measured.identity.variant.label);
    variant.add_clue(Clue::Program, Some(program).filter(|name| !name.is_empty()));
    variant.add_clue(Clue::Op, [&measured.identity.name]);
    Some(kernel)
}

/// Drops all that would claim the estimate's chip for the one that ran.
fn keep_only_lines(kernel: &mut Kernel) {
    let line = |all: Instruction| Instruction {
        work: all.work + all.stalled(),
        text: all.text,
        stack: all.stack,
        executions: all.executions,
        ..Instruction::default()
    };
    let instructions =
        std::mem::take(&mut kernel.code.instructions).into_iter().map(line).collect();
    kernel.code = Compiled { instructions, ..Compiled::default() };
    kernel.hardware = Hardware::default();
    kernel.origin.lacks_stalls = true;
}

#[cfg(test)]
mod tests {
    use cyclelens_machine::{Bytes, Cycles};

    use super::*;

    #[test]
    fn a_stretch_may_not_break_a_peak() {
        let chip = Machine::named("v6e").unwrap();
        let mut idle = Kernel { clock: Some(chip.clock.value), ..Kernel::default() };
        idle.total = Some(Amount::Cycles(Cycles(100_000.0)));
        let time = idle.time().unwrap();

        // Each of these two is at 80% of one peak.
        let (mut multiplying, mut moving) = (idle.clone(), idle);
        let mut matmul = Instruction::default();
        (matmul.busy[Unit::Mxu], multiplying.code.capacity[Unit::Mxu]) = (160_000.0, 2.0);
        multiplying.code.instructions.push(matmul);
        let size = 0.8 * time.0 * chip.hbm.peak.value.0 * 1e3;
        moving.work.hbm_both_ways = Some(Bytes(size as u64));
        for (kernel, name) in [(multiplying, "MXU"), (moving, "HBM")] {
            assert_eq!(check_stretch(&kernel, time * 0.81, Some(chip)), Ok(()));
            let refusal = Refusal::AbovePeak(name);
            assert_eq!(check_stretch(&kernel, time * 0.79, Some(chip)), Err(refusal));
        }
    }
}
