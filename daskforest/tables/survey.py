"""Learning a schema: each block is surveyed alone, and surveys merge in any grouping."""

import logging
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from daskforest.tables import containers
from daskforest.tables.categories import (
    NO_CATEGORIES,
    add_counts,
    choose_categories,
    count_categories,
    spells_numbers,
)
from daskforest.tables.columns import CATEGORY, NUMBER, TEXT, is_empty, kind_of
from daskforest.tables.schema import Schema

logger = logging.getLogger("daskforest")

EMPTY = "empty"  # every value in the block is missing, so its type means nothing


class Sighting(NamedTuple):
    """What one block shows of a column that is not numeric."""

    kind: str
    counts: pa.Table | None = None  # of a category's categories
    plain_text: bool = False


Survey = dict[int, Sighting]


def survey_columns(block: Any) -> Survey:
    if containers.is_numeric(block):
        return {}
    survey = {}
    for at, column in enumerate(containers.split_columns(block)):
        if isinstance(column, np.ndarray):
            continue
        kind = kind_of(column)
        if is_empty(column):
            survey[at] = Sighting(EMPTY)
        elif kind == CATEGORY:
            survey[at] = Sighting(kind, count_categories(column), column.type == TEXT)
        elif kind and kind != NUMBER:
            survey[at] = Sighting(kind)
    return survey


def merge_surveys(*surveys: Survey) -> Survey:
    merged = {}
    for at in sorted(set().union(*surveys)):
        seen = [survey[at] for survey in surveys if at in survey and survey[at].kind != EMPTY]
        if seen and seen[0].kind == CATEGORY:
            counts = add_counts([one.counts for one in seen if one.kind == CATEGORY])
            merged[at] = seen[0]._replace(counts=counts)
        elif seen:
            merged[at] = seen[0]
        elif all(at in survey for survey in surveys):
            merged[at] = Sighting(EMPTY)
    return merged


def learn_schema(table: Any, surveys: list[Survey]) -> Schema:
    schema = Schema(containers.count_columns(table), containers.feature_names(table))
    # In a frame, whole numbers kept as text are codes. An array has no types to say so.
    untyped = not containers.is_frame(table)
    for at, (kind, counts, plain_text) in merge_surveys(*surveys).items():
        if kind == EMPTY:  # a category with no categories accepts any type later
            schema.kinds[at], schema.categories[at] = CATEGORY, NO_CATEGORIES
        elif kind != CATEGORY:
            schema.kinds[at] = kind
        elif plain_text and spells_numbers(counts, even_if_whole=untyped):
            logger.info("Column %s is text that spells numbers; read as numbers", schema.label(at))
        else:
            schema.kinds[at], schema.categories[at] = (
                CATEGORY,
                choose_categories(counts, schema.label(at)),
            )
    return schema
