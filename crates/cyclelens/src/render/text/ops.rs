//! The tables of ops, of programs, and of the kernels that have no section.

use std::collections::{BTreeMap, BTreeSet};

use cyclelens_machine::Microseconds;
use cyclelens_model::{
    Cost, Detail, Identity, KernelReport, Place, format, is_generic, unnumbered, words,
};

use super::writer::Writer;
use crate::render::{BOLD, DIM, printable};

const MOST_OPS: usize = 15;
const MOST_OPS_IN_SHORT: usize = 5;

impl Writer<'_> {
    pub(super) fn left_out(&mut self, kernels: &[&KernelReport]) {
        if kernels.is_empty() {
            return;
        }
        self.line(&format!("\n{BOLD}{} more{BOLD:#}, which `--kernel NAME` shows", kernels.len()));
        for kernel in kernels.iter().take(MOST_OPS) {
            let total = kernel.total.map_or("unknown".to_owned(), |it| words::short(kernel, it));
            let name = format!("{}  {}", kernel.identity.name, kernel.identity.variant);
            self.line(&format!("{total:>12}  {}", printable(&name)));
        }
        if kernels.len() > MOST_OPS {
            self.line(&format!("{:>12}", "⋮"));
        }
    }

    pub(super) fn program_ops(&mut self, program: &KernelReport) {
        let Some(ops) = program.program.as_ref().map(|it| &it.ops).filter(|ops| !ops.is_empty())
        else {
            return;
        };
        self.line(&format!("\n{DIM}{:>9} {:>5} {:>6}  op{DIM:#}", "time", "share", "runs"));
        let time = |cost| {
            program
                .time_of(cost)
                .map_or(String::new(), |it| words::mark(program).to_owned() + &format::time(it))
        };
        let share = |cost| words::share(program, cost);
        let listed = ops
            .iter()
            .take(MOST_OPS)
            .take_while(|op| program.share_of(op.cost) >= self.floor)
            .count();
        for op in &ops[..listed] {
            let mut place = op.stack.first().map_or(String::new(), |place| self.place(place));
            if !op.fused.is_empty() {
                place += &format!(
                    ", fused with {}",
                    format::counted(op.fused.len() as u64, "other line", "other lines")
                );
            }
            let (name, kind, runs) =
                (printable(&op.name), printable(&op.kind), format::exact(op.runs));
            self.line(&format!(
                "{:>9} {:>5} {runs:>6}  {name} ({kind})  {DIM}{place}{DIM:#}",
                time(op.cost),
                share(op.cost)
            ));
        }
        if listed < ops.len() {
            let rest: Cost = ops[listed..].iter().map(|op| op.cost).sum();
            let others = format::counted((ops.len() - listed) as u64, "other op", "other ops");
            self.line(&format!(
                "{:>9} {:>5} {:>6}  {others}, which `--format json` lists",
                time(rest),
                share(rest),
                ""
            ));
        }
    }

    pub(super) fn side_by_side(&mut self) {
        let rows = words::side_by_side(&self.profile.report.programs);
        if rows.len() > 1 {
            self.line(&format!("\n{BOLD}Side by side{BOLD:#}"));
            words::beside_table(&rows).iter().for_each(|row| self.line(&printable(row)));
        }
    }

    /// The kernels of which only the total is known.
    pub(super) fn ops(&mut self) {
        let ops: Vec<&KernelReport> = self
            .profile
            .report
            .kernels
            .iter()
            .filter(|kernel| kernel.origin.detail == Detail::Op)
            .collect();
        if ops.is_empty() {
            return;
        }
        let most = if self.is_full { MOST_OPS } else { MOST_OPS_IN_SHORT };
        self.line(&format!("\n{DIM}{:>9} {:>8} {:>9}  op{DIM:#}", "in all", "launches", "each"));
        let rows = op_rows(&ops);
        for row in rows.iter().take(most) {
            let op = row[0];
            let count: f64 = row.iter().map(|op| op.runs.mean_launches().unwrap_or(1.0)).sum();
            let [all, each] = [weight(row), weight(row) / if count > 0.0 { count } else { 1.0 }]
                .map(|time| op.time.map(|_| Microseconds(time)))
                .map(|time| time.map_or("unknown".to_owned(), format::time));
            let launches = op.runs.launches.map_or(String::new(), |_| format::significant(count));
            let places: BTreeSet<&Place> = row.iter().filter_map(|op| op.launch.first()).collect();
            let mut place = (row.iter().find_map(|op| op.launch.first())).map_or(
                printable(&if row.len() > 1 {
                    op.identity.variant.plain()
                } else {
                    op.identity.variant.to_string()
                }),
                |place| self.place(place),
            );
            if places.len() > 1 {
                let others = format::counted(places.len() as u64 - 1, "other line", "other lines");
                place += &format!(" and {others}");
            }
            let (name, note) = match row.len() {
                1 => (op.identity.name.as_str(), words::utilization(op)),
                ops => (unnumbered(&op.identity.name), Some(format!("{ops} ops"))),
            };
            let place = place + &note.map_or(String::new(), |note| format!(" · {note}"));
            let name: String = printable(name).replace('\n', " ").chars().take(60).collect();
            self.line(
                format!("{all:>9} {launches:>8} {each:>9}  {name}  {DIM}{place}{DIM:#}").trim_end(),
            );
        }
        if rows.len() > most {
            let rest = rows[most..].iter().map(Vec::len).sum::<usize>() as u64;
            self.line(&format!("and {} more, which `--format json` lists", format::exact(rest)));
        }
        let unsaid = ops.iter().filter(|op| !op.is_annotated());
        for method in unsaid.filter_map(|op| op.origin.method.as_ref()).collect::<BTreeSet<_>>() {
            self.wrapped("method:   ", method);
        }
    }
}

/// XLA makes a numbered op of each use of a kernel, as in each layer of a model. Those share a row.
/// The rows, and the ops in each, have the costliest first.
fn op_rows<'a>(ops: &[&'a KernelReport]) -> Vec<Vec<&'a KernelReport>> {
    let mut rows: Vec<Vec<&KernelReport>> = Vec::new();
    let mut indices = BTreeMap::new();
    for &op in ops {
        let Identity { name, target, variant, .. } = &op.identity;
        let source = match op.launch.first() {
            Some(place) => (is_generic(name).then_some(place), None),
            None => (None, Some(&variant.label)),
        };
        let index = match op.runs.traced {
            Some(_) => *indices.entry((unnumbered(name), target, source)).or_insert(rows.len()),
            None => rows.len(),
        };
        match rows.get_mut(index) {
            Some(row) => row.push(op),
            None => rows.push(vec![op]),
        }
    }
    if !indices.is_empty() {
        rows.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
    }
    rows
}

fn weight(row: &[&KernelReport]) -> f64 {
    row.iter().map(|op| op.weight()).sum()
}
