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
    check(
        &attention.replace("pallas_call(", "pallas_call(  # <"),
        "BLOCK_Q=256 BLOCK_K=256 LENGTH=2048",
    );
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

/// A launch whose one block has `rows` rows, for the tests of where that value comes from.
const RUN: &str = "
def run(x, rows):
    return pl.pallas_call(kernel, in_specs=[pl.BlockSpec((rows, 128), lambda i: (i, 0))])(x)  # <
";

#[test]
fn a_value_is_followed_through_what_python_can_put_it_in() {
    for (program, expected) in [
        ("run(x, 256)", "rows=256"),
        ("run(x, rows=4 * 64)", "rows=4 * 64"),
        ("A, (B, C) = 1, (256, 3)\nrun(x, B)", "B=256"),
        ("def main():\n  bm = 0x100\n  run(x, bm)", "bm=0x100"),
        ("run(x, min(512, x.shape[0]))", "rows=512"),
        ("BLOCK = int(os.environ.get('BLOCK', 256))\nrun(x, max(BLOCK, 1))", "BLOCK=256"),
        ("N = 4096\nBLOCK = N // 8\nrun(jnp.ones((N, 128)), BLOCK)", "BLOCK.divisor=8 N=4096"),
        ("tiling = (128, 256)\n_, tk = tiling\nrun(x, tk)", "tiling[1]=256"),
        ("C = {'bm': 128, 'bn': 256}\nrun(x, C['bn'])", "bn=256"),
        ("C = dict(bm=128)\nrun(x, C.get('bm', 64))", "bm=128 rows=64"),
        ("C = {'rows': 128, 'seed': 3}\nrun(x, **C)", "rows=128"),
        ("f = jax.jit(functools.partial(run, rows=64))\nf(x)", "rows=64"),
        ("def time(f, *args, **kw):\n  f(*args, **kw)\ntime(run, x, rows=64)", "rows=64"),
        ("def outer(*args, **kw):\n  run(*args, **kw)\nouter(x, rows=64, seed=1)", "rows=64"),
        ("def pick(n, most=512):\n  return most\nrun(x, pick(7))\npick(1, 2)", "most=512"),
        ("for bm in (128, 256):\n  run(x, bm)", "bm[0]=128 bm[1]=256"),
        ("BM = 64\nBM = 128\nrun(x, BM)  # <\nBM = 256", "BM=128"),
        ("BM = 64\nif big:\n  BM = 128\nrun(x, BM)", "BM@5=64 BM@7=128"),
        (
            "p.add_argument('-b', '--block-m', type=int, default=256)\nrun(x, p.parse_args().block_m)",
            "block_m=256",
        ),
        ("flags.DEFINE_integer('bm', 256, 'Rows')\nrun(x, flags.FLAGS.bm)", "bm=256"),
        ("_BM = flags.DEFINE_integer('bm', 256, 'Rows')\nrun(x, _BM.value)", "bm=256"),
        ("@click.option('--bm', default=64)\ndef main(bm):\n  run(x, bm)", "bm=64"),
        ("class C:\n  BM = 256\n  BN = 8\nrun(x, C.BM)", "BM=256"),
        ("class C:\n  bm: int = 256\n  bn: int = 8\nrun(x, C(bn=16).bm)", "bm=256"),
        ("class C:\n  bn: int\n  bm: int = 256\nA, B = C(8, 64), C(8, 32)\nrun(x, B.bm)", "bm=32"),
        ("class C:\n  bm: int = field(default=256)\nrun(x, C().bm)", "bm=256"),
        ("class C:\n  bm: int = 256\nrun(x, dataclasses.replace(C(), bm=64).bm)", "bm=64"),
        (
            "class C:\n  bm: int = 256\n  def call(self, x):\n    run(x, self.bm)\nC(bm=64).call(x)",
            "bm=64",
        ),
        (
            "class C:\n  def __init__(self, bm=8):\n    self.r = bm\n  def __call__(self):\n    run(x, self.r)\nC(64)()",
            "bm=64",
        ),
        ("a = b\nb = a.next\nrun(x, b)", ""),
    ] {
        let (texts, lines) = files(&[("main.py", &format!("{RUN}{program}"))]);
        assert_eq!(listed(&texts, &lines), expected, "{program}");
    }
}

#[test]
fn a_default_counts_unless_the_launchs_caller_overrides_it() {
    let run = RUN.replace("x, rows", "x, rows=128");
    check(&format!("{run}run(x)"), "rows=128");
    check(&format!("{run}run(x, rows=256)"), "rows=256");
    check(&format!("{run}C = dict(rows=256)\nrun(x, **C)"), "rows=256");
    check(&format!("{run}run(x)\nrun(x, 256)  # <\nrun(x, 512)"), "rows=256");
    check(&format!("{run}run(x)\nrun(x, 256)"), "rows@3=128 rows@6=256");
}

