"""Runs jitted programs on the CPU, and spares the work that nothing reads."""
