"""Vectorised, threaded Numba kernels for discrete states."""
