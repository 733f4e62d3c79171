//! One plane of an XSpace. Its names are read at once, and its events are streamed.
//!
//! Ids are local to a plane, so stats are always looked up by name.

use std::io;
use std::ops::Range;
use std::path::Path;

use cyclelens_model::timeline::Interval;
use rustc_hash::FxHashMap;

use super::wire::{Fields, Reader, Value};
use crate::proto::xspace::{self, stat};

/// Kinds of this plane hold whole programs, which are read only if they ran.
pub(super) const METADATA: &str = "/host:metadata";
/// This plane says when and how the trace was recorded.
pub(super) const TASK: &str = "Task Environment";

/// Times count up to this, which is 13 days.
const LATEST: i64 = 1 << 60;

#[derive(Default)]
pub(super) struct Plane {
    pub(super) name: String,
    pub(super) lines: Vec<Line>,
    pub(super) kinds: FxHashMap<i64, Kind>,
    pub(super) stats: Vec<xspace::Stat>,
    names: FxHashMap<i64, String>,
}

#[derive(Clone)]
pub(super) struct Line {
    pub(super) name: String,
    start_ps: i64,
    place: Range<u64>,
}

pub(super) struct Cursor {
    reader: Reader,
    rest: Range<u64>,
    start_ps: i64,
}

/// What events of one name share.
#[derive(Default)]
pub(super) struct Kind {
    pub(super) name: String,
    pub(super) display_name: String,
    pub(super) stats: Vec<xspace::Stat>,
    pub(super) place: Range<u64>,
}

/// Times are in picoseconds.
pub(super) struct Event<'a> {
    pub(super) kind: i64,
    pub(super) start: i64,
    pub(super) duration: i64,
    bytes: &'a [u8],
}

#[derive(Clone, Copy)]
pub(super) enum Stat<'a> {
    Real(f64),
    Integer(i64),
    Bytes(&'a [u8]),
    Reference(i64),
}

/// Splits `jit_step(12)` into the program's name and its id.
pub(super) fn program_of(name: &str) -> Option<(&str, u64)> {
    let (name, id) = name.strip_suffix(')')?.rsplit_once('(')?;
    Some((name, id.parse().or_else(|_| id.parse().map(i64::cast_unsigned)).ok()?))
}

impl Plane {
    /// A plane's name comes before its lines, so that costs little.
    pub(super) fn name_at(reader: &mut Reader, mut rest: Range<u64>) -> io::Result<String> {
        while let Some(field) = reader.next(&mut rest)? {
            if let (2, Value::Message(name)) = field {
                return reader.text(&name);
            }
        }
        Ok(String::new())
    }

    pub(super) fn read(reader: &mut Reader, mut rest: Range<u64>) -> io::Result<Plane> {
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        let mut plane = Plane::default();
        while let Some(field) = reader.next(&mut rest)? {
            let (number, Value::Message(place)) = field else { continue };
            match number {
                2 => plane.name = reader.text(&place)?,
                3 => plane.lines.push(Line::read(reader, place)?),
                4 => {
                    let entry: xspace::KindEntry = reader.decode(&place)?;
                    let kind = entry.kind.unwrap_or_default();
                    let stats = if plane.name == METADATA { Vec::new() } else { kind.stats };
                    let (name, display_name) = (text(kind.name), text(kind.display_name));
                    plane.kinds.insert(entry.id, Kind { name, display_name, stats, place });
                }
                5 => {
                    let entry: xspace::NameEntry = reader.decode(&place)?;
                    plane.names.insert(entry.id, text(entry.name.unwrap_or_default().text));
                }
                6 => plane.stats.push(reader.decode(&place)?),
                _ => {}
            }
        }
        Ok(plane)
    }

    pub(super) fn id_of(&self, name: &str) -> Option<i64> {
        self.names.iter().find(|(_, known)| *known == name).map(|(&id, _)| id)
    }

    pub(super) fn kind_name(&self, kind: i64) -> &str {
        self.kinds.get(&kind).map_or("", |kind| &kind.name)
    }

    /// A TPU op's kind is named with its whole HLO.
    pub(super) fn op_name(&self, kind: i64) -> &str {
        let Some(kind) = self.kinds.get(&kind) else { return "unnamed" };
        let written = kind.name.split(" = ").next().unwrap_or_default().trim_start_matches('%');
        if kind.display_name.is_empty() { written } else { &kind.display_name }
    }

    pub(super) fn find<'a>(&self, stats: &'a [xspace::Stat], name: &str) -> Option<Stat<'a>> {
        let is_named =
            |stat: &&xspace::Stat| self.names.get(&stat.name_id).is_some_and(|known| known == name);
        Some(match stats.iter().find(is_named)?.value.as_ref()? {
            stat::Value::Real(value) => Stat::Real(*value),
            stat::Value::Unsigned(value) => Stat::Integer(value.cast_signed()),
            stat::Value::Signed(value) => Stat::Integer(*value),
            stat::Value::Text(bytes) | stat::Value::Blob(bytes) => Stat::Bytes(bytes),
            stat::Value::Reference(id) => Stat::Reference(id.cast_signed()),
        })
    }

    /// Looks on the event, and then on its kind. It is too slow to call for every event.
    pub(super) fn stat_of<'a>(&'a self, event: &Event<'a>, name: &str) -> Option<Stat<'a>> {
        let is_named = |id: &i64| self.names.get(id).is_some_and(|known| known == name);
        let own = event.stats().find(|(id, _)| is_named(id)).map(|(_, stat)| stat);
        own.or_else(|| self.find(&self.kinds.get(&event.kind)?.stats, name))
    }

    pub(super) fn text(&self, stat: Option<Stat>) -> Option<String> {
        match stat? {
            Stat::Bytes(bytes) => Some(String::from_utf8_lossy(bytes).into_owned()),
            Stat::Reference(id) => self.names.get(&id).cloned(),
            Stat::Real(_) | Stat::Integer(_) => None,
        }
    }

    pub(super) fn text_of(&self, stats: &[xspace::Stat], name: &str) -> Option<String> {
        self.text(self.find(stats, name)).filter(|text| !text.is_empty())
    }
}

