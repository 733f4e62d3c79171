//! The part of a finding's advice that a search can try.

use crate::tuning::Effect;

#[derive(Clone, Debug, PartialEq)]
pub struct Suggestion {
    /// The sentences of the finding's message that make it.
    pub(crate) words: String,
    pub(crate) edits: &'static [Edit],
    /// What else those sentences advise, which no search tries. It may be empty.
    pub(crate) rest: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Edit {
    LargerBlocks,
    SmallerBlocks,
    MoreBuffers,
    Unrolling,
    /// Any that makes the kernel fit in VMEM.
    Fitting,
}

impl Edit {
    /// Returns the kind of value that it changes.
    pub(crate) fn effect(self) -> Effect {
        match self {
            Edit::LargerBlocks | Edit::SmallerBlocks | Edit::Fitting => Effect::Blocks,
            Edit::MoreBuffers => Effect::Buffers,
            Edit::Unrolling => Effect::Unrolling,
        }
    }

    /// Returns words that can follow "Try".
    pub(crate) fn label(self) -> &'static str {
        match self {
            Edit::LargerBlocks => "larger blocks",
            Edit::SmallerBlocks | Edit::Fitting => "smaller blocks",
            Edit::MoreBuffers => "more buffers",
            Edit::Unrolling => "unrolling the loop",
        }
    }
}
