//! The types that settings have: how each is read, and how it is described.

use std::collections::BTreeMap;

use cyclelens_model::Measure;
use cyclelens_tpu::{CHIPS, Chip};
use serde_json::{Value, json};

pub trait Kind: Sized {
    /// The error says what was expected.
    fn parse(value: &Value) -> Result<Self, String>;
    fn schema() -> Value;
    fn to_json(&self) -> Value;

    fn schema_with_default(&self) -> Value {
        let mut schema = Self::schema();
        schema["default"] = self.to_json();
        schema
    }
}

/// From 0 to 1. May be written as `"5%"`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fraction(pub f64);

/// A chip, if the user has chosen one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Target(pub Option<&'static Chip>);

impl Target {
    pub fn chip(self) -> &'static Chip {
        self.0.unwrap_or(Chip::DEFAULT)
    }
}

fn expected<T>(found: Option<T>, what: &str, value: &Value) -> Result<T, String> {
    found.ok_or_else(|| format!("expected {what}, found {value}"))
}

impl Kind for Fraction {
    fn parse(value: &Value) -> Result<Self, String> {
        let percent =
            || Some(value.as_str()?.strip_suffix('%')?.trim().parse::<f64>().ok()? / 100.0);
        let share = value.as_f64().or_else(percent).filter(|share| (0.0..=1.0).contains(share));
        expected(share.map(Fraction), "a share from 0 to 1, or a percentage such as \"5%\"", value)
    }

    fn schema() -> Value {
        json!({ "type": "number", "minimum": 0, "maximum": 1 })
    }

    fn to_json(&self) -> Value {
        json!(self.0)
    }
}

impl Kind for Target {
    fn parse(value: &Value) -> Result<Self, String> {
        Chip::named(expected(value.as_str(), "a target's name", value)?.trim())
            .map(|chip| Target(Some(chip)))
    }

    fn schema() -> Value {
        json!({ "type": "string", "enum": CHIPS.iter().map(|chip| chip.name).collect::<Vec<_>>() })
    }

    fn to_json(&self) -> Value {
        json!(self.chip().name)
    }
}

impl Kind for Measure {
    fn parse(value: &Value) -> Result<Self, String> {
        let measure = Measure::ALL.into_iter().find(|measure| value == measure.name());
        expected(measure, &format!("one of {}", Measure::ALL.map(Measure::name).join(", ")), value)
    }

    fn schema() -> Value {
        json!({ "type": "string", "enum": Measure::ALL.map(Measure::name) })
    }

    fn to_json(&self) -> Value {
        json!(self.name())
    }
}

impl Kind for bool {
    fn parse(value: &Value) -> Result<Self, String> {
        expected(value.as_bool(), "true or false", value)
    }

    fn schema() -> Value {
        json!({ "type": "boolean" })
    }

    fn to_json(&self) -> Value {
        json!(self)
    }
}

impl Kind for usize {
    fn parse(value: &Value) -> Result<Self, String> {
        expected(
            value.as_u64().filter(|&n| n > 0).map(|n| n as usize),
            "a whole number from 1",
            value,
        )
    }

    fn schema() -> Value {
        json!({ "type": "integer", "minimum": 1 })
    }

    fn to_json(&self) -> Value {
        json!(self)
    }
}

impl Kind for String {
    fn parse(value: &Value) -> Result<Self, String> {
        expected(value.as_str().map(str::to_owned), "a string", value)
    }

    fn schema() -> Value {
        json!({ "type": "string" })
    }

    fn to_json(&self) -> Value {
        json!(self)
    }
}

/// An empty string, as editors send for a blank field, means that it is not set.
impl Kind for Option<String> {
    fn parse(value: &Value) -> Result<Self, String> {
        <String as Kind>::parse(value).map(|text| Some(text).filter(|text| !text.is_empty()))
    }

    fn schema() -> Value {
        String::schema()
    }

    fn to_json(&self) -> Value {
        json!(self.as_deref().unwrap_or_default())
    }
}

/// A command line. One string is one word: no shell splits it.
impl Kind for Vec<String> {
    fn parse(value: &Value) -> Result<Self, String> {
        let words = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        expected(words.first(), "a script, or a list of a script and its arguments", value)?;
        words.iter().map(Kind::parse).collect()
    }

    fn schema() -> Value {
        json!({ "type": ["string", "array"], "items": String::schema() })
    }

    fn to_json(&self) -> Value {
        json!(self)
    }
}

impl<T: Kind> Kind for BTreeMap<String, T> {
    fn parse(value: &Value) -> Result<Self, String> {
        // Lua cannot tell an empty table from an empty list.
        if value.as_array().is_some_and(Vec::is_empty) {
            return Ok(BTreeMap::new());
        }
        let entries = expected(value.as_object(), "a table", value)?;
        entries.iter().map(|(key, value)| Ok((key.clone(), T::parse(value)?))).collect()
    }

    fn schema() -> Value {
        json!({ "type": "object", "additionalProperties": T::schema() })
    }

    fn to_json(&self) -> Value {
        Value::Object(self.iter().map(|(key, value)| (key.clone(), value.to_json())).collect())
    }
}
