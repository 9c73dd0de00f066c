"""The top of a stored tree."""

from dataclasses import replace

import numpy as np

from daskforest.core.tree.structure import LEAF, Tree, narrowed


def truncate(tree: Tree, min_samples_split: int = 2, max_depth: int | None = None) -> Tree:
    """The tree that these limits would have grown from the same seed."""
    stops = tree.node_rows() < min_samples_split
    if max_depth is not None:
        stops |= tree.node_depths() >= max_depth
    was_split, counts = tree.is_split, tree.value_count.astype(np.intp)
    if not (stops & was_split).any():
        return tree
    heir = np.arange(tree.n_nodes)  # the node itself, or the new leaf that takes it in
    for splits, left in tree.splits_by_depth():
        gone = stops[splits] | (heir[splits] != splits)
        heir[left[gone]] = heir[left[gone] + 1] = heir[splits[gone]]
    kept = heir == np.arange(tree.n_nodes)
    splits = kept & was_split & ~stops
    leaves, weights = kept & ~splits, tree.node_weights()

    # A new leaf with no value of its own gets the weighted mean of the leaves below it.
    owner = np.repeat(np.arange(tree.n_nodes), counts)
    used = kept[owner] | (counts[heir[owner]] == 0)
    owner, column = owner[used], tree.value_column[used]
    amounts = tree.value[used] * (weights[owner] / weights[heir[owner]])
    entries, entry_of = np.unique(heir[owner] * tree.width + column, return_inverse=True)

    arrays = {
        "feature": np.where(splits, tree.feature, np.int32(LEAF))[kept],
        "value_count": np.bincount(entries // tree.width, minlength=tree.n_nodes)[kept],
        "threshold": tree.threshold[splits[was_split]],
        "missing_left": tree.missing_left[splits[was_split]],
        "gain": tree.gain[splits[was_split]],
        "leaf_rows": tree.node_rows()[leaves],
        "leaf_weight": weights[leaves],
        "leaf_impurity": tree.node_impurities()[leaves],
        "value_column": entries % tree.width,
        "value": np.bincount(entry_of, amounts),
    }
    changes: dict = {name: narrowed(array) for name, array in arrays.items()}
    return replace(tree, **changes)
