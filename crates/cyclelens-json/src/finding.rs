//! Findings, and the places that they and everything else stand on.

use cyclelens_model::{self as model, Code, MoreBuffers, Severity};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Place {
    file: String,
    line: u32,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Finding {
    code: Code,
    severity: Severity,
    file: Option<String>,
    line: Option<u32>,
    message: String,
    #[serde(default)]
    related: Vec<Related>,
    #[serde(default)]
    at_stake: Option<f64>,
    #[serde(default)]
    buffers: Option<u32>,
    #[serde(default)]
    column: Option<u32>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    untried: bool,
}

#[derive(Serialize, Deserialize)]
struct Related {
    #[serde(flatten)]
    place: Place,
    message: String,
}

impl Place {
    pub(crate) fn of(place: &model::Place) -> Place {
        Place { file: place.file.clone(), line: place.line }
    }

    pub(crate) fn into_model(self) -> model::Place {
        model::Place { file: self.file, line: self.line }
    }
}

impl Finding {
    pub(crate) fn of(finding: &model::Finding) -> Finding {
        let related = |related: &model::Related| Related {
            place: Place::of(&related.place),
            message: related.message.clone(),
        };
        Finding {
            code: finding.code,
            severity: finding.severity,
            file: finding.place.as_ref().map(|place| place.file.clone()),
            line: finding.place.as_ref().map(|place| place.line),
            message: finding.message.clone(),
            related: finding.related.iter().map(related).collect(),
            at_stake: finding.at_stake,
            buffers: finding.more_buffers.map(|more| more.buffers),
            column: finding.more_buffers.map(|more| more.column),
            untried: finding.is_untried,
        }
    }

    pub(crate) fn into_model(self) -> model::Finding {
        let related =
            |Related { place, message }| model::Related { place: place.into_model(), message };
        model::Finding {
            code: self.code,
            severity: self.severity,
            place: self.file.zip(self.line).map(|(file, line)| model::Place { file, line }),
            message: self.message,
            related: self.related.into_iter().map(related).collect(),
            at_stake: self.at_stake,
            more_buffers: (self.buffers.zip(self.column))
                .map(|(buffers, column)| MoreBuffers { buffers, column }),
            is_untried: self.untried,
            ..model::Finding::default()
        }
    }
}
