"""Tree mathematics, in NumPy and Numba."""
