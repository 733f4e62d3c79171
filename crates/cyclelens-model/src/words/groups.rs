//! A trace's groups of ops as tables, which the terminal, the page and the editor share.

use cyclelens_machine::Microseconds;

use crate::breakdown::words::cell;
use crate::format::{counted, list, percent, significant, time};
use crate::{Breakdown, Group, Place, Report};

/// A longer name is cut to this many characters. `--kernel` needs it whole, so few should be.
const LONGEST_NAME: usize = 160;

pub struct GroupTable<'a> {
    /// What its rows are, as it follows "by".
    pub kind: &'static str,
    pub rows: Vec<GroupRow<'a>>,
    /// Where the remaining time is, if there is any.
    pub rest: Option<String>,
}

/// A figure that the group does not have is an empty string.
pub struct GroupRow<'a> {
    pub group: &'a Group,
    pub name: String,
    /// Its part of all the ops' time, from 0 to 1.
    pub fraction: f64,
    pub share: String,
    pub time: String,
    pub launches: String,
    /// The time of one launch.
    pub each: String,
    /// The line that most of its time is on.
    pub place: Option<&'a Place>,
    /// It follows the place, as in ` and 2 other lines`.
    pub other_places: String,
    /// A kernel that is on no line has the scope that its ops share, if they do.
    pub scope: Option<&'a str>,
    /// Its FLOP/s or its bandwidth, with the share of the peak that this is.
    pub rate: String,
}

impl<'a> GroupTable<'a> {
    /// Lists a trace's kernels, with at most `most` rows. Those whose names differ only in their
    /// sizes share a row, unless the user has asked for them by name.
    pub fn of_kernels(report: &'a Report, most: usize) -> Option<GroupTable<'a>> {
        let all = report.breakdown.as_ref()?;
        let groups = if report.overview.is_some() { &all.families } else { &all.kernels };
        GroupTable::of(report, "kernel", groups, most)
    }

    /// Lists the tables that follow [`GroupTable::of_kernels`]. Each adds up the same ops.
    pub fn of_other_sums(report: &'a Report, most: usize) -> Vec<GroupTable<'a>> {
        let sums = report.breakdown.iter();
        let sums = sums.flat_map(|all| [("category", &all.categories), ("scope", &all.scopes)]);
        sums.filter_map(|(kind, groups)| GroupTable::of(report, kind, groups, most)).collect()
    }

    /// There is no table of no groups.
    pub fn of(
        report: &Report,
        kind: &'static str,
        groups: &'a [Group],
        most: usize,
    ) -> Option<GroupTable<'a>> {
        let all = report.breakdown.as_ref().filter(|_| !groups.is_empty())?;
        let mark = report.overview.as_ref().map_or("", super::mark);
        let (listed, others) = groups.split_at(groups.len().min(most));
        let rest = (!others.is_empty()).then(|| {
            let share = percent(fraction(others.iter().map(|group| group.time.0).sum(), all));
            format!("{share} is in {}.", counted(others.len() as u64, "other", "others"))
        });
        let rows = listed.iter().map(|group| GroupRow::of(group, all, mark)).collect();
        Some(GroupTable { kind, rows, rest })
    }

    /// `custom-call 70%, loop fusion 12%`.
    pub fn in_one_line(&self) -> String {
        let parts = self.rows.iter().map(|row| format!("{} {}", row.name, row.share));
        list(parts).unwrap_or_default()
    }
}

impl<'a> GroupRow<'a> {
    /// `mark` stands before the sums of a trace that is cut short.
    fn of(group: &'a Group, all: &Breakdown, mark: &str) -> GroupRow<'a> {
        let mut name = group.name.replace(char::is_control, " ");
        if name.chars().count() > LONGEST_NAME {
            name = name.chars().take(LONGEST_NAME - 1).chain(['…']).collect();
        }
        let fraction = fraction(group.time.0, all);
        let each = (group.launches > 0.0).then(|| Microseconds(group.time.0 / group.launches));
        GroupRow {
            group,
            name,
            fraction,
            share: if mark.is_empty() { "" } else { "~" }.to_owned() + &percent(fraction),
            time: mark.to_owned() + &time(group.time),
            launches: mark.to_owned() + &significant(group.launches),
            each: each.map(time).unwrap_or_default(),
            place: group.places.first(),
            other_places: match group.places.len() as u64 {
                0 | 1 => String::new(),
                count => format!(" and {}", counted(count - 1, "other line", "other lines")),
            },
            scope: group.scope.as_deref().filter(|it| group.places.is_empty() && *it != group.name),
            rate: cell(&group.efficiency).unwrap_or_default(),
        }
    }
}

fn fraction(time: f64, all: &Breakdown) -> f64 {
    if all.time.0 > 0.0 { time / all.time.0 } else { 0.0 }
}
