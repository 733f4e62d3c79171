"""Lowers kernels and programs for the target with plain JAX.

Then `libtpu` compiles them, or `graph_writer` stores what a prediction needs.
"""
