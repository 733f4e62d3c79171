//! The protocol's requests and notifications.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cyclelens_ide::{File, Hot, hints, hover};
use cyclelens_workspace::find_root;
use serde_json::Value;
use tower_lsp_server::jsonrpc::{Error, Result};
use tower_lsp_server::ls_types::*;
use tower_lsp_server::{Client, LanguageServer};

use crate::catalog::Entry;
use crate::convert::{self, Encoding};
use crate::loader::Loader;
use crate::state::{Abilities, State, lock};
use crate::{actions, commands, publisher, runs};

const SECTION: &str = "cyclelens";
/// A symbol search that starts with this lists the hot lines. Others are left to the Python server.
const HOT_QUERY: &str = "hot";

pub(crate) struct Server(Arc<State>);

impl Server {
    pub(crate) fn new(client: Client) -> Server {
        Server(Arc::new(State::new(client)))
    }

    pub(crate) fn state(&self) -> Arc<State> {
        self.0.clone()
    }

    pub(crate) async fn cancel_progress(&self, params: WorkDoneProgressCancelParams) {
        self.0.runs.cancel(Some(&params.token));
    }

    fn on_file<T>(
        &self,
        uri: &Uri,
        look: impl FnOnce(&File, &[Entry]) -> Option<T>,
    ) -> Result<Option<T>> {
        guarded(|| self.0.with_file(&self.0.documents.path(uri)?, look)?)
    }

    fn take_settings(state: &State, settings: &Value) {
        let mut editor = lock(&state.editor);
        if editor.settings != *settings {
            (editor.settings, editor.measure, editor.device) = (settings.clone(), None, None);
            state.loader.wake();
        }
    }

    fn pull_settings(&self) {
        let state = self.state();
        if state.abilities().configuration {
            tokio::spawn(async move {
                let item = ConfigurationItem { scope_uri: None, section: Some(SECTION.to_owned()) };
                if let Some(settings) =
                    state.client.configuration(vec![item]).await.ok().and_then(|mut all| all.pop())
                {
                    Server::take_settings(&state, &settings);
                }
            });
        }
    }
}

impl LanguageServer for Server {
    async fn initialize(&self, params: InitializeParams) -> Result<InitializeResult> {
        let abilities = *self.0.abilities.get_or_init(|| abilities(&params.capabilities));
        // Older clients send only the root.
        #[allow(deprecated)]
        let only_root =
            params.root_uri.filter(|_| params.workspace_folders.as_ref().is_none_or(Vec::is_empty));
        let folders = params
            .workspace_folders
            .into_iter()
            .flatten()
            .map(|folder| folder.uri)
            .chain(only_root);
        let options = params.initialization_options.unwrap_or_default();
        let mut editor = lock(&self.0.editor);
        editor.folders = folders.filter_map(|uri| root_of(&uri)).collect();
        editor.initial_settings = options.get(SECTION).unwrap_or(&options).clone();
        Ok(InitializeResult {
            capabilities: capabilities(abilities.encoding),
            server_info: Some(ServerInfo {
                name: SECTION.to_owned(),
                version: Some(env!("CARGO_PKG_VERSION").to_owned()),
            }),
            ..InitializeResult::default()
        })
    }

    async fn initialized(&self, _: InitializedParams) {
        Loader::start(&self.0);
        tokio::spawn(publisher::run(self.state()));
        self.pull_settings();
    }

    async fn shutdown(&self) -> Result<()> {
        self.0.runs.cancel(None);
        Ok(())
    }

    async fn did_change_configuration(&self, params: DidChangeConfigurationParams) {
        match params.settings.get(SECTION) {
            Some(settings) => Server::take_settings(&self.0, settings),
            None => self.pull_settings(),
        }
    }

    async fn did_change_workspace_folders(&self, params: DidChangeWorkspaceFoldersParams) {
        let roots = |folders: &[WorkspaceFolder]| {
            folders.iter().filter_map(|f| root_of(&f.uri)).collect::<Vec<_>>()
        };
        let removed = roots(&params.event.removed);
        let mut catalog = lock(&self.0.catalog);
        catalog.projects.retain(|root, _| !removed.contains(root));
        catalog.retain(|loaded| !removed.contains(&loaded.root));
        drop(catalog);
        let mut editor = lock(&self.0.editor);
        editor.folders.retain(|root| !removed.contains(root));
        editor.folders.extend(roots(&params.event.added));
        self.0.loader.wake();
    }

