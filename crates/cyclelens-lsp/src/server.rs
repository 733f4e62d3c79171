//! The protocol's requests and notifications.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cyclelens_ide::{File, Hot, fixes, hints, hover};
use cyclelens_workspace::find_root;
use serde_json::Value;
use tower_lsp_server::jsonrpc::{Error, Result};
use tower_lsp_server::ls_types::*;
use tower_lsp_server::{Client, LanguageServer};

use crate::documents::{DocumentId, Part};
use crate::encoding::Encoding;
use crate::entry::Entry;
use crate::runs::Runs;
use crate::services::Services;
use crate::snapshot::Snapshot;
use crate::{
    actions, agreements, capabilities, commands, convert, plain_text, publisher, source_watch,
};

/// The server's name, and the section of the editor's settings that is ours.
const NAME: &str = "cyclelens";
/// A symbol search that starts with this lists the hot lines. Others are left to the Python server.
const HOT_QUERY: &str = "hot";

pub(crate) struct Server {
    services: Arc<Services>,
    pub(crate) is_shut_down: Arc<AtomicBool>,
}

impl Server {
    pub(crate) fn new(client: Client) -> Server {
        Server { services: Arc::new(Services::new(client)), is_shut_down: Arc::default() }
    }

    pub(crate) fn runs(&self) -> Arc<Runs> {
        self.services.runs.clone()
    }

    pub(crate) async fn cancel_progress(&self, params: WorkDoneProgressCancelParams) {
        self.services.runs.cancel(&params.token);
    }

    fn encoding(&self) -> Encoding {
        self.services.editor.abilities().encoding
    }

    /// Answers a request from a snapshot.
    fn answer<T>(&self, method: &str, answer: impl FnOnce(&Snapshot) -> T) -> Result<T> {
        guarded(method, || answer(&self.services.state.snapshot()))
    }

    /// Answers a request about one document. The answer is null if that is not a readable file.
    fn answer_for_file<T>(
        &self,
        method: &str,
        uri: &Uri,
        answer: impl FnOnce(&Snapshot, &Part, &File, &[Entry]) -> Option<T>,
    ) -> Result<Option<T>> {
        self.answer(method, |snapshot| {
            let part = snapshot.documents().part(uri);
            let path = snapshot.path_of(&part.file)?;
            snapshot.with_file(&path, |file, entries| answer(snapshot, &part, file, entries))?
        })
    }

    fn estimate_on_save(&self, uri: &Uri) {
        let _ = self.answer("didSave", |snapshot| {
            let Some(path) = snapshot.path_of(uri) else { return };
            self.services.runs.start_after_save(snapshot, &path);
        });
    }

    fn close(&self, uri: &Uri) {
        tracing::debug!(uri = uri.as_str(), "closed");
        self.services.state.edit_documents(|documents| documents.close(uri));
        self.services.editor.mark_changed();
    }

    /// Asks the client for its settings, in the background.
    fn pull_settings(&self) {
        if !self.services.editor.abilities().configuration {
            return;
        }
        let services = self.services.clone();
        self.services.editor.spawn(async move {
            let item = ConfigurationItem { scope_uri: None, section: Some(NAME.to_owned()) };
            let sections = services.editor.client().configuration(vec![item]).await;
            if let Some(settings) = sections.ok().and_then(|mut sections| sections.pop()) {
                take_settings(&services, &settings);
            }
        });
    }
}

impl LanguageServer for Server {
    async fn initialize(&self, params: InitializeParams) -> Result<InitializeResult> {
        let Services { state, editor, .. } = &*self.services;
        editor.set_abilities(capabilities::of_client(&params.capabilities));
        let folders = match params.workspace_folders.as_deref() {
            // Older clients send only the root.
            #[allow(deprecated)]
            None | Some([]) => params.root_uri.iter().filter_map(root_of).collect(),
            Some(folders) => roots_of(folders),
        };
        let client = params.client_info.as_ref().map_or("unnamed", |info| &info.name);
        tracing::info!(client, ?folders, "initializing");
        let options = params.initialization_options.unwrap_or_default();
        let settings = options.get(NAME).unwrap_or(&options).clone();
        state.edit_configuration(|configuration| configuration.initialize(folders, settings));
        Ok(InitializeResult {
            capabilities: capabilities::of_server(self.encoding(), commands::names()),
            server_info: Some(ServerInfo {
                name: NAME.to_owned(),
                version: Some(env!("CARGO_PKG_VERSION").to_owned()),
            }),
            ..InitializeResult::default()
        })
    }

    async fn initialized(&self, _: InitializedParams) {
        let Services { state, editor, loader, .. } = &*self.services;
        loader.start();
        source_watch::start(state.clone(), editor.clone(), loader.clone());
        editor.spawn(publisher::run(state.clone(), editor.clone()));
        self.pull_settings();
    }

    async fn shutdown(&self) -> Result<()> {
        self.is_shut_down.store(true, Ordering::Relaxed);
        self.services.runs.abandon_all();
        Ok(())
    }

