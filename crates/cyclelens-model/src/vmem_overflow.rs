//! The error for a kernel whose buffers alone need more VMEM than it may use.

use cyclelens_machine::Bytes;

use crate::format::bytes;
use crate::{CompileError, Kernel, Span, Vmem};

/// An error lists at most this many buffers.
const MOST_LISTED: usize = 8;
const SMALLER_BLOCKS: &str = "Try smaller blocks.";

/// An operand's blocks, or a scratch buffer.
#[derive(Clone, Debug)]
pub struct VmemBuffer {
    pub name: String,
    /// The padded size of one copy.
    pub size: Bytes,
    pub copies: u32,
    /// Its `BlockSpec`.
    pub span: Option<Span>,
}

impl VmemBuffer {
    pub fn total(&self) -> Bytes {
        self.size.times(self.copies.into())
    }
}

impl CompileError {
    /// The error is on the largest buffer's line, or else on the line that launches the kernel.
    pub fn vmem_overflow(kernel: &Kernel, vmem: Vmem, buffers: &[VmemBuffer]) -> CompileError {
        let mut buffers = Vec::from_iter(buffers);
        buffers.sort_by_key(|buffer| std::cmp::Reverse(buffer.total()));
        let describe = |buffer: &&VmemBuffer| {
            let parts = match buffer.copies {
                1 => String::new(),
                copies => format!(" ({copies} × {})", bytes(buffer.size)),
            };
            format!("`{}` {}{parts}", buffer.name, bytes(buffer.total()))
        };
        let mut listed = Vec::from_iter(buffers.iter().take(MOST_LISTED).map(describe));
        let unlisted = buffers.len() - listed.len();
        listed.extend((unlisted > 0).then(|| format!("and {unlisted} more")));
        let [used, limit, capacity] = [vmem.used, vmem.limit, vmem.capacity].map(bytes);
        let used = if used == limit { format!("just over {used}") } else { used };
        let cure = if vmem.used <= vmem.capacity {
            format!(
                "{SMALLER_BLOCKS} Or raise `vmem_limit_bytes`: the buffers alone need {}, the \
                 compiler may need more for spills, and the core has {capacity}.",
                vmem.used.0
            )
        } else {
            format!("The whole core has only {capacity}. {SMALLER_BLOCKS}")
        };
        let (name, target) = (&kernel.identity.name, kernel.identity.target.as_deref());
        CompileError {
            span: (buffers.first().and_then(|buffer| buffer.span))
                .or(kernel.call.stack.first().copied())
                .or(kernel.definition),
            message: format!(
                "`{name}` does not fit in VMEM on {}: its buffers need {used}, and it may use \
                 {limit}. They are {}. {cure}",
                target.unwrap_or("this target"),
                listed.join(", ")
            ),
        }
    }

    /// If the kernel has run out of VMEM, returns the sentence that suggests a cure. That is empty in
    /// the compiler's own message, which names the memory in one of a few ways.
    pub(crate) fn advice_on_overflow(&self) -> Option<&'static str> {
        let has = |words: &str| self.message.contains(words);
        if has("does not fit in VMEM") {
            return Some(SMALLER_BLOCKS);
        }
        (has("memory space vmem") || (has("would exceed memory") && has("space=vmem")))
            .then_some("")
    }
}
