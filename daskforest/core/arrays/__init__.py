"""Array operations that know nothing about trees.

Arithmetic is written once, with `vectors`. Gathers, scatters and scans have no such form, so each
is a line or two of NumPy, and a loop that stands for it in kernels.

The loops index with unsigned numbers, which Numba does not check for wrap-around. Many cloud
machines hold every load until the addresses of all earlier stores are known. So where an address
comes from data, the loops read it some turns ahead, or find it in a mask of bits.
"""
