"""Pictures of a forest's predictions over one or two features."""

from itertools import accumulate
from math import ceil
from typing import Any

import dask
import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from sklearn.base import is_classifier

from daskforest.estimators.summary import feature_names
from daskforest.graph.blocks import Blocks, is_sparse, join_rows, summarise
from daskforest.graph.runner import Runner
from daskforest.tables.targets import as_vector

MOST_POINTS = 5000
MOST_LEGEND_ENTRIES = 10
DOTS: dict[str, Any] = {"s": 14, "edgecolors": "black", "linewidths": 0.3}


def plot_boundary(
    model: Any, X: Any, y: Any = None, *, resolution: int = 300, ax: Axes | None = None
) -> Axes:
    """A forest's predictions over two features, under the rows of X coloured by y."""
    points, y = sample_points(model, X, y, n_features=2)
    ax = ax or plt.subplots(layout="constrained")[1]
    sides = [np.linspace(low, high, resolution) for low, high in _limits(points, margin=0.05)]
    across, up = np.meshgrid(*sides)
    grid = np.column_stack([across.ravel(), up.ravel()])
    if is_classifier(model):
        colours = class_colours(len(model.classes_))
        _draw_classes(model.predict_proba(grid).reshape(*up.shape, -1), across, up, colours, ax)
        if y is not None:
            _draw_labelled_points(points, y, model.classes_, colours, ax)
    else:
        filled = ax.contourf(across, up, model.predict(grid).reshape(up.shape), 20, alpha=0.7)
        if y is not None:
            scale: dict[str, Any] = {"vmin": filled.norm.vmin, "vmax": filled.norm.vmax}
            ax.scatter(points[:, 0], points[:, 1], c=y, **DOTS | scale)
    across_name, up_name = feature_names(model.fitted_.schema)
    ax.set_xlabel(across_name, parse_math=False)
    ax.set_ylabel(up_name, parse_math=False)
    return ax


def plot_fit(
    model: Any, X: Any, y: Any = None, *, coverage: float = 0.9, ax: Axes | None = None
) -> Axes:
    """A regressor's fit to one feature, with a band.

    With `quantiles=True` the band is a prediction interval. Otherwise it is the spread of the
    trees' own predictions, which is not one.
    """
    if is_classifier(model):
        raise ValueError("plot_fit needs a regressor. For a classifier, use plot_boundary.")
    if not 0 < coverage <= 1:
        raise ValueError(f"coverage must be above 0 and at most 1, but is {coverage}.")
    points, y = sample_points(model, X, y, n_features=1)
    ax = ax or plt.subplots(layout="constrained")[1]
    low, high = _limits(points, margin=0)[0]
    grid = np.linspace(low, high, 1000)[:, None]
    levels = [(1 - coverage) / 2, (1 + coverage) / 2]
    if model.fitted_.leaf_samples is None:
        band = np.quantile(model.predict_per_tree(grid), levels, axis=1)
        label = f"middle {coverage:.0%} of trees"
    else:
        band, label = model.predict_quantiles(grid, levels).T, f"{coverage:.0%} interval"
    ax.fill_between(grid[:, 0], *band, color="C0", alpha=0.25, linewidth=0, label=label)
    if y is not None:
        ax.plot(points[:, 0], y, ".", color="0.35", markersize=4, label="data")
    ax.plot(grid[:, 0], model.predict(grid), color="C0", label="forest")
    ax.set_xlabel(feature_names(model.fitted_.schema)[0], parse_math=False)
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, fontsize="small")
    return ax


def sample_points(model: Any, X: Any, y: Any, n_features: int) -> tuple[np.ndarray, Any]:
    """Evenly spaced rows of X, as numbers, and their targets: no more than a picture can show."""
    schema = model._fitted.schema
    if schema.n_features != n_features or schema.kinds or model.n_outputs_ != 1:
        raise ValueError(
            f"This picture needs a model of {n_features} numeric feature(s) and one output. "
            "Fit one on the columns that you want to see."
        )
    tables = [Blocks.of(schema.match(X)), *([] if y is None else [Blocks.of(as_vector(y, "y"))])]
    with Runner(lazy=any(table.lazy for table in tables)) as runner:
        summarise(runner, *((table, type) for table in tables if table.lengths is None))
    if len(sizes := {table.n_rows for table in tables}) > 1 or not tables[0].n_rows:
        raise ValueError(f"X and y must have one number of rows, above 0, but have {sizes}.")
    points = _thinned(tables[0].map(schema.encode))
    dense = points.toarray() if is_sparse(points) else points
    return dense, None if y is None else _thinned(tables[1].map(np.asarray)).ravel()


def _thinned(table: Blocks) -> Any:
    stride, starts = ceil(table.n_rows / MOST_POINTS), accumulate(table.lengths or [], initial=0)
    pieces = (part[-at % stride :: stride] for part, at in zip(table.parts, starts, strict=False))
    return join_rows(*dask.compute(*pieces))


def _limits(points: np.ndarray, margin: float) -> np.ndarray:
    finite = np.ma.masked_invalid(points)
    low, high = finite.min(axis=0).filled(0), finite.max(axis=0).filled(0)
    pad = np.where(high > low, margin * (high - low), 0.5)
    return np.column_stack([low - pad, high + pad])


def class_colours(n_classes: int) -> np.ndarray:
    palette = plt.get_cmap("tab10") if n_classes <= 10 else plt.get_cmap("turbo", n_classes)
    return palette(np.arange(n_classes))[:, :3]


def _draw_classes(
    shares: np.ndarray, across: np.ndarray, up: np.ndarray, colours: np.ndarray, ax: Axes
) -> None:
    """The likeliest class in its colour, paler where the forest is less sure, and its outline."""
    likeliest, chance = shares.argmax(axis=2), 1 / max(len(colours), 2)
    strength = 0.08 + 0.4 * (shares.max(axis=2) - chance) / (1 - chance)
    extent = across.min(), across.max(), up.min(), up.max()
    image = np.dstack([colours[likeliest], strength])
    ax.imshow(image, extent=extent, origin="lower", aspect="auto", interpolation="nearest")
    for code in np.unique(likeliest)[1:]:
        ax.contour(across, up, likeliest == code, [0.5], colors="black", linewidths=0.8)


def _draw_labelled_points(
    points: np.ndarray, y: np.ndarray, classes: np.ndarray, colours: np.ndarray, ax: Axes
) -> None:
    dots = [
        ax.scatter(*points[y == label].T, color=colour, **DOTS)
        for label, colour in zip(classes, colours, strict=True)
    ]
    if len(classes) <= MOST_LEGEND_ENTRIES:
        for text in ax.legend(dots, map(str, classes), loc="upper right").get_texts():
            text.set_parse_math(False)
