"""Getting a forest to the workers, in batches that Dask can spill, free and make again.

Each batch is the result of a task. The scheduler keeps that task, so a lost batch is sent again.
"""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import cloudpickle
import dask
import numpy as np
from dask.delayed import Delayed, delayed
from dask.utils import format_bytes

from daskforest.core.analysis.quantiles import QuantileForest
from daskforest.core.tree.forest import Forest
from daskforest.graph import workers
from daskforest.graph.plan import configured_task_memory
from daskforest.graph.runner import Runner
from daskforest.graph.tasks import graph_of, share, tasks
from daskforest.graph.workers import Capacity
from daskforest.storage.forest import BATCH_BYTES, StoredForest, batch_spans, size_of

if TYPE_CHECKING:
    from distributed import Client, Future

# Shares of a worker's memory limit. Dask spills above 0.6, and pauses the worker above 0.8.
WHOLE_SHARE = 0.2  # a forest up to this size is one batch
BATCH_SHARE = 0.05  # for the batches that its threads use at one time; as many more are in transit
LARGEST_SHARE = 0.3  # beside a copy in transit, and the worker's own needs
ASSUMED_MEMORY = 1 << 31  # of workers that have no limit, or have not started yet
MOST_BESIDE = 4

_on_cluster: WeakKeyDictionary[Forest | QuantileForest, list[_Batch]] = WeakKeyDictionary()
_for_walking: WeakKeyDictionary[Forest, Forest] = WeakKeyDictionary()
_beside: WeakKeyDictionary[Forest, dict[str, Future]] = WeakKeyDictionary()
_arrived: WeakValueDictionary[Any, _Argument] = WeakValueDictionary()


def for_walking(forest: Forest) -> Forest:
    """The same trees without the arrays that only inspection reads: about half the bytes."""
    if isinstance(forest, StoredForest):
        return forest
    if forest not in _for_walking:
        unread: dict[str, Any] = dict.fromkeys(
            ["gain", "leaf_weight", "leaf_impurity"], np.empty(0)
        )
        _for_walking[forest] = Forest(replace(tree, **unread) for tree in forest.trees)
    return _for_walking[forest]


def split_forest(forest: Any, capacity: Capacity) -> list:
    """Runs of trees, each small enough for a task. Anything but a `Forest` stays whole."""
    memory, size = capacity.worker_memory, size_of(forest)
    if configured := configured_task_memory():
        whole_bytes = batch_bytes = float(configured)
    elif memory:
        whole_bytes = WHOLE_SHARE * memory
        batch_bytes = BATCH_SHARE * memory / capacity.worker_threads
    else:
        whole_bytes = batch_bytes = BATCH_BYTES if isinstance(forest, StoredForest) else size
    parts = [forest]
    if isinstance(forest, Forest) and size > whole_bytes:
        parts = [forest[span] for span in batch_spans(forest, batch_bytes)]
    if memory and (largest := max(map(size_of, parts))) > LARGEST_SHARE * memory:
        what, remedy = ("A tree", "a larger min_samples_leaf")
        if not isinstance(forest, Forest):
            what, remedy = ("This needs the whole model in one task. It", "fewer trees")
        raise MemoryError(
            f"{what} takes {format_bytes(largest)}, but a worker of {format_bytes(memory)} can "
            f"use {format_bytes(int(LARGEST_SHARE * memory))} at most. Give each worker "
            f"{format_bytes(int(largest / LARGEST_SHARE) + 1)}, or fit with {remedy}."
        )
    return parts


def as_task(trees: Forest) -> Delayed:
    """One batch, which is read if it is stored."""
    return _batches([trees])[0].task


def in_turn(runner: Runner, parts: list[Forest]) -> Iterator[Delayed]:
    """Each batch while it is needed. On a cluster the next one is already on its way."""
    waiting, held = list(map(as_task, parts)), list[Delayed]()
    while waiting or held:
        while waiting and len(held) < (1 if runner.client is None else 2):
            held += runner.persist([waiting.pop(0)])
        yield held[0]
        runner.release([held.pop(0)])


def within_graph(forest: Any, capacity: Capacity) -> list[Delayed]:
    """Batches for a graph that runs later, on any cluster or none.

    A stored forest stays a reference, and each task reads it through.
    """
    parts = split_forest(forest, capacity)
    if isinstance(forest, StoredForest):
        return [share(forest, "forest")]
    return [batch.task for batch in _batches(parts)]


