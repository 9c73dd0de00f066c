"""A forest whose trees stay in a store, and ways to go through any forest in bounded memory."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from daskforest.core.tree.forest import Forest
from daskforest.core.tree.structure import Tree
from daskforest.storage.store import TreeFolder

BATCH_BYTES = 1 << 24
READERS = 4  # hide an object store's latency


@dataclass(frozen=True)
class StoredTree:
    """Where a tree is, and what is known of it without reading it."""

    folder: TreeFolder
    seed: int
    n_bytes: int  # once read
    n_leaves: int

    def read(self) -> Tree:
        return self.folder.read(self.seed)


class StoredForest(Forest):
    """Has `Forest`'s methods, but each call reads the trees from the store, a batch at a time."""

    def __init__(self, records: Sequence[StoredTree]) -> None:
        self.records = tuple(records)

    @property
    def trees(self) -> Any:  # type: ignore[override]
        return _TreeReader(self)

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, span: slice) -> StoredForest:
        return StoredForest(self.records[span])

    def __reduce__(self) -> tuple:
        return StoredForest, (self.records,)

    def __sizeof__(self) -> int:
        return self.records.__sizeof__()

    @property
    def folder(self) -> TreeFolder:
        return self.records[0].folder

    @property
    def width(self) -> int:  # type: ignore[override]
        return self.folder.width

    @cached_property
    def mean_depth(self) -> float:
        return self[:1].read().mean_depth

    def read(self) -> Forest:
        with ThreadPoolExecutor(READERS) as pool:
            return Forest(pool.map(StoredTree.read, self.records))

    @cached_property
    def _read_once(self) -> Forest:
        return self.read()

    @property
    def stays_in_memory(self) -> bool:
        """Once read, if it is no more than any pass holds."""
        return size_of(self) <= BATCH_BYTES

    def batches(self) -> Iterator[Forest]:
        if self.stays_in_memory:
            yield self._read_once
        else:
            yield from (self[span].read() for span in batch_spans(self, BATCH_BYTES))

    def leaves(self, X: Any, mask: np.ndarray | None = None) -> np.ndarray:
        return np.hstack([trees.leaves(X, own) for trees, own in self._with_masks(mask)])

    def add_values(self, X: Any, out: np.ndarray, mask: np.ndarray | None = None) -> None:
        for trees, own in self._with_masks(mask):
            trees.add_values(X, out, own)

    def _with_masks(self, mask: np.ndarray | None) -> Iterator[tuple[Forest, np.ndarray | None]]:
        start = 0
        for trees in self.batches():
            yield trees, None if mask is None else mask[start : start + len(trees)]
            start += len(trees)


@dataclass(frozen=True)
class _TreeReader(Sequence):
    forest: StoredForest

    def __len__(self) -> int:
        return len(self.forest)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self.forest[index].trees
        return self.forest.records[index].read()

    def __iter__(self) -> Iterator[Tree]:
        return (tree for batch in self.forest.batches() for tree in batch.trees)


def as_forest(trees: Sequence) -> Forest:
    """The forest of trees, or of the records of stored trees."""
    return StoredForest(trees) if isinstance(trees[0], StoredTree) else Forest(trees)


def trees_or_records(forest: Forest) -> list:
    """The inverse of `as_forest`."""
    return list(forest.records if isinstance(forest, StoredForest) else forest.trees)


def batches(forest: Any) -> Iterator[Any]:
    """The trees in memory and in order: a stored forest's in batches, and any other's whole."""
    return forest.batches() if isinstance(forest, StoredForest) else iter([forest])


def batch_spans(forest: Forest, most_bytes: float) -> list[slice]:
    """Runs of trees that each take at most `most_bytes`, or else are a single tree."""
    starts, held = [0], 0
    for number, size in enumerate(tree_sizes(forest)):
        if held and held + size > most_bytes:
            starts.append(number)
            held = 0
        held += size
    return [slice(*bounds) for bounds in pairwise([*starts, len(forest)])]


def tree_sizes(forest: Forest) -> list[int]:
    if isinstance(forest, StoredForest):
        return [record.n_bytes for record in forest.records]
    return [tree.__sizeof__() for tree in forest.trees]


def size_of(forest: Any) -> int:
    """The bytes that the trees take in memory, or would if they were read."""
    return sum(tree_sizes(forest)) if isinstance(forest, StoredForest) else forest.__sizeof__()


def leaf_counts(forest: Forest) -> list[int]:
    if isinstance(forest, StoredForest):
        return [record.n_leaves for record in forest.records]
    return [len(tree.leaf_rows) for tree in forest.trees]


def seeds_of(forest: Forest) -> list[int]:
    return [tree.seed for tree in trees_or_records(forest)]
