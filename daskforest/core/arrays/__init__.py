"""Array operations that know nothing about trees: a NumPy form each, and a loop for kernels.

The loops index with unsigned numbers, which Numba does not check for wrap-around.
"""
