//! Ops on scalars and memrefs, transfers, and control flow.

use super::Expander;
use crate::graph::Op;

/// The vectors that a loop or the end of a region hands on are already seen to.
pub(super) fn expand(_expander: &mut Expander, _op: &Op) {}
