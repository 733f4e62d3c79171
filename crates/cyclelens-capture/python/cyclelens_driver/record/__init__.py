"""Runs a program on its real devices, under a profiler."""
