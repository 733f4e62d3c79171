"""Compiles the Triton kernels that a program launches, for a GPU that is not there."""
