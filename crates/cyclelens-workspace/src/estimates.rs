//! Where a trace has only a Pallas kernel's total, an estimate of that kernel lends it its lines.
//!
//! The lines of another compile would be wrong, so an estimate is lent only if it is known to be
//! of the kernel that ran.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use cyclelens_capture::{Capture, KernelRecord, Store};
use cyclelens_machine::Machine;
use cyclelens_model::{Basis, Clue, Kernel, Runs, format};
use cyclelens_source::{Text, Texts};
use cyclelens_tpu::Signature;

use crate::data::PallasCall;
use crate::from_capture::Placement;
use crate::{canonical, from_capture, variants};

/// Why an estimate is not lent. The later ones come closer to it, and the closest is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
enum Refusal {
    #[error("it is for another chip")]
    OtherTarget,
    #[error("it is a prediction, and only a compile can be matched with a trace")]
    Predicted,
    #[error("its operands have other shapes or types")]
    OtherTypes,
    #[error("it has another grid")]
    OtherGrid,
    #[error("it has other blocks or buffers")]
    OtherBlocks,
    #[error("its code is not the code that ran")]
    OtherCode,
    #[error("XLA kept other operands in VMEM for it")]
    OtherPlacement,
    #[error("its p-state has another clock rate than the one that the trace is read at")]
    OtherClock,
    #[error("the trace does not say which grid and blocks ran")]
    UnknownBlocks,
    #[error("it cannot be read")]
    Unreadable,
    #[error("the source has changed since it was made")]
    OtherSource,
    #[error("it is only a lower bound or a guess")]
    Uncertain,
    #[error("several differing estimates fit, and the trace does not say which of them ran")]
    Ambiguous,
}

#[derive(Clone, Copy)]
struct Estimate<'a> {
    capture: &'a Capture,
    record: &'a KernelRecord,
    placement: &'a Placement,
}

/// An estimate's kernel, and the texts that it was made of.
type Loan = (Kernel, Texts);

