"""A small flash attention kernel. Try: cyclelens estimate examples/attention.py"""

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl

LENGTH, HEAD = 2048, 128
BLOCK_Q, BLOCK_K = 256, 256


def flash(q_ref: jax.Ref, k_ref: jax.Ref, v_ref: jax.Ref, o_ref: jax.Ref) -> None:
    q = q_ref[...]

    def step(j: jax.Array, carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        top, total, acc = carry
        k = k_ref[pl.ds(j * BLOCK_K, BLOCK_K), :]
        v = v_ref[pl.ds(j * BLOCK_K, BLOCK_K), :]
        s = jnp.dot(q, k.T, preferred_element_type=jnp.float32) * HEAD**-0.5
        new_top = jnp.maximum(top, s.max(axis=1, keepdims=True))
        p = jnp.exp(s - new_top)
        alpha = jnp.exp(top - new_top)
        total = alpha * total + p.sum(axis=1, keepdims=True)
        pv = jnp.dot(p.astype(v.dtype), v, preferred_element_type=jnp.float32)
        return new_top, total, alpha * acc + pv

    start = (
        jnp.full((BLOCK_Q, 1), -jnp.inf),
        jnp.zeros((BLOCK_Q, 1)),
        jnp.zeros((BLOCK_Q, HEAD)),
    )
    _, total, acc = jax.lax.fori_loop(0, LENGTH // BLOCK_K, step, start)
    o_ref[...] = (acc / total).astype(o_ref.dtype)


def attention(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    out: jax.Array = pl.pallas_call(
        flash,
        grid=(LENGTH // BLOCK_Q,),
        in_specs=[
            pl.BlockSpec((BLOCK_Q, HEAD), lambda i: (i, 0)),
            pl.BlockSpec((LENGTH, HEAD), lambda i: (0, 0)),
            pl.BlockSpec((LENGTH, HEAD), lambda i: (0, 0)),
        ],
        out_specs=pl.BlockSpec((BLOCK_Q, HEAD), lambda i: (i, 0)),
        out_shape=jax.ShapeDtypeStruct(q.shape, q.dtype),
    )(q, k, v)
    return out


if __name__ == "__main__":
    x = jnp.ones((LENGTH, HEAD), jnp.bfloat16)
    attention(x, x, x)
