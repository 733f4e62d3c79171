//! Short names for GPU kernels, whose own are often hundreds of characters of C++.

/// Libraries run many different things through these kernels. The first template argument that is
/// not plumbing says what.
const LAUNCHERS: [&str; 9] = [
    "Kernel",
    "Kernel2",
    "device_kernel",
    "elementwise_kernel",
    "elementwise_kernel_manual_unroll",
    "kentry",
    "multi_tensor_apply_kernel",
    "reduce_kernel",
    "unrolled_elementwise_kernel",
];

/// How the names start of the types that only wrap what a launcher runs, or describe its data.
const PLUMBING: [&str; 15] = [
    "AUnaryFunctor",
    "BFloat16",
    "BUnaryFunctor",
    "BinaryFunctor",
    "Float8_",
    "Half",
    "ReduceOp",
    "TensorIterator",
    "TensorList",
    "FusedOptimizerTensorList",
    "array",
    "complex",
    "enable_",
    "func_wrapper",
    "gpu_kernel_impl",
];
const KEYWORDS: [&str; 14] = [
    "bool", "char", "const", "double", "false", "float", "int", "lambda", "long", "operator",
    "short", "signed", "true", "unsigned",
];

/// Returns the one word of a C++ kernel's name that says what it is. Other names stay as they are.
pub fn short_name(name: &str) -> &str {
    // Tensile lists every option of a matmul. The types and the tile come first.
    if name.starts_with("Cijk_")
        && let Some(tile) = name.find("_MT")
    {
        return name[tile + 1..].find('_').map_or(name, |end| &name[..tile + 1 + end]);
    }
    let found = if name.starts_with("_Z") { of_mangled(name) } else { of_declaration(name) };
    found.unwrap_or(name)
}

fn is_launcher(name: &str) -> bool {
    LAUNCHERS.contains(&name.strip_prefix("vectorized_").unwrap_or(name))
}

/// Reads `void space::name<arguments>(parameters)`.
fn of_declaration(declaration: &str) -> Option<&str> {
    let (mut depth, mut function) = (0_usize, None);
    // A result of `enable_if<…>::type` holds comparisons, so its brackets are not balanced.
    let result = declaration.split_once(">::type ").filter(|it| it.0.starts_with("std::enable_if"));
    let mut words = words(result.map_or(declaration, |(_, rest)| rest));
    for (before, word, after) in words.by_ref() {
        for mark in before.chars() {
            depth = match mark {
                '<' | '(' => depth + 1,
                '>' | ')' => depth.saturating_sub(1),
                _ => depth,
            };
        }
        if depth == 0 && after.starts_with(['<', '(']) {
            function = Some(word);
            break;
        }
    }
    let function = function.filter(|_| declaration.ends_with([')', '>']))?;
    let is_telling = |&(_, word, after): &(&str, &str, &str)| {
        !(after.starts_with("::")
            || after.starts_with(" namespace)")
            || word == "namespace"
            || word.starts_with(|c: char| c.is_ascii_digit())
            || KEYWORDS.contains(&word)
            || PLUMBING.iter().any(|start| word.starts_with(start)))
    };
    let argument = if is_launcher(function) { words.find(is_telling) } else { None };
    Some(argument.map_or(function, |(_, word, _)| word))
}

/// Lists each identifier or number, with the text since the one before it and all the text after it.
fn words(text: &str) -> impl Iterator<Item = (&str, &str, &str)> {
    let is_letter = |c: char| c.is_alphanumeric() || c == '_';
    let mut rest = text;
    std::iter::from_fn(move || {
        let (before, from_word) = rest.split_at(rest.find(is_letter)?);
        let word;
        (word, rest) =
            from_word.split_at(from_word.find(|c| !is_letter(c)).unwrap_or(from_word.len()));
        Some((before, word, rest))
    })
}

/// Reads `_ZN5space4nameI…`. A profiler leaves a name so where the demangler has refused it.
fn of_mangled(name: &str) -> Option<&str> {
    fn identifier(text: &str) -> Option<(&str, &str)> {
        let (length, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
        rest.split_at_checked(length.parse().ok().filter(|&length| length > 0)?)
    }
    let (mut function, mut rest) = identifier(name[2..].trim_start_matches(['N', 'L']))?;
    while name.starts_with("_ZN")
        && let Some(inner) = identifier(rest)
    {
        (function, rest) = inner;
    }
    let argument = || identifier(rest.split_once("NS_")?.1).filter(|_| is_launcher(function));
    Some(argument().map_or(function, |(argument, _)| argument))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_kernel_is_called_by_the_word_that_tells_it_from_others() {
        for (name, expected) in [
            ("void relu<float>()", "relu"),
            (
                "ncclDevKernel_AllReduce_Sum_f32(ncclArgs<4096ul>)",
                "ncclDevKernel_AllReduce_Sum_f32",
            ),
            ("void at::(anonymous namespace)::norm<c10::Half, 4>(int, float*)", "norm"),
            ("std::enable_if<(((8)>(0)))&&a::b<c>::d, void>::type a::fused<c, 8>(c*)", "fused"),
            ("void cutlass::Kernel2<cutlass_80_gemm>(cutlass_80_gemm::Params)", "cutlass_80_gemm"),
            (
                "void at::native::vectorized_elementwise_kernel<4, at::native::BinaryFunctor<float, \
                 c10::Half, at::native::(anonymous namespace)::MulFunctor<float> >, int>(int)",
                "MulFunctor",
            ),
            ("void at::elementwise_kernel<128, 4, int>(int)", "elementwise_kernel"),
            ("_ZN5aiter8rms_normIDF16bLi64EEEvPT_", "rms_norm"),
            ("_ZN7ck_tile6kentryILi2ENS_10FmhaKernelIfEEEEvv", "FmhaKernel"),
            ("_Z4copy5Array", "copy"),
            ("Cijk_Alik_Bljk_BBS_MT256x192x64_MI16x16x1_SN", "Cijk_Alik_Bljk_BBS_MT256x192x64"),
        ] {
            assert_eq!(super::short_name(name), expected);
        }
        for name in ["Memcpy HtoD (Pinned -> Device)", "fusion.3", "_matmul", "_Z", "_Z9é", "a(b"]
        {
            assert_eq!(super::short_name(name), name);
        }
    }
}
