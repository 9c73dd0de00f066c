"""Trees together, and the rows that are fed to them."""

import math
import threading
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from daskforest.core.jit import read_only
from daskforest.core.tree.layout import Extent, Layout, lay_out, measure_trees
from daskforest.core.tree.predictor import Top, top_space, walk, walking_space
from daskforest.core.tree.structure import Tree

_TILE_ROWS = 2**16  # go through one tree while it is in cache
_TILE_CELLS = 2**20
_NARROW, _WIDE = np.dtype(np.float32), np.dtype(np.float64)
_NO_MASK, _NO_SUMS, _NO_LEAVES = np.empty((0, 0), bool), np.empty(0), np.empty((0, 0), "i4")


class _Layouts:
    """A forest's layouts, made on first use and shared with its slices."""

    def __init__(self, trees: tuple[Tree, ...]) -> None:
        self._trees, self._lock = trees, threading.Lock()
        self._made: dict[np.dtype, Layout] = {}

    @cached_property
    def extent(self) -> Extent:
        return measure_trees(self._trees)

    def of(self, dtype: np.dtype) -> Layout:
        with self._lock:
            if dtype not in self._made:
                self._made[dtype] = lay_out(self._trees, self.extent, dtype)
            return self._made[dtype]


class Forest:
    """An immutable sequence of trees. X is a float32 or float64 matrix, dense or sparse."""

    def __init__(self, trees: Iterable[Tree]) -> None:
        self.trees = tuple(trees)
        self._layouts, self._first = _Layouts(self.trees), 0

    def __len__(self) -> int:
        return len(self.trees)

    def __getitem__(self, span: slice) -> "Forest":
        part, (start, _, stride) = Forest(self.trees[span]), span.indices(len(self))
        if stride == 1:
            part._layouts, part._first = self._layouts, self._first + start
        return part

    def __reduce__(self) -> tuple:
        return Forest, (self.trees,)

    def __sizeof__(self) -> int:
        return self._size

    @cached_property
    def _size(self) -> int:
        return sum(tree.__sizeof__() for tree in self.trees)

    @cached_property
    def mean_depth(self) -> float:
        """Of the first tree's training rows."""
        tree = self.trees[0]
        return float(np.average(tree.node_depths()[~tree.is_split], weights=tree.leaf_rows))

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

    def _walk(self, X: Any, mask: np.ndarray | None, sums: np.ndarray, leaves: np.ndarray) -> None:
        extent, space = self._layouts.extent, walking_space()
        if X.shape[1] < extent.n_used:
            raise ValueError(f"The trees need {extent.n_used} features, but X has {X.shape[1]}.")
        trees = self._first, self._first + len(self)
        tiles = _dense_tiles if isinstance(X, np.ndarray) else _sparse_tiles
        tops: dict[np.dtype, Top] = {}
        for rows, tile, gaps in tiles(X, extent):
            if tile.dtype not in tops:  # no later tile is longer
                tops[tile.dtype] = top_space(len(tile), extent.n_used, len(self), tile.dtype)
            block = read_only(tile), tile if extent.n_spare else np.empty((0, 0), tile.dtype), gaps
            picks = _NO_MASK if mask is None else mask[:, rows].copy()
            walk(
                self._layouts.of(tile.dtype),
                trees,
                block,
                picks,
                sums[rows].ravel(),
                leaves[rows],
                space,
                tops[tile.dtype],
            )


def _row_slices(n_rows: int, n_columns: int) -> list[slice]:
    size = min(max(_TILE_CELLS // n_columns, 80), _TILE_ROWS)
    return [slice(start, start + size) for start in range(0, n_rows, size)]


def _in_word_type(values: np.ndarray, extent: Extent) -> np.ndarray:
    """C-ordered, and float32 wherever that changes nothing."""
    if extent.fits_32_bits:
        if values.dtype == _NARROW:
            return np.ascontiguousarray(values)
        with np.errstate(over="ignore"):
            if not _is_rounded(values[:1].astype(_NARROW), values[:1]):  # most fail at once
                narrow = values.astype(_NARROW, order="C")
                if len(values) == 1 or not _is_rounded(narrow, values):
                    return narrow
    return np.ascontiguousarray(values, _WIDE)


def _is_rounded(narrow: np.ndarray, values: np.ndarray) -> bool:
    return bool(np.count_nonzero(narrow != values) > np.count_nonzero(narrow != narrow))


def _dense_tiles(X: np.ndarray, extent: Extent) -> Iterator[tuple[slice, np.ndarray, bool]]:
    for rows in _row_slices(*X.shape):
        tile = _in_word_type(X[rows], extent)
        gaps = math.isnan(np.maximum.reduce(tile, None))
        if extent.n_spare:
            spare = np.empty((len(tile), extent.n_spare), tile.dtype)
            tile = np.concatenate([tile[:, : extent.n_used], spare], axis=1)
        yield rows, tile, gaps


def _sparse_tiles(X: Any, extent: Extent) -> Iterator[tuple[slice, np.ndarray, bool]]:
    """A few rows at a time are written into one matrix of zeros, and rubbed out again."""
    X = X.tocsr()
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    data, n_columns = _in_word_type(X.data, extent), X.shape[1] + extent.n_spare
    gaps, slices = bool(np.isnan(data).any()), _row_slices(X.shape[0], n_columns)
    # Most rows take the same turns, so a column's values belong together.
    zeros = np.zeros((min(slices[0].stop, X.shape[0]) if slices else 0, n_columns), data.dtype, "F")
    for rows in slices:
        ends = X.indptr[rows.start : rows.stop + 1]
        entries, size = slice(ends[0], ends[-1]), len(ends) - 1
        tile = zeros.ravel("F")[: size * n_columns].reshape((size, n_columns), order="F")
        cells = np.repeat(np.arange(len(tile)), np.diff(ends)), X.indices[entries]
        tile[cells] = data[entries]
        yield rows, tile, gaps
        tile[cells] = 0
        tile[:, extent.n_used : extent.n_used + extent.n_spare] = 0
