//! Starts `agent.py` through a runner, and gives it its job.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use super::inbox::{Inbox, Message};
use super::upload::{Files, is_inside};
use crate::driver::event::Event;
use crate::driver::files::{self, DriverFile};
use crate::driver::request::DriverRequest;
use crate::process::{self, Input};
use crate::running::Ended;
use crate::stopping::Stopping;
use crate::{Error, Observer, Runner, RunnerError, Store, answers};

const AGENT: &str = include_str!("../../python/agent.py");
/// Starts Python, which says that it is ready and then runs the program on the next line. That
/// line is sent only after the answer, because the shell might read it first.
const BOOTSTRAP: &str = "exec python3 -u -c 'import json,sys;print(\"@cyclelens \"+json.dumps(\"ready\"));exec(json.loads(sys.stdin.readline()))'\n";

/// The agent is told this often that the link is there.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// `gcloud` says this before it connects again, to a new shell that knows nothing of the job.
const RECONNECTING: &str = "Retrying: SSH command error";

/// The twin of the dataclass in `agent.py`.
#[derive(Serialize)]
struct Job<'a> {
    request: &'a DriverRequest,
    python: &'a str,
    patience: u64,
    libtpu_flags: String,
    driver: Vec<DriverFile>,
    /// The workspace's files in base 64, by path.
    files: BTreeMap<&'a str, String>,
}

/// Sends `files`, runs the driver, and writes the capture's files in `output`. The other sources
/// that the driver names come back, and are added to `files`. What a captured program wrote
/// goes to the store of the workspace `root`.
pub(crate) fn run(
    runner: &Runner,
    request: &DriverRequest,
    files: &mut Files,
    root: &Path,
    output: &Path,
    observer: &Stopping,
    hear: &mut dyn FnMut(Event),
) -> Result<Ended, Error> {
    let failed = |why| Error::Runner { runner: runner.label(), why };
    if runner.has_several_workers() {
        return Err(failed(RunnerError::SeveralWorkers));
    }
    let mut bootstrap = Some(BOOTSTRAP);
    let mut payload = Some(json_line(&AGENT) + &json_line(&Job::new(runner, request, files)));
    let store = Store::of(root);
    let mut inbox = Inbox::new(output, &store);
    let (mut heard, mut beaten, mut said) = (Instant::now(), Instant::now(), None);
    let ended = process::run(runner.shell(), Input::Piped, observer, |line, input| {
        // If a send fails, the runner has ended, which is reported below.
        let send = |text: &str| drop(input.send(text.into()));
        bootstrap.take().into_iter().for_each(send);
        let has_started = payload.is_none();
        if observer.must_ask() {
            if !has_started {
                return Err(Error::Cancelled);
            }
            send("#stop\n");
            // A second Ctrl-C ends this process at once, so it cannot wait to say this.
            if let Some(folder) = inbox.written.folder_there() {
                observer.output(&format!(
                    "if you give up, the run's files stay on the runner, in {folder}"
                ));
            }
        }
        if has_started && beaten.elapsed() > HEARTBEAT {
            beaten = Instant::now();
            send("#alive\n");
        }
        let Some(line) = line else {
            let seconds = runner.patience.as_secs();
            return match (heard.elapsed() > runner.patience, has_started) {
                (false, _) => Ok(false),
                (true, false) => Err(failed(RunnerError::NoAnswer { seconds })),
                (true, true) => Err(failed(RunnerError::LinkLost {
                    sign: format!("nothing came for {seconds} s"),
                })),
            };
        };
        match Message::parse(line) {
            Some(Message::Ready) => payload.take().iter().for_each(|text| send(text)),
            Some(message) if inbox.has_missed_any(&message) => {
                return Err(failed(RunnerError::LinkLost {
                    sign: "a message was lost".to_owned(),
                }));
            }
            Some(message) => {
                let mut questions = Vec::new();
                let is_last = matches!(message, Message::Ended { .. });
                inbox.receive(message, observer, &mut |event| {
                    if matches!(event, Event::ReadsInput) {
                        relay_input(input.clone(), observer.shares_input());
                    }
                    if let Event::ErrorWanted { question, .. } = event {
                        questions.push(question);
                    }
                    hear(event);
                })?;
                for question in questions {
                    let answer = BASE64_STANDARD.encode(answers::take(output, question)?);
                    send(&format!("#answer {question} {answer}\n"));
                }
                if is_last {
                    send(if inbox.is_whole() { "#received\n" } else { "#damaged\n" });
                }
            }
            None if line.contains(RECONNECTING) => {
                let line = said.take().unwrap_or(line.to_owned());
                return Err(failed(if has_started {
                    RunnerError::LinkLost { sign: line }
                } else {
                    RunnerError::Said { line }
                }));
            }
            None => {
                said = Some(line.to_owned());
                return Ok(false);
            }
        }
        heard = Instant::now();
        Ok(true)
    });
    if let Some(whereabouts) = inbox.written.whereabouts() {
        observer.note(&whereabouts);
    }
    let runner_ended = match ended {
        // The link may drop after the last message, and then nothing is missing.
        Err(Error::Runner { .. }) if inbox.is_whole() => Ended::default(),
        Err(Error::Io { source, action: "start", .. }) => {
            return Err(failed(RunnerError::Io(source)));
        }
        ended => ended?,
    };
    inbox.finish(files).ok_or_else(|| {
        let line = runner_ended.last_words().map(str::to_owned);
        // ssh keeps this status for its own failures.
        let is_lost = payload.is_none() && matches!(runner_ended.code, Some(255) | None);
        failed(match line {
            _ if is_lost => RunnerError::LinkLost { sign: line.unwrap_or(runner_ended.status) },
            Some(line) => RunnerError::Said { line },
            None => RunnerError::EndedEarly { status: runner_ended.status },
        })
    })
}

/// Sends our standard input as it comes, if it is the program's. An empty piece is its end.
fn relay_input(agent: Sender<Vec<u8>>, is_shared: bool) {
    std::thread::spawn(move || {
        let mut piece = [0; 1 << 14];
        loop {
            let length = if is_shared { std::io::stdin().read(&mut piece).unwrap_or(0) } else { 0 };
            let order = format!("#input {}\n", BASE64_STANDARD.encode(&piece[..length]));
            if agent.send(order.into()).is_err() || length == 0 {
                return;
            }
        }
    });
}

impl<'a> Job<'a> {
    fn new(runner: &'a Runner, request: &'a DriverRequest, files: &'a Files) -> Job<'a> {
        let own = files.iter().filter(|(name, _)| is_inside(name));
        let files = own.map(|(name, bytes)| (name.as_str(), BASE64_STANDARD.encode(bytes)));
        Job {
            request,
            python: &runner.python,
            patience: runner.patience.as_secs().max(2 * HEARTBEAT.as_secs()),
            libtpu_flags: std::env::var("LIBTPU_INIT_ARGS").unwrap_or_default(),
            driver: files::all().collect(),
            files: files.collect(),
        }
    }
}

fn json_line(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("every map in a job has strings as its keys") + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::driver::tests::{driver_request, fits};
    use crate::{Program, Recording, Task};

    #[test]
    fn a_job_has_the_fields_and_types_of_the_agents_dataclass() {
        let runner = Runner::default();
        let program = Program::Script("run.py".to_owned());
        let request = driver_request(program, Task::Record(Recording::default()));
        let files = Files::from([("run.py".to_owned(), b"pass".to_vec())]);
        assert!(fits(AGENT, "Job", &serde_json::json!(Job::new(&runner, &request, &files))));
    }
}
