//! Receives the agent's messages: the driver's output and events, and then the files that it made.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

use super::upload::{Files, is_inside};
use super::written::Written;
use crate::driver::event::{Event, EventLog};
use crate::error::io;
use crate::process::Tail;
use crate::running::Ended;
use crate::{Error, Observer, Store};

/// This comes before each message, to tell it from what the runner itself prints.
const MARK: &str = "@cyclelens ";

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Message {
    Ready,
    /// The link is there.
    Alive,
    /// A captured program has started, and what it writes will be in this folder.
    Folder(String),
    /// A line that the driver or the program printed.
    Output(String),
    /// A piece of the driver's log of events.
    Events(String),
    /// How many messages the agent has sent before this one.
    Count(u64),
    /// A piece of a file of the capture. A file that changes is sent again.
    File(Piece),
    /// A piece of a file that a captured program wrote.
    Written(Piece),
    /// Why some of those files stay on the other machine.
    Left(String),
    /// A piece of a source file that was not uploaded.
    Source(Piece),
    Ended {
        /// The driver's exit code, or the negated number of the signal that ended it.
        code: i32,
        /// How many messages the agent sent before this one.
        sent: u64,
    },
}

#[derive(Deserialize)]
pub(super) struct Piece {
    name: String,
    base64: String,
    is_first: bool,
}

pub(super) struct Inbox<'a> {
    /// The folder of the capture.
    output: &'a Path,
    pub(super) written: Written<'a>,
    events: EventLog,
    tail: Tail,
    sources: Files,
    received: u64,
    /// The driver's exit code. It is set only if every message arrived.
    code: Option<i32>,
}

impl Message {
    pub(super) fn parse(line: &str) -> Option<Message> {
        serde_json::from_str(line.split_once(MARK)?.1).ok()
    }
}

impl<'a> Inbox<'a> {
    pub(super) fn new(output: &'a Path, store: &'a Store) -> Inbox<'a> {
        Inbox {
            output,
            written: Written::new(store),
            events: EventLog::default(),
            tail: Tail::default(),
            sources: Files::new(),
            received: 0,
            code: None,
        }
    }

    /// A damaged message is not counted. The counts then differ at the end, and the run fails.
    pub(super) fn receive(
        &mut self,
        message: Message,
        observer: &dyn Observer,
        hear: &mut dyn FnMut(Event),
    ) -> Result<(), Error> {
        match message {
            Message::Output(line) => {
                observer.output(&line);
                self.tail.push(line);
            }
            Message::Events(text) => self.events.read(text.as_bytes()).into_iter().for_each(hear),
            Message::Count(_) => {}
            Message::File(piece) => match BASE64_STANDARD.decode(piece.base64) {
                Ok(bytes) if is_inside(&piece.name) => {
                    write(&self.output.join(piece.name), &bytes, piece.is_first)?
                }
                _ => return Ok(()),
            },
            Message::Folder(folder) => self.written.note_start(folder),
            Message::Written(piece) => match BASE64_STANDARD.decode(piece.base64) {
                Ok(bytes) if is_inside(&piece.name) => {
                    write(&self.written.place(&piece.name)?, &bytes, piece.is_first)?
                }
                _ => return Ok(()),
            },
            Message::Left(why) => self.written.why_left = Some(why),
            Message::Source(piece) => match BASE64_STANDARD.decode(piece.base64) {
                Ok(bytes) => self.sources.entry(piece.name).or_default().extend(bytes),
                Err(_) => return Ok(()),
            },
            Message::Ended { code, sent } if sent == self.received => {
                self.written.keep()?;
                self.code = Some(code);
            }
            Message::Ended { .. } | Message::Ready | Message::Alive => return Ok(()),
        }
        self.received += 1;
        Ok(())
    }

    /// Whether `message` shows that an earlier one was lost or damaged.
    pub(super) fn has_missed_any(&self, message: &Message) -> bool {
        matches!(message, Message::Count(sent) if *sent != self.received)
    }

    /// Whether everything that the agent sent is on this machine.
    pub(super) fn is_whole(&self) -> bool {
        self.code.is_some()
    }

    /// If everything arrived, adds the sources to `files` and returns how the driver ended.
    pub(super) fn finish(mut self, files: &mut Files) -> Option<Ended> {
        let code = self.code?;
        files.append(&mut self.sources);
        let tail = self.tail.into_lines();
        Some(if code < 0 {
            Ended { code: None, status: format!("signal: {}", -code), tail }
        } else {
            Ended { code: Some(code), status: format!("exit status: {code}"), tail }
        })
    }
}

fn write(path: &Path, bytes: &[u8], is_first: bool) -> Result<(), Error> {
    let mut options = OpenOptions::new();
    options.create(true).write(true).truncate(is_first).append(!is_first);
    (path.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| options.open(path))
        .and_then(|mut file| file.write_all(bytes))
        .map_err(io("write", path))
}
