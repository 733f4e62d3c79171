//! The way into a trace, whichever of its two formats a file has.

use std::path::Path;

use cyclelens_machine::PStates;
use cyclelens_model::Timeline;

use super::kernels::{self, Kernels};
use super::timeline::Parts;
use super::totals::{self, Totals};
use super::{TraceError, chrome, recorded, xspace};

/// One host's trace, or several hosts' together.
#[derive(Default)]
pub struct Trace(Totals);

impl Trace {
    /// Whether a file that starts with `head` is an XSpace, whole or not.
    pub fn is_xspace(head: &[u8]) -> bool {
        let names = [&b"/host:"[..], b"/device:", b"Task Environment"];
        let start = &head[..head.len().min(64)];
        head.first() == Some(&0x0a)
            && names.iter().any(|name| memchr::memmem::find(start, name).is_some())
    }

    /// Whether all these XSpaces say that they were being recorded at one moment, as a run's hosts are.
    pub fn are_simultaneous<'a>(paths: impl IntoIterator<Item = &'a Path>) -> bool {
        let times = paths.into_iter().map(|path| recorded::during(path).ok().flatten());
        let common =
            times.reduce(|a, b| a.zip(b).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end)));
        common.flatten().is_some_and(|common| !common.is_empty())
    }

    /// `host` goes before the names of its devices. With `device`, only that one's ops count.
    pub fn of_xspace(
        path: &Path,
        host: Option<&str>,
        device: Option<&str>,
    ) -> Result<Trace, TraceError> {
        xspace::read(path, &totals::Selection { host, device }).map(Trace)
    }

    /// Chrome's trace format, as XProf writes it beside an XSpace.
    pub fn of_json(
        path: &Path,
        host: Option<&str>,
        device: Option<&str>,
    ) -> Result<Trace, TraceError> {
        chrome::read(path, &totals::Selection { host, device }).map(Trace)
    }

    pub fn merge(&mut self, other: Trace) {
        self.0.merge(other.0);
    }

    /// `device` is the one that it was read for. `asked` is what the run said of its clock rate.
    pub fn into_kernels(
        mut self,
        device: Option<&str>,
        asked: &PStates,
    ) -> Result<(Kernels, Option<Timeline>), TraceError> {
        let parts = Parts::take(&mut self.0);
        let kernels = kernels::of(self.0, device, asked)?;
        let timeline = parts.into_timeline(&kernels.overview, &kernels.steps);
        Ok((kernels, timeline))
    }
}
