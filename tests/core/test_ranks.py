import numpy as np
import pytest

from daskforest.core.arrays.fields import read_fields, reading_space
from daskforest.core.tree.ranking import join_columns, rank_columns
from tests.core.problems import awkward_features


@pytest.mark.parametrize("n", [1, 70, 255, 256, 70_000])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64, np.uint8, bool])
def test_ranks_lead_back_to_ascending_values(n, dtype):
    rng = np.random.default_rng(n)
    late_fraction = np.r_[np.zeros(n - 1), 0.5]
    nearly_equal = 1 + rng.integers(0, 999, n) * 2.0**-52
    X = np.c_[
        awkward_features(rng, n), late_fraction, nearly_equal, np.arange(n) % 257, -np.zeros(n)
    ]
    # Whole numbers that are counted rather than sorted, if the last is near enough to the first.
    lasts = -257, -256, 255, 256, np.nan
    X = np.c_[X, *(np.r_[np.arange(n - 1) % 7 * 9, last] for last in lasts)]
    with np.errstate(invalid="ignore"):
        X = (X if np.dtype(dtype).kind == "f" else np.nan_to_num(X).clip(-1e15, 1e15)).astype(dtype)
    pieces, parts = zip(rank_columns(X[:, :4]), rank_columns(X[:, 4:], 4), strict=True)
    packed, fields = join_columns(pieces)
    ranks = np.empty(X.T.shape, int)
    read_fields(packed, fields, range(X.shape[1]), np.arange(n), ranks, reading_space(1))
    for part in parts:
        for j, start in enumerate(part.starts, part.first_feature):
            values = part.values[start : start + fields["missing_rank"][j]]
            assert (values[1:] > values[:-1]).all()
            np.testing.assert_equal(np.append(values, np.nan)[ranks[j]], X[:, j].astype(float))
