//! The fields of a kernel that say which compile of its function it is.

use std::collections::BTreeMap;

use cyclelens_model::{self as model, Clue, Parameter};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Variant {
    variant: String,
    parameters: Map<String, Value>,
    #[serde(skip_serializing_if = "Pairing::is_empty")]
    pairing: Pairing,
}

/// What a later run needs, besides the parameters, to find this variant again.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Pairing {
    /// The end of `variant`, which it has only because of its siblings.
    #[serde(skip_serializing_if = "String::is_empty")]
    distinction: String,
    /// Its place in the order of the launches, from 1. The first has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    ordinal: Option<u32>,
    /// The integers that a Triton kernel was launched with.
    #[serde(skip_serializing_if = "Map::is_empty")]
    arguments: Map<String, Value>,
    /// The keys are text, so that a clue which a later release adds does not stop this one.
    #[serde(flatten)]
    clues: BTreeMap<String, Value>,
}

impl Variant {
    pub(crate) fn of(variant: &model::Variant) -> Variant {
        let mut parameters: Map<String, Value> = (variant.parameters.iter())
            .map(|Parameter { name, value }| (name.clone(), typed(value)))
            .collect();
        let mut clues = BTreeMap::new();
        for (clue, value) in &variant.clues {
            let word = format!("{}={value}", clue.name());
            if variant.distinction.split(' ').any(|shown| shown == word) {
                parameters.entry(clue.name()).or_insert_with(|| value.as_str().into());
            }
            clues.insert(clue.name().to_owned(), value.as_str().into());
        }
        let ordinal = (variant.launch_order > 0).then_some(variant.launch_order + 1);
        let arguments =
            variant.arguments.iter().map(|(name, value)| (name.clone(), (*value).into())).collect();
        let pairing =
            Pairing { distinction: variant.distinction.clone(), ordinal, arguments, clues };
        Variant { variant: variant.to_string(), parameters, pairing }
    }

    pub(crate) fn into_model(self) -> model::Variant {
        let Variant { variant, parameters, pairing } = self;
        let (label, distinction) = match variant.strip_suffix(&pairing.distinction) {
            Some(plain) if !pairing.distinction.is_empty() => {
                (plain.strip_suffix(' ').unwrap_or(plain).to_owned(), pairing.distinction)
            }
            _ => (variant, String::new()),
        };
        let parameters = (parameters.into_iter())
            .filter(|(name, value)| pairing.clues.get(name) != Some(value))
            .map(|(name, value)| Parameter { name, value: written(value) })
            .collect();
        let clue = |(name, value)| {
            Some((serde_json::from_value::<Clue>(Value::String(name)).ok()?, written(value)))
        };
        model::Variant {
            label,
            parameters,
            arguments: (pairing.arguments.into_iter())
                .filter_map(|(name, value)| Some((name, value.as_i64()?)))
                .collect(),
            clues: pairing.clues.into_iter().filter_map(clue).collect(),
            distinction,
            launch_order: pairing.ordinal.map_or(0, |ordinal| ordinal.saturating_sub(1)),
            ..model::Variant::default()
        }
    }
}

impl Pairing {
    fn is_empty(&self) -> bool {
        self.distinction.is_empty()
            && self.ordinal.is_none()
            && self.arguments.is_empty()
            && self.clues.is_empty()
    }
}

/// Turns a value as Python writes it into a JSON number or boolean, if it is one.
pub(crate) fn typed(value: &str) -> Value {
    match value {
        "True" => true.into(),
        "False" => false.into(),
        _ => value.parse().map_or_else(|_| value.into(), Value::Number),
    }
}

fn written(value: Value) -> String {
    match value {
        Value::Bool(true) => "True".to_owned(),
        Value::Bool(false) => "False".to_owned(),
        Value::String(text) => text,
        other => other.to_string(),
    }
}
