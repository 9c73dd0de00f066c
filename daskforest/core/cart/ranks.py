"""Features as ranks. Trees compare integers, so scale, tiny gaps and infinities are all alike."""

from typing import NamedTuple

import numpy as np

from daskforest.core.jit import read_only, step

U = np.uint64


class DenseRanks(NamedTuple):
    """Each row's ranks packed side by side, 1 to 4 bytes each: a small node stays in cache."""

    octets: np.ndarray
    stride: int
    features: np.ndarray
    # Each feature's values by rank. One is empty, so that one kernel serves both precisions.
    narrow_values: np.ndarray
    wide_values: np.ndarray
    level_keys: np.ndarray  # one tree's position for each rank of its ordered features


class SparseRanks(NamedTuple):
    """Compressed columns whose ranks share one scale."""

    starts: np.ndarray
    rows: np.ndarray
    keys: np.ndarray
    zero_key: int
    features: np.ndarray
    narrow_values: np.ndarray
    wide_values: np.ndarray


RankedTable = DenseRanks | SparseRanks


@step
def value_of(table: RankedTable, feature: int, key: int) -> float:
    if table.features[feature].level_start >= 0:
        return float(key)
    at = U(table.features[feature].value_start + key)
    return float(table.narrow_values[at]) if len(table.narrow_values) else table.wide_values[at]


def values_by_rank(table: RankedTable, feature: int) -> np.ndarray:
    values = table.narrow_values if len(table.narrow_values) else table.wide_values
    record = table.features[feature]
    return values[record.value_start : record.value_start + record.missing_key]


def frozen(table: RankedTable) -> RankedTable:
    parts: list = [read_only(part) if isinstance(part, np.ndarray) else part for part in table]
    return type(table)(*parts)
