"""The last steps of a prediction, which run beside the rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from daskforest.tables.targets import Target


def predictions(target: Target, n_trees: int, sums: np.ndarray) -> np.ndarray:
    sums /= n_trees
    return target.decode(sums)


def probabilities(columns: slice, n_trees: int, sums: np.ndarray) -> np.ndarray:
    shares = sums[:, columns]
    return np.divide(shares, n_trees, out=shares)


def as_array(finish: Callable | None, result: np.ndarray, _block: Any) -> np.ndarray:
    return result if finish is None else finish(result)


def as_frame(finish: Callable | None, columns: Any, result: np.ndarray, block: Any) -> Any:
    return on_index(as_array(finish, result, block), block.index, columns)


def on_index(values: np.ndarray, index: pd.Index | None, columns: Any) -> Any:
    # Named outright, since pandas infers one type for text labels and another for no labels.
    dtype = "str" if values.dtype.kind in "OUT" else None
    if values.ndim == 1:
        return pd.Series(values, index, dtype, name="prediction")
    return pd.DataFrame(values, index, columns, dtype)
