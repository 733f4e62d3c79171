//! What the handlers and the background work share, and the snapshots that requests read.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use cyclelens_ide::{File, HintOptions, Shown};
use cyclelens_model::Measure;
use cyclelens_workspace::settings::Scope;
use cyclelens_workspace::{Settings, age, find_root, is_root};
use serde_json::Value;
use tower_lsp_server::Client;
use tower_lsp_server::ls_types::MessageType;

use crate::catalog::{Catalog, Entry};
use crate::convert::Encoding;
use crate::documents::Documents;
use crate::loader::Loader;
use crate::runs::Runs;
use crate::views::Views;

pub(crate) struct State {
    pub(crate) client: Client,
    pub(crate) runtime: tokio::runtime::Handle,
    pub(crate) abilities: OnceLock<Abilities>,
    pub(crate) documents: Documents,
    pub(crate) catalog: Mutex<Catalog>,
    pub(crate) editor: Mutex<Editor>,
    pub(crate) loader: Loader,
    pub(crate) runs: Runs,
    pub(crate) views: Views,
    /// Something that the editor shows may have changed.
    pub(crate) changed: tokio::sync::Notify,
}

/// What the client can do.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Abilities {
    pub(crate) encoding: Encoding,
    pub(crate) configuration: bool,
    pub(crate) progress: bool,
    pub(crate) hint_refresh: bool,
    pub(crate) show_document: bool,
    pub(crate) message_actions: bool,
    /// It is one of our plugins, and wants `cyclelens/changed`.
    pub(crate) change_notices: bool,
}

/// What the editor has said.
#[derive(Clone, Debug, Default)]
pub(crate) struct Editor {
    /// The roots of its workspace folders.
    pub(crate) folders: Vec<PathBuf>,
    pub(crate) initial_settings: Value,
    pub(crate) settings: Value,
    /// Set by a command, it holds until the settings change.
    pub(crate) measure: Option<Measure>,
    /// Likewise. An empty name stands for all devices.
    pub(crate) device: Option<String>,
}

/// A panic while the lock was held has been reported, and the server goes on with what is there.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl State {
    pub(crate) fn new(client: Client) -> State {
        State {
            client,
            runtime: tokio::runtime::Handle::current(),
            abilities: OnceLock::new(),
            documents: Documents::default(),
            catalog: Mutex::default(),
            editor: Mutex::default(),
            loader: Loader::default(),
            runs: Runs::default(),
            views: Views::default(),
            changed: tokio::sync::Notify::new(),
        }
    }

    pub(crate) fn abilities(&self) -> Abilities {
        self.abilities.get().copied().unwrap_or_default()
    }

    /// Shows a message, without waiting for the client.
    pub(crate) fn tell(&self, level: MessageType, message: &str) {
        let (client, message) = (self.client.clone(), format!("cyclelens: {message}"));
        self.runtime.spawn(async move { client.show_message(level, message).await });
    }

    /// The project's settings under the editor's, and what is wrong with them.
    pub(crate) fn read_settings(&self, root: &Path) -> (Settings, Vec<String>) {
        let (mut settings, mut problems) = Settings::of_project(root);
        let editor = lock(&self.editor);
        for layer in [&editor.initial_settings, &editor.settings] {
            problems.extend(settings.apply(layer, Scope::User, "editor settings"));
        }
        if let Some(device) = &editor.device {
            settings.device = Some(device.clone()).filter(|name| !name.is_empty());
        }
        (settings, problems)
    }

    pub(crate) fn settings_for(&self, path: &str) -> Settings {
        let known = lock(&self.catalog).settings_for(Path::new(path)).cloned();
        known.unwrap_or_else(|| self.read_settings(&self.root_for(path)).0)
    }

    pub(crate) fn hint_options(&self, path: &str) -> HintOptions {
        let settings = self.settings_for(path);
        let measure = lock(&self.editor).measure.unwrap_or(settings.hint_unit);
        HintOptions { floor: settings.hint_floor.0, measure }
    }

    /// The project that a file belongs to: the nearest that is marked as one, or else the editor's
    /// folder around it, or else the file's own folder.
    pub(crate) fn root_for(&self, path: &str) -> PathBuf {
        let path = Path::new(path);
        let nearest = find_root(path.parent().unwrap_or(path));
        let editor = lock(&self.editor);
        let folder = editor.folders.iter().filter(|folder| path.starts_with(folder)).max();
        folder.filter(|_| !is_root(&nearest)).cloned().unwrap_or(nearest)
    }

    /// Calls `look` with the file as it is now, and the entries behind its kernels.
    pub(crate) fn with_file<T>(
        &self,
        path: &str,
        look: impl FnOnce(&File, &[Entry]) -> T,
    ) -> Option<T> {
        let version = self.documents.current(path)?;
        let mut entries = lock(&self.catalog).shown();
        entries.retain(|entry| entry.touches(path));
        let mut kernels: Vec<Shown> = entries.iter().map(|entry| self.carry_over(entry)).collect();
        // An edit may have come in meanwhile, and the lines must be those of `version`.
        for (shown, entry) in kernels.iter_mut().zip(&entries) {
            let old = entry.loaded.profile.texts.get_key_value(path);
            shown.maps.extend(old.map(|(path, old)| (path.as_str(), version.map_from(old))));
        }
        Some(look(&File { path, text: &version.text, kernels }, &entries))
    }

    /// Relates an entry to its files as they are now.
    pub(crate) fn carry_over<'a>(&self, entry: &'a Entry) -> Shown<'a> {
        let profile = &entry.loaded.profile;
        let mut shown = Shown {
            kernel: entry.kernel(),
            age: age(&profile.report),
            is_out_of_date: false,
            maps: Default::default(),
            change: None,
        };
        let before = {
            let catalog = lock(&self.catalog);
            let must_compare = catalog
                .projects
                .get(&entry.loaded.root)
                .is_none_or(|settings| settings.must_compare)
                || catalog.has_pin(entry);
            catalog.baseline_of(entry).filter(|_| must_compare)
        };
        shown.change = before.and_then(|before| {
            Some((entry.change_since(&before)?, age(&before.loaded.profile.report)))
        });
        for path in entry.dependencies().files() {
            let (Some(old), Some(now)) = (profile.texts.get(path), self.documents.current(path))
            else {
                continue;
            };
            shown.maps.insert(path, now.map_from(old));
            shown.is_out_of_date |= old.as_str() != now.text.as_str()
                && entry.dependencies().changed_in(path, &now.text);
        }
        shown
    }
}
