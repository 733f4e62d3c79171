//! Reads a SparseCore kernel's assembly. It has no source lines, and nothing to time it by.
//!
//! ```text
//! tec
//! execute0_lowered:
//! .LBB1_2:
//! 0x11: { v0 = vld [tilespmem:s4+$0x0];
//!     _ = sdelay $0x3 }
//! ```

use cyclelens_model::format::counted;
use cyclelens_model::{Basis, Instruction, Kernel, Quantity, Unit};
use rustc_hash::FxHashMap;

const MOST_LOOPS: usize = 8;

/// The error says what is wrong with `text`.
pub fn sparsecore(text: &str, kernel: &mut Kernel) -> Result<(), &'static str> {
    let text = text.replace('\r', "");
    // A kernel for the tiles comes after the scalar core's code that starts it.
    let (core, code) = match text.split_once("\ntec\n") {
        Some((_, tiles)) => ("each tile", tiles.split(".Lfunc_end").next().unwrap_or(tiles)),
        None => ("the scalar core", text.as_str()),
    };
    let (mut labels, mut loops) = (FxHashMap::default(), Vec::new());
    for piece in code.split_inclusive('}') {
        let Some((head, bundle)) = piece.split_once('{') else { continue };
        let at = kernel.bundles;
        let blocks = head.lines().filter(|line| line.starts_with(".LBB"));
        labels.extend(blocks.filter_map(|line| Some((line.strip_suffix(':')?, at))));
        for written in bundle.strip_suffix('}').ok_or("it ends inside a bundle")?.split(';') {
            let text = written.split_whitespace().collect::<Vec<_>>().join(" ");
            let target = text.split([' ', '-']).find_map(|word| labels.get(word));
            loops.extend(target.filter(|_| text.contains("sbr")).map(|start| at + 1 - start));
            let mnemonic = text.split_once('=').map_or("", |(_, rest)| rest.trim_start());
            let unit = match mnemonic.as_bytes() {
                [b'v', b'l', b'd', ..] => Unit::Load,
                [b'v', b's', b't', ..] => Unit::Store,
                [b'v', ..] => Unit::Valu,
                _ => Unit::Scalar,
            };
            let id = kernel.instructions.len() as u32;
            let (unit, executions, cycles) = (Some(unit), 1.0, 1.0);
            let instruction = Instruction {
                id,
                text,
                bundle: at,
                unit,
                executions,
                cycles,
                ..Default::default()
            };
            kernel.instructions.push(instruction);
        }
        kernel.bundles += 1;
    }
    if kernel.bundles == 0 {
        return Err("it has no bundles");
    }
    (kernel.basis, kernel.quantity) = (Basis::Static, Quantity::Instructions);
    kernel.cycles = Some(kernel.instructions.len() as f64);
    let bundles = |count: u32| counted(count.into(), "bundle", "bundles");
    kernel.facts.push(format!("A SparseCore kernel: {} on {core}", bundles(kernel.bundles)));
    kernel.facts.extend(
        loops
            .into_iter()
            .take(MOST_LOOPS)
            .map(|length| format!("A loop of {} up to its branch", bundles(length))),
    );
    kernel.method = Some(
        "The SparseCore's compiler tells neither source lines nor a schedule, so this is the size of \
         the code, and no time. `cyclelens capture` measures the kernel's total."
            .to_owned(),
    );
    Ok(())
}
