//! How a Pallas kernel gets its figures: from the TPU compiler, or from our own model of it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    /// Compiles where libtpu is installed, and predicts elsewhere.
    #[default]
    Auto,
    Predict,
    Compile,
}

/// Whether the Python that ran a program had libtpu.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Libtpu {
    Installed,
    Missing,
    /// There is none for its system.
    Unavailable,
}

impl Engine {
    pub const ALL: [Engine; 3] = [Engine::Auto, Engine::Predict, Engine::Compile];

    pub fn name(self) -> &'static str {
        match self {
            Engine::Auto => "auto",
            Engine::Predict => "predict",
            Engine::Compile => "compile",
        }
    }

    pub fn named(name: &str) -> Option<Engine> {
        Engine::ALL.into_iter().find(|engine| engine.name() == name)
    }
}
