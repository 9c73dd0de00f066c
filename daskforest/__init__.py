"""Exact, fast, reproducible random forests on Dask."""

import lazy_loader

__version__ = "0.2.0"

# The public names are listed in __init__.pyi, where editors and type checkers see them. Each is
# loaded on first use: workers and `daskforest --help` must not pay for scikit-learn or Numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
