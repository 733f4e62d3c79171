//! Tells what a file is by its content, through any compression.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use cyclelens_capture::Scratch;
use cyclelens_gpu::Format;
use cyclelens_tpu::Trace;

use crate::{FileProblem, LoadError, foreign};

const HEAD: u64 = 1 << 16;
/// A compressed file may unpack to this many times its size, or to `SMALL`, up to `LARGEST`.
const MOST_EXPANSION: u64 = 500;
const SMALL: u64 = 64 << 20;
const LARGEST: u64 = 16 << 30;
/// For the formats that are read whole. The others are streamed.
const LARGEST_WHOLE: u64 = 512 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    XSpace,
    TraceJson,
    Gpu(Format),
    CycleCounts,
    Json,
    /// It is known, and not read. The text says what it is, and what to do.
    Foreign(&'static str),
    Other,
}

/// A file that is ready to be read.
pub(crate) struct Input {
    pub(crate) kind: Kind,
    pub(crate) original: PathBuf,
    unpacked: Option<(Scratch, PathBuf)>,
    stamp: Stamp,
}

/// A file's length and its time of change, which tell whether it is still the same.
type Stamp = Option<(u64, Option<std::time::SystemTime>)>;

impl Input {
    pub(crate) fn open(path: &Path) -> Result<Input, LoadError> {
        let unreadable = |source| LoadError::Io { path: path.to_owned(), source };
        // A pipe or a device may never end.
        if !path.metadata().map_err(unreadable)?.is_file() {
            return Err(LoadError::Unrecognized(path.to_owned()));
        }
        let mut input = Input {
            kind: Kind::Other,
            original: path.to_owned(),
            unpacked: None,
            stamp: stamp(path),
        };
        if let Some(packed) =
            head(path).and_then(|head| unpacker(path, &head)).map_err(unreadable)?
        {
            input.unpack(packed)?;
        }
        input.kind = kind(&head(input.path()).map_err(unreadable)?, path);
        let is_read_whole = matches!(
            input.kind,
            Kind::Gpu(Format::NcuCsv | Format::AmdCode | Format::AmdCsv)
                | Kind::CycleCounts
                | Kind::Json
        );
        if is_read_whole && stamp(input.path()).is_some_and(|(size, _)| size > LARGEST_WHOLE) {
            return Err(input.error(FileProblem::TooLarge));
        }
        Ok(input)
    }

    pub(crate) fn path(&self) -> &Path {
        self.unpacked.as_ref().map_or(&self.original, |(_, path)| path)
    }

    pub(crate) fn error(&self, problem: impl Into<FileProblem>) -> LoadError {
        LoadError::Bad { path: self.original.clone(), problem: problem.into() }
    }

    /// Passes on the result of reading the file, unless the file has changed meanwhile.
    pub(crate) fn check<T>(&self, read: Result<T, impl Into<FileProblem>>) -> Result<T, LoadError> {
        if stamp(&self.original) != self.stamp {
            return Err(self.error(FileProblem::Changed));
        }
        read.map_err(|error| self.error(error))
    }

    pub(crate) fn json(&self) -> Result<serde_json::Value, LoadError> {
        let bytes = self.check(std::fs::read(self.path()))?;
        serde_json::from_str(&cyclelens_text::decode(&bytes))
            .map_err(|error| self.error(FileProblem::NotJson(error)))
    }

    fn unpack(&mut self, packed: impl Read) -> Result<(), LoadError> {
        let limit = self
            .stamp
            .map_or(0, |(size, _)| size)
            .saturating_mul(MOST_EXPANSION)
            .clamp(SMALL, LARGEST);
        let scratch = Scratch::temporary()?;
        let path = scratch.path().join("unpacked");
        let mut file =
            File::create(&path).map_err(|error| self.error(FileProblem::NoRoomToUnpack(error)))?;
        let problem = match io::copy(&mut packed.take(limit + 1), &mut file) {
            Ok(size) if size <= limit => {
                self.unpacked = Some((scratch, path));
                return Ok(());
            }
            Ok(_) => FileProblem::UnpacksTooFar { mebibytes: limit >> 20 },
            Err(error) if error.kind() == io::ErrorKind::StorageFull => {
                FileProblem::NoRoomToUnpack(error)
            }
            Err(error) => FileProblem::BadCompression(error),
        };
        Err(self.error(problem))
    }
}

/// Tells what a file is from its start, without unpacking the rest.
pub(crate) fn kind_at(path: &Path) -> Option<Kind> {
    let mut start = head(path).ok()?;
    if let Some(unpacked) = unpacker(path, &start).ok()? {
        start.clear();
        // A file that is still being written has its start all the same.
        let _ = unpacked.take(HEAD).read_to_end(&mut start);
    }
    Some(kind(&start, path))
}

/// Opens a file for unpacking, if its `head` says that it is compressed.
fn unpacker(path: &Path, head: &[u8]) -> io::Result<Option<Box<dyn Read>>> {
    Ok(match head {
        [0x1f, 0x8b, ..] => Some(Box::new(flate2::read::MultiGzDecoder::new(File::open(path)?))),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Box::new(zstd::Decoder::new(File::open(path)?)?)),
        _ => None,
    })
}

fn stamp(path: &Path) -> Stamp {
    path.metadata().ok().map(|data| (data.len(), data.modified().ok()))
}

fn head(path: &Path) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    File::open(path)?.take(HEAD).read_to_end(&mut head).map(|_| head)
}

fn kind(head: &[u8], path: &Path) -> Kind {
    let text = cyclelens_text::decode(head);
    let start = text.trim_start();
    let has_key = |key: &str| start.starts_with('{') && text.contains(&format!("\"{key}\""));
    let format = Format::of(head);
    if let (None, Some(what)) = (format, foreign::by_content(head, &text)) {
        return Kind::Foreign(what);
    }
    match format {
        _ if Trace::is_xspace(head) => Kind::XSpace,
        Some(format) => Kind::Gpu(format),
        None if has_key("traceEvents") || (start.starts_with('[') && text.contains("\"ph\"")) => {
            Kind::TraceJson
        }
        None if has_key("cycle_counts") && !has_key("schema") => Kind::CycleCounts,
        None if start.starts_with('{') => Kind::Json,
        // An empty or damaged one deserves its own message.
        None if path.to_string_lossy().contains(".xplane.pb") => Kind::XSpace,
        None => foreign::by_name(path).map_or(Kind::Other, Kind::Foreign),
    }
}
