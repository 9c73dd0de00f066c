"""From CSV text to typed columns. Every value counts, and a doubtful one is refused by name."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# Missing where a number or a date is due. Among text they are words like any other.
GAPS = r"(?i)|n/?a|nan|nat|null|none|\\N|<NA>|[-?.]|#[A-Z/0]+[!?]?"

MACROS = rf"""
CREATE MACRO ungrouped(v) AS CASE
    WHEN getvariable('thousands') <> '' AND regexp_full_match(v, getvariable('grouped'))
    THEN regexp_replace(v, getvariable('thousands'), '', 'g') ELSE v END;
CREATE MACRO as_number(v) AS CASE WHEN NOT contains(v, '_') THEN try_cast(
    CASE WHEN getvariable('decimal') = ',' THEN translate(ungrouped(v), ',.', '.,')
    ELSE ungrouped(v) END AS DOUBLE) END;
CREATE MACRO as_boolean(v) AS CASE lower(v) WHEN 'true' THEN true WHEN 'false' THEN false END;
CREATE MACRO as_told(v) AS try_strptime(v, getvariable('date_format'))::TIMESTAMP;
CREATE MACRO as_datetime(v) AS coalesce(
    CASE WHEN year(as_told(v)) >= 1000 THEN as_told(v) END,  -- %Y would take 24 as the year 24
    CASE WHEN regexp_matches(v, '^\d{{4}}[-/]\d') THEN try_cast(v AS TIMESTAMPTZ)::TIMESTAMP END);
CREATE MACRO is_gap(v) AS v IS NULL OR regexp_full_match(v, '{GAPS}');
CREATE MACRO form(v) AS CASE
    WHEN is_gap(v) THEN 'gap'
    WHEN as_boolean(v) IS NOT NULL THEN 'boolean'
    WHEN as_datetime(v) IS NOT NULL THEN 'datetime'
    WHEN regexp_matches(v, '^(\d\d?[-/.]\d\d?[-/.](\d\d|\d{{4}})|\d{{4}}\.\d\d?\.\d\d?'
        || '|\d\d?[- ][A-Za-z]{{3,9}}[- ]\d{{2,4}}|[A-Za-z]{{3,9}} \d\d?, \d{{4}})( |$)')
        THEN 'odd datetime'
    WHEN regexp_full_match(v, '[-+−(]?\p{{Sc}}?\pZ?-?[.,]?\pN[\pN\pZ.,''’]*([eE][-+]?\d+)?'
        || '[%)\p{{Sc}}]?') THEN 'odd number'
    ELSE 'text' END;
"""

CENSUS = """
WITH rest AS (
    SELECT i, v, count(*) AS n FROM cells
    WHERE NOT coalesce(as_number(v) < 'nan'::DOUBLE, false) GROUP BY i, v)
SELECT i, form(v), sum(n), min(v) FROM rest GROUP BY 1, 2
"""

READERS = {
    "number": "coalesce(as_number(v), as_boolean(v)::DOUBLE)",
    "boolean": "coalesce(as_boolean(v), CASE as_number(v) WHEN 1 THEN true WHEN 0 THEN false END)",
    "datetime": "as_datetime(v)",
    "duration": "epoch_us(try_cast(v AS INTERVAL))",
}

REMEDIES = {
    "number": "say how numbers are written (--decimal, --thousands)",
    "datetime": "say how dates are written (such as --date-format %d/%m/%Y)",
}

Columns = dict[str, pa.ChunkedArray]
Census = dict[str, tuple[int, str]]  # for each form of value: how many, and an example


@dataclass(frozen=True)
class Spelling:
    """What the user said about how values are written."""

    decimal: str = "."
    thousands: str = ""
    date_format: str = "%Y-%m-%d"
    missing: tuple[str, ...] = ()


def tidy(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text without what cannot be seen: outer spaces, odd kinds of space, and split accents."""
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.replace_substring_regex(pc.utf8_normalize(text, "NFC"), r"\p{Zs}", " ")
    return pc.utf8_trim(text, " \t\r\n\0\u200b\ufeff")


