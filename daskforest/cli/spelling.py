"""What the options add to the library's rules for text, and a column as a command asks for it."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from daskforest.cli.report import say
from daskforest.tables.columns import DATETIME, NUMBER, microseconds
from daskforest.tables.text import FORMATS, PLAIN, choose_format, is_marker, read_text

# A column is read in one of these ways, or else converted from a format of tables/text.py.
VERBATIM = "verbatim"  # untouched
AS_IS = "as is"  # with the user's marks for missing values; the model reads any text
CATEGORY = "category"  # the same, but text whatever its type
BOOLEAN = "boolean"

DECIMAL_COMMA, THOUSANDS_COMMA = "1.234,5", "1,234.5"


def tidy(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text without what cannot be seen: outer spaces, odd kinds of space, and split accents."""
    if not pc.all(pc.string_is_ascii(text)).as_py():
        distinct = text.unique().drop_null()  # older releases of Arrow do not compose accents
        composed = pa.array([normalize("NFC", value) for value in distinct.to_pylist()], text.type)
        composed = pc.replace_substring_regex(composed, r"\p{Zs}", " ")
        text = pc.take(composed, pc.index_in(text, distinct))
    return pc.utf8_trim(text, " \t\r\n\0\u200b\ufeff")


@dataclass(frozen=True)
class Spelling:
    """What the user said about how values are written."""

    decimal: str | None = None
    thousands: str = ""
    date_format: str | None = None
    missing: tuple[str, ...] = ()

    def convert(self, column: pa.ChunkedArray, reading: str) -> pa.ChunkedArray:
        if reading == VERBATIM:
            return column
        column = self._without_missing(column)
        if reading == CATEGORY:
            return pc.if_else(column.is_null(nan_is_null=True), None, column.cast(pa.string()))
        if reading == AS_IS:
            return column
        values = self._read(column.combine_chunks(), PLAIN if reading == BOOLEAN else reading)
        column = pa.chunked_array([pa.array(values, from_pandas=True)])
        if reading == BOOLEAN:
            return column.cast(pa.bool_())
        kind = FORMATS.get(reading, DATETIME)
        if kind == NUMBER:
            return self._without_missing(column)
        dtype = pa.timestamp("us") if kind == DATETIME else pa.duration("us")
        return column.cast(pa.int64(), safe=False).cast(dtype)

    def formats(self, kind: str) -> list[str]:
        """Those that come before the library's own choice."""
        if kind == DATETIME and self.date_format:
            return [self.date_format]
        if kind != NUMBER or not (self.decimal or self.thousands):
            return []
        with_comma = self.decimal == "," or self.thousands == "."
        return [DECIMAL_COMMA] if with_comma else [PLAIN, THOUSANDS_COMMA]

    def choose_format(self, distinct: pa.Array, name: str) -> str | None:
        """The format of a column with these values, or None if they are categories."""
        values = distinct.filter(pc.invert(is_marker(distinct))).sort()
        if pc.utf8_is_digit(values).false_count:  # digits alone mean the same under any options
            for format in self.formats(DATETIME):
                if self.reads(values.slice(len(values) // 2, 1), format):  # so a stray is refused
                    return format
            for format in self.formats(NUMBER):
                if format == PLAIN and not self.thousands and self.reads(values, format):
                    break  # the library tells these from codes and versions
                if self.reads(values, format):
                    return format
        found = choose_format(distinct, repr(name), typed=True)
        # Unless the file has decimal commas, a few values like 1,2 are as likely to be lists.
        return choose_format(distinct, repr(name)) if found == DECIMAL_COMMA else found

    def reads(self, text: pa.Array, format: str) -> bool:
        try:
            self._read(text, format)
        except ValueError:
            return False
        return True

    def _read(self, text: pa.Array, format: str) -> np.ndarray:
        if format not in FORMATS:
            dates = pc.if_else(is_marker(text), None, tidy(text)).to_pandas()
            times = pd.to_datetime(dates, format=format, utc=True, errors="coerce")
            if len(strays := dates[times.isna()].dropna()):
                raise ValueError(f"{strays.iloc[0]!r} is not of the form {format}")
            return microseconds(pa.array(times))
        if self.thousands not in ("", ".") and FORMATS[format] == NUMBER:
            text, mark = tidy(text), re.escape(self.thousands)
            grouped = pc.match_substring_regex(text, rf"^[-+]?\d{{1,3}}({mark}\d{{3}})+([.,]\d*)?$")
            text = pc.if_else(grouped, pc.replace_substring(text, self.thousands, ""), text)
        return read_text(text, format)

    def _without_missing(self, column: pa.ChunkedArray) -> pa.ChunkedArray:
        """A mark that is a number stands for that number, however many zeros end it."""
        numbers = {}
        for mark in self.missing:
            with suppress(ValueError):
                numbers[mark] = float(mark.replace(",", ".") if self.decimal == "," else mark)
        if types.is_integer(column.type) or types.is_floating(column.type):
            if not numbers:
                return column
            marks = pa.array(numbers.values(), pa.float64())
            if types.is_floating(column.type):
                marks = marks.cast(column.type)  # -99.9 as float32 holds it
            found = pc.is_in(column.cast(marks.type, safe=False), marks)
        elif self.missing and column.type == pa.string():
            found = pc.is_in(tidy(column), pa.array(self.missing))
            if numbers:
                spellings = "|".join(map(_spellings_of, numbers.values()))
                found = pc.or_(found, pc.match_substring_regex(column, rf"^\s*({spellings})\s*$"))
        else:
            return column
        return pc.if_else(found, None, column)


def infer_marks(spelling: Spelling, sample: pa.Table, separator: str) -> Spelling:
    """Take the marks from the columns that show them, for those like 1.234 that do not."""
    columns = [tidy(spelling.convert(cells, AS_IS)).combine_chunks() for cells in sample.columns]
    for mark in () if spelling.thousands else " '’":
        grouped = rf"^-?\d{{1,3}}({mark}\d{{3}})+[.,]\d+$"  # without decimals, a phone number
        if any(pc.match_substring_regex(cells, grouped).true_count for cells in columns):
            spelling = replace(spelling, thousands=mark)
    if spelling.decimal or spelling.thousands in (",", "."):
        return spelling
    fits = {
        (
            spelling.reads(cells, PLAIN) or spelling.reads(cells, THOUSANDS_COMMA),
            spelling.reads(cells, DECIMAL_COMMA),
        )
        for cells in columns
        if pc.match_substring_regex(cells, r"\d[.,]\d").true_count
    }
    needs_point = (True, False) in fits
    needs_comma = (False, True) in fits and separator != ","  # there "1,2" may be a list
    if needs_comma and not needs_point:
        say("note", "numbers are read with a decimal comma; --decimal overrides this")
        return replace(spelling, decimal=",")
    if needs_point and not needs_comma:
        return replace(spelling, decimal=".")
    if separator == ";" and (True, True) in fits:
        say(
            "note", "numbers like 1.234 are fractions, unless the model or --decimal says otherwise"
        )
    return spelling


def _spellings_of(number: float) -> str:
    whole, _, fraction = np.format_float_positional(number).partition(".")
    return rf"{whole}[.,]{fraction}0*" if fraction else rf"{whole}([.,]0{{0,2}}|\.0*|,0000+)?"
