"""Each array operation's loop does what its NumPy form does."""

import numpy as np
import pytest
from daskforest.core.arrays.binning import guide_space, locate, prepare_guide
from daskforest.core.arrays.machine import buffer

from daskforest.core.arrays.moving import partition
from daskforest.core.jit import kernel


def padded(values, dtype):
    space = buffer(len(values), dtype=dtype)
    space[:], space[: len(values)] = 0, values
    return space


@kernel
def compiled_partition(keys, n, cut, pairs, out):
    return partition(keys, n, cut, pairs, out)


@kernel
def compiled_locate(values, n, grid, out):
    prepare_guide(grid[0], grid[1], grid[2])
    locate(values, n, grid, 1, out)


@pytest.mark.parametrize("cut", [0, 4, 9])
def test_partition_keeps_order_and_stays_inside_its_span(cut):
    rng = np.random.default_rng(cut)
    for n in [*range(1, 35), 63, 64, 65, 72, 200]:
        keys = padded(rng.integers(0, 10, n), np.uint32)
        pairs = np.arange(n, dtype=np.uint32), rng.integers(2**60, size=n)
        results = []
        for run in (partition, compiled_partition):
            out = np.full(n + 16, 7, np.uint32), np.full(n + 16, 7)
            results.append((run(keys, n, cut, pairs, (out[0][8:], out[1][8:])), out))
        np.testing.assert_equal(*results)


@pytest.mark.parametrize("spread", [0.0, 1.0, 30.0, 300.0])
@pytest.mark.parametrize("n_edges", [0, 1, 2, 50])
def test_values_are_located_on_and_beside_any_edges(spread, n_edges):
    rng = np.random.default_rng(n_edges)
    with np.errstate(over="ignore"):
        inner = np.sort(rng.choice([-1, 1], n_edges) * np.exp(spread * rng.normal(size=n_edges)))
    edges = np.r_[0.0, np.inf, np.nan, inner, np.inf, np.nan]
    grid = edges, np.array([0, 3, len(edges)]), guide_space(len(edges), 2)
    beside = [np.nextafter(inner, end) for end in (-np.inf, np.inf)]
    values = np.concatenate([inner, *beside, [0.0, -np.inf, np.inf, np.nan, 1e308, -1e308]])
    found, expected = np.empty((2, len(values)), np.uint32)
    compiled_locate(values, len(values), grid, found)
    locate(values, len(values), grid, 1, expected)
    np.testing.assert_array_equal(found, expected)