    async fn did_open(&self, params: DidOpenTextDocumentParams) {
        self.0.documents.open(params.text_document.uri, &params.text_document.text);
        self.0.loader.wake();
        self.0.changed.notify_one();
    }

    async fn did_change(&self, params: DidChangeTextDocumentParams) {
        let encoding = self.0.abilities().encoding;
        let _ = guarded(|| {
            self.0.documents.change(&params.text_document.uri, &params.content_changes, encoding)
        });
        self.0.changed.notify_one();
    }

    async fn did_save(&self, params: DidSaveTextDocumentParams) {
        if let Some(path) = self.0.documents.path(&params.text_document.uri) {
            let _ = guarded(|| runs::after_save(&self.0, &path));
        }
    }

    async fn did_close(&self, params: DidCloseTextDocumentParams) {
        self.0.documents.close(&params.text_document.uri);
        self.0.changed.notify_one();
    }

    async fn inlay_hint(&self, params: InlayHintParams) -> Result<Option<Vec<InlayHint>>> {
        let lines = convert::line(params.range.start)..=convert::line(params.range.end);
        self.on_file(&params.text_document.uri, |file, _| {
            let asked = hints(file, self.0.hint_options(file.path))
                .into_iter()
                .filter(|hint| lines.contains(&hint.line));
            Some(
                asked
                    .map(|hint| convert::hint(hint, file.text, self.0.abilities().encoding))
                    .collect(),
            )
        })
    }

    async fn hover(&self, params: HoverParams) -> Result<Option<Hover>> {
        let TextDocumentPositionParams { text_document, position } =
            params.text_document_position_params;
        self.on_file(&text_document.uri, |file, _| {
            let value = hover(file, convert::line(position))?;
            Some(Hover {
                contents: HoverContents::Markup(MarkupContent {
                    kind: MarkupKind::Markdown,
                    value,
                }),
                range: None,
            })
        })
    }

    async fn code_action(&self, params: CodeActionParams) -> Result<Option<CodeActionResponse>> {
        // Only fixes have a kind, so that nothing runs the others on save or as a fix.
        let wants = |kind| {
            params.context.only.as_ref().is_none_or(|kinds| {
                kinds.is_empty() || kinds.contains(&CodeActionKind::EMPTY) || kinds.contains(&kind)
            })
        };
        let is_asked = params.context.trigger_kind == Some(CodeActionTriggerKind::INVOKED);
        let (uri, line) = (&params.text_document.uri, convert::line(params.range.start));
        self.on_file(uri, |file, entries| {
            let fixes = wants(CodeActionKind::QUICKFIX)
                .then(|| actions::fixes_at(&self.0, uri, file, line));
            let others = wants(CodeActionKind::EMPTY)
                .then(|| actions::at(&self.0, uri, file, entries, line, is_asked));
            Some(fixes.into_iter().chain(others).flatten().collect())
        })
    }

    /// From a row of a listing to its source.
    async fn goto_definition(
        &self,
        params: GotoDefinitionParams,
    ) -> Result<Option<GotoDefinitionResponse>> {
        let TextDocumentPositionParams { text_document, position } =
            params.text_document_position_params;
        guarded(|| {
            let source = self
                .0
                .views
                .source_of(&self.0.documents.path(&text_document.uri)?, convert::line(position))?;
            convert::location(&self.0, &source).map(GotoDefinitionResponse::Scalar)
        })
    }

    async fn symbol(
        &self,
        params: WorkspaceSymbolParams,
    ) -> Result<Option<WorkspaceSymbolResponse>> {
        if !params.query.to_lowercase().starts_with(HOT_QUERY) {
            return Ok(None);
        }
        let symbol = |kernel: &Hot, hot: &Hot| {
            Some(WorkspaceSymbol {
                name: format!("{HOT_QUERY} {}  {}", hot.label, hot.text),
                kind: if std::ptr::eq(kernel, hot) {
                    SymbolKind::FUNCTION
                } else {
                    SymbolKind::EVENT
                },
                container_name: Some(kernel.text.clone()),
                location: OneOf::Left(convert::location(&self.0, hot.place.as_ref()?)?),
                tags: None,
                data: None,
            })
        };
        guarded(|| {
            let kernels = commands::hot(&self.0);
            let all = kernels.iter().flat_map(|kernel| {
                [kernel].into_iter().chain(&kernel.lines).map(move |hot| (kernel, hot))
            });
            Some(WorkspaceSymbolResponse::Nested(
                all.filter_map(|(kernel, hot)| symbol(kernel, hot)).collect(),
            ))
        })
    }