class ValueReader:
    def __init__(self, spelling: Spelling) -> None:
        self.missing = pa.array(["", *spelling.missing])
        self.database = duckdb.connect(config={"threads": 1})  # Dask owns the parallelism
        self.database.execute("SET TimeZone = 'UTC'")
        thousands = r"\pZ" if spelling.thousands.isspace() else re.escape(spelling.thousands)
        for name, value in {
            "decimal": spelling.decimal,
            "thousands": thousands,
            "grouped": rf"[-+]?\d{{1,3}}({thousands}\d{{3}})+([{spelling.decimal}]\d*)?",
            "date_format": spelling.date_format,
        }.items():
            self.database.execute(f'SET VARIABLE "{name}" = ?', [value])
        self.database.execute(MACROS)

    def census(self, text: Columns) -> dict[str, Census]:
        censuses: list[Census] = [{} for _ in text]
        for i, form, n, example in self._ask(CENSUS, text).fetchall():
            censuses[i][form] = (n, example)
        for census, cells in zip(censuses, text.values(), strict=True):
            if numbers := len(cells) - sum(n for n, _ in census.values()):
                census["number"] = (numbers, "")
        return dict(zip(text, censuses, strict=True))

    def convert(self, text: Columns, kind: str) -> Columns:
        if kind == "verbatim":
            return text
        if kind == "text":
            return {
                name: pc.if_else(self._is_missing(tidy(cells)), None, cells)
                for name, cells in text.items()
            }
        query = f"""
            SELECT value, CASE WHEN value IS NULL THEN CASE WHEN NOT is_gap(v) THEN v END END
            FROM (SELECT v, {READERS[kind]} AS value FROM cells)"""
        values, unread = self._ask(query, text).to_arrow_table().columns
        n_rows = len(values) // len(text)
        if unread.null_count < len(unread):
            cell = pc.index(unread.is_valid(), True).as_py()
            raise ValueError(_refusal(list(text)[cell // n_rows], kind, unread[cell].as_py()))
        if kind == "duration":
            values = values.cast(pa.duration("us"))
        return {name: values.slice(i * n_rows, n_rows) for i, name in enumerate(text)}

    def _is_missing(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        return pc.is_in(cells, self.missing)

    def _ask(self, query: str, text: Columns) -> duckdb.DuckDBPyRelation:
        """Query all the columns at once, laid end to end: i numbers them and v holds the text."""
        chunks = [chunk for column in text.values() for chunk in column.chunks]
        cells = pc.utf8_trim_whitespace(pa.chunked_array(chunks, pa.string()))
        numbers = np.repeat(np.arange(len(text), dtype=np.int32), len(cells) // len(text))
        table = pa.table({"i": numbers, "v": pc.if_else(self._is_missing(cells), None, cells)})
        return self.database.register("cells", table).sql(query)


def decide_kind(name: str, censuses: Iterable[Census]) -> str:
    """Text only where most values are: a few stray words do not make a number a category."""
    counts: Counter[str] = Counter()
    examples: dict[str, str] = {}
    for census in censuses:
        for form, (n, example) in census.items():
            counts[form] += n
            examples.setdefault(form, example)
    del counts["gap"]
    if set(counts) == {"boolean"}:
        return "boolean"
    for kind in REMEDIES:
        if 2 * (counts[kind] + counts[f"odd {kind}"]) >= counts.total():
            if strays := sorted(form for form in +counts if form != kind):
                refusal = _refusal(name, kind, examples[strays[0]])
                raise ValueError(f"{refusal}; to read the column as text, pass --categorical")
            return kind
    return "text"


def _refusal(name: str, kind: str, value: str) -> str:
    remedies = ["correct it", REMEDIES.get(kind), "or declare it with --missing"]
    remedy = ", ".join(filter(None, remedies))
    return f"column {name!r} holds {kind}s, but {value!r} is not read as one: {remedy}"