def kept_on_cluster(forest: Any, client: Client) -> list[Delayed]:
    """Like `within_graph`, but the batches are sent now, and stay while the forest is in use."""
    is_models_own = isinstance(forest, Forest | QuantileForest)
    batches = _on_cluster.get(forest, []) if is_models_own else []
    if batches and all(_is_alive(batch.argument.future, client) for batch in batches):
        return [batch.task for batch in batches]
    capacity = workers.cluster_capacity(client, wait=False)
    parts = split_forest(forest, capacity)
    is_large = isinstance(forest, Forest) and size_of(forest) > WHOLE_SHARE * ASSUMED_MEMORY
    if is_large and not capacity.worker_memory:
        parts = [forest[span] for span in batch_spans(forest, BATCH_SHARE * ASSUMED_MEMORY)]
    if len(parts) > 1:
        if isinstance(forest, StoredForest):  # it may be larger than the workers' disks
            return [share(forest, "forest")]
        _check_room(forest, client)
    # The entry must not refer to the forest itself, or neither would ever be freed.
    batches = _batches(list(map(copy, parts)))
    futures = _submit([batch.task for batch in batches], client)
    for batch, future in zip(batches, futures, strict=True):
        batch.argument.future = future
    if is_models_own:
        _on_cluster[forest] = batches
    return [batch.task for batch in batches]


def kept_beside(forest: Forest, value: Any, name: str, client: Client) -> Delayed:
    """Like `share`, but the forest's latest few such values stay, and save later calls a task."""
    digest = hashlib.sha256(cloudpickle.dumps(value)).hexdigest()[:32]
    shared = delayed(value, name=f"{name}-{digest}", traverse=False)
    futures = _beside.get(forest, {})
    if not _is_alive(futures.get(digest), client):
        (future,) = _submit([shared], client)
        _beside[forest] = dict([*futures.items(), (digest, future)][-MOST_BESIDE:])
    return shared


def _submit(values: list[Delayed], client: Client) -> list[Future]:
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": sys.maxsize}):
        return client.get(graph_of(values), [value.key for value in values], sync=False)


def _is_alive(future: Future | None, client: Client | None) -> bool:
    if future is None or future.client is not client:
        return False
    return future.status not in ("cancelled", "error")


def _check_room(forest: Forest, client: Client) -> None:
    size, free = size_of(forest), client.run_on_scheduler(workers.local_memory)
    if size > free:
        raise MemoryError(
            f"The scheduler keeps a copy of a forest that it sends to workers. This one takes "
            f"{format_bytes(size)}, but the scheduler has {format_bytes(free)} free: enough for "
            f"{len(forest) * free // size:,} of its {len(forest):,} trees. Fit with store=, "
            "which workers read for themselves."
        )
    needed, room = 2 * size, workers.room_for_results(client)  # batches get copied
    if needed > room:
        raise MemoryError(
            f"A lazy prediction with this forest needs {format_bytes(needed)} on the workers, but "
            f"their memory and spill disks have room for {format_bytes(int(room))}: enough for "
            f"{int(len(forest) * room / needed):,} of its {len(forest):,} trees. Give them a "
            "larger local_directory to spill to, or fit with store=, which needs none."
        )


class _Argument:
    """The trees in the task that makes a batch. They travel only to where they are missing."""

    def __init__(self, trees: Any, key: Any = None) -> None:
        self.trees, self.key = trees, key
        self.future: Future | None = None

    def __reduce__(self) -> tuple:
        is_known = self.future is not None and _is_alive(self.future, workers.active_client())
        return _arrive, (None if is_known else self.trees, self.key)

    def __dask_tokenize__(self) -> Any:
        return self.key


def _arrive(trees: Any, key: Any) -> _Argument:
    """On the scheduler, a task that comes without its trees finds those that came before."""
    argument = _Argument(trees, key)
    earlier = _arrived.setdefault(key, argument)
    return earlier if trees is None else argument


@dataclass(frozen=True)
class _Batch:
    argument: _Argument
    task: Delayed


def _batches(parts: list) -> list[_Batch]:
    arguments = list(map(_Argument, parts))
    batches = list(map(_Batch, arguments, tasks("forest", _unpack, zip(arguments)), strict=True))
    for batch in batches:
        batch.argument.key = batch.task.key
    return batches


def _unpack(argument: _Argument) -> Any:
    trees = argument.trees
    if trees is None:
        raise RuntimeError(
            "This lazy result was made for another cluster, which holds its forest. "
            "Call the model's method again, with this cluster's client as the default."
        )
    # A worker keeps a task's arguments as long as its result, where it cannot spill them.
    if workers.runs_own_copy(argument.key):
        argument.trees = None
    return trees.read() if isinstance(trees, StoredForest) else trees
