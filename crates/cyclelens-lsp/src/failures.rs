//! Tells whether a later attempt to get a kernel's figures has failed.
//!
//! The earlier figures stay in the editor then, and must not pass for the result of that attempt.

use std::sync::Arc;

use cyclelens_ide::OutOfDate;

use crate::catalog::Catalog;
use crate::entry::{Entry, Failed, Loaded};

#[derive(Clone, Copy)]
pub(crate) enum Attempt<'a> {
    Capture(&'a Loaded),
    Run(&'a Failed),
}

/// `counts` is false for an attempt that was made with an edit which has since been undone.
pub(crate) fn since(
    catalog: &Catalog,
    entry: &Entry,
    counts: &dyn Fn(Attempt) -> bool,
) -> Option<OutOfDate> {
    let is_undone = |other: &Entry| {
        other.kernel().failed_to_compile() && !counts(Attempt::Capture(&other.loaded))
    };
    let newest = catalog
        .entries()
        .find(|other| other.is_same_kernel_of_program(entry) && !is_undone(other))?;
    if has_failed_to_compile(entry, &newest) {
        return Some(OutOfDate::CompileFailed);
    }
    was_not_reached(catalog, &newest, counts).then_some(OutOfDate::RunFailed)
}

/// One shape that does not compile says nothing about another that does.
fn has_failed_to_compile(entry: &Entry, newest: &Entry) -> bool {
    if Arc::ptr_eq(&entry.loaded, &newest.loaded) {
        return false;
    }
    let mut attempts: Vec<Entry> =
        Entry::all_of(&newest.loaded).filter(|other| other.is_same_kernel(entry)).collect();
    let variant = &entry.kernel().identity.variant;
    let is_same_shape = |other: &Entry| other.kernel().identity.variant == *variant;
    if attempts.iter().any(is_same_shape) {
        attempts.retain(is_same_shape);
    }
    attempts.iter().all(|attempt| attempt.kernel().failed_to_compile())
}

/// Whether the program has been run again since `newest`, and has failed before that kernel.
fn was_not_reached(catalog: &Catalog, newest: &Entry, counts: &dyn Fn(Attempt) -> bool) -> bool {
    let Some(own) = newest.loaded.manifest() else { return false };
    // A run for one kernel stops there on purpose, and a partial one has not failed.
    let has_stopped_early = catalog.later_runs(newest).any(|(loaded, later)| {
        !later.is_complete
            && !later.is_partial
            && later.kernel.is_none()
            && counts(Attempt::Capture(loaded))
    });
    let has_missed_it = |failed @ Failed { run, root, .. }: &Failed| {
        *root == newest.loaded.root
            && !run.keeps_figures
            && run.command == own.command
            && run.time > own.created
            && run.kernel.as_ref().is_none_or(|name| newest.kernel().identity.is_called(name))
            && counts(Attempt::Run(failed))
    };
    has_stopped_early || (own.recording.is_none() && catalog.failed_runs().any(has_missed_it))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use cyclelens_capture::{Command, Manifest, Program};
    use jiff::Timestamp;

    use super::*;
    use crate::testing::{ROOT, capture, capture_with, failed, kernel, on_gpu};

    fn with_first_capture() -> Catalog {
        let mut catalog = Catalog::default();
        catalog.insert(capture(1, vec![kernel("k", "large", 9)]));
        catalog
    }

    fn of_first_capture(catalog: &Catalog) -> Option<OutOfDate> {
        since(catalog, &catalog.entries().last().unwrap(), &|_| true)
    }

    fn after(later: Loaded) -> Option<OutOfDate> {
        let mut catalog = with_first_capture();
        catalog.insert(later);
        of_first_capture(&catalog)
    }

    #[test]
    fn a_failed_compile_counts_for_the_shapes_that_it_replaces() {
        let compile = |kernels| after(capture(2, kernels));
        let expected = Some(OutOfDate::CompileFailed);
        assert_eq!(compile(vec![failed("k", "huge")]), expected);
        assert_eq!(compile(vec![kernel("k", "small", 1), failed("k", "large")]), expected);
        assert_eq!(compile(vec![kernel("k", "large", 1), failed("k", "huge")]), None);
    }

    #[test]
    fn a_run_counts_if_it_would_have_compiled_the_kernel_and_stopped_before() {
        let stopped = |other, adjust: fn(&mut Manifest)| {
            after(capture_with(2, vec![other], |manifest| {
                manifest.is_complete = false;
                adjust(manifest);
            }))
        };
        let other = || kernel("other", "x", 1);
        assert_eq!(stopped(other(), |_| {}), Some(OutOfDate::RunFailed));
        assert_eq!(stopped(other(), |manifest| manifest.kernel = Some("other".into())), None);
        assert_eq!(stopped(other(), |manifest| manifest.command.args.push("x".into())), None);
        assert_eq!(stopped(other(), |manifest| manifest.is_partial = true), None);
        assert_eq!(stopped(on_gpu(other()), |_| {}), None);
    }

    #[test]
    fn a_run_that_left_no_capture_counts_until_the_next_one_does() {
        let mut catalog = with_first_capture();
        let command = Command::of(Program::Script("k.py".to_owned()));
        let run =
            serde_json::json!({ "command": command, "time": Timestamp::from_second(2).unwrap() });
        let run = serde_json::from_value(run).unwrap();
        catalog.set_failed_runs(Path::new(ROOT), vec![run]);
        assert_eq!(of_first_capture(&catalog), Some(OutOfDate::RunFailed));
        catalog.insert(capture(3, vec![kernel("k", "large", 9)]));
        assert_eq!(of_first_capture(&catalog), None);
    }
}
