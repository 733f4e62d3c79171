//! The language server. It is the only crate that knows the protocol.
//!
//! Internal to cyclelens: this API is no promise, but the server's commands and settings are.
//! Three rules keep it responsive and alive:
//!
//! - a handler changes state before its first `await`, so edits stay in order;
//! - loads, compiles and requests to the client happen in the background, never in a handler;
//! - a panic in a handler becomes an error reply.

mod actions;
mod catalog;
mod commands;
mod convert;
mod documents;
mod invocation;
mod loader;
mod publisher;
mod runs;
mod server;
mod state;
mod views;

use tower_lsp_server::LspService;

/// Serves one client on standard input and output, until it exits or goes away.
pub fn serve_stdio() -> std::io::Result<()> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    runtime.block_on(async {
        let (service, socket) = LspService::build(server::Server::new)
            .custom_method("window/workDoneProgress/cancel", server::Server::cancel_progress)
            .finish();
        let state = service.inner().state();
        let transport =
            tower_lsp_server::Server::new(tokio::io::stdin(), tokio::io::stdout(), socket);
        transport.concurrency_level(16).serve(service).await;
        state.runs.stop_all().await;
    });
    // Reading standard input blocks a thread, which would keep the runtime from ending.
    runtime.shutdown_background();
    Ok(())
}
