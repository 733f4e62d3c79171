//! Finds the columns of stalls in Nsight Compute's source page.
//!
//! A column has a label or else its metric's name, and both differ between versions and between
//! `ncu` and the window's own export: `stall_long_sb`, `Stall Long Scoreboard` and
//! `smsp__pcsamp_warps_issue_stalled_long_scoreboard` are the same.

use csv::StringRecord;

use crate::op::stall_reason;

/// How the metrics' names start. Any word that follows is a reason, even one that is new to us.
const METRICS: [&str; 2] = ["smsp_pcsamp_warps_issue_stalled_", "smsp_pcsamp_warp_stall_"];
/// How labels start.
const LABELS: [&str; 4] = ["stall_", "stalled_", "warp_stall_", "warps_issue_stalled_"];
/// What may follow the reason.
const ENDINGS: [&str; 6] = ["_warp", "_inst", "_sum", "_all_samples", "_all_cycles", "_samples"];

#[derive(Default)]
pub(crate) struct StallColumns<'a> {
    /// The name of each column, with its reason.
    pub(crate) known: Vec<(&'a str, String)>,
    /// The columns that speak of stalls in some other way.
    pub(crate) unknown: Vec<&'a str>,
}

impl<'a> StallColumns<'a> {
    pub(crate) fn of(header: &'a StringRecord) -> StallColumns<'a> {
        let mut columns = StallColumns::default();
        for name in header {
            let words = name.split(|c: char| !c.is_alphanumeric()).filter(|it| !it.is_empty());
            let plain = Vec::from_iter(words).join("_").to_lowercase();
            // These are a part of other columns, or their sum.
            if ["not_issued", "stall_sampling", "reasons"].iter().any(|it| plain.contains(it)) {
                continue;
            }
            match reason_of(name, &plain) {
                Some(reason) if columns.has(reason) => {}
                Some(reason) => columns.known.push((name, reason.to_owned())),
                None => columns.unknown.extend(plain.contains("stall").then_some(name)),
            }
        }
        columns
    }

    fn has(&self, reason: &str) -> bool {
        let named = stall_reason(reason);
        let mut known = self.known.iter().map(|(_, known)| known);
        known.any(|known| known == reason || (named.is_some() && stall_reason(known) == named))
    }
}

/// `plain` is `name` in lower case, with `_` between its words.
fn reason_of<'a>(name: &str, plain: &'a str) -> Option<&'a str> {
    if name.contains('%') || plain.split('_').any(|word| ["pct", "ratio", "avg"].contains(&word)) {
        return None;
    }
    let rest = METRICS.iter().chain(&LABELS).find_map(|start| plain.strip_prefix(start));
    let mut reason = rest.unwrap_or(plain);
    let is_known = |reason: &str| {
        stall_reason(reason).is_some() || ["selected", "misc", "miscellaneous"].contains(&reason)
    };
    for ending in ENDINGS {
        if !is_known(reason) {
            reason = reason.strip_suffix(ending).unwrap_or(reason);
        }
    }
    let is_identifier = name.starts_with("stall_") && !name.contains(' ');
    let is_metric = METRICS.iter().any(|start| plain.starts_with(start));
    (is_known(reason) || is_identifier || is_metric).then_some(reason)
}
