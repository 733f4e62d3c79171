//! Assembles XProf traces, for what no trace that we may keep has.

use serde_json::Value;

use super::workspace::Workspace;

/// The file that [`workspace_with`] writes.
pub(crate) const TRACE: &str = "t.xplane.pb";
/// A microsecond, in the picoseconds that traces count.
pub(crate) const US: u64 = 1_000_000;

/// One device or host of a trace. A trace is its planes' bytes, one after another.
pub(crate) struct Plane {
    fields: Vec<u8>,
    event_names: Vec<(String, Vec<u8>)>,
    stat_names: Vec<String>,
}

pub(crate) struct Event {
    name: String,
    start: u64,
    duration: u64,
    stats: Vec<(&'static str, Stat)>,
}

pub(crate) enum Stat {
    Number(u64),
    Text(String),
    Bytes(&'static [u8]),
    Program(Vec<u8>),
}

/// An instruction of a program. Its stack has the lines of `/proj/model.py` and their functions,
/// from the innermost.
pub(crate) struct Op<'a> {
    pub(crate) name: &'a str,
    pub(crate) opcode: &'a str,
    pub(crate) stack: &'a [(u64, &'a str)],
    /// The ops that it runs, if it is a loop or a call.
    pub(crate) body: &'a [Op<'a>],
}

impl Event {
    pub(crate) fn new(name: &str, start: u64, duration: u64) -> Event {
        Event { name: name.to_owned(), start, duration, stats: Vec::new() }
    }

    pub(crate) fn with(mut self, name: &'static str, stat: Stat) -> Event {
        self.stats.push((name, stat));
        self
    }
}

impl Plane {
    pub(crate) fn new(name: &str) -> Plane {
        Plane { fields: bytes(2, name), event_names: Vec::new(), stat_names: Vec::new() }
    }

    /// `kind` is the chip's name in a trace, such as `TPU v6 Lite`.
    pub(crate) fn device(name: &str, kind: &str) -> Plane {
        Plane::new(name)
            .with("device_type_string", Stat::Text(kind.to_owned()))
            .with("device_id", Stat::Number(0))
    }

    /// Makes the plane that embeds the program with the id 1.
    pub(crate) fn program(name: &str, ops: &[Op]) -> Plane {
        let mut module = Module::default();
        module.computation(ops);
        let frames = [bytes(1, "/proj/model.py"), module.frames].concat();
        let hlo = bytes(1, [module.computations, bytes(17, frames)].concat());
        Plane::new("/host:metadata").describe(
            &format!("{name}(1)"),
            "Hlo Proto",
            Stat::Program(hlo),
        )
    }

    pub(crate) fn with(mut self, name: &str, stat: Stat) -> Plane {
        let stat = self.stat(name, stat);
        self.fields.extend(bytes(6, stat));
        self
    }

    /// Gives all the events named `event` a stat. It comes before their line.
    pub(crate) fn describe(mut self, event: &str, name: &str, stat: Stat) -> Plane {
        let stat = bytes(5, self.stat(name, stat));
        match self.event_names.iter_mut().find(|(known, _)| known == event) {
            Some((_, stats)) => stats.extend(stat),
            None => self.event_names.push((event.to_owned(), stat)),
        }
        self
    }

    pub(crate) fn line(mut self, name: &str, events: impl IntoIterator<Item = Event>) -> Plane {
        let mut line = [number(1, self.fields.len() as u64), bytes(2, name)].concat();
        for Event { name, start, duration, stats } in events {
            let known = self.event_names.iter().position(|(known, _)| *known == name);
            let index = known.unwrap_or_else(|| {
                self.event_names.push((name, Vec::new()));
                self.event_names.len() - 1
            });
            let mut event = [number(1, id(index)), number(2, start), number(3, duration)].concat();
            for (name, stat) in stats {
                event.extend(bytes(4, self.stat(name, stat)));
            }
            line.extend(bytes(4, event));
        }
        self.fields.extend(bytes(3, line));
        self
    }

