"""Searching each block of training rows for each block of rows, and merging what is found."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from dask.delayed import Delayed

from daskforest.core.analysis.neighbors import (
    LeafIndex,
    index_leaves,
    merge_ranks,
    positions_of,
    rank_nearest,
    trees_shared,
)
from daskforest.graph.blocks import Blocks, array_of, is_lazy
from daskforest.graph.mapping import THREAD_WALKS, map_forest
from daskforest.graph.runner import Runner
from daskforest.graph.tasks import merged, share, tasks
from daskforest.graph.threads import map_evenly

WALKS_A_SEARCH = 10  # for one row in one tree

Found = tuple[np.ndarray, int]  # ranks, and the number of training rows searched


def find_neighbors(train_leaves: Any, leaves: Any, k: int, n_jobs: int | None) -> tuple[Any, Any]:
    """Positions and proximities, from two tables of leaves, rows x trees."""
    n_trees, train = leaves.shape[1], Blocks.of(train_leaves)
    if train.lengths is not None:
        _check_enough_rows(train.n_rows, k)
    proximities = partial(_proximities, n_trees)
    if not (train.lazy or is_lazy(leaves)):
        index, cost = _index(train_leaves, n_jobs), n_trees * WALKS_A_SEARCH
        ranks = map_forest(partial(_walk, k), index, leaves, n_jobs=n_jobs, cost=cost)
        return positions_of(ranks), proximities(ranks)

    if hasattr(leaves, "divisions"):
        leaves = leaves.optimize()  # which may merge partitions
    indexes = tasks("index-leaves", _index, [[part] for part in _parts(train)])
    blocks = _parts(Blocks.of(leaves))
    searches = tasks(
        "search", _search, [(k, index, block) for block in blocks for index in indexes]
    )
    found = [
        [merged("merge-neighbors", merge_ranks, searches[start : start + len(indexes)])]
        for start in range(0, len(searches), len(indexes))
    ]
    by_block = tasks("neighbors", _checked_ranks, found)
    if is_lazy(leaves):
        ranks = _collection(leaves, blocks, by_block, k)
        over = ranks.map_partitions if hasattr(ranks, "divisions") else ranks.map_blocks
        return over(positions_of), over(proximities)
    with Runner(n_jobs, lazy=True) as runner:
        [ranks] = runner.compute(by_block)
    return positions_of(ranks), proximities(ranks)


def _index(leaves: Any, n_jobs: int | None = 1) -> LeafIndex:
    n_shares = leaves.size / THREAD_WALKS
    return index_leaves(np.asarray(leaves), partial(map_evenly, n_shares=n_shares, n_jobs=n_jobs))


def _parts(blocks: Blocks) -> list[Delayed]:
    return blocks.parts if blocks.lazy else [share(blocks.parts[0], "leaves")]


def _collection(leaves: Any, blocks: list[Delayed], ranks: list[Delayed], k: int) -> Any:
    """The blocks' ranks as a Dask array or frame with the rows of `leaves`."""
    if hasattr(leaves, "chunks"):
        return array_of(ranks, (leaves.chunks[0], (k,)), np.int64)
    import dask.dataframe as dd

    parts = tasks("neighbors", _on_index, zip(ranks, blocks, strict=True))
    meta = _on_index(np.empty((0, k), np.int64), dd.utils.make_meta(leaves))
    return dd.from_delayed(parts, meta, leaves.divisions, verify_meta=False)


def _on_index(ranks: np.ndarray, block: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(ranks, block.index)


def _walk(k: int, index: LeafIndex, leaves: np.ndarray, _: None) -> np.ndarray:
    return rank_nearest(k, index, leaves)


def _search(k: int, index: LeafIndex, leaves: Any) -> Found:
    return rank_nearest(k, index, np.asarray(leaves)), index.rows.shape[1]


def _checked_ranks(found: Found) -> np.ndarray:
    ranks, n_rows = found
    _check_enough_rows(n_rows, ranks.shape[1])
    return ranks


def _check_enough_rows(n_rows: int, k: int) -> None:
    if k > n_rows:
        raise ValueError(f"k is {k:,}, but X_train has only {n_rows:,} rows.")


def _proximities(n_trees: int, ranks: np.ndarray) -> np.ndarray:
    return trees_shared(ranks) / n_trees
