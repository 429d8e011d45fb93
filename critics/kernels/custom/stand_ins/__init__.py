"""What a compiled rule calls where Numba's own function would not give Python's or NumPy's bits.

One that raises hands the whole `update` back to Python.
"""
