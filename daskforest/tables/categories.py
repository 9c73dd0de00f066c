"""Vocabularies of categorical columns. Categories are held as text, whatever type they came in."""

import warnings
from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from daskforest.tables.columns import CATEGORY, NUMBER, TEXT, Column, is_empty, kind_of
from daskforest.tables.text import is_marker

MAX_CATEGORIES = 1_000_000
SAMPLED_VALUES = 10_000  # of a column with more: enough to tell whether it spells numbers
# Past this many, values seen only once are identifiers. No later row shares them, and their
# alphabetical order could tell an out-of-bag row its label, so they count as missing.
MAX_SINGLETONS = 32

NO_CATEGORIES = pa.array([], TEXT)
_NUMERAL = r"^-?\d+(\.\d+)?(e[-+]?\d+)?$"


class Counts(NamedTuple):
    """The distinct values of a column, as text, and how many rows hold each."""

    values: pa.Array
    rows: np.ndarray
    complete: bool = True  # or else there are too many, and these are a sample


def count_categories(column: Column) -> Counts:
    counts = pc.value_counts(column)
    values = counts.field("values")
    if types.is_dictionary(values.type):
        values = values.dictionary_decode()
    text, rows = _as_text(values), counts.field("counts")
    if text.null_count:
        text, rows = text.drop_null(), rows.filter(text.is_valid())
    return _limited(Counts(text, rows.to_numpy()))


def add_counts(blocks: Sequence[Counts]) -> Counts:
    if len(blocks) == 1:
        return blocks[0]
    found = pc.dictionary_encode(pa.concat_arrays([counts.values for counts in blocks]))
    rows = np.bincount(found.indices.to_numpy(), np.concatenate([each.rows for each in blocks]))
    return _limited(Counts(found.dictionary, rows, all(counts.complete for counts in blocks)))


def _limited(counts: Counts) -> Counts:
    """The sample is of the least hashes, so it does not depend on where the blocks end."""
    if counts.complete and len(counts.values) <= MAX_CATEGORIES:
        return counts
    hashes = pd.util.hash_array(counts.values.to_numpy(zero_copy_only=False), categorize=False)
    hashes[is_marker(counts.values).to_numpy(zero_copy_only=False)] = 0
    sample = np.argsort(hashes)[:SAMPLED_VALUES]
    return Counts(counts.values.take(sample), counts.rows[sample], complete=False)


def declared_order(column: Column) -> tuple[str, ...]:
    """The categories of an ordered categorical, and nothing for any other column."""
    if isinstance(column, np.ndarray) or not getattr(column.type, "ordered", False):
        return ()
    return tuple(_as_text(column.dictionary).drop_null().to_pylist())


def join_orders(orders: Iterable[tuple[str, ...]], label: str) -> pa.Array:
    """One order that keeps each of these. Partitions may declare only what they hold."""
    sorter: TopologicalSorter[str] = TopologicalSorter()
    for order in sorted(orders):
        sorter.add(order[0])
        for lower, higher in pairwise(order):
            sorter.add(higher, lower)
    try:
        return pa.array(sorter.static_order(), TEXT)
    except CycleError as error:
        raise ValueError(
            f"Column {label} is an ordered categorical, but its partitions disagree on the order "
            f"of {sorted(set(error.args[1]))}. Give them all one CategoricalDtype."
        ) from None


def choose_categories(counts: Counts, label: str) -> pa.Array:
    """The vocabulary, in numerical order if it has one and otherwise alphabetical."""
    if not counts.complete:
        _warn_unused(label, f"more than {MAX_CATEGORIES:,} distinct values, and is left unused")
        return NO_CATEGORIES
    categories, rows = counts.values, counts.rows
    if (n_singletons := np.count_nonzero(rows == 1)) > MAX_SINGLETONS:
        categories = categories.filter(rows > 1)
        if n_singletons > rows.sum() / 2:
            _warn_unused(label, "mostly values that occur once, which count as missing")
    categories = categories.sort()
    warn_of_lookalikes(categories, f"Column {label}")
    if not pc.match_substring_regex(categories, _NUMERAL).false_count:
        return categories.take(pc.sort_indices(categories.cast(pa.float64())))
    return categories


def _warn_unused(label: str, reason: str) -> None:
    warnings.warn(
        f"Column {label} has {reason}. Drop it if it is an identifier or free text, and convert "
        "it to numbers if it is a quantity.",
        stacklevel=2,
    )


def warn_of_lookalikes(distinct: pa.Array, owner: str) -> None:
    """Values that differ only in case, outer spaces, or the form of an accent or apostrophe."""
    plain = pc.utf8_lower(pc.utf8_trim_whitespace(distinct))
    if pc.string_is_ascii(plain).false_count:
        plain = pc.replace_substring(pc.utf8_normalize(plain, "NFKD"), "’", "'")
    counts = pc.value_counts(plain)
    if len(counts) < len(distinct):
        repeated = counts.field("values")[int(np.argmax(counts.field("counts")))]
        first, second, *_ = distinct.filter(pc.equal(plain, repeated)).to_pylist()
        warnings.warn(
            f"{owner} has both {first!r} and {second!r}, which count as different. "
            "If they mean the same, spell them alike.",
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
    return codes.to_numpy(zero_copy_only=False).astype(np.float32)


def _check_could_be_categories(column: Column, categories: pa.Array) -> None:
    """A CSV reader may see numbers in a text column, but codes made elsewhere are a mistake."""
    kind = kind_of(column)
    pattern = f"{_NUMERAL}|^(true|false)$" if kind == NUMBER else r"^\d+-\d+-\d+"
    if not pc.any(pc.match_substring_regex(categories, pattern)).as_py():
        raise ValueError(f"it now holds {kind}s")


def _as_text(values: pa.Array) -> pa.Array:
    if not types.is_floating(values.type):
        return values.cast(TEXT)
    # Missing values turn a column of integers into floats, and 7.0 must still be the category 7.
    numbers = values.to_numpy(zero_copy_only=False)
    whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2.0**63)
    integers = pa.array(np.where(whole, numbers, 0).astype(np.int64))
    return pc.if_else(whole, integers.cast(TEXT), pa.array(numbers, from_pandas=True).cast(TEXT))
