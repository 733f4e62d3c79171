//! The language server. It is the only crate that knows the protocol.
//!
//! Internal to cyclelens: this API is no promise, but the server's commands and settings are.
//!
//! Start reading at `server`, which has one method for each message of the protocol. A notification
//! changes the `State`. A request takes a `Snapshot` of it, and answers from that. Three rules keep
//! the server responsive and alive:
//!
//! - a handler changes state before its first `await`, so edits stay in order;
//! - loads, compiles and requests to the client happen in the background, never in a handler;
//! - a panic in a handler becomes an error reply.

mod actions;
mod agreements;
mod calls;
mod capabilities;
mod catalog;
mod commands;
mod comparisons;
mod configuration;
mod convert;
mod documents;
mod editor;
mod encoding;
mod entry;
mod exceptions;
mod explain;
mod failures;
mod invocation;
mod loader;
mod on_save;
mod plain_text;
mod publisher;
mod reading;
mod remembered;
mod runs;
mod searches;
mod server;
mod services;
mod snapshot;
mod source_watch;
mod state;
mod superseding;
mod sync;
#[cfg(test)]
mod testing;
mod turns;
mod usual_target;
mod versions;
mod views;

use std::sync::atomic::Ordering;

use tower_lsp_server::LspService;

/// Serves one client on standard input and output, until it exits or goes away. Returns whether
/// the client had asked it to shut down.
pub fn serve_stdio() -> std::io::Result<bool> {
    tracing::info!("cyclelens {} is serving", env!("CARGO_PKG_VERSION"));
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let is_shut_down = runtime.block_on(async {
        let (service, socket) = LspService::build(server::Server::new)
            .custom_method("window/workDoneProgress/cancel", server::Server::cancel_progress)
            .finish();
        let (runs, is_shut_down) = (service.inner().runs(), service.inner().is_shut_down.clone());
        let transport =
            tower_lsp_server::Server::new(tokio::io::stdin(), tokio::io::stdout(), socket);
        transport.concurrency_level(16).serve(service).await;
        runs.stop_all().await;
        is_shut_down.load(Ordering::Relaxed)
    });
    // Reading standard input blocks a thread, which would keep the runtime from ending.
    runtime.shutdown_background();
    Ok(is_shut_down)
}
