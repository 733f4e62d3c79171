//! What kind of op an opcode is, in XProf's categories and in ours.

use cyclelens_model::OpKind;
use cyclelens_model::timeline::is_collective;

#[rustfmt::skip]
pub(super) const ELEMENTWISE: [&str; 49] = [
    "abs", "add", "and", "atan2", "bitcast-convert", "cbrt", "ceil", "clamp", "compare", "complex",
    "convert", "cosine", "count-leading-zeros", "divide", "erf", "exponential",
    "exponential-minus-one", "floor", "imag", "is-finite", "log", "log-plus-one", "logistic",
    "maximum", "minimum", "multiply", "negate", "not", "or", "popcnt", "power", "real",
    "reduce-precision", "remainder", "round-nearest-afz", "round-nearest-even", "rsqrt", "select",
    "shift-left", "shift-right-arithmetic", "shift-right-logical", "sign", "sine", "sqrt",
    "stochastic-convert", "subtract", "tan", "tanh", "xor",
];

/// Returns what XProf calls such an op. `detail` is a fusion's kind.
pub(crate) fn category(opcode: &str, detail: &str) -> String {
    match (opcode, detail.strip_prefix('k')) {
        ("fusion", Some(kind)) => format!("{} fusion", kind.to_ascii_lowercase()),
        ("copy" | "dynamic-reshape" | "reshape" | "transpose", _) => "data formatting".to_owned(),
        _ if ELEMENTWISE.contains(&opcode) => "non-fusion elementwise".to_owned(),
        _ => opcode.to_owned(),
    }
}

/// `target` is a custom call's. Where an op has no opcode, its category or its name stands for it.
pub(crate) fn kind(opcode: &str, target: &str) -> OpKind {
    const LIBRARIES: [&str; 6] =
        ["__cub", "__cudnn", "__onednn", "cusolver", "hipsolver", "lapack"];
    const TRANSFERS: [&str; 4] = ["infeed", "outfeed", "recv", "send"];
    let starts_with_any =
        |text: &str, starts: &[&str]| starts.iter().any(|it| text.starts_with(it));
    match opcode {
        _ if is_collective(opcode) => OpKind::Collective,
        _ if is_in_background(opcode) || starts_with_any(opcode, &TRANSFERS) => OpKind::Transfer,
        "call" | "conditional" | "while" => OpKind::Control,
        "custom-call" if target == "tpu_custom_call" || target.starts_with("mosaic_gpu") => {
            OpKind::Pallas
        }
        "custom-call" if target.contains("triton") => OpKind::Triton,
        "custom-call" if starts_with_any(target, &LIBRARIES) => OpKind::Library,
        "custom-call" => OpKind::Custom,
        _ => OpKind::Xla,
    }
}

/// Such an op only starts or awaits its work, so its time is not that of the work.
pub(super) fn is_in_background(opcode: &str) -> bool {
    opcode.ends_with("-start") || opcode.ends_with("-done") || opcode == "async-update"
}
