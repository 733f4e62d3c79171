"""Runs a user's program and leaves compilers' and profilers' raw files for cyclelens.

This package is internal. The cyclelens binary embeds it, unpacks it into a temporary
folder and starts `start.py` in the user's interpreter. `docs/architecture.md` maps it.
"""
