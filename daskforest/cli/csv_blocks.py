"""Cut CSV files into blocks of whole rows that any worker can read alone."""

import io
import re
import tempfile
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import duckdb
import pyarrow as pa
from fsspec import AbstractFileSystem
from fsspec.utils import infer_compression

from daskforest.cli.csv_values import Census, Columns, Spelling, ValueReader, tidy

SAMPLE_LINES = 200
LONGEST_ROW = 2**24


@dataclass(frozen=True)
class CsvFormat:
    spelling: Spelling
    encoding: str = "utf-8"
    skip_rows: int = 0


@dataclass(frozen=True)
class CsvBlock:
    filesystem: AbstractFileSystem
    path: str
    format: CsvFormat
    delimiter: str = ","
    escape: str = '"'
    names: tuple[str, ...] = ()
    header_line: int = 0
    start: int = 0
    size: int = -1  # bytes, or -1 for the rest of the file
    first_line: int = 0

    def census(self, names: list[str]) -> dict[str, Census]:
        return ValueReader(self.format.spelling).census(self._columns(names))

    def read(self, requests: list[tuple[str, str]]) -> list[pa.ChunkedArray]:
        return self._convert(self._columns([name for name, _ in requests]), requests)

    def no_rows(self, requests: list[tuple[str, str]]) -> list[pa.ChunkedArray]:
        nothing = pa.chunked_array([[]], pa.string())
        return self._convert({name: nothing for name, _ in requests}, requests)

    def _convert(self, text: Columns, requests: list[tuple[str, str]]) -> list[pa.ChunkedArray]:
        reader = ValueReader(self.format.spelling)
        converted = {
            kind: reader.convert({name: text[name] for name, k in requests if k == kind}, kind)
            for kind in {kind for _, kind in requests}
        }
        return [converted[kind][name] for name, kind in requests]

    def _columns(self, names: list[str]) -> Columns:
        counts, place_of = Counter(self.names), {name: at for at, name in enumerate(self.names)}
        for name in names:
            if (n := counts[name]) != 1:
                raise ValueError(f"{self.path} has {n} columns named {name!r}, and needs one")
        places = {name: place_of[name] for name in names}
        with self._open() as file:
            if self.start:
                file.seek(self.start)
            text = self._decode(io.BytesIO(file.read(self.size)))
        if self.size < 0 and len(self.names) > 1:
            text = self._without_footer(text)
        table = self._parse(text, 0 if self.start else self.header_line + 1, places.values())
        return dict(zip(places, table.columns, strict=True))

    def _open(self) -> IO[bytes]:
        return self.filesystem.open(self.path, compression="infer")

    def _decode(self, file: IO[bytes], n_lines: int | None = None) -> str:
        stream = io.TextIOWrapper(file, self.format.encoding)  # also makes line ends alike
        try:
            lines = (stream.readline(LONGEST_ROW) for _ in range(n_lines or 0))
            text = "".join(lines) if n_lines else stream.read()
        except UnicodeError:
            raise ValueError(
                f"{self.path} is neither Parquet nor {self.format.encoding} text: save it as "
                "UTF-8 CSV, or pass --encoding (such as cp1252 or utf-16)"
            ) from None
        return re.sub(r"\n +(?=\n|$)", "\n", text.removeprefix("\ufeff"))

    def _without_footer(self, text: str) -> str:
        """Spreadsheets end tables with rows of bare separators, and people with a total."""
        last_value = len(text.rstrip(f" \n{self.delimiter}"))
        text = text[: text.find("\n", last_value) + 1] or text
        total = rf'(?i)\n"?(grand )?totals?:?"?{re.escape(self.delimiter)}'
        first = re.search(total, text)
        if first and first.start() == text.rfind("\n", 0, last_value):
            raise ValueError(f"the last row of {self.path} is a total, not data: remove it")
        return text

    def _parse(
        self, text: str, skip: int, places: Iterable[int], is_sample: bool = False
    ) -> pa.Table:
        try:
            rows = duckdb.connect(config={"threads": 1}).read_csv(
                io.BytesIO(text.encode()),
                auto_detect=False,
                header=False,
                skiprows=skip,
                sep=self.delimiter,
                quotechar='"',
                escapechar=self.escape,
                columns={f"c{i}": "VARCHAR" for i in range(len(self.names))},
                max_line_size=LONGEST_ROW,
                ignore_errors=is_sample,  # its rows get their strict reading later
            )
            return rows.project(", ".join(f"c{at}" for at in places)).to_arrow_table()
        except duckdb.InvalidInputException as error:
            fault = re.search(r"(?s)Line: (\d+)\n.*\n([^\n]+)\n+Possible fixes", str(error))
            where = f", line {self.first_line + int(fault[1])}: {fault[2]}" if fault else ""
            raise ValueError(f"{self.path} is not a regular CSV table{where}") from error

    def with_header(self) -> "CsvBlock":
        """The same block, with the dialect and the names that the first lines show."""
        skip = self.format.skip_rows
        with self._open() as file:
            lines = self._decode(file, skip + SAMPLE_LINES).split("\n")[skip:]
        blank = next((i for i, line in enumerate(lines) if line.strip()), None)
        if blank is None:
            raise ValueError(f"{self.path} is empty")
        while len(lines) > blank + 1 and sum(line.count('"') for line in lines[blank:]) % 2:
            lines.pop()  # a sample that ends inside quotes would fit no dialect
        sample = "\n".join(lines[blank:])
        delimiter, escape, title_lines, columns = _sniff(sample)
        block = replace(
            self,
            delimiter=delimiter,
            escape=escape if escape == "\\" else '"',
            names=("",) * len(columns),
            header_line=skip + blank + title_lines,
        )
        header = block._parse(sample, title_lines, range(len(columns)), is_sample=True)[:1].columns
        if not len(header[0]):
            raise ValueError(f"{self.path} is not a regular CSV table: its header cannot be read")
        return replace(block, names=tuple(tidy(cell.fill_null(""))[0].as_py() for cell in header))


