"""Runs the user's program, and follows its imports and processes.

It needs no library. Like `protocol`, it runs on Python 3.9, so that a system's own Python
can report that it has no JAX.
"""