#[test]
fn imports_lead_to_the_users_other_files() {
    for import in [
        "from ops.sizes import BM",
        "from ops.sizes import *",
        "from ops import sizes as s; BM = s.BM",
        "import ops.sizes; BM = ops.sizes.BM",
        "from ops import BM",
    ] {
        let (texts, lines) = files(&[
            ("main.py", &format!("{import}\nfrom ops.kernel import run as go\ngo(x, BM)  # <")),
            ("ops/__init__.py", "from .sizes import BM"),
            ("ops/kernel.py", RUN),
            ("ops/sizes.py", "BM = 256"),
            ("other.py", "BM = 8"),
        ]);
        assert_eq!(listed(&texts, &lines), "BM=256", "{import}");
        assert_eq!(suspects(&texts, &lines)[0].file, "/project/ops/sizes.py");
    }
}

#[test]
fn loops_slices_scratch_and_buffers_have_their_values() {
    check(
        "
CHUNK, STEP, SLOTS, PART, SEED, STEPS = 512, 64, 2, 32, 42, 100
def kernel(x_ref, o_ref, *, depth):
    @pl.loop(0, 4096, step=STEP, unroll=2)
    def _(i):
        o_ref[pl.ds(i, CHUNK)] = x_ref[0:PART].sum(axis=1)
    jax.lax.fori_loop(0, 8, body, 0, unroll=False)
    pltpu.emit_pipeline(body, in_specs=[pl.BlockSpec(pipeline_mode=pl.Buffered(depth))])
for _ in range(STEPS):
    pl.pallas_call(  # <
        functools.partial(kernel, depth=3),
        scratch_shapes=[pltpu.VMEM((SLOTS, CHUNK), jnp.float32)],
        compiler_params=pltpu.CompilerParams(vmem_limit_bytes=64 << 20),
    )(jax.random.normal(jax.random.key(SEED), (4096, 128)))",
        "CHUNK=512 loop.unroll=2 fori_loop.unroll=False STEP=64 depth=3 PART=32 SLOTS=2",
    );
}

/// Returns the text with each suspect replaced by its name.
fn with_names(text: &str) -> String {
    let (texts, lines) = files(&[("main.py", text)]);
    let found = suspects(&texts, &lines);
    let edits =
        found.iter().flat_map(|it| it.places.iter().map(|place| (place.clone(), it.name.as_str())));
    replace(&texts["/project/main.py"], &Vec::from_iter(edits))[HEAD.len()..].to_owned()
}

