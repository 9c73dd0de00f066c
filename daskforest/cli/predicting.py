"""`daskforest predict`."""

from collections.abc import Iterator
from itertools import chain
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from daskforest.cli.parquet_blocks import TEXT_TYPES
from daskforest.cli.scoring import open_model, score_blocks
from daskforest.cli.spelling import VERBATIM
from daskforest.cli.table import Table
from daskforest.estimators.base import BaseForest
from daskforest.storage.atomic import replacing
from daskforest.tables.targets import Target

FORMULA = r"^\s*[=+\-@]|^[\t\r]"
NUMBER = r"^\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*$"


def predict(
    table: Table, model_path: str, output: str, probabilities: bool, keep: tuple[str, ...]
) -> dict[str, Any]:
    suffix = output.rpartition(".")[2].lower()
    if suffix not in ("csv", "parquet"):
        raise ValueError(f"--output must end in .csv or .parquet, unlike {output}")
    table.refuse_to_overwrite(output)
    model, table = open_model(model_path, table)
    kept = list(dict.fromkeys(table.find(keep)))
    target = model.fitted_.target
    if probabilities and not target.classes:
        raise ValueError(
            f"--probabilities needs a classifier, but this is a {type(model).__name__}"
        )
    if isinstance(model, BaseForest):
        names = [*kept, *_column_names(target, probabilities)]
    else:
        names = [*kept, *model._prediction_columns()[0]]
    if clashes := set(kept).intersection(names[len(kept) :]):
        raise ValueError(f"cannot keep {min(clashes)!r}: the output has a column of that name")

    blocks = (
        pa.table([*extras, *_columns(target, values, probabilities)], names)
        for values, extras in score_blocks(model, table, [(name, VERBATIM) for name in kept])
    )
    with replacing(output) as file:
        return {"rows": _write(blocks, file, suffix == "csv"), "output": output}


def _column_names(target: Target, probabilities: bool) -> Iterator[str]:
    suffixes = [f"_{name}" for name in target.names or range(target.n_outputs)]
    suffixes = suffixes if target.n_outputs > 1 else [""]
    yield from (f"prediction{suffix}" for suffix in suffixes)
    if probabilities:
        for suffix, classes in zip(suffixes, target.classes, strict=True):
            yield from (f"probability{suffix}_{label}" for label in classes)


def _columns(target: Target, values: np.ndarray, probabilities: bool) -> list:
    if not target.classes:
        return list(values.T)
    codes = target.likeliest(values).T
    labels = [pa.array(classes).take(c) for classes, c in zip(target.classes, codes, strict=True)]
    return [*labels, *values.T] if probabilities else labels


def _write(blocks: Iterator[pa.Table], file: IO[bytes], as_csv: bool) -> int:
    blocks = map(_without_formulas, blocks) if as_csv else blocks
    first, n_rows = next(blocks), 0
    writer_class = pyarrow.csv.CSVWriter if as_csv else pyarrow.parquet.ParquetWriter
    with writer_class(file, first.schema) as writer:
        for block in chain([first], blocks):
            writer.write_table(block)
            n_rows += len(block)
    return n_rows


def _without_formulas(block: pa.Table) -> pa.Table:
    """An apostrophe before text that a spreadsheet would otherwise run."""

    def guarded(text: Any) -> Any:
        if pa.types.is_dictionary(text.type):
            text = text.cast(text.type.value_type)
        if text.type not in TEXT_TYPES:
            return text
        text = text.cast(pa.string())
        runs = pc.and_not(*(pc.match_substring_regex(text, p) for p in (FORMULA, NUMBER)))
        return pc.if_else(runs, pc.binary_join_element_wise("'", text, ""), text)

    names = guarded(pa.array(block.column_names)).to_pylist()
    return pa.table(list(map(guarded, block.columns)), names)
