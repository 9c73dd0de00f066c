"""Learning a schema: each block is surveyed alone, and surveys merge in any grouping."""

import logging
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from daskforest.tables import containers, dates, text
from daskforest.tables.categories import (
    NO_CATEGORIES,
    Counts,
    add_counts,
    choose_categories,
    count_categories,
    declared_order,
    join_orders,
)
from daskforest.tables.columns import (
    CATEGORY,
    DATETIME,
    NUMBER,
    TEXT,
    Column,
    is_empty,
    kind_of,
    microseconds,
)
from daskforest.tables.schema import Schema

logger = logging.getLogger("daskforest")

PLAIN_TEXT = "text"  # which may yet spell numbers or times
ONLY_NAN = "NaN"  # what a reader makes of a block in which a column of any type is blank


class Sighting(NamedTuple):
    """What some blocks show of a column."""

    kinds: frozenset[str] = frozenset()  # none if every value is missing
    counts: Counts | None = None  # of text and categories
    orders: frozenset[tuple[str, ...]] = frozenset()  # declared by ordered categoricals
    part_ranges: np.ndarray | None = None  # of datetimes
    zone: str | None = None


_NUMBERS = Sighting(frozenset({NUMBER}))

Survey = dict[int, Sighting] | None  # it leaves out columns of numbers; None for no rows


def survey_columns(block: Any, counted: Collection[int] = (), n_jobs: int | None = 1) -> Survey:
    """The values of the `counted` columns are counted whatever their type."""
    if not block.shape[0]:
        return None
    block = containers.unmasked(block)
    if counted and sp.issparse(block):
        raise ValueError("A sparse X cannot have categorical features. Pass it as a dense table.")
    if not counted and containers.is_numeric(block) and not _may_have_blank_column(block):
        return {}
    columns = containers.split_columns(block)
    sightings = containers.map_columns(
        lambda at, column: _survey_column(column, at in counted), columns, n_jobs
    )
    return {at: sighting for at, sighting in enumerate(sightings) if sighting is not _NUMBERS}


def _may_have_blank_column(block: Any) -> bool:
    if not isinstance(block, pd.DataFrame) or isinstance(block.dtypes.iloc[0], pd.SparseDtype):
        return False
    return bool(np.isnan(containers.as_matrix(block.iloc[:1])).any())


def _survey_column(column: Column, counted: bool) -> Sighting:
    if is_empty(column):
        return Sighting(frozenset({ONLY_NAN} if isinstance(column, np.ndarray) else ()))
    kind = str(kind_of(column))
    if kind == CATEGORY or counted:
        is_plain = not isinstance(column, np.ndarray) and column.type == TEXT
        orders = frozenset(filter(None, [declared_order(column)]))
        kinds = frozenset({PLAIN_TEXT if is_plain else kind})
        return Sighting(kinds, count_categories(column), orders)
    if kind == DATETIME:
        assert not isinstance(column, np.ndarray)
        zone = getattr(column.type, "tz", None)
        ranges = dates.part_ranges(microseconds(column), zone)
        return Sighting(frozenset({kind}), part_ranges=ranges, zone=zone)
    return _NUMBERS if kind == NUMBER else Sighting(frozenset({kind}))


def merge_surveys(*surveys: Survey) -> Survey:
    present = [survey for survey in surveys if survey is not None]
    if not present:
        return None
    columns = sorted(set().union(*present))
    return {at: _merge([survey.get(at, _NUMBERS) for survey in present]) for at in columns}


def _merge(sightings: list[Sighting]) -> Sighting:
    counts = [each.counts for each in sightings if each.counts is not None]
    ranges = [each.part_ranges for each in sightings if each.part_ranges is not None]
    return Sighting(
        kinds=frozenset().union(*(each.kinds for each in sightings)),
        counts=add_counts(counts) if counts else None,
        orders=frozenset().union(*(each.orders for each in sightings)),
        part_ranges=np.fmax.reduce(ranges) if ranges else None,
        zone=next((each.zone for each in sightings if each.zone), None),
    )


