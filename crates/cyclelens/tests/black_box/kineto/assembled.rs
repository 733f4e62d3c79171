//! Builds traces in the form that PyTorch writes. Times are in microseconds.

use serde_json::{Value, json};

use crate::support::Workspace;

pub(super) const H100: &str = "NVIDIA H100 80GB HBM3";

pub(super) fn event(category: &str, name: &str, start: u64, length: u64, args: Value) -> Value {
    json!({ "ph": "X", "cat": category, "name": name, "pid": 1, "tid": 1, "ts": start, "dur": length, "args": args })
}

#[derive(Clone)]
pub(super) struct Trace {
    pub(super) whole: Value,
    /// What the events that are added next are on.
    pub(super) device: u64,
    pub(super) thread: u64,
    count: u64,
}

impl Trace {
    pub(super) fn new() -> Trace {
        let card = json!({ "id": 0, "name": H100, "computeMajor": 9, "computeMinor": 0, "numSms": 132, "totalGlobalMem": 85_018_279_936_u64 });
        let whole = json!({ "deviceProperties": [card], "traceEvents": [] });
        Trace { whole, device: 0, thread: 1, count: 0 }
    }

    pub(super) fn push(&mut self, mut event: Value) -> &mut Trace {
        event["tid"] = self.thread.into();
        self.whole["traceEvents"].as_array_mut().unwrap().push(event);
        self
    }

    pub(super) fn host(
        &mut self,
        category: &str,
        name: &str,
        [start, end]: [u64; 2],
    ) -> &mut Trace {
        self.push(event(category, name, start, end - start, json!({})))
    }

    pub(super) fn op(&mut self, name: &str, [start, end]: [u64; 2], args: Value) -> &mut Trace {
        self.push(event("cpu_op", name, start, end - start, args))
    }

    /// Adds a launch at `launched`, and its kernel or its copy.
    pub(super) fn run(&mut self, name: &str, launched: u64, [start, end]: [u64; 2]) -> &mut Trace {
        self.count += 1;
        let args = json!({ "correlation": self.count, "device": self.device, "bytes": 1_000_000 });
        let (call, category) = match name.split(' ').next() {
            Some("Memcpy") => ("cudaMemcpyAsync", "gpu_memcpy"),
            Some("Memset") => ("cudaMemsetAsync", "gpu_memset"),
            _ => ("cudaLaunchKernel", "kernel"),
        };
        self.push(event("cuda_runtime", call, launched, 1, json!({ "correlation": self.count })));
        self.push(event(category, name, start, end - start, args))
    }

    pub(super) fn write(&self, workspace: &Workspace, name: &str) {
        workspace.write(name, self.whole.to_string());
    }

    pub(super) fn report(&self) -> Value {
        let workspace = Workspace::new();
        self.write(&workspace, "t.json");
        workspace.report(&["t.json"])
    }
}
