//! A client of JAX's profiler service, which is plain gRPC with no authentication.

use std::pin::pin;
use std::time::Duration;

use prost::Message;
use tokio::runtime::Runtime;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

use crate::counters::{self, Configuration, Setting};
use crate::error::io;
use crate::profiler_messages::{CIRCULAR_BUFFER, ProfileRequest, Response, Session};
use crate::server_chip::ServerChip;
use crate::{Command, ConnectError, Draft, Error, Manifest, Observer, Program, Recording, Store};

const CONNECT: Duration = Duration::from_secs(10);
/// How long a server may take to gather and send a trace, after recording it.
const GATHER: Duration = Duration::from_secs(600);
/// How long a server may take to answer a request to stop.
const STOP: Duration = Duration::from_secs(5);
/// A trace this long tells what the server runs on.
const GLANCE: Duration = Duration::from_millis(100);
const POLL: Duration = Duration::from_millis(50);

pub struct Connection {
    runtime: Runtime,
    channel: Channel,
    address: String,
    recording: Recording,
    configuration: Configuration,
    warnings: Vec<String>,
    session: String,
    is_continuous: bool,
}

impl Connection {
    pub fn open(
        address: &str,
        recording: &Recording,
        observer: &dyn Observer,
    ) -> Result<Connection, Error> {
        let counters = counters::configuration(recording)?;
        if recording.traces_inside_kernels() {
            return Err(Error::TooLate { flags: recording.libtpu_flags() });
        }
        let failed = |why| Error::Connect { address: address.to_owned(), why };
        let no_route = |cause| failed(ConnectError::Transport { cause });
        let endpoint = endpoint(address).ok_or_else(|| failed(ConnectError::BadAddress))?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(|error| no_route(error.to_string()))?;
        let channel = runtime
            .block_on(endpoint.connect_timeout(CONNECT).connect())
            .map_err(|error| no_route(root_cause(&error)))?;
        let session = format!("cyclelens-{}", jiff::Timestamp::now().as_microsecond());
        let mut connection = Connection {
            runtime,
            channel,
            address: address.to_owned(),
            recording: recording.clone(),
            configuration: Configuration::new(),
            warnings: Vec::new(),
            session,
            is_continuous: false,
        };
        let (configuration, warning) = connection.chip(observer)?.configure(&counters);
        (connection.configuration, connection.warnings) = (configuration, Vec::from_iter(warning));
        Ok(connection)
    }

    fn chip(&mut self, observer: &dyn Observer) -> Result<ServerChip, Error> {
        let glance = |connection: &Connection| match connection.record(GLANCE, observer) {
            Err(Error::EmptyCapture) => Ok(ServerChip::Unknown),
            _ if observer.is_cancelled() => Err(Error::Cancelled),
            response => Ok(ServerChip::of(&response?.xspace)),
        };
        match glance(self)? {
            ServerChip::Unknown => {}
            chip => return Ok(chip),
        }
        // An idle GPU shows itself by refusing a TPU's options.
        self.configuration = counters::for_any_tpu();
        match glance(self) {
            Err(Error::ProfilerFailed { .. }) => Ok(ServerChip::Other),
            chip => chip,
        }
    }

    /// Records for `duration`. After [`Connection::start`], this takes the next snapshot.
    pub fn capture(
        &self,
        store: &Store,
        duration: Duration,
        observer: &dyn Observer,
    ) -> Result<Draft, Error> {
        let _span = tracing::info_span!("record", address = self.address).entered();
        observer.progress(&format!("recording {} for {duration:?}", self.address));
        let xspace = self.record(duration, observer)?.xspace;
        if xspace.is_empty() {
            return Err(if observer.is_cancelled() {
                Error::Cancelled
            } else {
                Error::EmptyCapture
            });
        }
        let command = Command::of(Program::Server(self.address.clone()));
        let recording = Some(self.recording.clone());
        let warnings = self.warnings.clone();
        // The window that was asked for is all that there is to record of a program that runs on.
        let manifest =
            Manifest { recording, warnings, is_complete: true, ..Manifest::new(command) };
        let draft = Draft::new(store, manifest)?;
        let folder = draft.capture.profile_folder();
        std::fs::create_dir(&folder)
            .and_then(|()| std::fs::write(folder.join("trace.xplane.pb"), xspace))
            .map_err(io("write in", &folder))?;
        Ok(draft)
    }

