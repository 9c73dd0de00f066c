"""The out-of-bag score and predictions of a fit."""

import warnings
from collections.abc import Callable
from inspect import signature
from typing import Any

import numpy as np

from daskforest.core.tree.forest import Forest
from daskforest.core.tree.sampling import Sampling
from daskforest.graph.dataset import Dataset
from daskforest.tables import scores
from daskforest.tables.targets import Target


def score_out_of_bag(
    data: Dataset,
    forest: Forest,
    sampling: Sampling,
    target: Target,
    class_weights: list[np.ndarray] | None,
    *,
    metric: Callable | None,
    gather: bool,
) -> tuple[float, Any]:
    """The score, and each row's mean value: in memory if `gather`, and otherwise lazy."""
    tallies = data.map_out_of_bag(
        scores.tally_block, forest, sampling, target, class_weights, gather, metric is not None
    )
    if n_unscored := sum(tally.n_unscored for tally in tallies):
        warnings.warn(
            f"{n_unscored} of {data.n_rows} rows were never out of bag. Some inputs do not have "
            "OOB scores: they are NaN and left out of oob_score_. More trees would cover them.",
            stacklevel=2,
        )
    if not any(tally.weight for tally in tallies):
        score = np.nan
    elif metric is not None:
        score = _call_metric(
            metric, tallies, weighted=data.fingerprint["sample_weight"] is not None
        )
    else:
        score = scores.accuracy(tallies) if target.classes else scores.r_squared(tallies)
    if gather:
        return score, np.concatenate([tally.values for tally in tallies])
    return score, data.out_of_bag(forest, sampling)


def _call_metric(metric: Callable, tallies: list, weighted: bool) -> float:
    truth, predicted, weights = map(np.concatenate, zip(*(t.scored for t in tallies), strict=True))
    if truth.shape[1] == 1:
        truth, predicted = truth[:, 0], predicted[:, 0]
    if weighted and "sample_weight" in signature(metric).parameters:
        return metric(truth, predicted, sample_weight=weights)
    return metric(truth, predicted)
