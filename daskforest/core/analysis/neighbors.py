"""The training rows that share a leaf with a row in the most trees.

Each is held as one integer, its rank: the trees shared, above its position counted backwards.
So the greatest ranks are the nearest rows, the earliest first, and blocks merge by sorting.
"""

from typing import NamedTuple

import numpy as np

from daskforest.core.jit import kernel, read_only, step
from daskforest.core.tree.by_column import MapSpans

POSITION_BITS = 40
LAST_POSITION = (1 << POSITION_BITS) - 1
TILE_VALUES = 1 << 20


class LeafIndex(NamedTuple):
    """A block of training rows, sorted for each tree by their leaves in it. Trees by rows."""

    leaves: np.ndarray
    rows: np.ndarray


def index_leaves(leaves: np.ndarray, map_spans: MapSpans) -> LeafIndex:
    """`leaves` is rows x trees, and `map_spans` takes spans of the trees."""
    index = LeafIndex(*(np.empty(leaves.shape[::-1], dtype) for dtype in (leaves.dtype, np.uint32)))

    def sort(trees: slice) -> None:
        index.leaves[trees], numbers = leaves[:, trees].T, np.arange(len(leaves))
        for tree_leaves, rows in zip(index.leaves[trees], index.rows[trees], strict=True):
            keys = tree_leaves.astype(np.int64) << 32 | numbers  # far quicker than an argsort
            keys.sort()
            tree_leaves[:], rows[:] = keys >> 32, keys

    map_spans(sort, leaves.shape[1])
    return index


def rank_nearest(k: int, index: LeafIndex, leaves: np.ndarray) -> np.ndarray:
    """Rows x k: the greatest ranks in the block, falling. Negative if it has too few rows."""
    n_trees, n_rows = index.rows.shape
    ranks, tile_rows = np.full((len(leaves), k), -1), max(1, TILE_VALUES // n_trees)
    counts, met = np.zeros(n_rows, np.int32), np.empty(n_rows + 1, np.uint32)
    for start in range(0, len(leaves), tile_rows):
        tile = leaves[start : start + tile_rows]
        spans = np.empty((len(tile), n_trees, 2), np.int64)
        for tree, sorted_leaves in enumerate(index.leaves):
            spans[:, tree] = sorted_leaves.searchsorted(np.c_[tile[:, tree], tile[:, tree] + 1])
        _count_shared(read_only(index.rows), spans, counts, met, ranks[start:])
    return ranks


def merge_ranks(*blocks: tuple[np.ndarray, int]) -> tuple[np.ndarray, int]:
    """The ranks in, and the length of, blocks that follow each other, as if they were one."""
    shifted, n_rows = [], 0
    for ranks, length in blocks:
        shifted.append(ranks - n_rows)
        n_rows += length
    falling = np.sort(np.hstack(shifted))[:, ::-1]
    return falling[:, : shifted[0].shape[1]].copy(), n_rows


def positions_of(ranks: np.ndarray) -> np.ndarray:
    return LAST_POSITION - (ranks & LAST_POSITION)


def trees_shared(ranks: np.ndarray) -> np.ndarray:
    return ranks // (LAST_POSITION + 1)


@kernel
def _count_shared(
    rows: np.ndarray,
    spans: np.ndarray,
    counts: np.ndarray,
    met: np.ndarray,
    ranks: np.ndarray,
) -> None:
    for query in range(len(spans)):
        n_met = 0
        for tree in range(len(rows)):
            for row in rows[tree, spans[query, tree, 0] : spans[query, tree, 1]]:
                met[n_met] = row
                n_met += counts[row] == 0
                counts[row] += 1
        nearest = ranks[query]
        for row in range(min(len(nearest), len(counts))):  # in case too few rows share a leaf
            if counts[row] == 0:
                _insert(nearest, LAST_POSITION - row)
        for row in met[:n_met]:
            _insert(nearest, np.int64(counts[row]) << POSITION_BITS | LAST_POSITION - np.int64(row))
            counts[row] = 0


@step
def _insert(nearest: np.ndarray, rank: int | np.int64) -> None:
    at = len(nearest) - 1
    if rank > nearest[at]:
        while at > 0 and nearest[at - 1] < rank:
            nearest[at] = nearest[at - 1]
            at -= 1
        nearest[at] = rank
