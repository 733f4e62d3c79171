//! Python processes that have imported a program's installed packages, and start its next runs.

/// Several threads may run programs through it at once. Dropping it ends its processes.
#[derive(Default)]
pub struct WarmWorkers {}
