//! Settings, and the one way to load a profile: recognize, read, match sources, attribute.
//!
//! Internal to cyclelens: this API is no promise. The command line and the server show the same
//! figures because both call [`load`].

mod compile_error;
mod from_capture;
mod listing;
mod load;
mod locate;
mod root;
pub mod settings;

pub use load::{LoadError, Profile, age, load};
pub use locate::read_source;
pub use root::{canonical, find_root, is_root, portable};
pub use settings::Settings;
