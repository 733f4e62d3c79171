//! Reads the LLO proto: the target, the occupancy table, and whole call stacks.

use std::collections::{BTreeMap, BTreeSet};

use cyclelens_machine::Machine;
use cyclelens_model::{Sources, Span, Unit};
use cyclelens_text::scopes::shared_name;
use prost::Message;

use crate::Damage;
use crate::occupancy::Occupancy;
use crate::proto::llo as proto;

/// If one span has this many different primitives, it stands for more than one expression.
const MANY_PRIMITIVES: usize = 5;

#[derive(Debug, Default)]
pub(crate) struct Module {
    pub(crate) chip: Option<&'static Machine>,
    /// It names a chip, and that is none of ours.
    pub(crate) has_unknown_chip: bool,
    pub(crate) occupancy: Option<Occupancy>,
    pub(crate) locations: Vec<Location>,
}

#[derive(Clone, Debug)]
pub(crate) struct Location {
    /// Innermost first, and never empty.
    pub(crate) frames: Vec<Span>,
    pub(crate) ordinals: Vec<u32>,
    pub(crate) is_dot: bool,
    pub(crate) is_reduction: bool,
    primitive: Option<i32>,
}

impl Location {
    /// Returns a copy in which `place` has moved each frame.
    pub(crate) fn placed(&self, place: impl Fn(Span) -> Span) -> Location {
        let mut copy = self.clone();
        copy.frames.iter_mut().for_each(|frame| *frame = place(*frame));
        copy
    }
}

impl Module {
    /// Interns the files that frames name in `sources`.
    pub(crate) fn decode(bytes: &[u8], sources: &mut Sources) -> Result<Module, Damage> {
        Module::of(proto::Module::decode(bytes)?, sources)
    }

    /// Whether differentiation has given the whole kernel the location of one outer call.
    pub(crate) fn is_collapsed(&self) -> bool {
        let Some(first) = self.locations.first().map(|location| location.frames[0]) else {
            return false;
        };
        let primitives: BTreeSet<_> =
            self.locations.iter().map(|location| location.primitive).collect();
        primitives.len() >= MANY_PRIMITIVES
            && self.locations.iter().all(|location| location.frames[0] == first)
    }

    pub(crate) fn of(module: proto::Module, sources: &mut Sources) -> Result<Module, Damage> {
        if module.instruction_name.is_empty() {
            return Err(Damage::NoProgram);
        }
        let topology = module.target.and_then(|target| target.topology).unwrap_or_default();
        let map = module.source_map.unwrap_or_default();
        name_lines(&map, sources);
        let mut span = |frame: &proto::Frame| {
            let path = map.strings.get(usize::try_from(frame.path).ok()?)?;
            let line = u32::try_from(frame.line).ok().filter(|&line| line > 0)?;
            Some(Span {
                file: sources.file_id(path),
                line,
                column: frame.column.try_into().ok()?,
                end_line: line.max(frame.end_line.try_into().ok()?),
                end_column: frame.end_column.try_into().ok()?,
            })
        };
        let primitive = |location: &proto::Location| {
            let name = location.primitive.and_then(|at| map.strings.get(usize::try_from(at).ok()?));
            name.map_or("", String::as_str)
        };
        let locations = map.locations.iter().map(|location| Location {
            frames: location.frames.iter().rev().filter_map(&mut span).collect(),
            is_dot: primitive(location) == "dot_general",
            is_reduction: ["reduce", "arg"]
                .iter()
                .any(|stem| primitive(location).starts_with(stem)),
            primitive: location.primitive,
            ordinals: location.ordinals.iter().filter_map(|&n| n.try_into().ok()).collect(),
        });
        let chip = Machine::all().find(|chip| {
            chip.signature.proto_version == topology.version
                && chip.signature.proto_variant == topology.variant
        });
        Ok(Module {
            chip,
            has_unknown_chip: chip.is_none() && topology.version != 0,
            occupancy: module.occupancy.map(occupancy),
            locations: locations.filter(|location| !location.frames.is_empty()).collect(),
        })
    }
}

/// Names each line after its function, or else after the scope that all its instructions are in.
fn name_lines(map: &proto::SourceMap, sources: &mut Sources) {
    let text = |at: i32| map.strings.get(usize::try_from(at).ok()?).map(String::as_str);
    let mut scopes = BTreeMap::<Span, BTreeSet<String>>::new();
    for location in &map.locations {
        let scope = Vec::from_iter(location.scopes.iter().filter_map(|&at| text(at))).join("/");
        for frame in location.frames.iter().rev().filter(|frame| frame.line > 0) {
            let Some(path) = text(frame.path) else { continue };
            let span = Span::at_line(sources.file_id(path), frame.line.cast_unsigned());
            sources.name_line(&span, frame.function.and_then(text).unwrap_or_default());
            scopes.entry(span).or_default().insert(scope.clone());
        }
    }
    for (span, scopes) in scopes {
        sources
            .name_line(&span, shared_name(scopes.iter().map(String::as_str)).unwrap_or_default());
    }
}

fn occupancy(table: proto::Occupancy) -> Occupancy {
    let mut occupancy = Occupancy::default();
    for (unit, column) in [
        (Unit::Mxu, table.mxu),
        (Unit::Xlu, table.xlu),
        (Unit::Valu, table.vector_alu),
        (Unit::Eup, table.eup),
        (Unit::Load, table.load),
        (Unit::Store, table.store),
        (Unit::Scalar, table.scalar_alu),
    ] {
        let column = column.unwrap_or_default();
        occupancy.capacity[unit] = column.capacity.max(0).into();
        occupancy.busy[unit as usize] =
            column.busy.iter().map(|&busy| busy.try_into().unwrap_or(0)).collect();
    }
    occupancy
}
