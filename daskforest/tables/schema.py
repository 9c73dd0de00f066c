"""What a fit has learnt about the columns, and how any later table becomes the same numbers.

The encoded table has a feature for each of the user's columns, in their order, and after those a
feature for each calendar part of a time column.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property
from itertools import count, groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp

from daskforest.graph.workers import inside_worker
from daskforest.tables import containers
from daskforest.tables.categories import category_codes
from daskforest.tables.columns import (
    CATEGORY,
    NUMBER,
    TEXT,
    Column,
    count_present,
    fits_float32,
    is_empty,
    kind_of,
    typed_numbers,
)
from daskforest.tables.dates import calendar_parts
from daskforest.tables.rasters import Raster, band_labels, is_raster
from daskforest.tables.text import DEFAULT_FORMATS, read_text


@dataclass(frozen=True)
class Schema:
    n_features: int  # the user's columns, by whose positions the dictionaries are keyed
    names: tuple[str, ...] | None = None
    kinds: dict[int, str] = field(default_factory=dict)  # of the columns that are not numbers
    categories: dict[int, pa.Array] = field(default_factory=dict)  # text, in the order of the codes
    other_labels: tuple[str, ...] | None = None  # in place of names that were not text
    ordered: tuple[int, ...] = ()  # columns whose categories are in a declared order
    formats: dict[int, str] = field(default_factory=dict)  # of text, where not the kind's default
    date_parts: tuple[tuple[int, str], ...] = ()  # a column and a part, for each further feature
    zones: dict[int, str] = field(default_factory=dict)  # whose clocks give the parts, if not UTC
    missing: tuple[str, ...] = ()  # the command's --missing, which it applies to later files too

    @classmethod
    def of(cls, table: Any) -> Schema:
        """The table's columns, as if all were numbers."""
        n_columns, names = containers.count_columns(table), containers.feature_names(table)
        return cls(n_columns, names, other_labels=containers.other_labels(table))

    def __getstate__(self) -> dict[str, Any]:
        """Plain values only: serialisers such as skops cannot rebuild an Arrow array."""
        state = {each.name: getattr(self, each.name) for each in fields(self)}
        return state | {"categories": {at: c.to_pylist() for at, c in self.categories.items()}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        categories = {at: pa.array(values, TEXT) for at, values in state["categories"].items()}
        vars(self).update(state, categories=categories)

    def __sizeof__(self) -> int:
        return sum(categories.nbytes for categories in self.categories.values())

    @property
    def n_encoded(self) -> int:
        return self.n_features + len(self.date_parts)

    @cached_property
    def source_columns(self) -> np.ndarray:
        """The column that each encoded feature comes from."""
        of_parts = np.array([column for column, _ in self.date_parts], np.intp)
        return np.append(np.arange(self.n_features), of_parts)

    def by_column(self, values: np.ndarray, axis: int = -1) -> np.ndarray:
        """Values for each encoded feature along `axis`, summed for each column."""
        if not self.date_parts:
            return values
        by_feature = np.moveaxis(values, axis, 0)
        sums = by_feature[: self.n_features].copy()
        for feature, (column, _) in enumerate(self.date_parts, self.n_features):
            sums[column] += by_feature[feature]
        return np.moveaxis(sums, 0, axis)

    @property
    def column_names(self) -> list[str]:
        """What to call each column, whether or not it has a name."""
        labels = self.names or (None if self._is_numbered else self.other_labels)
        return list(labels or (f"x{at}" for at in range(self.n_features)))

    @property
    def encoded_names(self) -> list[str]:
        names = self.column_names
        return names + [f"{names[column]} ({part})" for column, part in self.date_parts]

    @property
    def n_categories(self) -> tuple[int, ...]:
        """For each encoded feature, how many categories a tree may put in its own order."""
        free = {at: len(each) for at, each in self.categories.items() if at not in self.ordered}
        return tuple(free.get(at, 0) for at in range(self.n_encoded)) if free else ()

    @cached_property
    def codes(self) -> dict[int, dict[str, int]]:
        """The code of each category, for looking up a few values."""
        return {at: dict(zip(each.to_pylist(), count())) for at, each in self.categories.items()}

    @property
    def _is_numbered(self) -> bool:
        return not self.names and _count_from_zero(self.other_labels or ())

    def label(self, feature: int) -> str:
        """An encoded feature's column, as a message names it."""
        at = feature if feature < self.n_features else self.date_parts[feature - self.n_features][0]
        if self.names:
            return repr(self.names[at])
        return self.other_labels[at] if self.other_labels else str(at)

    def position(self, column: Any, parameter: str) -> int:
        """Where a column is that `parameter` gives by its name, or else by its position."""
        labels = self.names or self.other_labels or ()
        is_integer = np.issubdtype(type(column), np.integer)
        if str(column) in labels and not (self.names and is_integer):
            return labels.index(str(column))
        if is_integer and 0 <= column < self.n_features:
            return int(column)
        raise ValueError(
            f"{parameter} holds {column!r}, which is neither the name of a column of X nor a "
            f"position from 0 to {self.n_features - 1}."
        )

    def match(self, X: Any, owner: str = "the model") -> Any:
        """The training columns of X, in their order. Reads no rows, so X may be lazy."""
        if is_raster(X):
            return self.match_raster(X).table()
        if isinstance(X, pd.Series):
            X = pd.DataFrame([X.tolist()], columns=X.index)
        table = containers.as_table(X)
        if containers.is_frame(table):
            places = self.find_columns(containers.column_labels(table))
            if places is not None:
                return containers.select(table, places)
        self._check_count(containers.count_columns(table), owner)
        return table

    def match_raster(self, X: Any) -> Raster:
        """The training bands of X, in their order."""
        labels = band_labels(X)
        places = self.find_columns(labels, strict=True)
        self._check_count(len(places or labels), "the model")
        return Raster.of(X, places)

    def _check_count(self, found: int, owner: str) -> None:
        if found != self.n_features:
            raise ValueError(
                f"X has {found} features, but {owner} is expecting {self.n_features} features "
                "as input."
            )

    def find_columns(self, labels: list, strict: bool = False) -> list[int] | None:
        """Where the training columns are among these; None if they go by position.

        Unless `strict`, they do so also where only one side's labels are text.
        """
        wanted, spelled = self.names or self.other_labels, tuple(map(str, labels))
        if not wanted or spelled == wanted:
            return None
        places = {label: place for place, label in enumerate(spelled)}
        if absent := [name for name in wanted if name not in places]:
            has_text = any(isinstance(label, str) for label in labels)
            unrelated = len(absent) == len(wanted) and has_text != bool(self.names)
            if strict:
                unrelated = self._is_numbered
            if unrelated or (not has_text and _count_from_zero(spelled)):
                return None
            more = f" and {len(absent) - 10} more" if len(absent) > 10 else ""
            raise ValueError(
                f"X lacks columns that the model was fitted on: {str(absent[:10])[1:-1]}{more}."
            )
        if len(places) < len(spelled):
            needed = set(wanted)
            containers.refuse_repeats([label for label in spelled if label in needed])
        return [places[name] for name in wanted]

    def encode(self, table: Any, warn_of_unseen: bool = False, n_jobs: int | None = 1) -> Any:
        """A local table that `match` returned, or a block of one, as a matrix of floats."""
        table = containers.unmasked(table)
        if not self.kinds and containers.is_numeric(table):
            return _float_matrix(containers.as_matrix(table))
        if sp.issparse(table):
            raise ValueError("X is sparse, but the model was fitted on categories or times.")
        columns = containers.split_columns(table)
        features = containers.map_columns(self.encode_column, columns, n_jobs)
        for at, known in self.categories.items() if warn_of_unseen else ():
            n_unseen = count_present(columns[at]) - count_present(features[at])
            if len(known) and 2 * n_unseen > len(features[at]):
                _warn(
                    f"In column {self.label(at)}, most rows hold categories that the model did not "
                    "learn, which count as missing. Check that they are spelled as in training."
                )
        features += self.encode_date_parts(features)
        dtype = np.float32 if all(map(fits_float32, features)) else np.float64
        return np.array(features, dtype).T

    def encode_date_parts(self, features: Any, parts_of: Callable = calendar_parts) -> list:
        """The features that follow from those of the columns."""
        encoded: list = []
        for at, parts in self._parts_by_column:
            encoded.extend(parts_of(features[at], self.zones.get(at), parts))
        return encoded

    @cached_property
    def _parts_by_column(self) -> list[tuple[int, list[str]]]:
        runs = groupby(self.date_parts, itemgetter(0))
        return [(at, [part for _, part in pairs]) for at, pairs in runs]

    def encode_column(self, at: int, column: Column) -> np.ndarray:
        kind = self.kinds.get(at, NUMBER)
        try:
            if kind == CATEGORY:
                return category_codes(column, self.categories[at])
            return _as_numbers(column, kind, self.formats.get(at, DEFAULT_FORMATS[kind]))
        except ValueError as error:
            raise ValueError(
                f"Column {self.label(at)} is a {kind} to this model, but cannot be read as "
                f"one: {error}. Give it the type that it has in the training rows."
            ) from None


def _warn(message: str) -> None:
    if inside_worker():
        from distributed import warn

        warn(message)  # on the client
    else:
        warnings.warn(message, stacklevel=3)


def _count_from_zero(labels: tuple[str, ...]) -> bool:
    """Such labels are what pandas gives to columns that have no names."""
    return all(label == str(at) for at, label in enumerate(labels))


def _as_numbers(column: Column, kind: str, format: str) -> np.ndarray:
    found = kind_of(column)
    if found == kind:
        return typed_numbers(column)
    if is_empty(column):
        return np.full(len(column), np.nan, np.float32)
    if isinstance(column, np.ndarray) or found != CATEGORY:
        raise ValueError(f"it now holds {found}s")
    if column.type != TEXT:
        return _as_numbers(column.dictionary_decode(), kind, format)
    return read_text(column, format)


def _float_matrix(matrix: Any) -> Any:
    is_sparse = not isinstance(matrix, np.ndarray)
    if is_sparse and not (matrix.format in ("csr", "csc") and matrix.has_canonical_format):
        matrix = matrix.tocsr(copy=True)
        matrix.sum_duplicates()
    if matrix.dtype != np.float64 and matrix.dtype != np.float32:
        narrow = fits_float32(matrix.data if is_sparse else matrix)
        matrix = matrix.astype(np.float32 if narrow else np.float64)
    return matrix
