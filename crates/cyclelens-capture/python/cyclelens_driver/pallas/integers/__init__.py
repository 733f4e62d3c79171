"""Finds the integers that steer each kernel, and tells whether they can be trusted."""
