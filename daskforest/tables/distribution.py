"""How often each value occurs in a column, counted block by block."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from daskforest.tables.schema import Schema

MOST_VALUES = 1_000_000


def count_values(schema: Schema, columns: Sequence[int], block: Any) -> list[pd.Series]:
    """For each column, the counts of its encoded values, which ascend to NaN."""
    chosen = schema.encode(block)[:, list(columns)]
    dense = chosen.toarray() if sp.issparse(chosen) else chosen
    found = (np.unique(values.astype(np.float64), return_counts=True) for values in dense.T)
    return [pd.Series(counts, values) for values, counts in found]


def add_counts(*blocks: list[pd.Series]) -> list[pd.Series]:
    joined = map(pd.concat, zip(*blocks, strict=True))
    return [_bounded(counts.groupby(level=0, dropna=False).sum()) for counts in joined]


def _bounded(counts: pd.Series) -> pd.Series:
    """Beyond a limit, runs of values count as their last."""
    if len(counts) <= MOST_VALUES + 1:
        return counts
    n_present = counts.index.notna().sum()
    ends = np.union1d(np.linspace(0, n_present - 1, MOST_VALUES).astype(int), len(counts) - 1)
    return pd.Series(np.diff(counts.to_numpy().cumsum()[ends], prepend=0), counts.index[ends])


def quantiles(counts: pd.Series, levels: np.ndarray) -> np.ndarray:
    """Interpolated as `np.quantile` does, which scikit-learn uses for its grids."""
    values, ends = counts.index.to_numpy(), counts.to_numpy().cumsum()
    ranks = 1 + (ends[-1] - 1) * levels
    below = values[ends.searchsorted(np.floor(ranks))]
    above = values[ends.searchsorted(np.ceil(ranks))]
    return np.where(below == above, below, (1 - ranks % 1) * below + ranks % 1 * above)
