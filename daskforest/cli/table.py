"""DATA as a table: its files, its columns, and lazy blocks of its rows."""

import difflib
import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import dask
import dask.dataframe as dd
import fsspec
import pandas as pd
import pyarrow as pa
from dask.delayed import Delayed
from dask.utils import natural_sort_key, parse_bytes
from fsspec import AbstractFileSystem
from toolz import groupby

from daskforest.cli.csv_blocks import CsvBlock, CsvOptions, open_csv
from daskforest.cli.parquet_blocks import ParquetBlock, parquet_blocks, unnamed_indexes
from daskforest.cli.report import say
from daskforest.cli.spelling import Spelling, infer_marks, tidy
from daskforest.graph.tasks import share, tasks

Request = tuple[str, str]  # a column, and how to read it: see spelling.py
Shape = Callable[[list[pa.ChunkedArray]], pa.Table]  # makes a block's table of what was read

# What pandas and Dask call an index, or any other column, that was saved without a name.
NO_NAME = r"|Unnamed: \d+(\.\d+)?|__null_dask_index__|__index_level_\d+__"


@dataclass(frozen=True)
class Table:
    filesystem: AbstractFileSystem
    paths: list[str]
    blocks: Sequence[CsvBlock | ParquetBlock]
    sample: pa.Table  # the first rows of CSV, as text; of Parquet, only the types
    spelling: Spelling

    @cached_property
    def names(self) -> list[str]:
        return self.sample.column_names

    @property
    def is_csv(self) -> bool:
        return isinstance(self.blocks[0], CsvBlock)

    @property
    def unnamed(self) -> set[str]:
        found = {name for name in self.names if re.fullmatch(NO_NAME, name)}
        return found | unnamed_indexes(self.sample.schema)

    def head(self, name: str, reading: str) -> pa.ChunkedArray:
        """A column's first values."""
        place = self.sample.schema.get_all_field_indices(name)[0]  # reading refuses a repeated name
        return self.convert(self.sample[place], name, reading)

    def convert(self, column: pa.ChunkedArray, name: str, reading: str) -> pa.ChunkedArray:
        return _convert(self.spelling, column, name, reading)

    def find(self, wanted: Iterable[str]) -> list[str]:
        """The columns that these names mean: exactly, or else but for case and outer spaces."""
        wanted = list(wanted)
        present, spare = set(self.names), set(self.names).difference(wanted)
        return [name if name in present else self._find_loosely(name, spare) for name in wanted]

    def _find_loosely(self, name: str, spare: set[str]) -> str:
        key, *keys = map(str.casefold, tidy(pa.array([name, *self.names])).to_pylist())
        alike = [n for n, k in zip(self.names, keys, strict=True) if k == key and n in spare]
        if len(alike) == 1:
            spare.remove(alike[0])
            return alike[0]
        by_key = dict(zip(keys, self.names, strict=True))
        if near := difflib.get_close_matches(key, by_key):
            hint = f"did you mean {' or '.join(repr(by_key[k]) for k in near)}?"
        else:
            hint = f"its columns are {str(self.names[:20])[1:-1]}"
            hint += ", ..." * (len(self.names) > 20)
            hint += " (see --separator and --skip-rows)" * self.is_csv
        raise ValueError(f"{self.paths[0]} has no column {name!r}: {hint}")

    def parts(self, requests: list[Request], function: Callable) -> list[Delayed]:
        """`function` of each block's columns."""
        shared = share((requests, self.spelling, function), "reader")
        return tasks("read", _read, [(block, shared) for block in self.blocks])

    def frame(self, requests: list[Request], shape: Shape) -> dd.DataFrame:
        no_rows = replace(self, sample=self.sample[:0])
        meta = _to_pandas(shape([no_rows.head(*request) for request in requests]))
        parts = tasks("to-pandas", _to_pandas, [[part] for part in self.parts(requests, shape)])
        return dd.from_delayed(parts, meta, verify_meta=False)

    def refuse_to_overwrite(self, output: str) -> None:
        filesystem, path = fsspec.url_to_fs(output)
        if type(filesystem) is type(self.filesystem) and path in self.paths:
            raise ValueError(f"{output} is a file of DATA: choose another --output")


def open_table(data: str, options: dict[str, Any]) -> Table:
    """Takes its own options out of `options`."""
    spelling = Spelling(*map(options.pop, ("decimal", "thousands", "date_format", "missing")))
    if spelling.thousands == spelling.decimal:
        raise ValueError("--thousands and --decimal must differ")
    csv_options = CsvOptions(*map(options.pop, ("encoding", "separator", "skip_rows")))
    block_size = max(parse_bytes(options.pop("block_size")), 1)

    filesystem, path = fsspec.url_to_fs(data)
    root, paths = _find_files(filesystem, path)
    if not paths:
        raise FileNotFoundError(f"no file found at {data}")
    with filesystem.open(paths[0]) as file:
        is_parquet = file.read(4) == b"PAR1"
    if is_parquet:
        blocks = parquet_blocks(filesystem, paths, root, block_size)
        return Table(filesystem, paths, blocks, blocks[0].schema.empty_table(), spelling)

    calls = [(filesystem, path, csv_options, block_size) for path in paths]
    files = dask.compute(*tasks("open-csv", open_csv, calls))
    for note, places in groupby(0, [(n, f.blocks[0].path) for f in files for n in f.notes]).items():
        others = f" and {len(places) - 1} more" if len(places) > 1 else ""
        say("note", f"in {places[0][1]}{others}, {note}")
    layout = files[0].layout
    cells = [[row[at] for row in layout.sample] for at in range(len(layout.names))]
    sample = pa.table([pa.array(column, pa.string()) for column in cells], list(layout.names))
    spelling = replace(spelling, missing=("", *spelling.missing))
    spelling = infer_marks(spelling, sample, layout.separator)
    return Table(filesystem, paths, [b for file in files for b in file.blocks], sample, spelling)


def _find_files(filesystem: AbstractFileSystem, path: str) -> tuple[str, list[str]]:
    """The folder under which names such as year=2024 are columns, and the files in row order."""
    if filesystem.isfile(path):
        return posixpath.dirname(path), [path]
    if filesystem.isdir(path):
        root, paths = path, filesystem.find(path)
    else:
        root = posixpath.dirname(re.split(r"[*?\[]", path)[0])
        paths = [found for match in filesystem.glob(path) for found in filesystem.find(match)]
    # Writers leave their own notes beside the data: _SUCCESS, _metadata, .part.crc
    visible = {path for path in paths if not re.search(r"/[_.]", path.removeprefix(root))}
    return root, sorted(visible, key=natural_sort_key)


def _read(block: CsvBlock | ParquetBlock, reader: tuple[list[Request], Spelling, Callable]) -> Any:
    requests, spelling, function = reader
    columns = block.read([name for name, _ in requests])
    pairs = zip(columns, requests, strict=True)
    return function([_convert(spelling, column, *request) for column, request in pairs])


def _convert(
    spelling: Spelling, column: pa.ChunkedArray, name: str, reading: str
) -> pa.ChunkedArray:
    try:
        return spelling.convert(column, reading)
    except ValueError as error:
        raise ValueError(f"column {name!r} cannot be read: {error}.") from None


def _to_pandas(table: pa.Table) -> pd.DataFrame:
    return table.to_pandas(types_mapper=pd.ArrowDtype, use_threads=False)
