//! Tells the client what has changed: diagnostics, and that hints are worth asking for again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use cyclelens_ide::{diagnostics, hints};
use serde_json::Value;
use tower_lsp_server::ls_types::notification::Notification;
use tower_lsp_server::ls_types::{Diagnostic, Uri};

use crate::convert;
use crate::state::State;

/// Changes that come within this time of each other are published together.
const SETTLE: Duration = Duration::from_millis(30);
/// A client that does not answer a refresh must not pile them up.
const PATIENCE: Duration = Duration::from_secs(5);

/// For our plugins, which draw more than the protocol has words for.
enum Changed {}

impl Notification for Changed {
    type Params = Value;
    const METHOD: &'static str = "cyclelens/changed";
}

#[derive(Default, PartialEq)]
struct Published {
    diagnostics: Vec<Diagnostic>,
    /// Without their lines: an editor moves hints by itself, and asks again after its own edits.
    labels: Vec<String>,
}

pub(crate) async fn run(state: Arc<State>) {
    let mut published: HashMap<Uri, Published> = HashMap::new();
    loop {
        state.changed.notified().await;
        tokio::time::sleep(SETTLE).await;
        let shared = state.clone();
        let Ok(now) = tokio::task::spawn_blocking(move || snapshot(&shared)).await else {
            continue;
        };
        let nothing = Published::default();
        let mut must_refresh = false;
        for uri in now.keys().chain(published.keys().filter(|uri| !now.contains_key(uri))) {
            let [before, after] = [&published, &now].map(|all| all.get(uri).unwrap_or(&nothing));
            must_refresh |= before.labels != after.labels;
            if before.diagnostics != after.diagnostics {
                state
                    .client
                    .publish_diagnostics(uri.clone(), after.diagnostics.clone(), None)
                    .await;
            }
        }
        published = now;
        if must_refresh && state.abilities().hint_refresh {
            let client = state.client.clone();
            tokio::spawn(async move {
                tokio::time::timeout(PATIENCE, client.inlay_hint_refresh()).await
            });
        }
        if state.abilities().change_notices {
            state.client.send_notification::<Changed>(serde_json::json!({})).await;
        }
    }
}

fn snapshot(state: &State) -> HashMap<Uri, Published> {
    let of_document = |(uri, path): (Uri, String)| {
        let options = state.hint_options(&path);
        let published = state.with_file(&path, |file, _| Published {
            diagnostics: diagnostics(file)
                .into_iter()
                .map(|found| convert::diagnostic(state, found, file.text))
                .collect(),
            labels: hints(file, options).into_iter().map(|hint| hint.label).collect(),
        });
        Some((uri, published?))
    };
    state.documents.list().into_iter().filter_map(of_document).collect()
}
