"""Compiling with Numba, and solving linear systems."""
