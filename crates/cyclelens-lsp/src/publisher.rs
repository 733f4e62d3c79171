//! Tells the client what has changed: diagnostics, and that hints are worth asking for again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use cyclelens_ide::{diagnostics, hints};
use serde_json::Value;
use tower_lsp_server::ls_types::notification::Notification;
use tower_lsp_server::ls_types::{Diagnostic, Uri};

use crate::documents::OpenFile;
use crate::editor::Editor;
use crate::encoding::Encoding;
use crate::snapshot::Snapshot;
use crate::state::State;
use crate::{convert, exceptions};

/// Changes that come within this time of each other are published together.
const SETTLE: Duration = Duration::from_millis(30);
/// A refresh is given up after this long, so that unanswered ones do not pile up.
const PATIENCE: Duration = Duration::from_secs(5);

/// Tells our plugins to ask for `cyclelens.status` again. They draw things, such as heat and a
/// status bar, for which the protocol has no refresh.
enum Changed {}

impl Notification for Changed {
    type Params = Value;
    const METHOD: &'static str = "cyclelens/changed";
}

/// What the client was last told about one document.
#[derive(Default, PartialEq)]
struct Published {
    diagnostics: Vec<Diagnostic>,
    /// The hints' labels. Their lines are left out, because a hint that has only moved needs no
    /// refresh: the editor asks again after its own edits.
    labels: Vec<String>,
}

/// Runs for as long as the server does.
pub(crate) async fn run(state: Arc<State>, editor: Arc<Editor>) {
    let mut published: HashMap<Uri, Published> = HashMap::new();
    let client = editor.client();
    loop {
        editor.changed().await;
        let _ = tokio::time::timeout(SETTLE, editor.awaited()).await;
        let abilities = editor.abilities();
        let snapshot = state.snapshot();
        let describe = move || describe_open_files(&snapshot, abilities.encoding);
        let Ok(now) = tokio::task::spawn_blocking(describe).await else { continue };
        let nothing = Published::default();
        let mut must_refresh = false;
        for uri in now.keys().chain(published.keys().filter(|uri| !now.contains_key(uri))) {
            let [before, after] = [&published, &now].map(|all| all.get(uri).unwrap_or(&nothing));
            must_refresh |= before.labels != after.labels;
            if before.diagnostics != after.diagnostics {
                client.publish_diagnostics(uri.clone(), after.diagnostics.clone(), None).await;
            }
        }
        published = now;
        if must_refresh && abilities.hint_refresh {
            let client = client.clone();
            editor.spawn(async move {
                let _ = tokio::time::timeout(PATIENCE, client.inlay_hint_refresh()).await;
            });
        }
        if abilities.change_notices {
            client.send_notification::<Changed>(Value::Object(Default::default())).await;
        }
    }
}

fn describe_open_files(snapshot: &Snapshot, encoding: Encoding) -> HashMap<Uri, Published> {
    let _span = tracing::debug_span!("publish").entered();
    let exceptions = exceptions::all(snapshot);
    let describe = |open: OpenFile| {
        let options = snapshot.configuration().hint_options(open.path);
        snapshot.with_file(open.path, |file, _| {
            let raised = exceptions.iter().filter(|it| it.place.file == open.path);
            let found = raised.map(|it| it.diagnostic.clone()).chain(diagnostics(file));
            let found = Vec::from_iter(
                found.map(|it| convert::diagnostic(snapshot, it, file.text, encoding)),
            );
            let hints = hints(file, options);
            let parts = snapshot.documents().parts_of(open.uri).into_iter().map(|part| {
                let own = |it: &Diagnostic| {
                    Some(Diagnostic { range: part.own_range(it.range)?, ..it.clone() })
                };
                let hints = hints.iter().filter(|hint| part.own_line(hint.line).is_some());
                let published = Published {
                    diagnostics: found.iter().filter_map(own).collect(),
                    labels: hints.map(|hint| hint.label.clone()).collect(),
                };
                (part.uri, published)
            });
            Vec::from_iter(parts)
        })
    };
    snapshot.documents().files().filter_map(describe).flatten().collect()
}
