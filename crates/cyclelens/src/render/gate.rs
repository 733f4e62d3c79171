//! What `check` found, for people, code scanning and monitoring.

use std::fmt::Write;
use std::path::Path;

use cyclelens_model::format::counted;
use cyclelens_model::{Finding, KernelChange, KernelReport, Place, Quantity, SCHEMA, words};
use serde_json::{Value, json};

use super::{BOLD, changes, printable, relative};

pub(crate) struct Outcome<'a> {
    pub(crate) kernels: &'a [KernelReport],
    pub(crate) failures: Vec<Failure>,
    /// Against the baseline: one for each of `kernels`, then those that are gone.
    pub(crate) changes: Vec<KernelChange>,
    pub(crate) warnings: Vec<String>,
}

pub(crate) struct Failure {
    /// An index into the kernels.
    pub(crate) kernel: Option<usize>,
    /// Its related places are the lines that grew.
    pub(crate) finding: Finding,
}

impl Outcome<'_> {
    fn has_passed(&self, kernel: usize) -> bool {
        self.failures.iter().all(|failure| failure.kernel != Some(kernel))
    }

    /// One on each line that grew, or else one where the finding is.
    fn annotations(&self) -> impl Iterator<Item = (&Finding, Option<Place>, String)> {
        self.failures.iter().flat_map(|Failure { finding, .. }| {
            let grown = finding.related.iter().map(move |line| {
                (finding, Some(line.place.clone()), format!("{} {}", line.message, finding.message))
            });
            grown.chain(
                finding
                    .related
                    .is_empty()
                    .then(|| (finding, finding.place(), finding.message.clone())),
            )
        })
    }
}

pub(crate) fn text(outcome: &Outcome, folder: &Path) -> String {
    let mut text = String::new();
    for (index, kernel) in outcome.kernels.iter().enumerate() {
        let own = || {
            format!(
                "{} ({})",
                kernel.cycles.map_or("unknown".to_owned(), |cycles| words::amount(kernel, cycles)),
                words::provenance(kernel, None)
            )
        };
        let figure = outcome.changes.get(index).map_or_else(own, changes::headline);
        let state = if outcome.has_passed(index) { "ok  " } else { "FAIL" };
        let _ = writeln!(
            text,
            "{BOLD}{state}{BOLD:#} {}",
            printable(&format!("{} {}: {figure}", kernel.name, kernel.variant))
        );
    }
    let at = |place: &Place| format!("{}:{}: ", relative(&place.file, folder), place.line);
    for Failure { finding, .. } in &outcome.failures {
        let _ = writeln!(
            text,
            "\n{}",
            printable(&format!(
                "{}{}",
                finding.place().as_ref().map(at).unwrap_or_default(),
                finding.message
            ))
        );
        for line in &finding.related {
            let _ = writeln!(text, "  {}", printable(&(at(&line.place) + &line.message)));
        }
    }
    match outcome.failures.len() {
        0 => text + "\npassed\n",
        count => text + &format!("\n{}\n", counted(count as u64, "failure", "failures")),
    }
}

pub(crate) fn json(outcome: &Outcome) -> Value {
    let failure = |failure: &Failure| {
        let mut entry = json!(failure.finding);
        entry["kernel"] = json!(failure.kernel.map(|index| &outcome.kernels[index].id));
        entry
    };
    let failures: Vec<Value> = outcome.failures.iter().map(failure).collect();
    json!({ "schema": SCHEMA, "passed": failures.is_empty(), "failures": failures, "warnings": outcome.warnings, "changes": outcome.changes })
}

