"""Exact path-dependent TreeSHAP, by Gauss-Legendre quadrature.

On the path to a leaf of value v, let z_j be the share of training weight that follows all of
feature j's splits, and o_j be 1 if the explained row follows them, else 0. Shapley's weights are
Beta integrals, so the leaf adds to feature i

    v * integral over t in [0, 1] of  (o_i - z_i) / f_i(t) * product over j of f_j(t),

where f_j(t) = z_j (1 - t) + o_j t. The integrand is a polynomial, which quadrature integrates
exactly, and its factors lie in [0, 1], so depth costs no precision.

The features of one column, such as a date's parts, count as one j: one player.

A tree is visited once for a tile of rows. Every inner loop runs over those rows, as SIMD.
"""

import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import groupby
from math import ceil, prod, sqrt
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from daskforest.core.analysis.nodes import Nodes, in_batches, nodes_of, sends_left, split_at
from daskforest.core.jit import BoundKernels, step, subroutine
from daskforest.core.tree.forest import Forest
from daskforest.core.tree.structure import LEAF, Tree

U = np.uint64
TILE_ROWS = 128
SCRATCH_VALUES = 1 << 22
# Preparing the trees is a large part of the work on few rows or small trees, so they are then kept.
FEW_ROWS = 32
SMALL_FOREST = 1 << 22  # bytes
SMALL_PATH = 1 << 12  # values
# A large tree has sums of its own, so that threads can share trees and change no bit.
LARGE_TREE, NODES_A_SUM = 1 << 12, 4

# Asks a function for each item's stages, perhaps on several threads, and runs those in order.
type RunStages = Callable[[Callable[[Any], list[Callable]], list], None]


class _Batch(NamedTuple):
    """Some trees, each with its quadrature."""

    nodes: Nodes
    depth: int
    n_points: np.ndarray
    points: np.ndarray
    point_weights: np.ndarray


class _Path(NamedTuple):
    """One entry for each edge from the root to the node in hand. Edge 0 leads into the root."""

    node: np.ndarray
    player: np.ndarray
    earlier: np.ndarray  # the last edge above of the same player, or 0
    cover: np.ndarray  # z
    follows: np.ndarray  # o, by row
    product: np.ndarray  # of f over the players so far, by point and row
    inverse: np.ndarray  # 1 / f where o = 1, by point
    slope: np.ndarray  # quadrature weight x (1 - z) / f where o = 1, by point
    last_edge: np.ndarray  # of each player
    on_path: np.ndarray  # the distinct players, in the order met
    integrals: np.ndarray  # two for each row


