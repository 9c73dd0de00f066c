"""Sums by key, in the order of the keys, at a cost that follows the items and not the keys."""

from typing import NamedTuple, Self

import numpy as np

from daskforest.core.arrays.intrinsics import lowest_bit
from daskforest.core.jit import Index, compiled_as

U = np.uint64


class GroupingSpace(NamedTuple):
    """All zeros between uses."""

    sums: np.ndarray
    keys_seen: np.ndarray  # a bit for each key
    words_seen: np.ndarray  # a bit for each word of those

    @classmethod
    def create(cls, n_keys: int) -> Self:
        words = (np.zeros(n_keys // size + 1, U) for size in (64, 64 * 64))
        return cls(np.zeros(n_keys, np.int64), *words)


def _sum_by_key(
    keys: np.ndarray, amounts: np.ndarray, n: int, space: GroupingSpace, out: np.ndarray
) -> Index:
    sums, keys_seen, words_seen = space
    for i in range(U(n)):
        key = U(keys[i])
        sums[key] += amounts[i]
        keys_seen[key >> U(6)] |= U(1) << (key & U(63))
        words_seen[key >> U(12)] |= U(1) << (key >> U(6) & U(63))
    count = U(0)
    for top in range(U(len(words_seen))):
        words, words_seen[top] = words_seen[top], 0
        while words:
            word, words = top * U(64) + lowest_bit(words), words & words - U(1)
            bits, keys_seen[word] = keys_seen[word], 0
            while bits:
                key, bits = word * U(64) + lowest_bit(bits), bits & bits - U(1)
                out[0, count], out[1, count] = key, sums[key]
                sums[key], count = 0, count + U(1)
    return np.int64(count)


@compiled_as(_sum_by_key)
def sum_by_key(
    keys: np.ndarray, amounts: np.ndarray, n: int, space: GroupingSpace | None, out: np.ndarray
) -> int:
    """Set `out` to two rows: the distinct keys, ascending, and their sums. Returns how many."""
    distinct, group = np.unique(keys[:n], return_inverse=True)
    out[0, : len(distinct)], out[1, : len(distinct)] = distinct, 0
    np.add.at(out[1], group, amounts[:n])
    return len(distinct)
