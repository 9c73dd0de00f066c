"""Where a forest's trees are in memory, so that kernels can read them as they are stored."""

from collections.abc import Sequence
from itertools import batched, compress, count
from typing import Any, NamedTuple

import numpy as np

from daskforest.core.arrays.ordering import count_bits
from daskforest.core.jit import Index, kernel, step
from daskforest.core.tree.addresses import (
    INTEGERS,
    REALS,
    copy_integers,
    handles_of,
    moved_on,
    read_integer,
)
from daskforest.core.tree.routing import ORDER, describe_orders
from daskforest.core.tree.structure import AXES, LEAF, NODES, ORDERS, VALUES, Tree, TreeBatch

U = np.uint64
_ARRAYS = {
    "feature": INTEGERS,
    "threshold": REALS,
    "missing_left": INTEGERS,
    "value_count": INTEGERS,
    "value_column": INTEGERS,
    "value": REALS,
}
_SIZES = "n_nodes", "n_entries", "first_block"
TREE = np.dtype((np.record, [(name, "i8") for name in [*_ARRAYS, *_SIZES]]))

# Thresholds are stored by split and values by entry, so a node needs to know how many of each
# come before it. That is kept for every 32nd node, and counted from there. In a plain block, each
# leaf has one entry and each split none.
BLOCK_NODES = 32
_BLOCK_FIELDS = "is_split", "n_splits", "n_entries", "is_plain"
BLOCK = np.dtype((np.record, [(name, "u4") for name in _BLOCK_FIELDS]))
_CHUNK = 32 * BLOCK_NODES  # that are widened at a time
_NONE = np.empty(0, np.int64)


class Layout(NamedTuple):
    """Valid as long as its trees live, and the `copies` that `lay_out` made."""

    trees: np.ndarray  # TREE: handles of the stored arrays
    blocks: np.ndarray  # BLOCK
    features: np.ndarray  # those that the trees use, beginning with those that any tree orders
    column_of: np.ndarray  # each feature's place in `features`
    orders: np.ndarray  # ORDER: trees x ordered features


def lay_out(trees: Sequence[Tree], copies: list[np.ndarray]) -> Layout:
    batches, batch_of, starts, lengths = _locate(trees)

    def handles(name: str, kind: tuple[np.dtype, ...]) -> np.ndarray:
        of_batches = handles_of([batch.arrays[name] for batch in batches], kind, copies)
        return moved_on(np.take(of_batches, batch_of), kind, starts[AXES[name]])

    table = np.empty(len(trees), TREE)
    for name, kind in _ARRAYS.items():
        table[name] = handles(name, kind)
    table["n_nodes"], table["n_entries"] = lengths[NODES], lengths[VALUES]
    n_blocks = -(-lengths[NODES] // BLOCK_NODES)
    table["first_block"] = n_blocks.cumsum() - n_blocks
    blocks = np.empty(n_blocks.sum(), BLOCK)

    ordering = list(compress(trees, lengths[ORDERS].tolist()))
    listed = np.concatenate([_NONE, *[tree.ordered_features for tree in ordering]], dtype=np.int64)
    ordered = np.unique(listed)
    n_features = 1 + max(int(ordered.max(initial=0)), _highest_feature(batches))
    is_used = np.zeros(1 + n_features, bool)  # from LEAF on
    _index_nodes(table, blocks, is_used, np.empty((2, _CHUNK), np.int32))
    is_used[n_features] = True  # so that a forest of lone leaves has a column too
    is_used[ordered + 1] = False
    features = np.append(ordered, np.flatnonzero(is_used[1:]))
    column_of = np.zeros(n_features, np.int32)
    column_of[features] = np.arange(len(features))

    orders = np.zeros((len(trees), len(ordered)), ORDER)
    if ordering:
        counts = np.concatenate([tree.category_count for tree in ordering], dtype=np.int64)
        owners = np.arange(len(trees)).repeat(lengths[ORDERS])
        positions = handles("category_position", INTEGERS)
        orders[owners, column_of[listed]] = describe_orders(positions, owners, counts)
    return Layout(table, blocks, features, column_of, orders)


def _locate(trees: Sequence[Tree]) -> tuple[list[TreeBatch], np.ndarray, np.ndarray, np.ndarray]:
    """The trees' batches, and each tree's among them. Then its starts and lengths: axes x trees."""
    holders, numbers = zip(*map(Tree.place, trees), strict=True)
    batches = dict(zip(dict.fromkeys(holders), count()))
    batch_of = np.array([batches[batch] for batch in holders])
    bounds = np.concatenate([batch.bounds for batch in batches])
    rows = np.cumsum([0, *[len(batch.bounds) for batch in batches]])[batch_of] + numbers
    return list(batches), batch_of, bounds[rows].T, (bounds[rows + 1] - bounds[rows]).T


def _highest_feature(batches: Sequence[TreeBatch]) -> int:
    groups = batched([batch.arrays["feature"] for batch in batches], 32, strict=False)
    return max(int(np.concatenate(group).max()) for group in groups)


@kernel
def _index_nodes(
    trees: np.ndarray, blocks: np.ndarray, is_used: np.ndarray, scratch: np.ndarray
) -> None:
    first_unused = 0
    for tree in trees:
        n_splits = n_entries = 0
        for chunk in range(0, tree.n_nodes, _CHUNK):
            n = min(tree.n_nodes - chunk, _CHUNK)
            feature, counts = scratch[0, :n], scratch[1, :n]
            copy_integers(tree.feature, chunk, feature)
            copy_integers(tree.value_count, chunk, counts)
            while first_unused < len(is_used) and is_used[first_unused]:
                first_unused += 1
            for i in range(n if first_unused < len(is_used) else 0):
                is_used[U(feature[i] + 1)] = True
            for start in range(0, n, BLOCK_NODES):
                size = min(n - start, BLOCK_NODES)
                block = blocks[U(tree.first_block + (chunk + start) // BLOCK_NODES)]
                block.n_splits, block.n_entries = n_splits, n_entries
                bits = 0
                for i in range(BLOCK_NODES):  # a fixed length vectorises with nothing left over
                    bits |= int((scratch[0, U(start + i)] != LEAF) & (i < size)) << i
                    n_entries += scratch[1, U(start + i)] * (i < size)
                block.is_split = bits
                block.is_plain = n_entries - block.n_entries == size - count_bits(U(bits))
                n_splits += count_bits(U(bits))


@step
def split_number(blocks: np.ndarray, first_block: Index, node: Index) -> Index:
    """How many splits come before the node."""
    block = blocks[U(first_block) + U(node) // U(BLOCK_NODES)]
    earlier = (1 << (np.int64(node) & BLOCK_NODES - 1)) - 1
    return np.int64(block.n_splits) + count_bits(U(block.is_split & earlier))


@step
def first_entry(blocks: np.ndarray, tree: Any, node: int) -> Index:
    """Where the node's values start."""
    block, start = blocks[U(tree.first_block + node // BLOCK_NODES)], node - node % BLOCK_NODES
    entry = np.int64(block.n_entries)
    if block.is_plain:
        n_splits = split_number(blocks, tree.first_block, node) - block.n_splits
        return entry + node - start - n_splits
    for earlier in range(start, node):
        entry += read_integer(tree.value_count, earlier)
    return entry
