//! Assembles one device's runs and its host's events, as an XSpace and as a `trace.json`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Workspace;
use super::xspace::{Event, Plane, Stat, US};

pub(crate) const FILES: [&str; 2] = ["t.xplane.pb", "t.trace.json"];
pub(crate) const GPU: &str = "/device:GPU:0";
pub(crate) const TPU: &str = "/device:TPU:0";
const HOST: &str = "/host:CPU";

/// Times are in microseconds.
pub(crate) struct Recording {
    device: &'static str,
    /// The events of each line of each plane.
    planes: BTreeMap<&'static str, BTreeMap<&'static str, Vec<Entry>>>,
}

/// A program of one op, which comes from a line of `/proj/model.py`.
#[derive(Clone, Copy)]
pub(crate) struct Program {
    pub(crate) function: &'static str,
    pub(crate) id: u64,
    pub(crate) line: u32,
    pub(crate) scope: &'static str,
}

struct Entry {
    name: String,
    during: (u64, u64),
    stats: Vec<(&'static str, Value)>,
}

impl Program {
    pub(crate) const fn new(function: &'static str, id: u64, line: u32) -> Program {
        Program { function, id, line, scope: "dot_general" }
    }
}

impl Recording {
    pub(crate) fn on(device: &'static str) -> Recording {
        Recording { device, planes: BTreeMap::new() }
    }

    pub(crate) fn run(&mut self, program: Program, during: (u64, u64)) {
        let Program { function, id, line, scope } = program;
        let (module, op) = (format!("jit_{function}"), format!("fusion.{id}"));
        let mut stats = vec![
            ("program_id", json!(id)),
            ("source", json!(format!("/proj/model.py:{line}"))),
            ("tf_op", json!(format!("jit({function})/{scope}"))),
        ];
        if self.device == TPU {
            self.add((TPU, "XLA Modules"), &format!("{module}({id})"), during, Vec::new());
            return self.add((TPU, "XLA Ops"), &op, during, stats);
        }
        stats.extend([("hlo_module", json!(module)), ("hlo_op", json!(op))]);
        self.add((GPU, "Stream #1"), &op, during, stats);
    }

    /// Adds a step to the device's own line of steps.
    pub(crate) fn device_step(&mut self, name: &str, during: (u64, u64)) {
        self.add((self.device, "Steps"), name, during, Vec::new());
    }

    pub(crate) fn mark(&mut self, thread: &'static str, name: &str, step: u64, during: (u64, u64)) {
        self.add((HOST, thread), name, during, vec![("step_num", json!(step))]);
    }

    pub(crate) fn event(&mut self, thread: &'static str, name: &str, during: (u64, u64)) {
        self.add((HOST, thread), name, during, Vec::new());
    }

    pub(crate) fn call(&mut self, thread: &'static str, function: &str, during: (u64, u64)) {
        self.event(thread, &format!("PjitFunction({function})"), during);
    }

    /// Writes both [`FILES`].
    pub(crate) fn write(mut self) -> Workspace {
        let (mut xspace, mut listed) = (Vec::new(), Vec::new());
        for (pid, (&process, lines)) in self.planes.iter_mut().enumerate() {
            let mut plane = Plane::new(process);
            let named = |what, tid, name| json!({ "ph": "M", "pid": pid, "tid": tid, "name": what, "args": { "name": name } });
            listed.push(named("process_name", 0, process));
            for (tid, (&line, entries)) in lines.iter_mut().enumerate() {
                entries.sort_by_key(|entry| entry.during.0);
                listed.push(named("thread_name", tid, line));
                let mut events = Vec::new();
                for Entry { name, during: (start, time), stats } in &*entries {
                    let args = BTreeMap::from_iter(stats.iter().cloned());
                    listed.push(json!({ "ph": "X", "pid": pid, "tid": tid, "name": name, "ts": start, "dur": time, "args": args }));
                    let mut event = Event::new(name, start * US, time * US);
                    for (stat, value) in stats {
                        let text = || Stat::Text(value.as_str().unwrap().to_owned());
                        let value = value.as_u64().map_or_else(text, Stat::Number);
                        // A TPU's ops have their stats on their kinds.
                        match process {
                            TPU => plane = plane.describe(name, stat, value),
                            _ => event = event.with(stat, value),
                        }
                    }
                    events.push(event);
                }
                plane = plane.line(line, events);
            }
            xspace.extend(plane.finish());
        }
        let workspace = Workspace::new();
        workspace.write(FILES[0], xspace);
        workspace.write(FILES[1], json!({ "traceEvents": listed }).to_string());
        workspace
    }

    fn add(
        &mut self,
        (plane, line): (&'static str, &'static str),
        name: &str,
        during: (u64, u64),
        stats: Vec<(&'static str, Value)>,
    ) {
        let entry = Entry { name: name.to_owned(), during, stats };
        self.planes.entry(plane).or_default().entry(line).or_default().push(entry);
    }
}
