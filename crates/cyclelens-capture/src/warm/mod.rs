//! Python processes that have imported a program's installed packages, and start its next runs.
//!
//! A cold run leaves a plan of its imports. A worker follows that plan, and then forks one run at
//! a time. A run that finds itself different from a cold one ends before it has done anything,
//! and is repeated cold. The driver's `warm/__init__.py` says how it can tell.
//!
//! | module | its job |
//! |---|---|
//! | `program` | Runs one program in a worker, and learns its plan from each run. |
//! | `pool` | Decides which workers exist, and lends them out. It knows no processes. |
//! | `worker` | Starts one worker, and talks to it. |
//! | `memory` | Says how much memory there is, and how much a worker takes. |
//!
//! Only on Linux is it safe to fork a Python that has imported JAX. Elsewhere every run is cold.

#[cfg(target_os = "linux")]
mod memory;
#[cfg(target_os = "linux")]
mod pool;
#[cfg(target_os = "linux")]
mod program;
#[cfg(not(target_os = "linux"))]
#[path = "always_cold.rs"]
mod program;
#[cfg(target_os = "linux")]
mod worker;

pub use program::WarmWorkers;
