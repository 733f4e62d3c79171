//! The trace of PyTorch's own profiler, Kineto. It has each kernel's time, and no lines inside it.
//!
//! A kernel's event shares its `correlation` with the host's call that launched it, and its
//! `External id` with the PyTorch op around that call. The Python functions, modules and annotations
//! that were running are those whose events, on the same thread, enclose that call.
//!
//! | module | its job |
//! |---|---|
//! | `events` | Streams a file into a few numbers for each event. `names` and `work` read what they say. |
//! | `context` | Finds what was running at each launch. |
//! | `calls` | Joins the kernels of one op into a call, and adds up the calls that are alike. |
//! | `host` | Builds the timeline, with `compiles`. |
//! | `run` | Gathers the files of all ranks, and takes the mean of their devices. |
//! | `kernels` | Makes the model's kernels, with `category` and `card`. |

mod calls;
mod card;
mod category;
mod compiles;
mod context;
mod events;
mod host;
mod kernels;
mod names;
mod run;
mod table;
mod work;

pub use run::{PyTorchRun, Rank};
