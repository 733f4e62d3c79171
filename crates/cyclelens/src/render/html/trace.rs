//! The part of the page that says where a trace's time goes.

use cyclelens_model::words::{GroupRow, GroupTable};
use cyclelens_model::{Place, Report, breakdown, timeline};

use super::text::{Link, Message, Paths};

const MOST_ROWS: usize = 50;
/// A table shows this many rows, and folds the others away.
const MOST_OPEN_ROWS: usize = 10;

pub(super) struct Trace {
    pub(super) timeline: Vec<(&'static str, Message)>,
    pub(super) tables: Vec<Table>,
    /// What to try, where there is no overview whose findings say so.
    pub(super) fixes: Vec<Message>,
}

pub(super) struct Table {
    pub(super) kind: &'static str,
    /// The first part is shown, and the second, if there is one, is folded.
    pub(super) parts: Vec<Vec<Row>>,
    pub(super) rest: Option<String>,
}

/// A figure that is unknown is an empty string.
#[derive(Clone)]
pub(super) struct Row {
    pub(super) share: String,
    /// The length of its bar, in percent.
    pub(super) bar: String,
    pub(super) time: String,
    pub(super) launches: String,
    pub(super) each: String,
    pub(super) name: String,
    pub(super) place: Option<Link>,
    pub(super) after_place: String,
    pub(super) rate: String,
    pub(super) verdict: String,
}

impl Trace {
    /// A profile that is no trace has none.
    pub(super) fn new(report: &Report, paths: &Paths) -> Option<Trace> {
        let all = report.breakdown.as_ref()?;
        let is_whole = report.overview.is_some();
        let rows = report.timeline.iter().filter(|_| is_whole);
        let rows = rows.flat_map(|it| timeline::words::full(it, &|place| paths.name(place)));
        let has_families = is_whole && all.families.len() < all.kernels.len();
        let sizes = GroupTable::of(report, "kernel and size", &all.kernels, MOST_ROWS);
        let beside = GroupTable::of(report, "kernel on another core", &all.beside, MOST_ROWS);
        let tables = (GroupTable::of_kernels(report, MOST_ROWS).into_iter())
            .chain(GroupTable::of_other_sums(report, MOST_ROWS))
            .chain(sizes.filter(|_| has_families))
            .chain(beside);
        let fixes = all.fixes.iter().filter(|_| !is_whole);
        Some(Trace {
            timeline: rows.map(|(label, text)| (label, Message::new(&text))).collect(),
            tables: tables.map(|table| Table::new(table, report, paths)).collect(),
            fixes: fixes.map(|fix| Message::new(&fix.message())).collect(),
        })
    }
}

impl Table {
    fn new(table: GroupTable, report: &Report, paths: &Paths) -> Table {
        let rows = Vec::from_iter(table.rows.into_iter().map(|row| Row::new(row, report, paths)));
        let (open, folded) = rows.split_at(rows.len().min(MOST_OPEN_ROWS));
        let parts = [open, folded].into_iter().filter(|part| !part.is_empty());
        Table { kind: table.kind, parts: parts.map(<[Row]>::to_vec).collect(), rest: table.rest }
    }
}

impl Row {
    fn new(row: GroupRow, report: &Report, paths: &Paths) -> Row {
        let lacks_text = |place: &&Place| !paths.texts.contains_key(&place.file);
        let function = row.place.filter(lacks_text).and_then(|place| report.function_at(place));
        let function = function.or(row.scope);
        let verdict = row.group.efficiency.verdict.as_ref();
        Row {
            bar: format!("{:.0}", row.fraction * 100.0),
            place: row.place.map(|place| paths.link(place)),
            after_place: function.map_or(String::new(), |it| format!(" in {it}"))
                + &row.other_places,
            verdict: verdict.map(|verdict| verdict.message.clone()).unwrap_or_default(),
            share: row.share,
            time: row.time,
            launches: row.launches,
            each: row.each,
            name: row.name,
            rate: breakdown::words::rates(&row.group.efficiency).unwrap_or_default(),
        }
    }
}
