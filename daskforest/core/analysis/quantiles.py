"""Quantile regression forests (Meinshausen, 2006).

Each tree spreads one unit of mass over the training rows that share a leaf with the new row, in
proportion to their weights. A quantile is the least target at which the summed mass reaches it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from daskforest.core.jit import kernel, step
from daskforest.core.tree.forest import Forest
from daskforest.core.tree.seeds import U

TILE_ENTRIES = 1 << 22
# Mass that equals a quantile's level on paper must reach it after rounding too.
ROUNDING_SLACK = 1 - 1e-12
LEAST_MASS = 5e-324  # what level 0 must reach: anything above zero


class _LeafIndex(NamedTuple):
    """For one output, the ranks of the targets in each leaf."""

    order: np.ndarray  # the row of each rank
    sorted_targets: np.ndarray
    sorted_weights: np.ndarray
    first_node: np.ndarray  # one a tree: where its nodes begin in the next two
    first_member: np.ndarray
    node_weight: np.ndarray
    member_rank: np.ndarray


class _Units(NamedTuple):
    """A training row leaves out of its own quantiles the rows of its unit: itself, or its group."""

    of_samples: np.ndarray
    of_rows: np.ndarray  # empty for new rows


_NEW_ROWS = _Units(np.empty(0, np.int64), np.empty(0, np.int64))


class _Space(NamedTuple):
    """Working space for one row."""

    mass: np.ndarray  # by rank
    bin_mass: np.ndarray
    spans: np.ndarray  # by tree: where the members of the row's leaf start and stop
    per_weight: np.ndarray  # by tree: the mass that a unit of their weight gets


@dataclass(frozen=True, eq=False)
class LeafSamples:
    """The training targets, and the leaf that each falls into in each tree.

    Forests that were merged saw different rows, so each tree names its own run of them.
    """

    targets: np.ndarray  # rows x outputs
    weights: np.ndarray
    first_row: np.ndarray  # one a tree
    row_count: np.ndarray  # one a tree
    leaves: np.ndarray  # `row_count` node numbers for each tree in turn

    @classmethod
    def of(cls, targets: np.ndarray, weights: np.ndarray, leaves: np.ndarray) -> LeafSamples:
        """From leaves given as trees x rows."""
        n_trees, n_rows = leaves.shape
        first_row, row_count = np.zeros(n_trees, np.int64), np.full(n_trees, n_rows, np.int64)
        return cls(targets, weights, first_row, row_count, leaves.ravel())

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __getstate__(self) -> dict[str, np.ndarray]:
        return self.arrays()  # without the derived index

    def __sizeof__(self) -> int:
        return sum(array.nbytes for array in self.arrays().values())

    def check(self, forest: Forest) -> None:
        """Raise ValueError unless the arrays are safe to use with this forest."""
        first, count, n_rows = self.first_row, self.row_count, self.weights.size
        if not (
            self.targets.dtype == self.weights.dtype == np.float64
            and first.dtype == count.dtype == np.int64
            and self.leaves.dtype in (np.uint8, np.uint16, np.uint32)
            and self.targets.shape == (n_rows, forest.width)
            and first.shape == count.shape == (len(forest),)
            and self.weights.ndim == self.leaves.ndim == 1
        ):
            raise ValueError("the quantile samples have a wrong type or shape")
        if not (np.isfinite(self.targets).all() and np.isfinite(self.weights).all()):
            raise ValueError("the quantile samples have a target or weight that is not finite")
        if not (self.weights > 0).all():
            raise ValueError("the quantile samples have a row without weight")
        inside = (first >= 0) & (count > 0) & (count <= n_rows) & (first <= n_rows - count)
        if not inside.all() or count.sum() != len(self.leaves):
            raise ValueError("the quantile samples name rows that they do not hold")
        for tree, leaves in zip(forest.trees, self._leaves_by_tree(), strict=True):
            if leaves.max() >= tree.n_nodes or not np.array_equal(
                np.bincount(leaves, minlength=tree.n_nodes) == 0, tree.is_split
            ):
                raise ValueError("the quantile samples do not match the trees' leaves")

    def _leaves_by_tree(self) -> list[np.ndarray]:
        return np.split(self.leaves, np.cumsum(self.row_count)[:-1])

    @cached_property
    def indexes(self) -> list[_LeafIndex]:
        by_tree = self._leaves_by_tree()
        runs = [slice(a, a + n) for a, n in zip(self.first_row, self.row_count, strict=True)]
        sizes = [np.bincount(leaves) for leaves in by_tree]
        first_node = np.cumsum([0, *map(len, sizes)])
        first_member = np.cumsum(np.concatenate([[0], *sizes]))
        # On this scale neither a leaf's weight nor its reciprocal can overflow.
        weights = np.maximum(self.weights / self.weights.max(), 1e-300)
        pairs = zip(by_tree, runs, strict=True)
        node_weight = np.concatenate([np.bincount(leaves, weights[run]) for leaves, run in pairs])

        indexes = []
        for targets in self.targets.T:
            order = np.argsort(targets, kind="stable")
            rank = np.empty(len(order), np.uint32)
            rank[order] = np.arange(len(order))
            member_rank, next_member = np.empty(len(self.leaves), np.uint32), first_member.copy()
            for leaves, run, first in zip(by_tree, runs, first_node, strict=False):
                _file_by_leaf(leaves.astype(np.uint32), rank[run], next_member[first:], member_rank)
            ranked = order, targets[order], weights[order]
            indexes.append(_LeafIndex(*ranked, first_node, first_member, node_weight, member_rank))
        return indexes


@dataclass(frozen=True)
class QuantileForest:
    forest: Forest
    samples: LeafSamples

    def __len__(self) -> int:
        return len(self.forest)

    def __sizeof__(self) -> int:
        return self.forest.__sizeof__() + self.samples.__sizeof__()


def find_quantiles(levels: np.ndarray, model: QuantileForest, X: Any, _: None = None) -> np.ndarray:
    """Rows x outputs x the shape of `levels`, with no axis for a lone output."""
    tile_rows = max(1, TILE_ENTRIES // len(model))
    result = np.empty((X.shape[0], model.forest.width, levels.size))
    for start in range(0, len(result), tile_rows):
        rows = slice(start, start + tile_rows)
        leaves = model.forest.leaves(X[rows])
        result[rows] = _quantiles_at(levels.flatten(), model.samples, leaves, _NEW_ROWS)
    outputs = () if model.forest.width == 1 else (model.forest.width,)
    return result.reshape(len(result), *outputs, *levels.shape)


def find_unseen_quantiles(
    levels: np.ndarray,
    samples: LeafSamples,
    leaves: np.ndarray,
    sample_units: np.ndarray,
    row_units: np.ndarray,
) -> np.ndarray:
    """For training rows, as if they were new. `leaves` is -1 for the trees that drew the row."""
    units = _Units(sample_units.astype(np.int64), row_units.astype(np.int64))
    return _quantiles_at(levels, samples, leaves, units)


def _quantiles_at(
    levels: np.ndarray, samples: LeafSamples, leaves: np.ndarray, units: _Units
) -> np.ndarray:
    (n_rows, n_trees), (n_samples, n_outputs) = leaves.shape, samples.targets.shape
    shift = n_samples.bit_length() // 2  # so that both of the searches are about sqrt(n) long
    mass, bin_mass = np.zeros(n_samples), np.zeros((n_samples >> shift) + 1)
    space = _Space(mass, bin_mass, np.empty((n_trees, 2), np.uint64), np.empty(n_trees))
    leaves = np.ascontiguousarray(leaves, np.int32)
    order = leaves[:, 0].argsort()  # rows that share one leaf share many, which stay in cache
    result = np.empty((n_outputs, n_rows, len(levels)))
    for index, out in zip(samples.indexes, result, strict=True):
        _search_mass(index, leaves, order, units, levels, shift, space, out)
    return result.swapaxes(0, 1)


def join_leaf_samples(parts: Sequence[LeafSamples]) -> LeafSamples:
    """The samples of the forest that has each part's trees in turn."""
    arrays = {name: np.concatenate([getattr(p, name) for p in parts]) for name in parts[0].arrays()}
    offsets = np.cumsum([0] + [len(part.weights) for part in parts[:-1]])
    arrays["first_row"] += offsets.repeat([len(part.first_row) for part in parts])
    return LeafSamples(**arrays)


