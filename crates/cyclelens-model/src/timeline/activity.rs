//! What the host did while a device was idle.

use cyclelens_text::frames::only_passes_on;
use serde::{Deserialize, Serialize};

use crate::Place;

/// The kinds of work on the host that have different cures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Compile,
    /// Loading or preparing the next batch.
    Input,
    /// Sleeping, or waiting for a lock, a queue or a socket.
    Wait,
    /// Copying to the device.
    Transfer,
    /// Waiting for a result, or reading it back.
    Sync,
    /// Launching work on the device.
    Dispatch,
    /// One launch that takes far longer than launching does, so it must be waiting.
    Blocked,
    /// Work on a thread that launches nothing, such as one of the runtime's.
    OtherThread,
    #[default]
    #[serde(other)]
    Other,
}

/// One of the nested events of a host's thread: a Python function, or a span that a runtime marks.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Call {
    pub name: String,
    pub place: Option<Place>,
    /// Its place is in the user's own code, and not in a library.
    pub is_users: bool,
    pub cause: Cause,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostActivity {
    pub cause: Cause,
    /// What was called. It is `function` itself where the time went to that function's own code.
    pub name: String,
    /// The user's function that it ran in, or else the Python function that called it.
    pub function: Option<String>,
    /// Where in the user's code that is.
    pub place: Option<Place>,
    /// The calls that the fields above come from, the outermost first. A saved report has none.
    pub stack: Vec<Call>,
}

impl HostActivity {
    /// Takes nested calls, the outermost first. There is no activity if there are none.
    pub fn of(stack: Vec<Call>) -> Option<HostActivity> {
        let users = stack.iter().rposition(|call| call.is_users);
        // What a compile or a loader calls in turn, such as the user's own code, is part of it.
        let is_whole = |call: &&Call| matches!(call.cause, Cause::Compile | Cause::Input);
        let called = &stack[users.map_or(0, |at| at + 1)..];
        let whole = stack.iter().find(is_whole);
        // A launch copies the arguments that are not on the device yet.
        let copy = called.iter().find(|call| call.cause == Cause::Transfer);
        let known = whole.or(copy).or(called.iter().find(|call| call.cause != Cause::Other));
        let says_something = |call: &&Call| {
            call.is_users || !call.place.as_ref().is_some_and(|place| only_passes_on(&place.file))
        };
        let named = known
            .or(users.and(called.iter().find(says_something)))
            .or(stack.iter().rfind(says_something))
            .or(stack.last())?;
        let (name, cause) = (named.name.clone(), named.cause);
        let (function, place) = match users {
            Some(at) => (Some(stack[at].name.clone()), stack[at].place.clone()),
            None if cause == Cause::Compile => (None, None),
            None => {
                let callers = stack.iter().take_while(|call| !std::ptr::eq(*call, named));
                (
                    callers
                        .filter(says_something)
                        .filter(|call| call.place.is_some())
                        .last()
                        .map(|it| it.name.clone()),
                    None,
                )
            }
        };
        Some(HostActivity { cause, name, function, place, stack })
    }
}