    pub(crate) fn finish(mut self) -> Vec<u8> {
        let entry = |index: usize, name: &str, stats: &[u8]| {
            let metadata = [&number(1, id(index)), &bytes(2, name), stats].concat();
            [number(1, id(index)), bytes(2, metadata)].concat()
        };
        for (index, (name, stats)) in self.event_names.iter().enumerate() {
            self.fields.extend(bytes(4, entry(index, name, stats)));
        }
        for (index, name) in self.stat_names.iter().enumerate() {
            self.fields.extend(bytes(5, entry(index, name, &[])));
        }
        bytes(1, self.fields)
    }

    fn stat(&mut self, name: &str, stat: Stat) -> Vec<u8> {
        let index = self.stat_names.iter().position(|known| known == name).unwrap_or_else(|| {
            self.stat_names.push(name.to_owned());
            self.stat_names.len() - 1
        });
        let value = match stat {
            Stat::Number(value) => number(3, value),
            Stat::Text(text) => bytes(5, text),
            Stat::Bytes(data) => bytes(6, data),
            Stat::Program(data) => bytes(6, data),
        };
        [number(1, id(index)), value].concat()
    }
}

/// The fields of an HLO module. Each frame has a position and a function of its own.
#[derive(Default)]
struct Module {
    computations: Vec<u8>,
    frames: Vec<u8>,
    frame_count: u64,
}

impl Module {
    /// Returns the new computation's id.
    fn computation(&mut self, ops: &[Op]) -> u64 {
        let mut fields = Vec::new();
        for op in ops {
            let outermost_first = op.stack.iter().rev();
            let frame = outermost_first.fold(0, |caller, &(line, it)| self.frame(line, it, caller));
            let mut own =
                [bytes(1, op.name), bytes(2, op.opcode), bytes(7, number(15, frame))].concat();
            if !op.body.is_empty() {
                own.extend(number(38, self.computation(op.body)));
            }
            fields.extend(bytes(2, own));
        }
        let id = self.computations.len() as u64 + 1;
        self.computations.extend(bytes(3, [fields, number(5, id)].concat()));
        id
    }

    fn frame(&mut self, line: u64, function: &str, caller: u64) -> u64 {
        self.frame_count += 1;
        let id = self.frame_count;
        self.frames.extend(bytes(2, function));
        self.frames.extend(bytes(3, [number(1, 1), number(2, id), number(3, line)].concat()));
        self.frames.extend(bytes(4, [number(1, id), number(2, caller)].concat()));
        id
    }
}

/// What stands before `length` bytes of a protobuf field.
pub(crate) fn header(field: u64, length: u64) -> Vec<u8> {
    [varint(field << 3 | 2), varint(length)].concat()
}

/// Protobuf cannot tell an id of 0 from none.
fn id(index: usize) -> u64 {
    index as u64 + 1
}

fn bytes(field: u64, data: impl AsRef<[u8]>) -> Vec<u8> {
    [&header(field, data.as_ref().len() as u64), data.as_ref()].concat()
}

fn number(field: u64, value: u64) -> Vec<u8> {
    [varint(field << 3), varint(value)].concat()
}

fn varint(mut value: u64) -> Vec<u8> {
    let mut encoded = Vec::new();
    while value >= 0x80 {
        encoded.push(value as u8 | 0x80);
        value >>= 7;
    }
    encoded.push(value as u8);
    encoded
}

pub(crate) fn workspace_with(planes: impl IntoIterator<Item = Plane>) -> Workspace {
    let workspace = Workspace::new();
    workspace.write(TRACE, Vec::from_iter(planes.into_iter().flat_map(Plane::finish)));
    workspace
}

pub(crate) fn report_of(planes: impl IntoIterator<Item = Plane>) -> Value {
    workspace_with(planes).report(&[TRACE])
}
