"""What tasks do to a block's columns between reading them and handing them to a model."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from daskforest.cli.spelling import tidy
from daskforest.tables.schema import Schema


def has_label(labels: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.invert(labels.is_null(nan_is_null=True))


def training_rows(
    names: list[str], is_csv: bool, whole_labels: bool | None, columns: list[pa.ChunkedArray]
) -> pa.Table:
    """The rows that have a label, which is the first column. With None, there are no labels."""
    if is_csv:
        columns = [tidy(column) if column.type == pa.string() else column for column in columns]
    if whole_labels is None:
        return pa.table(columns, names)
    if pa.types.is_dictionary(columns[0].type):
        columns[0] = columns[0].cast(columns[0].type.value_type)
    table = pa.table(columns, names)
    if not pc.all(labelled := has_label(columns[0])).as_py():
        table = table.filter(labelled)
    return table.set_column(0, names[0], table[0].cast(pa.int64())) if whole_labels else table


def scoring_rows(
    features: list[str], categories: dict[int, pa.Array], columns: list[pa.ChunkedArray]
) -> pa.Table:
    """Text is respelled as the model's categories, and a last column notes a row's unseen one."""
    unseen = pa.nulls(len(columns[0]), pa.string())
    for at, known in categories.items():
        text, columns[at] = columns[at], respell(columns[at], known)
        if len(known) and columns[at].null_count > text.null_count:
            note = pc.binary_join_element_wise(features[at], text, " = ")
            unseen = pc.coalesce(unseen, pc.if_else(columns[at].is_null(), note, None))
    return pa.table([*columns, unseen], [f"c{at}" for at in range(len(columns) + 1)])


def encode_features(schema: Schema, block: pd.DataFrame) -> np.ndarray:
    return schema.encode(block.iloc[:, : schema.n_features])


def beside_extras(
    n_features: int, finish: Callable, sums: np.ndarray, block: pd.DataFrame
) -> pd.DataFrame:
    values = pd.DataFrame(finish(sums), block.index, copy=False).add_prefix("value")
    return pd.concat([values, block.iloc[:, n_features:]], axis=1)


def respell(text: pa.ChunkedArray, known: pa.Array) -> pa.ChunkedArray:
    """Each value as `known` spells it, or null: " 7.0" in a file is the category "7"."""
    known = known.cast(pa.string())
    places = pc.index_in(text, known)
    if places.null_count > text.null_count:
        places = pc.coalesce(places, pc.index_in(_plain(text), _plain(known)))
    return known.take(places)


def _plain(text: pa.ChunkedArray) -> pa.ChunkedArray:
    text = pc.replace_substring_regex(tidy(text), r"^(-?\d+)\.0*$", r"\1")
    text = pc.replace_substring(text, "’", "'")
    lower = pc.ascii_lower(text)
    return pc.if_else(pc.is_in(lower, pa.array(["true", "false"])), lower, text)