impl Line {
    /// Stops at the first event: writers put a line's name and start before its events.
    fn read(reader: &mut Reader, place: Range<u64>) -> io::Result<Line> {
        let mut rest = place.clone();
        let mut line = Line { name: String::new(), start_ps: 0, place };
        while let Some(field) = reader.next(&mut rest)? {
            match field {
                (2, Value::Message(name)) => line.name = reader.text(&name)?,
                (3, Value::Number(start)) => line.start_ps = start.cast_signed().wrapping_mul(1000),
                (4, _) if !line.name.is_empty() => break,
                _ => {}
            }
        }
        Ok(line)
    }

    /// Each cursor has a buffer of its own, so that lines can be walked side by side.
    pub(super) fn cursor(&self, path: &Path) -> io::Result<Cursor> {
        Ok(Cursor {
            reader: Reader::open(path)?,
            rest: self.place.clone(),
            start_ps: self.start_ps,
        })
    }
}

impl Cursor {
    /// Closes the file, and leaves in `line` the events that have not been read.
    pub(super) fn leave_rest(self, line: &mut Line) {
        line.place = self.rest;
    }

    #[inline(always)]
    pub(super) fn next(&mut self) -> io::Result<Option<Event<'_>>> {
        let Some(bytes) = self.reader.next_message(4, &mut self.rest)? else { return Ok(None) };
        let mut event = Event { kind: 0, start: self.start_ps, duration: 0, bytes };
        let mut fields = Fields(bytes);
        while let Some(field) = fields.next()? {
            match field {
                (1, Value::Number(kind)) => event.kind = kind.cast_signed(),
                (2, Value::Number(offset)) => {
                    event.start = self.start_ps.wrapping_add(offset.cast_signed())
                }
                (3, Value::Number(duration)) => event.duration = duration.cast_signed(),
                _ => {}
            }
        }
        // No sum or difference of a few times can then overflow.
        event.start = event.start.rem_euclid(LATEST);
        event.duration = event.duration.clamp(0, LATEST);
        Ok(Some(event))
    }
}

impl<'a> Event<'a> {
    /// Each stat, with the id of its name.
    pub(super) fn stats(&self) -> impl Iterator<Item = (i64, Stat<'a>)> {
        let mut fields = Fields(self.bytes);
        std::iter::from_fn(move || fields.field()).filter_map(|field| match field {
            (4, Value::Message(bytes)) => Stat::decode(bytes, None),
            _ => None,
        })
    }

    pub(super) fn during(&self) -> Interval {
        Interval { start: self.start, end: self.end() }
    }

    pub(super) fn end(&self) -> i64 {
        self.start + self.duration
    }

    #[inline]
    pub(super) fn stat(&self, name: Option<i64>) -> Option<Stat<'a>> {
        let (name, mut fields) = (name?, Fields(self.bytes));
        loop {
            if let (4, Value::Message(bytes)) = fields.field()?
                && let Some((_, stat)) =
                    Stat::decode(bytes, Some(name)).filter(|(id, _)| *id == name)
            {
                return Some(stat);
            }
        }
    }
}

impl<'a> Stat<'a> {
    /// With the id of its name. It gives up as soon as that is not the `wanted` one.
    #[inline(always)]
    fn decode(bytes: &'a [u8], wanted: Option<i64>) -> Option<(i64, Stat<'a>)> {
        let (mut fields, mut name, mut value) = (Fields(bytes), 0, None);
        while !fields.0.is_empty() {
            match fields.field()? {
                (1, Value::Number(id))
                    if wanted.is_some_and(|wanted| wanted != id.cast_signed()) =>
                {
                    return None;
                }
                (1, Value::Number(id)) => name = id.cast_signed(),
                (2, Value::Number(bits)) => value = Some(Stat::Real(f64::from_bits(bits))),
                (7, Value::Number(id)) => value = Some(Stat::Reference(id.cast_signed())),
                (_, Value::Number(number)) => value = Some(Stat::Integer(number.cast_signed())),
                (_, Value::Message(bytes)) => value = Some(Stat::Bytes(bytes)),
            }
        }
        Some((name, value?))
    }

    pub(super) fn integer(self) -> Option<i64> {
        match self {
            Stat::Integer(value) => Some(value),
            _ => None,
        }
    }

    pub(super) fn real(self) -> Option<f64> {
        match self {
            Stat::Real(value) => Some(value).filter(|value| value.is_finite()),
            _ => self.integer().map(|value| value as f64),
        }
    }
}
