"""Choosing between a copy of the table on every worker and a table that stays in blocks."""

from dataclasses import dataclass

import dask
from dask.utils import format_bytes, parse_bytes

from daskforest.graph.workers import Capacity, local_memory

TASK_MEMORY_KEY = "daskforest.task-memory"
MOST_REPLICATED_ROWS = 1 << 30  # the grower numbers its nodes in 31 bits
SURELY_FITS = 1 << 28  # below this, asking the system about memory costs more than it is worth

# Dask starts to spill at 0.6 of a worker's memory limit, and pauses the worker at 0.8.
USABLE_SHARE = 0.6
TABLE_COPIES = 4  # encoding holds the rows, their ranks in pieces and the joined ranks at once
GROWER_ROW_BYTES = 200  # a thread's working space
TASK_SHARE = 1 / 3  # of the usable memory; the rest holds shards, or rows that wait their turn
MOST_TASK_BYTES = 1 << 29  # larger nodes are ranked no faster, and leave threads idle
MOST_TREES = 128  # in flight
SHARE_BYTES = 4  # for each row that a tree in flight has drawn
LEAST_ROUND_BYTES = 1 << 25  # of answers, which are a fraction of that until they are merged
WAVE_LOADS = 32  # a wave costs a pass over the table, and tasks as the square of its loads


@dataclass(frozen=True)
class Plan:
    """How a forest was trained: `kind` is "replicated" or "sharded"."""

    kind: str
    reason: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.reason}"


@dataclass(frozen=True)
class ShardSizes:
    """The most that the sharded plan takes on at a time."""

    task_rows: int  # gathered by one task
    shard_rows: int
    round_bytes: int  # of the answers to one pass
    wave_loads: int  # tasks whose rows are gathered in one pass
    trees: int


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


def shard_sizes(n_rows: int, table_bytes: int, drawn_rows: int, capacity: Capacity) -> ShardSizes:
    row_bytes = table_bytes / n_rows
    task_rows = _rows_in_a_task(capacity, row_bytes, _working_bytes(1, row_bytes, 1))
    shard_rows = _rows_in_a_task(capacity, row_bytes, 1.5 * row_bytes)  # with its sums
    round_bytes = max(int(task_rows * row_bytes), LEAST_ROUND_BYTES)
    # Two waves of rows are in flight, which take about half the table's bytes. So do the trees'
    # shares, unless that would leave threads or memory idle.
    wave_loads = max(min(n_rows // (4 * task_rows), WAVE_LOADS), 2 * capacity.n_threads)
    room = max(table_bytes // 2, (capacity.total_memory or 0) // 20, round_bytes)
    to_fill_a_wave = -(-wave_loads * task_rows // n_rows)
    trees = max(min(room // (SHARE_BYTES * drawn_rows), MOST_TREES), to_fill_a_wave)
    return ShardSizes(task_rows, shard_rows, round_bytes, wave_loads, trees)


def _rows_in_a_task(capacity: Capacity, row_bytes: float, working_row_bytes: float) -> int:
    if configured := configured_task_memory():
        return min(max(int(configured / row_bytes), 1), MOST_REPLICATED_ROWS)
    usable = USABLE_SHARE * (capacity.worker_memory or local_memory()) / capacity.worker_threads
    return max(int(min(TASK_SHARE * usable, MOST_TASK_BYTES) / working_row_bytes), 1)


def choose_plan(n_rows: int, table_bytes: int, capacity: Capacity, on_cluster: bool) -> Plan:
    table = f"the encoded table is {format_bytes(table_bytes)}"
    if n_rows > MOST_REPLICATED_ROWS:
        return Plan("sharded", f"{table}, and one task takes at most {MOST_REPLICATED_ROWS:,} rows")
    if limit := configured_task_memory():
        needed: float = table_bytes
        need, room = table, f"{TASK_MEMORY_KEY} allows a task"
    elif capacity.worker_memory is not None:
        needed = _working_bytes(n_rows, table_bytes, capacity.worker_threads)
        limit = int(USABLE_SHARE * capacity.worker_memory)
        need = f"{table} and a copy takes {format_bytes(int(needed))} to work on"
        room = f"is usable on a worker of {format_bytes(capacity.worker_memory)}"
    else:
        why = "the workers have no memory limit" if on_cluster else "threads share one copy"
        return Plan("replicated", f"{table}, and {why}")
    kind, verb = ("replicated", "within") if needed <= limit else ("sharded", "over")
    return Plan(kind, f"{need}, {verb} the {format_bytes(limit)} that {room}")


def _working_bytes(n_rows: int, table_bytes: float, n_threads: int) -> float:
    return TABLE_COPIES * table_bytes + GROWER_ROW_BYTES * n_rows * n_threads


def check_fits_locally(table_bytes: int) -> None:
    if table_bytes > SURELY_FITS and 2 * table_bytes > (free := local_memory()):
        raise MemoryError(
            f"The encoded table is at least {format_bytes(table_bytes)}, and training on threads "
            f"needs twice that, but {format_bytes(free)} is free. Start a dask.distributed Client "
            "first: a cluster, even a LocalCluster, keeps the table in blocks and spills to disk."
        )