    async fn did_change_configuration(&self, params: DidChangeConfigurationParams) {
        match params.settings.get(NAME) {
            Some(settings) => take_settings(&self.services, settings),
            None => self.pull_settings(),
        }
    }

    async fn did_change_workspace_folders(&self, params: DidChangeWorkspaceFoldersParams) {
        let Services { state, loader, .. } = &*self.services;
        let added = roots_of(&params.event.added);
        let removed = roots_of(&params.event.removed);
        state.edit_configuration(|configuration| configuration.change_folders(added, &removed));
        state.edit_catalog(|catalog| catalog.retain(|loaded| !removed.contains(&loaded.root)));
        loader.wake();
    }

    async fn did_open(&self, params: DidOpenTextDocumentParams) {
        let Services { state, editor, loader, .. } = &*self.services;
        let TextDocumentItem { uri, text, .. } = params.text_document;
        tracing::debug!(uri = uri.as_str(), "opened");
        let id = DocumentId::of(&uri);
        state.edit_documents(|documents| documents.open(uri, id, &text));
        loader.wake();
        editor.mark_changed();
    }

    async fn did_change(&self, params: DidChangeTextDocumentParams) {
        let uri = &params.text_document.uri;
        let encoding = self.encoding();
        let _ = guarded("textDocument/didChange", || {
            let state = &self.services.state;
            state.edit_documents(|documents| {
                documents.change(uri, &params.content_changes, encoding)
            })
        });
        self.services.editor.mark_changed();
    }

    async fn did_save(&self, params: DidSaveTextDocumentParams) {
        self.estimate_on_save(&params.text_document.uri);
    }

    async fn did_close(&self, params: DidCloseTextDocumentParams) {
        self.close(&params.text_document.uri);
    }

    async fn notebook_did_open(&self, params: DidOpenNotebookDocumentParams) {
        let Services { state, editor, loader, .. } = &*self.services;
        let DidOpenNotebookDocumentParams { notebook_document, cell_text_documents } = params;
        let id = DocumentId::of(&notebook_document.uri);
        state.edit_documents(|all| all.open_notebook(notebook_document, cell_text_documents, id));
        loader.wake();
        editor.mark_changed();
    }

    async fn notebook_did_change(&self, params: DidChangeNotebookDocumentParams) {
        let (uri, encoding) = (&params.notebook_document.uri, self.encoding());
        let Some(change) = params.change.cells else { return };
        let _ = guarded("notebookDocument/didChange", || {
            self.services.state.edit_documents(|all| all.change_notebook(uri, change, encoding))
        });
        self.services.editor.mark_changed();
    }

    async fn notebook_did_save(&self, params: DidSaveNotebookDocumentParams) {
        self.estimate_on_save(&params.notebook_document.uri);
    }

    async fn notebook_did_close(&self, params: DidCloseNotebookDocumentParams) {
        self.close(&params.notebook_document.uri);
    }

    async fn inlay_hint(&self, params: InlayHintParams) -> Result<Option<Vec<InlayHint>>> {
        let uri = &params.text_document.uri;
        let lines = params.range.start.line..=params.range.end.line;
        self.answer_for_file("textDocument/inlayHint", uri, |snapshot, part, file, _| {
            let all = hints(file, snapshot.configuration().hint_options(file.path)).into_iter();
            let own = all.filter_map(|hint| convert::hint(hint, part, file.text, self.encoding()));
            Some(own.filter(|hint| lines.contains(&hint.position.line)).collect())
        })
    }

    async fn hover(&self, params: HoverParams) -> Result<Option<Hover>> {
        let TextDocumentPositionParams { text_document, position } =
            params.text_document_position_params;
        self.answer_for_file(
            "textDocument/hover",
            &text_document.uri,
            |snapshot, part, file, entries| {
                let agreements = |index: usize| agreements::of(snapshot.catalog(), &entries[index]);
                let value = hover(file, part.in_file(convert::line(position)), &agreements)?;
                let content = match self.services.editor.abilities().wants_plain_text {
                    true => {
                        MarkupContent { kind: MarkupKind::PlainText, value: plain_text::of(&value) }
                    }
                    false => MarkupContent { kind: MarkupKind::Markdown, value },
                };
                Some(Hover { contents: HoverContents::Markup(content), range: None })
            },
        )
    }

    async fn code_action(&self, params: CodeActionParams) -> Result<Option<CodeActionResponse>> {
        // Only quick fixes have a kind. The other actions can run the user's program, and having no
        // kind keeps an editor from running them on save or as a fix.
        let wants = |kind| {
            params.context.only.as_ref().is_none_or(|kinds| {
                kinds.is_empty() || kinds.contains(&CodeActionKind::EMPTY) || kinds.contains(&kind)
            })
        };
        let is_asked = params.context.trigger_kind == Some(CodeActionTriggerKind::INVOKED);
        let uri = &params.text_document.uri;
        self.answer_for_file("textDocument/codeAction", uri, |snapshot, part, file, entries| {
            let line = part.in_file(convert::line(params.range.start));
            let mut offered = Vec::new();
            if wants(CodeActionKind::QUICKFIX) {
                let quick_fix =
                    |(at, fix)| convert::quick_fix(snapshot, fix, at == 0, self.encoding());
                offered.extend(fixes(file, line).into_iter().enumerate().filter_map(quick_fix));
            }
            if wants(CodeActionKind::EMPTY) {
                offered.extend(actions::at(snapshot, &part.file, file, entries, line, is_asked));
            }
            // A quick fix is an edit and has no command, so such a client gets none.
            Some(match self.services.editor.abilities().takes_only_commands {
                true => {
                    offered.into_iter().filter_map(|action| Some(action.command?.into())).collect()
                }
                false => offered.into_iter().map(CodeActionOrCommand::from).collect(),
            })
        })
    }

