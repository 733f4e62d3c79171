//! Judges a profile by its budgets and its baseline. Whatever cannot be checked fails.

use std::collections::{BTreeMap, BTreeSet};

use cyclelens_model::format::{change, file_name, percent};
use cyclelens_model::{
    Budget, Certainty, Code, Compared, Finding, Identity, KernelChange, KernelReport, Related,
    Severity, TraceChange, Uncertainty, WithoutSteps, Yardstick, pair_kernels,
};

use crate::Profile;

/// What a profile may not exceed. The budgets' own findings are added when it is loaded.
pub struct Gate<'a> {
    pub budgets: &'a [Budget],
    pub baseline: Option<&'a Profile>,
    /// By what share of its baseline a kernel may grow.
    pub max_regression: f64,
}

pub struct Judgement<'a> {
    pub kernels: &'a [KernelReport],
    pub failures: Vec<Failure>,
    /// With a baseline, there is one for each of `kernels`, and then one for each that is gone. The
    /// ops of a trace have that of their group, and its total comes last.
    pub changes: Vec<KernelChange>,
    pub warnings: Vec<String>,
    /// For two traces, the change of the total and of each group of ops, and whether it has passed.
    pub groups: Vec<(KernelChange, bool)>,
    /// The ops of the groups that fail. Each group has one failure, which names the first of them.
    in_failed_groups: BTreeSet<usize>,
}

pub struct Failure {
    /// The index of the kernel that fails, unless the failure is that there is no such kernel.
    pub kernel: Option<usize>,
    /// Its related places are the lines that grew.
    pub finding: Finding,
}

