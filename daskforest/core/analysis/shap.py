"""Exact path-dependent TreeSHAP, by Gauss-Legendre quadrature.

On the path to a leaf of value v, let z_j be the share of training weight that follows all of
feature j's splits, and o_j be 1 if the explained row follows them, else 0. Shapley's weights are
Beta integrals, so the leaf adds to feature i

    v * integral over t in [0, 1] of  (o_i - z_i) / f_i(t) * product over j of f_j(t),

where f_j(t) = z_j (1 - t) + o_j t. The integrand is a polynomial, which quadrature integrates
exactly, and its factors lie in [0, 1], so depth costs no precision.

A tree is visited once for a tile of rows. Every inner loop runs over those rows, as SIMD.
"""

from collections.abc import Iterable
from functools import cache
from math import ceil, sqrt
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from daskforest.core.analysis.category_orders import in_tree_order
from daskforest.core.analysis.node_values import NodeValues
from daskforest.core.jit import kernel, step
from daskforest.core.tree.forest import Forest
from daskforest.core.tree.structure import LEAF, Tree

TILE_ROWS = 128
SCRATCH_CELLS = 1 << 22
FEW_ROWS = 16  # take less time to explain than the trees to prepare, so those are then kept
_kept: WeakKeyDictionary[Forest, Any] = WeakKeyDictionary()


class _Nodes(NamedTuple):
    """A tree, with one entry a node."""

    feature: np.ndarray
    left: np.ndarray
    threshold: np.ndarray
    missing_left: np.ndarray
    weight: np.ndarray
    first_entry: np.ndarray
    value_column: np.ndarray
    value: np.ndarray


class _Path(NamedTuple):
    """One entry for each edge from the root to the node in hand. Edge 0 leads into the root."""

    node: np.ndarray
    earlier: np.ndarray  # the last edge above on the same feature, or 0
    cover: np.ndarray  # z
    follows: np.ndarray  # o, by row
    product: np.ndarray  # of f over the features so far, by point and row
    slope: np.ndarray  # quadrature weight x (1 - z) / f where o = 1, by point


