//! What the program that launched a kernel tells of it. Of someone else's dump, nothing is known.

use cyclelens_machine::Bytes;
use cyclelens_model::Span;
use serde::Deserialize;

/// Its spans refer to the sources of the kernel that is being attributed.
#[derive(Debug, Default)]
pub struct Launch {
    /// The dynamic bounds of the grid, the inputs, then the outputs.
    pub operands: Vec<Operand>,
    pub matmuls: Vec<Matmul>,
    pub counted: Counted,
    /// Its jitted program has other ops, and it was compiled without them.
    pub is_alone: bool,
    /// The VMEM that the program's flags allow each kernel.
    pub vmem_limit: Option<Bytes>,
    /// The VMEM that the kernel asks for with `vmem_limit_bytes`. A compile tells this itself.
    pub requested_vmem: Option<Bytes>,
    /// The program has told XLA to keep no operand in VMEM.
    pub is_vmem_closed: bool,
    /// Pairs of an input and the output that is the same array, by their indices in `operands`.
    pub aliases: Vec<(usize, usize)>,
    /// The p-state that the program asks for, if it does.
    pub p_state: Option<String>,
    /// The chips along each axis of the slice that it runs on. Without any, the smallest slice.
    pub slice: Vec<u32>,
    /// Where each frame of the dump is now, if the dump was compiled from an earlier text.
    pub moved: std::collections::BTreeMap<Span, Span>,
}

#[derive(Debug, Default)]
pub struct Operand {
    pub name: Option<String>,
    pub shape: Vec<u64>,
    /// As a capture spells it, such as `bfloat16`.
    pub dtype: String,
    pub is_output: bool,
    /// Another op of the same jitted program makes it, so XLA may keep it in VMEM.
    pub is_made_by_xla: bool,
    /// It is an output that another op of the same jitted program takes.
    pub is_used_by_xla: bool,
    /// Where the program pins it, if it does: `hbm`, `vmem` or `smem`.
    pub memory_space: Option<String>,
    /// The bytes of its elements, without padding.
    pub size: Option<Bytes>,
    pub block_spec: Option<Span>,
    /// Its values in row-major order, where the program's run recorded them.
    pub values: Option<Vec<i64>>,
}

#[derive(Debug)]
pub struct Matmul {
    /// Innermost first.
    pub stack: Vec<Span>,
    /// Those of all the instances that unrolling makes of it, if their number is known.
    pub flops: Option<f64>,
    /// Its inner and last dimensions, which are those of the weights in the MXU.
    pub sides: [u64; 2],
    pub dtypes: Vec<String>,
}

/// What one launch must do, counted from the jaxpr and the block specs without the compiler.
#[derive(Debug, Default, Deserialize)]
pub struct Counted {
    /// None where the data decides which matmuls run.
    pub matmuls: Option<Vec<CountedMatmuls>>,
    /// For each operand, the bytes that move to or from HBM, where those can be told.
    pub operands: Vec<Option<CountedBytes>>,
}

#[derive(Debug, Deserialize)]
pub struct CountedMatmuls {
    pub dtypes: Vec<String>,
    pub flops: f64,
}

/// Padding, and blocks that the compiler need not fetch again, leave a range.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct CountedBytes {
    pub least: Bytes,
    pub most: Bytes,
}

impl Launch {
    /// Returns the name of the operand with this index, or else words for its index.
    pub fn name_of(&self, index: usize) -> String {
        let name = self.operands.get(index).and_then(|operand| operand.name.clone());
        name.unwrap_or_else(|| format!("operand {index}"))
    }
}

impl Counted {
    pub fn flops(&self) -> Option<f64> {
        Some(self.matmuls.as_ref()?.iter().fold(0.0, |sum, matmuls| sum + matmuls.flops))
    }
}
