"""A model's predictions for a table, a block at a time and in order."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
from dask.system import CPU_COUNT

from daskforest.cli.describing import load_forest
from daskforest.cli.readings import later_readings
from daskforest.cli.report import say
from daskforest.cli.shaping import beside_extras, encode_features, scoring_rows
from daskforest.cli.table import Request, Table
from daskforest.graph.mapping import map_forest
from daskforest.graph.progress import Progress
from daskforest.graph.workers import active_client
from daskforest.tables.columns import NUMBER
from daskforest.tables.text import DEFAULT_FORMATS


def open_model(path: str, table: Table) -> tuple[Any, Table]:
    """The model, and the table with the marks for missing values that training was given."""
    model = load_forest(path)
    missing = (*table.spelling.missing, *model.fitted_.schema.missing)
    return model, replace(table, spelling=replace(table.spelling, missing=missing))


def score_blocks(
    model: Any, table: Table, extras: list[Request]
) -> Iterator[tuple[np.ndarray, list[pa.Array]]]:
    """For each block, the values of the model's `_prediction_columns` and the extra columns."""
    schema, forest = model.fitted_.schema, model.fitted_.forest
    features = _feature_columns(table, schema, {name for name, _ in extras})
    wanted = {}
    for at, name in enumerate(features):
        kind = schema.kinds.get(at, NUMBER)
        wanted[name] = (
            None if at in schema.categories else schema.formats.get(at, DEFAULT_FORMATS[kind])
        )
    requests = [*later_readings(table, wanted).items(), *extras]
    frame = table.frame(requests, partial(scoring_rows, features, schema.categories))
    names, walk, to_values = model._prediction_columns()
    encode, width = partial(encode_features, schema), len(names)
    finish = partial(beside_extras, len(features), to_values)
    meta = beside_extras(len(features), np.asarray, np.empty((0, width)), frame._meta)
    parts = map_forest(walk, forest, frame, encode=encode, finish=finish, meta=meta).to_delayed()

    if client := active_client():
        parts = client.persist(parts)  # the workers run ahead, and spill what is not yet wanted
    n_unseen, example = 0, None
    with Progress("Predicting", len(parts), "block") as progress:
        for first in range(0, len(parts), CPU_COUNT):
            for block in dask.compute(*parts[first : first + CPU_COUNT]):
                *columns, unseen = (pa.array(block[c]) for c in block.columns[width:])
                if len(unseen := unseen.drop_null()):
                    n_unseen, example = n_unseen + len(unseen), example or unseen[0].as_py()
                yield block.iloc[:, :width].to_numpy(), columns
                progress.advance()
    if n_unseen:
        say(
            "note",
            f"rows with a category that the model does not know, such as {example!r}: "
            f"{n_unseen:,}. Such categories count as missing",
        )


def _feature_columns(table: Table, schema: Any, extras: set[str]) -> list[str]:
    if schema.names:
        return table.find(schema.names)
    unused = extras | table.unnamed
    names = [name for name in table.names if name not in unused]
    if len(names) != schema.n_features:
        raise ValueError(
            f"the model has no column names, so DATA must have just its {schema.n_features} "
            f"features, in order, beside the target and kept columns; it has {len(names)}"
        )
    numbered = names == [str(at) for at in range(len(names))]
    if table.is_csv and not numbered and pd.to_numeric(pd.Series(names), "coerce").notna().all():
        raise ValueError(f"{table.paths[0]} starts with numbers: add a line of column names")
    return names