#[test]
fn equal_literals_are_one_value_if_they_must_change_together() {
    let matmul = "
def kernel(x_ref, y_ref, o_ref, acc_ref):
    acc_ref[...] = jnp.zeros((block_i, block_j)) + pl.program_id(1) * block_j
pl.pallas_call(  # <
    kernel, grid=(m // block_i, pl.cdiv(n, block_j), k // block_k),
    in_specs=[pl.BlockSpec((block_i, block_k), lambda i, j, k: (i, k)),
              pl.BlockSpec((block_k, block_j), lambda i, j, k: (k, j))],
    out_specs=pl.BlockSpec((block_i, block_j), lambda i, j, k: (i, j)),
    scratch_shapes=[pltpu.VMEM((block_i, block_j), jnp.float32)],
)(jnp.ones((128, 128)))";
    let attention = "
def kernel(q_ref, k_ref, o_ref):
    def step(j, acc):
        rows = pl.program_id(1) * block_i + jax.lax.broadcasted_iota(int, (block_i, 1), 0)
        return acc + k_ref[pl.ds(pl.multiple_of(j * slice, slice), slice), :] / 128
    jax.lax.fori_loop(0, n // slice, step, jnp.zeros((block_i, 128)))
pl.pallas_call(  # <
    kernel, grid=(heads, n // block_i),
    in_specs=[pl.BlockSpec((1, 2048, 128), lambda h, i: (h, 0, 0))],
    out_specs=pl.BlockSpec((1, block_i, 128), lambda h, i: (h, i, 0)),
)";
    for expected in [matmul, attention] {
        let names = ["block_i", "block_j", "block_k", "slice"];
        let text = names.iter().fold(expected.to_owned(), |text, name| text.replace(name, "128"));
        assert_eq!(with_names(&text), expected);
    }
    let half_named =
        "BM = BM\npl.pallas_call(k, grid=(n // BM,), out_specs=pl.BlockSpec((BM,), lambda i: i))";
    assert_eq!(
        with_names(&half_named.replace("= BM", "= 256").replace("/ BM", "/ 256")),
        half_named
    );
}

#[test]
fn what_a_library_is_handed_counts_if_it_launches_the_kernel() {
    check(
        "
from jax.experimental.pallas.ops.tpu import flash_attention as fa
N = 1024
x = jax.random.normal(jax.random.key(7), (1, 8, N, 128))
sizes = fa.BlockSizes(block_q=128, block_k=256, block_b=1)
fa.flash_attention(x, x, x.reshape(2, 4), causal=True, sm_scale=0.5, block_sizes=sizes)  # <",
        "block_q=128 block_k=256 block_b=1",
    );
    check(
        "
from jax.experimental.pallas.ops.tpu.megablox import gmm
jax.jit(functools.partial(gmm, tiling=(128, 256, 512)))(x, w, jnp.array([5, 6]))  # <",
        "tiling[0]=128 tiling[1]=256 tiling[2]=512",
    );
    check(
        "
import tokamax
def layer(x, zeta=64):
    op = tokamax.Op().replace(config=tokamax.Config(tile_m=128, other=zeta, unroll=True))
    return op(x, window=512, axis=1, seed=3)  # <
layer(x)  # <",
        "tile_m=128 unroll=True zeta=64 window=512",
    );
}

#[test]
fn a_part_of_the_problem_comes_last_or_not_at_all() {
    let text = "
WINDOW, TOP_K, HEADS, ROWS, BLOCK, heads_per_step = 512, 8, 4, 4096, 128, 2
def kernel(x_ref, o_ref):
    x = x_ref[pl.ds(0, WINDOW), pl.ds(0, TOP_K), pl.ds(i * HEADS, HEADS), pl.ds(0, ROWS)]
    o_ref[pl.ds(0, BLOCK), pl.ds(0, heads_per_step)] = jnp.where(i - j < WINDOW, x / TOP_K, BLOCK)
pl.pallas_call(kernel)(jnp.ones((ROWS, 128)))  # <";
    check(text, "BLOCK=128 heads_per_step=2 HEADS=4 ROWS=4096");
}

#[test]
fn the_lines_choose_among_kernels() {
    let text = "
A, B, C, D = 8, 16, 32, 64
def first(x_ref):
    x_ref[pl.ds(0, A)]
def second(x_ref):
    x_ref[pl.ds(0, B)]
def launch_first():
    pl.pallas_call(first, in_specs=[pl.BlockSpec((C,), lambda i: i)])()  # 1
spec = pl.BlockSpec((D,), lambda i: i)
pl.pallas_call(second, in_specs=[spec])(launch_first())  # 2";
    check(&text.replace("# 1", "# <"), "C=32 A=8");
    check(&text.replace("# 2", "# <"), "D=64 B=16");
    check(&text.replace("second(x_ref):", "second(x_ref):  # <"), "D=64 B=16");
}

#[test]
fn of_a_large_table_the_entries_that_fit_the_program_come_first() {
    let entries = (1..5000).map(|n| format!("({}, 'bf16'): ({}, 8),\n", n * 128, n * 8));
    let table = format!("TUNED = {{{}}}\n", String::from_iter(entries));
    let (texts, lines) = files(&[
        (
            "main.py",
            &format!("{RUN}from table import TUNED\nM = 81920\nrun(x, TUNED[M, 'bf16'][0])"),
        ),
        ("table.py", &table),
    ]);
    let names = Vec::from_iter(suspects(&texts, &lines).into_iter().map(|it| it.name));
    assert!(names.len() <= 4 && names.contains(&"TUNED[81920-bf16][0]".to_owned()), "{names:?}");
}

#[test]
fn any_named_value_can_be_asked_for() {
    let (texts, lines) = files(&[(
        "main.py",
        "
BLOCK = N // 8
def unused(tiling=(1, 1), mode=None): pass
def run(x, tiling=(2, 2), mode=None, limit=3):
    params = pltpu.CompilerParams(vmem_limit_bytes=64 << 20)
    pl.pallas_call(functools.partial(kernel, tiling=tiling, mode=mode), a=f(size=1), b=g(size=2))  # <
run(x, (8, BLOCK))  # <",
    )]);
    let text = |name| named(&texts, &lines, name).map(|it| it.text).unwrap_or_else(|it| it.0);
    assert_eq!(text("BLOCK"), "N // 8");
    assert_eq!(text("tiling"), "(8, BLOCK)");
    assert_eq!(text("tiling[0]"), "8");
    assert_eq!(text("unused.tiling"), "(1, 1)");
    assert_eq!(text("vmem_limit_bytes"), "64 << 20");
    assert_eq!(text("g.size"), "2");
    assert_eq!(named(&texts, &lines, "mode").unwrap().places[0].start.0, 5);
    assert_eq!(text("size"), "`size` names several values. Choose one of `f.size` or `g.size`.");
    assert!(text("block").ends_with("is named `block`. Did you mean `BLOCK`?"));
}

#[test]
fn code_that_is_broken_or_nests_without_end_gives_what_it_can() {
    let deep = format!("X = {}1{}\n", "[".repeat(20_000), "]".repeat(20_000));
    let long = format!("Y = Z{}\n", " + Z".repeat(20_000));
    let rebound = "x = f(x, x) if x else g(x)\n".repeat(300);
    let text = format!("{RUN}run(x, 256)\n{deep}{long}{rebound}%time é(\ndef (:");
    let (texts, lines) = files(&[("main.py", &text)]);
    assert_eq!(listed(&texts, &lines), "rows=256");
}
