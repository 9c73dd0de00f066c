"""What the pictures have in common."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.artist import Artist
from matplotlib.axes import Axes

MOST_LEGEND_ENTRIES = 10


def axes_or_new(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    return ax or plt.subplots(figsize=size, layout="constrained")[1]


def number(value: float, digits: int = 5) -> str:
    """As people write it: 181,250 and 0.00012. Only extreme values take an exponent."""
    if not 1e-6 <= abs(value) < 1e15:
        return f"{value + 0.0:.{digits}g}"
    decimals = max(digits - 1 - int(np.floor(np.log10(abs(value)))), 0)
    text = f"{value:,.{decimals}f}" if abs(value) >= 10_000 else f"{value:.{decimals}f}"  # years
    return text.rstrip("0").rstrip(".") if decimals else text


def tick_label(value: float, _position: float | None = None) -> str:
    return number(value, digits=10)


def legend(
    ax: Axes,
    handles: Sequence[Artist],
    labels: Iterable[object],
    loc: Literal["best", "upper right"] = "best",
) -> None:
    """Labels are users' text, and never formulas."""
    for text in ax.legend(handles, map(str, labels), loc=loc).get_texts():
        text.set_parse_math(False)


def class_colours(n_classes: int) -> np.ndarray:
    palette = plt.get_cmap("tab10") if n_classes <= 10 else plt.get_cmap("turbo", n_classes)
    return palette(np.arange(n_classes))[:, :3]
