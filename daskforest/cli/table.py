"""DATA as a table: its files, its columns, and lazy blocks of its rows."""

import difflib
import posixpath
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import dask
import dask.dataframe as dd
import fsspec
import pandas as pd
import pyarrow as pa
from dask.delayed import Delayed
from dask.utils import natural_sort_key, parse_bytes
from fsspec import AbstractFileSystem

from daskforest.cli.csv_blocks import CsvFormat, csv_blocks
from daskforest.cli.csv_values import Spelling, decide_kind, tidy
from daskforest.cli.parquet_blocks import parquet_blocks, stored_kind
from daskforest.graph.tasks import share, tasks

Request = tuple[str, str]  # a column, and the kind to read it as
Shape = Callable[[list[pa.ChunkedArray]], pa.Table]  # makes a block's table of what was read


@dataclass(frozen=True)
class Table:
    filesystem: AbstractFileSystem
    paths: list[str]
    blocks: list
    names: list[str]
    is_csv: bool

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
            hint += " (--skip-rows passes over lines above the header)" * self.is_csv
        raise ValueError(f"{self.paths[0]} has no column {name!r}: {hint}")

    def kinds(self, names: list[str]) -> dict[str, str]:
        """How each column is best read. For CSV this takes a pass over all the rows."""
        if not self.is_csv:
            return {name: stored_kind(self.blocks[0].schema.field(name).type) for name in names}
        if not names:
            return {}
        censuses = dask.compute(*tasks("census", _census, [(b, names) for b in self.blocks]))
        return {name: decide_kind(name, (each[name] for each in censuses)) for name in names}

    def parts(self, requests: list[Request], function: Callable) -> list[Delayed]:
        """`function` of each block's columns."""
        shared = share((requests, function), "reader")
        return tasks("read", _read, [(block, shared) for block in self.blocks])

    def frame(self, requests: list[Request], shape: Shape) -> dd.DataFrame:
        meta = _to_pandas(shape(self.blocks[0].no_rows(requests)))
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
    csv_format = CsvFormat(spelling, options.pop("encoding"), options.pop("skip_rows"))
    block_size = max(parse_bytes(options.pop("block_size")), 1)

    filesystem, path = fsspec.url_to_fs(data)
    root, paths = _find_files(filesystem, path)
    if not paths:
        raise FileNotFoundError(f"no file found at {data}")
    with filesystem.open(paths[0]) as file:
        is_parquet = file.read(4) == b"PAR1"
    if is_parquet:
        blocks: list = parquet_blocks(filesystem, paths, root, block_size)
        return Table(filesystem, paths, blocks, blocks[0].names, is_csv=False)
    calls = [(filesystem, path, csv_format, block_size) for path in paths]
    blocks = [block for file in dask.compute(*tasks("cut", csv_blocks, calls)) for block in file]
    return Table(filesystem, paths, blocks, list(blocks[0].names), is_csv=True)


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


def _census(block: Any, names: list[str]) -> dict:
    return block.census(names)


def _read(block: Any, reader: tuple[list[Request], Callable]) -> Any:
    requests, function = reader
    return function(block.read(requests))


def _to_pandas(table: pa.Table) -> pd.DataFrame:
    return table.to_pandas(types_mapper=pd.ArrowDtype, use_threads=False)
