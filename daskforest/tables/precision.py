"""Finding the features on which a forest needs more precision than float32 has.

Some two values of any long float64 column round to one float32, as they do inside scikit-learn.
That alone is no reason to refuse an export. Columns that are crowded by nature, as timestamps are,
show in their first rows, and only those are searched for a threshold that rounding would undo.
"""

import numpy as np
import scipy.sparse as sp

from daskforest.core.tree.structure import Tree
from daskforest.graph.rows import Rows

PROBE_ROWS, WIDE_PROBE_ROWS, WIDE = 256, 32, 1000
# Gaps between neighbouring values, relative to the values. float32 resolves about 2**-24.
NARROW_GAP, NARROW_SHARE = 2.0**-18, 0.02
TINY_GAP = 2.0**-34  # chance does not bring two of the probe's values this close


def crowded_features(rows: Rows) -> list[int]:
    if rows.X.dtype == np.float32:
        return []
    features = np.arange(rows.X.shape[1])
    probe = rows.X[: WIDE_PROBE_ROWS if len(features) > WIDE else PROBE_ROWS]
    if sp.issparse(probe):
        probe = probe.tocsc()
        features = np.flatnonzero(np.diff(probe.indptr) > 1)
        probe = probe[:, features].toarray()
    values = np.sort(probe.T)
    with np.errstate(all="ignore"):
        rounded = values.astype(np.float32)
        gaps = np.diff(values) / np.abs(values[:, 1:])
        inexact = np.abs(rounded - values) > 0
        counted = (gaps > 0) & (inexact[:, 1:] | inexact[:, :-1])
        out_of_range = inexact & (np.isinf(rounded) | (rounded == 0))
    n_narrow = (counted & (gaps < NARROW_GAP)).sum(axis=1)
    crowded = n_narrow > NARROW_SHARE * (gaps > 0).sum(axis=1)
    crowded |= (counted & (gaps < TINY_GAP)).any(axis=1) | out_of_range.any(axis=1)
    return features[crowded].tolist()


def split_too_finely(rows: Rows, _sampler: None, thresholds: dict[int, np.ndarray]) -> list[int]:
    """The features where one of the sorted thresholds parts values that are equal as float32."""
    X, found = rows.X.tocsc() if sp.issparse(rows.X) else rows.X, []
    for feature, splits in thresholds.items():
        column = X[:, [feature]]
        values = np.unique(column.toarray() if sp.issparse(column) else column)
        with np.errstate(over="ignore"):
            rounded = values.astype(np.float32)
        merged = np.flatnonzero(rounded[1:] == rounded[:-1])
        if (splits.searchsorted(values[merged]) != splits.searchsorted(values[merged + 1])).any():
            found.append(feature)
    return found


def thresholds_on(features: list[int], trees: list[Tree]) -> dict[int, np.ndarray]:
    """The sorted thresholds of each of the features."""
    split_on = np.concatenate([tree.feature[tree.is_split] for tree in trees])
    wanted = np.isin(split_on, features)
    thresholds = np.concatenate([tree.threshold for tree in trees])[wanted].astype(np.float64)
    order = np.argsort(split_on[wanted], kind="stable")
    used, starts = np.unique(split_on[wanted][order], return_index=True)
    return dict(
        zip(used.tolist(), map(np.sort, np.split(thresholds[order], starts[1:])), strict=False)
    )
