//! What both engines share a cycle among instructions by, so that their lines agree.

/// The load of an instruction that takes no slot of a counted unit, such as a pop.
pub const MINOR_LOAD: f64 = 0.25;
/// How far to look for the instruction that really needs a popped result.
pub const CONSUMER_DEPTH: usize = 6;
