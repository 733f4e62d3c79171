use std::sync::Arc;

use cyclelens_source::{Text, Texts};

use super::{Value, named, replace, suspects};

const HEAD: &str = "import functools, jax, jax.numpy as jnp; \
    from jax.experimental import pallas as pl; from jax.experimental.pallas import tpu as pltpu\n";

/// A line that ends in `# <` is one of the kernel, of its launch or of a caller.
fn files(files: &[(&str, &str)]) -> (Texts, Vec<(String, u32)>) {
    let texts = files.iter().map(|(name, text)| {
        (format!("/project/{name}"), Arc::new(Text::new(&format!("{HEAD}{text}"))))
    });
    let texts = Texts::from_iter(texts);
    let lines = texts.iter().flat_map(|(path, text)| {
        let marked = (1..).zip(text.as_str().lines()).filter(|(_, line)| line.ends_with("# <"));
        marked.map(|(number, _)| (path.clone(), number))
    });
    let lines = lines.collect();
    (texts, lines)
}

/// Lists the suspects as `name=text`, and with their number of places if they have several.
fn listed(texts: &Texts, lines: &[(String, u32)]) -> String {
    let found = suspects(texts, lines).into_iter().map(|it| {
        assert_eq!(named(texts, lines, &it.name).as_ref(), Ok(&it));
        let places =
            if it.places.len() > 1 { format!("×{}", it.places.len()) } else { String::new() };
        format!("{}={}{places}", it.name, it.text)
    });
    Vec::from_iter(found).join(" ")
}

#[track_caller]
fn check(text: &str, expected: &str) {
    let (texts, lines) = files(&[("main.py", text)]);
    assert_eq!(listed(&texts, &lines), expected);
}

#[test]
fn the_examples_have_their_blocks_first_and_their_problems_last() {
    let attention = include_str!("../../../../examples/attention.py");
    check(&attention.replace("pallas_call(", "pallas_call(  # <"), "BLOCK_Q=256 BLOCK_K=256");
    let buffering = include_str!("../../../../examples/buffering.py");
    check(
        &buffering.replace("pallas_call(", "pallas_call(  # <"),
        "ROWS=1024 rows.buffers=1 weights.buffers=1 K=1024 N=4096",
    );
}

#[test]
fn a_constant_expression_is_replaced_whole() {
    let (texts, lines) = files(&[("main.py", "é = 'é'; B: int = (1 << 8)\npl.ds(0, B)")]);
    let [found] = &suspects(&texts, &lines)[..] else { panic!() };
    assert_eq!(found.value, Value::Count(256));
    let edited = replace(&texts[&found.file], &[(found.places[0].clone(), "512")]);
    assert!(edited.ends_with("é = 'é'; B: int = (512)\npl.ds(0, B)"));
}
