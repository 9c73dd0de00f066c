"""Censored times as a target: checked, and placed among the table's event times."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from daskforest.core.tree.criteria.survival import MAX_TIMES, pack_outcomes
from daskforest.core.tree.seeds import U, derive
from daskforest.tables.targets import Target

LONGEST_TIME = 1e50
_ROUGH_BITS = 46  # dropped from a time, which leaves 64 values for each power of two
_FORMS = "two columns, event and then time, or a structured array with those two fields"


def events_and_times(y: Any) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(y, pd.DataFrame):
        columns = [column.to_numpy() for _, column in y.items()]
    elif (y := np.asarray(y)).dtype.names and y.ndim == 1:
        columns = [y[name] for name in y.dtype.names]
    else:
        columns = list(y.T) if y.ndim == 2 and y.shape[1] == 2 else []
    if len(columns) != 2:
        raise ValueError(f"y must be {_FORMS}, but has shape {y.shape}.")
    events, times = map(_as_numbers, columns, ("event", "time"), strict=True)
    if len(wrong := events[(events != 0) & (events != 1)]):
        raise ValueError(
            f"The event in y must be true or 1 if it happened, and false or 0 if the row is "
            f"censored, but one is {wrong[0]:g}. The order is event, and then time."
        )
    if (times < 0).any():
        raise ValueError(f"y holds a negative time, {times.min():g}. Times count from 0.")
    if (times > LONGEST_TIME).any():
        raise ValueError(
            f"y holds a time of {times.max():g}, and the limit is {LONGEST_TIME:g}. A row with no "
            "event has the time at which it was last seen."
        )
    return events == 1, times + 0.0  # without negative zeros


def _as_numbers(column: np.ndarray, name: str) -> np.ndarray:
    if pd.isna(column).any():
        raise ValueError(f"The {name} in y has NaN or missing values. Drop those rows.")
    try:
        if column.dtype.kind in "mMc":
            raise TypeError(f"it is of type {column.dtype}")
        return column.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The {name} in y must be a number ({error}). Give the event as true or false, and "
            "then the time in a unit such as days."
        ) from None


class _Survey(NamedTuple):
    """Its size is bounded, and the whole table's does not depend on the blocks."""

    event_times: np.ndarray
    rough_codes: np.ndarray
    counts: np.ndarray


def _thinned(times: np.ndarray) -> np.ndarray:
    """The distinct times. Of too many: the last, and those with the lowest hashes."""
    times = np.unique(times)
    if len(times) <= MAX_TIMES:
        return times
    kept = np.argpartition(derive(U(0), times[:-1].view(U)), MAX_TIMES - 1)[: MAX_TIMES - 1]
    return np.append(times[np.sort(kept)], times[-1])


def _rough_codes(times: np.ndarray, is_censored: np.ndarray | bool) -> np.ndarray:
    return (times.view(np.int64) >> _ROUGH_BITS) * 2 + is_censored


@dataclass(frozen=True, eq=False)
class SurvivalTarget(Target):
    times: np.ndarray = field(kw_only=True)  # of events; any other event counts at the next one
    hazard: np.ndarray = field(kw_only=True)  # roughly, the table's cumulative one at those

    def __post_init__(self) -> None:
        times, hazard = self.times, self.hazard
        is_usable = times.dtype == hazard.dtype == np.float64 and times.shape == hazard.shape
        is_usable = is_usable and times.ndim == 1 and 0 < len(times) <= MAX_TIMES
        if not (is_usable and (np.diff(times) > 0).all() and (hazard >= 0).all()):
            raise ValueError("the event times are not distinct and in order")

    @staticmethod
    def survey(block: np.ndarray) -> _Survey:
        events, times = events_and_times(block)
        counted = np.unique(_rough_codes(times, ~events), return_counts=True)
        return _Survey(_thinned(times[events]), *counted)

    @classmethod
    def learn(cls, n_outputs: int, surveys: list) -> Self:
        times, codes, counts = map(np.concatenate, zip(*surveys, strict=True))
        if not len(times):
            raise ValueError(
                "y has no events: every row is censored, so there is nothing to learn. The event "
                "is true or 1 where it happened."
                if len(counts)
                else "X has 0 rows, and at least 1 is required."
            )
        codes, group = np.unique(codes, return_inverse=True)
        counts, times = np.bincount(group, counts), _thinned(times)
        hazard = np.cumsum(counts * (codes % 2 == 0) / np.cumsum(counts[::-1])[::-1])
        return cls(2, times=times, hazard=hazard[codes.searchsorted(_rough_codes(times, False))])

    def arrays(self) -> dict[str, np.ndarray]:
        return {"times": self.times, "hazard": self.hazard}

    @property
    def width(self) -> int:
        return 1 + len(self.times)

    @property
    def is_dense(self) -> bool:
        return False

    def encode(self, block: Any) -> np.ndarray:
        """Rows by two: what the criterion reads, and the exact time."""
        events, times = events_and_times(block)
        n_passed = self.times.searchsorted(times, side="right")
        is_between = events & (np.append(-1.0, self.times)[n_passed] < times)
        n_passed = np.minimum(n_passed + is_between, len(self.times))
        scores = events - np.append(0.0, self.hazard)[n_passed]
        return np.column_stack([pack_outcomes(2 * n_passed + ~events, scores), times])
