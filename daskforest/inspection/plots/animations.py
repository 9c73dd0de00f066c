"""A forest's predictions as its trees are added."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes

from daskforest.estimators.any_forest import check_is_forest
from daskforest.inspection.plots.fits import plot_boundary, plot_fit, sample_points
from daskforest.inspection.plots.style import axes_or_new


class ForestAnimation(FuncAnimation):
    """Plays in a notebook when it is a cell's result; `save("name.gif")` writes it."""

    def __init__(self, model: Any, draw: Callable, frames: int, ax: Axes | None) -> None:
        self.ax = axes_or_new(ax)
        self._model, self._draw_model = model, draw
        draw(model, self.ax)
        self._limits = self.ax.axis()  # the whole forest's, so that the frames do not jump
        # The first trees change the picture most.
        counts = np.unique(np.geomspace(len(model.forest_), 1, frames).round().astype(int))
        super().__init__(self.ax.get_figure(root=True), self._show, counts, interval=400)  # type: ignore[arg-type]

    def save(self, filename: Any, writer: Any = None, *args: Any, **kwargs: Any) -> None:
        if writer is None and str(filename).lower().endswith(".gif"):
            writer = "pillow"  # matplotlib's default, ffmpeg, is a separate install
        super().save(filename, writer, *args, **kwargs)

    def _repr_html_(self) -> str:
        plt.close(self.ax.get_figure(root=True))  # or the notebook shows a still picture as well
        return self.to_jshtml()

    def _show(self, n_trees: int) -> list:
        first_trees = copy(self._model)
        forest = self._model.forest_[:n_trees]
        first_trees.fitted_ = replace(
            self._model.fitted_, forest=forest, leaf_samples=None, calibration=None
        )
        self.ax.clear()
        self._draw_model(first_trees, self.ax)
        self.ax.axis(self._limits)
        self.ax.set_title(f"{n_trees} tree{'s' * int(n_trees > 1)}", loc="left")
        return []


def animate_boundary(
    model: Any, X: Any, y: Any = None, *, frames: int = 20, ax: Axes | None = None
) -> ForestAnimation:
    """`plot_boundary` for the first 1, 2, ... trees.

    Parameters
    ----------
    model : forest
        A fitted forest of two numeric features, and one output.
    X : table
        The rows, which set the limits. At most 5,000 evenly spaced ones are drawn.
    y : array-like or None, default=None
        Their targets. Without them no rows are drawn.
    frames : int, default=20
        The most steps. The first trees get the most.
    ax : matplotlib.axes.Axes or None, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    ForestAnimation
        It plays in a notebook, and `save("name.gif")` writes it.

    Examples
    --------
    >>> from daskforest import RandomForestClassifier
    >>> from daskforest.inspection.plots import animate_boundary
    >>> X, y = [[0, 0], [1, 1]], ["no", "yes"]
    >>> '<img' in animate_boundary(RandomForestClassifier(2).fit(X, y), X, y).to_jshtml()
    True
    """
    check_is_forest(model, "animate_boundary")
    rows = sample_points(model, X, y, n_features=2)
    return ForestAnimation(
        model, lambda some, ax: plot_boundary(some, *rows, resolution=200, ax=ax), frames, ax
    )


def animate_fit(
    model: Any, X: Any, y: Any = None, *, frames: int = 20, ax: Axes | None = None
) -> ForestAnimation:
    """`plot_fit` for the first 1, 2, ... trees.

    Parameters
    ----------
    model : forest
        A fitted regressor of one numeric feature, and one output.
    X : table
        The rows, which set the limits. At most 5,000 evenly spaced ones are drawn.
    y : array-like or None, default=None
        Their targets. Without them no rows are drawn.
    frames : int, default=20
        The most steps. The first trees get the most.
    ax : matplotlib.axes.Axes or None, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    ForestAnimation
        It plays in a notebook, and `save("name.gif")` writes it.

    Examples
    --------
    >>> from daskforest import RandomForestRegressor
    >>> from daskforest.inspection.plots import animate_fit
    >>> X, y = [[x] for x in range(30)], range(30)
    >>> '<img' in animate_fit(RandomForestRegressor(2).fit(X, y), X, y).to_jshtml()
    True
    """
    check_is_forest(model, "animate_fit")
    rows = sample_points(model, X, y, n_features=1)
    return ForestAnimation(model, lambda some, ax: plot_fit(some, *rows, ax=ax), frames, ax)
