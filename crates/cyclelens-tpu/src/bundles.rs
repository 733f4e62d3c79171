//! Parses a listing of bundles.
//!
//! ```text
//! 0x6c LB: >> { %v7_v3 = vld [vmem:[%s5_s8 + $0x40]] /* loc("k.py":15:12 to :49) */  ;;  … }
//! 0x6d   :  {} /* End region 94 */
//! ```
//!
//! Comments come anywhere, span lines, and nest.

use std::ops::Range;
use std::sync::Arc;

use cyclelens_model::{OnTpu, Particulars, Sources, Span, StackId};
use rustc_hash::FxHashMap;

use crate::Damage;
use crate::opcode::Class;

pub(crate) const HEADER: &str = "= control target key start";
const HEADER_END: &str = "= control target key end";

#[derive(Debug, Default)]
pub(crate) struct Program {
    /// The instructions of each bundle.
    pub(crate) bundles: Vec<Range<usize>>,
    pub(crate) instructions: Vec<Instruction>,
    /// The first bundle of each region, by the region's number.
    pub(crate) region_starts: FxHashMap<u32, usize>,
    /// The bundles on which a region ends, in order.
    pub(crate) region_ends: Vec<usize>,
    /// The allocation in which the runtime leaves the core's index, if a comment tells which it is.
    pub(crate) core_index: Option<u32>,
}

#[derive(Debug)]
pub(crate) struct Instruction {
    /// The number in its name, which is also its ordinal in the LLO proto.
    pub(crate) ordinal: u32,
    pub(crate) bundle: usize,
    /// `%name = mnemonic operands`, without comments.
    pub(crate) text: Arc<str>,
    mnemonic: Range<usize>,
    pub(crate) class: Class,
    /// Innermost frames only. Copies and merged instructions list several.
    pub(crate) locations: Vec<Span>,
    /// It is a division that gives no quotient, which only its comment in the listing tells.
    pub(crate) only_remainder: bool,
}

impl Program {
    /// Lists the bundles that are not empty. Only those take room in the core's memory.
    pub(crate) fn filled_bundles(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.bundles.len()).filter(|&bundle| !self.bundles[bundle].is_empty())
    }
}

impl Instruction {
    pub(crate) fn new(text: &str, bundle: usize, locations: Vec<Span>) -> Result<Self, Damage> {
        let start = text.find(" = ").ok_or(Damage::UnnamedInstruction)? + " = ".len();
        let end = text[start..].find(' ').map_or(text.len(), |length| start + length);
        Ok(Instruction {
            ordinal: text.strip_prefix('%').and_then(ordinal).ok_or(Damage::UnnumberedName)?,
            bundle,
            class: Class::of(&text[start..end]),
            mnemonic: start..end,
            text: text.into(),
            locations,
            only_remainder: false,
        })
    }

