//! A profile as one page, with no script and nothing to fetch.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use cyclelens_model::{
    Finding, Kernel, KernelChange, KernelReport, Listing, ListingKind, LoopKind, Place, Severity,
    Timeline, format, words,
};
use cyclelens_workspace::Profile;

use super::{changes, relative};

/// Lines shown around one that has figures.
const CONTEXT: u32 = 3;
const MOST_KERNELS: usize = 50;
const MOST_INSTRUCTIONS: usize = 300;
const MOST_BARS: usize = 40_000;
/// Colours that people with colour blindness can tell apart, for the lines with most bars.
const COLOURS: [&str; 7] =
    ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#c9b800"];
const OTHER: &str = "#8a8f98";

macro_rules! put {
    ($page:expr, $($text:tt)*) => {{ let _ = writeln!($page.html, $($text)*); }};
}

struct Page<'a> {
    profile: &'a Profile,
    root: &'a Path,
    html: String,
}

pub(crate) fn render(profile: &Profile, baseline: Option<&Profile>, root: &Path) -> String {
    let mut page = Page { profile, root, html: String::new() };
    let report = &profile.report;
    let title = escape(
        report
            .annotated()
            .next()
            .or(report.kernels.first())
            .map_or("profile", |kernel| &kernel.name),
    );
    put!(
        page,
        "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n<meta name=viewport content='width=device-width'>"
    );
    put!(
        page,
        "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">"
    );
    put!(
        page,
        "<title>{title} · cyclelens</title>\n<style>\n{}</style>\n<h1>cyclelens</h1>",
        include_str!("page.css")
    );
    let versions = report.versions.iter().map(|(tool, version)| format!("{tool} {version}"));
    let made: Vec<String> = report
        .created
        .iter()
        .map(|time| time.chars().take(16).collect::<String>().replace('T', " ") + " UTC")
        .chain(versions)
        .collect();
    put!(page, "<p class=dim>{}</p>", escape(&made.join(" · ")));
    if let Some(baseline) = baseline {
        page.comparison(&profile.changes_since(baseline));
    }
    let annotated = report.kernels.iter().enumerate().filter(|(_, kernel)| kernel.is_annotated());
    annotated
        .take(MOST_KERNELS)
        .for_each(|(index, kernel)| page.kernel(kernel, profile.kernels.get(index)));
    report.overview.iter().for_each(|overview| page.kernel(overview, None));
    page.totals();
    page.html
}

fn escape(text: &str) -> String {
    let text = text
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
        .replace('\'', "&#39;");
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}

/// A message of ours, whose backticks quote names.
fn message(text: &str) -> String {
    let part = |(index, part): (usize, &str)| {
        if index % 2 == 1 { format!("<code>{}</code>", escape(part)) } else { escape(part) }
    };
    text.split('`').enumerate().map(part).collect()
}

fn finding(finding: &Finding) -> String {
    let class = match finding.severity {
        Severity::Error => "error",
        Severity::Warning => "warning",
        Severity::Information => "information",
    };
    format!("<b class={class}>{}</b> {}", finding.code.name(), message(&finding.message))
}