impl Gate<'_> {
    pub fn judge<'a>(&self, profile: &'a Profile) -> Judgement<'a> {
        let kernels = &profile.report.kernels;
        let mut judgement = Judgement {
            kernels,
            failures: Vec::new(),
            changes: Vec::new(),
            warnings: Vec::new(),
            groups: Vec::new(),
            in_failed_groups: BTreeSet::new(),
        };
        for (index, kernel) in kernels.iter().enumerate() {
            for finding in kernel.findings.iter().filter(|found| found.severity == Severity::Error)
            {
                judgement.failures.push(Failure { kernel: Some(index), finding: finding.clone() });
            }
        }
        for budget in self.budgets {
            if !kernels.iter().any(|kernel| budget.applies_to(kernel)) {
                let parts = [&budget.kernel, &budget.variant, &budget.target].into_iter().flatten();
                let name = parts.map(|part| format!("`{part}`")).collect::<Vec<_>>().join(" ");
                judgement.miss(format!(
                    "The budget for {name} matches no kernel. Correct it, or remove it."
                ));
            }
        }
        let may_end_early =
            self.budgets.iter().any(|it| it.accept.contains(&Uncertainty::EndedEarly));
        if profile.report.is_partial {
            let message = "The estimate was cancelled, so any later kernels were not checked. Estimate again.";
            judgement.miss(message.to_owned());
        } else if profile.report.has_ended_early && !may_end_early {
            judgement.miss(format!(
                "The program ended early, so any later kernels were not checked. If it asserts on \
                 a kernel's results, which are zeros, estimate it with `--compute`. {}",
                Uncertainty::EndedEarly.way_out()
            ));
        }
        if profile.has_unread_kernels {
            let message =
                "Some of the profile cannot be read, so it was not checked. The warnings say why.";
            judgement.miss(message.to_owned());
        }
        if let Some(baseline) = self.baseline {
            self.compare(profile, baseline, &mut judgement);
        }
        judgement
    }

    fn compare(&self, profile: &Profile, baseline: &Profile, judgement: &mut Judgement) {
        judgement.warnings.extend(profile.doubts_since(baseline));
        if baseline.report.is_partial {
            let message = "The baseline is of a cancelled estimate. Use one that is whole.";
            judgement.miss(message.to_owned());
        }
        if baseline.report.kernels.is_empty() {
            judgement
                .miss("The baseline has no kernel for this target. Write it again.".to_owned());
        }
        if let Some(trace) = profile.trace_change_since(baseline, WithoutSteps::OneLaunch) {
            return self.compare_traces(trace, judgement);
        }
        let [old, new] = [baseline, profile].map(|side| Vec::from_iter(&side.report.kernels));
        let label = |kernel: &KernelReport| {
            let Identity { id, name, variant, .. } = &kernel.identity;
            let namesakes = old.iter().chain(&new).filter(|other| other.identity.id == *id);
            if namesakes.count() > 1 {
                format!("`{name}` ({variant})")
            } else {
                format!("`{name}`")
            }
        };
        for (index, (old, new)) in pair_kernels(&old, &new).into_iter().enumerate() {
            let Some(difference) = profile.change_of(new, baseline, old) else { continue };
            match (old, new) {
                (None, None) => {}
                (Some(old), None) => judgement.miss_kernel(&label(old)),
                (None, Some(new)) => judgement.note_new_kernel(&label(new)),
                // Its compile error is a failure already.
                (_, Some(new)) if new.failed_to_compile() => {}
                // An autotuner passes over such a configuration, as it did before.
                (Some(old), Some(new)) if cannot_launch(old) && cannot_launch(new) => {}
                (Some(old), Some(new)) => {
                    let failure = |finding| Failure { kernel: Some(index), finding };
                    judgement
                        .failures
                        .extend(self.regression([old, new], &difference).map(failure));
                }
            }
            judgement.changes.push(difference);
        }
    }

    fn compare_traces(&self, trace: TraceChange, judgement: &mut Judgement) {
        // Without steps, the total depends on how long each trace is.
        let total = trace.pace.steps.and(Some(trace.total));
        if let Some(Compared { change, before: Some(old), after: Some(new) }) = &total {
            let finding = self.regression([old, new], change);
            judgement.groups.push((change.clone(), finding.is_none()));
            judgement.failures.extend(finding.map(|finding| Failure { kernel: None, finding }));
        }
        let (mut changes, mut gone) = (BTreeMap::new(), Vec::new());
        for group in trace.ops {
            let (Compared { change, before, after }, [_, ops]) = (&group.compared, &group.ops);
            let place = group.compared.place();
            let place = place.map(|it| format!(" ({}:{})", file_name(&it.file), it.line));
            let label = format!("`{}`{}", change.name, place.unwrap_or_default());
            match (before, after) {
                (_, None) => {
                    judgement.miss_kernel(&label);
                    gone.push(change.clone());
                }
                (None, _) => judgement.note_new_kernel(&label),
                (Some(old), Some(new)) => {
                    if let Some(finding) = self.regression([old, new], change) {
                        judgement
                            .failures
                            .push(Failure { kernel: ops.iter().copied().min(), finding });
                        judgement.in_failed_groups.extend(ops);
                    }
                }
            }
            if !ops.is_empty() {
                let has_passed = ops.iter().all(|&op| judgement.has_passed(op));
                judgement.groups.push((change.clone(), has_passed));
            }
            changes.extend(ops.iter().map(|&op| (op, change.clone())));
        }
        judgement
            .changes
            .extend(changes.into_values().chain(gone).chain(total.map(|it| it.change)));
    }

    /// `sides` are the kernel in the baseline, and now.
    fn regression(&self, sides: [&KernelReport; 2], difference: &KernelChange) -> Option<Finding> {
        let [_, kernel] = sides;
        let name = &kernel.identity.name;
        let (unit, before, after) = match comparable(sides, difference) {
            Ok(figures) => figures,
            Err(why) => {
                let message = format!("`{name}` cannot be compared with the baseline: {why}");
                return Some(kernel.budget_finding(message));
            }
        };
        if after <= before * (1.0 + self.max_regression) {
            let doubt = kernel.budget_finding(self.unaccepted(sides)?);
            return Some(doubt).filter(|doubt| !kernel.findings.contains(doubt));
        }
        let [mark_before, mark_after, mark] = difference.marks();
        let grown = difference.grown().map(|line| Related {
            place: line.place.clone(),
            message: format!(
                "This line {} {mark}{}.",
                if line.before.is_some() { "grew by" } else { "is new, and costs" },
                unit.write(line.difference())
            ),
        });
        let size =
            difference.change.map_or(String::new(), |share| format!(" ({mark}{})", change(share)));
        let subject = match unit.worker() {
            Some(worker) => format!("The work of `{name}`'s {worker}"),
            None => format!("`{name}`"),
        };
        let message = format!(
            "{subject} went from {mark_before}{} to {mark_after}{}{size}, and may grow by {}.",
            unit.write(before),
            unit.write(after),
            percent(self.max_regression)
        );
        Some(Finding { related: grown.collect(), ..kernel.budget_finding(message) })
    }

    /// Says why figures that seem to keep the limit do not show that, unless the doubt is accepted.
    fn unaccepted(&self, [old, new]: [&KernelReport; 2]) -> Option<String> {
        let budgets = || self.budgets.iter().filter(|budget| budget.applies_to(new));
        let name = &new.identity.name;
        let unless_accepted = |doubt: Uncertainty, sentence: String| {
            let is_accepted = budgets().any(|budget| budget.accept.contains(&doubt));
            (!is_accepted).then(|| format!("{sentence} {}", doubt.way_out()))
        };
        let of_work = |kernel: &KernelReport| kernel.work.executed.map(|work| work.certainty);
        let in_work = || {
            let (doubt, what) = match of_work(new)? {
                Certainty::LowerBound => (Uncertainty::LowerBound, "Only a part of it is counted"),
                Certainty::Guessed => {
                    (Uncertainty::Guessed, "It rests on another kernel's results")
                }
                Certainty::Measured | Certainty::Modelled => return None,
            };
            unless_accepted(doubt, format!("`{name}`'s work may have grown unseen. {what}."))
        };
        // A baseline that is too low hides nothing, but a guess may be too high.
        let in_baseline = || {
            old.origin.certainty().or(of_work(old)).filter(|&it| it == Certainty::Guessed)?;
            let sentence = format!("The baseline's figure for `{name}` is a guess.");
            unless_accepted(Uncertainty::Guessed, sentence)
        };
        new.unaccepted(budgets()).or_else(in_work).or_else(in_baseline)
    }
}