pub(crate) fn lend_lines(
    kernels: &mut [Kernel],
    calls: &[PallasCall],
    root: &Path,
    texts: &mut Texts,
) {
    let folders = if calls.is_empty() { Vec::new() } else { Store::of(root).list() };
    let captures: Vec<Capture> =
        folders.iter().filter_map(|folder| Capture::open(folder).ok()).collect();
    let mut placed = Vec::new();
    for capture in &captures {
        for record in capture.manifest.kernels.iter().filter(|record| record.error.is_none()) {
            let placements = from_capture::placements(capture, record).into_iter().flatten();
            placed.extend(placements.map(|placement| (capture, record, placement)));
        }
    }
    let estimates: Vec<Estimate> = (placed.iter())
        .map(|(capture, record, placement)| Estimate { capture, record, placement })
        .collect();
    for PallasCall { kernel: index, signature } in calls {
        let measured = &mut kernels[*index];
        match choose(measured, signature, &estimates, root, texts) {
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
fn choose(
    measured: &Kernel,
    traced: &Signature,
    estimates: &[Estimate],
    root: &Path,
    texts: &Texts,
) -> Result<Loan, Option<Refusal>> {
    let mut near: Vec<(u8, Estimate)> = (estimates.iter())
        .filter_map(|&estimate| Some((estimate.distance(measured, root)?, estimate)))
        .collect();
    near.sort_by_key(|&(distance, _)| distance);
    let mut closest = None;
    let mut chosen: Option<(u8, Estimate, Loan)> = None;
    for (distance, estimate) in near {
        if (chosen.as_ref())
            .is_some_and(|(least, first, _)| distance > *least || estimate.repeats(first))
        {
            continue;
        }
        match estimate.check(measured, traced).and_then(|()| estimate.read(root, texts)) {
            Ok(_) if chosen.is_some() => return Err(Some(Refusal::Ambiguous)),
            Ok(loan) => chosen = Some((distance, estimate, loan)),
            Err(refusal) => closest = closest.max(Some(refusal)),
        }
    }
    let (.., loan) = chosen.ok_or(closest)?;
    if loan.0.origin.is_uncertain() { Err(Some(Refusal::Uncertain)) } else { Ok(loan) }
}

impl Estimate<'_> {
    /// Says how well its launch matches the measured one, from 0 for the best, if it does at all.
    fn distance(&self, measured: &Kernel, root: &Path) -> Option<u8> {
        let (call, launch) = (measured.call.stack.first()?, self.record.launch.first()?);
        // XLA numbers an op's name and replaces its punctuation, and `vmap` and `grad` add to it.
        let letters = |name: &str| name.replace(|c: char| !c.is_alphanumeric(), "");
        let op = &measured.identity.name;
        let numbered = op.rsplit_once('.').filter(|(_, number)| number.parse::<u32>().is_ok());
        let (op, name) =
            (letters(numbered.map_or(op, |(stem, _)| stem)), letters(&self.record.name));
        let is_another = variants::launch_name(self.record).is_some() && !op.contains(&name);
        if is_another || measured.sources.path(call.file) != local(root, &launch.file) {
            return None;
        }
        match (call.line == launch.line, op == name) {
            (true, true) => Some(0),
            (true, false) => Some(1),
            (false, true) => Some(2),
            (false, false) => None,
        }
    }

    /// Compares all that the trace says of the kernel with what was compiled.
    fn check(&self, measured: &Kernel, traced: &Signature) -> Result<(), Refusal> {
        let require = |holds: bool, refusal| if holds { Ok(()) } else { Err(refusal) };
        // `trace.json` does not say which TPU it is from.
        let target = measured.identity.target.as_deref().unwrap_or_default();
        require(target == self.capture.manifest.target || target == "TPU", Refusal::OtherTarget)?;
        // Only a compile has the HLO that shows whether it is of the kernel that ran.
        require(!self.record.is_predicted, Refusal::Predicted)?;

        let folder =
            from_capture::placement_folder(self.capture, self.record.number, self.placement.index);
        let hlo = cyclelens_text::decode(&fs::read(folder.join("hlo.txt")).unwrap_or_default())
            .into_owned();
        let own = Signature::of(&hlo).ok_or(Refusal::Unreadable)?;
        // Some versions of JAX widen a `bool` before the call, so both forms of the types count.
        let launched: Vec<_> = self.record.operands.iter().map(variants::shape).collect();
        require([&own.operands, &launched].contains(&&traced.operands), Refusal::OtherTypes)?;
        match (&own.body, &traced.body) {
            (Some(own), Some(traced)) => {
                require(own.has_grid_of(traced), Refusal::OtherGrid)?;
                require(own.has_blocks_of(traced), Refusal::OtherBlocks)?;
                require(own == traced, Refusal::OtherCode)?;
                require(!own.has_dynamic_grid(), Refusal::UnknownBlocks)?;
            }
            (None, Some(_)) => return Err(Refusal::Unreadable),
            (_, None) => require(self.has_no_blocks(), Refusal::UnknownBlocks)?,
        }
        require(own.in_vmem == traced.in_vmem, Refusal::OtherPlacement)?;
        let clock = Machine::named(target).map(|it| it.clock_in(self.record.p_state.as_deref()));
        require(clock.is_none_or(|clock| clock == measured.clock), Refusal::OtherClock)
    }

    /// Whether the kernel has no grid, no `BlockSpec` and no parameter. Its source and its types
    /// then decide all the rest.
    fn has_no_blocks(&self) -> bool {
        let KernelRecord { grid, pipelined, operands, parameters, scratch, .. } = self.record;
        grid.is_empty()
            && pipelined.is_empty()
            && parameters.is_empty()
            && scratch.is_empty()
            && operands.iter().all(|operand| operand.block_spec.is_none())
    }

    /// Whether the two are of the same code and integer operands, as when a script is run twice.
    fn repeats(&self, other: &Estimate) -> bool {
        let (ours, theirs) = (self.record, other.record);
        let is_same = |a: &Option<String>, b: &Option<String>| a.is_some() && a == b;
        (is_same(&ours.key, &theirs.key) || is_same(&ours.code, &theirs.code))
            && self.file("scalars.json") == other.file("scalars.json")
    }

    /// Fails if it was made of another text than the one that the trace is shown on.
    fn read(&self, root: &Path, texts: &Texts) -> Result<Loan, Refusal> {
        let mut kernel = from_capture::kernel(self.capture, self.record, self.placement)
            .map_err(|_| Refusal::Unreadable)?;
        let mut stored_sources = Texts::new();
        for file in &mut kernel.sources.files {
            let stored = self.capture.source(file).and_then(|stored| fs::read(stored).ok());
            *file = local(root, file);
            stored_sources
                .extend(stored.map(|bytes| (file.clone(), Arc::new(Text::from_bytes(&bytes)))));
        }
        let has_changed = (stored_sources.iter()).any(|(path, stored)| {
            texts.get(path).is_some_and(|text| text.as_str() != stored.as_str())
        });
        if has_changed { Err(Refusal::OtherSource) } else { Ok((kernel, stored_sources)) }
    }

    fn file(&self, name: &str) -> Option<Vec<u8>> {
        fs::read(self.capture.kernel_folder(self.record.number).join(name)).ok()
    }
}

fn local(root: &Path, file: &str) -> String {
    canonical(&root.join(file)).to_string_lossy().into_owned()
}

/// Returns the estimate, stretched to the measured time.
fn scaled(measured: &Kernel, mut kernel: Kernel) -> Option<Kernel> {
    let (time, estimated) = (measured.time()?, kernel.time()?);
    kernel.stretch_to(kernel.clock?.cycles_in(time.into()));
    kernel.origin.method = Some(format!(
        "Only the kernel's time is measured. Its lines, stalls and loops are those of an estimate for {} ({}), scaled to that time.",
        kernel.identity.target.as_deref()?,
        format::time(estimated)
    ));
    kernel.origin.basis = Basis::Measured;
    kernel.origin.has_estimated_lines = true;
    kernel.origin.validation = None;
    kernel.work.peaks.hbm_bytes = measured.work.peaks.hbm_bytes;
    kernel.runs = Runs { scopes: Vec::new(), ..measured.runs.clone() };
    // One estimate may be lent to several ops, and these tell them apart.
    let (variant, program) = (&mut kernel.identity.variant, &measured.identity.variant.label);
    variant.add_clue(Clue::Program, Some(program).filter(|name| !name.is_empty()));
    variant.add_clue(Clue::Op, [&measured.identity.name]);
    Some(kernel)
}
