"""Cutting items into consecutive runs, for tasks or threads."""

from collections.abc import Iterable, Sequence
from itertools import pairwise, starmap


def even_bounds(n_items: int, n_parts: int) -> list[int]:
    return [n_items * number // n_parts for number in range(n_parts + 1)]


def spans_between(bounds: Iterable[int]) -> list[slice]:
    return list(starmap(slice, pairwise(bounds)))


def even_spans(n_items: int, most: int) -> list[slice]:
    return spans_between(even_bounds(n_items, max(min(most, n_items), 1)))


def in_even_groups(items: Sequence, most: int) -> list[Sequence]:
    return [items[span] for span in even_spans(len(items), most)]


def in_groups(items: Sequence, size: int) -> list:
    return [items[start : start + size] for start in range(0, len(items), size)]
