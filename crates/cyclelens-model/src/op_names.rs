//! The names that compilers give ops. Their numbers change with any edit, and so tell nothing.

/// Returns `fusion` for `fusion.12` or `fusion.3.clone`. Inductor numbers its kernels too.
pub fn unnumbered(name: &str) -> &str {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit());
    let is_inductors = name.starts_with("triton_") && name.contains("_fused");
    let mut name = name;
    if let Some((stem, _)) = name.rsplit_once('_').filter(|it| is_inductors && is_number(it.1)) {
        return stem;
    }
    while let Some((stem, last)) = name.rsplit_once('.')
        && !stem.is_empty()
        && (is_number(last) || ["clone", "remat", "sunk"].iter().any(|it| last.starts_with(it)))
    {
        name = stem;
    }
    name
}

/// Whether XLA gives this name to unrelated ops, so that only their sources tell them apart.
pub fn is_generic(name: &str) -> bool {
    const OPCODES: [&str; 8] = [
        "call",
        "cond",
        "conditional",
        "convolution",
        "custom-call",
        "dot",
        "dot_general",
        "while",
    ];
    name.contains("fusion") || OPCODES.contains(&unnumbered(name))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_compilers_own_endings_are_dropped() {
        for (name, expected) in [
            ("fusion.12", "fusion"),
            ("copy.3.clone.1", "copy"),
            ("fusion.7.remat2", "fusion"),
            ("attention_128.4", "attention_128"),
            ("copyBuffer.kd", "copyBuffer.kd"),
            ("triton_poi_fused_add_3", "triton_poi_fused_add"),
        ] {
            assert_eq!(super::unnumbered(name), expected);
        }
    }
}
