"""What the first lines of a CSV file show: its separator, and where its names and rows begin."""

import csv
import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mode

import duckdb
import pyarrow as pa

from daskforest.cli.spelling import tidy
from daskforest.tables.text import MISSING

LONGEST_ROW = 2**24
MOST_TITLE_LINES = 100


@dataclass(frozen=True)
class Layout:
    separator: str
    escape: str
    names: tuple[str, ...]
    header_line: int  # counted from 0
    first_row_line: int
    sample: list[list[str]]  # the first rows
    has_units: bool = False


def find_layout(lines: list[str], separator: str | None, skip_rows: int | None) -> Layout | None:
    """None if there is no text. A title is told from the header by being narrower than the rows."""
    starts = [at for at, line in enumerate(lines) if at >= (skip_rows or 0) and line.strip()]
    if starts and (declared := re.fullmatch(r'(?i)"?sep=(.)"?\1*\s*', lines[starts[0]])):
        separator, starts = separator or declared[1], starts[1:]
    if not starts:
        return None
    for start in starts[:MOST_TITLE_LINES] if skip_rows is None else ():
        layout, is_header = _layout_from(lines, start, separator)
        if is_header:
            return _without_units(layout)
    return _without_units(_layout_from(lines, starts[0], separator)[0])


def _layout_from(lines: list[str], start: int, separator: str | None) -> tuple[Layout, bool]:
    """The layout if the names are on line `start`, and whether they look like names."""
    sniffed, escape = _sniff("".join(lines[start:]))
    separator = separator or sniffed
    csv.field_size_limit(LONGEST_ROW)
    reader = csv.reader(
        lines[start:], delimiter=separator, escapechar=None if escape == '"' else escape
    )
    names = tuple(tidy(pa.array(next(reader))).to_pylist())
    first_row_line = start + reader.line_num
    rows = [row for row in reader if "".join(row).strip()]
    rows = [row[:-1] if row[len(names) :] == [""] else row for row in rows]  # a closing separator
    sample = [row for row in rows if len(row) == len(names)]
    n_used = sum(any(cells) for cells in zip(names, *sample, strict=True))
    is_wide = 1 < len(names) == mode(map(len, rows or [list(names)]))
    is_header = is_wide and 2 * sum(map(bool, names)) > n_used
    return Layout(separator, escape, names, start, first_row_line, sample), is_header


def _sniff(text: str) -> tuple[str, str]:
    """The separator, and the character that escapes a quote."""
    if text.count('"') % 2:  # a sample that ends inside quotes would fit no dialect
        text = text[: text.rfind("\n", 0, text.rfind('"'))]
    query = """SELECT Delimiter, Escape
        FROM sniff_csv(?, quote='"', comment='', all_varchar=true, ignore_errors=true)"""
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config={"threads": 1}) as database:
        path = Path(folder, "sample.csv")
        path.write_text(text, "utf-8", newline="")
        [(separator, escape)] = database.execute(query, [str(path)]).fetchall()
    return separator, escape if escape == "\\" else '"'


def _without_units(layout: Layout) -> Layout:
    """A row of units has several entries, and all of them are words or signs above numbers."""
    entries = [column for column in zip(*layout.sample, strict=True) if column[0].strip()]
    units = [column for column in entries if not re.match(MISSING, column[0].strip())]
    if len(entries) < 2 or not units or len(layout.sample) < 3:
        return layout
    for unit, *cells in units:
        n_numbers = sum(bool(re.fullmatch(r"\s*-?[\d.,]+\s*", cell)) for cell in cells)
        if re.search(r"(?<![a-zA-Z^])\d", unit) or n_numbers <= 0.9 * len(cells):
            return layout
    if len(units) == 1 and all(layout.sample[0]):  # as likely a row with a stray word
        return layout
    first_row_line = layout.first_row_line + 1
    return replace(layout, first_row_line=first_row_line, sample=layout.sample[1:], has_units=True)
