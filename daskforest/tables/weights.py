"""Sample weights, class weights and groups, block by block."""

from dataclasses import replace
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
    return find_known(block, known)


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
    return np.prod(list(map(np.take, class_weights, y.T, strict=True)), axis=0)


def weigh_classes(rows: Rows, class_weights: list[np.ndarray]) -> Rows:
    return replace(rows, weights=class_factors(rows.y, class_weights) * own_weights(rows, None))


def own_weights(rows: Rows, class_weights: list[np.ndarray] | None) -> np.ndarray:
    """The rows' weights, without any `class_weights` that were folded into them."""
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    if not class_weights:
        return weights
    factors = class_factors(rows.y, class_weights)
    return weights / np.where(factors > 0, factors, 1.0)


def keep_rows(rows: Rows, kept: np.ndarray) -> Rows:
    """Rows outside the mask lose their weight, so that no tree draws them."""
    return replace(rows, weights=rows.part_of(kept) * own_weights(rows, None))


def rescale_targets(rows: Rows, unit: float) -> Rows:
    return replace(rows, y=rows.y / unit)


def weighted_groups(rows: Rows, _sampler: None) -> np.ndarray:
    assert rows.groups is not None and rows.weights is not None
    return np.unique(rows.groups[rows.weights > 0])


def count_weighted(rows: Rows, _sampler: None) -> int:
    return int(np.count_nonzero(own_weights(rows, None)))


def weighted_units(rows: Rows, _sampler: None) -> np.ndarray:
    return rows.units()[own_weights(rows, None) > 0]


def keep_groups(rows: Rows, kept: np.ndarray) -> Rows:
    """Number the groups in `kept` from 0, and the others -1."""
    assert rows.groups is not None
    codes = np.where(np.isin(rows.groups, kept), kept.searchsorted(rows.groups), -1)
    return replace(rows, groups=codes.astype(np.int32))


def labels_of(rows: Rows, _sampler: None) -> tuple:
    return rows.labels()
