"""Choosing a plan, and the sizes of its tasks, from the table and the workers' memory."""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import ceil, inf, log2

import dask
from dask.utils import format_bytes, parse_bytes

from daskforest.core.tree.recipe import Recipe
from daskforest.graph.spans import even_bounds
from daskforest.graph.threads import count_useful
from daskforest.graph.workers import Capacity, local_memory

TASK_MEMORY_KEY = "daskforest.task-memory"
TREES_PER_TASK_KEY = "daskforest.trees-per-task"
MOST_REPLICATED_ROWS = 1 << 30  # ranks have 31 bits
SURELY_FITS = 1 << 28  # below this, asking the system about memory costs more than it is worth

USABLE_SHARE = 0.8  # where Dask pauses a worker
PROCESS_BYTES = 580_000_000  # Python, its libraries, what reading Parquet leaves, and compiling
# Dask refuses a task whose inputs, even on disk, exceed the worker's memory. Ranks and their sorted
# values take up to twice the table that they come from.
INPUT_SHARE = 0.45
GROUP_SHARE = 0.7  # for the blocks that one task goes through
THREAD_ROW_BYTES = 26  # a thread's sample, and its large nodes' rows
RANKING_VALUE_BYTES = 16  # while a float32 column is sorted
DISK_COPIES = 4  # the rows, their ranks in pieces and joined, and the sorted values

# A tree's work is counted in rows x features tried x depth. A full task gets at least 50 times the
# work that scheduling it costs.
THREAD_TASK_WORK = 50_000_000
THREAD_WORK = 1_000_000  # less is done before another thread has started
LAST_TASK_WORK = 5_000_000  # less is not worth sharing out again
ROUND_SHARE = 2 / 3  # of the trees that are left, which allows for a core of half the speed
CLUSTER_TASK_WORK = 120_000_000
SCHEDULER_WORK = 6_000_000  # a task, for each thread: the one scheduler is busy a tenth of the time
RANKED_IN_A_TASK = 1 << 17  # values, in about the time that it takes to schedule

TASK_SHARE = 0.1  # of a thread's usable memory, which also holds the next rows and the last trees
TASK_BYTES = 1 << 25, 1 << 28  # fewer are not worth a task; more would leave threads idle
MOST_TREES = 128  # whose upper nodes are split together
SAMPLE_SHARE = 0.4  # of the usable memory, for those trees' samples
SAMPLE_ROW_BYTES = 10  # a row and its weight, before and after a split
TASKS_A_PASS = 32  # at least, if each pass reads the table from disk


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
    except ValueError, AttributeError:
        n_bytes = 0
    if n_bytes <= 0:
        raise ValueError(f'{TASK_MEMORY_KEY} must be a size such as "200MB", not {setting!r}.')
    return n_bytes


def choose_plan(n_rows: int, table_bytes: int, capacity: Capacity, on_cluster: bool) -> Plan:
    table = f"the encoded table is {format_bytes(table_bytes)}"
    if n_rows > MOST_REPLICATED_ROWS:
        return Plan("sharded", f"{table}, and one task takes at most {MOST_REPLICATED_ROWS:,} rows")
    if limit := configured_task_memory():
        needed: float = table_bytes
        need, room = table, f"{TASK_MEMORY_KEY} allows a task"
    elif capacity.worker_memory is not None:
        for_threads = THREAD_ROW_BYTES * n_rows * capacity.worker_threads
        needed = table_bytes + for_threads
        limit = min(
            _usable_memory(capacity), int(INPUT_SHARE * capacity.worker_memory) + for_threads
        )
        need = f"{table} and a copy takes {format_bytes(int(needed))} to work on"
        room = f"is usable on a worker of {format_bytes(capacity.worker_memory)}"
    else:
        why = "the workers have no memory limit" if on_cluster else "threads share one copy"
        return Plan("replicated", f"{table}, and {why}")
    kind, verb = ("replicated", "within") if needed <= limit else ("sharded", "over")
    return Plan(kind, f"{need}, {verb} the {format_bytes(limit)} that {room}")


def _usable_memory(capacity: Capacity) -> int:
    memory = capacity.worker_memory or local_memory()
    return int(USABLE_SHARE * max(memory - PROCESS_BYTES, memory / 4))


