"""The calendar parts of a time, which let a tree see what repeats by the day, week or year."""

import datetime as dt
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


class _Part(NamedTuple):
    of_column: Callable[[pa.Array], pa.Array]
    field: str  # of a `time.struct_time`


PARTS = {
    "month": _Part(pc.month, "tm_mon"),
    "day of year": _Part(pc.day_of_year, "tm_yday"),
    "day of month": _Part(pc.day, "tm_mday"),
    "day of week": _Part(pc.day_of_week, "tm_wday"),  # Monday is 0
    "hour": _Part(pc.hour, "tm_hour"),
    "minute": _Part(pc.minute, "tm_min"),
}
EPOCH = dt.datetime(1970, 1, 1)
_PYTHON_TIMES = 6e16  # microseconds on either side of it, which `datetime` can hold


def calendar_parts(times: np.ndarray, zone: str | None, parts: Iterable[str]) -> np.ndarray:
    """Each part of these microseconds since 1970, by the clocks of `zone`. NaN stays NaN."""
    missing = np.isnan(times)
    ticks = np.floor(np.where(missing, 0, times)).astype(np.int64)
    stamps = pa.array(ticks, pa.timestamp("us", zone))
    if zone is not None:
        stamps = pc.local_timestamp(stamps)
    found = np.array([PARTS[part].of_column(stamps).to_numpy() for part in parts], np.float32)
    found[:, missing] = np.nan
    return found


def parts_of_one(time: float, zone: str | None, parts: Iterable[str]) -> list:
    """`calendar_parts` of one time, for which each call to Arrow would take 10 µs."""
    if not abs(time) < _PYTHON_TIMES:
        return calendar_parts(np.array([time]), zone, parts)[:, 0].tolist()
    ticks = math.floor(time)
    if zone is not None:
        ticks = pc.local_timestamp(pa.scalar(ticks, pa.timestamp("us", zone))).value
    fields = (EPOCH + dt.timedelta(0, 0, ticks)).timetuple()
    return [getattr(fields, PARTS[part].field) for part in parts]


def part_ranges(times: np.ndarray, zone: str | None) -> np.ndarray:
    """For each of PARTS, minus its least value and its greatest. Blocks merge by `np.fmax`."""
    parts = calendar_parts(times, zone, PARTS)
    return np.fmax.reduce([-parts, parts], axis=2, initial=-np.inf)


def varying_parts(ranges: np.ndarray) -> list[str]:
    return [part for part, spread in zip(PARTS, ranges.sum(axis=0), strict=True) if spread > 0]