/// Returns the unit and the figures before and after, or else why there are none, and the cure.
fn comparable(
    [old, new]: [&KernelReport; 2],
    difference: &KernelChange,
) -> Result<(Yardstick, f64, f64), String> {
    const CURE: &str = "Write the baseline again.";
    if difference.has_other_engine() {
        let (was, is, needed, own) = match old.origin.is_predicted() {
            true => ("predicted", "compiled", "`--engine predict`", "compile"),
            false => ("compiled", "predicted", "`--engine compile`, which needs libtpu", "predict"),
        };
        return Err(format!(
            "that was {was} and this is {is}, and the two engines' figures differ. Estimate with \
             {needed}. Or check out the code that the baseline is of, and renew it with `cyclelens \
             check --engine {own} --write-baseline FILE`."
        ));
    }
    if difference.has_other_model() {
        return Err(format!(
            "cyclelens's model of {} has changed since that was written. Check out the code that \
             the baseline is of, and renew it with `cyclelens check --write-baseline FILE`.",
            new.identity.target.as_deref().unwrap_or("the chip")
        ));
    }
    if let Some(unlike) = difference.unlike.as_ref().filter(|unlike| unlike.is_other_run()) {
        return Err(match &unlike.problem {
            Some(problem) if unlike.target.is_none() && unlike.basis.is_none() => format!(
                "that is for other inputs ({}). Restore those, or write the baseline again.",
                problem.words()
            ),
            _ => format!("that is {unlike}. {CURE}"),
        });
    }
    if cannot_launch(new) {
        return Err(format!("it can no longer launch. If that is meant, {}", CURE.to_lowercase()));
    }
    match (difference.unit, difference.values()) {
        (Some(Yardstick::Instructions), _) if !difference.is_same_compile => {
            let whose = if new.work.executed.is_some() && old.work.executed.is_none() {
                "the baseline does not record the work of a launch"
            } else {
                "the work of its launch is unknown"
            };
            Err(format!("{whose}, and the size of its code does not tell that. {CURE}"))
        }
        (Some(unit), Some((before, after))) => Ok((unit, before, after)),
        _ => Err(format!("a figure is unknown. {CURE}")),
    }
}

fn cannot_launch(kernel: &KernelReport) -> bool {
    kernel.hardware.on_gpu().is_some_and(|gpu| gpu.is_launchable == Some(false))
}

