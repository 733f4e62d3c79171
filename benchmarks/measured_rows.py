"""Launches the kernel that a row of a table of measured kernels describes.

Usage: measured_rows.py KERNEL CONFIG, with the first two columns of the row.
"""

import functools
import re
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl

BF16 = jnp.bfloat16


def numbers(pattern: str, config: str) -> list[int]:
    found = re.search(pattern.replace("#", r"(\d+)"), config)
    if found is None:
        raise SystemExit(f"{config!r} does not match {pattern!r}")
    return [int(group) for group in found.groups()]


def setting(name: str, config: str) -> int:
    return numbers(rf"\b{name}=?#", config)[0]


def shape_of(config: str) -> tuple[int, ...]:
    return tuple(map(int, config.split("[")[1].split("]")[0].split(",")))


def add(config: str) -> None:
    def add_kernel(x_ref: Any, y_ref: Any, o_ref: Any) -> None:
        o_ref[...] = x_ref[...] + y_ref[...]

    x = jnp.zeros(shape_of(config))
    rows, columns = numbers("block #x#", config)
    spec = pl.BlockSpec((rows, columns), lambda i, j: (i, j))
    grid = (x.shape[0] // rows, x.shape[1] // columns)
    pl.pallas_call(add_kernel, x, grid=grid, in_specs=[spec] * 2, out_specs=spec)(x, x)


def col_sum(config: str) -> None:
    def col_sum_kernel(x_ref: Any, o_ref: Any) -> None:
        @pl.when(pl.program_id(0) == 0)
        def _() -> None:
            o_ref[...] = jnp.zeros_like(o_ref)

        o_ref[...] += x_ref[...].sum(axis=0, keepdims=True)

    x = jnp.zeros(shape_of(config))
    rows, width = setting("block_rows", config), x.shape[1]
    pl.pallas_call(
        col_sum_kernel,
        jax.ShapeDtypeStruct((1, width), x.dtype),
        grid=(x.shape[0] // rows,),
        in_specs=[pl.BlockSpec((rows, width), lambda i: (i, 0))],
        out_specs=pl.BlockSpec((1, width), lambda i: (0, 0)),
    )(x)


def by_rows(kernel: Callable[..., None], extra_rows: int, config: str) -> None:
    x = jnp.zeros(shape_of(config))
    rows, width = setting("block_rows", config), x.shape[1]
    spec = pl.BlockSpec((rows, width), lambda i: (i, 0))
    specs = [spec] + [pl.BlockSpec((1, width), lambda i: (0, 0))] * extra_rows
    grid = (x.shape[0] // rows,)
    call = pl.pallas_call(kernel, x, grid=grid, in_specs=specs, out_specs=spec)
    call(x, *[x[:1]] * extra_rows)


def softmax_kernel(x_ref: Any, o_ref: Any) -> None:
    x = x_ref[...]
    e = jnp.exp(x - x.max(axis=-1, keepdims=True))
    o_ref[...] = e / e.sum(axis=-1, keepdims=True)


def layernorm_kernel(x_ref: Any, gain_ref: Any, bias_ref: Any, o_ref: Any) -> None:
    x = x_ref[...]
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = (centred * centred).mean(axis=-1, keepdims=True)
    scaled = centred * jax.lax.rsqrt(variance + 1e-5)
    o_ref[...] = scaled * gain_ref[...] + bias_ref[...]


def flash(config: str) -> None:
    from jax.experimental.pallas.ops.tpu import flash_attention as kernels

    names = ("block_q", "block_k_major", "block_k", "block_b")
    blocks = kernels.BlockSizes(*(setting(name, config) for name in names))
    q = jnp.zeros(shape_of(config), BF16)
    causal = "causal=True" in config
    kernels.flash_attention(
        q, q, q, causal=causal, sm_scale=128**-0.5, block_sizes=blocks
    )


def matmul(config: str) -> None:
    from jax.experimental.pallas.ops.tpu import matmul as kernels

    if "m=k=n=" in config:
        m = k = n = setting("n", config)
    else:
        m, k, n = (setting(name, config) for name in "mkn")
    bm, bn, bk = (setting(name, config) for name in ("bm", "bn", "bk"))
    x, y = jnp.zeros((m, k), BF16), jnp.zeros((k, n), BF16)
    kernels.matmul(x, y, block_shape=(bm, bn), block_k=bk)


def threefry(config: str) -> None:
    from jax.experimental.pallas.ops.tpu.random import threefry as kernels

    shape, block = shape_of(config), tuple(numbers("block #x#", config))
    kernels.threefry_2x32_count(jnp.zeros(2, jnp.uint32), shape, shape, block)


def philox(config: str) -> None:
    from jax.experimental.pallas.ops.tpu.random import philox as kernels

    shape, block = shape_of(config), tuple(numbers("block #x#", config))
    kernels.philox_4x32_kernel(jnp.zeros(2, jnp.uint32), shape, shape, block)


def splash(config: str) -> None:
    from jax.experimental.pallas.ops.tpu import splash_attention as kernels

    heads, length, size = (setting(name, config) for name in "hsd")
    long_names = ("block_q", "block_kv", "block_kv_compute")
    names = long_names if "block_q" in config else ("q", "kv", "c")
    blocks = kernels.BlockSizes(*(setting(name, config) for name in names))
    square = (length, length)
    mask: Any
    if "chunked" in config:
        from jax.experimental.pallas.ops.tpu.splash_attention import (
            splash_attention_mask as masks,
        )

        mask = masks.ChunkedCausalMask(square, setting("window", config))
    elif "local" in config:
        mask = kernels.LocalMask(square, (setting("window", config), 0), 0)
    elif "causal" in config:
        mask = kernels.CausalMask(square)
    else:
        mask = kernels.FullMask(square)
    shared = "mqa" in config
    make = (
        kernels.make_splash_mqa_single_device
        if shared
        else kernels.make_splash_mha_single_device
    )
    cap = float(setting("cap", config)) if "cap" in config else None
    attend = make(
        kernels.MultiHeadMask([mask] * heads),
        block_sizes=blocks,
        attn_logits_soft_cap=cap,
    )
    q = jnp.zeros((heads, length, size), BF16)
    kv = q[0] if shared else q
    # The table does not say what stood around the kernel. See docs/accuracy.md.
    jax.jit(lambda q, k, v: attend(q * size**-0.5, k, v))(q, kv, kv)


def grouped_matmul(transposed: bool, config: str) -> None:
    from jax.experimental.pallas.ops.tpu.megablox.gmm import gmm, tgmm

    m, k, n, groups = (setting(name, config) for name in ("m", "k", "n", "groups"))
    tm, tk, tn = numbers(r"tiling=\(#,#,#\)", config)
    cuts = np.sort(np.random.default_rng(0).integers(0, m + 1, size=groups - 1))
    sizes = jnp.asarray(np.diff(np.concatenate([[0], cuts, [m]])), jnp.int32)
    if transposed:
        left, right = jnp.zeros((k, m), BF16), jnp.zeros((m, n), BF16)
        tgmm(left, right, sizes, jnp.float32, (tm, tk, tn))
    else:
        left, right = jnp.zeros((m, k), BF16), jnp.zeros((groups, k, n), BF16)
        gmm(left, right, sizes, BF16, (tm, tk, tn))


def paged(config: str) -> None:
    from jax.experimental.pallas.ops.tpu.paged_attention import paged_attention

    get = functools.partial(setting, config=config)
    batch, pages, page_size = get("batch"), get("pages_per_seq"), get("page_size")
    draws = np.random.default_rng(0)
    lengths = draws.integers(page_size, pages * page_size + 1, size=batch)
    size = get("head_dim")
    cache = jnp.zeros((get("kv_heads"), get("total_pages"), page_size, size), BF16)
    paged_attention(
        jnp.zeros((batch, get("q_heads"), size), BF16),
        cache,
        cache,
        jnp.asarray(lengths, jnp.int32),
        jnp.arange(batch * pages, dtype=jnp.int32).reshape(batch, pages),
        pages_per_compute_block=get("pages_per_compute_block"),
    )


def ragged(config: str) -> None:
    from jax.experimental.pallas.ops.tpu.ragged_paged_attention import (
        ragged_paged_attention,
    )

    get = functools.partial(setting, config=config)
    decodes, decode_length = numbers("# decodes kv_len=#", config)
    queries, keys = [1] * decodes, [decode_length] * decodes
    if "prefills" in config:
        count, length, prefix = numbers("# prefills of # after a # prefix", config)
        queries += [length] * count
        keys += [length + prefix] * count
    page_size, size = get("page_size"), get("head_dim")
    pages = -(-max(keys) // page_size)
    cache_shape = (get("total_pages"), page_size, 2 * get("kv_heads"), size)
    ragged_paged_attention(
        jnp.zeros((sum(queries), get("q_heads"), size), BF16),
        jnp.zeros(cache_shape, BF16),
        jnp.asarray(keys, jnp.int32),
        jnp.arange(len(keys) * pages, dtype=jnp.int32).reshape(len(keys), pages),
        jnp.asarray(np.cumsum([0, *queries]), jnp.int32),
        jnp.asarray([len(keys)], jnp.int32),
        sm_scale=128**-0.5,
        num_kv_pages_per_block=get("kv_pages_per_block"),
        num_queries_per_block=get("queries_per_block"),
    )


LAUNCHERS: dict[str, Callable[[str], None]] = {
    "add": add,
    "col_sum": col_sum,
    "flash": flash,
    "gmm": functools.partial(grouped_matmul, False),
    "layernorm": functools.partial(by_rows, layernorm_kernel, 2),
    "matmul": matmul,
    "paged": paged,
    "philox": philox,
    "ragged": ragged,
    "softmax": functools.partial(by_rows, softmax_kernel, 0),
    "splash": splash,
    "tgmm": functools.partial(grouped_matmul, True),
    "threefry": threefry,
}

if __name__ == "__main__":
    LAUNCHERS[sys.argv[1]](sys.argv[2])
