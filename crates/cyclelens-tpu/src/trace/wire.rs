//! Walks protobuf messages that are too large to decode whole, on disk or in a buffer.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::path::Path;

/// One event, name or embedded program. Protobuf itself stops at 2 GiB for a whole trace.
pub(super) const LARGEST_PIECE: u64 = 1 << 30;
const BUFFER: usize = 1 << 16;

pub(super) enum Value<T> {
    Number(u64),
    Message(T),
}

/// The fields of a message in a buffer. Fixed-width numbers come as their bits.
pub(super) struct Fields<'a>(pub(super) &'a [u8]);

pub(super) struct Reader {
    file: BufReader<File>,
    position: u64,
    piece: Vec<u8>,
}

pub(super) fn damaged(reason: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason)
}

/// Its number and its value.
type Field<'a> = (u64, Value<&'a [u8]>);

impl<'a> Fields<'a> {
    #[inline(always)]
    pub(super) fn next(&mut self) -> io::Result<Option<Field<'a>>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let field = self.field().ok_or_else(|| damaged("a field is cut short"))?;
        Ok(Some(field))
    }

    #[inline(always)]
    pub(super) fn field(&mut self) -> Option<Field<'a>> {
        let key = self.number()?;
        let value = match key & 7 {
            0 => Value::Number(self.number()?),
            1 => Value::Number(u64::from_le_bytes(self.take(8)?.try_into().ok()?)),
            2 => {
                let length = self.number()?;
                Value::Message(self.take(length.try_into().ok()?)?)
            }
            5 => Value::Number(u32::from_le_bytes(self.take(4)?.try_into().ok()?).into()),
            _ => return None,
        };
        Some((key >> 3, value))
    }

    #[inline(always)]
    fn number(&mut self) -> Option<u64> {
        if let [byte @ ..0x80, rest @ ..] = self.0 {
            self.0 = rest;
            return Some((*byte).into());
        }
        let mut number = 0;
        for (index, &byte) in self.0.iter().take(10).enumerate() {
            number |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                self.0 = &self.0[index + 1..];
                return Some(number);
            }
        }
        None
    }

    #[inline]
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        let taken;
        (taken, self.0) = self.0.split_at_checked(length)?;
        Some(taken)
    }
}

impl Reader {
    pub(super) fn open(path: &Path) -> io::Result<Reader> {
        let file = BufReader::with_capacity(BUFFER, File::open(path)?);
        Ok(Reader { file, position: 0, piece: Vec::new() })
    }

    pub(super) fn length(&self) -> io::Result<u64> {
        Ok(self.file.get_ref().metadata()?.len())
    }

    /// Takes the first field off `rest`. A message is skipped, and given as its place in the file.
    pub(super) fn next(
        &mut self,
        rest: &mut Range<u64>,
    ) -> io::Result<Option<(u64, Value<Range<u64>>)>> {
        if rest.is_empty() {
            return Ok(None);
        }
        self.go_to(rest.start)?;
        let key = self.number()?;
        let (number, length) = match key & 7 {
            _ if key >> 3 == 0 => return Err(damaged("a field has no number")),
            0 => (Some(self.number()?), 0),
            1 => (Some(0), 8),
            2 => (None, self.number()?),
            5 => (Some(0), 4),
            _ => return Err(damaged("a field is of no known type")),
        };
        let place = self.position..self.position.saturating_add(length);
        if place.end > rest.end {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        rest.start = place.end;
        Ok(Some((key >> 3, number.map_or(Value::Message(place), Value::Number))))
    }

    /// Takes fields off `rest`, up to and with the first message that has this number.
    #[inline(always)]
    pub(super) fn next_message(
        &mut self,
        wanted: u64,
        rest: &mut Range<u64>,
    ) -> io::Result<Option<&[u8]>> {
        // Nearly every event lies whole in the buffer, a little way in.
        let ahead = rest.start.checked_sub(self.position).map(|ahead| ahead as usize);
        let mut fields =
            Fields(ahead.and_then(|at| self.file.buffer().get(at..)).unwrap_or_default());
        if let Some((number, Value::Message(bytes))) = fields.field() {
            let end = self.file.buffer().len() - fields.0.len();
            if number == wanted && self.position + end as u64 <= rest.end {
                rest.start = self.position + end as u64;
                return Ok(Some(&self.file.buffer()[end - bytes.len()..end]));
            }
        }
        while let Some(field) = self.next(rest)? {
            match field {
                (number, Value::Message(place)) if number == wanted => {
                    return self.read(&place).map(Some);
                }
                _ => {}
            }
        }
        Ok(None)
    }

    pub(super) fn read(&mut self, place: &Range<u64>) -> io::Result<&[u8]> {
        let length = place.end - place.start;
        if length > LARGEST_PIECE {
            return Err(damaged("one of its parts is larger than 1 GiB"));
        }
        self.go_to(place.start)?;
        if self.file.buffer().len() >= length as usize {
            return Ok(&self.file.buffer()[..length as usize]);
        }
        self.piece.resize(length as usize, 0);
        self.file.read_exact(&mut self.piece)?;
        self.position = place.end;
        Ok(&self.piece)
    }

    pub(super) fn text(&mut self, place: &Range<u64>) -> io::Result<String> {
        Ok(String::from_utf8_lossy(self.read(place)?).into_owned())
    }

    pub(super) fn decode<M: prost::Message + Default>(
        &mut self,
        place: &Range<u64>,
    ) -> io::Result<M> {
        M::decode(self.read(place)?).map_err(|error| damaged(&error.to_string()))
    }

    #[inline]
    fn go_to(&mut self, position: u64) -> io::Result<()> {
        self.file.seek_relative(position.wrapping_sub(self.position).cast_signed())?;
        self.position = position;
        Ok(())
    }

    #[inline]
    fn number(&mut self) -> io::Result<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.file.fill_buf()?.first().ok_or(io::ErrorKind::UnexpectedEof)?;
            self.file.consume(1);
            self.position += 1;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(damaged("a number is too long"))
    }
}
