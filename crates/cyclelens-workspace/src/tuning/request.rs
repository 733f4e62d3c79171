//! What a user asks the tuner for.

use std::str::FromStr;
use std::time::Duration;

use crate::Job;
use crate::error::TuneError;

#[derive(Clone, Debug, PartialEq)]
pub struct Tune {
    /// The estimate whose kernel is tuned.
    pub job: Job,
    /// Without any, the values are found in the source.
    pub vary: Vec<Vary>,
    pub budget: Duration,
}

/// `NAME=A,B,C`
#[derive(Clone, Debug, PartialEq)]
pub struct Vary {
    pub name: String,
    /// Each is Python source.
    pub values: Vec<String>,
}

impl FromStr for Vary {
    type Err = TuneError;

    /// A comma within brackets or quotes belongs to its value, as in `tiling=(8,128),(16,128)`.
    fn from_str(text: &str) -> Result<Vary, TuneError> {
        let (name, list) = text.split_once('=').unwrap_or((text, ""));
        let (mut depth, mut quote) = (0, None);
        let parts = list.split(|c| {
            match (c, quote) {
                (_, Some(open)) => quote = (c != open).then_some(open),
                ('"' | '\'', None) => quote = Some(c),
                ('(' | '[' | '{', None) => depth += 1,
                (')' | ']' | '}', None) => depth -= 1,
                _ => {}
            }
            c == ',' && depth == 0 && quote.is_none()
        });
        let values = Vec::from_iter(parts.map(|value| value.trim().to_owned()));
        let is_bad = |text: &str| text.trim().is_empty() || text.contains(['\n', '\r']);
        match is_bad(name) || values.iter().any(|it| is_bad(it)) || depth != 0 || quote.is_some() {
            true => Err(TuneError::BadVary(text.to_owned())),
            false => Ok(Vary { name: name.trim().to_owned(), values }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Vary;

    #[test]
    fn a_comma_in_brackets_or_quotes_belongs_to_its_value() {
        let vary: Vary = "tiling = (8, 128),[1,2], 'a,b',None".parse().unwrap();
        assert_eq!(vary.name, "tiling");
        assert_eq!(vary.values, ["(8, 128)", "[1,2]", "'a,b'", "None"]);
    }

    #[test]
    fn a_missing_name_or_value_is_refused() {
        for text in ["BLOCK", "BLOCK=", "=8", "BLOCK=8,,16", "BLOCK=(8,16", "BLOCK='8"] {
            assert!(text.parse::<Vary>().is_err(), "{text}");
        }
    }
}
