"""Which features does the forest rely on?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_random_state, check_scalar

from daskforest.estimators.any_forest import check_is_forest
from daskforest.estimators.survival import RandomSurvivalForest
from daskforest.graph.permutation import shuffled_error_increases
from daskforest.graph.survival import shuffled_concordance_falls
from daskforest.inspection.out_of_bag import out_of_bag_rows, reported


@dataclass(frozen=True, eq=False)
class Importances:
    """How much a tree's out-of-bag error rises when a feature, or a set of them, is shuffled.

    Attributes
    ----------
    metric : str
        The name of the error.
    names : list of str
        The features or sets.
    importances_mean : ndarray of shape (n_features,)
        The mean rise over the trees.
    importances_se : ndarray of shape (n_features,)
        The standard error of that mean.
    importances : ndarray of shape (n_features, n_trees)
        Each tree's rise.
    """

    metric: str
    names: list[str]
    importances_mean: np.ndarray
    importances_se: np.ndarray
    importances: np.ndarray = field(repr=False)

    def to_frame(self) -> pd.DataFrame:
        """Most important first."""
        columns = {"importance": self.importances_mean, "standard_error": self.importances_se}
        frame = pd.DataFrame(columns, self.names)
        return frame.sort_values("importance", ascending=False, kind="stable")


def oob_importance(
    model: Any,
    X: Any,
    y: Any,
    *,
    features: Mapping | Sequence | None = None,
    n_repeats: int = 1,
    sample_weight: Any = None,
    groups: Any = None,
    random_state: Any = 0,
) -> Importances:
    """Out-of-bag permutation importance.

    Parameters
    ----------
    model : estimator
        A fitted daskforest forest that left rows out of bag.
    X : table
        The rows that `fit` was given, in the same order.
    y : array-like
        The targets that `fit` was given.
    features : list or dict, default=None
        Columns, or lists of columns that are shuffled together; a dict gives them labels. None is
        each column alone.
    n_repeats : int, default=1
        The shuffles for each tree. Each tree has its own, so one is usually enough.
    sample_weight : array-like, default=None
        The weights that `fit` was given.
    groups : array-like, default=None
        The groups that `fit` was given.
    random_state : int, RandomState or None, default=0
        The seed of the shuffles.

    Returns
    -------
    Importances
        The rise in a tree's error for each column or set. `to_frame()` ranks them.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from daskforest import RandomForestRegressor, oob_importance
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = RandomForestRegressor(30, random_state=0).fit(X, y)
    >>> sorted(oob_importance(model, X, y).to_frame().index[:2])
    ['bmi', 's5']
    """
    check_is_forest(model, "oob_importance")
    check_scalar(n_repeats, "n_repeats", Integral, min_val=1)
    seed = int(check_random_state(random_state).randint(2**31 - 1))
    with out_of_bag_rows(model, X, y, sample_weight, groups) as (data, sampling, measure):
        names, membership = _feature_sets(features, model.fitted_.schema)
        forest, shuffles = model.forest_, (membership, n_repeats, seed)
        if isinstance(model, RandomSurvivalForest):
            metric, factor = "1 - concordance", 1.0
            by_tree = shuffled_concordance_falls(data, forest, sampling, *shuffles)
        else:
            metric, factor = reported(measure)
            by_tree = shuffled_error_increases(data, forest, sampling, measure, *shuffles)
    n_trees = by_tree.shape[1]
    if n_trees == 0:
        raise ValueError("No tree has out-of-bag rows. Fit with more rows or a lower max_samples.")
    spread = by_tree.std(axis=1, ddof=1) if n_trees > 1 else np.full(len(names), np.nan)
    mean, standard_error = by_tree.mean(axis=1), spread / np.sqrt(n_trees)
    return Importances(metric, names, mean * factor, standard_error * factor, by_tree * factor)


def _feature_sets(features: Any, schema: Any) -> tuple[list[str], sparse.csc_array]:
    """The sets' names, and a matrix of encoded features x sets that marks their members."""
    column_names = schema.column_names
    if features is None:
        each_alone = sparse.eye_array(schema.n_features, format="csc")
        return column_names, each_alone[schema.source_columns]
    labelled = isinstance(features, Mapping)
    given = features.values() if labelled else _as_list(features)
    places = {name: place for place, name in enumerate(column_names)}
    sets = [[_place(column, places) for column in _as_list(members)] for members in given]
    if not sets or not all(sets):
        raise ValueError("features, and each set in it, must name at least one column.")
    joined = (" + ".join(column_names[place] for place in members) for members in sets)
    pairs = np.array([(place, number) for number, one in enumerate(sets) for place in one], "int32")
    shape = schema.n_features, len(sets)
    membership = sparse.csc_array((np.ones(len(pairs)), tuple(pairs.T)), shape)
    return list(map(str, features if labelled else joined)), membership[schema.source_columns]


def _as_list(columns: Any) -> list:
    return [columns] if np.isscalar(columns) else list(columns)


def _place(column: Any, places: dict[str, int]) -> int:
    if isinstance(column, str) and column in places:
        return places[column]
    if np.issubdtype(type(column), np.integer) and 0 <= column < len(places):
        return int(column)
    raise ValueError(
        f"features holds {column!r}, which is neither the name of a training column nor a "
        f"position from 0 to {len(places) - 1}."
    )
