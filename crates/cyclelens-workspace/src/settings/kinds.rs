//! The types that settings have: how each is read, and how it is described.

use std::collections::BTreeMap;
use std::time::Duration;

use cyclelens_capture::{Engine, Length, Profiler, Sampling};
use cyclelens_machine::{Cycles, Target};
use cyclelens_model::{Budget, Measure, Uncertainty};
use serde_json::{Value, json};

use super::ValueError;

pub trait Kind: Sized {
    fn parse(value: &Value) -> Result<Self, ValueError>;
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

/// A target, if the user has chosen one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Preferred(pub Option<Target>);

/// A list, which may also be written as one string with spaces between its words.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Words(pub Vec<String>);

fn expected<T>(found: Option<T>, what: &str, value: &Value) -> Result<T, ValueError> {
    found.ok_or_else(|| ValueError::Expected { what: what.to_owned(), found: value.clone() })
}

impl Kind for Fraction {
    fn parse(value: &Value) -> Result<Self, ValueError> {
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

impl Kind for Preferred {
    fn parse(value: &Value) -> Result<Self, ValueError> {
        Target::named(expected(value.as_str(), "a target's name", value)?.trim())
            .map(|target| Preferred(Some(target.clone())))
            .map_err(ValueError::Target)
    }

    fn schema() -> Value {
        json!({ "type": "string", "enum": Target::names() })
    }

    fn to_json(&self) -> Value {
        json!(self.0.as_ref().unwrap_or(Target::for_kind(None, false)).name())
    }
}

impl Kind for Words {
    fn parse(value: &Value) -> Result<Self, ValueError> {
        match value {
            Value::String(text) => Ok(Words(text.split_whitespace().map(str::to_owned).collect())),
            _ => list(value).map(Words),
        }
    }

    fn schema() -> Value {
        json!({ "type": ["string", "array"], "items": String::schema() })
    }

    fn to_json(&self) -> Value {
        json!(self.0)
    }
}

/// Lua cannot tell an empty list from an empty table.
fn list<T: Kind>(value: &Value) -> Result<Vec<T>, ValueError> {
    match value.as_object() {
        Some(table) if table.is_empty() => Ok(Vec::new()),
        _ => expected(value.as_array(), "a list", value)?.iter().map(T::parse).collect(),
    }
}

impl Kind for Duration {
    fn parse(value: &Value) -> Result<Self, ValueError> {
        let written = || value.as_str()?.parse::<jiff::SignedDuration>().ok()?.try_into().ok();
        let duration = value
            .as_f64()
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
            .or_else(written);
        let sane = Duration::from_nanos(1)..=Duration::from_secs(86_400);
        expected(
            duration.filter(|duration| sane.contains(duration)),
            "a time such as \"2s\", \"500ms\" or \"80us\"",
            value,
        )
    }

    fn schema() -> Value {
        String::schema()
    }

    fn to_json(&self) -> Value {
        json!(format!("{self:?}"))
    }
}

/// A bare number counts steps. An empty string, or no steps, means that it is not set.
impl Kind for Option<Length> {
    fn parse(value: &Value) -> Result<Self, ValueError> {
        let text = value.as_str().map_or(value.to_string(), |text| text.trim().to_owned());
        let length = match text.parse() {
            _ if text.is_empty() => return Ok(None),
            Ok(0) => return Ok(None),
            Ok(steps) => Some(Length::Steps(steps)),
            Err(_) => Duration::parse(&text.into()).ok().map(Length::Time),
        };
        expected(length, "a number of steps, or a time such as \"30s\"", value).map(Some)
    }

    fn schema() -> Value {
        json!({ "type": ["string", "integer"] })
    }

    fn to_json(&self) -> Value {
        match self {
            None => json!(""),
            Some(Length::Steps(steps)) => json!(steps),
            Some(Length::Time(time)) => time.to_json(),
        }
    }
}

impl Kind for Engine {
    fn parse(value: &Value) -> Result<Self, ValueError> {
        expected(value.as_str().and_then(Engine::named), "`auto`, `predict` or `compile`", value)
    }

    fn schema() -> Value {
        json!({ "type": "string", "enum": Engine::ALL.map(Engine::name) })
    }

    fn to_json(&self) -> Value {
        json!(self.name())
    }
}

impl Kind for Profiler {
    fn parse(value: &Value) -> Result<Self, ValueError> {
        Profiler::named(value.as_str().unwrap_or_default())
            .map_err(|error| error.to_string())
            .map_err(|error| ValueError::Recording(error.into()))
    }

    fn schema() -> Value {
        json!({ "type": "string", "enum": Profiler::NAMES })
    }

    fn to_json(&self) -> Value {
        json!(self.name())
    }
}

impl Kind for Sampling {
    fn parse(value: &Value) -> Result<Self, ValueError> {
        Sampling::parse(&<String as Kind>::parse(value)?)
            .map_err(|error| error.to_string())
            .map_err(|error| ValueError::Recording(error.into()))
    }

    fn schema() -> Value {
        String::schema()
    }

    fn to_json(&self) -> Value {
        match self {
            Sampling::EveryMicroseconds(interval) => json!(format!("{interval}us")),
            Sampling::AtEvents => json!("events"),
        }
    }
}

impl Kind for Budget {
    fn parse(value: &Value) -> Result<Self, ValueError> {
        let mut budget = Budget::default();
        let whole = |value: &Value| expected(value.as_u64(), "a whole number", value).map(Some);
        let mut spellings = BTreeMap::new();
        for (key, value) in expected(value.as_object(), "a table", value)? {
            if let Some(first) = spellings.insert(plain(key), key) {
                return Err(ValueError::BudgetKeyTwice(first.clone(), key.clone()));
            }
            match plain(key).as_str() {
                "kernel" => budget.kernel = Kind::parse(value)?,
                "variant" => budget.variant = Kind::parse(value)?,
                "target" => budget.target = Kind::parse(value)?,
                "maxcycles" => budget.max_cycles = whole(value)?.map(|count| Cycles(count as f64)),
                "maxspills" => budget.max_spills = whole(value)?,
                // A bare number would be read as seconds, which no one means for a kernel.
                "maxtime" => {
                    expected(value.as_str(), "a time such as \"80us\"", value)?;
                    budget.max_time = Some(Duration::parse(value)?.into());
                }
                "minmxu" => budget.min_mxu = Some(Fraction::parse(value)?.0),
                "accept" => budget.accept = list(value)?,
                _ => return Err(ValueError::UnknownBudgetKey(key.clone())),
            }
        }
        if let Some(variant) = budget.variant.as_ref().filter(|variant| is_numbered(variant)) {
            return Err(ValueError::NumberedVariant(variant.clone()));
        }
        let does_something = budget.has_limit() || !budget.accept.is_empty();
        expected(does_something.then_some(budget), "a budget with a limit", value)
    }

    fn schema() -> Value {
        let [text, whole] = [String::schema(), json!({ "type": "integer", "minimum": 0 })];
        let properties = json!({ "kernel": text, "target": text, "variant": text, "maxCycles": whole, "maxTime": text, "minMxu": Fraction::schema(), "maxSpills": whole, "accept": List::<Uncertainty>::schema() });
        json!({ "type": "object", "properties": properties })
    }

    fn to_json(&self) -> Value {
        json!(self)
    }
}

/// Whether `variant` ends in a number such as `#2`, alone or after a shape or a grid. After a word,
/// as in `layer #2`, the number can be a part of the name of a profile's scope.
fn is_numbered(variant: &str) -> bool {
    let Some((rest, number)) = variant.rsplit_once('#') else { return false };
    number.trim_end().parse::<u32>().is_ok() && !rest.trim_end().ends_with(char::is_alphabetic)
}

impl Kind for Uncertainty {
    fn parse(value: &Value) -> Result<Self, ValueError> {
        let names = Uncertainty::ALL.map(Uncertainty::name).join(", ");
        expected(value.as_str().and_then(Uncertainty::named), &format!("one of {names}"), value)
    }

    fn schema() -> Value {
        json!({ "type": "string", "enum": Uncertainty::ALL })
    }

    fn to_json(&self) -> Value {
        json!(self)
    }
}

/// A list of things that are not words.
#[derive(Clone, Debug, PartialEq)]
pub struct List<T>(pub Vec<T>);

impl<T: Kind> Kind for List<T> {
    fn parse(value: &Value) -> Result<Self, ValueError> {
        list(value).map(List)
    }

    fn schema() -> Value {
        json!({ "type": "array", "items": T::schema() })
    }

    fn to_json(&self) -> Value {
        self.0.iter().map(T::to_json).collect()
    }
}

/// A key in camel, snake or kebab case, as one spelling.
pub(crate) fn plain(key: &str) -> String {
    key.replace(['_', '-'], "").to_lowercase()
}

impl Kind for Measure {
    fn parse(value: &Value) -> Result<Self, ValueError> {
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
    fn parse(value: &Value) -> Result<Self, ValueError> {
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
    fn parse(value: &Value) -> Result<Self, ValueError> {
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
    fn parse(value: &Value) -> Result<Self, ValueError> {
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
    fn parse(value: &Value) -> Result<Self, ValueError> {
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
    fn parse(value: &Value) -> Result<Self, ValueError> {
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
    fn parse(value: &Value) -> Result<Self, ValueError> {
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

impl Kind for Option<usize> {
    fn parse(value: &Value) -> Result<Self, ValueError> {
        if value.is_null() { Ok(None) } else { usize::parse(value).map(Some) }
    }

    fn schema() -> Value {
        json!({ "type": ["integer", "null"], "minimum": 1 })
    }

    fn to_json(&self) -> Value {
        json!(self)
    }
}
