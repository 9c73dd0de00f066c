"""Choosing between a copy of the table on every worker and a table that stays in blocks."""

from dataclasses import dataclass

import dask
from dask.utils import format_bytes, parse_bytes

from daskforest.graph.workers import Capacity, local_memory

TASK_MEMORY_KEY = "daskforest.task-memory"
SURELY_FITS = 1 << 28  # below this, asking the system about memory costs more than it is worth

# Shares of a worker's memory limit. Dask starts to spill at 0.6 and pauses the worker at 0.8.
TABLE_SHARE = 0.15  # encoding holds the rows, their ranks in pieces, and the joined ranks at once
TASK_SHARE = 0.04  # the same for a gathered node, on a worker already full of blocks
MOST_TASK_BYTES = 1 << 27  # larger nodes are ranked no faster, and leave threads idle


@dataclass(frozen=True)
class Plan:
    """How a forest was trained: `kind` is "replicated" or "sharded"."""

    kind: str
    reason: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.reason}"


def configured_task_memory() -> int | None:
    setting = dask.config.get(TASK_MEMORY_KEY, None)
    if setting is None:
        return None
    try:
        n_bytes = parse_bytes(setting)
    except (ValueError, AttributeError):
        n_bytes = 0
    if n_bytes <= 0:
        raise ValueError(f'{TASK_MEMORY_KEY} must be a size such as "200MB", not {setting!r}.')
    return n_bytes


def task_memory(capacity: Capacity) -> int:
    """The bytes of rows that one task of the sharded plan may gather."""
    if configured := configured_task_memory():
        return configured
    if capacity.worker_memory is None:
        return MOST_TASK_BYTES
    share = TASK_SHARE * capacity.worker_memory / capacity.worker_threads
    return min(int(share), MOST_TASK_BYTES)


def choose_plan(table_bytes: int, capacity: Capacity, on_cluster: bool) -> Plan:
    if limit := configured_task_memory():
        source = f"that {TASK_MEMORY_KEY} allows a task"
    elif capacity.worker_memory is not None:
        limit = int(TABLE_SHARE * capacity.worker_memory)
        source = f"that a task may hold on a worker of {format_bytes(capacity.worker_memory)}"
    else:
        why = "the workers have no memory limit" if on_cluster else "threads share one copy"
        return Plan("replicated", f"the encoded table is {format_bytes(table_bytes)}, and {why}")
    kind, verb = ("replicated", "within") if table_bytes <= limit else ("sharded", "over")
    return Plan(
        kind,
        f"the encoded table is {format_bytes(table_bytes)}, "
        f"{verb} the {format_bytes(limit)} {source}",
    )


def check_fits_locally(table_bytes: int) -> None:
    if table_bytes > SURELY_FITS and 2 * table_bytes > (free := local_memory()):
        raise MemoryError(
            f"The encoded table is at least {format_bytes(table_bytes)}, and training on threads "
            f"needs twice that, but {format_bytes(free)} is free. Start a dask.distributed Client "
            "first: a cluster, even a LocalCluster, keeps the table in blocks and spills to disk."
        )
