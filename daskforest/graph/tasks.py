"""Delayed tasks with readable names, built so that Dask never copies or hashes their inputs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import uuid4

from dask.delayed import Delayed, delayed
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task, TaskRef

from daskforest.graph.spans import in_groups

MERGE_WIDTH = 8
_FIRST_NUMBER = 100_000  # Dask sorts keys as text, which keeps the order of numbers of one length


def share(value: Any, name: str) -> Delayed:
    """One key for a value, so that it travels once however many tasks use it.

    Unlike `scatter`, this wakes an empty adaptive cluster and outlives the loss of a worker.
    """
    return delayed(value, name=f"{name}-{uuid4().hex}", traverse=False)


def tasks(
    name: str, function: Callable, calls: Iterable[Sequence], places: Sequence[str | None] = ()
) -> list[Delayed]:
    """A task for each list of arguments; the scheduler and its dashboard see them as one group.

    They share one graph, since `delayed` would build and merge a graph for each. They prefer the
    workers in `places`, in turn.
    """
    group, layer, inputs = f"{name}-{uuid4().hex}", {}, dict[Any, Delayed]()
    node = partial(_node, inputs)
    for number, arguments in enumerate(calls, _FIRST_NUMBER):
        layer[group, number] = Task((group, number), _call, function, *map(node, arguments))
    wishes = {"workers": partial(_place_of, places), "allow_other_workers": True}
    return as_delayed(layer, list(inputs.values()), wishes if any(places) else None)


def _node(inputs: dict[Any, Delayed], argument: Any) -> Any:
    """An argument as a task holds it. A closure that called itself would keep `inputs` alive."""
    if isinstance(argument, Inputs):
        return Task(None, Inputs.of, *map(partial(_node, inputs), argument.items))
    if isinstance(argument, Delayed):
        inputs[argument.key] = argument
        return TaskRef(argument.key)
    return _Opaque(argument)


def _place_of(places: Sequence[str | None], key: tuple[str, int]) -> str | None:
    return places[(key[1] - _FIRST_NUMBER) % len(places)]


def as_delayed(
    layer: dict, inputs: Sequence[Delayed] = (), annotations: dict | None = None
) -> list[Delayed]:
    """A delayed value for each of a layer's keys."""
    name, upstream = uuid4().hex, graph_of(inputs)
    layers = {**upstream.layers, name: MaterializedLayer(layer, annotations)}
    below = {layer_name for one in inputs for layer_name in one.__dask_layers__()}
    graph = HighLevelGraph(layers, {**upstream.dependencies, name: below})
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


class Inputs(Sequence):
    """Several values as one argument of a task. Each is unwrapped only while it is in use, so a
    task can go through more results on disk than would fit in memory."""

    def __init__(self, items: Sequence, function: Callable = lambda value: value) -> None:
        self.items, self._function = items, function

    @classmethod
    def of(cls, *items: Any) -> Inputs:
        return cls(items)

    def map(self, function: Callable) -> Inputs:
        return Inputs(self.items, function)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: Any) -> Any:
        return self._function(unwrapped(self.items[index]))


def _call(function: Callable, *arguments: Any) -> Any:
    return function(*map(unwrapped, arguments))
