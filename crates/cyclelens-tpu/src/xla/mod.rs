//! Estimates a whole jitted program, from its compiled HLO and the dumps of its ops.
//!
//! The HLO lists the ops in the order in which they run (`text`). Each gets a role: it is free, it
//! has a schedule, it starts or awaits a copy or a collective, or it steers (`roles`). The walk
//! goes through them as the core would (`walk`). It computes the integers that decide loops and
//! branches (`scalars`), replays each schedule once (`replays`), and times copies and collectives
//! beside the other ops (`background`, `collectives`). What each op took then goes to the Python
//! line that made it (`lines`).

mod background;
mod collectives;
mod estimate;
mod groups;
mod launch;
mod lines;
mod listings;
mod movers;
mod replays;
mod roles;
mod scalars;
#[cfg(test)]
mod tests;
mod text;
mod types;
mod walk;

pub(crate) use self::text::split_outside;
pub use estimate::estimate_program;
pub use launch::{LaunchedKernel, ProgramLaunch};
pub use listings::{program_hlo, program_llo};
