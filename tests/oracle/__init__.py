"""Checks the predicted instructions of small kernels against Mosaic's own passes.

jaxlib 0.8.0 is the last release that can run them. See `python -m oracle --help`.
"""
