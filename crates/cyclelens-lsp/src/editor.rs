//! The way to the editor, which any thread may use without waiting for it.

use std::fmt::Display;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tower_lsp_server::Client;
use tower_lsp_server::ls_types::notification::Notification;
use tower_lsp_server::ls_types::{Location, MessageActionItem, MessageType, ShowDocumentParams};

use crate::capabilities::Abilities;

pub(crate) struct Editor {
    client: Client,
    runtime: Handle,
    abilities: OnceLock<Abilities>,
    changed: Notify,
    awaited: Notify,
}

pub(crate) struct Button {
    pub(crate) title: &'static str,
    pub(crate) act: Box<dyn FnOnce() + Send>,
}

/// What only the editor can do about a problem. It is sent when the user presses its button.
#[derive(Serialize, Deserialize)]
#[serde(tag = "cure", rename_all = "camelCase")]
pub(crate) enum Cure {
    ShowLog,
    ChoosePython,
    /// The fields are for the `locate` command.
    LocateSource {
        recorded: String,
    },
}

impl Notification for Cure {
    type Params = Cure;
    const METHOD: &'static str = "cyclelens/cure";
}

impl Editor {
    /// Must be called inside the runtime that serves `client`.
    pub(crate) fn new(client: Client) -> Editor {
        let runtime = Handle::current();
        Editor {
            client,
            runtime,
            abilities: OnceLock::new(),
            changed: Notify::new(),
            awaited: Notify::new(),
        }
    }

    pub(crate) fn client(&self) -> &Client {
        &self.client
    }

    pub(crate) fn abilities(&self) -> Abilities {
        self.abilities.get().copied().unwrap_or_default()
    }

    /// Only the first call has an effect, since a client is initialized once.
    pub(crate) fn set_abilities(&self, abilities: Abilities) {
        let _ = self.abilities.set(abilities);
    }

    /// Runs an exchange with the client in the background. A handler that awaited the client's
    /// answer itself could hang the server, because that answer queues behind other messages.
    pub(crate) fn spawn(&self, exchange: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(exchange);
    }

    /// Shows a message to the user. VS Code cuts one that has no button, so a problem gets one there.
    pub(crate) fn tell(&self, level: MessageType, message: impl Display) {
        let button = if level == MessageType::INFO { None } else { self.button(Cure::ShowLog) };
        self.offer(level, message, Vec::from_iter(button));
    }

    /// Shows a message with buttons, if there are any and the editor can show them.
    pub(crate) fn offer(&self, level: MessageType, message: impl Display, buttons: Vec<Button>) {
        tracing::info!("telling the user: {message}");
        // An editor would turn a name such as `[a](command:b)` into a link.
        let (client, message) = (self.client.clone(), message.to_string().replace("](", "] ("));
        if buttons.is_empty() || !self.abilities().message_actions {
            return self.spawn(async move { client.show_message(level, message).await });
        }
        let item = |it: &Button| MessageActionItem {
            title: it.title.to_owned(),
            properties: Default::default(),
        };
        let items = buttons.iter().map(item).collect();
        self.spawn(async move {
            client.log_message(level, &message).await;
            let Ok(Some(chosen)) = client.show_message_request(level, message, Some(items)).await
            else {
                return;
            };
            buttons.into_iter().filter(|it| it.title == chosen.title).for_each(|it| (it.act)());
        });
    }

    /// Returns the button for a cure, if the editor can carry it out.
    pub(crate) fn button(&self, cure: Cure) -> Option<Button> {
        let title = match cure {
            Cure::ShowLog => "Show the log",
            Cure::ChoosePython => "Choose an interpreter…",
            Cure::LocateSource { .. } => "Locate source…",
        };
        let (client, runtime) = (self.client.clone(), self.runtime.clone());
        let act = move || {
            drop(runtime.spawn(async move { client.send_notification::<Cure>(cure).await }))
        };
        self.abilities().cures.then(|| Button { title, act: Box::new(act) })
    }

    /// Has the editor open a document. Returns false if it cannot be asked to.
    pub(crate) fn reveal(&self, Location { uri, mut range }: Location) -> bool {
        range.end = range.start;
        let params = ShowDocumentParams {
            uri,
            external: None,
            take_focus: Some(true),
            selection: Some(range),
        };
        let client = self.client.clone();
        let is_able = self.abilities().show_document;
        if is_able {
            self.spawn(async move { drop(client.show_document(params).await) });
        }
        is_able
    }

    /// Notes that something which the editor shows may have changed. The publisher finds out what.
    pub(crate) fn mark_changed(&self) {
        self.changed.notify_one();
    }

    /// The same for a change that the user is waiting for, which is published without delay.
    pub(crate) fn mark_awaited(&self) {
        self.awaited.notify_one();
        self.mark_changed();
    }

    /// Waits for `mark_awaited`, or returns at once if that was called since the last wait.
    pub(crate) async fn awaited(&self) {
        self.awaited.notified().await;
    }

    /// Waits for `mark_changed`, or returns at once if that was called since the last wait.
    pub(crate) async fn changed(&self) {
        self.changed.notified().await;
    }
}