    /// Leads from a row of a written listing to its source line.
    async fn goto_definition(
        &self,
        params: GotoDefinitionParams,
    ) -> Result<Option<GotoDefinitionResponse>> {
        let TextDocumentPositionParams { text_document, position } =
            params.text_document_position_params;
        self.answer("textDocument/definition", |snapshot| {
            let listing = snapshot.path_of(&text_document.uri)?;
            let source =
                self.services.views.source_of(snapshot, &listing, convert::line(position))?;
            convert::location(snapshot, &source, self.encoding())
                .map(GotoDefinitionResponse::Scalar)
        })
    }

    async fn symbol(
        &self,
        params: WorkspaceSymbolParams,
    ) -> Result<Option<WorkspaceSymbolResponse>> {
        if !params.query.to_lowercase().starts_with(HOT_QUERY) {
            return Ok(None);
        }
        self.answer("workspace/symbol", |snapshot| {
            Some(WorkspaceSymbolResponse::Nested(hot_symbols(snapshot, self.encoding())))
        })
    }

    async fn execute_command(&self, params: ExecuteCommandParams) -> Result<Option<Value>> {
        let services = self.services.clone();
        let execute = move || {
            let _span = tracing::debug_span!("command", name = params.command).entered();
            commands::execute(&services, &params.command, params.arguments.into_iter().next())
                .inspect_err(|error| tracing::info!("{} was refused: {error}", params.command))
        };
        match tokio::task::spawn_blocking(execute).await {
            Ok(Ok(reply)) => Ok(Some(reply)),
            Ok(Err(error)) => Err(Error::invalid_params(error.to_string())),
            Err(_) => Err(bug()),
        }
    }
}

/// Runs a handler, logs its time, and turns its panic into an error reply.
fn guarded<T>(method: &str, handle: impl FnOnce() -> T) -> Result<T> {
    let _span = tracing::debug_span!("request", method).entered();
    catch_unwind(AssertUnwindSafe(handle)).map_err(|_| bug())
}

fn bug() -> Error {
    Error {
        message: "a bug in cyclelens stopped this request. Please report it".into(),
        ..Error::internal_error()
    }
}

fn take_settings(services: &Services, settings: &Value) {
    if services.state.edit_configuration(|all| all.set_editor_settings(settings)) {
        tracing::debug!("the editor's settings have changed");
        services.loader.wake();
    }
}

fn roots_of(folders: &[WorkspaceFolder]) -> Vec<PathBuf> {
    folders.iter().filter_map(|folder| root_of(&folder.uri)).collect()
}

fn root_of(folder: &Uri) -> Option<PathBuf> {
    Some(find_root(Path::new(DocumentId::of(folder).path()?)))
}

/// Each kernel that is shown, followed by its hottest lines.
fn hot_symbols(snapshot: &Snapshot, encoding: Encoding) -> Vec<WorkspaceSymbol> {
    let mut symbols = Vec::new();
    for kernel in snapshot.hottest(None) {
        let symbol = |hot: &Hot, kind| {
            Some(WorkspaceSymbol {
                name: format!("{HOT_QUERY} {}  {}", hot.label, hot.text),
                kind,
                container_name: Some(kernel.text.clone()),
                location: OneOf::Left(convert::location(snapshot, hot.place.as_ref()?, encoding)?),
                tags: None,
                data: None,
            })
        };
        symbols.extend(symbol(&kernel, SymbolKind::FUNCTION));
        symbols.extend(kernel.lines.iter().filter_map(|line| symbol(line, SymbolKind::EVENT)));
    }
    symbols
}

#[cfg(test)]
mod tests {
    use tower_lsp_server::LspService;

    use super::*;

    #[tokio::test]
    async fn a_panic_becomes_an_error_and_the_server_goes_on() {
        let (service, _socket) = LspService::new(Server::new);
        let server = service.inner();
        let state = &server.services.state;
        let uri: Uri = "file:///nowhere/k.py".parse().unwrap();
        state
            .edit_documents(|documents| documents.open(uri.clone(), DocumentId::of(&uri), "x = 1"));

        let reply = server.answer::<()>("test", |_| state.edit_catalog(|_| panic!("on purpose")));
        assert_eq!(reply, Err(bug()));
        let length =
            server.answer_for_file("test", &uri, |_, _, file, _| Some(file.text.as_str().len()));
        assert_eq!(length, Ok(Some(5)));
    }
}
