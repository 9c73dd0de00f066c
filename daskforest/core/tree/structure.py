"""The stored tree: plain arrays, in one canonical order."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from daskforest.core.jit import kernel, read_only

LEAF = -1
# What an array may have an element for.
NODES, SPLITS, LEAVES, VALUES, ORDERS, CATEGORIES = range(6)
AXES = {
    **dict.fromkeys(["feature", "value_count"], NODES),
    **dict.fromkeys(["threshold", "missing_left", "gain"], SPLITS),
    **dict.fromkeys(["leaf_rows", "leaf_weight", "leaf_impurity"], LEAVES),
    **dict.fromkeys(["value_column", "value"], VALUES),
    **dict.fromkeys(["ordered_features", "category_count"], ORDERS),
    "category_position": CATEGORIES,
}


@dataclass(frozen=True, eq=False)
class TreeBatch:
    """Trees that were grown together, with each of their arrays end to end.

    A tree's own are cut out when they are first wanted, which neither a fit nor a prediction
    needs. Cutting them all would hold the GIL for longer than anything else in a small fit.
    """

    arrays: dict[str, np.ndarray]
    bounds: np.ndarray  # a row for where each tree starts on the axes, and one for the end

    def trees(self, seeds: Sequence[int], width: int) -> list[Tree]:
        trees = [object.__new__(Tree) for _ in seeds]
        for number, tree in enumerate(trees):
            vars(tree).update(seed=seeds[number], width=width, _place=(self, number))
        return trees


@dataclass(frozen=True, eq=False)
class Tree:
    """Nodes are in breadth-first order, so split number s has children 2s + 1 and 2s + 2.

    `routing.goes_left` says which way a row goes. For a feature in `ordered_features`, it is given
    the position of the row's category in this tree's order of them.

    Arrays come in the narrowest type that loses nothing: widen them before doing arithmetic.
    """

    seed: int  # the 64 bits from which all of the tree's random draws follow
    width: int  # value columns: regression outputs, or every output's classes side by side

    # One a node.
    feature: np.ndarray  # LEAF at leaves
    value_count: np.ndarray  # 0 at a split whose value is its children's weighted mean

    # One a split.
    threshold: np.ndarray
    missing_left: np.ndarray
    gain: np.ndarray  # the fall in weight x impurity

    # One a leaf.
    leaf_rows: np.ndarray  # distinct in-bag rows
    leaf_weight: np.ndarray
    leaf_impurity: np.ndarray

    # `value_count` entries for each node in turn; classes absent from a node are left out.
    value_column: np.ndarray
    value: np.ndarray

    # For each ordered feature in turn, `category_count` positions, indexed by category code.
    # A negative position marks a category that this tree takes as missing.
    ordered_features: np.ndarray
    category_count: np.ndarray
    category_position: np.ndarray

    def arrays(self) -> dict[str, np.ndarray]:
        return dict(zip(AXES, _arrays_of(self), strict=True))

    def place(self) -> tuple[TreeBatch, int]:
        """A batch that holds the tree's arrays, and its number there."""
        if place := vars(self).get("_place"):
            return place
        arrays = self.arrays()
        lengths = [len(arrays[name]) for name in _FIRST_OF_AXES]
        return TreeBatch(arrays, np.array([[0] * len(lengths), lengths])), 0

    if not TYPE_CHECKING:  # or any name would pass

        def __getattr__(self, name: str) -> np.ndarray:
            if name not in AXES or "_place" not in vars(self):
                return object.__getattribute__(self, name)
            batch, number = self._place
            span = slice(*batch.bounds[number : number + 2, AXES[name]].tolist())
            return vars(self).setdefault(name, batch.arrays[name][span])

    def __getstate__(self) -> dict[str, Any]:
        return {"seed": self.seed, "width": self.width, **self.arrays()}  # and none of its batch

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Tree)
            and (self.seed, self.width) == (other.seed, other.width)
            and all(map(np.array_equal, _arrays_of(self), _arrays_of(other), strict=True))
        )

    def __sizeof__(self) -> int:
        return sum([array.nbytes for array in _arrays_of(self)])

    @property
    def n_nodes(self) -> int:
        return len(self.feature)

    @property
    def is_split(self) -> np.ndarray:
        return self.feature != LEAF

    def left_children(self) -> np.ndarray:
        """Each node's left child, or LEAF. The right child is the next node."""
        return np.where(self.is_split, 2 * np.cumsum(self.is_split) - 1, LEAF)

    def splits_by_depth(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each depth from the root down: the nodes that split, and their left children."""
        splits, starts = np.flatnonzero(self.is_split), [0]
        while starts[-1] < len(splits):
            starts.append(int(np.searchsorted(splits, 2 * starts[-1] + 1)))
        return [(splits[a:b], 2 * np.arange(a, b) + 1) for a, b in pairwise(starts)]

    def nodes_by_depth(self) -> np.ndarray:
        """How many nodes each depth has."""
        is_split, start, sizes = self.is_split, 0, [1]
        while n_splits := np.count_nonzero(is_split[start : start + sizes[-1]]):
            start += sizes[-1]
            sizes.append(2 * int(n_splits))
        return np.array(sizes)

    def node_depths(self) -> np.ndarray:
        sizes = self.nodes_by_depth()
        return np.repeat(np.arange(len(sizes)), sizes)

    def mean_depth(self) -> float:
        """Of the leaves that the tree's own rows reach."""
        sizes = self.nodes_by_depth()
        n_leaves = sizes - np.append(sizes[1:] // 2, 0)
        depths = np.repeat(np.arange(len(sizes)), n_leaves)
        return float(depths @ self.leaf_rows / self.leaf_rows.sum())

    def node_rows(self) -> np.ndarray:
        return self._sum_up(self.leaf_rows).astype(np.int64)

    def node_weights(self) -> np.ndarray:
        return self._sum_up(self.leaf_weight)

    def node_impurities(self) -> np.ndarray:
        costs = self.leaf_weight * self.leaf_impurity.astype(np.float64)
        return self._sum_up(costs, self.gain) / self.node_weights()

    def node_values(self) -> np.ndarray:
        """Every node's value, dense: nodes x width."""
        values = np.zeros((self.n_nodes, self.width))
        values[np.repeat(np.arange(self.n_nodes), self.value_count), self.value_column] = self.value
        is_known = self.value_count > 0
        _average_children(np.flatnonzero(self.is_split), is_known, self.node_weights(), values)
        return values

    def category_orders(self) -> dict[int, np.ndarray]:
        """For each ordered feature, the position of each category code."""
        orders = np.split(self.category_position, np.cumsum(self.category_count, dtype=np.int64))
        return dict(zip(self.ordered_features.tolist(), orders, strict=False))

    def gain_by_feature(self, n_features: int) -> np.ndarray:
        return np.bincount(self.feature[self.is_split], self.gain, n_features).astype(np.float64)

    def _sum_up(self, at_leaves: np.ndarray, at_splits: np.ndarray | int = 0) -> np.ndarray:
        sums, is_split = np.empty(self.n_nodes), self.is_split
        sums[np.flatnonzero(~is_split)] = at_leaves  # a mask would be several times as slow
        sums[splits := np.flatnonzero(is_split)] = at_splits
        _add_children(splits, sums)
        return sums


@kernel
def _add_children(splits: np.ndarray, sums: np.ndarray) -> None:
    for split in range(len(splits) - 1, -1, -1):
        sums[splits[split]] += sums[2 * split + 1] + sums[2 * split + 2]


@kernel
def _average_children(
    splits: np.ndarray, is_known: np.ndarray, weights: np.ndarray, values: np.ndarray
) -> None:
    for split in range(len(splits) - 1, -1, -1):
        node, left, right = splits[split], values[2 * split + 1], values[2 * split + 2]
        right_share = weights[2 * split + 2] / weights[node]
        for column in range(0 if is_known[node] else len(left)):
            values[node, column] = left[column] + (right[column] - left[column]) * right_share


_arrays_of = attrgetter(*AXES)
_FIRST_OF_AXES = [next(names) for _, names in groupby(AXES, AXES.get)]


def narrowed(array: np.ndarray, min_length: int = 256) -> np.ndarray:
    """A copy in the narrowest type that holds the same numbers."""
    if len(array) < min_length or array.dtype == bool:  # too little to gain
        return array.copy()
    if array.dtype.kind != "f":
        widest = int(np.bitwise_or.reduce(array))  # one pass will do, unless some are negative
        if widest < 0:
            widest = min(int(array.min()), -int(array.max()) - 1)
        return array.astype(np.min_scalar_type(widest))
    return array.astype(_FLOAT_HOLDERS[_holder_of(read_only(np.ascontiguousarray(array, float)))])


_FLOAT_HOLDERS = np.uint8, np.float32, np.float64
_VALUES_A_CHECK = 1024


@kernel
def _holder_of(values: np.ndarray) -> int:
    beyond_bytes = beyond_float32 = False
    for start in range(0, len(values), _VALUES_A_CHECK):
        for i in range(np.uint64(start), np.uint64(min(start + _VALUES_A_CHECK, len(values)))):
            value = values[i]
            beyond_bytes |= (value != np.floor(value)) | (value < 0) | (value > 255)
            beyond_float32 |= value != np.float64(np.float32(value))
        if beyond_float32:
            return 2
    return int(beyond_bytes)
