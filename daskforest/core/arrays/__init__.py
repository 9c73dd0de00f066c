"""Array operations that know nothing about trees: a NumPy form each, and a loop for kernels.

The loops index with unsigned numbers, which Numba does not check for wrap-around. Many cloud
machines hold every load until the addresses of all earlier stores are known. So where an address
comes from data, the loops read it some turns ahead, or find it in a mask of bits.
"""
