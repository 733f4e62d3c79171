"""Recordings of the real libtpu, which tests put behind the driver's seam."""
