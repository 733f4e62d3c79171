//! When a trace's devices worked, and what kept them from it.
//!
//! A reader feeds each device's ops to a [`DeviceLog`], and the host's events to a [`HostLog`]. The
//! [`Host`] then explains each device's gaps, and [`Timeline::of`] takes the mean of the devices.
//! Both logs have a bounded size, however many events they are given.

mod activity;
mod collectives;
mod device;
mod figures;
mod findings;
mod host;
mod idleness;
mod interval;
mod nested;
mod steps;
#[cfg(test)]
mod tests;
pub mod words;
mod worked;

pub use activity::{Call, Cause, HostActivity};
pub use collectives::is_collective;
pub use device::{DeviceLog, DeviceUse, Work};
pub use figures::{Collectives, Compile, DeviceFigures, Gap, IdleCause, PeakMemory, Timeline};
pub use findings::findings;
pub use host::{CompileEvent, Host, HostLog};
pub use interval::Interval;
pub use steps::{Durations, Step, StepTimes};
pub use worked::LeftOut;
