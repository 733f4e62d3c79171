//! Tunes a kernel: runs the edits that `cyclelens-tune` chooses, and keeps what it finds.
//!
//! | module | its job |
//! |---|---|
//! | `request` | What the user asks for. |
//! | `trials` | Runs the program once, with some of its texts replaced. |
//! | `subject` | Chooses the kernel, and finds the values in its sources. |
//! | `searching`, `room`, `cache` | Try candidates on as many cores as the memory allows, and remember what came of them. |
//! | `checks` | Compiles and interprets the best candidate, and runs the rest of the program with it. |
//! | `tune`, `steps` | Run the original, and then search and check in turn. |
//! | `kept`, `apply` | Keep the result for later reports, and make its edit. |

mod apply;
mod cache;
mod checks;
pub mod kept;
mod request;
mod room;
mod searching;
mod steps;
mod subject;
mod trials;
mod tune;

pub use self::apply::{ApplyError, apply};
pub use self::request::{Tune, Vary};
