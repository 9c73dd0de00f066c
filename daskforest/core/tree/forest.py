"""Trees together, and the rows that are fed to them."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from daskforest.core.tree.batch_predictor import OUT_OF_BAG, best_batch_rows, walk_batch
from daskforest.core.tree.layout import Layout, lay_out
from daskforest.core.tree.predictor import walk_rows
from daskforest.core.tree.sparse_predictor import walk_sparse
from daskforest.core.tree.structure import LEAF, Tree

_NO_MASK, _NO_SUMS, _NO_LEAVES = np.empty((0, 0), bool), np.empty((0, 0)), np.empty((0, 0), "i4")
_CACHED_CELLS, _MOST_CELLS = 2**18, 2**22
_FEW_ROWS, _SPARSE_ROWS = 32, 2**15
# Rough costs in nanoseconds, which choose among the walks.
_STEP_IN_PLACE, _STEP_IN_BATCH = 4.5, 0.8
_COPY_CELL, _UNPACK_NODE, _START_TREE, _START_BATCH = 0.8, 0.9, 1000, 40_000
_SPARSE_NODE, _SPARSE_ENTRY = 5, 0.6


class _Prepared(NamedTuple):
    layout: Layout
    copies: list[np.ndarray]  # which the layout may point into
    mean_nodes: float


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

    def __getitem__(self, span: slice) -> Forest:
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
    def mean_nodes(self) -> float:
        return self._prepare().mean_nodes

    @property
    def width(self) -> int:
        return self.trees[0].width

    @property
    def layout(self) -> Layout:
        return self._prepare().layout

    def leaves(self, X: Any, mask: np.ndarray | None = None) -> np.ndarray:
        """The node that each row reaches in each tree; unset where `mask[tree, row]` is false."""
        leaves = np.empty((X.shape[0], len(self)), np.int32)
        self._walk(X, mask, _NO_SUMS, leaves)
        return leaves

    def add_values(self, X: Any, out: np.ndarray, mask: np.ndarray | None = None) -> None:
        """Add each tree's value to `out`, in tree order, for the rows that `mask[tree]` picks."""
        self._check_sums(X, out)
        self._walk(X, mask, out, _NO_LEAVES)

    def add_votes(self, X: Any, out: np.ndarray, n_votes: int) -> None:
        """Add trees' class shares, at least until each row's winner is sure. These trees may be
        some of a forest of `n_votes`."""
        self._check_sums(X, out)
        self._walk(X, None, out, _NO_LEAVES, n_votes)

    def _check_sums(self, X: Any, out: np.ndarray) -> None:
        if out.shape != (X.shape[0], self.width):
            raise ValueError(f"Expected sums of shape {(X.shape[0], self.width)}, not {out.shape}.")
        if not out.flags.c_contiguous:
            raise ValueError("Expected sums in C order.")

    def predict(self, X: Any) -> np.ndarray:
        sums = np.zeros((X.shape[0], self.width))
        self.add_values(X, sums)
        return np.divide(sums, len(self), out=sums)

    def _prepare(self) -> _Prepared:
        if self._prepared is None:
            copies: list[np.ndarray] = []
            layout = lay_out(self.trees, copies)
            self._prepared = _Prepared(layout, copies, float(layout.trees["n_nodes"].mean()))
        return self._prepared

    def _walk(
        self,
        X: Any,
        mask: np.ndarray | None,
        sums: np.ndarray,
        leaves: np.ndarray,
        n_votes: int = 0,
    ) -> None:
        prepared = self._prepare()
        layout, n_needed = prepared.layout, len(prepared.layout.column_of)
        if X.shape[1] < n_needed:
            raise ValueError(f"The trees need {n_needed} features, but X has {X.shape[1]}.")
        if X.shape[0] == 0:
            return
        if X.dtype not in (np.float32, np.float64):
            X = X.astype(np.float64)
        if not isinstance(X, np.ndarray):
            X = X.tocsr()
        walk, most_rows = self._choose_walk(prepared, X, 1 if mask is None else OUT_OF_BAG)
        if walk is walk_batch:
            walk = partial(walk_batch, n_votes=n_votes)
        size = math.ceil(X.shape[0] / math.ceil(X.shape[0] / most_rows))
        for start in range(0, X.shape[0], size):
            rows = slice(start, start + size)
            some = X if size == X.shape[0] else X[rows]
            if walk is not walk_sparse and not isinstance(some, np.ndarray):
                some = some.toarray()
            picks = _NO_MASK if mask is None else mask[:, rows].copy()
            walk(layout, some, picks, sums[rows], leaves[rows])

    def _choose_walk(self, prepared: _Prepared, X: Any, share: float = 1) -> tuple[Callable, int]:
        """The quickest walk, and the most rows to give it at a time. Each tree takes a `share` of
        the rows."""
        is_dense, layout = isinstance(X, np.ndarray), prepared.layout
        n_columns = len(layout.features) if is_dense else X.shape[1]
        in_place = walk_rows, 1 + _CACHED_CELLS // n_columns
        if X.shape[0] < _FEW_ROWS:
            return in_place
        batch_rows = best_batch_rows(layout, prepared.mean_nodes, n_columns, X.dtype, self.width)
        batch_rows = min(batch_rows, 1 + _MOST_CELLS // n_columns)
        # The costs are for one row in one tree.
        costs = {in_place: _STEP_IN_PLACE * self.mean_depth * share}
        copying = _COPY_CELL * n_columns / len(self)
        if batch_rows >= _FEW_ROWS:
            shared = _UNPACK_NODE * prepared.mean_nodes + _START_TREE + _START_BATCH / len(self)
            own = _STEP_IN_BATCH * self.mean_depth * share + copying
            costs[walk_batch, batch_rows] = own + shared / min(X.shape[0], batch_rows)
        if not is_dense and layout.orders.size == 0:
            tested = self.trees[0].feature
            n_entries = np.bincount(X.indices, minlength=n_columns)[tested[tested != LEAF]].sum()
            shared = _SPARSE_NODE * prepared.mean_nodes / min(X.shape[0], _SPARSE_ROWS)
            own = _SPARSE_ENTRY * n_entries / X.shape[0]
            costs[walk_sparse, _SPARSE_ROWS] = own + shared - copying  # the others make X dense
        return min(costs, key=costs.__getitem__)
