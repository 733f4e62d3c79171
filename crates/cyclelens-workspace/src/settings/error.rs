//! What can be wrong with a setting.

use cyclelens_machine::UnknownTarget;
use serde_json::Value;

/// Why a value is not one of its setting's kind.
#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error("expected {what}, found {found}")]
    Expected { what: String, found: Value },
    #[error(
        "a budget has no `{0}`; it has kernel, target, variant, maxCycles, maxTime, minMxu, maxSpills and accept"
    )]
    UnknownBudgetKey(String),
    #[error(
        "a budget's variant `{0}` ends in a number, and variants are not numbered. Name it by its \
         parameters, as `cyclelens report` shows them, such as `chunk=64`"
    )]
    NumberedVariant(String),
    #[error("a budget has both `{0}` and `{1}`, which are one key. Remove one")]
    BudgetKeyTwice(String, String),
    #[error(transparent)]
    Target(#[from] UnknownTarget),
    #[error(transparent)]
    Recording(Box<dyn std::error::Error + Send + Sync>),
}

/// Something in a settings file, or in the editor's settings, that is not used. `origin` names which.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("{origin} is not valid TOML, so its settings are not used: line {line}: {message}")]
    NotToml { origin: String, line: usize, message: String },
    #[error(
        "{origin} is not valid TOML, so its settings are not used: it is not UTF-8; save it in that \
         encoding"
    )]
    NotText { origin: String },
    #[error(
        "{origin}: `{key}` is ignored: only your own settings can set it, in your editor or in \
         ~/.config/cyclelens/config.toml"
    )]
    NotTrusted { origin: String, key: String },
    #[error("{origin} cannot be read, so its settings are not used: {why}")]
    Unreadable { origin: String, why: std::io::Error },
    #[error("{origin}: `tool.cyclelens` is not a table, so its settings are not used")]
    NotTable { origin: String },
    #[error("{origin}: `{key}` is ignored: {first} gives it another value. Remove one")]
    SetTwice { origin: String, key: String, first: String },
    #[error("{origin}: `{key}` is ignored: {why}")]
    BadValue { origin: String, key: String, why: Box<ValueError> },
    #[error(
        "{origin}: there is no setting `{key}`{}",
        nearest.map_or(String::new(), |nearest| format!("; did you mean `{nearest}`?"))
    )]
    UnknownKey { origin: String, key: String, nearest: Option<&'static str> },
}
