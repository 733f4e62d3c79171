//! Tunes a kernel for the editor, and tells the user what came of it.
//!
//! A result is shown through the capture of its original, like all else. So the kernel is estimated
//! too if it has no such capture, and the result goes away when that capture is out of date.

use std::path::Path;
use std::sync::Arc;

use cyclelens_capture::{Engine, Error, Observer, Store};
use cyclelens_ide::{candidates, tuned_fixes};
use cyclelens_model::tuning::{Check, Ending, Tuning};
use cyclelens_model::words;
use cyclelens_workspace::tuning::Tune;
use cyclelens_workspace::{Job, LoadError, Settings, Work};
use tower_lsp_server::ls_types::{Location, MessageType, Range, Uri, WorkspaceEdit};

use crate::convert;
use crate::editor::{Button, Editor};
use crate::entry::Entry;
use crate::loader::Loader;
use crate::state::State;

const CODE_HAS_CHANGED: &str = "the code has changed since it was tuned. Tune it again";

pub(crate) struct Searcher<'a> {
    pub(crate) state: &'a Arc<State>,
    pub(crate) editor: &'a Arc<Editor>,
    pub(crate) loader: &'a Loader,
    pub(crate) settings: &'a Settings,
    pub(crate) observer: &'a dyn Observer,
}

impl Searcher<'_> {
    /// This blocks until the search has ended.
    pub(crate) fn run(&self, tune: &Tune) -> Result<(), LoadError> {
        let (job, root) = (&tune.job, &tune.job.root);
        let estimate =
            || job.run(self.settings, self.observer, &mut |it| self.loader.add_capture(it, root));
        if !self.has_estimate(job) {
            estimate()?;
        }
        let tuning = tune.run(self.settings, self.observer)?;
        if self.observer.is_abandoned() {
            return Ok(());
        }
        self.loader.renew_tunings(root, self.settings);
        // The estimate that is shown may be by another engine, or of another environment.
        if self.entry_of(&tuning).is_none() && !self.observer.is_cancelled() {
            match estimate() {
                Err(LoadError::Capture(Error::Cancelled)) => {}
                other => other?,
            }
        }
        self.announce(&tuning);
        Ok(())
    }

    /// Whether the kernel has figures that are up to date, from the job's program and for its chip.
    fn has_estimate(&self, job: &Job) -> bool {
        let Work::Estimate { target, options } = &job.work else { return false };
        let targets = Vec::from_iter(target.iter().chain(&job.usual_targets).map(|it| it.name()));
        let snapshot = self.state.snapshot();
        snapshot.catalog().shown().iter().any(|entry| {
            let (identity, origin) = (&entry.kernel().identity, &entry.kernel().origin);
            let manifest = entry.loaded.manifest().filter(|it| it.recording.is_none());
            entry.loaded.root == job.root
                && manifest.is_some_and(|manifest| manifest.command == job.command)
                && job.kernel.as_ref().is_none_or(|name| identity.is_called(name))
                && identity.target.as_deref().is_some_and(|name| targets.contains(&name))
                && (options.engine != Engine::Predict || origin.is_predicted())
                && snapshot.out_of_date(entry).is_none()
        })
    }

    fn entry_of(&self, tuning: &Tuning) -> Option<Entry> {
        let has_it = |entry: &Entry| {
            let own = entry.kernel().tuning.as_ref().filter(|own| own.kernel == tuning.kernel);
            let values =
                |it: &Tuning| Vec::from_iter(it.candidates.iter().map(|it| it.values.clone()));
            own.is_some_and(|own| own.target == tuning.target && values(own) == values(tuning))
        };
        self.state.snapshot().catalog().entries().find(has_it)
    }

    fn announce(&self, tuning: &Tuning) {
        let (snapshot, outcome) = (self.state.snapshot(), words::tuning::outcome(tuning));
        let Some(entry) = self.entry_of(tuning) else {
            candidates(tuning).lines().for_each(|line| self.observer.output(line));
            let reason = "No quick fix is offered, since the kernel's last estimate is not of the \
                          code that was tuned. The log has the table";
            return self.editor.tell(MessageType::WARNING, format!("{outcome}. {reason}"));
        };
        if snapshot.out_of_date(&entry).is_some() {
            return self.editor.tell(MessageType::WARNING, CODE_HAS_CHANGED);
        }
        // Another of the kernel's shapes may be on show, or the user may have cleared its figures.
        if entry.has_figures()
            && !snapshot.catalog().foremost(|_| true).iter().any(|it| it.is(&entry))
        {
            self.state.edit_catalog(|catalog| catalog.choose(&entry));
            self.editor.mark_changed();
        }
        let ending = match (tuning.ending, &tuning.results) {
            (Ending::Cancelled, Check::NotMade(_)) => " (cancelled, results not checked)",
            (Ending::Cancelled, _) => " (cancelled)",
            (_, Check::NotMade(_)) => " (results not checked)",
            _ => "",
        };
        // Neovim would stop all else until a button is chosen.
        let buttons = if self.editor.abilities().cures { self.buttons(entry) } else { Vec::new() };
        self.editor.offer(MessageType::INFO, format!("{outcome}{ending}"), buttons);
    }

    /// The user may press one much later, so each looks at the text of that time.
    fn buttons(&self, entry: Entry) -> Vec<Button> {
        let button = |title, act: fn(&State, &Editor, &Entry) -> Option<()>| {
            let (state, editor, entry) = (self.state.clone(), self.editor.clone(), entry.clone());
            let act = move || {
                if act(&state, &editor, &entry).is_none() {
                    editor.tell(MessageType::WARNING, CODE_HAS_CHANGED);
                }
            };
            Button { title, act: Box::new(act) }
        };
        let has_edit = edit_of(self.state, self.editor, &entry).is_some();
        let apply = has_edit.then(|| button("Apply", apply));
        apply.into_iter().chain([button("Show the candidates", show)]).collect()
    }
}

/// Writes the ranked table to a read-only file, and has the editor show that.
pub(crate) fn show_candidates(
    editor: &Editor,
    root: &Path,
    tuning: &Tuning,
) -> Result<Option<Uri>, Error> {
    let name = tuning.name.chars().filter(|it| it.is_alphanumeric() || *it == '_').take(40);
    let name = format!("{}-candidates.txt", String::from_iter(name));
    let uri = Uri::from_file_path(Store::of(root).write_view(&name, &candidates(tuning))?);
    if let Some(uri) = &uri
        && !editor.reveal(Location::new(uri.clone(), Range::default()))
    {
        editor.tell(MessageType::INFO, format!("the candidates are in {}", uri.as_str()));
    }
    Ok(uri)
}

fn edit_of(state: &State, editor: &Editor, entry: &Entry) -> Option<WorkspaceEdit> {
    let snapshot = state.snapshot();
    let fix = tuned_fixes(&snapshot.carry_over(entry)).into_iter().next()?;
    convert::edit(&snapshot, fix.replacements, editor.abilities().encoding)
}

fn apply(state: &State, editor: &Editor, entry: &Entry) -> Option<()> {
    let (edit, client) = (edit_of(state, editor, entry)?, editor.client().clone());
    editor.spawn(async move {
        if let Err(error) = client.apply_edit(edit).await {
            tracing::warn!("the editor has not made the edit: {error}");
        }
    });
    Some(())
}

fn show(state: &State, editor: &Editor, entry: &Entry) -> Option<()> {
    let tuning = state.snapshot().carry_over(entry).tuning()?;
    if let Err(error) = show_candidates(editor, &entry.loaded.root, tuning) {
        editor.tell(MessageType::ERROR, error);
    }
    Some(())
}
