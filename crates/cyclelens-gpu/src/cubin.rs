//! The functions of a cubin, and their instructions, each with its chain of source lines.

use std::collections::BTreeMap;

use cyclelens_model::Sources;
use object::{Object, ObjectSection, ObjectSymbol};

use crate::isa::{self, Scoreboards, sass_mnemonic};
use crate::line_table::{self, Code, Elf};
use crate::op::Op;
use crate::{Damage, warp_groups};

pub(crate) const INSTRUCTION_BYTES: usize = 16;
/// Chips before Volta have shorter instructions, whose encoding cyclelens does not know.
pub(crate) const OLD_INSTRUCTION_BYTES: usize = 8;

pub(crate) struct Cubin<'a>(Elf<'a>);

/// A kernel, or a device function that has a section of its own.
pub(crate) struct Function<'a> {
    pub(crate) symbol: &'a str,
    pub(crate) bytes: &'a [u8],
    pub(crate) code: Code,
}

impl<'a> Cubin<'a> {
    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Cubin<'a>, Damage> {
        Ok(Cubin(Elf::parse(bytes)?))
    }

    pub(crate) fn functions(&self) -> Vec<Function<'a>> {
        let addresses: BTreeMap<&str, u64> =
            self.0.symbols().filter_map(|it| Some((it.name().ok()?, it.address()))).collect();
        let functions = self.0.sections().filter_map(|section| {
            let symbol = section.name().ok()?.strip_prefix(".text.")?;
            let loaded_at = addresses.get(symbol).copied().filter(|&address| address > 0);
            let code = Code { section: section.index(), loaded_at };
            Some(Function { symbol, bytes: section.data().ok()?, code })
        });
        functions.collect()
    }

    pub(crate) fn has_line_table(&self) -> bool {
        self.0.section_by_name(".debug_line").is_some_and(|section| section.size() > 0)
    }

    /// Lists a function's instructions, each of which has `width` bytes.
    pub(crate) fn ops(
        &self,
        function: &Function,
        width: usize,
        sources: &mut Sources,
    ) -> Result<Vec<Op>, Damage> {
        let (file, code) = (&self.0, function.code);
        let rows = line_table::read(file, ".debug_line", code, |header, row| {
            line_table::span(header, row, sources)
        })?;
        let rows: Vec<_> =
            rows.into_iter().map(|(address, stack)| (address, sources.stack_id(&stack))).collect();
        // Of the rows at one address, the last is the innermost.
        let stack_at = |offset: u64| {
            rows[rows.partition_point(|&(address, _)| address <= offset).checked_sub(1)?].1
        };

        if width == OLD_INSTRUCTION_BYTES {
            let offsets = (0..function.bytes.len() as u32).step_by(width);
            return Ok(offsets
                .map(|offset| Op::new(offset, "?", stack_at(offset.into())))
                .collect());
        }
        let op = |(index, bytes): (usize, &[u8; INSTRUCTION_BYTES])| {
            let (offset, bits) = (index * INSTRUCTION_BYTES, u128::from_le_bytes(*bytes));
            let text = format!("{} {bits:032x}", sass_mnemonic(bits).unwrap_or("?"));
            Op {
                scoreboards: Some(Scoreboards::of(bits)),
                flops: isa::Flops::of(bits),
                ..Op::new(offset as u32, &text, stack_at(offset as u64))
            }
        };
        let instructions = function.bytes.as_chunks().0;
        let mut ops: Vec<Op> = instructions.iter().enumerate().map(op).collect();

        if ops.iter().any(|op| op.text.contains("GMMA")) {
            // A second table gives each address a row of the PTX, whose rows end in a zero.
            let ptx = file.section_by_name(".nv_debug_ptx_txt").and_then(|it| it.data().ok());
            let ptx = String::from_utf8_lossy(ptx.unwrap_or_default());
            let table = line_table::read(file, ".nv_debug_line_sass", code, |_, row| {
                Some(row.line()?.get())
            });
            let table = table.unwrap_or_default().into_iter().rev();
            let addresses: BTreeMap<u64, u64> =
                table.filter_map(|(address, rows)| Some((*rows.first()?, address))).collect();
            let own = addresses.keys().next().copied().unwrap_or(1)
                ..=addresses.keys().last().copied().unwrap_or(0);
            let rows = (1..).zip(ptx.split('\0')).filter(|(number, _)| own.contains(number));
            let rows = rows
                .map(|(number, row)| (row, addresses.get(&number).and_then(|&at| stack_at(at))));
            let bits =
                |op: &Op| u128::from_le_bytes(instructions[op.offset as usize / INSTRUCTION_BYTES]);
            warp_groups::repair(&mut ops, rows, |op| isa::matmul_takes_registers(bits(op)));
        }
        Ok(ops)
    }
}
