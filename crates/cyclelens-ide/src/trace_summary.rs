//! The parts of a profile's summary that only a trace has.

use cyclelens_model::format::time;
use cyclelens_model::timeline::words::{idle_share, quoted};
use cyclelens_model::words::{self, GroupTable, labelled};
use cyclelens_model::{Place, Report, timeline};

const MOST_ROWS: usize = 15;

/// Says briefly where the time goes. Neovim waits for a key after a message of over one line.
pub(crate) fn headline(report: &Report) -> Option<String> {
    let total = words::total(report.overview.as_ref()?)?;
    let table = GroupTable::of_kernels(report, 1)?;
    let first = table.rows.first()?;
    let idle = report
        .timeline
        .as_ref()
        .map(|timeline| format!("{} of {} is idle. ", idle_share(timeline), time(timeline.span)));
    let (idle, name) = (idle.unwrap_or_default(), quoted(&first.name));
    Some(format!("{idle}The work takes {total}, {} in {name}.", first.share))
}

/// Writes when the device worked.
pub(crate) fn timeline(report: &Report, name: &dyn Fn(&Place) -> String) -> Vec<String> {
    let rows = report.timeline.iter().flat_map(|timeline| timeline::words::full(timeline, name));
    let line = |row: timeline::words::Row| match row.0 {
        "" => format!("    {}", row.1),
        _ => format!("  {}", labelled(&row)),
    };
    rows.map(line).collect()
}

/// Writes the ops' sums by kernel, by category and by scope.
pub(crate) fn groups(report: &Report, name: &dyn Fn(&Place) -> String) -> Vec<String> {
    let beside = report.breakdown.iter().map(|all| &all.beside);
    let tables = (GroupTable::of_kernels(report, MOST_ROWS).into_iter())
        .chain(GroupTable::of_other_sums(report, MOST_ROWS))
        .chain(
            beside.flat_map(|it| GroupTable::of(report, "kernel on another core", it, MOST_ROWS)),
        );
    let mut lines = Vec::new();
    for table in tables {
        lines.extend([String::new(), format!("  By {}, with the launches:", table.kind)]);
        for row in &table.rows {
            let place = row.place.map(|place| format!("  {}{}", name(place), row.other_places));
            let place = place.or(row.scope.map(|scope| format!("  in {scope}")));
            let figures = format!("{:>9} {:>5} {:>7}", row.time, row.share, row.launches);
            lines.push(format!("  {figures}  {}{}", row.name, place.unwrap_or_default()));
            lines.extend((!row.rate.is_empty()).then(|| format!("{:27}{}", "", row.rate)));
        }
        lines.extend(table.rest.map(|rest| format!("  {rest}")));
    }
    lines
}
