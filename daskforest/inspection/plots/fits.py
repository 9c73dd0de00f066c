"""Pictures of a forest's predictions over one or two features."""

from itertools import accumulate
from math import ceil
from typing import Any

import dask
import numpy as np
from matplotlib.axes import Axes
from sklearn.base import is_classifier

from daskforest.estimators.any_forest import check_is_forest
from daskforest.estimators.rows import row_inputs
from daskforest.graph.blocks import Blocks, is_lazy, is_sparse, join_rows
from daskforest.graph.pairing import read_together
from daskforest.graph.runner import Runner
from daskforest.inspection.plots.style import (
    MOST_LEGEND_ENTRIES,
    axes_or_new,
    class_colours,
    legend,
)

MOST_POINTS = 5000
DOTS: dict[str, Any] = {"s": 14, "edgecolors": "black", "linewidths": 0.3}


def plot_boundary(
    model: Any, X: Any, y: Any = None, *, resolution: int = 300, ax: Axes | None = None
) -> Axes:
    """A forest's predictions over two features, under the rows of X coloured by y.

    A class's colour fades to white where another is as likely.

    Parameters
    ----------
    model : forest
        A fitted forest of two numeric features, and one output.
    X : table
        The rows, which set the limits. At most 5,000 evenly spaced ones are drawn.
    y : array-like or None, default=None
        Their targets. Without them no rows are drawn.
    resolution : int, default=300
        The number of predictions along each side.
    ax : matplotlib.axes.Axes or None, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        What was drawn on.

    Examples
    --------
    >>> from daskforest import RandomForestClassifier
    >>> from daskforest.inspection.plots import plot_boundary
    >>> X, y = [[0, 0], [1, 1]], ["no", "yes"]
    >>> plot_boundary(RandomForestClassifier(5).fit(X, y), X, y).get_ylabel()
    'x1'
    """
    check_is_forest(model, "plot_boundary")
    points, y = sample_points(model, X, y, n_features=2)
    ax = axes_or_new(ax)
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
    across_name, up_name = model.fitted_.schema.column_names
    ax.set_xlabel(across_name, parse_math=False)
    ax.set_ylabel(up_name, parse_math=False)
    return ax


def plot_fit(
    model: Any, X: Any, y: Any = None, *, coverage: float = 0.9, ax: Axes | None = None
) -> Axes:
    """A regressor's fit to one feature, with a band.

    The band is `predict_interval`'s. Where there is none, as with `bootstrap=False` or a coverage
    of 1, it is the spread of the trees' own predictions, which is no prediction interval.

    Parameters
    ----------
    model : forest
        A fitted regressor of one numeric feature, and one output.
    X : table
        The rows, which set the limits. At most 5,000 evenly spaced ones are drawn.
    y : array-like or None, default=None
        Their targets. Without them no rows are drawn.
    coverage : float, default=0.9
        The share of y, or of the trees, that the band is to hold.
    ax : matplotlib.axes.Axes or None, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        What was drawn on.

    Examples
    --------
    >>> from daskforest import RandomForestRegressor
    >>> from daskforest.inspection.plots import plot_fit
    >>> X, y = [[x] for x in range(30)], range(30)
    >>> plot_fit(RandomForestRegressor(5).fit(X, y), X, y).get_xlabel()
    'x0'
    """
    check_is_forest(model, "plot_fit")
    if is_classifier(model):
        raise ValueError("plot_fit needs a regressor. For a classifier, use plot_boundary.")
    if not 0 < coverage <= 1:
        raise ValueError(f"coverage must be above 0 and at most 1, but is {coverage}.")
    points, y = sample_points(model, X, y, n_features=1)
    ax = axes_or_new(ax)
    low, high = _limits(points, margin=0)[0]
    grid = np.linspace(low, high, 1000)[:, None]
    if model.fitted_.calibration is None or coverage == 1:
        levels = [(1 - coverage) / 2, (1 + coverage) / 2]
        band = np.quantile(model.predict_per_tree(grid), levels, axis=1)
        label = f"middle {coverage:.0%} of trees"
    else:
        band, label = model.predict_interval(grid, coverage).T, f"{coverage:.0%} interval"
    ax.fill_between(grid[:, 0], *band, color="C0", alpha=0.25, linewidth=0, label=label)
    if y is not None:
        ax.plot(points[:, 0], y, ".", color="0.35", markersize=4, label="data")
    ax.plot(grid[:, 0], model.predict(grid), color="C0", label="forest")
    ax.set_xlabel(model.fitted_.schema.column_names[0], parse_math=False)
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
    inputs = {"X": schema.match(X)} if y is None else row_inputs(model, schema, X, y=y)
    with Runner(lazy=any(map(is_lazy, inputs.values()))) as runner:
        blocks, _ = read_together(runner, inputs, dict.fromkeys(inputs, (type,)))  # and count
        if not blocks["X"].n_rows:
            raise ValueError("X has no rows.")
        encoders = {"X": schema.encode, "y": np.asarray}
        pieces = [_thinned(blocks[name].map(encoders[name])) for name in inputs]
        # In one pass, since two could read the rows in different orders.
        points, *targets = (join_rows(*each) for each in dask.compute(*pieces))
    dense = points.toarray() if is_sparse(points) else points
    return dense, targets[0].ravel() if targets else None


def _thinned(table: Blocks) -> list:
    stride, starts = ceil(table.n_rows / MOST_POINTS), accumulate(table.lengths or [], initial=0)
    return [part[-at % stride :: stride] for part, at in zip(table.parts, starts, strict=False)]


def _limits(points: np.ndarray, margin: float) -> np.ndarray:
    finite = np.ma.masked_invalid(points)
    low, high = finite.min(axis=0).filled(0), finite.max(axis=0).filled(0)
    pad = np.where(high > low, margin * (high - low), 0.5)
    return np.column_stack([low - pad, high + pad])


def _draw_classes(
    shares: np.ndarray, across: np.ndarray, up: np.ndarray, colours: np.ndarray, ax: Axes
) -> None:
    """The likeliest class in its colour, as strong as its lead over the next.

    An outline would draw the eye to the slivers where a near tie tips one way or the other.
    """
    ranked = np.sort(shares, axis=2)
    lead = ranked[..., -1] - ranked[..., :-1].max(axis=2, initial=0)
    image = np.dstack([colours[shares.argmax(axis=2)], 0.55 * lead])
    extent = across.min(), across.max(), up.min(), up.max()
    ax.imshow(image, extent=extent, origin="lower", aspect="auto", interpolation="bilinear")


def _draw_labelled_points(
    points: np.ndarray, y: np.ndarray, classes: np.ndarray, colours: np.ndarray, ax: Axes
) -> None:
    dots = [
        ax.scatter(*points[y == label].T, color=colour, **DOTS)
        for label, colour in zip(classes, colours, strict=True)
    ]
    if len(classes) <= MOST_LEGEND_ENTRIES:
        legend(ax, dots, classes, loc="upper right")
