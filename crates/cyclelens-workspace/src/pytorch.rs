//! Reads the traces of PyTorch's profiler. One for each rank of a program is one run.

use std::collections::BTreeSet;
use std::path::PathBuf;

use cyclelens_gpu::{Format, PyTorchRun, Rank};
use cyclelens_model::{FrontEnd, Kernel, KernelReport, OpKind, Scope, TraceChange, Traced};

use crate::LoadError;
use crate::data::Data;
use crate::recognize::{Input, Kind};

/// `files` are in the order of their names, which for one rank is that of their times. The last
/// decides which run and which of its windows of steps is read. `first` is the first, already open.
pub(crate) fn read(
    first: Input,
    files: &[PathBuf],
    device: Option<&str>,
) -> Result<Data, LoadError> {
    let later = files[1..].iter().rev().map(|path| Input::open(path));
    let mut inputs = later.chain([Ok(first)]).filter(|input| {
        input.as_ref().map_or(true, |input| input.kind == Kind::Gpu(Format::Kineto))
    });
    let last = inputs.next().ok_or_else(|| LoadError::Unrecognized(files[0].clone()))??;
    let rank = if files.len() > 1 { last.check(Rank::of(last.path()))? } else { None };
    let rank = rank.filter(|it| it.world_size > 1);
    let mut run = PyTorchRun::new(device);
    last.check(run.add(last.path(), rank.map(|it| it.rank)))?;

    let world_size = rank.map_or(1, |it| it.world_size);
    let (mut ranks, mut errors) = (BTreeSet::from([rank.map_or(0, |it| it.rank)]), Vec::new());
    while ranks.len() < world_size as usize
        && let Some(input) = inputs.next()
    {
        let mut add = |input: Input| {
            let rank = input.check(Rank::of(input.path()))?;
            if let Some(Rank { rank, .. }) = rank.filter(|it| it.world_size == world_size)
                && !ranks.contains(&rank)
                && input.check(run.add(input.path(), Some(rank)))?
            {
                ranks.insert(rank);
            }
            Ok(())
        };
        errors.extend(input.and_then(&mut add).err());
    }

    let profile = run.finish().map_err(|error| last.error(error))?;
    let mut data = Data { kernels: profile.kernels, overview: profile.overview, ..Data::default() };
    let report = &mut data.report;
    (report.steps, report.timeline) = (profile.steps, profile.timeline);
    (report.devices, report.warnings) = (profile.devices, profile.warnings);
    report
        .warnings
        .extend(errors.iter().map(|error| format!("{error}. The other ranks are shown.")));
    if ranks.len() + errors.len() < files.len() {
        let name = last.original.file_name().unwrap_or_default().to_string_lossy();
        let others = match ranks.len() - 1 {
            0 => String::new(),
            1 => ", with the same steps of one other rank".to_owned(),
            count => format!(", with the same steps of {count} other ranks"),
        };
        report.warnings.push(format!(
            "The folder has {} traces, and this is {name}{others}. To see another, name its file.",
            files.len()
        ));
    }
    Ok(data)
}

/// A trace need not show who launched a kernel. One whose `def` has been found is Triton's.
pub(crate) fn mark_triton_kernel(kernel: &mut Kernel) {
    let is_defined = kernel.identity.front_end == FrontEnd::Triton && kernel.definition.is_some();
    if let Some(op) =
        kernel.runs.traced.as_mut().filter(|op| is_defined && op.kind == OpKind::Custom)
    {
        op.kind = OpKind::Triton;
        op.category = op.category.take().map(|it| if it == "other" { "Triton".into() } else { it });
    }
}

/// A saved report may list each kernel of a call apart, and none as an op. The other side's calls
/// are then taken apart too, so that no kernel seems gone and none seems to have grown.
pub(crate) fn compare(
    sides: [&Traced; 2],
    of: impl FnOnce([&Traced; 2]) -> Option<TraceChange>,
) -> Option<TraceChange> {
    let is_on_gpu = |side: &&Traced| side.ops.iter().all(|op| op.hardware.is_gpu());
    let lacks_ops = |side: &&Traced| side.ops.iter().all(|op| op.runs.traced.is_none());
    if !(sides.iter().all(is_on_gpu) && sides.iter().any(lacks_ops)) {
        return of(sides);
    }
    let parts = sides.map(|side| {
        let parts = |(index, op)| kernels_of(op).into_iter().map(move |part| (index, part));
        Vec::from_iter(side.ops.iter().copied().enumerate().flat_map(parts))
    });
    let [before, after] = [0, 1]
        .map(|at| Traced { ops: parts[at].iter().map(|(_, part)| part).collect(), ..*sides[at] });
    let mut change = of([&before, &after])?;
    for (indices, parts) in change.ops.iter_mut().flat_map(|op| op.ops.iter_mut().zip(&parts)) {
        indices.iter_mut().for_each(|index| *index = parts[*index].0);
    }
    Some(change)
}

fn kernels_of(call: &KernelReport) -> Vec<KernelReport> {
    let of_part = |part: &Scope| {
        let (mut kernel, runs) = (call.clone(), part.runs?);
        kernel.runs.traced.as_mut()?.launches *= runs;
        kernel.time = Some(part.time? * runs.recip());
        if part.name != call.identity.name {
            let file = call.identity.id.strip_suffix(&call.identity.name).unwrap_or_default();
            kernel.identity.id = format!("{file}{}", part.name);
            kernel.identity.name.clone_from(&part.name);
        }
        Some(kernel)
    };
    let parts: Option<Vec<_>> = call.runs.scopes.iter().map(of_part).collect();
    parts.filter(|parts| !parts.is_empty()).unwrap_or_else(|| vec![call.clone()])
}