    async fn execute_command(&self, params: ExecuteCommandParams) -> Result<Option<Value>> {
        let known = commands::ALL.into_iter().find(|(name, _)| *name == params.command);
        let (_, handler) = known.ok_or_else(|| {
            Error::invalid_params(format!("there is no command `{}`", params.command))
        })?;
        let arguments = params.arguments.into_iter().next().map(serde_json::from_value).transpose();
        let arguments =
            arguments.map_err(|error| Error::invalid_params(format!("bad argument: {error}")))?;
        let state = self.state();
        let result =
            tokio::task::spawn_blocking(move || handler(&state, arguments.unwrap_or_default()))
                .await;
        result.map_err(|_| bug())?.map(Some).map_err(Error::invalid_params)
    }
}

fn guarded<T>(handle: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(handle)).map_err(|_| bug())
}

fn bug() -> Error {
    Error {
        message: "a bug in cyclelens stopped this request. Please report it".into(),
        ..Error::internal_error()
    }
}

fn root_of(folder: &Uri) -> Option<PathBuf> {
    Some(find_root(Path::new(&convert::path(folder)?)))
}

fn abilities(client: &ClientCapabilities) -> Abilities {
    let client = serde_json::to_value(client).unwrap_or_default();
    let has = |pointer: &str| client.pointer(pointer) == Some(&Value::Bool(true));
    let encodings = client.pointer("/general/positionEncodings").and_then(Value::as_array);
    let has_utf8 =
        encodings.is_some_and(|encodings| encodings.iter().any(|encoding| encoding == "utf-8"));
    Abilities {
        encoding: if has_utf8 { Encoding::Utf8 } else { Encoding::Utf16 },
        configuration: has("/workspace/configuration"),
        progress: has("/window/workDoneProgress"),
        hint_refresh: has("/workspace/inlayHint/refreshSupport"),
        show_document: has("/window/showDocument/support"),
        message_actions: client.pointer("/window/showMessage/messageActionItem").is_some(),
        change_notices: has("/experimental/cyclelensChanged"),
    }
}

fn capabilities(encoding: Encoding) -> ServerCapabilities {
    let sync = TextDocumentSyncOptions {
        open_close: Some(true),
        change: Some(TextDocumentSyncKind::INCREMENTAL),
        save: Some(TextDocumentSyncSaveOptions::Supported(true)),
        ..TextDocumentSyncOptions::default()
    };
    let folders = WorkspaceFoldersServerCapabilities {
        supported: Some(true),
        change_notifications: Some(OneOf::Left(true)),
    };
    ServerCapabilities {
        position_encoding: Some(if encoding == Encoding::Utf8 {
            PositionEncodingKind::UTF8
        } else {
            PositionEncodingKind::UTF16
        }),
        text_document_sync: Some(TextDocumentSyncCapability::Options(sync)),
        inlay_hint_provider: Some(OneOf::Left(true)),
        hover_provider: Some(HoverProviderCapability::Simple(true)),
        code_action_provider: Some(CodeActionProviderCapability::Simple(true)),
        definition_provider: Some(OneOf::Left(true)),
        workspace_symbol_provider: Some(OneOf::Left(true)),
        execute_command_provider: Some(ExecuteCommandOptions {
            commands: commands::ALL.map(|(name, _)| name.to_owned()).to_vec(),
            ..ExecuteCommandOptions::default()
        }),
        workspace: Some(WorkspaceServerCapabilities {
            workspace_folders: Some(folders),
            ..Default::default()
        }),
        ..ServerCapabilities::default()
    }
}

#[cfg(test)]
mod tests {
    use tower_lsp_server::LspService;

    use super::*;

    #[tokio::test]
    async fn a_panic_becomes_an_error_and_the_server_goes_on() {
        let (service, _socket) = LspService::new(Server::new);
        let (server, uri): (_, Uri) = (service.inner(), "file:///nowhere/k.py".parse().unwrap());
        server.0.documents.open(uri.clone(), "x = 1");
        let reply = server.on_file::<()>(&uri, |_, _| {
            let _held = lock(&server.0.catalog);
            panic!("on purpose")
        });
        assert_eq!(reply, Err(bug()));
        assert_eq!(server.on_file(&uri, |file, _| Some(file.text.as_str().len())), Ok(Some(5)));
    }
}
