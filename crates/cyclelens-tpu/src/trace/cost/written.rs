//! Reads the text of one HLO op, as a TPU's trace has it:
//! `%add.1 = f32[8,128]{1,0:T(8,128)S(1)} add(f32[8,128]{1,0:T(8,128)} %a, f32[] %b)`.

use crate::body::is_narrow;
use crate::xla::split_outside;

pub(crate) struct Written<'a> {
    pub opcode: &'a str,
    results: &'a str,
    operands: &'a str,
    attributes: &'a str,
}

/// The bytes of some arrays, without the padding of their tiles, which is how XLA counts them.
#[derive(Clone, Copy, Default)]
pub(super) struct Placed {
    pub in_hbm: f64,
    /// In VMEM, in SMEM or on the host.
    pub elsewhere: f64,
}

impl<'a> Written<'a> {
    pub(crate) fn of(text: &'a str) -> Option<Written<'a>> {
        let (results, rest) = split_outside(text.split_once(" = ")?.1, b' ')?;
        let (call, attributes) = split_outside(rest, b',').unwrap_or((rest, ""));
        let (opcode, operands) = call.split_once('(')?;
        Some(Written { opcode, results, operands, attributes })
    }

    /// Returns a fusion's kind, or a custom call's target.
    pub(crate) fn detail(&self) -> &'a str {
        let mut found = ["custom_call_target=\"", "kind="].into_iter();
        let value = found.find_map(|key| self.attributes.split_once(key)).map_or("", |it| it.1);
        value.split(['"', ',']).next().unwrap_or_default()
    }

    pub(crate) fn touches_host_memory(&self) -> bool {
        [self.results, self.operands].iter().any(|types| types.contains("S(5)"))
    }

    pub(super) fn has_narrow_operand(&self) -> bool {
        self.operands.match_indices('[').any(|(at, _)| is_narrow(dtype_before(self.operands, at)))
    }

    pub(super) fn results(&self) -> Option<Placed> {
        placed(self.results)
    }

    /// Some texts name their operands without their types.
    pub(super) fn operands(&self) -> Option<Placed> {
        placed(self.operands).filter(|_| !self.operands.starts_with('%'))
    }
}

impl Placed {
    pub(super) fn all(self) -> f64 {
        self.in_hbm + self.elsewhere
    }
}

fn dtype_before(types: &str, bracket: usize) -> &str {
    types[..bracket].rsplit(|c: char| !c.is_ascii_alphanumeric()).next().unwrap_or_default()
}

fn placed(types: &str) -> Option<Placed> {
    let mut sum = Placed::default();
    for (at, _) in types.match_indices('[') {
        let dtype = dtype_before(types, at);
        let (sizes, rest) = types[at + 1..].split_once(']')?;
        let sizes = sizes.split_terminator(',').map(|size| Some(size.parse::<u64>().ok()? as f64));
        let layout = rest.strip_prefix('{').and_then(|it| it.split('}').next()).unwrap_or_default();
        let number = |mark: &str| layout.split_once(mark)?.1.split(')').next()?.parse::<u32>().ok();
        let bits = match dtype {
            "pred" => 8,
            "token" => 0,
            _ => dtype.split(|c: char| !c.is_ascii_digit()).find_map(|it| it.parse().ok())?,
        };
        // Narrow elements are packed only where the layout says so.
        let bits = number("E(").unwrap_or(if bits == 0 { 0 } else { bits.max(8) });
        let part =
            if number("S(").unwrap_or(0) == 0 { &mut sum.in_hbm } else { &mut sum.elsewhere };
        *part += sizes.product::<Option<f64>>()? * f64::from(bits) / 8.0;
    }
    Some(sum)
}
