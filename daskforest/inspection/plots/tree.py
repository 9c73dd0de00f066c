"""A picture of the top of one tree, in the words of the training table."""

from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.axes import Axes

from daskforest.core.analysis.category_orders import in_tree_order
from daskforest.core.analysis.node_values import top_values
from daskforest.core.tree.routing import goes_left
from daskforest.core.tree.structure import Tree
from daskforest.estimators.any_forest import check_is_forest
from daskforest.inspection.plots.style import axes_or_new, class_colours, number

MOST_DEPTH = 6
MOST_CATEGORIES_NAMED = 3


def plot_tree(model: Any, index: int = 0, *, max_depth: int = 3, ax: Axes | None = None) -> Axes:
    """The top of one tree. Rows that meet a node's condition go left.

    Parameters
    ----------
    model : forest
        A fitted forest.
    index : int, default=0
        Which of its trees to draw.
    max_depth : int, default=3
        The depth at which to stop, at most 6.
    ax : matplotlib.axes.Axes or None, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        What was drawn on.

    Examples
    --------
    >>> from daskforest import RandomForestRegressor
    >>> from daskforest.inspection.plots import plot_tree
    >>> X, y = [[180_000], [182_500]], [1.0, 2.0]
    >>> model = RandomForestRegressor(bootstrap=False, min_samples_split=2).fit(X, y)
    >>> print(plot_tree(model).texts[0].get_text())
    x0 ≤ 181,250
    2 rows
    1.5
    """
    check_is_forest(model, "plot_tree")
    if not 1 <= max_depth <= MOST_DEPTH:
        raise ValueError(
            f"max_depth must be from 1 to {MOST_DEPTH} to be legible, not {max_depth}."
        )
    fitted, tree = model._fitted, model.forest_.trees[index]
    depths, left = tree.node_depths(), tree.left_children()
    depths = depths[depths <= max_depth]  # those of the first nodes
    is_split = tree.is_split[: len(depths)] & (depths < max_depth)
    places, n_leaves = _places(tree, len(depths), max_depth), np.count_nonzero(~is_split)
    size = max(5, 1.3 * n_leaves), 1.2 * (depths[-1] + 1)
    ax = axes_or_new(ax, size)

    splits = np.flatnonzero(is_split).tolist()
    conditions = dict(zip(splits, _conditions(tree, len(splits), fitted.schema), strict=True))
    texts, colours = _predictions(top_values(tree, len(depths)), fitted.target)
    for node, n_rows in enumerate(tree.node_rows()[: len(depths)]):
        lines = [f"{n_rows:,} rows", texts[node]]
        if node in conditions:
            lines.insert(0, conditions[node])
            fork = [left[node], node, left[node] + 1]
            ax.plot(places[fork], depths[fork], color="grey", linewidth=1)
        box = {"boxstyle": "round", "facecolor": colours[node], "edgecolor": "grey"}
        style: dict[str, Any] = {"ha": "center", "va": "center", "size": 8, "parse_math": False}
        ax.text(places[node], depths[node], "\n".join(lines), bbox=box, **style)
    ax.set(xlim=(-0.5, n_leaves - 0.5), ylim=(depths[-1] + 0.4, -0.4))
    ax.set_title(f"Tree {index}, of {len(tree.leaf_rows):,} leaves. Yes goes left.", size=10)
    ax.set_axis_off()
    return ax


def _places(tree: Tree, n_nodes: int, max_depth: int) -> np.ndarray:
    """Leaves one apart from left to right, and each split over the middle of its own."""
    by_depth = tree.splits_by_depth()[:max_depth]
    width, start = np.ones(n_nodes), np.zeros(n_nodes)
    for splits, left in reversed(by_depth):
        width[splits] = width[left] + width[left + 1]
    for splits, left in by_depth:
        start[left], start[left + 1] = start[splits], start[splits] + width[left]
    return start + (width - 1) / 2


def _conditions(tree: Tree, n_splits: int, schema: Any) -> list[str]:
    names, orders, conditions = schema.encoded_names, tree.category_orders(), []
    splits = tree.feature[tree.is_split].tolist(), tree.threshold, tree.missing_left
    for feature, threshold, missing_left in islice(zip(*splits, strict=True), n_splits):
        if threshold == np.inf:
            test = "is not missing"
        elif feature in schema.categories:
            categories = schema.categories[feature]
            codes = np.arange(len(categories))
            positions = in_tree_order(codes, orders[feature]) if feature in orders else codes
            test = _category_test(categories, goes_left(positions, threshold, missing_left))
        elif schema.kinds.get(feature) == "datetime":
            time = pd.Timestamp(int(threshold) // 10**6, unit="s", tz=schema.zones.get(feature))
            test = f"≤ {time:%Y-%m-%d %H:%M:%S}".removesuffix(":00").removesuffix(" 00:00")
        elif schema.kinds.get(feature) == "duration":
            test = f"≤ {pd.Timedelta(int(threshold), unit='us')}"
        else:
            test = f"≤ {number(threshold)}"
        conditions.append(f"{names[feature]} {test}")
    return conditions


def _category_test(categories: Any, is_left: np.ndarray) -> str:
    """Names the side with fewer categories."""
    word, side = ("in", is_left) if is_left.mean() <= 0.5 else ("not in", ~is_left)
    named = [name[:16] for name in categories.filter(side)[:MOST_CATEGORIES_NAMED].to_pylist()]
    more = [f"+{side.sum() - len(named)}"] if side.sum() > len(named) else []
    return f"{word}\n{{{', '.join(named + more)}}}"


def _predictions(values: np.ndarray, target: Any) -> tuple[list[str], np.ndarray]:
    """Each node's prediction in words, and a colour for that of the first output."""
    if not target.classes:
        texts = [", ".join(number(value, digits=4) for value in row) for row in values]
        scaled = plt.Normalize()(values[:, 0])
        return texts, plt.get_cmap("Blues")(0.05 + 0.45 * scaled)
    codes = target.likeliest(values)
    shares = np.column_stack([values[:, at].max(axis=1) for at in target.class_columns])
    by_output = [
        [f"{label} ({share:.0%})" for label, share in zip(classes[own], own_shares, strict=True)]
        for classes, own, own_shares in zip(target.classes, codes.T, shares.T, strict=True)
    ]
    texts = [", ".join(outputs) for outputs in zip(*by_output, strict=True)]
    colours = class_colours(target.n_classes[0])[codes[:, 0]]
    return texts, 1 - (1 - colours) * 0.5 * shares[:, :1] ** 2
