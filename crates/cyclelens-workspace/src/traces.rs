//! Reads the traces of one or many hosts, on every core.

use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use cyclelens_machine::PStates;
use cyclelens_tpu::{Trace, TracedKernel};

use crate::data::{Data, PallasCall};
use crate::recognize::{Input, Kind};
use crate::{FileProblem, LoadError};

/// A host that cannot be read becomes a warning, unless none can.
pub(crate) fn read(
    first: Input,
    others: &[PathBuf],
    device: Option<&str>,
    p_states: &PStates,
) -> Result<Data, LoadError> {
    let path = first.original.clone();
    let (next, first) = (AtomicUsize::new(0), Mutex::new(Some(first)));
    let read = |index: usize| {
        let input = match (index == 0).then(|| first.lock().ok()?.take()).flatten() {
            Some(input) => input,
            None => Input::open(&others[index.saturating_sub(1)])?,
        };
        if let Kind::Foreign(what) = input.kind {
            return Err(input.error(FileProblem::Foreign(what)));
        }
        let name = input.original.file_name().unwrap_or_default().to_string_lossy();
        let host = name.split(".xplane").next().and_then(|name| name.split(".trace").next());
        let host = if others.is_empty() { None } else { host };
        let read = if input.kind == Kind::TraceJson { Trace::of_json } else { Trace::of_xspace };
        input.check(read(input.path(), host, device))
    };
    let gathered = Mutex::new((None::<Trace>, Vec::new()));
    let work = || {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for result in indices.take_while(|&index| index <= others.len()).map(read) {
            let Ok(mut gathered) = gathered.lock() else { return };
            match result {
                Ok(trace) => gathered.0.get_or_insert_default().merge(trace),
                Err(error) => gathered.1.push(error),
            }
        }
    };
    std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        (1..cores.min(others.len() + 1)).for_each(|_| drop(scope.spawn(work)));
        work();
    });

    let (trace, mut errors) = gathered.into_inner().unwrap_or_default();
    let trace =
        trace.ok_or_else(|| errors.pop().unwrap_or(LoadError::Unrecognized(path.clone())))?;
    let (found, timeline) = trace
        .into_kernels(device, p_states)
        .map_err(|error| LoadError::Bad { path, problem: error.into() })?;
    let mut data = Data { overview: Some(found.overview), ..Data::default() };
    for TracedKernel { mut kernel, signature, lacks_code } in found.kernels {
        let index = data.kernels.len();
        kernel.pallas_call = signature.is_some().then_some(data.pallas_calls.len());
        data.pallas_calls.extend(signature.map(|signature| PallasCall {
            kernel: index,
            signature,
            lacks_code,
        }));
        data.kernels.push(kernel);
    }
    (data.report.steps, data.report.timeline) = (Some(found.steps), timeline);
    let started = found
        .started
        .filter(|&time| time > 0)
        .and_then(|time| jiff::Timestamp::from_nanosecond(time.into()).ok());
    data.report.created = started.map(|time| time.to_string());
    (data.report.versions, data.report.devices, data.report.warnings) =
        (found.versions, found.devices, found.warnings);
    data.report
        .warnings
        .extend(errors.iter().map(|error| format!("{error}. The other hosts are shown.")));
    Ok(data)
}