def _sniff(sample: str) -> tuple:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sample.csv")
        path.write_text(sample, "utf-8", newline="")
        query = """SELECT Delimiter, Escape, SkipRows, Columns FROM sniff_csv(
            ?, quote='"', comment='', all_varchar=true, ignore_errors=true)"""
        return duckdb.connect(config={"threads": 1}).execute(query, [str(path)]).fetchall()[0]


def csv_blocks(
    filesystem: AbstractFileSystem, path: str, format: CsvFormat, block_size: int
) -> list[CsvBlock]:
    whole = CsvBlock(filesystem, path, format).with_header()
    if infer_compression(path) or not "\n".encode(format.encoding).endswith(b"\n"):
        return [whole]  # no way in but from the first byte
    blocks, start, first_line = [], 0, 0
    with filesystem.open(path) as file:
        while len(data := file.read(block_size)) == block_size:
            data += _rest_of_row(file, data, whole.escape.encode())
            blocks.append(replace(whole, start=start, size=len(data), first_line=first_line))
            start, first_line = start + len(data), first_line + data.count(b"\n")
    if blocks and not data:
        return [*blocks[:-1], replace(blocks[-1], size=-1)]
    return [*blocks, replace(whole, start=start, first_line=first_line)]


def _rest_of_row(file: IO[bytes], data: bytes, escape: bytes) -> bytes:
    """Read on to a line end outside quotes. One that is wrong fails to parse, so it is safe."""

    def quotes(text: bytes) -> int:
        return text.count(b'"') - (text.count(b'\\"') if escape == b"\\" else 0)

    lines = [file.readline()]
    n_quotes, after_first = quotes(data + lines[0]), file.tell()
    while n_quotes % 2 and file.tell() - after_first < LONGEST_ROW and (line := file.readline()):
        lines.append(line)
        n_quotes += quotes(line)
    if n_quotes % 2:  # a quote that never closes, as in 5" pipe, opened nothing
        file.seek(after_first)
        return lines[0]
    return b"".join(lines)
