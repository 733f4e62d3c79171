//! The p-states that a run asked for, and the clock rates that follow from them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Gigahertz, Machine};

/// The values of `xla_tpu_dvfs_p_state` in one run. By default, nothing has set it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PStates {
    /// The value among libtpu's flags.
    pub flag: Option<String>,
    /// The value among the options of each compile of a program, by its name. It overrides the flag.
    pub options: BTreeMap<String, BTreeSet<Option<String>>>,
}

impl PStates {
    /// Returns the rate at which a program ran, if that is known and was always the same. A program
    /// whose name is not known may be any of the run's.
    pub fn clock_of(&self, program: &str, chip: &Machine) -> Option<Gigahertz> {
        match self.options.get(program) {
            Some(options) => self.one_clock(options, chip),
            None => self.common_clock(chip),
        }
    }

    /// Returns the rate at which all programs ran, if that is known and was always the same.
    pub fn common_clock(&self, chip: &Machine) -> Option<Gigahertz> {
        self.one_clock(self.options.values().flatten(), chip)
    }

    fn one_clock<'a>(
        &self,
        options: impl IntoIterator<Item = &'a Option<String>>,
        chip: &Machine,
    ) -> Option<Gigahertz> {
        let clock =
            |option: &Option<String>| chip.clock_in(option.as_deref().or(self.flag.as_deref()));
        let mut clocks = options.into_iter().map(clock);
        let first = clocks.next().unwrap_or(clock(&None));
        first.filter(|_| clocks.all(|other| other == first))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_overrides_the_flag_and_two_rates_are_no_rate() {
        let stored =
            r#"{"flag": "7", "options": {"a": [null], "b": ["3"], "c": [null, "3"], "d": ["5"]}}"#;
        let asked: PStates = serde_json::from_str(stored).unwrap();
        let clocks = |asked: &PStates, chip| {
            let chip = Machine::named(chip).unwrap();
            ["a", "b", "c", "d", "other"].map(|name| asked.clock_of(name, chip).map(|it| it.0))
        };
        assert_eq!(clocks(&asked, "tpu7x"), [Some(2.2), Some(1.9), None, None, None]);
        assert_eq!(clocks(&asked, "v6e"), [Some(1.75); 5]);
        assert_eq!(clocks(&PStates::default(), "tpu7x"), [Some(1.9); 5]);
    }
}
