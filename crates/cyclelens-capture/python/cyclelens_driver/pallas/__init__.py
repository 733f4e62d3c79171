"""Estimates a JAX program. `session` installs the hooks, and joins the folders here."""
