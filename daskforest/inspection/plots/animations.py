"""A forest's predictions as its trees are added."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes

from daskforest.inspection.plots.fits import plot_boundary, plot_fit, sample_points


class ForestAnimation(FuncAnimation):
    """Plays in a notebook when it is a cell's result; `save("name.gif")` writes it."""

    def __init__(self, model: Any, draw: Callable, frames: int, ax: Axes | None) -> None:
        self.ax = ax or plt.subplots(layout="constrained")[1]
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
        first_trees.fitted_ = replace(self._model.fitted_, forest=forest, leaf_samples=None)
        self.ax.clear()
        self._draw_model(first_trees, self.ax)
        self.ax.axis(self._limits)
        self.ax.set_title(f"{n_trees} tree{'s' * int(n_trees > 1)}", loc="left")
        return []


def animate_boundary(
    model: Any, X: Any, y: Any = None, *, frames: int = 20, ax: Axes | None = None
) -> ForestAnimation:
    """`plot_boundary` for the first 1, 2, ... trees, in at most `frames` steps."""
    rows = sample_points(model, X, y, n_features=2)
    return ForestAnimation(
        model, lambda some, ax: plot_boundary(some, *rows, resolution=200, ax=ax), frames, ax
    )


def animate_fit(
    model: Any, X: Any, y: Any = None, *, frames: int = 20, ax: Axes | None = None
) -> ForestAnimation:
    """`plot_fit` for the first 1, 2, ... trees, in at most `frames` steps."""
    rows = sample_points(model, X, y, n_features=1)
    return ForestAnimation(model, lambda some, ax: plot_fit(some, *rows, ax=ax), frames, ax)