    /// Starts continuous profiling, which stops when this is dropped.
    pub fn start(&mut self) -> Result<(), Error> {
        if !self.configuration.is_empty() {
            self.configuration.insert(CIRCULAR_BUFFER.to_owned(), Setting::Switch(true));
        }
        let request = self.request(Duration::ZERO);
        self.runtime.block_on(self.call("StartContinuousProfiling", request, GATHER))?;
        self.is_continuous = true;
        Ok(())
    }

    /// Cancelling ends the recording early, and keeps it.
    fn record(&self, duration: Duration, observer: &dyn Observer) -> Result<Response, Error> {
        let session = || Session { id: self.session.clone() };
        let cancelled = async {
            while !observer.is_cancelled() {
                tokio::time::sleep(POLL).await;
            }
            observer.progress("keeping what is recorded; a second Ctrl-C gives it up");
        };
        let response = self.runtime.block_on(async {
            if self.is_continuous {
                let _ = tokio::time::timeout(duration, cancelled).await;
                return self.call("GetSnapshot", session(), GATHER).await;
            }
            let mut recorded =
                pin!(self.call("Profile", self.request(duration), duration + GATHER));
            tokio::select! {
                response = &mut recorded => response,
                () = cancelled => {
                    self.call("Terminate", session(), STOP).await?;
                    recorded.await
                }
            }
        });
        response.map_err(|error| if observer.is_cancelled() { Error::Cancelled } else { error })
    }

    fn request(&self, duration: Duration) -> ProfileRequest {
        ProfileRequest::new(&self.session, duration, &self.configuration)
    }

    async fn call(
        &self,
        method: &'static str,
        message: impl Message + 'static,
        patience: Duration,
    ) -> Result<Response, Error> {
        let call = async {
            let mut client = tonic::client::Grpc::new(self.channel.clone())
                .max_decoding_message_size(usize::MAX);
            client.ready().await.map_err(|error| Status::unavailable(root_cause(&error)))?;
            let path = format!("/tensorflow.ProfilerService/{method}")
                .parse()
                .map_err(|_| Status::internal(method))?;
            client
                .unary(tonic::Request::new(message), path, tonic_prost::ProstCodec::default())
                .await
        };
        let address = self.address.clone();
        let status = match tokio::time::timeout(patience, call).await {
            Ok(Ok(response)) => return Ok(response.into_inner()),
            Ok(Err(status)) => status,
            Err(_) => Status::unavailable("it stopped answering"),
        };
        let cause = status.message().to_owned();
        Err(match status.code() {
            _ if cause.contains("Another profiling session") => Error::Busy { address },
            _ if cause.contains("No trace event") => Error::EmptyCapture,
            Code::Unimplemented => {
                Error::Connect { address, why: ConnectError::NoService { method } }
            }
            Code::Internal | Code::InvalidArgument if !cause.contains("h2 protocol") => {
                Error::ProfilerFailed { detail: format!("The server said: {cause}") }
            }
            _ => Error::Dropped { address, cause },
        })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.is_continuous {
            let _ = self.runtime.block_on(self.call("StopContinuousProfiling", (), STOP));
        }
    }
}

/// Accepts `HOST:PORT`, with or without `grpc://` before it.
fn endpoint(address: &str) -> Option<Endpoint> {
    let host = address.trim_start_matches("grpc://");
    let has_port = host.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    if !has_port || host.contains(['/', '@']) {
        return None;
    }
    Endpoint::from_shared(format!("http://{host}")).ok()
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