pub(crate) fn sarif(outcome: &Outcome, root: &Path) -> Value {
    let location = |place: Place| {
        let path = relative(&place.file, root).replace('\\', "/");
        let byte = |byte: u8| {
            if byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
                char::from(byte).to_string()
            } else {
                format!("%{byte:02X}")
            }
        };
        let uri = if path.starts_with('/') { "file://" } else { "" }.to_owned()
            + &path.bytes().map(byte).collect::<String>();
        json!({ "physicalLocation": { "artifactLocation": { "uri": uri }, "region": { "startLine": place.line.max(1) } } })
    };
    let result = |(finding, place, message): (&Finding, Option<Place>, String)| {
        // Code scanning shows no result that has no place, so a lost budget stands on the settings.
        let settings = cyclelens_workspace::settings::PROJECT_FILES
            .into_iter()
            .find(|name| root.join(name).is_file());
        let place = place.or(settings.map(|file| Place { file: file.to_owned(), line: 1 }));
        // In SARIF's plain text, brackets make links and braces make placeholders.
        let text =
            message.replace('[', "\\[").replace(']', "\\]").replace('{', "{{").replace('}', "}}");
        json!({ "ruleId": finding.code.name(), "level": "error", "message": { "text": text }, "locations": Vec::from_iter(place.map(location)) })
    };
    let rules = [
        ("budget", "A kernel breaks its budget, or is slower than its baseline"),
        ("compile-error", "A kernel does not compile"),
    ];
    let rules = rules.map(|(id, text)| json!({ "id": id, "shortDescription": { "text": text } }));
    let driver =
        json!({ "name": "cyclelens", "version": env!("CARGO_PKG_VERSION"), "rules": rules });
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{ "tool": { "driver": driver }, "results": outcome.annotations().map(result).collect::<Vec<_>>() }],
    })
}

pub(crate) fn github(outcome: &Outcome, root: &Path) -> String {
    let data =
        |text: &str| printable(&text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A"));
    let mut text = String::new();
    for (finding, place, message) in outcome.annotations() {
        let property = |place: Place| {
            format!(
                "file={},line={},",
                data(relative(&place.file, root)).replace(':', "%3A").replace(',', "%2C"),
                place.line
            )
        };
        let _ = writeln!(
            text,
            "::error {}title=cyclelens {}::{}",
            place.map(property).unwrap_or_default(),
            finding.code.name(),
            data(&message)
        );
    }
    outcome.warnings.iter().fold(text, |text, warning| {
        text + &format!("::warning title=cyclelens::{}\n", data(warning))
    })
}

/// A figure that is unknown has no sample.
pub(crate) fn openmetrics(outcome: &Outcome) -> String {
    type Figure<'a> = &'a dyn Fn(usize, &KernelReport) -> Option<f64>;
    let counted = |kernel: &KernelReport, quantity| {
        kernel.cycles.filter(|_| kernel.quantity == quantity).map(|count| count as f64)
    };
    let families: [(&str, &str, Figure); 7] = [
        ("cycles", "Cycles in one launch.", &|_, kernel| counted(kernel, Quantity::Cycles)),
        ("time_seconds", "Time of one launch.", &|_, kernel| Some(kernel.time_us? / 1e6)),
        ("instructions", "Instructions of a GPU compile.", &|_, kernel| {
            counted(kernel, Quantity::Instructions)
        }),
        (
            "mxu_utilization_ratio",
            "Share of the time in which the MXU or the tensor cores work.",
            &|_, kernel| kernel.utilization.mxu,
        ),
        ("spills", "Instructions that spill or fill a register.", &|_, kernel| {
            kernel.spills.map(|count| count as f64)
        }),
        ("change_ratio", "Change since the baseline, as a share of it.", &|index, _| {
            outcome.changes.get(index).filter(|change| change.unlike.is_none())?.change
        }),
        ("passed", "1 if the kernel keeps its budgets, and 0 if not.", &|index, _| {
            Some(outcome.has_passed(index).into())
        }),
    ];
    let quoted = |text: &str| {
        printable(&text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
    };
    let mut text = String::new();
    for (name, help, figure) in families {
        let _ = writeln!(
            text,
            "# HELP cyclelens_kernel_{name} {help}\n# TYPE cyclelens_kernel_{name} gauge"
        );
        let mut seen = std::collections::BTreeSet::new();
        for (index, kernel) in outcome.kernels.iter().enumerate() {
            let [id, variant, target] =
                [&kernel.id, &kernel.variant, kernel.target.as_deref().unwrap_or_default()]
                    .map(quoted);
            let labels = format!(
                "kernel=\"{id}\",variant=\"{variant}\",target=\"{target}\",basis=\"{}\"",
                kernel.basis.name()
            );
            if let Some(value) = figure(index, kernel).filter(|_| seen.insert(labels.clone())) {
                let _ = writeln!(text, "cyclelens_kernel_{name}{{{labels}}} {value}");
            }
        }
    }
    let failures = outcome.failures.len();
    text + &format!(
        "# HELP cyclelens_failures Budgets that are broken or cannot be checked.\n# TYPE cyclelens_failures gauge\ncyclelens_failures {failures}\n# EOF\n"
    )
}
