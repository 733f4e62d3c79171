//! The code that a kernel was compiled to, with the source of each row.

use serde::{Deserialize, Serialize};

use crate::attribution::{line_of, place};
use crate::format::count;
use crate::{Basis, Detail, Instruction, Kernel, KernelReport, Place};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ListingKind {
    Llo,
    Mlir,
    Hlo,
    Ttir,
    Ttgir,
    Ptx,
    /// A GPU's machine code: SASS or AMDGCN.
    #[serde(alias = "sass", alias = "amdgcn")]
    Asm,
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
    /// What a kernel may have, its machine code first.
    pub fn of(kernel: &KernelReport) -> &'static [ListingKind] {
        use ListingKind::*;
        match (kernel.detail, kernel.gpu, kernel.basis) {
            (Detail::Op | Detail::Program, ..) => &[],
            (_, false, Basis::Estimated | Basis::Static) => &[Llo, Mlir, Hlo],
            (_, false, _) => &[Llo],
            (_, true, Basis::Static)
                if kernel.target.as_ref().is_some_and(|t| t.starts_with("gfx")) =>
            {
                &[Asm, Ttir, Ttgir]
            }
            (_, true, Basis::Static) => &[Asm, Ttir, Ttgir, Ptx],
            (_, true, _) => &[Asm],
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            ListingKind::Llo => "llo",
            ListingKind::Mlir => "mlir",
            ListingKind::Hlo => "hlo",
            ListingKind::Ttir => "ttir",
            ListingKind::Ttgir => "ttgir",
            ListingKind::Ptx => "ptx",
            ListingKind::Asm => "asm",
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            ListingKind::Llo => "LLO bundles",
            ListingKind::Mlir => "Mosaic MLIR",
            ListingKind::Hlo => "HLO",
            ListingKind::Ttir => "TTIR",
            ListingKind::Ttgir => "TTGIR",
            ListingKind::Ptx => "PTX",
            ListingKind::Asm => "machine code",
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
                stack: places(kernel, instruction),
            });
        }
        Listing { rows }
    }

    /// A GPU kernel's instructions, each with its offset and what the profiler recorded for it.
    pub fn of_machine_code(kernel: &Kernel) -> Listing {
        let heading = if kernel.basis == Basis::Static { "" } else { "recorded" };
        let row = |instruction: &Instruction| Row {
            text: format!(
                "{:#07x} {:>8}  {}",
                instruction.id,
                instruction.recorded.filter(|&figure| figure > 0.0).map_or(String::new(), count),
                instruction.text
            ),
            stack: places(kernel, instruction),
        };
        let rows = kernel.instructions.iter().filter(|i| i.unit.is_some()).map(row);
        let head = Row::plain(format!("offset  {heading:>8}  instruction"));
        Listing { rows: [head].into_iter().chain(rows).collect() }
    }
}

fn places(kernel: &Kernel, instruction: &Instruction) -> Vec<Place> {
    kernel.frames(instruction).iter().map(|span| place(kernel, line_of(span))).collect()
}
