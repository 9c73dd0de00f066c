"""Divide CSV files into blocks of whole rows that any worker can read alone, as text."""

import io
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import IO, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
from fsspec import AbstractFileSystem
from fsspec.utils import infer_compression

from daskforest.cli.csv_layout import LONGEST_ROW, Layout, find_layout
from daskforest.tables.text import PLAIN, choose_format, read_text

SAMPLE_LINES = 300


@dataclass(frozen=True)
class CsvOptions:
    encoding: str
    separator: str | None
    skip_rows: int | None


@dataclass(frozen=True)
class CsvBlock:
    filesystem: AbstractFileSystem
    path: str
    encoding: str
    layout: Layout
    start: int = 0
    size: int = -1  # bytes, or -1 for the rest of the file
    first_line: int = 0
    ends_in_total: bool = False

    def read(self, names: list[str]) -> list[pa.ChunkedArray]:
        counts = Counter(self.layout.names)
        places = {name: at for at, name in enumerate(self.layout.names)}
        for name in names:
            if (n := counts[name]) != 1:
                raise ValueError(f"{self.path} has {n} columns named {name!r}, and needs one")
        table = self.parse(self.text(), [places[name] for name in names])
        return table[: len(table) - self.ends_in_total].columns

    @property
    def _lines_above(self) -> int:
        return 0 if self.start else self.layout.first_row_line

    def text(self) -> str:
        with self.filesystem.open(self.path, compression="infer") as file:
            if self.start:
                file.seek(self.start)
            text = "".join(_lines(io.BytesIO(file.read(self.size)), self.path, self.encoding))
        *above, text = text.split("\n", self._lines_above)
        if len(above) < self._lines_above:
            return ""
        if self.size < 0 and len(self.layout.names) > 1:
            # Spreadsheets end tables with rows of bare separators, and Markdown with a fence.
            last_value = len(text.rstrip(f" \n`{self.layout.separator}"))
            text = text[: text.find("\n", last_value) + 1] or text
        return re.sub(r"\n +(?=\n|$)", "\n", f"\n{text}")[1:]

    def parse(self, text: str, places: list[int]) -> pa.Table:
        database = duckdb.connect(config={"threads": 1})  # Dask owns the parallelism
        try:
            rows = database.read_csv(
                io.BytesIO(text.encode()),
                auto_detect=False,
                header=False,
                sep=self.layout.separator,
                quotechar='"',
                escapechar=self.layout.escape,
                columns={f"c{at}": "VARCHAR" for at in range(len(self.layout.names))},
                max_line_size=LONGEST_ROW,
            )
            return rows.project(", ".join(f"c{at}" for at in places)).to_arrow_table()
        except duckdb.InvalidInputException as error:
            fault = re.search(r"(?s)Line: (\d+)\n.*\n([^\n]+)\n+Possible fixes", str(error))
            above = self.first_line + self._lines_above
            where = f", line {above + int(fault[1])}: {fault[2]}" if fault else ""
            raise ValueError(f"{self.path} is not a regular CSV table{where}") from error


class CsvFile(NamedTuple):
    blocks: list[CsvBlock]
    layout: Layout
    notes: list[str]


def open_csv(
    filesystem: AbstractFileSystem, path: str, options: CsvOptions, block_size: int
) -> CsvFile:
    with filesystem.open(path, compression="infer") as file:
        head = _lines(file, path, options.encoding, (options.skip_rows or 0) + SAMPLE_LINES)
    if not (layout := find_layout(head, options.separator, options.skip_rows)):
        raise ValueError(f"{path} is empty")
    whole = CsvBlock(filesystem, path, options.encoding, replace(layout, sample=[]))
    *blocks, last = _divide(whole, block_size)
    last = replace(last, ends_in_total=_ends_in_total(last))
    left_out = {
        "the text above the column names": "".join(head[: layout.header_line]).strip()
        and options.skip_rows is None,
        "the row of units below the column names": layout.has_units,
        "the last row, a total,": last.ends_in_total,
    }
    notes = [f"{part} is left out" for part, found in left_out.items() if found]
    return CsvFile([*blocks, last], layout, notes)


def _lines(file: IO[bytes], path: str, encoding: str, n_lines: int | None = None) -> list[str]:
    stream = io.TextIOWrapper(file, encoding)  # also makes line ends alike
    try:
        lines = iter(lambda: stream.readline(LONGEST_ROW), "")
        found = list(islice(lines, n_lines)) if n_lines else [stream.read()]
    except UnicodeError:
        raise ValueError(
            f"{path} is neither Parquet nor {encoding} text: save it as UTF-8 CSV, or pass "
            "--encoding (such as cp1252 or utf-16)"
        ) from None
    return [line.removeprefix("\ufeff") for line in found]


def _divide(whole: CsvBlock, block_size: int) -> list[CsvBlock]:
    if infer_compression(whole.path) or not "\n".encode(whole.encoding).endswith(b"\n"):
        return [whole]  # no way in but from the first byte
    blocks, start, first_line = [], 0, 0
    with whole.filesystem.open(whole.path) as file:
        above = b"".join(file.readline() for _ in range(whole.layout.first_row_line))
        while len(data := file.read(block_size)) == block_size:
            data = above + data + _rest_of_row(file, data, whole.layout.escape)
            blocks.append(replace(whole, start=start, size=len(data), first_line=first_line))
            above, start, first_line = b"", start + len(data), first_line + data.count(b"\n")
    # What is left over joins the last block, so that a total has rows to be compared with.
    return [*blocks[:-1], replace(blocks[-1], size=-1)] if blocks else [whole]


def _rest_of_row(file: IO[bytes], data: bytes, escape: str) -> bytes:
    """Read on to a line end outside quotes. One that is wrong fails to parse, so it is safe."""

    def quotes(text: bytes) -> int:
        return text.count(b'"') - (text.count(b'\\"') if escape == "\\" else 0)

    lines = [file.readline()]
    n_quotes, after_first = quotes(data + lines[0]), file.tell()
    while n_quotes % 2 and file.tell() - after_first < LONGEST_ROW and (line := file.readline()):
        lines.append(line)
        n_quotes += quotes(line)
    if n_quotes % 2:  # a quote that never closes, as in 5" pipe, opened nothing
        file.seek(after_first)
        return lines[0]
    return b"".join(lines)


def _ends_in_total(block: CsvBlock) -> bool:
    """Whether the last row, and no other, is headed "Total" and adds up some column."""
    text, separator = block.text().rstrip(), re.escape(block.layout.separator)
    total = re.compile(rf'(?im)^[" {separator}]*(grand )?totals?:?[" ]*{separator}')
    last_row = text.rfind("\n") + 1
    if not total.match(text, last_row) or total.search(text, 0, last_row):
        return False
    for cells in block.parse(text, list(range(len(block.layout.names)))).columns:
        with suppress(ValueError):
            format = choose_format(cells.unique().drop_null(), "", typed=True) or PLAIN
            numbers = read_text(cells.combine_chunks(), format)
            stated, summed = abs(numbers[-1]), abs(np.nansum(numbers[:-1]))
            most = np.inf if block.start else 1.01 * summed  # earlier blocks add to it
            if 0 < 0.99 * summed <= stated <= most:
                return True
    raise ValueError(
        f"the last row of {block.path} is headed as a total, but is the sum of no column: remove "
        "it, or move it up if it is data"
    )
