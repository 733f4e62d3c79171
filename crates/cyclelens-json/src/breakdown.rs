//! A trace's ops added up, and how near an op, a group or a line comes to the chip's limits.

use cyclelens_machine::Microseconds;
use cyclelens_model::{self as model, Bound, Code, Shares};
use serde::{Deserialize, Serialize};
use serde_json::Number;

use crate::runs::whole_if_possible;

#[derive(Serialize)]
pub(crate) struct Breakdown {
    groups: Vec<Group>,
    families: Vec<Group>,
    categories: Vec<Group>,
    scopes: Vec<Group>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    beside: Vec<Group>,
    fixes: Vec<Fix>,
}

#[derive(Serialize)]
struct Group {
    name: String,
    category: Option<String>,
    launches: Option<Number>,
    time_us: Microseconds,
    ops: usize,
    file: Option<String>,
    line: Option<u32>,
    #[serde(flatten)]
    efficiency: Efficiency,
}

#[derive(Serialize)]
struct Fix {
    name: String,
    code: Code,
    at_stake_us: Microseconds,
    file: Option<String>,
    line: Option<u32>,
    message: String,
}

#[derive(Serialize)]
pub(crate) struct Efficiency {
    #[serde(flatten)]
    rates: Rates,
    verdict: Option<Verdict>,
}

#[derive(Serialize)]
pub(crate) struct Rates {
    flops_per_second: Option<f64>,
    hbm_bytes_per_second: Option<f64>,
    of_peak: Shares,
    savable_us: Option<Microseconds>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Verdict {
    bound: Bound,
    of_limit: f64,
    message: String,
}

impl Breakdown {
    pub(crate) fn of(breakdown: &model::Breakdown) -> Breakdown {
        let groups = |groups: &[model::Group]| groups.iter().map(Group::of).collect();
        Breakdown {
            groups: groups(&breakdown.kernels),
            families: groups(&breakdown.families),
            categories: groups(&breakdown.categories),
            scopes: groups(&breakdown.scopes),
            beside: groups(&breakdown.beside),
            fixes: breakdown.fixes.iter().map(Fix::of).collect(),
        }
    }
}

impl Group {
    fn of(group: &model::Group) -> Group {
        Group {
            name: group.name.clone(),
            category: group.category.clone(),
            launches: whole_if_possible(group.launches),
            time_us: group.time,
            ops: group.ops.len(),
            file: group.places.first().map(|place| place.file.clone()),
            line: group.places.first().map(|place| place.line),
            efficiency: Efficiency::of(&group.efficiency),
        }
    }
}

impl Fix {
    fn of(fix: &model::Fix) -> Fix {
        Fix {
            name: fix.name.clone(),
            code: fix.code,
            at_stake_us: fix.at_stake,
            file: fix.place.as_ref().map(|place| place.file.clone()),
            line: fix.place.as_ref().map(|place| place.line),
            message: fix.message(),
        }
    }
}

impl Efficiency {
    pub(crate) fn of(efficiency: &model::Efficiency) -> Efficiency {
        Efficiency {
            rates: Rates::of(efficiency),
            verdict: efficiency.verdict.as_ref().map(Verdict::of),
        }
    }
}

impl Rates {
    pub(crate) fn of(efficiency: &model::Efficiency) -> Rates {
        Rates {
            flops_per_second: efficiency.flops_per_second,
            hbm_bytes_per_second: efficiency.hbm_bytes_per_second,
            of_peak: efficiency.of_peak,
            savable_us: efficiency.savable,
        }
    }
}

impl Verdict {
    pub(crate) fn of(verdict: &model::Verdict) -> Verdict {
        let model::Verdict { bound, of_limit, message } = verdict.clone();
        Verdict { bound, of_limit, message }
    }

    pub(crate) fn into_model(self) -> model::Verdict {
        model::Verdict { bound: self.bound, of_limit: self.of_limit, message: self.message }
    }
}
