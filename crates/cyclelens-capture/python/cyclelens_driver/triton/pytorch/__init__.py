"""Lets the PyTorch program around Triton's kernels run with no GPU."""
