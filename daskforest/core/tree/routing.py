"""Which way a row goes at a split."""

from typing import Any

import numpy as np

from daskforest.core.jit import step
from daskforest.core.tree.addresses import INTEGERS, moved_on, read_integer

# A tree's order of one feature's categories: the handle of a span of its `category_position`.
ORDER = np.dtype((np.record, [("positions", "i8"), ("n_categories", "i8")]))


@step
def goes_left(x: Any, threshold: Any, missing_left: Any) -> Any:
    """For one value or, outside kernels, an array. An ordered feature's x is a position."""
    return (x <= threshold) | ((x != x) & missing_left)


@step
def category_position(code: Any, order: Any) -> float:
    """A category's place in a tree's ORDER, or NaN if the tree takes it as missing."""
    if order.n_categories == 0:  # this tree splits the codes as they are
        return float(code)
    if not 0 <= code < order.n_categories:
        return np.nan
    position = read_integer(order.positions, int(code))
    return np.nan if position < 0 else float(position)


def describe_orders(handles: Any, owners: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """An ORDER for each run of `counts` positions. `owners` ascend, and say which handle's array
    each run is in."""
    starts = np.cumsum(counts) - counts
    starts -= starts[owners.searchsorted(owners)]
    orders = np.empty(len(counts), ORDER)
    orders["positions"] = moved_on(np.take(handles, owners), INTEGERS, starts)
    orders["n_categories"] = counts
    return orders
