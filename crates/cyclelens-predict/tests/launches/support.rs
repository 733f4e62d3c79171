//! Reads a kernel of a predicted capture, so that a test can change its launch or its graph.

use std::path::{Path, PathBuf};

use cyclelens_machine::Machine;
use cyclelens_model::{Kernel, Span, StallReason, Thresholds, summarize};
use cyclelens_predict::{Graph, predict};
use cyclelens_timing::{Launch, Operand};
use serde_json::{Value, from_value};

/// The bytes of an f32 tile.
pub(crate) const TILE: u64 = 8 * 128 * 4;

pub(crate) struct Case {
    pub(crate) graph: Value,
    pub(crate) launch: Launch,
}

impl Case {
    /// Reads a kernel of `fixtures/kernels/small/control_flow.py`.
    pub(crate) fn named(name: &str) -> Case {
        Case::of("control-flow-v5p", name)
    }

    pub(crate) fn of(capture: &str, name: &str) -> Case {
        let folder =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/predicted").join(capture);
        let read = |path: PathBuf| serde_json::from_slice::<Value>(&std::fs::read(path).ok()?).ok();
        let manifest = read(folder.join("manifest.json")).unwrap();
        let record =
            manifest["kernels"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
        let folder = folder.join("kernels").join(record["number"].to_string());
        let scalars = read(folder.join("scalars.json")).unwrap_or_default();
        let operand = |(index, stored): (usize, &Value)| Operand {
            name: from_value(stored["name"].clone()).unwrap(),
            shape: from_value(stored["shape"].clone()).unwrap(),
            dtype: from_value(stored["dtype"].clone()).unwrap(),
            is_output: stored["is_output"] == true,
            values: from_value(scalars[index.to_string()].clone()).unwrap(),
            ..Operand::default()
        };
        let operands =
            record["operands"].as_array().unwrap().iter().enumerate().map(operand).collect();
        Case {
            graph: read(folder.join("graph.json")).unwrap(),
            launch: Launch { operands, ..Launch::default() },
        }
    }

    /// Gives the first operands these values.
    pub(crate) fn with(mut self, values: &[&[i64]]) -> Case {
        for (operand, values) in self.launch.operands.iter_mut().zip(values) {
            operand.values = Some(values.to_vec());
        }
        self
    }

    /// Returns the first op of the graph with this name.
    pub(crate) fn op(&mut self, name: &str) -> &mut Value {
        self.graph["ops"].as_array_mut().unwrap().iter_mut().find(|op| op["name"] == name).unwrap()
    }

    pub(crate) fn predict(&self) -> Kernel {
        self.predict_for(Machine::named("v5e").unwrap())
    }

    /// Also checks that the costs add up to the total.
    pub(crate) fn predict_for(&self, machine: &Machine) -> Kernel {
        let graph = Graph::read(self.graph.to_string().as_bytes()).unwrap();
        let mut kernel = Kernel::default();
        kernel.call.stack.push(Span::at_line(kernel.sources.file_id("launch.py"), 1));
        predict(&graph, machine, &self.launch, &mut kernel);
        assert_eq!(summarize(&kernel, &[], &Thresholds::DEFAULT).imbalance, None);
        kernel
    }
}

pub(crate) fn cycles(kernel: &Kernel) -> f64 {
    kernel.total.unwrap().count()
}

/// Returns the bytes that are read, and those that are written.
pub(crate) fn traffic(kernel: &Kernel) -> (u64, u64) {
    let traffic = kernel.work.hbm.unwrap();
    (traffic.read.0, traffic.written.0)
}

pub(crate) fn iterations(kernel: &Kernel) -> Vec<u64> {
    kernel.code.loops.iter().map(|each| each.iterations).collect()
}

pub(crate) fn stalled(kernel: &Kernel, reason: StallReason) -> f64 {
    let stalls = kernel.code.instructions.iter().flat_map(|instruction| &instruction.stalls);
    stalls.filter(|stall| stall.reason == reason).map(|stall| stall.cost).sum()
}

/// Returns all of a kernel's assumptions, as the user reads them.
pub(crate) fn said(kernel: &Kernel) -> String {
    Vec::from_iter(kernel.origin.assumptions.iter().map(ToString::to_string)).join("\n")
}
