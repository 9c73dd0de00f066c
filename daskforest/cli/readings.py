"""How each column of a CSV file is read: converted here, or handed to the model as text."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from daskforest.cli.report import say
from daskforest.cli.spelling import AS_IS, BOOLEAN, CATEGORY, Spelling
from daskforest.cli.survey import Summary, survey
from daskforest.cli.table import Table
from daskforest.tables.columns import DATETIME
from daskforest.tables.text import DEFAULT_FORMATS, FORMATS, PLAIN, choose_format, is_marker


def feature_reading(spelling: Spelling, name: str, summary: Summary) -> str:
    """Text goes to the fit wherever that reads it alike, so that the model keeps its format."""
    try:
        format = spelling.choose_format(summary.extremes, name)
    except ValueError:
        return AS_IS  # the fit sees every value, and has the last word
    _note_format(spelling, name, format)
    if format == PLAIN and summary.is_plain:
        return PLAIN  # much quicker as numbers
    with suppress(ValueError):
        if format == choose_format(summary.extremes, name):
            return AS_IS
    return format or AS_IS


def target_reading(spelling: Spelling, name: str, summary: Summary, is_quantity: bool) -> str:
    values = summary.extremes.filter(pc.invert(is_marker(summary.extremes)))
    truths = pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(values)), pa.array(["true", "false"]))
    if len(values) and not truths.false_count:
        return BOOLEAN
    format = spelling.choose_format(summary.extremes, name)
    _note_format(spelling, name, format)
    # Among quantities 007 is 7, and a stray word is refused by name.
    if is_quantity and pc.match_substring_regex(values, r"^\s*-?\.?\d").true_count:
        return format or PLAIN
    return format or CATEGORY


def later_readings(table: Table, formats: dict[str, str | None]) -> dict[str, str]:
    """For columns that a model knows in these formats, or as categories where there is None."""
    readings, spelling = {}, table.spelling
    for name, known in formats.items():
        if known is None or not table.is_csv:
            readings[name] = AS_IS if known else CATEGORY
            continue
        stated = spelling.formats(FORMATS[known])
        candidates = [known] if known in stated else [*stated, known]
        head = table.head(name, AS_IS).combine_chunks()
        readings[name] = next((each for each in candidates if spelling.reads(head, each)), "")
    # A file that is spelled otherwise than in training must show its format itself.
    for name, summary in survey(table, [name for name in readings if not readings[name]]).items():
        known, found = str(formats[name]), spelling.choose_format(summary.extremes, name)
        readings[name] = (
            found if found and FORMATS.get(found, DATETIME) == FORMATS[known] else known
        )
        _note_format(spelling, name, readings[name] if readings[name] != known else None)
    return readings


def _note_format(spelling: Spelling, name: str, format: str | None) -> None:
    if format and format not in (*DEFAULT_FORMATS.values(), spelling.date_format):
        is_known = spelling.decimal == "," and [format] == spelling.formats(FORMATS[format])
        if not is_known:
            say("note", f"{name!r} is read in the form {format}")
