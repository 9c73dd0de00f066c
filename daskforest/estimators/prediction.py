"""Walking users' rows through a forest: at once if they are local, and lazily if they are not."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from daskforest.core.tree.structure import Tree
from daskforest.estimators.rows import row_inputs
from daskforest.graph.blocks import array_of, is_lazy
from daskforest.graph.mapping import WALK_STEPS, Walk, map_forest
from daskforest.graph.pairing import check_lengths, in_repeatable_order, read_together
from daskforest.graph.runner import Runner
from daskforest.tables import containers, outputs, rasters, targets
from daskforest.tables.few_rows import encode_few_rows


def map_rows(
    model: Any,
    X: Any,
    walk: Walk,
    finish: Callable | None = None,
    *,
    payload: Any = None,
    shape: tuple[int, ...] = (),
    dtype: Any = np.float64,
    columns: Any = None,
    dims: tuple[str, ...] = (),
    cost: float = 1.0,
    tile_rows: int = 1,
    by_tree: Callable[[int], Walk | None] | None = None,
    label: str | None = None,
) -> Any:
    """`finish(walk(forest, features, None))`, which has the given `shape` for each row.

    A Dask frame gives a series, or a frame with these `columns`, on its own index; a result with
    more axes than a frame can hold comes as a Dask array. A raster gives a DataArray on its own
    coordinates, and `dims` names the further axes.
    """
    fitted = model._fitted
    schema, last_step = fitted.schema, partial(outputs.as_array, finish)
    run = partial(
        map_forest,
        walk,
        fitted.forest if payload is None else payload,
        n_jobs=model.n_jobs,
        cost=cost * max(fitted.forest.mean_depth / WALK_STEPS, 1),
        tile_rows=tile_rows,
        by_tree=by_tree,
        label=label,
    )
    if (rows := encode_few_rows(schema, X)) is not None:
        return run(rows, finish=last_step)
    encode = partial(schema.encode, warn_of_unseen=True)
    run = partial(run, encode=encode)
    if rasters.is_raster(X):
        last_step = partial(rasters.leave_empty_cells, last_step)
        meta = np.empty((0, *shape), rasters.with_empty_cells(dtype))
        names = dims or [f"output_{at}" if at else "output" for at in range(len(shape))]
        axes = dict(zip(names, [columns, None, None][: len(shape)], strict=False))
        return schema.match_raster(X).map(partial(run, finish=last_step, meta=meta), axes)
    table = schema.match(X, type(model).__name__)
    if not is_lazy(table):
        return run(table, finish=last_step, encode=partial(encode, n_jobs=model.n_jobs))
    meta = np.empty((0, *shape), dtype)
    if containers.is_frame(table) and len(shape) < 2:
        last_step = partial(outputs.as_frame, finish, columns)
        meta = outputs.on_index(meta, None, columns)
    return run(table, finish=last_step, meta=meta)


def predict_beside(model: Any, X: Any, **vectors: Any) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The predictions for X and the given vectors, as local arrays whose rows are paired."""
    schema = model._fitted.schema
    inputs = row_inputs(model, schema, X, **vectors)
    with Runner(model.n_jobs, lazy=any(map(is_lazy, inputs.values()))) as runner:
        blocks = in_repeatable_order(read_together(runner, inputs)[0])
        parts = {name: each.parts for name, each in blocks.items()}
        if blocks["X"].lazy:
            chunks = (np.nan,) * len(parts["X"]), (schema.n_features,)
            predicted = model.predict(array_of(parts["X"], chunks, float))
            parts["X"] = predicted.to_delayed(optimize_graph=False).ravel().tolist()
        else:
            parts["X"] = [model.predict(inputs["X"])]
        lazy = [name for name in parts if blocks[name].lazy]
        results = iter(runner.compute([part for name in lazy for part in parts[name]]))
    parts |= {name: [next(results) for _ in parts[name]] for name in lazy}
    arrays = {name: targets.join_values(name, pieces) for name, pieces in parts.items()}
    check_lengths({name: len(array) for name, array in arrays.items()})
    return arrays.pop("X"), arrays


def trace_paths(trees: list[Tree], leaves: np.ndarray) -> tuple[sp.csr_matrix, np.ndarray]:
    """Which nodes each row passes on the way to its `leaves`, and each tree's first column."""
    starts = np.cumsum([0, *(tree.n_nodes for tree in trees)])
    parents = np.concatenate(
        [
            np.append(0, np.flatnonzero(tree.is_split).repeat(2)) + start
            for tree, start in zip(trees, starts, strict=False)
        ]
    )
    depths = np.concatenate([tree.node_depths() for tree in trees])
    # Many rows share a leaf, so each path is traced once and then copied.
    reached = np.zeros(starts[-1], bool)
    reached[leaves := leaves + starts[:-1]] = True
    nodes = np.flatnonzero(reached)
    ends = np.cumsum(depths[nodes] + 1)
    steps, places = np.empty(ends[-1] if len(ends) else 0, np.int64), ends - 1
    while len(nodes):
        steps[places] = nodes
        below_root = depths[nodes] > 0
        nodes, places = parents[nodes[below_root]], places[below_root] - 1
    passed = np.ones(len(steps), np.int64), steps, np.append(0, ends)
    paths = sp.csr_matrix(passed, (len(ends), starts[-1]))[(np.cumsum(reached) - 1)[leaves.ravel()]]
    by_row = paths.data, paths.indices, paths.indptr[:: len(trees)]
    return sp.csr_matrix(by_row, (len(leaves), starts[-1])), starts
