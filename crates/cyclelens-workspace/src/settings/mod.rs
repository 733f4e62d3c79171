//! Every setting, defined once.
//!
//! The project's file comes first, then the editor's settings. A bad value is reported and leaves
//! the setting as it was.

mod error;
mod kinds;
mod layers;
mod nesting;
mod table;

pub use self::error::{Problem, ValueError};
pub(crate) use self::kinds::plain;
pub use self::kinds::{Fraction, Kind, List, Preferred, Words};
pub use self::layers::PROJECT_FILES;
pub use self::nesting::{apply_inner_budgets, overlooked_project};
pub use self::table::{Description, Scope, Settings};
