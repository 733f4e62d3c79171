//! What a manifest says of each whole jitted program. The rules of `manifest` hold here too.

use serde::{Deserialize, Serialize};

use crate::{Failure, Frame};

/// Which jitted programs are estimated whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Programs {
    #[default]
    None,
    /// Those of the functions that the user's code or a package has jitted.
    Jitted,
    /// Also those that JAX makes for eager ops, such as `jnp.ones`.
    All,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProgramRecord {
    /// Its artefacts are in `programs/<number>`.
    pub number: usize,
    /// XLA's name for it, such as `jit_step`.
    pub name: String,
    /// The jitted function. That of an eager op has no line.
    pub definition: Frame,
    pub inputs: Vec<ArrayType>,
    pub outputs: Vec<ArrayType>,
    /// A digest of its code.
    pub code: String,
    /// The numbers of its kernels.
    pub kernels: Vec<usize>,
    /// The chips along each axis of the slice that it was compiled for.
    pub slice: Vec<u32>,
    /// The value of `xla_tpu_dvfs_p_state` that it was compiled with, which sets the clock rate.
    pub p_state: Option<String>,
    /// For each of its devices, the three coordinates of the chip, and the core on that chip.
    pub devices: Vec<[u32; 4]>,
    /// None if the user's program ended before the launches were counted.
    pub runs: Option<ProgramRuns>,
    pub error: Option<Failure>,
    /// This is equal for two programs that compile to the same code, wherever their lines are.
    pub key: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ArrayType {
    pub dtype: String,
    pub shape: Vec<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProgramRuns {
    /// None in a partial capture, where more launches may have followed.
    pub launches: Option<u64>,
    /// The numbers and the values of the first launch's scalar integer parameters.
    pub integers: Vec<(usize, i64)>,
    /// A later launch passed other integers, or may have.
    pub integers_vary: bool,
}

impl Programs {
    /// Asking for eager ops asks for the other programs too.
    pub fn chosen(wants_programs: bool, wants_eager_ops: bool) -> Programs {
        match (wants_programs, wants_eager_ops) {
            (_, true) => Programs::All,
            (true, false) => Programs::Jitted,
            (false, false) => Programs::None,
        }
    }
}
