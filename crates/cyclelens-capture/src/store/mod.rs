//! The captures of a workspace, which lie in `.cyclelens/captures`.
//!
//! A capture is written as a [`Draft`] in a folder that no reader looks at, and enters the [`Store`]
//! with one rename. So a reader never sees half of a [`Capture`].

mod cached;
mod capture;
mod draft;
mod failed_runs;
mod folder;
mod migration;
mod pruning;

pub use capture::Capture;
pub use draft::Draft;
pub use failed_runs::FailedRun;
pub(crate) use folder::GENERATED;
pub use folder::Store;
pub use pruning::EDITOR_FILE;
