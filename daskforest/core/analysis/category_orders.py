"""Category codes as trees see them."""

import numpy as np

from daskforest.core.jit import kernel
from daskforest.core.tree.addresses import INTEGERS, handles_of
from daskforest.core.tree.routing import ORDER, category_position

U = np.uint64


def in_tree_order(codes: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Each code's `category_position`."""
    copies: list[np.ndarray] = []
    places = np.array(codes, np.float64, order="C")
    [handle] = handles_of([positions], INTEGERS, copies)
    orders = np.array([[(handle, len(positions))]], ORDER)
    place_categories(orders, np.array([0, places.size]), places.reshape(1, -1))
    return places


@kernel
def place_categories(orders: np.ndarray, bounds: np.ndarray, columns: np.ndarray) -> None:
    """Replace codes by positions. Each tree has the rows between two of the `bounds`."""
    for tree in range(len(orders)):
        for column in range(orders.shape[1]):
            cells = columns[column]
            for row in range(U(bounds[tree]), U(bounds[tree + 1])):
                cells[row] = category_position(cells[row], orders[tree, column])
