//! The content of `tiling.json`. The driver leaves out what it cannot tell.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Description {
    pub(super) operands: Vec<Operand>,
    /// The types of the arguments and the results of the jitted program around the launch.
    pub(super) program: Option<String>,
    /// The shapes of windows, of scratch buffers and of refs' slices. A dynamic size is 0.
    pub(super) blocks: BTreeSet<Vec<u64>>,
    /// The sizes that vectors are sliced to, along any axis.
    pub(super) slices: BTreeSet<u64>,
    /// How many buffers each window has, and then the slots of each scratch buffer that is a ring.
    pub(super) buffers: Vec<Option<u64>>,
    /// Those whose trips are counted before the kernel runs.
    pub(super) loops: Vec<Loop>,
    pub(super) work: Option<Work>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Operand {
    pub(super) name: String,
    pub(super) dtype: String,
    pub(super) shape: Vec<u64>,
    pub(super) is_output: bool,
    /// It only steers or masks the kernel, and its shape may follow the blocks.
    pub(super) is_table: bool,
    /// Its shape before the program pads it, or after the program cuts it down.
    pub(super) unpadded: Option<Vec<u64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Loop {
    pub(super) trips: u64,
    pub(super) unroll: u64,
    /// Those of all the vectors that its body computes.
    pub(super) elements: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Work {
    /// One for each operand that is not a table.
    pub(super) operands: Vec<Use>,
    pub(super) outside: Vec<Outside>,
    pub(super) sweeps: Vec<Sweep>,
    /// Those that load, store or copy, but not in a loop with no trips, each as `FILE:LINE`.
    pub(super) lines: BTreeSet<String>,
    pub(super) computed: Option<Computed>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Use {
    pub(super) read: Count,
    pub(super) written: Count,
    /// The elements of its buffers that are copied in and never loaded, or copied out and never
    /// stored, and then all those that are copied.
    pub(super) unused: (u64, u64),
    pub(super) partial: Vec<Partial>,
}

/// Distinct elements, without any padding.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Count {
    pub(super) elements: u64,
    /// If it is not exact, it is the most that the launch may reach.
    pub(super) is_exact: bool,
}

/// An axis of an input, on which the kernel loads a block that is not all data.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Partial {
    pub(super) axis: usize,
    pub(super) block: u64,
    /// At least this share of the blocks is data.
    pub(super) share: f64,
    /// The padding is masked, or leads only to the outputs' padding.
    pub(super) is_harmless: bool,
}

/// A block or a slice that its array does not hold.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Outside {
    /// How a sentence names the array.
    pub(super) name: String,
    pub(super) axis: usize,
    pub(super) length: u64,
    pub(super) start: i64,
    pub(super) end: i64,
}

/// `count` slices of one `size` that follow each other from the start of an axis.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Sweep {
    /// How a sentence names the ref or the vector.
    pub(super) name: String,
    pub(super) axis: usize,
    pub(super) length: u64,
    pub(super) size: u64,
    pub(super) count: u64,
    /// They reach the axis's end, or other slices do, or the rest is padding.
    pub(super) is_finished: bool,
    pub(super) lines: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Computed {
    pub(super) flops: f64,
    /// The blocks decide how much is skipped, as under a causal `pl.when` or a dynamic bound.
    pub(super) skips: bool,
    /// The elements that each of JAX's primitives computes.
    pub(super) ops: BTreeMap<String, f64>,
    /// Of those, the ones in a loop that goes over the same data again.
    pub(super) repeated: BTreeMap<String, f64>,
}

impl Description {
    /// Lists the operands that are not tables.
    pub(super) fn data(&self) -> impl Iterator<Item = &Operand> {
        self.operands.iter().filter(|operand| !operand.is_table)
    }

    pub(super) fn tables(&self) -> impl Iterator<Item = &Operand> {
        self.operands.iter().filter(|operand| operand.is_table)
    }
}

impl Operand {
    pub(super) fn data_shape(&self) -> &[u64] {
        self.unpadded.as_ref().unwrap_or(&self.shape)
    }

    /// How a sentence names it.
    pub(super) fn title(&self) -> String {
        match (self.name.as_str(), self.is_output) {
            ("", false) => format!("the input {}", self.kind()),
            ("", true) => format!("the output {}", self.kind()),
            (name, _) => format!("`{name}`"),
        }
    }

    pub(super) fn kind(&self) -> String {
        format!("{}{:?}", self.dtype, self.shape)
    }
}

pub(super) fn size(shape: &[u64]) -> u64 {
    shape.iter().fold(1, |size, length| size.saturating_mul(*length))
}
