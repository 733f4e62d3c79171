//! `manifest.json`, which describes a capture.
//!
//! Every later release must open what this one stores: add fields with a default, and change the
//! meaning of none without a new [`FORMAT`] and a migration. A path is relative to the workspace
//! where the file lies inside it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    pub created: jiff::Timestamp,
    pub command: Command,
    pub target: String,
    /// The one kernel that was asked for.
    pub kernel: Option<String>,
    pub versions: BTreeMap<String, String>,
    /// The program ran to its end, and every kernel that it launched is here.
    pub is_complete: bool,
    pub warnings: Vec<String>,
    /// For each source file, its copy's path inside the capture. None if it could not be kept.
    pub sources: BTreeMap<String, Option<String>>,
    pub kernels: Vec<KernelRecord>,
}

/// What was run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    #[serde(flatten)]
    pub program: Program,
    pub args: Vec<String>,
    /// The folder that it ran in.
    pub directory: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Program {
    Script(String),
    Module(String),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct KernelRecord {
    /// Its artefacts are in `kernels/<number>`.
    pub number: usize,
    pub name: String,
    pub definition: Frame,
    /// Innermost first.
    pub launch: Vec<Frame>,
    /// None stands for a bound that is only known when the kernel runs.
    pub grid: Vec<Option<u64>>,
    pub backend: Backend,
    /// Inputs, then outputs, as the compiler numbers them.
    pub operands: Vec<OperandRecord>,
    pub matmuls: Vec<MatmulRecord>,
    /// None where the program ended before it could tell.
    pub runs: Option<Runs>,
    pub error: Option<Failure>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    #[default]
    TensorCore,
    SparseCore,
    Gpu,
}

/// Lines count from 1, and columns in UTF-8 bytes from 0.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Frame {
    pub file: String,
    pub line: u32,
    pub column: u32,
    pub end_line: u32,
    pub end_column: u32,
    pub function: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct OperandRecord {
    /// The kernel function's parameter.
    pub name: String,
    pub dtype: String,
    pub shape: Vec<u64>,
    pub block: Option<Vec<u64>>,
    pub is_output: bool,
    pub block_spec: Option<Frame>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MatmulRecord {
    pub stack: Vec<Frame>,
    pub result: Vec<u64>,
    pub contracted: Vec<u64>,
    pub dtypes: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Runs {
    pub launches: u64,
    /// Its launches did not all pass the integer operands that were recorded.
    pub scalars_vary: bool,
    /// Another kernel, whose outputs were zeros, ran before its operands were recorded.
    pub follows_a_kernel: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub message: String,
    /// Innermost first; empty where only the message can tell.
    pub stack: Vec<Frame>,
}

impl Manifest {
    pub fn has_compiled_kernel(&self) -> bool {
        self.kernels.iter().any(|kernel| kernel.error.is_none())
    }
}

impl KernelRecord {
    /// The frames that the record itself names. Its instructions name others.
    pub(crate) fn frames(&self) -> impl Iterator<Item = &Frame> {
        let specs = self.operands.iter().filter_map(|operand| operand.block_spec.as_ref());
        let error = self.error.iter().flat_map(|error| &error.stack);
        self.launch
            .iter()
            .chain([&self.definition])
            .chain(specs)
            .chain(error)
            .filter(|frame| frame.line > 0)
    }
}

impl Program {
    pub fn name(&self) -> &str {
        let (Program::Script(name) | Program::Module(name)) = self;
        name
    }
}
