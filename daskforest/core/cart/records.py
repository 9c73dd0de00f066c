"""The records that the grower keeps in arrays, since compiled code cannot make objects."""

import numpy as np


def _record(**fields: str) -> np.dtype:
    return np.dtype((np.record, np.dtype(list(fields.items()), align=True)))


# Where a feature's keys and values are.
FEATURE = _record(
    offset="u4",  # in a packed row
    mask="u4",
    missing_key="i8",  # one more than the highest rank
    value_start="i8",
    level_start="i8",  # in this tree's level orders, or -1
)

# One feature's keys in one node. A feature with gaps gives two lines: gaps last, and gaps first.
LINE = _record(
    feature="i8",
    order="i8",  # in which ties are settled
    missing_left="i8",  # if 1, keys are one more than ranks, to make room
    slot="i8",  # of its keys in the workspace
    is_plain="?",  # the slot holds every row's own key
    n_items="i8",  # rows that have a key there; a sparse line's other rows are zeros
    low="i8",
    high="i8",
    highest_present="i8",
    first_cell="i8",
    n_cells="i8",
    shift="i8",  # a cell holds 2**shift keys; negative if cells are ranks among the rows
    exact="?",  # every cut that counts is between cells
    three_way="?",  # cells are divided at `lower_cut` and `upper_cut`
    lower_cut="i8",
    upper_cut="i8",
    threshold="f8",  # an extra tree's
)

# The best cut so far in one node.
CUT = _record(
    score="f8",
    feature="i8",
    order="i8",
    missing_left="i8",
    key="i8",  # the highest that would go left
    slot="i8",  # of the feature's keys, while they are at hand
    threshold="f8",
    left_value="f8",
    right_value="f8",
)

NODE = _record(
    key="u8",
    rows="i8",
    n_left="i8",
    start="i8",  # of its rows in the bag
    depth="i4",
    left="i4",  # its left child, with the right one next; 0 for a leaf
    feature="i4",
    value_count="i4",
    value_start="i8",
    below="i4",  # the keys on either side of its cut
    above="i4",
    threshold="f8",
    missing_left="?",
    left_is_lower="?",
    gain="f8",
    weight="f8",
    impurity="f8",
    lower="f8",  # bounds on its value, from monotonic constraints above it
    upper="f8",
    middle="f8",  # the bound between its children, or NaN
)
