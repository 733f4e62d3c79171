//! Decides which running estimates a new one makes pointless.
//!
//! A capture is dated by its run's end. So an older run that went on would replace the figures of a
//! newer one, with those of an older text.

use cyclelens_machine::Target;
use cyclelens_workspace::{Job, Work};

/// Whether `new` estimates all that `old` does. A user may well ask for two chips side by side.
pub(crate) fn repeats(new: &Job, old: &Job) -> bool {
    let has_kernels = new.kernel.is_none() || new.kernel == old.kernel;
    let has_targets = targets(old).iter().all(|target| targets(new).contains(target));
    new == old || (is_of_same_program(new, old) && has_kernels && has_targets)
}

/// Whether both estimate one program. An `old` one that installs packages is left to finish that.
pub(crate) fn is_of_same_program(new: &Job, old: &Job) -> bool {
    is_estimate(new)
        && is_estimate(old)
        && !old.must_set_up
        && (&new.root, &new.command) == (&old.root, &old.command)
}

pub(crate) fn is_estimate(job: &Job) -> bool {
    matches!(job.work, Work::Estimate { .. })
}

fn targets(job: &Job) -> &[Target] {
    match &job.work {
        Work::Estimate { target: Some(target), .. } => std::slice::from_ref(target),
        _ => &job.usual_targets,
    }
}

#[cfg(test)]
mod tests {
    use cyclelens_capture::{Command, Options, Program};

    use super::*;
    use crate::invocation::Invocation;

    fn estimate(script: &str, target: Option<&str>, kernel: Option<&str>) -> Job {
        let named = |name| Target::named(name).unwrap().clone();
        let command = Command::of(Program::Script(script.to_owned()));
        let work = Work::Estimate { target: target.map(named), options: Options::default() };
        let job = Invocation { root: "/project".into(), command }.job(work, kernel.map(Into::into));
        let usual = ["v6e", "sm_90"].into_iter().filter(|_| target.is_none());
        Job { usual_targets: usual.map(named).collect(), ..job }
    }

    #[test]
    fn an_estimate_repeats_those_of_its_program_whose_chips_and_kernels_it_has() {
        let whole = &estimate("k.py", None, None);
        for part in [estimate("k.py", Some("v6e"), None), estimate("k.py", None, Some("flash"))] {
            assert!(repeats(whole, &part) && !repeats(&part, whole));
        }
        assert!(!repeats(whole, &estimate("k.py", Some("v4"), None)));
        assert!(!repeats(whole, &estimate("other.py", None, None)));
        assert!(!repeats(whole, &Job { must_set_up: true, ..whole.clone() }));
    }
}
