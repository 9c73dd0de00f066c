"""The calendar parts of a time, which let a tree see what repeats by the day, week or year."""

from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

PARTS: dict[str, Callable[[pa.Array], pa.Array]] = {
    "month": pc.month,
    "day of year": pc.day_of_year,
    "day of month": pc.day,
    "day of week": pc.day_of_week,  # Monday is 0
    "hour": pc.hour,
    "minute": pc.minute,
}


def calendar_parts(times: np.ndarray, zone: str | None, parts: Iterable[str]) -> np.ndarray:
    """Each part of these microseconds since 1970, by the clocks of `zone`. NaN stays NaN."""
    missing = np.isnan(times)
    ticks = np.floor(np.where(missing, 0, times)).astype(np.int64)
    stamps = pa.array(ticks, pa.timestamp("us", zone))
    if zone is not None:
        stamps = pc.local_timestamp(stamps)
    found = np.array([PARTS[part](stamps).to_numpy() for part in parts], np.float32)
    found[:, missing] = np.nan
    return found


def part_ranges(times: np.ndarray, zone: str | None) -> np.ndarray:
    """For each of PARTS, minus its least value and its greatest. Blocks merge by `np.fmax`."""
    parts = calendar_parts(times, zone, PARTS)
    return np.fmax.reduce([-parts, parts], axis=2, initial=-np.inf)


def varying_parts(ranges: np.ndarray) -> list[str]:
    return [part for part, spread in zip(PARTS, ranges.sum(axis=0), strict=True) if spread > 0]
