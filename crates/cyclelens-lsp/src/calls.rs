//! The names of the server's commands, and the calls of them that the server offers to the client.

use cyclelens_model::{ListingKind, words};
use cyclelens_workspace::age;
use serde::Serialize;
use tower_lsp_server::ls_types::{Command, Uri};

use crate::entry::Entry;

pub(crate) const CANCEL: &str = "cyclelens.cancel";
pub(crate) const CANDIDATES: &str = "cyclelens.candidates";
pub(crate) const CAPTURE: &str = "cyclelens.capture";
pub(crate) const CLEAR: &str = "cyclelens.clear";
pub(crate) const CODE: &str = "cyclelens.code";
pub(crate) const COMPARE: &str = "cyclelens.compare";
pub(crate) const ESTIMATE: &str = "cyclelens.estimate";
pub(crate) const HOT_LINES: &str = "cyclelens.hotLines";
pub(crate) const LOCATE: &str = "cyclelens.locate";
pub(crate) const LOCATION: &str = "cyclelens.location";
pub(crate) const OPEN: &str = "cyclelens.open";
pub(crate) const SET_DEVICE: &str = "cyclelens.setDevice";
pub(crate) const SET_UNIT: &str = "cyclelens.setUnit";
pub(crate) const SHOW: &str = "cyclelens.show";
pub(crate) const SHOW_CODE: &str = "cyclelens.showCode";
pub(crate) const STATUS: &str = "cyclelens.status";
pub(crate) const SUMMARY: &str = "cyclelens.summary";
pub(crate) const TIMELINE: &str = "cyclelens.timeline";
pub(crate) const TUNE: &str = "cyclelens.tune";

/// A command with its argument. A variant's fields are the argument's fields, apart from `uri`.
#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Call<'a> {
    Estimate { line: u32 },
    EstimateScript { script: &'a Uri },
    EstimateKernel { kernel: &'a str },
    EstimateFor { target: &'a str, line: u32 },
    EstimatePrograms { programs: bool, line: u32 },
    EstimateProgramsFor { programs: bool, target: &'a str, line: u32 },
    Tune { line: u32 },
    ShowCandidates { kernel: &'a str },
    Capture { line: u32 },
    CaptureWith { profiler: &'a str, line: u32 },
    CaptureRegions { regions: bool, line: u32 },
    CaptureCounters { counters: &'a [&'a str], line: u32 },
    CaptureFrom { connect: &'a str, line: u32 },
    CaptureContinuously { connect: &'a str, continuous: bool, line: u32 },
    ShowDevice { device: &'a str },
    ShowAllDevices {},
    Show(EntryName),
    Compare(EntryName),
    StopComparing { kernel: &'a str },
    Clear { kernel: &'a str },
    ShowCode { line: u32, kind: ListingKind },
    ShowSummary {},
    SetUnit { unit: &'a str },
}

/// The fields by which `show` and `compare` find one entry.
#[derive(Serialize)]
pub(crate) struct EntryName {
    kernel: String,
    variant: String,
    capture: String,
}

impl Call<'_> {
    /// The protocol's form of this call, for the document `uri`.
    pub(crate) fn to_command(&self, title: String, uri: &Uri) -> Command {
        #[derive(Serialize)]
        struct Argument<'a> {
            #[serde(flatten)]
            call: &'a Call<'a>,
            uri: &'a Uri,
        }
        let argument = serde_json::to_value(Argument { call: self, uri })
            .expect("every call is a struct of plain fields");
        Command::new(title, self.name().to_owned(), Some(vec![argument]))
    }

    fn name(&self) -> &'static str {
        match self {
            Call::Estimate { .. }
            | Call::EstimateScript { .. }
            | Call::EstimateKernel { .. }
            | Call::EstimatePrograms { .. }
            | Call::EstimateProgramsFor { .. }
            | Call::EstimateFor { .. } => ESTIMATE,
            Call::Tune { .. } => TUNE,
            Call::ShowCandidates { .. } => CANDIDATES,
            Call::Capture { .. }
            | Call::CaptureWith { .. }
            | Call::CaptureRegions { .. }
            | Call::CaptureCounters { .. }
            | Call::CaptureFrom { .. }
            | Call::CaptureContinuously { .. } => CAPTURE,
            Call::ShowDevice { .. } | Call::ShowAllDevices {} => SET_DEVICE,
            Call::Show(_) => SHOW,
            Call::Compare(_) | Call::StopComparing { .. } => COMPARE,
            Call::Clear { .. } => CLEAR,
            Call::ShowCode { .. } => SHOW_CODE,
            Call::ShowSummary {} => SUMMARY,
            Call::SetUnit { .. } => SET_UNIT,
        }
    }
}

impl EntryName {
    pub(crate) fn of(entry: &Entry) -> EntryName {
        EntryName {
            kernel: entry.kernel().identity.id.clone(),
            variant: entry.kernel().identity.variant.to_string(),
            capture: entry.profile_path().to_string_lossy().into_owned(),
        }
    }
}

/// How a menu names an entry: `bf16[2048,128] grid 8: 54k cy, estimated for v6e · 3 min ago`.
pub(crate) fn label(entry: &Entry) -> String {
    let kernel = entry.kernel();
    let total = kernel.total.map_or(String::new(), |total| words::short(kernel, total) + ", ");
    let provenance = words::provenance(kernel, age(&entry.loaded.profile.report));
    format!("{}: {total}{provenance}", kernel.identity.variant)
}
