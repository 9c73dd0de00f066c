"""Ranges of raw feature values, in which the sharded plan sums a node's rows."""

from typing import NamedTuple

import numpy as np


class Cells(NamedTuple):
    """Ranges of drawn features' values, none empty, with the sums of the values up to each."""

    draw: np.ndarray
    low: np.ndarray
    high: np.ndarray
    before: np.ndarray
    after: np.ndarray

    def at(self, index: np.ndarray | slice) -> "Cells":
        return Cells(*(field[index] for field in self))

    def joined(self, other: "Cells") -> "Cells":
        return Cells(*map(np.concatenate, zip(self, other, strict=True)))


def quantiles(sample: np.ndarray, n_cells: int) -> np.ndarray:
    values = np.sort(sample[~np.isnan(sample)])
    return np.unique(values[np.arange(1, n_cells) * len(values) // n_cells] if len(values) else [])


def edges_within(cells: Cells, n_parts: int) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
    """Edges that fence off each cell, and divide it evenly. The cells must be in order.

    Returns the draws, the inner edges of each, and for each cell of that grid its owner, or -1.
    """
    low, high, steps = cells.low[:, None], cells.high[:, None], np.arange(n_parts) / max(n_parts, 1)
    inner = np.maximum(low, -1e308) * (1 - steps) + np.minimum(high, 1e308) * steps
    inner[:, :1] = low  # whatever the rounding, the lowest value is parted from the highest
    inner = np.maximum.accumulate(np.clip(inner, low, high), axis=1)
    edges = np.hstack([np.nextafter(low, -np.inf), inner, high])
    owner = np.where(edges >= low, np.arange(len(edges))[:, None], -1).ravel()
    draws, firsts = np.unique(cells.draw, return_index=True)
    ends = np.append(firsts[1:], len(edges)) * edges.shape[1]
    return draws, np.split(edges.ravel(), ends[:-1]), np.insert(owner, ends.repeat(2), -1)


def accumulate(
    draws: np.ndarray,
    before: np.ndarray,
    owner: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    sums: np.ndarray,
) -> Cells:
    """Cells from the parts of larger ones, given each larger one's draw and the sums before it."""
    running = np.cumsum(sums, axis=0)  # if it overflows, the differences are right all the same
    firsts = np.minimum(np.searchsorted(owner, np.arange(len(draws))), len(owner) - 1)
    offsets = before - (running[firsts] - sums[firsts]) if len(owner) else before
    after = running + offsets.take(owner, axis=0)
    return Cells(draws[owner], low, high, after - sums, after)
