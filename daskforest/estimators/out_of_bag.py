"""The out-of-bag score and predictions of a fit."""

import warnings
from typing import Any

import numpy as np

from daskforest.core.tree.forest import Forest
from daskforest.core.tree.sampling import Sampling
from daskforest.estimators.rows import inspect_rows
from daskforest.estimators.scoring import Scoring, apply_scoring
from daskforest.graph.dataset import Dataset
from daskforest.graph.out_of_bag import map_out_of_bag, out_of_bag_values
from daskforest.tables import scores
from daskforest.tables.targets import Target

# Out-of-bag results describe the table unless heavy rows take more than this out of them.
MOST_WEIGHT_MISSED = 0.1
MOST_OF_A_CLASS_MISSED = 0.25


def score_out_of_bag(
    data: Dataset,
    forest: Forest,
    sampling: Sampling,
    target: Target,
    class_weights: list[np.ndarray] | None,
    *,
    scoring: Scoring | None,
    gather: bool,
) -> tuple[float, Any]:
    """The score, and each row's mean value: in memory if `gather`, and otherwise lazy."""
    arguments = target, data.survey.target_units, class_weights, gather, scoring is not None
    tallies = map_out_of_bag(data, scores.tally_block, forest, sampling, *arguments)
    n_unscored = sum(tally.n_unscored for tally in tallies)
    bias = n_unscored and out_of_bag_bias(data, sampling, target, len(forest))
    if bias:
        warnings.warn(f"oob_score_ is NaN. {bias}", stacklevel=2)
    elif n_unscored:
        warn_of_unscored(n_unscored, data.n_rows)
    if bias or not any(tally.weight for tally in tallies):
        score = np.nan
    elif scoring is not None:
        scored = scores.Scored.join([tally.scored for tally in tallies])
        score = apply_scoring(scoring, scored, target, weighted=data.survey.weighted)
    else:
        score = scores.accuracy(tallies) if target.classes else scores.r_squared(tallies)
    if gather:
        return score, np.concatenate([tally.values for tally in tallies])
    return score, out_of_bag_values(data, forest, sampling)


def warn_of_unscored(n_unscored: int, n_rows: int) -> None:
    warnings.warn(
        f"{n_unscored} of {n_rows} rows were never out of bag. Some inputs do not have "
        "OOB scores: they are NaN and left out of oob_score_. More trees would cover them.",
        stacklevel=3,
    )


def out_of_bag_bias(
    data: Dataset, sampling: Sampling, target: Target, n_trees: int = 0
) -> str | None:
    """Why the out-of-bag rows of so many trees cannot stand for the table, and the cure.

    With no `n_trees`, a row that is rarely out of bag counts as never so.
    """
    by_weight = data.survey.weighted and sampling.replace and not data.survey.n_groups
    if not (by_weight or sampling.class_draws):
        return None  # every row has the same chance
    blocks = inspect_rows(data, scores.weigh_heavy_rows, sampling, target.n_classes, n_trees)
    missed, weights = np.sum(blocks, axis=0)
    overall, *by_class = missed / np.where(weights > 0, weights, np.inf)
    labels = [label for classes in target.classes for label in classes.tolist()]
    shares = zip(labels, by_class, strict=True)
    lost = [repr(label) for label, share in shares if share > MOST_OF_A_CLASS_MISSED]
    if not lost and overall <= MOST_WEIGHT_MISSED:
        return None
    cures = "a smaller max_samples, or replace=False"
    if sampling.class_draws:
        cures = "fewer of them in max_samples"
    elif len(target.classes) == 1:
        cures = f'max_samples="balanced", class_weight="balanced_subsample", {cures}'
    elif target.classes:
        cures = f'class_weight="balanced_subsample", {cures}'
    which = f"with {overall:.0%} of the weight"
    if lost:
        which = f"of class {', '.join(lost[:5])}" + " and others" * (len(lost) > 5)
    return (
        f"Rows {which} are drawn so often that they are almost never out of bag, and a result "
        f"without them would mislead. Use {cures}."
    )