impl Judgement<'_> {
    pub fn has_passed(&self, kernel: usize) -> bool {
        !self.in_failed_groups.contains(&kernel)
            && self.failures.iter().all(|failure| failure.kernel != Some(kernel))
    }

    fn miss_kernel(&mut self, label: &str) {
        self.miss(format!(
            "{label} is in the baseline, and was not launched. If it is gone, write the baseline again."
        ));
    }

    fn note_new_kernel(&mut self, label: &str) {
        self.warnings
            .push(format!("{label} is not in the baseline. Write the baseline again to cover it."));
    }

    /// Fails for something that should have been checked, and is not there.
    fn miss(&mut self, message: String) {
        let finding = Finding {
            code: Code::Budget,
            severity: Severity::Error,
            message,
            ..Finding::default()
        };
        self.failures.push(Failure { kernel: None, finding });
    }
}

#[cfg(test)]
mod tests {
    use cyclelens_model::{Cost, Report, Variant};

    use super::*;

    fn profile(kernels: &[(&str, &str, u64)]) -> Profile {
        let kernel = |&(name, target, cycles): &(&str, &str, u64)| KernelReport {
            identity: Identity {
                id: format!("k.py::{name}"),
                name: name.to_owned(),
                target: Some(target.to_owned()),
                ..Identity::default()
            },
            total: Some(Cost(cycles)),
            ..KernelReport::default()
        };
        let report = Report { kernels: kernels.iter().map(kernel).collect(), ..Report::default() };
        Profile { report, ..Profile::default() }
    }

    /// Returns the failures and the warnings, against a baseline in which `a` takes 1,000 cycles.
    fn judge(kernels: &[(&str, &str, u64)], budgets: &[Budget]) -> (Vec<String>, Vec<String>) {
        let (baseline, profile) = (profile(&[("a", "v6e", 1_000)]), profile(kernels));
        let judgement =
            Gate { budgets, baseline: Some(&baseline), max_regression: 0.05 }.judge(&profile);
        let messages = judgement.failures.into_iter().map(|failure| failure.finding.message);
        (messages.collect(), judgement.warnings)
    }

    #[test]
    fn a_kernel_may_grow_up_to_the_limit() {
        assert_eq!(judge(&[("a", "v6e", 1_050)], &[]), (vec![], vec![]));
        let (failures, _) = judge(&[("a", "v6e", 1_060)], &[]);
        assert_eq!(failures, ["`a` went from 1.0k cy to 1.1k cy (▲6.0%), and may grow by 5%."]);
    }

    #[test]
    fn a_kernel_that_is_gone_fails_and_a_new_one_only_warns() {
        let (failures, warnings) = judge(&[("b", "v6e", 1)], &[]);
        assert!(matches!(&failures[..], [only] if only.starts_with("`a` is in the baseline")));
        assert!(matches!(&warnings[..], [only] if only.starts_with("`b` is not in the baseline")));
    }

    #[test]
    fn a_variant_that_is_gone_is_named_with_its_shapes() {
        let (mut baseline, profile) = (profile(&[("a", "v6e", 1); 2]), profile(&[("a", "v6e", 1)]));
        baseline.report.kernels[1].identity.variant = Variant::labelled("f32[8]");
        let gate = Gate { budgets: &[], baseline: Some(&baseline), max_regression: 0.05 };
        let message = &gate.judge(&profile).failures[0].finding.message;
        assert!(message.starts_with("`a` (f32[8]) is in the baseline"), "{message}");
    }

    #[test]
    fn a_cancelled_estimate_fails_on_either_side_and_has_lost_no_kernel() {
        let (mut partial, one) = (profile(&[("a", "v6e", 1)]), profile(&[("a", "v6e", 1)]));
        partial.report.is_partial = true;
        for [baseline, judged] in [[&partial, &one], [&one, &partial]] {
            let gate = Gate { budgets: &[], baseline: Some(baseline), max_regression: 0.05 };
            assert!(gate.judge(judged).failures[0].finding.message.contains("cancelled"));
        }
        let whole = profile(&[("a", "v6e", 1), ("b", "v6e", 1)]);
        assert_eq!(partial.changes_since(&whole).len(), 1);
        assert_eq!(whole.changes_since(&partial).len(), 1);
    }

    #[test]
    fn what_cannot_be_checked_fails() {
        let (failures, _) = judge(&[("a", "v5e", 1)], &[]);
        assert!(failures[0].contains("cannot be compared with the baseline: that is v6e"));
        let budget =
            Budget { kernel: Some("b".to_owned()), max_spills: Some(0), ..Budget::default() };
        let (failures, _) = judge(&[("a", "v6e", 1_000)], &[budget]);
        assert_eq!(failures, ["The budget for `b` matches no kernel. Correct it, or remove it."]);
    }
}
