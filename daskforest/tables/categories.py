"""Vocabularies of categorical columns. Categories are held as text, whatever type they came in."""

import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from daskforest.tables.columns import CATEGORY, NUMBER, TEXT, Column, is_empty, kind_of

MAX_CATEGORIES = 1_000_000
# Past this many, values seen only once are identifiers. No later row shares them, and their
# alphabetical order could tell an out-of-bag row its label, so they count as missing.
MAX_SINGLETONS = 32

NO_CATEGORIES = pa.array([], TEXT)
_NUMERAL = r"^-?\d+(\.\d+)?(e[-+]?\d+)?$"


def count_categories(column: Column) -> pa.Table | None:
    """The categories present and their counts, or None if there are too many."""
    counts = pc.value_counts(column)
    categories = counts.field("values")
    if types.is_dictionary(categories.type):
        categories = categories.dictionary_decode()
    table = pa.table({"category": _as_text(categories), "count": counts.field("counts")})
    table = table.filter(table["category"].is_valid())
    return table if len(table) <= MAX_CATEGORIES else None


def add_counts(blocks: list[pa.Table | None]) -> pa.Table | None:
    if any(counts is None for counts in blocks):
        return None
    joined = pa.concat_tables(blocks)
    found = pc.dictionary_encode(joined["category"].combine_chunks())
    totals = np.bincount(found.indices.to_numpy(), joined["count"].to_numpy())
    table = pa.table({"category": found.dictionary, "count": totals})
    return table if len(table) <= MAX_CATEGORIES else None


def spells_numbers(counts: pa.Table | None, even_if_whole: bool) -> bool:
    if counts is None:
        return False
    try:
        numbers = counts["category"].cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return False
    return even_if_whole or bool((numbers > np.floor(numbers)).any())


def choose_categories(counts: pa.Table | None, label: str) -> pa.Array:
    """The vocabulary, in numerical order if it has one and otherwise alphabetical."""
    if counts is None:
        _warn_unused(label, f"more than {MAX_CATEGORIES:,} distinct values, and is left unused")
        return NO_CATEGORIES
    categories, rows = counts["category"].combine_chunks(), counts["count"].to_numpy()
    if (n_singletons := np.count_nonzero(rows == 1)) > MAX_SINGLETONS:
        categories = categories.filter(rows > 1)
        if n_singletons > rows.sum() / 2:
            _warn_unused(label, "mostly values that occur once, which count as missing")
    categories = categories.sort()
    if pc.all(pc.match_substring_regex(categories, _NUMERAL)).as_py():
        return categories.take(pc.sort_indices(categories.cast(pa.float64())))
    return categories


def _warn_unused(label: str, reason: str) -> None:
    warnings.warn(
        f"Column {label} has {reason}. Drop it if it is an identifier, and convert it if it is "
        "text that holds numbers or dates.",
        stacklevel=2,
    )


def category_codes(column: Column, categories: pa.Array) -> np.ndarray:
    """Each value's place in `categories`, NaN if it is missing or not there."""
    if isinstance(column, np.ndarray) or kind_of(column) != CATEGORY:
        if not len(categories) or is_empty(column):
            return np.full(len(column), np.nan, np.float32)
        found = pc.dictionary_encode(column)
        if types.is_boolean(found.dictionary.type):
            categories = pc.utf8_lower(categories)
        _check_could_be_categories(column, categories)
        return category_codes(found, categories)
    if types.is_dictionary(column.type):
        codes = pc.index_in(_as_text(column.dictionary), categories).take(column.indices)
    else:
        codes = pc.index_in(column, categories)
    return codes.cast(pa.float32()).to_numpy(zero_copy_only=False)


def _check_could_be_categories(column: Column, categories: pa.Array) -> None:
    """A CSV reader may see numbers in a text column, but codes made elsewhere are a mistake."""
    kind = kind_of(column)
    pattern = f"{_NUMERAL}|^(true|false)$" if kind == NUMBER else r"^\d+-\d+-\d+"
    if not pc.any(pc.match_substring_regex(categories, pattern)).as_py():
        raise ValueError(f"it now holds {kind}s")


def _as_text(values: pa.Array) -> pa.Array:
    if not types.is_floating(values.type):
        return values.cast(TEXT)
    # Gaps turn a column of integers into floats, and 7.0 must still be the category 7.
    numbers = values.to_numpy(zero_copy_only=False)
    whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2.0**63)
    integers = pa.array(np.where(whole, numbers, 0).astype(np.int64))
    return pc.if_else(whole, integers.cast(TEXT), pa.array(numbers, from_pandas=True).cast(TEXT))
