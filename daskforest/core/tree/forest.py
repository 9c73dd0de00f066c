"""Trees together, and the rows that are fed to them."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from daskforest.core.jit import read_only
from daskforest.core.tree import batch_predictor
from daskforest.core.tree.batches import as_batch, batch_rows
from daskforest.core.tree.layout import Layout, lay_out
from daskforest.core.tree.predictor import WALK, WALKS_AT_ONCE, walk_rows
from daskforest.core.tree.structure import Tree
from daskforest.core.tree.unpacking import space_for_tree

_NO_MASK, _NO_SUMS, _NO_LEAVES = np.empty((0, 0), bool), np.empty((0, 0)), np.empty((0, 0), "i4")
_CACHED_CELLS = 2**18
_FEW_ROWS = 32
# What a batch costs, in units of what it saves on one step of one row.
_NODE_COST, _CELL_COST, _TREE_COST, _CALL_COST = 0.4, 0.2, 1000, 15_000


class _Prepared(NamedTuple):
    layout: Layout
    copies: list[np.ndarray]  # which the layout may point into
    n_nodes: int


class Forest:
    """An immutable sequence of trees. X is a float32 or float64 matrix, dense or sparse."""

    # Found on first use. Racing threads find the same, so there is no lock for a fork to inherit.
    _prepared: _Prepared | None = None
    _mean_depth: float | None = None
    _size: int | None = None

    def __init__(self, trees: Iterable[Tree]) -> None:
        self.trees = tuple(trees)

    def __len__(self) -> int:
        return len(self.trees)

    def __getitem__(self, span: slice) -> "Forest":
        return Forest(self.trees[span])

    def __reduce__(self) -> tuple:
        return Forest, (self.trees,)

    def __sizeof__(self) -> int:
        if self._size is None:
            self._size = sum(tree.__sizeof__() for tree in self.trees)
        return self._size

    @property
    def mean_depth(self) -> float:
        """Of the first tree's training rows."""
        if self._mean_depth is None:
            self._mean_depth = self.trees[0].mean_depth()
        return self._mean_depth

    @property
    def width(self) -> int:
        return self.trees[0].width

    def leaves(self, X: Any, mask: np.ndarray | None = None) -> np.ndarray:
        """The node that each row reaches in each tree; unset where `mask[tree, row]` is false."""
        leaves = np.empty((X.shape[0], len(self)), np.int32)
        self._walk(X, mask, _NO_SUMS, leaves)
        return leaves

    def add_values(self, X: Any, out: np.ndarray, mask: np.ndarray | None = None) -> None:
        """Add each tree's value to `out`, in tree order, for the rows that `mask[tree]` picks."""
        if out.shape != (X.shape[0], self.width):
            raise ValueError(f"Expected sums of shape {(X.shape[0], self.width)}, not {out.shape}.")
        if not out.flags.c_contiguous:
            raise ValueError("Expected sums in C order.")
        self._walk(X, mask, out, _NO_LEAVES)

    def predict(self, X: Any) -> np.ndarray:
        sums = np.zeros((X.shape[0], self.width))
        self.add_values(X, sums)
        return np.divide(sums, len(self), out=sums)

    def _prepare(self) -> _Prepared:
        if self._prepared is None:
            copies: list[np.ndarray] = []
            layout = lay_out(self.trees, copies)
            self._prepared = _Prepared(layout, copies, int(layout.trees["n_nodes"].sum()))
        return self._prepared

    def _walk(self, X: Any, mask: np.ndarray | None, sums: np.ndarray, leaves: np.ndarray) -> None:
        prepared = self._prepare()
        layout, n_needed = prepared.layout, len(prepared.layout.column_of)
        if X.shape[1] < n_needed:
            raise ValueError(f"The trees need {n_needed} features, but X has {X.shape[1]}.")
        if X.shape[0] == 0:
            return
        if X.dtype not in (np.float32, np.float64):
            X = X.astype(np.float64)
        if not isinstance(X, np.ndarray) and math.prod(X.shape) <= _CACHED_CELLS:
            X = X.toarray()  # quicker than to pick its columns
        if is_sparse := not isinstance(X, np.ndarray):
            X = X.tocsr()[:, layout.features]
            X.sum_duplicates()

        def outputs(rows: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            return _NO_MASK if mask is None else mask[:, rows].copy(), sums[rows], leaves[rows]

        if self._batches_pay(prepared, X):
            tree = space_for_tree(layout, X.dtype)
            walks, busy = batch_predictor.space_for_walks(), batch_predictor.space_for_busy()
            for rows in _even_slices(X.shape[0], batch_rows(layout, X)):
                batch = as_batch(layout, X[rows])
                batch_predictor.walk_batch(layout, batch, *outputs(rows), tree, walks, busy)
                del batch  # before the next is made
        else:
            space = np.empty(WALKS_AT_ONCE, WALK), np.empty(WALKS_AT_ONCE, np.uint32)
            for rows in _even_slices(X.shape[0], 1 + _CACHED_CELLS // len(layout.features)):
                some = np.ascontiguousarray(X[rows].toarray() if is_sparse else X[rows])
                walk_rows(layout, read_only(some), is_sparse, *outputs(rows), *space)

    def _batches_pay(self, prepared: _Prepared, X: Any) -> bool:
        if X.shape[0] < _FEW_ROWS:
            return False
        n_rows = min(X.shape[0], batch_rows(prepared.layout, X))
        cost = _CALL_COST + _TREE_COST * len(self) + _NODE_COST * prepared.n_nodes
        if isinstance(X, np.ndarray):
            cost += _CELL_COST * n_rows * len(prepared.layout.features)
        return n_rows >= _FEW_ROWS and n_rows * len(self) * self.mean_depth > cost


def _even_slices(n_rows: int, most_rows: int) -> list[slice]:
    size = math.ceil(n_rows / math.ceil(n_rows / most_rows))
    return [slice(start, start + size) for start in range(0, n_rows, size)]