@kernel
def _file_by_leaf(
    leaves: np.ndarray, ranks: np.ndarray, next_member: np.ndarray, member_rank: np.ndarray
) -> None:
    for row in range(len(leaves)):
        member_rank[next_member[leaves[row]]] = ranks[row]
        next_member[leaves[row]] += 1


@kernel
def _search_mass(
    index: _LeafIndex,
    leaves: np.ndarray,
    order: np.ndarray,
    units: _Units,
    levels: np.ndarray,
    shift: int,
    space: _Space,
    out: np.ndarray,
) -> None:
    """No sorting: mass is summed by rank and by bin of ranks, and searched bin first."""
    mass, bin_mass, spans, per_weight = space
    ranks = index.member_rank
    for row in order:
        n_members = U(0)
        for tree in range(len(spans)):  # a loop of its own, so that its cache misses overlap
            node = U(index.first_node[tree] + max(leaves[row, tree], 0))
            spans[tree, 0] = index.first_member[node]
            spans[tree, 1] = index.first_member[node + U(leaves[row, tree] >= 0)]
            per_weight[tree] = 1 / index.node_weight[node]
            n_members += spans[tree, 1] - spans[tree, 0]

        bin_mass[:] = 0.0
        for tree in range(len(spans)):
            scale = per_weight[tree]
            if len(units.of_rows):
                others = 0.0
                for member in range(spans[tree, 0], spans[tree, 1]):
                    others += _weight_for(row, U(ranks[member]), index, units)
                scale = 1 / others
            for member in range(spans[tree, 0], spans[tree, 1]):
                rank = U(ranks[member])
                share = _weight_for(row, rank, index, units) * scale
                mass[rank] += share
                bin_mass[rank >> U(shift)] += share
        for number in range(1, len(bin_mass)):
            bin_mass[number] += bin_mass[number - 1]

        for column in range(len(levels)):
            found = _rank_at(levels[column], mass, bin_mass, shift)
            out[row, column] = index.sorted_targets[found]

        if len(mass) < 8 * n_members:
            for place in range(len(mass)):
                mass[place] = 0.0
        else:
            for tree in range(len(spans)):
                for member in range(spans[tree, 0], spans[tree, 1]):
                    mass[ranks[member]] = 0.0


@step
def _weight_for(row: int, rank: np.uint64, index: _LeafIndex, units: _Units) -> float:
    if len(units.of_rows) and units.of_samples[index.order[rank]] == units.of_rows[row]:
        return 0.0
    return index.sorted_weights[rank]


@step
def _rank_at(level: float, mass: np.ndarray, bin_mass: np.ndarray, shift: int) -> int:
    # Level 1 takes no slack: it is the largest target, however little that weighs.
    goal = max(bin_mass[-1] * (level * ROUNDING_SLACK if level < 1 else 1), LEAST_MASS)
    number = 0
    while bin_mass[number] < goal:
        number += 1
    reached, rank = bin_mass[number - 1] if number else 0.0, 0
    for candidate in range(number << shift, min((number + 1) << shift, len(mass))):
        reached += mass[candidate]
        rank = candidate if mass[candidate] > 0 else rank
        if reached >= goal:
            break
    return rank
