//! A client of JAX's profiler service, which is plain gRPC with no authentication.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use tokio::runtime::Runtime;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

use crate::error::io;
use crate::{Command, Draft, Error, Manifest, Observer, Program, Recording, Store};

const CONNECT: Duration = Duration::from_secs(10);
/// How long a server may take to gather and send a trace, after recording it.
const GATHER: Duration = Duration::from_secs(600);
/// How long it may take to hear that it should stop.
const STOP: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(50);

pub struct Connection {
    runtime: Runtime,
    channel: Channel,
    address: String,
    recording: Recording,
    session: String,
    is_continuous: bool,
}

#[derive(Clone, Message)]
struct ProfileRequest {
    #[prost(message, tag = "4")]
    options: Option<Options>,
    #[prost(string, tag = "6")]
    session: String,
    /// Sends the trace back, and writes nothing on the server.
    #[prost(bool, tag = "9")]
    emit_xspace: bool,
}

#[derive(Clone, Message)]
struct Options {
    #[prost(uint32, tag = "2")]
    host_tracer_level: u32,
    #[prost(uint32, tag = "3")]
    device_tracer_level: u32,
    #[prost(uint32, tag = "5")]
    version: u32,
    #[prost(bool, tag = "7")]
    enable_hlo_proto: bool,
    /// The request's own duration is ignored.
    #[prost(uint64, tag = "9")]
    duration_ms: u64,
    #[prost(map = "string, message", tag = "12")]
    advanced: HashMap<String, Setting>,
}

#[derive(Clone, PartialEq, Message)]
struct Setting {
    #[prost(string, optional, tag = "1")]
    text: Option<String>,
    #[prost(bool, optional, tag = "2")]
    switch: Option<bool>,
}

#[derive(Clone, Message)]
struct Session {
    #[prost(string, tag = "1")]
    id: String,
}

#[derive(Clone, Message)]
struct Response {
    #[prost(bytes = "bytes", tag = "8")]
    xspace: Bytes,
}

impl Connection {
    pub fn open(address: &str, recording: &Recording) -> Result<Connection, Error> {
        recording.configuration()?;
        let failed = |why: String| Error::Connect { address: address.to_owned(), why };
        if recording.regions || recording.lanes {
            return Err(Error::TooLate(recording.libtpu_flags().join(" ")));
        }
        let host = address.trim_start_matches("grpc://");
        let is_plain = host.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
            && !host.contains(['/', '@']);
        let endpoint = Endpoint::from_shared(format!("http://{host}")).ok().filter(|_| is_plain);
        let endpoint =
            endpoint.ok_or_else(|| failed("it is not of the form HOST:PORT".to_owned()))?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(|error| failed(error.to_string()))?;
        let channel = runtime
            .block_on(endpoint.connect_timeout(CONNECT).connect())
            .map_err(|error| failed(root_cause(&error)))?;
        let session = format!("cyclelens-{}", jiff::Timestamp::now().as_microsecond());
        Ok(Connection {
            runtime,
            channel,
            address: address.to_owned(),
            recording: recording.clone(),
            session,
            is_continuous: false,
        })
    }

    /// Records for `duration`: anew, or as the next snapshot once [`Connection::start`] was called.
    pub fn capture(
        &self,
        store: &Store,
        duration: Duration,
        observer: &dyn Observer,
    ) -> Result<Draft, Error> {
        observer.progress(&format!("recording {} for {duration:?}", self.address));
        let recorded = async {
            if !self.is_continuous {
                return self.call("Profile", self.request(duration)?, duration + GATHER).await;
            }
            tokio::time::sleep(duration).await;
            self.call("GetSnapshot", Session { id: self.session.clone() }, GATHER).await
        };
        let cancelled = async {
            while !observer.is_cancelled() {
                tokio::time::sleep(POLL).await;
            }
            // The server would otherwise stay busy until the time is up.
            if !self.is_continuous {
                let _ = self.call("Terminate", Session { id: self.session.clone() }, STOP).await;
            }
        };
        let response = self.runtime.block_on(async {
            tokio::select! {
                response = recorded => response,
                () = cancelled => Err(Error::Cancelled),
            }
        });
        if observer.is_cancelled() {
            return Err(Error::Cancelled);
        }
        let xspace =
            Some(response?.xspace).filter(|bytes| !bytes.is_empty()).ok_or(Error::EmptyCapture)?;
        let command = Command::of(Program::Server(self.address.clone()));
        let draft = store.draft(Manifest {
            recording: Some(self.recording.clone()),
            ..Manifest::new(command)
        })?;
        let folder = draft.capture.profile_folder();
        std::fs::create_dir(&folder)
            .and_then(|()| std::fs::write(folder.join("trace.xplane.pb"), xspace))
            .map_err(io("write in", &folder))?;
        Ok(draft)
    }

    /// Starts continuous profiling, which stops when this is dropped.
    pub fn start(&mut self) -> Result<(), Error> {
        self.runtime.block_on(self.call(
            "StartContinuousProfiling",
            self.request(Duration::ZERO)?,
            GATHER,
        ))?;
        self.is_continuous = true;
        Ok(())
    }

    fn request(&self, duration: Duration) -> Result<ProfileRequest, Error> {
        let setting = |value: serde_json::Value| Setting {
            text: value.as_str().map(str::to_owned),
            switch: value.as_bool(),
        };
        let options = Options {
            host_tracer_level: 2,
            device_tracer_level: 1,
            version: 1,
            enable_hlo_proto: true,
            duration_ms: duration.as_millis() as u64,
            advanced: self
                .recording
                .configuration()?
                .into_iter()
                .map(|(key, value)| (key, setting(value)))
                .collect(),
        };
        Ok(ProfileRequest {
            options: Some(options),
            session: self.session.clone(),
            emit_xspace: true,
        })
    }

    async fn call(
        &self,
        method: &str,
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
        let why = status.message().to_owned();
        Err(match status.code() {
            _ if why.contains("Another profiling session") => Error::Busy(address),
            _ if why.contains("No trace event") => Error::EmptyCapture,
            Code::Unimplemented => Error::Connect {
                address,
                why: format!("it has no profiler service with `{method}`"),
            },
            _ => Error::Dropped { address, why },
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

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
