"""Each array operation does in a kernel what it does as NumPy."""

import numpy as np
import pytest

from daskforest.core.arrays import deviations, moving, ordering, summing, vectors
from daskforest.core.arrays.buffers import buffer
from daskforest.core.arrays.fields import read_fields, reading_space, record_width
from daskforest.core.arrays.vectors import broadcast, vectorised, within
from daskforest.core.jit import kernel
from daskforest.core.tree.table import FIELD

SIZES = [1, 7, 8, 9, 64, 65, 300]


def padded(values, dtype):
    """With rubbish after the end, which must not count."""
    values = np.asarray(values)
    space = buffer(*values.shape, dtype=dtype)
    space[:] = 1
    space[..., : values.shape[-1]] = values
    return space


def assert_alike(function, make_arguments, n_kept=None):
    """The same result, and the same first n of the arrays that it writes, its last argument."""
    compiled = kernel(function)
    for n in SIZES:
        outcomes = []
        for run in (function, compiled):
            *arguments, out = make_arguments(np.random.default_rng(n), n)
            result = run(*arguments, out)
            outcomes.append((result, out[..., : n_kept(n, result) if n_kept else n]))
        np.testing.assert_equal(*outcomes)


def keys(rng, n, top=20):
    return padded(rng.integers(0, top, n), np.int32)


@kernel
def compiled_divide(a, b, out):
    for i in vectorised(0, len(a)):
        out[i] = vectors.divide(a[i], b[i])


def test_division_by_a_reciprocal_is_exact():
    rng, n = np.random.default_rng(0), 2**18
    whole = rng.integers(0, 2 ** rng.integers(1, 53, (2, n))).astype(float)
    near_powers = 2.0**53 - rng.integers(1, 600, (2, n))  # whose reciprocals round worst
    b = rng.uniform(1, 2, n)
    near_ties = (b.astype(np.longdouble) * (rng.uniform(1, 2, n) + np.longdouble(2.0**-53))), b
    for a, b in (whole[0] ** 2, np.maximum(whole[1], 1e-30)), near_powers, near_ties:
        a, out = a.astype(float), np.empty(n)
        compiled_divide(a, b, out)
        np.testing.assert_array_equal(out, a / b)


def test_vector_arithmetic():
    def arithmetic(x, n, out):
        low = high = sums = broadcast(0.0)
        for i in vectorised(0, n):
            whole = vectors.to_int(x[i])
            out[0][i] = vectors.where(x[i] > 3.0, vectors.log(x[i]), x[i] / 7.0 - 1.0)
            out[1][i] = (whole >> 1 | 64) + vectors.truncate(0.0 - x[i])
            low = vectors.minimum(within(i, 1.0 - x[i], 0.0), low)
            high = vectors.maximum(within(i, x[i], 0.0), high)
            sums = sums + within(i, vectors.to_float(whole), 0.0)
        return vectors.least(low), vectors.greatest(high), vectors.total(sums)

    def arguments(rng, n):
        return padded(rng.uniform(0.1, 99, n), float), n, buffer(2, n, dtype=float)

    assert_alike(arithmetic, arguments)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_vector_gathers(dtype):
    def gather(values, index, n, out):
        for i in vectorised(0, n):
            taken = values[index[i]]
            out[0][i] = vectors.where(taken != taken, 1.0, 0.0)
            out[1][i] = taken
            out[2][i] = vectors.widen(index[i]) << 40

    def arguments(rng, n):
        values = np.where(rng.random(20) < 0.3, np.nan, rng.random(20)).astype(dtype)
        return values, keys(rng, n), n, buffer(3, n, dtype=float)

    assert_alike(gather, arguments)


def test_a_window_is_a_slice_of_the_last_axis():
    def copy(matrix, n, out):
        row, columns = vectors.window(matrix[1], 3, n), vectors.window(matrix, 2, n)
        for i in range(len(row)):
            out[0, i], out[1, i] = row[i], columns[2, i]
        return columns.shape

    def arguments(rng, n):
        return rng.random((3, n + 5)), n, np.zeros((2, n))

    assert_alike(copy, arguments)


def test_the_logarithm_is_accurate():
    x = np.exp(np.random.default_rng(0).normal(size=10_000) * 20)
    np.testing.assert_allclose(vectors.log(x), np.log(x), rtol=1e-15, atol=1e-15)


def test_rows_are_stored_by_column():
    def store(x, n, out):
        for i in vectorised(0, n):
            vectors.store_rows(out, i, (1, x[i], x[vectors.shifted(i, 1)], 4))

    def arguments(rng, n):
        return padded(rng.integers(9, size=n + 1), np.int64), n, buffer(4 * n, dtype=np.int64)

    assert_alike(store, arguments, lambda n, _: 4 * n)


def test_gathers_and_scatters():
    def move(values, index, matrix, n, out):
        moving.take(values, index, n, out[0])
        moving.put(values, index, n, out[1])
        moving.take_columns(matrix, index[:1], index[:n], out[2:])
        moving.take_many(values, 0, index[:n], out[3])

    def arguments(rng, n):
        matrix, out = rng.integers(99, size=(n, n)), buffer(4, n, dtype=np.int32)
        return keys(rng, n), padded(rng.permutation(n), np.uint32), matrix, n, out

    assert_alike(move, arguments)


