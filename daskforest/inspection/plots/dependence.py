"""A picture of what `partial_dependence` returns."""

from math import ceil
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.ticker import FuncFormatter, MaxNLocator

from daskforest.inspection.dependence import PartialDependence
from daskforest.inspection.plots.style import (
    MOST_LEGEND_ENTRIES,
    axes_or_new,
    legend,
    number,
    tick_label,
)

MOST_CURVES = 100
MOST_TICKS = 40


class _Scale(NamedTuple):
    """Where a feature's grid values lie along an axis."""

    name: str
    values: pd.Series  # those that are not missing
    places: np.ndarray  # of every value; a missing one stands apart, at the end
    present: np.ndarray
    is_categorical: bool


def plot_partial_dependence(
    dependence: PartialDependence, *, output: object = None, ax: Axes | None = None
) -> Axes:
    """Draw lines or dots for one feature, over some rows' own curves, or a heat map for two.

    Parameters
    ----------
    dependence : PartialDependence
        The result of `partial_dependence`. At most 100 evenly spaced rows' curves are drawn.
    output : str or None, default=None
        The class or output to show. None is all of them; a heat map needs a single one.
    ax : matplotlib.axes.Axes or None, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        What was drawn on.

    Examples
    --------
    >>> from daskforest import RandomForestRegressor, partial_dependence
    >>> from daskforest.inspection.plots import plot_partial_dependence
    >>> X = [[size] for size in range(20)]
    >>> model = RandomForestRegressor().fit(X, range(20))
    >>> plot_partial_dependence(partial_dependence(model, X, 0, kind="both")).get_xlabel()
    'x0'
    """
    names = dependence.output_names
    if output is not None and str(output) not in names:
        raise ValueError(f"output must be one of {names}, not {output!r}.")
    shown = list(range(len(names))) if output is None else [names.index(str(output))]
    scales = list(
        map(
            _scale,
            dependence.feature_names,
            dependence.grid_values,
            dependence.is_categorical,
            strict=True,
        )
    )
    if len(scales) > 2:
        raise ValueError(f"A picture can show one feature or two, not {len(scales)}.")
    if len(scales) == 2 and len(shown) > 1:
        raise ValueError(f"A heat map shows one output. Choose one of {names} with output=.")

    ax, average = axes_or_new(ax), dependence.to_frame().to_numpy().T
    label = names[shown[0]] if len(shown) == 1 else "prediction"
    if dependence.is_probability:
        label = f"probability of {label}" if len(shown) == 1 else "probability"
    if len(scales) == 2:
        _draw_map(ax, scales[0], scales[1], average[shown[0]], label)
        return ax
    curves = _some_curves(dependence)
    lines = []
    for colour, at in enumerate(shown):
        if curves is not None:
            _draw_curves(ax, scales[0], curves[at].T, f"C{colour}", is_average=False)
        lines.append(_draw_curves(ax, scales[0], average[at], f"C{colour}", is_average=True)[0])
    if 1 < len(shown) <= MOST_LEGEND_ENTRIES:
        legend(ax, lines, names)
    _label_axis(ax.xaxis, scales[0])
    ax.set_ylabel(label, parse_math=False)
    ax.yaxis.set_major_formatter(tick_label)
    return ax


def _scale(name: str, grid_values: np.ndarray, is_categorical: bool) -> _Scale:
    present = pd.notna(grid_values)
    values = pd.Series(grid_values[present]).infer_objects()
    if is_categorical:
        return _Scale(name, values, np.arange(len(present)), present, is_categorical)
    places = np.empty(len(present))
    if values.dtype.kind == "M":
        places[present] = date2num(values.dt.tz_localize(None))
    else:
        places[present] = values.dt.total_seconds() if values.dtype.kind == "m" else values
    last, span = (places[present].max(), np.ptp(places[present])) if len(values) else (0, 0)
    places[~present] = last + 0.15 * (span or 1)
    return _Scale(name, values, places, present, is_categorical)


def _some_curves(dependence: PartialDependence) -> np.ndarray | None:
    if "individual" not in dependence:
        return None
    curves = dependence.individual
    if np.isnan(curves.shape[1]):  # those of a Dask frame
        curves = curves[:].compute_chunk_sizes()
    return np.asarray(curves[:, :: ceil(curves.shape[1] / MOST_CURVES) or 1])


