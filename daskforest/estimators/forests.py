"""The four forests, which differ only in their defaults and in how a cut is chosen."""

from dataclasses import dataclass
from typing import ClassVar

from daskforest.estimators.base import ForestClassifier, ForestRegressor

_PARAMETERS = """

    Parameters
    ----------
    n_estimators : int or "auto"
        The number of trees. "auto" adds trees until more would not lower the out-of-bag error.
    criterion : str
        The cost that a split minimises: {criteria}.
    max_depth : int or None
        The greatest depth of a tree.
    min_samples_split : int or float
        The fewest distinct rows in a node that is split. A float is a share of all rows.
    min_samples_leaf : int or float
        The fewest distinct rows in a leaf. A float is a share of all rows.
    min_weight_fraction_leaf : float
        The least share of a tree's weight in a leaf.
    max_features : int, float, "sqrt", "log2" or None
        The number of features drawn for each split. A float is a share; None is all.
    max_leaf_nodes : int or None
        The most leaves in a tree, which is then grown best split first.
    min_impurity_decrease : float
        The least fall in impurity, weighted by the node's share, that a split must bring.
    bootstrap : bool
        Whether each tree draws its own sample of the rows.
    oob_score : bool or callable
        Whether to score each row by the trees that did not draw it. A callable is the metric.
    n_jobs : int or None
        The number of threads when there is no Dask client. None is every core.
    random_state : int, RandomState or None
        The seed. One seed gives one forest, on any chunking and any cluster.
    verbose : int
        Above 0, report the plan and the progress even if output is not interactive.
    warm_start : bool
        Whether fit keeps the trees that it has and adds to them.
    ccp_alpha : float
        The price of a leaf in cost-complexity pruning.
    max_samples : int, float or None
        The number of rows, or of groups, that each tree draws. A float is a share.
    monotonic_cst : array-like or None
        For each feature, 1 if the prediction must not fall as it grows, -1 if it must not rise,
        and 0 if it is free.
    replace : bool
        Whether to draw with replacement. Without, max_samples defaults to 0.632.
    {last}
    """
_CLASSIFIER_PARAMETERS = _PARAMETERS.format(
    criteria='"gini", "entropy" or "log_loss"',
    last="""class_weight : dict, list of dicts, "balanced", "balanced_subsample" or None
        A weight for each class, which multiplies sample_weight.""",
)
_REGRESSOR_PARAMETERS = _PARAMETERS.format(
    criteria='"squared_error", "absolute_error" or "poisson"',
    last="""quantiles : bool
        Whether to keep what predict_quantiles needs.""",
)


class RandomForestClassifier(ForestClassifier):
    __doc__ = "A random forest of exact classification trees." + _CLASSIFIER_PARAMETERS


@dataclass(eq=False, repr=False, kw_only=True)
class RandomForestRegressor(ForestRegressor):
    __doc__ = "A random forest of exact regression trees." + _REGRESSOR_PARAMETERS

    min_samples_split: int | float = 6
    max_features: int | float | str | None = 0.7


@dataclass(eq=False, repr=False, kw_only=True)
class ExtraTreesClassifier(ForestClassifier):
    __doc__ = "A forest of classification trees with random cuts." + _CLASSIFIER_PARAMETERS

    bootstrap: bool = False
    _random_splits: ClassVar[bool] = True


@dataclass(eq=False, repr=False, kw_only=True)
class ExtraTreesRegressor(ForestRegressor):
    __doc__ = "A forest of regression trees with random cuts." + _REGRESSOR_PARAMETERS

    max_features: int | float | str | None = 1.0
    bootstrap: bool = False
    _random_splits: ClassVar[bool] = True
