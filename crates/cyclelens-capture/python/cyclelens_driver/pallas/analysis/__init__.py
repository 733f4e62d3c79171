"""Works out what a compiler's output does not tell: a kernel's FLOPs and bytes.

Nothing here hooks JAX or reads that output.
"""