def sum_shap_values(forest: Forest, X: Any, so_far: np.ndarray | None = None) -> np.ndarray:
    """Rows x features x width, summed over the trees in order, starting from `so_far`."""
    n_rows, n_features = X.shape
    values = np.zeros((n_rows, n_features, forest.width)) if so_far is None else so_far.copy()
    batch_rows = max(1, SCRATCH_CELLS // (n_features * forest.width))
    for start in range(0, n_rows, batch_rows):
        batch = X[start : start + batch_rows]
        dense = batch if isinstance(batch, np.ndarray) else batch.toarray()
        _explain_batch(forest, dense, values[start : start + batch_rows])
    return values


def mean_shap_values(n_trees: int, total: np.ndarray) -> np.ndarray:
    """In the shapes of the `shap` package, which has no axis for a lone output."""
    return (total[..., 0] if total.shape[-1] == 1 else total) / n_trees


def expected_value(forest: Forest) -> np.ndarray:
    """The prediction with no feature known, from which a row's SHAP values start."""
    return np.mean([_mean_leaf_value(tree) for tree in forest.trees], axis=0)


def _mean_leaf_value(tree: Tree) -> np.ndarray:
    shares = np.zeros(tree.n_nodes)
    shares[~tree.is_split] = tree.leaf_weight / tree.leaf_weight.sum(dtype=np.float64)
    return np.bincount(tree.value_column, tree.value * shares.repeat(tree.value_count), tree.width)


def _explain_batch(forest: Forest, X: np.ndarray, values: np.ndarray) -> None:
    n_rows, n_features = X.shape
    depths, prepared = _prepare(forest, keep=n_rows < FEW_ROWS)
    most_points = len(_quadrature(min(max(depths), n_features))[0])
    most_lanes = min(TILE_ROWS, max(1, SCRATCH_CELLS // ((max(depths) + 1) * most_points)))
    n_tiles = ceil(n_rows / most_lanes)
    lanes = ceil(n_rows / n_tiles)

    codes, totals = _tiled(X, n_tiles, lanes), _tiled(values, n_tiles, lanes)
    tiles = codes.copy()
    last_edge = np.zeros(n_features, np.int64)

    for (nodes, orders), depth in zip(prepared, depths, strict=True):
        for feature, positions in orders.items():
            tiles[:, feature] = in_tree_order(codes[:, feature], positions)
        points, point_weights = _quadrature(min(depth, n_features))
        path = _empty_path(depth + 1, len(points), lanes)
        integrals = np.empty((2, lanes))
        _explain_tree(nodes, tiles, points, point_weights, path, last_edge, integrals, totals)
        for feature in orders:
            tiles[:, feature] = codes[:, feature]
    values[:] = np.moveaxis(totals, -1, 1).reshape(-1, *values.shape[1:])[:n_rows]


def _prepare(forest: Forest, keep: bool) -> tuple[list[int], Iterable[tuple[_Nodes, dict]]]:
    """The trees' depths, and each one's nodes and level orders, kept or else made in turn."""
    if forest in _kept:
        return _kept[forest]
    depths = [len(tree.splits_by_depth()) for tree in forest.trees]
    prepared = ((_nodes(tree), tree.category_orders()) for tree in forest.trees)
    return _kept.setdefault(forest, (depths, list(prepared))) if keep else (depths, prepared)


def _tiled(array: np.ndarray, n_tiles: int, lanes: int) -> np.ndarray:
    """Tiles first and their rows last; the last tile is filled up with zeros."""
    padded = np.zeros((n_tiles * lanes, *array.shape[1:]))
    padded[: len(array)] = array
    return np.moveaxis(padded.reshape(n_tiles, lanes, *array.shape[1:]), 1, -1).copy()


@cache
def _quadrature(n_factors: int) -> tuple[np.ndarray, np.ndarray]:
    """Points and weights on [0, 1] for a product of that many linear factors."""
    # n / 2 points are exact. With factors in [0, 1], q points err by about exp(-2 q² / n),
    # which is under float64's rounding from q = sqrt(20 n).
    n_points = max(1, ceil(min(n_factors / 2, sqrt(20 * n_factors))))
    points, weights = np.polynomial.legendre.leggauss(n_points)
    return (points + 1) / 2, weights / 2


def _nodes(tree: Tree) -> _Nodes:
    threshold, missing_left = np.zeros(tree.n_nodes), np.zeros(tree.n_nodes, bool)
    threshold[tree.is_split], missing_left[tree.is_split] = tree.threshold, tree.missing_left
    first_entry, column, value = NodeValues.stored(tree)
    if (tree.value_count[~tree.is_split] == tree.width).all():
        # A shift changes no SHAP value, and a large offset in y would drown them in rounding.
        value -= _mean_leaf_value(tree)[column]
    return _Nodes(
        tree.feature.astype(np.int64),
        tree.left_children(),
        threshold,
        missing_left,
        tree.node_weights(),
        first_entry,
        column,
        value,
    )


def _empty_path(n_edges: int, n_points: int, lanes: int) -> _Path:
    return _Path(
        node=np.zeros(n_edges, np.int64),
        earlier=np.zeros(n_edges, np.int64),
        cover=np.ones(n_edges),
        follows=np.ones((n_edges, lanes)),
        product=np.ones((n_edges, n_points, lanes)),
        slope=np.empty((n_edges, n_points)),
    )


@kernel
def _explain_tree(
    nodes: _Nodes,
    tiles: np.ndarray,
    points: np.ndarray,
    point_weights: np.ndarray,
    path: _Path,
    last_edge: np.ndarray,
    integrals: np.ndarray,
    totals: np.ndarray,
) -> None:
    for tile in range(len(tiles)):
        columns, tile_totals, depth = tiles[tile], totals[tile], 0
        while True:
            node = path.node[depth]
            if nodes.feature[node] != LEAF:
                depth += 1
                path.node[depth] = nodes.left[node]
                path.earlier[depth] = last_edge[nodes.feature[node]]
                last_edge[nodes.feature[node]] = depth
            else:
                _credit_leaf(
                    nodes, points, point_weights, path, last_edge, depth, integrals, tile_totals
                )
                while depth > 0 and path.node[depth] % 2 == 0:  # right children are even
                    last_edge[nodes.feature[path.node[depth - 1]]] = path.earlier[depth]
                    depth -= 1
                if depth == 0:
                    break
                path.node[depth] += 1
            _follow_edge(nodes, columns, points, point_weights, path, depth)


@step
def _follow_edge(
    nodes: _Nodes,
    columns: np.ndarray,
    points: np.ndarray,
    point_weights: np.ndarray,
    path: _Path,
    edge: int,
) -> None:
    """Replace the factor f of this edge's feature in the running product."""
    parent, child, earlier = path.node[edge - 1], path.node[edge], path.earlier[edge]
    x, threshold = columns[nodes.feature[parent]], nodes.threshold[parent]
    missing_left, is_left = nodes.missing_left[parent], child % 2 == 1
    followed, follows = path.follows[earlier], path.follows[edge]
    for row in range(len(x)):
        goes_left = (x[row] <= threshold) | (np.isnan(x[row]) & missing_left)
        follows[row] = followed[row] * (goes_left == is_left)

    share = nodes.weight[child] / nodes.weight[parent]
    cover = path.cover[edge] = path.cover[earlier] * share
    for point in range(len(points)):
        t = points[point]
        old_factor, factor = path.cover[earlier] * (1 - t) + t, cover * (1 - t) + t
        path.slope[edge, point] = point_weights[point] * (1 - cover) / factor
        if_following, if_leaving = factor / old_factor, cover * (1 - t) / old_factor
        above, product = path.product[edge - 1, point], path.product[edge, point]
        for row in range(len(x)):
            ratio = if_leaving if followed[row] else share
            product[row] = above[row] * (if_following if follows[row] else ratio)


@step
def _credit_leaf(
    nodes: _Nodes,
    points: np.ndarray,
    point_weights: np.ndarray,
    path: _Path,
    last_edge: np.ndarray,
    depth: int,
    integrals: np.ndarray,
    totals: np.ndarray,
) -> None:
    leaf, product = path.node[depth], path.product[depth]
    if_not, if_following = integrals[0], integrals[1]

    # Where o = 0, (o - z) / f is -1 / (1 - t) whatever the feature: one integral serves them all.
    if_not[:] = 0.0
    for point in range(len(points)):
        _add_scaled(if_not, product[point], point_weights[point] / (points[point] - 1))

    for edge in range(1, depth + 1):
        feature, follows = nodes.feature[path.node[edge - 1]], path.follows[edge]
        if last_edge[feature] != edge:
            continue
        if_following[:] = 0.0
        for point in range(len(points)):
            _add_scaled(if_following, product[point], path.slope[edge, point])
        for entry in range(nodes.first_entry[leaf], nodes.first_entry[leaf + 1]):
            total, value = totals[feature, nodes.value_column[entry]], nodes.value[entry]
            for row in range(len(total)):
                following, not_following = if_following[row], if_not[row]
                total[row] += value * (following if follows[row] else not_following)


@step
def _add_scaled(total: np.ndarray, terms: np.ndarray, scale: float) -> None:
    for row in range(len(total)):
        total[row] += scale * terms[row]
