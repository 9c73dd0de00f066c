"""Where a forest's trees are in memory, so that kernels can read them as they are stored."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from toolz import partition_all

from daskforest.core.arrays.ordering import count_bits
from daskforest.core.jit import Index, kernel, step
from daskforest.core.tree.addresses import INTEGERS, REALS, copy_integers, handles_of, read_integer
from daskforest.core.tree.routing import ORDER, describe_orders
from daskforest.core.tree.structure import LEAF, Tree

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


class Layout(NamedTuple):
    """Valid as long as its trees live, and the `copies` that `lay_out` made."""

    trees: np.ndarray  # TREE: handles of the stored arrays
    blocks: np.ndarray  # BLOCK
    features: np.ndarray  # those that the trees use, beginning with those that any tree orders
    column_of: np.ndarray  # each feature's place in `features`
    orders: np.ndarray  # ORDER: trees x ordered features


def lay_out(trees: Sequence[Tree], copies: list[np.ndarray]) -> Layout:
    table = np.empty(len(trees), TREE)
    for name, kind in _ARRAYS.items():
        table[name] = handles_of([*map(attrgetter(name), trees)], kind, copies)
    table["n_nodes"] = [len(tree.feature) for tree in trees]
    table["n_entries"] = [len(tree.value) for tree in trees]
    n_blocks = -(-table["n_nodes"] // BLOCK_NODES)
    table["first_block"] = n_blocks.cumsum() - n_blocks
    blocks = np.empty(n_blocks.sum(), BLOCK)

    ordered = np.unique(np.concatenate([tree.ordered_features for tree in trees])).astype(np.int64)
    n_features = 1 + max(int(ordered.max(initial=0)), _highest_feature(trees))
    is_used = np.zeros(1 + n_features, bool)  # from LEAF on
    _index_nodes(table, blocks, is_used, np.empty((2, BLOCK_NODES), np.int32))
    is_used[n_features] = True  # so that a forest of lone leaves has a column too
    is_used[ordered + 1] = False
    features = np.append(ordered, np.flatnonzero(is_used[1:]))
    column_of = np.zeros(n_features, np.int32)
    column_of[features] = np.arange(len(features))

    orders = np.zeros((len(trees), len(ordered)), ORDER)
    for number, tree in enumerate(trees):
        if len(tree.ordered_features):
            orders[number, column_of[tree.ordered_features]] = describe_orders(
                tree.category_position, tree.category_count, copies
            )
    return Layout(table, blocks, features, column_of, orders)


def _highest_feature(trees: Sequence[Tree]) -> int:
    groups = partition_all(32, [tree.feature for tree in trees])
    return max(int(np.concatenate(group).max()) for group in groups)


@kernel
def _index_nodes(
    trees: np.ndarray, blocks: np.ndarray, is_used: np.ndarray, scratch: np.ndarray
) -> None:
    for tree in trees:
        n_splits = n_entries = 0
        for start in range(0, tree.n_nodes, BLOCK_NODES):
            size = min(tree.n_nodes - start, BLOCK_NODES)
            feature, count = scratch[0, :size], scratch[1, :size]
            copy_integers(tree.feature, start, feature)
            copy_integers(tree.value_count, start, count)
            block = blocks[tree.first_block + start // BLOCK_NODES]
            block.n_splits, block.n_entries = n_splits, n_entries
            bits = 0
            for i in range(size):
                bits |= int(feature[i] != LEAF) << i
                n_entries += count[i]
            for i in range(size):
                is_used[U(feature[i] + 1)] = True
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
