"""Runs the user's program, and follows its imports and processes. It needs no library."""
