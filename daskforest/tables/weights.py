"""Sample weights, class weights and groups, block by block."""

from typing import Any

import numpy as np

from daskforest.core.tree.sampling import in_units
from daskforest.graph.rows import Rows
from daskforest.tables.targets import distinct, find_known


def encode_weights(block: Any) -> np.ndarray:
    try:
        return np.ascontiguousarray(block, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must be numeric, with none missing ({error}).") from None


def survey_weights(block: Any) -> tuple[float, float]:
    """The least and the greatest weight."""
    weights = encode_weights(block)
    least, greatest = weights.min(initial=np.inf), weights.max(initial=0.0)
    if not np.isfinite(greatest):
        raise ValueError("sample_weight contains NaN or infinity. Give every row a finite weight.")
    if least < 0:
        raise ValueError(f"sample_weight contains a negative value, {least}. Use 0 to drop a row.")
    return least, greatest


def survey_groups(block: Any) -> np.ndarray:
    return distinct(np.asarray(block), "groups")


def encode_groups(block: Any, known: np.ndarray) -> np.ndarray:
    return find_known(np.asarray(block), known)


def total_weight(rows: Rows, _sampler: None, unit: float) -> float:
    """Totals are made in fixed point, so that they do not depend on where the blocks end."""
    assert rows.weights is not None
    return float(in_units(rows.weights, unit).sum()) * unit


def class_totals(
    rows: Rows, _sampler: None, n_classes: tuple[int, ...], unit: float
) -> list[np.ndarray]:
    units = None if rows.weights is None else in_units(rows.weights, unit)
    return [np.bincount(y, units, n) for y, n in zip(rows.y.T, n_classes, strict=True)]


def class_factors(y: np.ndarray, class_weights: list[np.ndarray]) -> np.ndarray:
    """For each row, the product over the outputs of its class's weight."""
    return np.prod(list(map(np.take, class_weights, y.T)), axis=0)


def weigh_classes(rows: Rows, class_weights: list[np.ndarray]) -> tuple[np.ndarray, Any]:
    factors = class_factors(rows.y, class_weights)
    return factors if rows.weights is None else factors * rows.weights, rows.groups


def weighted_groups(rows: Rows, _sampler: None) -> np.ndarray:
    assert rows.groups is not None and rows.weights is not None
    return np.unique(rows.groups[rows.weights > 0])


def keep_groups(rows: Rows, kept: np.ndarray) -> tuple[Any, np.ndarray]:
    """Number the groups in `kept` from 0, and the others -1."""
    assert rows.groups is not None
    codes = np.where(np.isin(rows.groups, kept), kept.searchsorted(rows.groups), -1)
    return rows.weights, codes.astype(np.int32)


def weights_and_groups(rows: Rows, _sampler: None) -> tuple[Any, Any]:
    return rows.weights, rows.groups
