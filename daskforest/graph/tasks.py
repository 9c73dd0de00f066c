"""Delayed tasks with readable names, built so that Dask never copies or hashes their inputs."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any
from uuid import uuid4

from dask.delayed import Delayed, delayed

MERGE_WIDTH = 8


def share(value: Any, name: str) -> Delayed:
    """One key for a value, so that it travels once however many tasks use it.

    Unlike `scatter`, this wakes an empty adaptive cluster and outlives the loss of a worker.
    """
    return delayed(value, name=f"{name}-{uuid4().hex}", traverse=False)


def tasks(name: str, function: Callable, calls: Iterable[Sequence]) -> list[Delayed]:
    """A task for each list of arguments; the scheduler and its dashboard see them as one group."""
    group = f"{name}-{uuid4().hex}"
    call = delayed(_call, name="call", traverse=False)
    return [
        call(
            function,
            *(value if isinstance(value, Delayed) else _Opaque(value) for value in arguments),
            dask_key_name=(group, number),
        )
        for number, arguments in enumerate(calls)
    ]


def task(name: str, function: Callable, *arguments: Any) -> Delayed:
    return tasks(name, function, [arguments])[0]


def merged(name: str, merge: Callable, parts: list[Delayed]) -> Delayed:
    """`merge(*parts)`, a few at a time."""
    while len(parts) > 1:
        parts = tasks(name, merge, in_groups(parts, MERGE_WIDTH))
    return parts[0]


def in_groups(items: list, size: int) -> list[list]:
    return [items[start : start + size] for start in range(0, len(items), size)]


class _Opaque:
    """Keeps `delayed` from walking through a list or dataclass in search of other tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _call(function: Callable, *arguments: Any) -> Any:
    return function(*(a.value if isinstance(a, _Opaque) else a for a in arguments))
