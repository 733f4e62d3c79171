"""Lowers kernels and programs for the target with plain JAX, and has `libtpu` compile them."""
