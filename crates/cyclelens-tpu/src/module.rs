//! Reads the LLO proto: the target, the occupancy table, and whole call stacks.

use cyclelens_model::{Sources, Span, Unit};
use prost::Message;

use crate::occupancy::Occupancy;
use crate::{CHIPS, Chip};

#[allow(unreachable_pub)]
mod proto {
    include!(concat!(env!("OUT_DIR"), "/llo.rs"));
}

#[derive(Debug, Default)]
pub(crate) struct Module {
    pub(crate) chip: Option<&'static Chip>,
    pub(crate) occupancy: Option<Occupancy>,
    pub(crate) locations: Vec<Location>,
}

#[derive(Debug)]
pub(crate) struct Location {
    /// Innermost first, and never empty.
    pub(crate) frames: Vec<Span>,
    pub(crate) ordinals: Vec<u32>,
    pub(crate) is_dot: bool,
}

impl Module {
    /// Interns the files that frames name in `sources`.
    pub(crate) fn decode(bytes: &[u8], sources: &mut Sources) -> Result<Module, String> {
        let module = proto::Module::decode(bytes).map_err(|error| error.to_string())?;
        if module.instruction_name.is_empty() {
            return Err("it names no program".to_owned());
        }
        let topology = module.target.and_then(|target| target.topology).unwrap_or_default();
        let map = module.source_map.unwrap_or_default();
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
        let locations = map.locations.iter().map(|location| Location {
            frames: location.frames.iter().rev().filter_map(&mut span).collect(),
            is_dot: (location
                .primitive
                .and_then(|index| map.strings.get(usize::try_from(index).ok()?)))
            .is_some_and(|primitive| primitive == "dot_general"),
            ordinals: location.ordinals.iter().filter_map(|&n| n.try_into().ok()).collect(),
        });
        Ok(Module {
            chip: CHIPS.iter().find(|chip| chip.proto_id == (topology.version, &topology.variant)),
            occupancy: module.occupancy.map(occupancy),
            locations: locations.filter(|location| !location.frames.is_empty()).collect(),
        })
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
