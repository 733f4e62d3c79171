//! The code that a kernel was compiled to, with the source of each row.

use serde::{Deserialize, Serialize};

use crate::attribution::{line_of, place};
use crate::format::count;
use crate::{Kernel, Place};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ListingKind {
    Llo,
    Mlir,
    Hlo,
}

#[derive(Clone, Debug, Default)]
pub struct Listing {
    pub rows: Vec<Row>,
}

#[derive(Clone, Debug, Default)]
pub struct Row {
    pub text: String,
    /// Innermost first. Empty for a row that comes from no line.
    pub stack: Vec<Place>,
}

impl ListingKind {
    pub const ALL: [ListingKind; 3] = [ListingKind::Llo, ListingKind::Mlir, ListingKind::Hlo];

    pub fn name(self) -> &'static str {
        match self {
            ListingKind::Llo => "llo",
            ListingKind::Mlir => "mlir",
            ListingKind::Hlo => "hlo",
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            ListingKind::Llo => "LLO bundles",
            ListingKind::Mlir => "Mosaic MLIR",
            ListingKind::Hlo => "HLO",
        }
    }
}

impl Row {
    pub fn plain(text: impl Into<String>) -> Row {
        Row { text: text.into(), stack: Vec::new() }
    }
}

impl Listing {
    /// A kernel's schedule: one instruction a row, under its bundle's address, with its runs.
    pub fn of_schedule(kernel: &Kernel) -> Listing {
        let mut rows = vec![Row::plain("bundle    runs  instruction")];
        let mut next = 0;
        for instruction in
            kernel.instructions.iter().filter(|instruction| instruction.unit.is_some())
        {
            let empty = instruction.bundle.saturating_sub(next);
            if empty > 0 {
                rows.push(Row::plain(format!("{next:#06x}          ({empty} empty)")));
            }
            let address = if instruction.bundle < next {
                String::new()
            } else {
                format!("{:#06x}", instruction.bundle)
            };
            next = instruction.bundle + 1;
            rows.push(Row {
                text: format!(
                    "{address:<7} {:>6}  {}",
                    count(instruction.executions),
                    instruction.text
                ),
                stack: kernel
                    .frames(instruction)
                    .iter()
                    .map(|span| place(kernel, line_of(span)))
                    .collect(),
            });
        }
        Listing { rows }
    }
}