    /// Returns it as the model has it, before it has any cost.
    pub(crate) fn to_model(
        &self,
        stack: Option<StackId>,
        executions: f64,
    ) -> cyclelens_model::Instruction {
        cyclelens_model::Instruction {
            id: self.ordinal,
            bundle: self.bundle as u32,
            stack,
            text: self.text.clone(),
            executions,
            particulars: Particulars::Tpu(OnTpu::default()),
            unit: self.class.unit(),
            is_spill: self.class.handles_data() && self.spill_slot().is_some(),
            ..Default::default()
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.text[..self.mnemonic.start - " = ".len()]
    }

    pub(crate) fn mnemonic(&self) -> &str {
        &self.text[self.mnemonic.clone()]
    }

    pub(crate) fn operands(&self) -> &str {
        &self.text[self.mnemonic.end..]
    }

    /// The ordinals of the instructions that it names.
    pub(crate) fn inputs(&self) -> impl Iterator<Item = u32> {
        self.operands().split('%').skip(1).filter_map(ordinal)
    }

    /// The allocation that it spills to or fills from.
    pub(crate) fn spill_slot(&self) -> Option<u32> {
        let operands = self.operands();
        let before = &operands[..operands.find("_spill")?];
        before.rsplit_once("#allocation")?.1.parse().ok()
    }

    /// Which MXU or XLU it uses.
    pub(crate) fn lane(&self) -> usize {
        let mnemonic = self.mnemonic();
        let after = mnemonic.split_once(".mxu").or_else(|| mnemonic.split_once(".xlu"));
        after.and_then(|(_, rest)| leading_number(rest)).unwrap_or(0) as usize % MAX_LANES
    }
}

/// The size of tables that have an entry for each MXU or XLU. It is more than any chip needs.
pub(crate) const MAX_LANES: usize = 8;

/// The number in a name such as `v3691_v30` or `1267`.
fn ordinal(name: &str) -> Option<u32> {
    leading_number(name.trim_start_matches(|c: char| c.is_ascii_lowercase()))
}

pub(crate) fn leading_number(text: &str) -> Option<u32> {
    text[..text.bytes().take_while(u8::is_ascii_digit).count()].parse().ok()
}

/// Interns the files that locations name in `sources`.
pub(crate) fn parse(text: &str, sources: &mut Sources) -> Result<Program, Damage> {
    let (_, body) = text.split_once(HEADER_END).ok_or(Damage::NoHeader)?;
    let mut parser = Parser::new(body, sources);
    let mut is_open = false;
    while !parser.skip_space().is_empty() {
        let address = parser.program.bundles.len();
        parser.bundle().map_err(|damage| Damage::AtBundle { damage: damage.into(), address })?;
        while parser.skip_space().starts_with("/*") {
            let notes = parser.comment().ok_or(Damage::EndsInComment)?;
            for note in notes.split("::").map(str::trim) {
                let number = || note.rsplit(' ').next().and_then(leading_number);
                if let Some(number) = number().filter(|_| note.starts_with("Start")) {
                    parser.program.region_starts.insert(number, address);
                }
                if note.starts_with("End region") {
                    parser.program.region_ends.push(address);
                }
                // Versions differ in how they mark the program's two ends.
                is_open |= note == "Start region 0" || note.starts_with("entry bundle");
                is_open &= !(note == "End region 0" || note.starts_with("exit bundle"));
            }
        }
    }
    match parser.program.bundles.len() {
        0 => Err(Damage::NoBundles),
        count if is_open => Err(Damage::StopsEarly(count)),
        _ => Ok(parser.program),
    }
}

/// The locations in an instruction's comment.
pub(crate) fn locations_in(comment: &str, sources: &mut Sources) -> Vec<Span> {
    let mut found = Vec::new();
    Parser::new("", sources).locations(comment, &mut found);
    found
}

struct Parser<'a> {
    rest: &'a str,
    sources: &'a mut Sources,
    last_file: Option<(&'a str, cyclelens_model::FileId)>,
    program: Program,
    /// The text of the instruction that is being read. It is kept to save an allocation for each.
    buffer: String,
}

impl<'a> Parser<'a> {
    fn new(rest: &'a str, sources: &'a mut Sources) -> Self {
        Parser {
            rest,
            sources,
            last_file: None,
            program: Program::default(),
            buffer: String::new(),
        }
    }

    fn skip_space(&mut self) -> &'a str {
        self.rest = self.rest.trim_start();
        self.rest
    }

    fn bundle(&mut self) -> Result<(), Damage> {
        let (head, rest) = self.rest.split_once('{').ok_or(Damage::Ends)?;
        let address = head.split([' ', '\t', ':']).next().unwrap_or_default();
        let address = usize::from_str_radix(address.trim_start_matches("0x"), 16);
        if address != Ok(self.program.bundles.len()) {
            return Err(Damage::WrongAddress);
        }
        self.rest = rest;
        let first = self.program.instructions.len();
        while self.instruction()? {}
        self.program.bundles.push(first..self.program.instructions.len());
        Ok(())
    }

    /// Reads up to `;;` or the bundle's end. Returns whether the bundle goes on.
    fn instruction(&mut self) -> Result<bool, Damage> {
        let mut text = std::mem::take(&mut self.buffer);
        let (mut locations, mut only_remainder) = (Vec::new(), false);
        let goes_on = loop {
            let stop =
                memchr::memchr3(b'/', b';', b'}', self.rest.as_bytes()).ok_or(Damage::Ends)?;
            let (code, rest) = self.rest.split_at(stop);
            push_code(&mut text, code);
            self.rest = rest;
            // A shape's `{0}` is the only place where a brace does not end the bundle.
            let in_braces = || text.rfind('{') > text.rfind('}');
            if rest.starts_with("/*") {
                let comment = self.comment().ok_or(Damage::EndsInComment)?;
                self.locations(comment, &mut locations);
                if comment.contains("core id") && self.program.core_index.is_none() {
                    let loaded = text.split_once("= sld [smem:[#allocation");
                    self.program.core_index =
                        loaded.and_then(|(_, rest)| rest.split_once("]]")?.0.parse().ok());
                }
                only_remainder |= text.contains("sdivrem") && comment.contains("kRem");
            } else if let Some(rest) = rest.strip_prefix(";;") {
                self.rest = rest;
                break true;
            } else if rest.starts_with('}') && !in_braces() {
                self.rest = &rest[1..];
                break false;
            } else {
                text.push_str(&rest[..1]);
                self.rest = &rest[1..];
            }
        };
        text.truncate(text.trim_end().len());
        if !text.is_empty() {
            let instruction = Instruction::new(&text, self.program.bundles.len(), locations)?;
            self.program.instructions.push(Instruction { only_remainder, ..instruction });
        }
        text.clear();
        self.buffer = text;
        Ok(goes_on)
    }