def tree_task_bounds(
    recipe: Recipe, n_trees: int, capacity: Capacity, on_cluster: bool
) -> list[int]:
    """Where each task's trees start, and where the last one's end."""
    if (size := dask.config.get(TREES_PER_TASK_KEY, None)) is not None:
        if type(size) is not int or size < 1:
            raise ValueError(f"{TREES_PER_TASK_KEY} must be an int of at least 1, not {size!r}.")
        return even_bounds(n_trees, ceil(n_trees / size))
    n_rows, settings, n_threads = drawn_rows(recipe), recipe.settings, capacity.n_threads
    depth = min(log2(n_rows + 1), settings.max_depth or 64)
    tree_work = n_rows * (settings.max_features + 2) * depth
    if not on_cluster:
        most, last = ceil(THREAD_TASK_WORK / tree_work), LAST_TASK_WORK / tree_work
        slowness = recipe.search.slowness * (1 + recipe.width // 6)  # each value column is scored
        n_useful = count_useful(n_threads, slowness * n_trees * tree_work / THREAD_WORK)
        sizes = shrinking_tasks(n_trees, most, last, n_useful)
        return list(accumulate(reversed(sizes), initial=0))  # Dask's threads start from the end
    # With more than two tasks a thread the scheduler queues them, and hands each to the first free
    # worker: also to one that joins late, or has no copy of the table yet.
    task_work = max(CLUSTER_TASK_WORK, SCHEDULER_WORK * n_threads)
    rounds = max(ceil(n_trees * tree_work / (task_work * n_threads)), 4)
    return even_bounds(n_trees, min(rounds * n_threads, n_trees))


def shrinking_tasks(n_items: int, most: int, last: float, n_threads: int) -> list[int]:
    """The sizes of tasks, in rounds of one for each thread. The last rounds shrink to at most
    `last` items a task, so that a fast core does not wait long for a slow one."""
    left, sizes = n_items, list[int]()
    while left:
        each = ceil(left / n_threads)
        if n_threads > 1 and each > last:
            each = ceil(ROUND_SHARE * each)
        taken = min(n_threads * min(each, most), left)
        sizes += [b - a for a, b in pairwise(even_bounds(taken, min(n_threads, taken)))]
        left -= taken
    return sizes


def drawn_rows(recipe: Recipe) -> int:
    return min(recipe.sampling.n_draws or recipe.shape.n_rows, recipe.shape.n_rows)


def count_block_groups(table_bytes: int, capacity: Capacity) -> int:
    """Groups of blocks that one task each goes through: equally many for every thread."""
    most_bytes = GROUP_SHARE * (capacity.worker_memory or inf)
    return capacity.n_threads * max(ceil(table_bytes / most_bytes / capacity.n_threads), 1)


def count_column_groups(n_values: int, n_features: int, capacity: Capacity) -> int:
    """Enough to share the ranking among threads, and few enough columns each to fit a task."""
    n_tasks = min(ceil(n_values / RANKED_IN_A_TASK), capacity.n_threads)
    if capacity.worker_memory is not None:
        column_bytes, usable = RANKING_VALUE_BYTES * n_values / n_features, _usable_memory(capacity)
        if column_bytes > usable:
            needed = int(column_bytes / USABLE_SHARE + PROCESS_BYTES)
            raise MemoryError(
                f"Ranking one column takes {format_bytes(int(column_bytes))}, but only "
                f"{format_bytes(usable)} is usable on the smallest worker. Use workers of "
                f"{format_bytes(needed)}, or at most {usable // RANKING_VALUE_BYTES:,} rows."
            )
        room = usable / capacity.worker_threads / 2
        n_tasks = max(n_tasks, ceil(n_features / max(room // column_bytes, 1)))
    return max(min(n_tasks, n_features), 1)


@dataclass(frozen=True)
class ShardSizes:
    """The most that the sharded plan takes on at a time."""

    subtree_rows: int  # of a node whose rows are gathered
    task_rows: int  # of all the subtrees that one task grows in turn
    tasks_a_pass: int  # whose rows are gathered in one pass over the shards
    gathers_a_pass: int  # tasks that make that pass
    trees: int


def shard_sizes(recipe: Recipe, table_bytes: int, capacity: Capacity, on_disk: bool) -> ShardSizes:
    row_bytes, n_threads = table_bytes / recipe.shape.n_rows, capacity.n_threads
    room = TASK_SHARE * _usable_memory(capacity) / capacity.worker_threads
    subtree_bytes = configured_task_memory() or min(room, TASK_BYTES[1])
    task_bytes = max(subtree_bytes, min(room, TASK_BYTES[0]))
    tasks_a_pass = max(2 * n_threads, TASKS_A_PASS * on_disk)
    sample_room = SAMPLE_SHARE * _usable_memory(capacity) / capacity.worker_threads * n_threads
    trees = int(sample_room // (SAMPLE_ROW_BYTES * drawn_rows(recipe) * 0.632))
    return ShardSizes(
        subtree_rows=min(ceil(subtree_bytes / row_bytes), MOST_REPLICATED_ROWS),
        task_rows=ceil(task_bytes / row_bytes),
        tasks_a_pass=tasks_a_pass,
        gathers_a_pass=tasks_a_pass if on_disk else n_threads,
        trees=max(min(trees, MOST_TREES), 1),
    )


def check_disk_room(table_bytes: int, room: float) -> None:
    if DISK_COPIES * table_bytes > room:
        raise MemoryError(
            f"Training on this table takes about {format_bytes(DISK_COPIES * table_bytes)} of the "
            f"workers' memory and disks, but they have room for {format_bytes(int(room))}: enough "
            f"for {room / (DISK_COPIES * table_bytes):.0%} of the rows. Add workers, or give them "
            "a local_directory with more room."
        )


def check_threads_fit(n_rows: int, table_bytes: int, n_threads: int) -> None:
    ranked, per_thread = 2 * table_bytes, THREAD_ROW_BYTES * n_rows
    if (needed := ranked + n_threads * per_thread) > SURELY_FITS and needed > (
        free := local_memory()
    ):
        n_jobs = (free - ranked) // per_thread
        raise MemoryError(
            f"Training on {n_threads} threads takes {format_bytes(needed)}, but "
            f"{format_bytes(free)} is free. "
            + (f"Set n_jobs={n_jobs}, or start" if n_jobs > 0 else "Start")
            + " a dask.distributed Client: even a LocalCluster keeps the table on disk."
        )


def check_fits_locally(table_bytes: int) -> None:
    if table_bytes > SURELY_FITS and 2 * table_bytes > (free := local_memory()):
        raise MemoryError(
            f"The encoded table is at least {format_bytes(table_bytes)}, and training on threads "
            f"needs twice that, but {format_bytes(free)} is free. Start a dask.distributed Client "
            "first: a cluster, even a LocalCluster, keeps the table in blocks and spills to disk."
        )
