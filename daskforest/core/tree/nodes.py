"""A node while its tree grows: its record, its rows and their statistics."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daskforest.core.arrays.buffers import record_type
from daskforest.core.jit import step
from daskforest.core.tree.seeds import CHILD, ROOT, derive, derive_seeds

type Record = np.recarray  # one element of an array of records; its fields are attributes

NODE = record_type(
    seed="u8",
    n_rows="i8",
    weight="f8",
    impurity="f8",
    lower="f8",  # bounds on its value, from monotonic constraints above it
    upper="f8",
    gain="f8",
    threshold="f8",  # NaN while only the ranks on either side of it are known
    rank_below="i4",
    rank_above="i4",
    feature="i4",
    left="i4",  # its left child, with the right one next
    depth="i4",
    start="i4",  # of its rows, in the grower's buffers
    value_start="i4",
    value_count="i4",
    missing_left="?",
    is_split="?",
)


class NodeRows(NamedTuple):
    """The distinct in-bag rows of a node, or of one block of it."""

    ids: np.ndarray
    weights: np.ndarray  # whole numbers, so that they add in any order
    targets: np.ndarray  # outputs x rows


# A side of a split is described by sums over its rows, called statistics. These two come first.
ROWS, WEIGHT, FIRST_SUM = range(3)


class NodeStats(NamedTuple):
    """What a criterion has found out about a node, and which statistics it keeps for it."""

    weight: float
    impure: bool
    first_in_bin: int  # a histogram's bin holds `width` statistics, from this one on
    width: int
    first_scored: int  # a score adds a term for each statistic in range(first_scored, stop, step)
    stop: int
    step: int
    origin: float  # a target y is summed as (y - origin) * scale
    scale: float
    gain_unit: float  # from a score to the fall in weight x impurity


def root_nodes(tree_seeds: Sequence[int]) -> np.ndarray:
    roots = np.zeros(len(tree_seeds), NODE)
    roots["seed"], roots["lower"], roots["upper"] = derive_seeds(tree_seeds, ROOT), -np.inf, np.inf
    return roots


@step
def start_child(parent: Record, side: int, start: int, n_rows: int, child: Record) -> None:
    child.seed = derive(parent.seed, CHILD + side)
    child.start, child.n_rows = start, n_rows
    child.lower, child.upper = parent.lower, parent.upper
    child.depth = parent.depth + 1
