//! Assembles the trace of a stored kernel's launch, around the HLO of a recorded compile.

use super::json::Json;
use super::workspace::{Workspace, fixture, read, read_json};
use super::xspace::{Event, Plane, Stat, TRACE, US, header};

/// The type of the rows that `prefetched` takes and gives, in `steered-v4`.
pub(crate) const ROWS: &str = "f32[32,128]{1,0:T(8,128)}";

/// A launch of the first kernel of the workspace's oldest capture.
pub(crate) struct PallasTrace {
    /// The chip's name in the trace.
    pub(crate) kind: &'static str,
    /// The op's type and operands, as HLO writes them.
    pub(crate) call: String,
    /// The recorded capture whose first kernel the trace embeds.
    pub(crate) code: Option<&'static str>,
    pub(crate) picoseconds: u64,
}

impl PallasTrace {
    /// The launch of `prefetched`, whose second input has the type `input`.
    pub(crate) fn of_prefetched(input: &str) -> PallasTrace {
        PallasTrace {
            kind: "TPU v4",
            call: format!("{ROWS} custom-call(s32[4]{{0}} %rows, {input} %x)"),
            code: Some("steered-v4"),
            picoseconds: 2 * US,
        }
    }

    /// The launch in `fast-v6e`, which has no grid.
    pub(crate) fn of_fast() -> PallasTrace {
        PallasTrace {
            kind: "TPU v6 Lite",
            call: "f32[512,256] custom-call(f32[512,256] %x)".to_owned(),
            code: Some("fast-v6e"),
            picoseconds: 3 * US,
        }
    }

    /// Writes it as [`TRACE`].
    pub(crate) fn write(&self, workspace: &Workspace) {
        let call = format!("%step.1 = {}, custom_call_target=\"tpu_custom_call\"", self.call);
        let captures = workspace.path(".cyclelens/captures").read_dir().unwrap();
        let oldest = captures.map(|entry| entry.unwrap().path()).min().unwrap();
        let launch = &read_json(&oldest.join("manifest.json"))["kernels"][0]["launch"][0];
        let source =
            format!("{}:{}", workspace.path(launch["file"].text()).display(), launch["line"]);
        let mut trace = Plane::device("/device:TPU:0", self.kind)
            .describe(&call, "source", Stat::Text(source))
            .line("XLA Ops", [Event::new(&call, 0, self.picoseconds)])
            .finish();
        if let Some(capture) = self.code {
            let hlo = read(&fixture(&format!("captures/{capture}/kernels/0/hlo.txt")));
            let configuration =
                hlo.split_once("backend_config=").unwrap().1.lines().next().unwrap();
            let op =
                [field(1, "step.1"), field(2, "custom-call"), field(43, configuration)].concat();
            let program = Stat::Bytes(field(1, field(3, field(2, op))).leak());
            let programs =
                Plane::new("/host:metadata").describe("jit_step(0)", "Hlo Proto", program);
            trace.extend(programs.finish());
        }
        workspace.write(TRACE, trace);
    }

    /// Writes it, and returns the kernel of its report.
    pub(crate) fn report(&self, workspace: &Workspace) -> serde_json::Value {
        self.write(workspace);
        workspace.report(&[TRACE])["kernels"].only().clone()
    }
}

/// Encodes a protobuf field that holds bytes or a message.
pub(crate) fn field(number: u64, content: impl AsRef<[u8]>) -> Vec<u8> {
    [&header(number, content.as_ref().len() as u64), content.as_ref()].concat()
}