class _Explainer:
    """A batch of trees. If it `keeps` them as it has prepared them, it also keeps a small path,
    which takes as long to make as to use."""

    def __init__(
        self, trees: list[Tree], are_large: bool, players: np.ndarray, keeps: bool
    ) -> None:
        self._trees, self._are_large, self._keeps = trees, are_large, keeps
        self._players = players.astype(np.uint32)
        self._batch: _Batch | None = None
        self._idle: dict[int, BoundKernels] = {}

    def stages(self, X: np.ndarray, values: np.ndarray) -> list[Callable]:
        """What is left to do, in the order of the trees, to add to `values`."""
        if not self._are_large:
            return [partial(self._add, X, values)]
        self._add(X, own := np.zeros_like(values))
        return [partial(np.add, values, own, values)]

    def _add(self, X: np.ndarray, values: np.ndarray) -> None:
        batch = self._batch or _batch(self._trees, values.shape[1])
        path_size = (batch.depth + 1) * batch.points.shape[1]
        n_tiles = ceil(len(X) / min(TILE_ROWS, SCRATCH_VALUES // path_size or 1))
        lanes = ceil(len(X) / n_tiles)
        run = self._idle.pop(lanes, None)  # so that no other thread has it
        if run is None:
            path = _empty_path(batch, lanes, values.shape[1])
            run = BoundKernels(_Work(batch, self._players, path))
        if lanes == 1:
            run(_explain_tiles, X.astype(np.float64, "C")[..., None], values[..., None])
        else:
            totals = _tiled(values, n_tiles, lanes)
            run(_explain_tiles, _tiled(X, n_tiles, lanes), totals)
            values[:] = totals.transpose(0, 3, 1, 2).reshape(-1, *values.shape[1:])[: len(X)]
        if self._keeps:
            self._batch, self._idle = batch, {lanes: run} if lanes * path_size <= SMALL_PATH else {}


class _Work(NamedTuple):
    batch: _Batch
    players: np.ndarray
    path: _Path


class _Prepared(NamedTuple):
    explainers: list[_Explainer]
    shape: tuple[int, int]  # of a row's values: players x width


_kept: WeakKeyDictionary[Forest, _Prepared] = WeakKeyDictionary()


def _in_turn(stages_of: Callable[[Any], list[Callable]], items: list) -> None:
    for item in items:
        for stage in stages_of(item):
            stage()


def sum_shap_values(
    players: np.ndarray,
    forest: Forest,
    X: Any,
    so_far: np.ndarray | None,
    run_stages: RunStages = _in_turn,
) -> np.ndarray:
    """Rows x players x width, summed over the trees in order, starting from `so_far`.

    `players` numbers the features. Those with one number are known or unknown together.
    """
    n_rows, n_features = X.shape
    explainers, shape = _kept.get(forest) or _prepare(forest, players, n_rows)
    values = np.zeros((n_rows, *shape)) if so_far is None else so_far.copy()
    most_rows = max(1, SCRATCH_VALUES // (n_features * shape[1]))
    for start in range(0, n_rows, most_rows):
        rows, out = X[start : start + most_rows], values[start : start + most_rows]
        dense = rows if isinstance(rows, np.ndarray) else rows.toarray()
        run_stages(partial(_Explainer.stages, X=dense, values=out), explainers)
    return values


def is_large(n_nodes: int, n_sums: int) -> bool:
    """Whether a tree takes far longer than adding up a row's sums of it."""
    return n_nodes >= max(LARGE_TREE, NODES_A_SUM * n_sums)


def mean_shap_values(n_trees: int, total: np.ndarray) -> np.ndarray:
    """In the shapes of the `shap` package, which has no axis for a lone output."""
    return (total[..., 0] if total.shape[-1] == 1 else total) / n_trees


def mean_leaf_value(tree: Tree) -> np.ndarray:
    """The tree's prediction with no feature known, from which a row's SHAP values start."""
    shares = np.zeros(tree.n_nodes)
    shares[~tree.is_split] = tree.leaf_weight / tree.leaf_weight.sum(dtype=np.float64)
    return np.bincount(tree.value_column, tree.value * shares.repeat(tree.value_count), tree.width)


def _prepare(forest: Forest, players: np.ndarray, n_rows: int) -> _Prepared:
    # A call with no rows only asks for the shape, before threads take many.
    keep = 0 < n_rows < FEW_ROWS or sys.getsizeof(forest) < SMALL_FOREST
    shape = int(players.max()) + 1, forest.width
    runs = groupby(forest.trees, lambda tree: is_large(tree.n_nodes, prod(shape)))
    explainers = [
        _Explainer(batch, are_large, players, keep)
        for are_large, trees in runs
        for batch in (([tree] for tree in trees) if are_large else in_batches(trees))
    ]
    prepared = _Prepared(explainers, shape)
    return _kept.setdefault(forest, prepared) if keep else prepared


def _batch(trees: Sequence[Tree], n_players: int) -> _Batch:
    nodes = nodes_of(trees)
    for tree, first in zip(trees, nodes.first_entry[nodes.roots], strict=False):
        if (tree.value_count[~tree.is_split] == tree.width).all():
            # A shift changes no SHAP value, and a large offset in y would drown them in rounding.
            nodes.value[first : first + len(tree.value)] -= mean_leaf_value(tree)[tree.value_column]
    depths = nodes.depth[nodes.roots[1:] - 1].tolist()
    rules = [_quadrature(min(depth, n_players)) for depth in depths]
    n_points = np.array([rule.shape[1] for rule in rules])
    padded = np.zeros((2, len(trees), n_points.max()))
    for tree_number, rule in enumerate(rules):
        padded[:, tree_number, : rule.shape[1]] = rule
    return _Batch(nodes, max(depths), n_points, points=padded[0], point_weights=padded[1])


@cache
def _quadrature(n_factors: int) -> np.ndarray:
    """Points on [0, 1], above their weights, for a product of that many linear factors."""
    # n / 2 points are exact. With factors in [0, 1], q points err by about exp(-2 q² / n),
    # which is under float64's rounding from q = sqrt(20 n).
    n_points = max(1, ceil(min(n_factors / 2, sqrt(20 * n_factors))))
    points, weights = np.polynomial.legendre.leggauss(n_points)
    return np.array([points + 1, weights]) / 2


def _tiled(array: np.ndarray, n_tiles: int, lanes: int) -> np.ndarray:
    """Tiles first and their rows last; the last tile is filled up with zeros."""
    if n_spare := n_tiles * lanes - len(array):
        array = np.concatenate([array, np.zeros((n_spare, *array.shape[1:]))])
    tiles = array.reshape(n_tiles, lanes, *array.shape[1:])
    return tiles.transpose(0, *range(2, tiles.ndim), 1).astype(np.float64, "C")


def _empty_path(batch: _Batch, lanes: int, n_players: int) -> _Path:
    n_edges, n_points = batch.depth + 1, batch.points.shape[1]
    return _Path(
        node=np.zeros(n_edges, np.uint32),
        player=np.zeros(n_edges, np.uint32),
        earlier=np.zeros(n_edges, np.uint32),
        cover=np.ones(n_edges),
        follows=np.ones((n_edges, lanes)),
        product=np.ones((n_edges, n_points, lanes)),
        inverse=np.ones((n_edges, n_points)),
        slope=np.empty((n_edges, n_points)),
        last_edge=np.zeros(n_players, np.uint32),
        on_path=np.empty(n_edges, np.uint32),
        integrals=np.empty((2, lanes)),
    )


class _Visit(NamedTuple):
    """One tree and one tile."""

    nodes: Nodes
    points: np.ndarray
    point_weights: np.ndarray
    players: np.ndarray
    columns: np.ndarray
    totals: np.ndarray


def _explain_tiles(work: _Work, tiles: np.ndarray, totals: np.ndarray) -> None:
    """The kernel. From a copy for one row, the compiler drops the loops over rows."""
    if tiles.shape[2] == 1:
        _explain_singly(work, tiles, totals)
    else:
        _explain_trees(work, tiles, totals, tiles.shape[2])


@subroutine
def _explain_singly(work: _Work, tiles: np.ndarray, totals: np.ndarray) -> None:
    _explain_trees(work, tiles, totals, 1)


@step
def _explain_trees(work: _Work, tiles: np.ndarray, totals: np.ndarray, lanes: int) -> None:
    batch, players, path = work
    for tree in range(len(batch.n_points)):
        path.node[0] = batch.nodes.roots[tree]
        points, weights = batch.points[tree, : batch.n_points[tree]], batch.point_weights[tree]
        for point in range(len(points)):  # edge 0 has no player, so its slope is that of o = 0
            path.slope[0, point] = weights[point] / (points[point] - 1)
        for tile in range(len(tiles)):
            visit = _Visit(batch.nodes, points, weights, players, tiles[tile], totals[tile])
            _explain_tile(visit, path, lanes)


@step
def _explain_tile(visit: _Visit, path: _Path, lanes: int) -> None:
    nodes, depth, n_on_path = visit.nodes, 0, 0
    while True:
        node = path.node[U(depth)]
        if nodes.feature[node] != LEAF:
            depth += 1
            player = path.player[U(depth)] = visit.players[U(nodes.feature[node])]
            path.node[U(depth)] = nodes.left[node]
            path.earlier[U(depth)] = path.last_edge[player]
            path.last_edge[player] = depth
            path.on_path[U(n_on_path)] = player
            n_on_path += path.earlier[U(depth)] == 0
        else:
            _credit_leaf(visit, path, depth, n_on_path, lanes)
            while depth > 0 and path.node[U(depth)] != nodes.left[path.node[U(depth - 1)]]:
                path.last_edge[path.player[U(depth)]] = path.earlier[U(depth)]
                n_on_path -= path.earlier[U(depth)] == 0
                depth -= 1
            if depth == 0:
                return
            path.node[U(depth)] += 1
        _follow_edge(visit, path, depth, lanes)


@step
def _follow_edge(visit: _Visit, path: _Path, depth: int, lanes: int) -> None:
    """Replace the factor f of this edge's player in the running product."""
    nodes, edge = visit.nodes, U(depth)
    parent, child, earlier = path.node[U(depth - 1)], path.node[edge], path.earlier[edge]
    x, split = visit.columns[U(nodes.feature[parent])], split_at(nodes, parent)
    is_left = child == nodes.left[parent]
    followed, follows = path.follows[earlier], path.follows[edge]
    for row in range(lanes):
        follows[row] = followed[row] * (sends_left(nodes, split, x[row]) == is_left)

    share = nodes.share[child]
    cover = path.cover[edge] = path.cover[earlier] * share
    for point in range(U(len(visit.points))):
        t, old_inverse = visit.points[point], path.inverse[earlier, point]
        factor = cover * (1 - t) + t
        inverse = path.inverse[edge, point] = 1 / factor
        path.slope[edge, point] = visit.point_weights[point] * (1 - cover) * inverse
        if_following, if_leaving = factor * old_inverse, cover * (1 - t) * old_inverse
        above, product = path.product[U(depth - 1), point], path.product[edge, point]
        for row in range(lanes):
            ratio = if_leaving if followed[row] else share
            product[row] = above[row] * (if_following if follows[row] else ratio)


@step
def _credit_leaf(visit: _Visit, path: _Path, depth: int, n_on_path: int, lanes: int) -> None:
    nodes, leaf, product = visit.nodes, path.node[U(depth)], path.product[U(depth)]
    if_not, own = path.integrals[0], path.integrals[1]

    # Where o = 0, (o - z) / f is -1 / (1 - t) whatever the player: one integral serves them all.
    _integrate(product, path.slope[0], len(visit.points), if_not, lanes)
    for place in range(U(n_on_path)):
        player = path.on_path[place]
        edge = path.last_edge[player]
        follows = path.follows[edge]
        _integrate(product, path.slope[edge], len(visit.points), own, lanes)
        for row in range(lanes):  # LLVM would make a slow gather of a choice between the two
            own[row] = follows[row] * own[row] + (1 - follows[row]) * if_not[row]
        for entry in range(U(nodes.first_entry[leaf]), U(nodes.first_entry[leaf + U(1)])):
            total, value = visit.totals[player, nodes.value_column[entry]], nodes.value[entry]
            for row in range(lanes):
                total[row] += value * own[row]


@step
def _integrate(
    product: np.ndarray, slope: np.ndarray, n_points: int, out: np.ndarray, lanes: int
) -> None:
    for row in range(lanes):
        out[row] = slope[0] * product[0, row]
    for point in range(U(1), U(n_points)):
        terms, scale = product[point], slope[point]
        for row in range(lanes):
            out[row] += scale * terms[row]
