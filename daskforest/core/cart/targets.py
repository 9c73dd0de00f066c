"""A node's targets as integers that add in any order: what every kind of target provides.

A node is summed up in three steps, each of which also works on blocks of its rows: `measure`
(merge the blocks' `tally` or `extremes`), `frame_node`, then `load_amounts` (add the quads'
`totals`). A node that keeps its value goes on to `measure_spread` (add) and `record_value`.

Sums are kept by *column*. Each row adds a quad of four columns: 1, its weight, and either its
weight under each of two classes, or its scaled target and the part of that above the centre.
Further outputs add further quads; with more classes, each has a column after the first quad.
"""

from typing import Any, NamedTuple

import numpy as np

from daskforest.core.arrays.machine import buffer
from daskforest.core.arrays.scattering import Placement
from daskforest.core.cart.criteria import Channel
from daskforest.core.jit import varies

ROWS, WEIGHT, SUM = range(3)
QUAD = 4


class Frame(NamedTuple):
    """How one node's sums are laid out and scaled."""

    weight: float
    impure: bool
    first_summed: int  # `add_rows` fills the columns in range(first_summed, width)
    width: int
    first: int  # the channels to score are the columns in range(first, stop, stride)
    stop: int
    stride: int
    scale: float  # a target y is summed as (y - origin) * scale
    origin: float  # of the first output
    gain_unit: float  # from a score to the fall in weight x impurity


def make_quads(n_outputs: int, n_rows: int) -> np.ndarray:
    return buffer(n_outputs, QUAD * n_rows, dtype=np.int64)


@varies
def measure(target: Any, rows: np.ndarray, weights: np.ndarray) -> None:
    """Gather the node's targets, and take their totals or extremes."""
    raise NotImplementedError


@varies
def frame_node(target: Any) -> Frame:
    """Choose the columns and the scale for what was measured."""
    raise NotImplementedError


@varies
def channel_of(target: Any, frame: Frame, column: int) -> Channel:
    """One column's totals, as the criteria need them."""
    raise NotImplementedError


@varies
def load_amounts(target: Any, frame: Frame, weights: np.ndarray) -> None:
    """Work out what each of the node's rows adds to a cell."""
    raise NotImplementedError


@varies
def add_rows(
    target: Any, frame: Frame, weights: np.ndarray, placement: Placement, sums: np.ndarray
) -> None:
    """Add rows' amounts to their cells, of `frame.width` columns each."""
    raise NotImplementedError


@varies
def add_bounds(
    target: Any, channel: Channel, running: np.ndarray, column: int, n: int, bounds: np.ndarray
) -> None:
    """Add one channel's bound for the n buckets between consecutive `running` sums."""
    raise NotImplementedError


@varies
def measure_spread(target: Any, frame: Frame, weights: np.ndarray) -> None:
    """Sum what the rows would score if each were a leaf, if the impurity needs that."""


@varies
def record_value(
    target: Any, frame: Frame, columns: np.ndarray, values: np.ndarray, start: int
) -> tuple[int, float]:
    """Write the node's value from `start` on; returns where it stops, and the impurity."""
    raise NotImplementedError
