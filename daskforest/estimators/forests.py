"""The four forests, which differ only in their defaults and in how a threshold is chosen."""

import re
from dataclasses import dataclass
from inspect import cleandoc, signature
from textwrap import dedent
from typing import ClassVar

from daskforest.estimators.any_forest import AnyForest
from daskforest.estimators.base import ForestClassifier, ForestRegressor

# Each forest's docstring gets the entries that apply to it, with its own defaults.
_PARAMETERS = """
    n_estimators : int or "auto"
        The number of trees. "auto" adds trees until more would not lower the out-of-bag error.
    criterion : str
        The cost that a split minimises: "gini", "entropy" or "log_loss" in a classifier, and
        "squared_error", "absolute_error" or "poisson" in a regressor.
    max_depth : int or None
        The greatest depth of a tree.
    min_samples_split : int, float or "auto"
        The fewest distinct rows in a node that is split. A float is a share of all rows. "auto"
        picks it out of bag.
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
    oob_score : bool, str or callable
        Whether to score each row by the trees that did not draw it. A scorer's name, such as
        "roc_auc", a scorer or a metric says how.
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
    max_samples : int, float, "balanced", dict or None
        The number of rows, or of groups, that each tree draws. A float is a share. A classifier
        takes a dict of these by class, or "balanced" for as many of each class as of the rarest.
    monotonic_cst : array-like, dict or None
        For each column, 1 if the prediction must not fall as it grows, -1 if it must not rise,
        and 0 if it is free. A dict gives them by column name, and leaves the others free.
    categorical_features : array-like, "from_dtype" or None
        Columns to read as categories whatever they hold: names, positions or a boolean mask.
        Columns of words or of a categorical type are categories in any case.
    date_parts : bool
        Whether a time column also offers its month, day of week, hour and so on, where they vary.
        Each part counts as a feature for max_features.
    replace : bool
        Whether to draw with replacement. Without, max_samples defaults to 0.632.
    store : str, path, fsspec.FSMap or None
        A folder or URL that the workers can reach. They write the trees there, the model keeps
        only a reference, and the same fit resumes. `fsspec.get_mapper` gives a URL its options.
    class_weight : dict, list of dicts, "balanced", "balanced_subsample" or None
        A weight for each class, which multiplies sample_weight.
    quantiles : bool
        Whether to keep what predict_quantiles needs. It also adapts predict_interval to each row.
"""
_ATTRIBUTES = """
    classes_ : ndarray or list of ndarray
        The sorted labels; a list for several outputs.
    n_classes_ : int or list of int
        The number of classes; a list for several outputs.
    n_features_in_ : int
        The number of columns in the training table.
    feature_names_in_ : ndarray of str
        Their names, if they had any.
    is_categorical_ : ndarray of bool
        Whether each was read as a category.
    n_outputs_ : int
        The number of columns in y.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each feature's share of the fall in impurity.
    min_samples_split_ : int
        The node size that the trees were grown with, as "auto" or a share gave it.
    oob_score_ : float
        With oob_score, the score of the out-of-bag predictions. NaN if weights keep a class, or
        much of the weight, in every tree's sample.
    oob_decision_function_ : array of shape (n_rows, n_classes)
        With oob_score, each row's out-of-bag probabilities. NaN if every tree drew the row.
    oob_prediction_ : array of shape (n_rows,) or (n_rows, n_outputs)
        With oob_score, each row's out-of-bag prediction. NaN if every tree drew the row.
    plan_ : Plan
        Whether the table was replicated or sharded, and why.
    estimators_ : list of estimators
        Copies of the trees as scikit-learn's, made on first use.
    estimator_ : estimator
        An unfitted scikit-learn tree with the forest's parameters.
    estimators_samples_ : list of ndarray
        The rows that each tree drew.
"""


def documented[ForestClass: type[AnyForest]](forest: ForestClass) -> ForestClass:
    """Put the Parameters and Attributes sections before a forest's Examples."""
    entries = _entries(_PARAMETERS + _ATTRIBUTES + forest._entries)
    sections = ["    Parameters\n    ----------\n"]
    for name, parameter in signature(forest).parameters.items():
        default = repr(parameter.default).replace("'", '"')
        sections.append(entries.get(name, "").replace("\n", f", default={default}\n", 1))
    sections.append("\n    Attributes\n    ----------\n")
    sections += [
        text for name, text in entries.items() if name[-1] == "_" and hasattr(forest, name)
    ]
    summary, _, rest = cleandoc(forest.__doc__ or "").partition("Examples\n")
    forest.__doc__ = f"{summary}{dedent(''.join(sections))}\nExamples\n{rest}\n"
    return forest


def _entries(text: str) -> dict[str, str]:
    return {found[1]: found[0] for found in re.finditer(r"    (\w+) : .*\n(?:        .*\n)+", text)}


@documented
@dataclass(eq=False, repr=False, kw_only=True)  # adds nothing, but editors then see a signature
class RandomForestClassifier(ForestClassifier):
    """A random forest of exact classification trees.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from daskforest import RandomForestClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = RandomForestClassifier(oob_score=True, random_state=0).fit(X, y)
    >>> model.oob_score_ > 0.9
    True
    """


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class RandomForestRegressor(ForestRegressor):
    """A random forest of exact regression trees.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from daskforest import RandomForestRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> RandomForestRegressor(random_state=0).fit(X, y).predict(X[:3]).shape
    (3,)
    """

    min_samples_split: int | float | str = 6
    max_features: int | float | str | None = 0.7


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class ExtraTreesClassifier(ForestClassifier):
    """A forest of classification trees with random thresholds.

    Examples
    --------
    >>> from daskforest import ExtraTreesClassifier
    >>> ExtraTreesClassifier(random_state=0).fit([[0], [1]], ["no", "yes"]).predict([[1]]).tolist()
    ['yes']
    """

    bootstrap: bool = False
    _random_splits: ClassVar[bool] = True


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class ExtraTreesRegressor(ForestRegressor):
    """A forest of regression trees with random thresholds.

    Examples
    --------
    >>> from daskforest import ExtraTreesRegressor
    >>> ExtraTreesRegressor(random_state=0).fit([[0], [1]], [2.0, 4.0]).predict([[1]])
    array([4.])
    """

    max_features: int | float | str | None = 1.0
    bootstrap: bool = False
    _random_splits: ClassVar[bool] = True
