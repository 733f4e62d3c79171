//! The one model that every reader produces, and its attribution to source lines.
//!
//! Internal to cyclelens: this API is no promise. The crate does no I/O and knows no file format.
//! A reader builds a [`Kernel`], and [`attribute`] turns it into the [`KernelReport`] that every
//! view shows.

mod attribution;
mod budget;
mod compare;
mod findings;
pub mod format;
mod json;
mod kernel;
mod listing;
mod loops;
mod report;
mod stall;
mod timeline;
mod verdict;
mod vocabulary;
pub mod words;

pub use attribution::attribute;
pub use budget::Budget;
pub use compare::{KernelChange, LineChange, Side, Yardstick, closeness, pair_kernels};
pub use findings::Thresholds;
pub use kernel::*;
pub use listing::{Listing, ListingKind, Row};
pub use loops::{Extent, SourceLoop};
pub use report::*;
pub use stall::StallReason;
pub use timeline::{Bar, Timeline};
pub use vocabulary::*;
