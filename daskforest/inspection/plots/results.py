"""Pictures of what `diagnose`, `tune` and `oob_importance` return."""

import numpy as np
from matplotlib.axes import Axes

from daskforest.inspection.diagnosis import Diagnosis
from daskforest.inspection.importance import Importances
from daskforest.inspection.plots.style import axes_or_new, tick_label
from daskforest.inspection.tuning import Tuning


def plot_error_curve(diagnosis: Diagnosis, *, ax: Axes | None = None) -> Axes:
    """Out-of-bag error against the trees that a row saw, with the formula's curve and floor.

    Parameters
    ----------
    diagnosis : Diagnosis
        The result of `diagnose`.
    ax : matplotlib.axes.Axes or None, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        What was drawn on.

    Examples
    --------
    >>> from daskforest import RandomForestRegressor, diagnose
    >>> from daskforest.inspection.plots import plot_error_curve
    >>> X, y = [[x] for x in range(30)], range(30)
    >>> plot_error_curve(diagnose(RandomForestRegressor().fit(X, y), X, y)).get_ylabel()
    'squared error'
    """
    ax = axes_or_new(ax)
    trees = np.geomspace(1, diagnosis.n_trees, 200)
    ax.plot(diagnosis.trees_seen, diagnosis.oob_curve, ".", label="out of bag")
    ax.plot(trees, diagnosis.expected_error(trees), label="ρσ² + (1 − ρ)σ² / M")
    ax.axhline(diagnosis.expected_error(np.inf), color="grey", linestyle=":", label="ρσ²")
    ax.set(xscale="log", xlabel="trees, M", ylabel=diagnosis.metric, ylim=(0, None))
    ax.xaxis.set_major_formatter(tick_label)
    ax.yaxis.set_major_formatter(tick_label)
    ax.legend()
    return ax


def plot_tuning(tuning: Tuning, *, ax: Axes | None = None) -> Axes:
    """Error or score, and ρ, against k, with the other settings at their best values.

    Parameters
    ----------
    tuning : Tuning
        The result of `tune`.
    ax : matplotlib.axes.Axes or None, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        What was drawn on.

    Examples
    --------
    >>> from daskforest import RandomForestRegressor, tune
    >>> from daskforest.inspection.plots import plot_tuning
    >>> X, y = [[x] for x in range(30)], range(30)
    >>> plot_tuning(tune(RandomForestRegressor(30), X, y)).get_ylabel()
    'squared error'
    """
    ax = axes_or_new(ax)
    results = tuning.results_
    best = results.loc[tuning.best_index_]
    names = (name.rpartition("__")[2] for name in tuning.best_params_)  # less a pipeline's prefix
    others = [name for name in names if name != "max_features"]
    measure = "error" if tuning.best_score_ is None else "score"
    settings = results[others].map(str)
    line = results[(settings == settings.loc[best.name]).all(axis=1)].sort_values("k")

    rho_ax = ax.twinx()
    handles = [
        *ax.plot(line["k"], line[measure], "o-", color="C0", label=measure),
        *rho_ax.plot(line["k"], line["rho"], "s--", color="C1", label="ρ"),
        *ax.plot(best["k"], best[measure], "*", color="C0", markersize=16, label="best"),
    ]
    fixed = ", ".join(f"{name}={results[name][tuning.best_index_]}" for name in others)
    ax.set(xlabel=f"features a split, k\n{fixed}", xticks=line["k"])
    ax.set_ylabel(tuning.metric if measure == "error" else measure, color="C0")
    ax.yaxis.set_major_formatter(tick_label)
    rho_ax.set_ylabel("correlation of two trees' residuals, ρ", color="C1")
    rho_ax.legend(handles=handles, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    return ax


def plot_importances(importances: Importances, *, top: int = 20, ax: Axes | None = None) -> Axes:
    """The largest importances, with two standard errors on either side.

    Parameters
    ----------
    importances : Importances
        The result of `oob_importance`.
    top : int, default=20
        The most features to show.
    ax : matplotlib.axes.Axes or None, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        What was drawn on.

    Examples
    --------
    >>> from daskforest import RandomForestRegressor, oob_importance
    >>> from daskforest.inspection.plots import plot_importances
    >>> X, y = [[x] for x in range(30)], range(30)
    >>> len(plot_importances(oob_importance(RandomForestRegressor().fit(X, y), X, y)).patches)
    1
    """
    ax = axes_or_new(ax)
    shown = importances.to_frame().head(top)[::-1]
    places = np.arange(len(shown))
    ax.barh(places, shown["importance"], xerr=2 * shown["standard_error"])
    ax.set_yticks(places, shown.index, parse_math=False)
    ax.xaxis.set_major_formatter(tick_label)
    ax.locator_params(axis="x", nbins=4)
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_xlabel(f"rise in a tree's {importances.metric} when shuffled")
    return ax