    /// Takes the comment that `rest` starts with, and returns its inside.
    fn comment(&mut self) -> Option<&'a str> {
        let bytes = self.rest.as_bytes();
        let (mut at, mut depth) = (2, 1);
        while depth > 0 {
            at += memchr::memchr3(b'/', b'*', b'"', bytes.get(at..)?)?;
            at += match &bytes[at..] {
                [b'/', b'*', ..] => {
                    depth += 1;
                    2
                }
                // libtpu cuts a long comment short, wherever that falls.
                [b'*', b'/', ..] => {
                    depth = if bytes[..at].ends_with(b"... ") { 0 } else { depth - 1 };
                    2
                }
                // A path may hold anything but a bare quote.
                [b'"', path @ ..] if bytes[..at].ends_with(b"loc(") => {
                    let end = memchr::memchr2(b'"', b'\n', path);
                    end.filter(|&end| path[end..].starts_with(b"\":")).map_or(1, |end| end + 2)
                }
                _ => 1,
            };
        }
        let inside = &self.rest[2..at - 2];
        self.rest = &self.rest[at..];
        Some(inside)
    }

    fn locations(&mut self, comment: &'a str, found: &mut Vec<Span>) {
        // A bounds check quotes the instruction that it checks, comments and all.
        if comment.starts_with(" BoundsCheck") {
            return;
        }
        for location in comment.split("loc(\"").skip(1) {
            if let Some(span) = self.location(location).filter(|span| !found.contains(span)) {
                found.push(span);
            }
        }
    }

    /// Parses what follows `loc("`: `path":L:C to :C2)`, or `to L2:C2`, or no `to` at all.
    fn location(&mut self, text: &'a str) -> Option<Span> {
        let (path, rest) = text.split_once("\":")?;
        let (range, _) = rest.split_once(')')?;
        let (start, end) = range.split_once(" to ").unwrap_or((range, range));
        let ((line, column), (end_line, end_column)) =
            (start.split_once(':')?, end.split_once(':')?);
        let file = match self.last_file {
            Some((last, file)) if last == path => file,
            _ => self.sources.file_id(&unescape(path)),
        };
        self.last_file = Some((path, file));
        let line = line.parse().ok().filter(|&line| line > 0)?;
        Some(Span {
            file,
            line,
            column: column.parse().ok()?,
            end_line: end_line.parse().unwrap_or(line),
            end_column: end_column.parse().ok()?,
        })
    }
}

/// Appends `code` with each run of white space as one space.
fn push_code(text: &mut String, code: &str) {
    for (index, word) in code.split([' ', '\t', '\r', '\n']).enumerate() {
        if index > 0 && !text.is_empty() && !text.ends_with(' ') {
            text.push(' ');
        }
        text.push_str(word);
    }
}

/// MLIR writes a backslash as `\\`, and any byte outside printable ASCII as `\XX`.
pub(crate) fn unescape(path: &str) -> String {
    let mut bytes = Vec::with_capacity(path.len());
    let mut rest = path.as_bytes();
    while let [first, tail @ ..] = rest {
        let hex = tail.get(..2).and_then(|digits| std::str::from_utf8(digits).ok());
        let (byte, used) = match (first, hex.and_then(|hex| u8::from_str_radix(hex, 16).ok())) {
            (b'\\', Some(byte)) => (byte, 3),
            (b'\\', None) if tail.first() == Some(&b'\\') => (b'\\', 2),
            _ => (*first, 1),
        };
        bytes.push(byte);
        rest = &rest[used..];
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// A program from one bundle's instructions a line.
    pub(crate) fn assemble(lines: &str) -> Program {
        let bundles =
            lines.lines().enumerate().map(|(at, line)| format!("{at:#x} : {{ {line} }}\n"));
        parse(&format!("{HEADER_END}\n{}", bundles.collect::<String>()), &mut Sources::default())
            .unwrap()
    }

    #[test]
    fn comments_nest_and_paths_may_look_like_comments() {
        let text = format!(
            "{HEADER_END}\r\n 0 : {{ %1 = shalt.err (!%p2_p0) /* BoundsCheck /*hbm=*/ }} ;;\r\n */  ;;  \
             %v3_v1 = vmov /*x=*/0 /* loc(\"a/*/b\\C3\\A4r\\\\.py\":15:12 to 16:2) */ }}\r\n"
        );
        let mut sources = Sources::default();
        let program = parse(&text, &mut sources).unwrap();
        let texts: Vec<&str> = program.instructions.iter().map(|i| &*i.text).collect();
        assert_eq!(texts, ["%1 = shalt.err (!%p2_p0)", "%v3_v1 = vmov 0"]);
        assert_eq!(sources.files, ["a/*/bär\\.py"]);
        let span = program.instructions[1].locations[0];
        assert_eq!((span.line, span.column, span.end_line, span.end_column), (15, 12, 16, 2));
    }
}