@pytest.mark.parametrize("n_wanted", [1, 2, 3, 5, 8])
@pytest.mark.parametrize("n_fields", [1, 7, 10, 30, 70])
def test_packed_fields(n_fields, n_wanted):
    def arguments(rng, n):
        fields, widths = np.zeros(n_fields, FIELD), rng.choice([1, 1, 2, 3, 4], n_fields)
        fields["offset"], fields["mask"] = widths.cumsum() - widths, 256**widths - 1
        packed = rng.integers(256, size=(50, record_width(int(fields["offset"][-1]))), dtype="u1")
        packed[:, fields["offset"][widths == 4] + 3] >>= 1  # ranks are below 2**31
        wanted, rows = rng.integers(n_fields, size=n_wanted), rng.integers(50, size=n, dtype="u4")
        return packed, fields, wanted, rows, reading_space(8), buffer(n_wanted, n, dtype=np.int32)

    assert_alike(read_into_last, arguments)


def read_into_last(packed, fields, wanted, rows, space, out):
    read_fields(packed, fields, wanted, rows, out, space)


def partition(keys, n, limit, arrays, out):
    return moving.partition(keys, n, limit, arrays, (out[0, 8:], out[1, 8:], out[2, 8:]))


@pytest.mark.parametrize("limit", [0, 9, 19])
@pytest.mark.parametrize("dtype", [np.int32, np.float64])
def test_partition_stays_inside_its_span(limit, dtype):
    def arguments(rng, n):
        arrays = tuple(rng.integers(99, size=(3, n)).astype(dtype))
        return keys(rng, n), n, limit, arrays, buffer(3, n + 16, dtype=dtype)

    assert_alike(partition, arguments, lambda n, _: n + 16)


def test_sorting_and_finding():
    def order(values, n, space, out):
        ordering.count_smaller(values, n, 5, 3, out[0])
        first = ordering.first_equal(values, values[n // 2])
        ordering.sort(values, out[1], n, space)
        return first, ordering.last_at_most(values, n, 400), ordering.count_bits(np.uint64(n))

    def arguments(rng, n):
        out = padded(np.tile(np.arange(n), (2, 1)), np.int32)
        return keys(rng, n, 900), n, ordering.sorting_space(n), out

    assert_alike(order, arguments)


def test_listing():
    def listing(values, n, out):
        n_between = ordering.list_between(values, n, 1, 9, out)
        return n_between + ordering.list_positive(values[:n], out[n_between:])

    def arguments(rng, n):
        return keys(rng, n), n, buffer(2 * n, dtype=np.int32)

    assert_alike(listing, arguments, lambda _, found: found)


def intersect(ids, members, places, out):
    return ordering.intersect(ids, ids, members, places, (out[0], out[1]))


@pytest.mark.parametrize("n_ids", [20, 900])
def test_intersection(n_ids):
    def arguments(rng, n):
        ids, members = (np.sort(rng.permutation(1000)[:size]) for size in (n_ids, n))
        places = rng.integers(999, size=1000)
        places[members] = np.arange(n)
        return ids, members, places, buffer(2, n, dtype=np.int64)

    assert_alike(intersect, arguments, lambda _, found: found)


def add_up(to, columns, amounts, out):
    summing.add_fours(to, amounts, out[0])
    summing.add_in_columns(to, columns, amounts, out[1])
    summing.add_at(columns, amounts, to.n, out[2])


@pytest.mark.parametrize("n_copies", range(1, 6))
@pytest.mark.parametrize("are_consecutive", [False, True])
def test_scattered_sums(n_copies, are_consecutive):
    def arguments(rng, n):
        offsets = padded(rng.integers(20, size=(n_copies, n)), np.int32)
        items = padded(np.arange(3, n + 3), np.int32) if are_consecutive else keys(rng, n, n)
        to = summing.Destinations(offsets, n_copies, items, n, are_consecutive)
        amounts = rng.integers(2**40, size=4 * (n + 3))
        return to, keys(rng, n + 3), amounts, buffer(3, 40, dtype=np.int64)

    assert_alike(add_up, arguments, lambda n, _: 40)


def cumulate(sums, n, width, space, out):
    summing.cumulate(sums, n, width, space, 1)
    for row in range(width):
        for i in range(n):
            out[row, i] = space[1 + row, i]


@pytest.mark.parametrize("width", [1, 4, 6])
def test_running_sums(width):
    def arguments(rng, n):
        sums = padded(rng.integers(2**40, size=n * width), np.int64)
        return sums, n, width, buffer(width + 4, n, dtype=float), np.zeros((width, n))

    assert_alike(cumulate, arguments)


def subtract_deviations(ordered, places, n, prefixes, links, out):
    deviations.subtract_deviations(ordered, places, n, prefixes, links, out[0], out[1])


@pytest.mark.parametrize("prefixes", [True, False])
def test_running_medians(prefixes):
    def arguments(rng, n):
        values, weights = np.sort(rng.integers(30, size=n)), rng.integers(1, 5, n)
        ordered = padded(values, np.int64), padded(weights, np.int64)
        return ordered, rng.permutation(n), n, prefixes, *buffer(2, 2, n, dtype=np.int64)

    assert_alike(subtract_deviations, arguments)
