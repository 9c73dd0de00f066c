"""Delayed tasks with readable names, built so that Dask never copies or hashes their inputs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from dask.delayed import Delayed, delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

MERGE_WIDTH = 8


def share(value: Any, name: str) -> Delayed:
    """One key for a value, so that it travels once however many tasks use it.

    Unlike `scatter`, this wakes an empty adaptive cluster and outlives the loss of a worker.
    """
    return delayed(value, name=f"{name}-{uuid4().hex}", traverse=False)


def tasks(name: str, function: Callable, calls: Iterable[Sequence]) -> list[Delayed]:
    """A task for each list of arguments; the scheduler and its dashboard see them as one group.

    They share one graph, since `delayed` would build and merge a graph for each.
    """
    group, layer, inputs = f"{name}-{uuid4().hex}", {}, dict[Any, Delayed]()
    for number, arguments in enumerate(calls):
        inputs.update((a.key, a) for a in arguments if isinstance(a, Delayed))
        nodes = (TaskRef(a.key) if isinstance(a, Delayed) else _Opaque(a) for a in arguments)
        layer[group, number] = Task((group, number), _call, function, *nodes)
    return as_delayed(layer, list(inputs.values()))


def as_delayed(layer: dict, inputs: Sequence[Delayed] = ()) -> list[Delayed]:
    """A delayed value for each of a layer's keys."""
    name = uuid4().hex
    graph = HighLevelGraph.from_collections(name, layer, _one_for_each_graph(inputs))
    return [Delayed(key, graph, layer=name) for key in layer]


def graph_of(values: Sequence[Delayed]) -> HighLevelGraph:
    return HighLevelGraph.merge(*(one.dask for one in _one_for_each_graph(values)))


def _one_for_each_graph(values: Sequence[Delayed]) -> list:
    graphs = [one.dask for one in values]  # held, since some are made on request and ids recur
    return list(dict(zip(map(id, graphs), values, strict=True)).values())


def task(name: str, function: Callable, *arguments: Any) -> Delayed:
    return tasks(name, function, [arguments])[0]


def merged(name: str, merge: Callable, parts: list[Delayed]) -> Delayed:
    """`merge(*parts)`, a few at a time."""
    while len(parts) > 1:
        parts = tasks(name, merge, in_groups(parts, MERGE_WIDTH))
    return parts[0]


def in_groups(items: list, size: int) -> list[list]:
    return [items[start : start + size] for start in range(0, len(items), size)]


class Wrapped:
    """Stands for a task's argument until the task runs."""

    def unwrap(self) -> Any:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class _Opaque(Wrapped):
    """Keeps Dask from walking through a list or dataclass in search of other tasks."""

    value: Any

    def unwrap(self) -> Any:
        return self.value


def unwrapped(value: Any) -> Any:
    return value.unwrap() if isinstance(value, Wrapped) else value


def _call(function: Callable, *arguments: Any) -> Any:
    return function(*map(unwrapped, arguments))
