"""Scoring forests tree by tree on rows that they did not see."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np

from daskforest.core.forest import Forest
from daskforest.core.residuals import ErrorCurves, Truth, residual_sums
from daskforest.core.sampling import Sampler, Sampling
from daskforest.graph.dataset import Dataset
from daskforest.graph.rows import Rows


def out_of_bag_curves(
    data: Dataset, forest: Forest, sampling: Sampling, n_classes: tuple[int, ...]
) -> ErrorCurves:
    (sums,) = out_of_bag_sums(data, [forest], sampling, n_classes)
    return ErrorCurves.of(sums, len(n_classes) or forest.width)


def out_of_bag_sums(
    data: Dataset, forests: Sequence[Forest], sampling: Sampling, n_classes: tuple[int, ...]
) -> np.ndarray:
    """The `residual_sums` of forests whose trees have the same keys, and so the same bags."""
    return sum(data.map(_out_of_bag, sampling, forests, n_classes, label="Scoring out of bag"))


def held_out_sums(
    data: Dataset, forests: Sequence[Forest], held_out: np.ndarray, n_classes: tuple[int, ...]
) -> np.ndarray:
    """The `residual_sums` of each forest on the rows that a mask marks."""
    return sum(data.map(_held_out, None, forests, held_out, n_classes, label="Scoring a fold"))


def keep_rows(rows: Rows, kept: np.ndarray) -> tuple[np.ndarray, Any]:
    """For `Dataset.amend`: rows outside the mask lose their weight, so no tree draws them."""
    return _own_part(rows, kept) * (1.0 if rows.weights is None else rows.weights), rows.groups


def targets_and_groups(rows: Rows, _: None) -> tuple[np.ndarray, Any]:
    return rows.y, rows.groups


def _out_of_bag(
    rows: Rows, sampler: Sampler, forests: Sequence[Forest], n_classes: tuple[int, ...]
) -> np.ndarray:
    truth = Truth.of(rows.y, n_classes, rows.weights)
    packed = [np.packbits(sampler.counts(tree.key) == 0) for tree in forests[0].trees]

    def unpack(bits: np.ndarray) -> np.ndarray:
        return np.unpackbits(bits, count=len(rows)).view(bool)

    return np.array([residual_sums(one, rows.X, truth, map(unpack, packed)) for one in forests])


def _held_out(
    rows: Rows, _: None, forests: Sequence[Forest], held_out: np.ndarray, n_classes: tuple[int, ...]
) -> np.ndarray:
    truth, mask = Truth.of(rows.y, n_classes, rows.weights), _own_part(rows, held_out)
    return np.array([residual_sums(one, rows.X, truth, repeat(mask, len(one))) for one in forests])


def _own_part(rows: Rows, mask: np.ndarray) -> np.ndarray:
    return mask[rows.first_row : rows.first_row + len(rows)]
