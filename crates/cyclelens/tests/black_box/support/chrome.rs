//! Assembles XProf's `trace.json` for one TPU, whose ops follow each other.

use serde_json::{Value, json};

const OPS: u32 = 1;
const PROGRAMS: u32 = 2;
const HOST: u32 = 9;

/// Times are in microseconds.
pub(crate) struct Trace {
    events: Vec<Value>,
    now: f64,
}

impl Trace {
    pub(crate) fn tpu() -> Trace {
        let named = |what: &str, pid: u32, tid: u32, name: &str| json!({ "ph": "M", "pid": pid, "tid": tid, "name": what, "args": { "name": name } });
        let events = vec![
            named("process_name", 0, 0, "/device:TPU:0"),
            named("process_name", HOST, 0, "/host:CPU"),
            named("thread_name", 0, OPS, "XLA Ops"),
            named("thread_name", 0, PROGRAMS, "XLA Modules"),
        ];
        Trace { events, now: 0.0 }
    }

    /// Adds an op that comes from a line of `/proj/model.py`.
    pub(crate) fn op(self, name: &str, line: u32, time: f64) -> Trace {
        self.op_with(name, time, json!({ "source": format!("/proj/model.py:{line}") }))
    }

    pub(crate) fn op_with(self, name: &str, time: f64, args: Value) -> Trace {
        self.around((0, OPS), name, args, |trace| Trace { now: trace.now + time, ..trace })
    }

    /// Adds an op that holds what `inside` adds, and has `own` time before that.
    pub(crate) fn container(
        self,
        name: &str,
        line: u32,
        own: f64,
        inside: impl FnOnce(Trace) -> Trace,
    ) -> Trace {
        let args = json!({ "source": format!("/proj/model.py:{line}") });
        self.around((0, OPS), name, args, |trace| inside(Trace { now: trace.now + own, ..trace }))
    }

    /// Adds runs of a program, each of which has what `inside` adds.
    pub(crate) fn program(self, name: &str, runs: u32, inside: impl Fn(Trace) -> Trace) -> Trace {
        let name = format!("{name}(1)");
        (0..runs).fold(self, |trace, _| trace.around((0, PROGRAMS), &name, json!({}), &inside))
    }

    /// Adds steps that the program has marked on the host.
    pub(crate) fn steps(self, count: u32, inside: impl Fn(Trace) -> Trace) -> Trace {
        (0..count).fold(self, |trace, step| {
            trace.around((HOST, 0), "train", json!({ "step_num": step.to_string() }), &inside)
        })
    }

    pub(crate) fn finish(self) -> String {
        json!({ "traceEvents": self.events }).to_string()
    }

    /// Adds an event that lasts as long as what `inside` adds. It is listed after those.
    fn around(
        self,
        (pid, tid): (u32, u32),
        name: &str,
        args: Value,
        inside: impl FnOnce(Trace) -> Trace,
    ) -> Trace {
        let start = self.now;
        let mut trace = inside(self);
        let time = trace.now - start;
        trace.events.push(json!({ "ph": "X", "pid": pid, "tid": tid, "name": name, "ts": start, "dur": time, "args": args }));
        trace
    }
}
