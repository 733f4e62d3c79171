//! Gives a Pallas kernel that a trace has only timed the lines of an estimate of it.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use cyclelens_capture::{Capture, KernelRecord, Store};
use cyclelens_model::{Basis, Kernel, Quantity, format};
use cyclelens_source::{Text, Texts};

use crate::{canonical, from_capture};

/// `calls` are indices into `kernels`, each with its op's HLO.
pub(crate) fn lend_lines(
    kernels: &mut [Kernel],
    calls: &[(usize, String)],
    root: &Path,
    texts: &mut Texts,
) {
    let folders = if calls.is_empty() { Vec::new() } else { Store::of(root).list() };
    let captures: Vec<Capture> =
        folders.iter().filter_map(|folder| Capture::open(folder).ok()).collect();
    for (index, hlo) in calls {
        let measured = &kernels[*index];
        let records = captures.iter().flat_map(|capture| {
            capture.manifest.kernels.iter().map(move |record| (capture, record))
        });
        let mut same =
            records.filter(|(capture, record)| is_same(measured, hlo, capture, record, root));
        if let Some(scaled) =
            same.find_map(|(capture, record)| scaled(measured, capture, record, root, texts))
        {
            kernels[*index] = scaled;
        }
    }
}

fn local(root: &Path, file: &str) -> String {
    canonical(&root.join(file)).to_string_lossy().into_owned()
}

/// Launched from the same line, for the same chip, on operands of the same shapes.
fn is_same(
    measured: &Kernel,
    hlo: &str,
    capture: &Capture,
    record: &KernelRecord,
    root: &Path,
) -> bool {
    let (Some(call), Some(launch)) = (measured.launch.first(), record.launch.first()) else {
        return false;
    };
    let is_named = measured.name.split('.').next() == Some(&record.name);
    let is_here = measured.sources.path(call.file) == local(root, &launch.file)
        && (call.line == launch.line || is_named);
    // `trace.json` does not say which TPU it is from.
    let is_on_target = measured
        .target
        .as_ref()
        .is_some_and(|target| *target == capture.manifest.target || target == "TPU");
    let has_shape = |operand| {
        hlo.replace("s32[", "i32[")
            .replace("s8[", "i8[")
            .replace("s16[", "i16[")
            .contains(&from_capture::shape(operand))
    };
    record.error.is_none()
        && is_here
        && is_on_target
        && record.operands.iter().filter(|operand| !operand.dtype.contains("float8")).all(has_shape)
}

/// None if the estimate was of another text than the one that the trace is shown on.
fn scaled(
    measured: &Kernel,
    capture: &Capture,
    record: &KernelRecord,
    root: &Path,
    texts: &mut Texts,
) -> Option<Kernel> {
    let mut kernel =
        from_capture::kernel(capture, record).ok().filter(|kernel| !kernel.is_lower_bound)?;
    let mut copies = Texts::new();
    for file in &mut kernel.sources.files {
        let copy = capture.source(file).and_then(|copy| fs::read(copy).ok());
        *file = local(root, file);
        copies.extend(copy.map(|bytes| (file.clone(), Arc::new(Text::from_bytes(&bytes)))));
    }
    if copies
        .iter()
        .any(|(path, copy)| texts.get(path).is_some_and(|text| text.as_str() != copy.as_str()))
    {
        return None;
    }
    let (time, estimated) = (measured.time_us(measured.cycles?)?, kernel.time_us(kernel.cycles?)?);
    texts.append(&mut copies);
    kernel.stretch_to(time * 1000.0 * kernel.clock_ghz?);
    kernel.method = Some(format!(
        "Only the kernel's time is measured. Its lines, stalls and loops are those of an estimate for {} ({}), scaled to that time.",
        capture.manifest.target,
        format::time(estimated)
    ));
    Some(Kernel {
        basis: Basis::Measured,
        quantity: Quantity::Cycles,
        launches: measured.launches,
        devices: measured.devices.clone(),
        counters: measured.counters.clone(),
        validation: None,
        ..kernel
    })
}
