"""A causal forest's fit: centre y and the treatment out of bag, grow, and average the effects.

Besides the trees, the client holds a few numbers for each row while it runs.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskforest.core.analysis.effects import solve
from daskforest.core.tree.criteria.causal import moments_of
from daskforest.core.tree.forest import Forest
from daskforest.core.tree.seeds import derive_seed
from daskforest.estimators.fitted import Fitted
from daskforest.estimators.rows import inspect_rows
from daskforest.estimators.training import Training
from daskforest.graph.honesty import fill_forest
from daskforest.graph.out_of_bag import mean_out_of_bag
from daskforest.graph.rows import join_labels
from daskforest.tables.treatment import set_targets
from daskforest.tables.weights import labels_of

# The forests that centre y and w: a share of the causal trees, and their leaves' rows.
CENTRING_SHARE, FEWEST_CENTRING_TREES, CENTRING_LEAF = 0.25, 50, 5
# A row overlaps poorly if its treatment varies this much less than the whole table's does. With
# equal arms, that is a propensity below 0.05 or above 0.95.
POOR_VARIANCE = 0.19
LEAST_VARIANCE = 0.02  # likewise; it bounds a row's weight in the average
NO_OVERLAP = 0.9  # the share of such rows beyond which a fit is refused
FEWEST_IN_ARM = 5


@dataclass(frozen=True)
class _Table:
    training: Training
    weights: np.ndarray
    groups: np.ndarray | None

    def mean(self, values: np.ndarray) -> float:
        return float((values * self.weights).sum() / self.weights.sum())

    def standard_error(self, influence: np.ndarray) -> float:
        """Of the mean of values whose mean is zero. Groups are independent, but not their rows."""
        terms, units = influence * self.weights, self.training.sampling.population_size
        if self.groups is not None:
            terms = np.bincount(self.groups + 1, terms)
        return math.sqrt((terms**2).sum() * units / (units - 1)) / self.weights.sum()


def fit_causal(model: Any, training: Training) -> Fitted:
    data = training.data
    targets, weights, groups = join_labels(*inspect_rows(data, labels_of))
    weights = np.ones(data.n_rows) if weights is None else weights / weights.max()
    table, targets = _Table(training, weights, groups), np.where(weights[:, None] > 0, targets, 0)
    arms = _checked_arms(targets[weights > 0, 1])
    y, y_unit = _rescaled(table, targets[:, 0] - table.mean(targets[:, 0]))
    w_mean = table.mean(targets[:, 1])
    w, w_unit = _rescaled(table, targets[:, 1] - w_mean)

    overall, w_leaf = table.mean(w * w), CENTRING_LEAF
    if len(arms) == 2:  # a rare arm needs larger leaves to show in them
        rarer = min(table.mean(w > 0), table.mean(w <= 0))
        w_leaf = round(min(CENTRING_LEAF / 2 / max(rarer, 1e-9), data.n_rows))
    expected_w, cause = _predict_out_of_bag(model, table, w, w_leaf, 1)
    residual_w = w - expected_w
    residual_y = y - _predict_out_of_bag(model, table, y, CENTRING_LEAF, 2)[0]
    if len(arms) == 2:
        low, high = (arms - w_mean) / w_unit
        w_variance = (expected_w - low) * (high - expected_w)
    else:
        w_variance, uneven_by = _predict_out_of_bag(model, table, residual_w**2, CENTRING_LEAF, 3)
        if table.mean(residual_w**2) > POOR_VARIANCE * overall:
            cause = uneven_by  # X tells the dose only in places
    poor_share = table.mean(w_variance < POOR_VARIANCE * overall)
    if poor_share > NO_OVERLAP:
        raise ValueError(
            f"There is almost no overlap: X tells the treatment of {poor_share:.0%} of the rows, "
            f"chiefly by column {training.schema.label(cause)}. If that is a copy or a result of "
            "the treatment, drop it. Otherwise keep only rows that could have gone either way."
        )

    slope = table.mean(residual_w * residual_y) / table.mean(residual_w**2)
    residual_y = residual_y - slope * residual_w
    (y, leaf_y_unit), (w, leaf_w_unit) = _rescaled(table, residual_y), _rescaled(table, residual_w)
    fitted, slopes = _grow_causal(model, table, y, w)
    deviations = slopes * (leaf_y_unit / leaf_w_unit)
    inverse_weights = residual_w / np.maximum(w_variance, LEAST_VARIANCE * overall)
    averages = _averages(table, residual_y, residual_w, deviations, inverse_weights)
    averages[:, 0] += slope
    unit = y_unit / w_unit
    extras = {
        "scale": np.array([slope, leaf_y_unit / leaf_w_unit]) * unit,
        "averages": averages * unit,
        "poor_overlap": np.array([poor_share, cause]),
        "effects": (slope + deviations) * unit,
        "propensities": (w_mean + expected_w * w_unit).clip(arms[0], arms[-1]),
    }
    return replace(fitted, extras=extras)


def _averages(
    table: _Table, y: np.ndarray, w: np.ndarray, effects: np.ndarray, inverse_weights: np.ndarray
) -> np.ndarray:
    """The mean effect and its standard error, over all rows and by overlap. The residuals y and w
    have an overall slope of zero, which is the latter mean, and stands in for a missing effect."""
    slope_error = table.standard_error(w * y) / table.mean(w * w)
    effects = np.nan_to_num(effects)
    scores = effects + inverse_weights * (y - effects * w)
    mean = table.mean(scores)
    # Without overlap a row cannot correct its effect, whose error is at least the overall slope's.
    uncorrected = max(1 - table.mean(inverse_weights * w), 0.0)
    error = math.hypot(table.standard_error(scores - mean), uncorrected * slope_error)
    return np.array([[mean, error], [0.0, slope_error]])


def _checked_arms(treatment: np.ndarray) -> np.ndarray:
    arms, counts = np.unique(treatment, return_counts=True)
    if len(arms) == 1:
        raise ValueError(
            f"treatment never varies: it is {arms[0]:g} in every row that counts, so there is "
            "nothing to compare. An effect needs treated and untreated rows, or several doses."
        )
    if (n_others := len(treatment) - counts.max()) < FEWEST_IN_ARM:
        raise ValueError(
            f"treatment hardly varies: it is {arms[counts.argmax()]:g} in all rows but {n_others}, "
            f"and an effect needs at least {FEWEST_IN_ARM} others."
        )
    return arms


def _rescaled(table: _Table, values: np.ndarray) -> tuple[np.ndarray, float]:
    """The values within ±1, and their unit: a power of two."""
    values = np.where(table.weights > 0, values, 0.0)
    unit = math.ldexp(1.0, math.frexp(np.abs(values).max())[1])
    return values / unit, unit


def _predict_out_of_bag(
    model: Any, table: _Table, values: np.ndarray, leaf_rows: int, number: int
) -> tuple[np.ndarray, int]:
    """By an honest regression forest. Also the column that tells the most."""
    training, data, schema = table.training, table.training.data, table.training.schema
    settings = replace(
        training.settings(model),
        criterion="squared_error",
        max_depth=None,
        min_samples_split=2,
        min_samples_leaf=leaf_rows,
    )
    sampling = training.sampling._replace(bag_size=1)
    n_trees = max(math.ceil(CENTRING_SHARE * model.n_estimators), FEWEST_CENTRING_TREES)
    data.blocks  # noqa: B018 - made outside the scope, since they are needed after it
    with data.runner.scope():
        targets = data.amend(set_targets, values[:, None])
        regression = training.varied(
            targets, sampling, settings, derive_seed(training.seed, number)
        )
        trees = regression.grow(settings, 0, n_trees)
    trees = fill_forest(data, sampling, trees, values[:, None], table.weights)
    gains = schema.by_column(np.sum([tree.gain_by_feature(schema.n_encoded) for tree in trees], 0))
    return np.nan_to_num(mean_out_of_bag(data, Forest(trees), sampling)[:, 0]), int(gains.argmax())


def _grow_causal(
    model: Any, table: _Table, y: np.ndarray, w: np.ndarray
) -> tuple[Fitted, np.ndarray]:
    """The fit, and each row's out-of-bag slope. Both y and w lie within ±1."""
    training, data, sampling = table.training, table.training.data, table.training.sampling
    settings, targets = training.settings(model), data.amend(set_targets, np.column_stack([y, w]))
    causal = training.varied(targets, sampling, settings, training.seed)
    trees = causal.grow(settings, 0, model.n_estimators)
    terms = moments_of(y, w)
    trees = fill_forest(data, sampling, trees, terms, table.weights)
    slopes = solve(mean_out_of_bag(data, Forest(trees), sampling))[0]
    terms = np.column_stack([terms, w * w * np.nan_to_num(slopes)])
    trees = fill_forest(data, sampling, trees, terms, table.weights)
    return causal.finish(model, settings, trees), slopes
