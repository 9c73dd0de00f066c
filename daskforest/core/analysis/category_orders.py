"""Category codes as one tree sees them."""

import numpy as np

from daskforest.core.jit import kernel
from daskforest.core.tree.addresses import INTEGERS, handles_of
from daskforest.core.tree.routing import ORDER, category_position


def in_tree_order(codes: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Each code's `category_position`."""
    copies: list[np.ndarray] = []
    places = np.array(codes, np.float64, order="C")
    [handle] = handles_of([positions], INTEGERS, copies)
    _replace_codes(places.ravel(), np.array([(handle, len(positions))], ORDER))
    return places


@kernel
def _replace_codes(codes: np.ndarray, orders: np.ndarray) -> None:
    for i in range(len(codes)):
        codes[i] = category_position(codes[i], orders[0])