def learn_schema(
    table: Any,
    survey: Survey,
    count_again: Callable[[Collection[int]], Survey],
    categorical: Collection[int] = (),
    offers_date_parts: Callable[[Schema, int], bool] = lambda *_: False,
) -> Schema:
    """The schema of a table whose survey counted the `categorical` columns.

    `count_again(columns)` surveys the table anew, and counts those columns. That is needed only
    where some blocks hold numbers and others hold words.
    """
    schema, sightings = Schema.of(table), dict(survey or {})
    untyped = not containers.is_frame(table)  # an array has no types by which to tell codes
    formats = {
        at: None if at in categorical else _choose_format(sighting, schema.label(at), untyped)
        for at, sighting in sightings.items()
    }
    # Where some blocks hold words, the numbers of the others are categories too.
    mixed = [at for at, each in sightings.items() if _typed_kinds(each) and not formats[at]]
    if uncounted := set(mixed).difference(categorical):
        again = count_again(uncounted) or {}
        for at in uncounted:
            sightings[at] = sighting = again[at]
            if sighting.counts and CATEGORY not in sighting.kinds:
                text.choose_format(sighting.counts.values, schema.label(at))  # refuses a few strays

    ordered, date_parts = [], list[tuple[int, str]]()
    for at, sighting in sightings.items():
        format = formats[at]
        if format is None:
            schema.kinds[at] = CATEGORY
            schema.categories[at] = _vocabulary(sighting, schema.label(at))
            ordered += [at] if sighting.orders else []
            continue
        kind = text.kind_of_format(format)
        if kind != NUMBER:
            schema.kinds[at] = kind
        if format != text.DEFAULT_FORMATS[kind]:
            schema.formats[at] = format
        if sighting.counts is not None:
            logger.info("Column %s is text, read as %ss like %s", schema.label(at), kind, format)
        if kind == DATETIME and offers_date_parts(schema, at):
            date_parts += [(at, part) for part in _varying_parts(sighting, format)]
            schema.zones.update({at: sighting.zone} if sighting.zone else {})
    return replace(schema, ordered=tuple(ordered), date_parts=tuple(date_parts))


def _typed_kinds(sighting: Sighting) -> frozenset[str]:
    return sighting.kinds - {PLAIN_TEXT, CATEGORY, ONLY_NAN}


def _choose_format(sighting: Sighting, label: str, untyped: bool) -> str | None:
    """How the column's text is read, now or at predict; None if it is a category."""
    typed = _typed_kinds(sighting)
    if len(typed) > 1:
        raise ValueError(
            f"Column {label} holds {'s in some partitions and '.join(sorted(typed))}s in others. "
            "Give it one type."
        )
    if CATEGORY in sighting.kinds or not sighting.kinds:
        return None
    default = text.DEFAULT_FORMATS[min(typed, default=NUMBER)]
    if sighting.counts is None or (
        typed and not text.is_marker(sighting.counts.values).false_count
    ):
        return default
    format = text.choose_format(sighting.counts.values, label, typed=untyped or bool(typed))
    return format if format and typed <= {text.kind_of_format(format)} else None


def _vocabulary(sighting: Sighting, label: str) -> Any:
    if sighting.counts is None:
        return NO_CATEGORIES  # the column is unused, and accepts any type later
    if not sighting.orders:
        return choose_categories(sighting.counts, label)
    # A partition that holds plain text may hold values that no other declares.
    seen = {(value,) for value in sighting.counts.values.to_pylist()}
    return join_orders(sighting.orders | seen, label)


def _varying_parts(sighting: Sighting, format: str) -> list[str]:
    ranges = [] if sighting.part_ranges is None else [sighting.part_ranges]
    if sighting.counts is not None:
        times = text.read_text(sighting.counts.values, format)
        ranges.append(dates.part_ranges(times, sighting.zone))
    return dates.varying_parts(np.fmax.reduce(ranges))
