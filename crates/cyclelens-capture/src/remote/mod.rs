//! Runs the driver on another machine.
//!
//! The runner starts one fixed command, `sh`, and everything else goes through its standard input:
//! a fixed line that starts Python, then `agent.py`, then the job. No shell sees a path or an
//! argument. From then on each side sends a sign of life every second, and gives up when none comes.

pub(crate) mod agent;
mod inbox;
pub(crate) mod upload;
mod written;
