"""The target column: which rows have a label, and what task the labels suggest."""

from dataclasses import dataclass

import dask
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskforest.cli.table import Table

MOST_INFERRED_CLASSES = 30  # among whole numbers; text and true/false are always classes


@dataclass(frozen=True)
class Labels:
    n_rows: int
    n_labelled: int
    whole: bool  # numbers, none with a fraction
    values: set  # cut off once there are too many to infer classes from
    padded: bool  # numbers written like 007, which are names rather than amounts

    def infer_task(self, kind: str) -> str:
        few = len(self.values) <= min(MOST_INFERRED_CLASSES, max(2, self.n_labelled // 2))
        is_class = kind != "number" or (self.whole and few)
        return "classification" if is_class else "regression"


def has_label(labels: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.invert(labels.is_null(nan_is_null=True))


def survey_labels(table: Table, target: str, kind: str) -> Labels:
    requests = [(target, kind), *[(target, "text")] * table.is_csv]
    blocks = dask.compute(*table.parts(requests, _survey))
    return Labels(
        sum(block.n_rows for block in blocks),
        sum(block.n_labelled for block in blocks),
        all(block.whole for block in blocks),
        set().union(*(block.values for block in blocks)),
        any(block.padded for block in blocks),
    )


def _survey(columns: list[pa.ChunkedArray]) -> Labels:
    column, *as_written = columns
    present = column.filter(has_label(column))
    values = present.unique()
    whole = pa.types.is_integer(column.type)
    if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
        numbers = values.cast(pa.float64()).to_numpy()
        whole = bool(((numbers == np.floor(numbers)) & (np.abs(numbers) < 2**53)).all())
    padded = any(pc.any(pc.match_substring_regex(text, r"^0\d+$")).as_py() for text in as_written)
    first_values = set(values[: MOST_INFERRED_CLASSES + 1].to_pylist())
    return Labels(len(column), len(present), whole, first_values, padded)