impl Page<'_> {
    fn place(&self, place: &Place) -> String {
        escape(&format!("{}:{}", relative(&place.file, self.root), place.line))
    }

    fn comparison(&mut self, kernels: &[KernelChange]) {
        put!(self, "<section class=comparison><h2>Since the baseline</h2>");
        for kernel in kernels.iter().take(MOST_KERNELS) {
            let [name, headline, variants] =
                [kernel.name.clone(), changes::headline(kernel), changes::variants(kernel)]
                    .map(|text| escape(&text));
            put!(self, "<h3>{name}: {headline} <small>{variants}</small></h3><table>");
            for [before, after, difference, place, source] in changes::rows(kernel, self.root)
                .into_iter()
                .map(|row| row.map(|cell| escape(&cell)))
            {
                put!(
                    self,
                    "<tr><td class=figure>{difference}<td class='figure dim'>{before} → {after}<td>{place}<td><code>{source}</code>"
                );
            }
            put!(self, "</table>");
            changes::findings(kernel, self.root)
                .iter()
                .for_each(|(lead, _)| put!(self, "<p>{}", escape(lead)));
        }
        put!(self, "</section>");
    }

    fn kernel(&mut self, report: &KernelReport, kernel: Option<&Kernel>) {
        put!(
            self,
            "<section><h2>{} <small>{}</small></h2>",
            escape(&report.name),
            escape(&report.variant)
        );
        let total = report
            .cycles
            .map_or(String::new(), |cycles| format!("<b>{}</b> · ", words::amount(report, cycles)));
        put!(self, "<p>{total}{}</p><ul>", escape(&words::provenance(report, None)));
        let labelled =
            |label: &str, text: Option<String>| text.map(|text| format!("{label}: {text}"));
        let stalls = words::stalls(&report.stalls, report.cycles).filter(|_| !report.lower_bound);
        let rest = report
            .unattributed_cycles
            .filter(|&rest| rest > 0)
            .map(|rest| format::percent(report.share_of(rest)));
        let figures = [
            report.verdict.as_ref().map(|verdict| verdict.message.clone()),
            labelled("VMEM", report.vmem.as_ref().map(words::vmem)),
            labelled("Busy", words::utilization(&report.utilization, report.gpu)),
            labelled("Stalled", stalls),
            labelled("On no line", rest),
            labelled("Hardware counters", report.counters.as_ref().and_then(words::counters)),
            words::spread(report),
        ];
        for fact in figures.iter().flatten().chain(&report.facts) {
            put!(self, "<li>{}", message(fact));
        }
        for found in &report.findings {
            let place = found
                .place()
                .map_or(String::new(), |place| format!(" <small>{}</small>", self.place(&place)));
            put!(self, "<li>{}{place}", finding(found));
        }
        put!(self, "</ul>");

        let listing = kernel.zip(ListingKind::of(report).first()).map(|(kernel, _)| {
            if report.gpu { Listing::of_machine_code(kernel) } else { Listing::of_schedule(kernel) }
        });
        let mut files: BTreeMap<&str, Vec<u32>> = BTreeMap::new();
        let costly = report
            .lines
            .iter()
            .filter(|line| line.inclusive_cycles > Some(0))
            .map(|line| &line.place);
        costly
            .chain(&report.definition)
            .for_each(|place| files.entry(&place.file).or_default().push(place.line));
        for (file, lines) in files {
            self.source(report, file, &lines, &listing.clone().unwrap_or_default());
        }
        if let Some(kernel) = kernel {
            let compiled = report
                .loops
                .iter()
                .filter(|entry| entry.kind == LoopKind::Loop && entry.iterations.is_some());
            for entry in compiled {
                self.timeline(
                    &format!("One iteration of the loop at {}", self.place(&entry.place)),
                    Timeline::of(kernel, Some(&entry.place)),
                );
            }
            self.timeline("The whole schedule, each bundle once", Timeline::of(kernel, None));
        }
        self.counters(report);
        for caveat in report.method.iter().chain(&report.assumptions).chain(&report.validation) {
            put!(self, "<p class=dim>{}", message(caveat));
        }
        put!(self, "</section>");
    }

    fn source(&mut self, report: &KernelReport, file: &str, lines: &[u32], listing: &Listing) {
        let text = self.profile.texts.get(file).cloned();
        let reach = if text.is_some() { CONTEXT } else { 0 };
        let mut shown: Vec<u32> = lines
            .iter()
            .flat_map(|line| line.saturating_sub(reach).max(1)..=line.saturating_add(reach))
            .collect();
        shown.sort_unstable();
        shown.dedup();
        let hottest = report.lines.iter().filter_map(|line| line.cycles).max().unwrap_or(0).max(1);
        let lack = if text.is_some() { "" } else { " <small>its text was not found</small>" };
        put!(self, "<h3>{}{lack}</h3><div class=source>", escape(relative(file, self.root)));
        put!(
            self,
            "<div class='row dim'><span>{}</span><span>share</span><span>stalled</span><span></span><span></span></div>",
            words::quantity(report)
        );
        for (index, &line) in shown.iter().enumerate() {
            let (entry, source) =
                (report.line(file, line), text.as_ref().and_then(|text| text.line(line)));
            if index > 0 && shown[index - 1] + 1 < line {
                put!(
                    self,
                    "<div class='row dim'><span></span><span></span><span></span><span>⋮</span><span></span></div>"
                );
            }
            let (own, all) = entry.map_or((0, 0), |entry| {
                (entry.cycles.unwrap_or(0), entry.inclusive_cycles.unwrap_or(0))
            });
            let stalled = entry
                .and_then(|entry| entry.stall_cycles)
                .filter(|&stalled| stalled > 0 && all < 2 * own);
            let [cost, share] =
                [words::bare(report, all as f64), format::percent(report.share_of(all))]
                    .map(|text| if all > 0 { escape(&text) } else { String::new() });
            let stalled = stalled.map_or(String::new(), |stalled| {
                escape(&format::percent(stalled as f64 / all as f64))
            });
            let cells = format!(
                "<span>{cost}</span><span>{share}</span><span>{stalled}</span><span class=dim>{line}</span><span>{}</span>",
                escape(source.unwrap_or_default())
            );
            let heat = format!(
                "class='row hot' style='--share:{:.0}%'",
                60.0 * own as f64 / hottest as f64
            );
            let is_here = |place: &Place| place.line == line && place.file == file;
            let code = listing
                .rows
                .iter()
                .filter(|row| row.stack.first().is_some_and(is_here))
                .map(|row| row.text.as_str());
            let behind: Vec<&str> = entry
                .into_iter()
                .flat_map(|entry| &entry.ops)
                .map(String::as_str)
                .chain(code)
                .collect();
            if behind.is_empty() {
                put!(self, "<div {heat}>{cells}</div>");
            } else {
                let more = behind
                    .len()
                    .checked_sub(MOST_INSTRUCTIONS + 1)
                    .map_or(String::new(), |more| format!("\n… and {} more", more + 1));
                let head =
                    listing.rows.first().map_or(String::new(), |row| row.text.clone() + "\n");
                put!(
                    self,
                    "<details><summary {heat}>{cells}</summary><pre>{}{more}</pre></details>",
                    escape(&(head + &behind[..behind.len().min(MOST_INSTRUCTIONS)].join("\n")))
                );
            }
            for entry in report.loops.iter().filter(|entry| is_here(&entry.place)) {
                put!(
                    self,
                    "<div class='note dim'>↳ {}</div>",
                    escape(&words::loop_summary(report, entry))
                );
            }
            for found in
                report.findings.iter().filter(|found| found.place().as_ref().is_some_and(is_here))
            {
                put!(self, "<div class=note>{}</div>", finding(found));
            }
        }
        put!(self, "</div>");
    }

    /// `title` is HTML.
    fn timeline(&mut self, title: &str, timeline: Option<Timeline>) {
        let Some(timeline) =
            timeline.filter(|timeline| (1..MOST_BARS).contains(&timeline.bars.len()))
        else {
            return;
        };
        let mut ranked: Vec<usize> = (0..timeline.places.len()).collect();
        ranked.sort_by_cached_key(|&place| {
            std::cmp::Reverse(
                timeline
                    .bars
                    .iter()
                    .filter(|bar| bar.place == Some(place))
                    .map(|bar| bar.length)
                    .sum::<u32>(),
            )
        });
        let colours = || ranked.iter().copied().zip(COLOURS);
        put!(
            self,
            "<h3>{title} <small>{} cycles</small></h3><div class=units>",
            format::exact(timeline.bundles.into())
        );
        for &(unit, lanes) in timeline.units.iter().filter(|(_, lanes)| *lanes > 0) {
            let mut paths: BTreeMap<&str, String> = BTreeMap::new();
            for bar in timeline.bars.iter().filter(|bar| bar.unit == unit) {
                let colour = colours()
                    .find(|(place, _)| Some(*place) == bar.place)
                    .map_or(OTHER, |(_, colour)| colour);
                let _ = write!(
                    paths.entry(colour).or_default(),
                    "M{} {}.5h{}",
                    bar.start,
                    bar.lane,
                    bar.length
                );
            }
            put!(
                self,
                "<span>{}</span><svg height={} viewBox='0 0 {} {lanes}' preserveAspectRatio=none>",
                unit.label(false),
                6 + 7 * lanes,
                timeline.bundles
            );
            paths.iter().for_each(|(colour, path)| {
                put!(self, "<path stroke='{colour}' stroke-width='.85' d='{path}'/>")
            });
            put!(self, "</svg>");
        }
        let name =
            |place: &Place| escape(&format!("{}:{}", format::file_name(&place.file), place.line));
        let key: String = colours()
            .map(|(place, colour)| {
                format!("<i style='background:{colour}'></i>{}", name(&timeline.places[place]))
            })
            .collect();
        put!(self, "</div><p class='key dim'>{key}<i style='background:{OTHER}'></i>other");
    }

    fn counters(&mut self, report: &KernelReport) {
        let scopes = report.scopes.iter().filter_map(|scope| {
            let length = scope
                .time_us
                .map(format::time)
                .or(scope.cycles.map(|cycles| format::count(cycles as f64) + " cy"))?;
            Some((
                length,
                scope.name.clone()
                    + &scope
                        .counters
                        .as_ref()
                        .and_then(words::counters)
                        .map_or(String::new(), |text| format!(": {text}")),
            ))
        });
        let values = report
            .counters
            .iter()
            .flat_map(|counters| &counters.values)
            .map(|(name, value)| (format::exact(value.round() as u64), name.clone()));
        for (title, rows) in
            [("Scopes", scopes.collect::<Vec<_>>()), ("Counters", values.collect())]
                .into_iter()
                .filter(|(_, rows)| !rows.is_empty())
        {
            put!(
                self,
                "<details {}><summary><b>{title}</b></summary><table>",
                if rows.len() <= 30 { "open" } else { "" }
            );
            rows.iter().for_each(|(figure, name)| {
                put!(self, "<tr><td class=figure>{figure}<td>{}", escape(name))
            });
            put!(self, "</table></details>");
        }
    }

    /// The kernels that have no section of their own.
    fn totals(&mut self) {
        let mut annotated = 0;
        let is_left = |kernel: &&KernelReport| {
            annotated += usize::from(kernel.is_annotated());
            !kernel.is_annotated() || annotated > MOST_KERNELS
        };
        let rest: Vec<&KernelReport> = self.profile.report.kernels.iter().filter(is_left).collect();
        if rest.is_empty() {
            return;
        }
        put!(
            self,
            "<h2>Other kernels and ops <small>the costliest {} of {}</small></h2>",
            rest.len().min(MOST_KERNELS),
            rest.len()
        );
        put!(
            self,
            "<table><tr><th class=figure>each<th class=figure>launches<th>name<th>called at"
        );
        for kernel in rest.into_iter().take(MOST_KERNELS) {
            let each = kernel
                .time_us
                .map(format::time)
                .or(kernel.cycles.map(|cycles| words::short(kernel, cycles as f64)))
                .unwrap_or_default();
            let (launches, place) = (
                kernel.launches.map(format::exact).unwrap_or_default(),
                kernel.launch.first().map(|place| self.place(place)).unwrap_or_default(),
            );
            put!(
                self,
                "<tr><td class=figure>{each}<td class=figure>{launches}<td>{}<td>{place}",
                escape(&kernel.name.chars().take(80).collect::<String>())
            );
        }
        put!(self, "</table>");
    }
}