def _draw_curves(
    ax: Axes, scale: _Scale, curves: np.ndarray, colour: str, is_average: bool
) -> list:
    joined = scale.present & (not scale.is_categorical)
    style: dict = {"color": colour, "linewidth": 2.5, "markersize": 8, "zorder": 3}
    if not is_average:
        style |= {"alpha": 0.2, "linewidth": 0.6, "markersize": 14, "zorder": 2}
    order = np.flatnonzero(joined)[np.argsort(scale.places[joined])]
    lines = ax.plot(scale.places[order], curves[order], **style) if joined.sum() > 1 else []
    apart = ~joined if lines else np.ones_like(joined)
    return lines + ax.plot(scale.places[apart], curves[apart], "o" if is_average else "_", **style)


def _draw_map(ax: Axes, across: _Scale, up: _Scale, average: np.ndarray, label: str) -> None:
    heights = average.reshape(len(across.places), len(up.places))
    norm = plt.Normalize(heights.min(), heights.max())
    for columns, column_edges in _strips(across):
        for rows, row_edges in _strips(up):
            ax.pcolormesh(column_edges, row_edges, heights[columns][:, rows].T, norm=norm)
    _label_axis(ax.xaxis, across)
    _label_axis(ax.yaxis, up)
    key = ax.figure.colorbar(ScalarMappable(norm), ax=ax, format=FuncFormatter(tick_label))
    key.set_label(label, parse_math=False)


def _strips(scale: _Scale) -> list[tuple[np.ndarray, np.ndarray]]:
    """The runs of grid values that touch in a heat map, and their edges."""
    if scale.is_categorical:
        return [(scale.places, np.arange(len(scale.places) + 1) - 0.5)]
    strips, half_width = [], 0.04 * (np.ptp(scale.places) or 1)
    for members in map(np.flatnonzero, (scale.present, ~scale.present)):
        if len(members):
            members = members[np.argsort(scale.places[members])]
            places = scale.places[members]
            margins = np.diff(places) / 2 if len(places) > 1 else [half_width]
            middles = (places[1:] + places[:-1]) / 2
            strips.append(
                (members, np.r_[places[0] - margins[0], middles, places[-1] + margins[-1]])
            )
    return strips


def _label_axis(axis: Axis, scale: _Scale) -> None:
    places, values = scale.places[scale.present], scale.values
    ticks, labels = _ticks(places, values, scale.is_categorical)
    missing = scale.places[~scale.present][:1]
    is_crowded = axis is axis.axes.xaxis and sum(len(label) + 2 for label in labels) > 60
    slant: dict = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    axis.set_ticks(
        [*ticks, *missing], labels + ["missing"] * len(missing), parse_math=False, **slant
    )
    axis.set_label_text(scale.name + " (seconds)" * (values.dtype.kind == "m"), parse_math=False)


def _ticks(
    places: np.ndarray, values: pd.Series, is_categorical: bool
) -> tuple[np.ndarray, list[str]]:
    if is_categorical or len(places) <= 2:
        stride = ceil(len(places) / MOST_TICKS) or 1
        as_text = number if values.dtype.kind == "f" else str
        return places[::stride], list(map(as_text, values.iloc[::stride]))
    if values.dtype.kind == "M":
        locator, times = AutoDateLocator(maxticks=8), values.dt.tz_localize(None)
        ticks = np.array(
            locator.tick_values(
                times.min().to_pydatetime(warn=False), times.max().to_pydatetime(warn=False)
            )
        )
        ticks = ticks[(ticks >= places.min()) & (ticks <= places.max())]
        return ticks, ConciseDateFormatter(locator).format_ticks(list(ticks))
    is_whole = bool((places % 1 == 0).all())
    ticks = np.array(
        MaxNLocator(7, steps=[1, 2, 5], integer=is_whole).tick_values(places.min(), places.max())
    )
    ticks = ticks[(ticks >= places.min()) & (ticks <= places.max())]
    return ticks, list(map(tick_label, ticks))
