"""Labels and regression targets: checked, then turned into codes or floats, and back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from daskforest.core.tree.voting import winners
from daskforest.graph.blocks import count_rows, is_lazy
from daskforest.tables.containers import column_labels, count_columns, is_frame

LARGEST_TARGET = 1e150  # its square is still finite
_CODED = pd.StringDtype | pd.CategoricalDtype
_QUICKER_IN_PANDAS = object, np.int32, np.int64  # whose distinct values NumPy finds slowly
_NUMBERS = "integer", "floating", "mixed-integer-float", "boolean"


@dataclass(frozen=True, eq=False)
class Target:
    n_outputs: int
    classes: tuple[np.ndarray, ...] = ()  # sorted, one array an output; empty for regression
    names: tuple[str, ...] | None = None

    @staticmethod
    def survey(block: np.ndarray) -> Any:
        """Check a block of y. Classifiers use `survey_labels` instead."""
        return survey_numbers(block)

    @classmethod
    def learn(cls, n_outputs: int, surveys: list) -> Self:
        return cls(n_outputs)

    def arrays(self) -> dict[str, np.ndarray]:
        """The fields that a subclass adds, which a model file keeps."""
        return {}

    @property
    def width(self) -> int:
        """The columns of a tree's values."""
        return sum(self.n_classes) or self.n_outputs

    @property
    def is_dense(self) -> bool:
        """Whether each leaf has a value in every column."""
        return not self.classes

    @property
    def n_classes(self) -> tuple[int, ...]:
        return tuple(map(len, self.classes))

    @property
    def class_columns(self) -> list[slice]:
        """Where each output's classes lie among a forest's value columns."""
        return [slice(*ends) for ends in pairwise(accumulate(self.n_classes, initial=0))]

    def encode(self, block: Any) -> np.ndarray:
        """Rows by outputs: class codes, or floats."""
        if not self.classes:
            return np.ascontiguousarray(_as_columns(block), np.float64)
        columns = [block] if _is_coded(block) else _as_columns(block).T
        return np.column_stack(list(map(find_known, columns, self.classes, strict=True)))

    def likeliest(self, values: np.ndarray) -> np.ndarray:
        """The code of each output's likeliest class, rows by outputs."""
        return np.column_stack([winners(values[:, at]) for at in self.class_columns])

    def decode(self, values: np.ndarray) -> np.ndarray:
        """A forest's mean values as predictions."""
        if not self.classes:
            return values[:, 0] if self.n_outputs == 1 else values
        if self.n_outputs == 1:
            return self.classes[0].take(winners(values))
        return np.column_stack(
            list(map(np.take, self.classes, self.likeliest(values).T, strict=True))
        )


class NoTarget(Target):
    """For a forest that learns from X alone. It encodes any block of rows as zeros."""

    def encode(self, block: Any) -> np.ndarray:
        return np.zeros((count_rows(block), 1))


def as_vector(data: Any, name: str) -> Any:
    """Targets, weights or groups as a NumPy array, unless they are lazy or have an index."""
    if sp.issparse(data):
        raise ValueError(f"Sparse {name} is not supported: pass {name}.toarray().")
    if is_lazy(data) or isinstance(data, pd.Series | pd.DataFrame):
        return data
    return as_values(name, data)


def as_values(name: str, block: Any) -> np.ndarray:
    if isinstance(block, np.ndarray) and np.ma.is_masked(block):
        raise ValueError(
            f"Input {name} contains masked values, which are missing. Drop those rows."
        )
    return np.asarray(block)


def join_values(name: str, blocks: Sequence[Any]) -> np.ndarray:
    arrays = [as_values(name, block) for block in blocks]
    arrays = [array for array in arrays if len(array)] or arrays[:1]  # an empty one has any dtype
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def survey_values(name: str, survey: Callable[[np.ndarray], Any], block: Any) -> Any:
    return survey(as_values(name, block.unique() if _is_coded(block) else block))


