"""Applying a forest to rows: lazily for Dask input, and at once for local input."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from math import ceil, inf
from typing import Any

import numpy as np
import pyarrow as pa
from dask.delayed import delayed

from daskforest.core.tree.forest import Forest
from daskforest.graph import workers
from daskforest.graph.blocks import is_lazy, is_sparse, with_whole_rows
from daskforest.graph.plan import shrinking_tasks
from daskforest.graph.progress import Progress
from daskforest.graph.sending import for_walking, kept_beside, kept_on_cluster, within_graph
from daskforest.graph.spans import spans_between
from daskforest.graph.tasks import share
from daskforest.graph.threads import count_useful, map_in_order
from daskforest.storage.forest import BATCH_BYTES, batches, size_of

Walk = Callable[[Any, Any, Any], np.ndarray]  # (trees, features, result so far or None)

# Work is counted in walks of one row down one tree.
WALK_STEPS = 20  # trees on sparse columns are far deeper, and count for more
THREAD_WALKS = 50_000  # less is done before another thread has started
TASK_WALKS = 20_000_000  # a fraction of a second, so that progress shows and Ctrl-C is prompt
LAST_WALKS = 3_000_000  # less is not worth sharing out again
LAST_ROWS_A_NODE = 8  # nor are fewer rows, since each task unpacks the trees anew


def sum_values(trees: Forest, features: Any, so_far: np.ndarray | None) -> np.ndarray:
    """Each batch adds to the running sum, so that batches change no bit of the result."""
    total = _running_sum(trees, features, so_far)
    trees.add_values(features, total)
    return total


def sum_votes(n_trees: int, trees: Forest, features: Any, so_far: np.ndarray | None) -> np.ndarray:
    """Sums that are complete enough to have the same largest column as those of all `n_trees`."""
    total = _running_sum(trees, features, so_far)
    trees.add_votes(features, total, n_trees)
    return total


def _running_sum(trees: Forest, features: Any, so_far: np.ndarray | None) -> np.ndarray:
    return np.zeros((features.shape[0], trees.width)) if so_far is None else so_far.copy()


def find_leaves(trees: Forest, features: Any, so_far: np.ndarray | None) -> np.ndarray:
    leaves = trees.leaves(features)
    return leaves if so_far is None else np.hstack([so_far, leaves])


def map_forest(
    walk: Walk,
    forest: Any,
    X: Any,
    *,
    encode: Callable | None = None,
    finish: Callable | None = None,
    meta: Any = None,
    n_jobs: int | None = None,
    cost: float = 1.0,
    tile_rows: int = 1,
    by_tree: Callable[[int], Walk | None] | None = None,
    label: str | None = None,
) -> Any:
    """`finish(walk(forest, encode(block), None), block)` over the rows of X.

    `forest` may be any payload with a length, but only a `Forest` is ever cut into batches.
    `cost` is the work for each row and tree, in walks. However high that is, a task may take
    `tile_rows`. Where each thread would get under half that many, `by_tree(n_threads)` may give a
    walk that shares out the trees instead. `meta` is the result for zero rows.
    """
    if is_lazy(X):
        return _map_lazily(walk, forest, X, encode, finish, meta)
    features = X if encode is None else encode(X)
    work = features.shape[0] * len(forest) * cost
    if work < 2 * THREAD_WALKS:
        result = _walk_batches(walk, forest, features, None)
    else:
        n_threads = workers.count_threads(n_jobs)
        are_few = 2 * features.shape[0] < tile_rows * min(n_threads, len(forest))
        if are_few and by_tree and (threaded_walk := by_tree(n_threads)):
            result = _walk_batches(threaded_walk, forest, features, None)
        else:
            result = _walk_on_threads(walk, forest, features, work, tile_rows, n_threads, label)
    return result if finish is None else finish(result, X)


def _walk_on_threads(
    walk: Walk,
    forest: Any,
    features: Any,
    work: float,
    tile_rows: int,
    n_threads: int,
    label: str | None,
) -> np.ndarray:
    n_rows, n_useful = features.shape[0], count_useful(n_threads, work / THREAD_WALKS)
    if is_sparse(features):
        features = features.tocsr()

    def walk_batch(trees: Any, features: Any, so_far: np.ndarray | None) -> np.ndarray:
        part = len(trees) / len(forest)
        row_work, last = part * work / n_rows, inf
        if isinstance(trees, Forest):
            last = max(LAST_WALKS / row_work, LAST_ROWS_A_NODE * trees.mean_nodes)
        most = max(ceil(TASK_WALKS / row_work), tile_rows)
        sizes = shrinking_tasks(n_rows, most, last, n_useful)

        def walk_rows(rows: slice) -> np.ndarray:
            return walk(trees, features[rows], None if so_far is None else so_far[rows])

        def fill(rows: slice) -> int:
            result[rows] = walk_rows(rows)
            return round(part * (rows.stop - rows.start))

        if len(sizes) == 1:
            return walk(trees, features, so_far)
        empty = walk_rows(slice(0))  # also builds the layout that the threads share
        result = np.empty((n_rows, *empty.shape[1:]), empty.dtype)
        map_in_order(fill, spans_between(accumulate(sizes, initial=0)), n_threads, progress.advance)
        return result

    with Progress(label, n_rows, "row") as progress:
        return _walk_batches(walk_batch, forest, features, None)


def _walk_batches(walk: Walk, forest: Any, features: Any, so_far: Any) -> np.ndarray:
    for trees in batches(forest):
        so_far = walk(trees, features, so_far)
    return so_far


def _map_lazily(
    walk: Walk, forest: Any, X: Any, encode: Callable | None, finish: Callable | None, meta: Any
) -> Any:
    client = None if workers.inside_worker() else workers.active_client()
    if client and getattr(walk, "func", walk) in (sum_values, sum_votes, find_leaves):
        forest = for_walking(forest)
    parts = kept_on_cluster(forest, client) if client else within_graph(forest, workers.Capacity(1))
    functions = [walk, encode, finish]  # in one key, since vocabularies and labels can be large
    if client and isinstance(forest, Forest):
        steps = kept_beside(forest, functions, "encoder", client)
    else:
        steps = share(functions, "encoder")
    over = _over_chunks
    if not hasattr(X, "chunks"):
        over = _over_partitions
        # A frame renames the keys that it is given, so it gets stand-ins for those of the batches.
        # With a second input, the optimiser cannot merge a stand-in with its batch.
        parts = [delayed(_same_trees)(trees, steps) for trees in parts]
    *earlier, last = parts
    so_far: list = []
    for trees in earlier:
        so_far = [over(_walk_block, X, [steps, trees], so_far, None)]
    return over(_finish_block, X, [steps, last], so_far, meta)


def _same_trees(trees: Any, _: list) -> Any:
    return trees


def _over_chunks(function: Callable, X: Any, shared: list, so_far: list, meta: Any) -> Any:
    import dask.array as da

    # An unfinished result is only ever passed on whole, so its declared shape is of no account.
    meta = np.empty(0) if meta is None else meta
    new_axes = dict(enumerate(meta.shape[1:], start=2))
    inputs: list[tuple] = [(with_whole_rows(X), (0, 1)), *((one, None) for one in shared)]
    inputs += [(one, (0,)) for one in so_far]
    return da.blockwise(
        partial(_on_only_chunk, function),
        (0, *new_axes),
        *(item for pair in inputs for item in pair),
        new_axes=new_axes,
        align_arrays=False,
        meta=meta[(slice(0),) * meta.ndim],
        token="predict",
    )


def _over_partitions(function: Callable, X: Any, shared: list, so_far: list, meta: Any) -> Any:
    if isinstance(meta, np.ndarray):
        import dask.array as da

        # The optimiser may merge partitions, so their number is known only once it has run.
        parts = _over_partitions(function, X, shared, so_far, None).to_delayed()
        shape = (np.nan, *meta.shape[1:])
        return da.concatenate([da.from_delayed(part, shape, meta=meta) for part in parts])
    return X.map_partitions(
        function,
        *shared,
        *so_far,
        meta=(None, "float64") if meta is None else meta,
        enforce_metadata=False,
        transform_divisions=False,
        token="predict",
    )


def _on_only_chunk(function: Callable, chunks: list, *arguments: Any) -> Any:
    return function(chunks[0], *arguments)


def _walk_block(block: Any, steps: list, trees: Any, so_far: Any = None) -> np.ndarray:
    walk, encode, _ = steps
    if size_of(trees) > BATCH_BYTES:
        # Arrow hoards what reading blocks has freed, and Dask would spill the forest in its place.
        pa.default_memory_pool().release_unused()
    return _walk_batches(walk, trees, block if encode is None else encode(block), so_far)


def _finish_block(block: Any, steps: list, trees: Any, so_far: Any = None) -> Any:
    result, finish = _walk_block(block, steps, trees, so_far), steps[2]
    return result if finish is None else finish(result, block)
