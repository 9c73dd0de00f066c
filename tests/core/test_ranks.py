import numpy as np
import pytest
from daskforest.core.arrays.elementwise import log
from daskforest.core.cart.ranking import join_packed, join_scales, rank_columns
from daskforest.core.cart.ranks import values_by_rank

from daskforest.core.arrays.moving import read_fields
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
    with np.errstate(invalid="ignore"):
        X = (X if np.dtype(dtype).kind == "f" else np.nan_to_num(X).clip(-1e15, 1e15)).astype(dtype)
    packed, scales = zip(rank_columns(X[:, :4]), rank_columns(X[:, 4:]), strict=True)
    table, p = join_scales(join_packed(n, *packed), *scales), X.shape[1]
    keys = np.empty((p, n), int)
    read_fields(table.octets, table.stride, table.features, range(p), np.arange(n), keys)
    for j in range(p):
        values = values_by_rank(table, j)
        assert (values[1:] > values[:-1]).all()
        np.testing.assert_array_equal(np.append(values, np.nan)[keys[j]], X[:, j].astype(float))


def test_the_shared_logarithm_is_accurate():
    x = np.exp(np.random.default_rng(0).normal(size=10_000) * 20)
    np.testing.assert_allclose(log(x), np.log(x), rtol=1e-15, atol=1e-15)
