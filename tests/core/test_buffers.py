"""Working space is handed on, but never while an array still views it."""

import numpy as np

from daskforest.core.arrays.buffers import uncleared

LENGTHS, DTYPES = [300_001, 0, 7], [np.uint8, np.int32, np.float64]


def test_arrays_are_aligned_and_apart():
    arrays = uncleared(LENGTHS, DTYPES)
    assert [(len(array), array.dtype) for array in arrays] == [*zip(LENGTHS, DTYPES, strict=True)]
    assert not any(array.ctypes.data % 64 for array in arrays if len(array))
    assert not np.shares_memory(arrays[0], arrays[2])


def test_arrays_too_large_to_keep_together_are_kept_apart():
    lengths, dtypes = [2**19 + 1, 2**19], [np.int64, np.float64]
    first, second = uncleared(lengths, dtypes)
    first[:], second[:] = 7, 8
    del first, second
    assert [set(array.tolist()) for array in uncleared(lengths, dtypes)] == [{7}, {8}]


def test_memory_is_reused_only_after_its_last_view():
    view = uncleared(LENGTHS, DTYPES)[2][3:].view(np.int64)
    view[:] = 12345
    other = uncleared(LENGTHS, DTYPES)[2]
    other[:] = 0
    assert view.tolist() == [12345] * 4
    del view
    assert uncleared(LENGTHS, DTYPES)[2][3:].view(np.int64).tolist() == [12345] * 4