def _is_coded(block: Any) -> bool:
    """If so, pandas finds its distinct values without a Python object for each row."""
    return isinstance(block, pd.Series) and isinstance(block.dtype, _CODED)


def count_outputs(y: Any) -> int:
    n_outputs = 1 if y.ndim == 1 else count_columns(y) if y.ndim == 2 else 0
    if not n_outputs:
        raise ValueError(f"y must have a value for each row and output, but has shape {y.shape}.")
    return n_outputs


def output_names(y: Any) -> tuple[str, ...] | None:
    """The name of a series, or of a frame's columns, if they are text."""
    is_table = is_frame(y) and len(y.shape) == 2
    names = column_labels(y) if is_table else [getattr(y, "name", None)]
    # A Dask array's name is its key.
    named = not hasattr(y, "chunks") and all(isinstance(name, str) for name in names)
    return tuple(map(str, names)) if named else None


def _as_columns(block: Any) -> np.ndarray:
    values = np.asarray(block)
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported in y.")
    return values[:, None] if values.ndim == 1 else values


def survey_numbers(block: Any) -> tuple[float, float]:
    """The least and the greatest regression target."""
    values = _as_columns(block)
    if values.dtype.kind in "mM":
        raise ValueError("y holds times. Convert them to numbers in the unit that you want back.")
    _refuse_missing(values, "y")
    try:
        values = values.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"y must be numeric ({error}). For labels, use a classifier.") from None
    least, greatest = values.min(initial=np.inf), values.max(initial=-np.inf)
    if not (least >= -LARGEST_TARGET and greatest <= LARGEST_TARGET):
        raise ValueError(
            f"Input y contains infinity, NaN or a value beyond ±{LARGEST_TARGET}. "
            "Drop those rows, or rescale y."
        )
    return least, greatest


def survey_labels(block: Any) -> list[np.ndarray]:
    """The labels present in each output."""
    found = [distinct(column, "y") for column in _as_columns(block).T]
    for labels in found:
        if labels.dtype.kind != "f":
            continue
        if np.isinf(labels).any():
            raise ValueError("Input y contains infinity. Drop those rows.")
        if len(fractions := labels[labels != np.floor(labels)]):
            raise ValueError(
                f"Unknown label type: continuous. y holds {fractions[0]}, but a classifier needs "
                "whole numbers or text. To predict a quantity, use a regressor."
            )
    return found


def distinct(values: np.ndarray, name: str) -> np.ndarray:
    """The sorted distinct values, none of which may be missing."""
    found = pd.unique(values) if values.dtype in _QUICKER_IN_PANDAS else np.unique(values)
    _refuse_missing(found, name)
    if found.dtype == object and pd.api.types.infer_dtype(found) in _NUMBERS:
        found = np.array(found.tolist())
    try:
        return np.sort(found)
    except TypeError as error:
        raise ValueError(f"Unknown label type: {name} mixes types ({error}).") from None


def join_distinct(blocks: Sequence[np.ndarray], name: str) -> np.ndarray:
    # An empty block's dtype means nothing.
    blocks = [block for block in blocks if len(block)] or blocks[:1]
    return blocks[0] if len(blocks) == 1 else distinct(np.concatenate(blocks), name)


def find_known(values: Any, known: np.ndarray) -> np.ndarray:
    """The place of each value in `known`, the sorted values that an earlier read found."""
    places: Any = slice(None)
    if not _is_coded(values):
        values = np.asarray(values)
    if _is_coded(values) or values.dtype == object:  # hashing is far quicker than comparing
        places, found = pd.factorize(values, use_na_sentinel=False)
        values = np.asarray(found)
    codes = np.searchsorted(known, values).astype(np.int32)
    if len(codes) and (known.take(codes, mode="clip") != values).any():
        raise ValueError("The input changed between two reads. Persist it, or fix its seed.")
    return codes[places]


def _refuse_missing(values: np.ndarray, name: str) -> None:
    if pd.isna(values).any():
        raise ValueError(f"Input {name} contains NaN or missing values. Drop those rows.")
