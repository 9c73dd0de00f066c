"""A forest's trees as real scikit-learn trees, with the same node numbers."""

from collections.abc import Iterable
from copy import copy
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from daskforest.core.tree.structure import LEAF, Tree
from daskforest.estimators.columns import monotonic_signs
from daskforest.estimators.fitted import Fitted, UnavailableError
from daskforest.graph.storing import in_memory
from daskforest.tables.columns import DATETIME

UNDEFINED = -2  # scikit-learn's feature and threshold at a leaf


def tree_template(model: Any) -> Any:
    """An unfitted scikit-learn tree with the model's parameters."""
    from sklearn import tree  # slow to import, and most fits never need it

    family = "ExtraTree" if model._random_splits else "DecisionTree"
    template = getattr(tree, family + ("Classifier" if is_classifier(model) else "Regressor"))()
    template.set_params(**plain_parameters(model, model.estimator_params))
    if isinstance(model.monotonic_cst, dict) and hasattr(model, "fitted_"):
        template.monotonic_cst = monotonic_signs(model.monotonic_cst, model.fitted_.schema)
    return template


def plain_parameters(model: Any, names: Iterable[str]) -> dict[str, Any]:
    """The model's parameters, with the nearest value that scikit-learn knows for each."""
    values = {name: getattr(model, name) for name in names}
    if model.min_samples_split == "auto":
        values["min_samples_split"] = getattr(model, "min_samples_split_", 2)
    if isinstance(values.get("max_samples"), str | dict):
        values["max_samples"] = None
    if isinstance(values.get("oob_score"), str):
        values["oob_score"] = True
    return values


def sklearn_trees(model: Any) -> list:
    """They agree with the forest on every float32 row; scikit-learn rounds other rows to that."""
    fitted, template = model._fitted, tree_template(model)
    _refuse_what_cannot_be_held(fitted)
    # A fit on one row sets whatever private state this release of scikit-learn expects.
    stump = type(template)(random_state=0).fit(np.zeros((1, fitted.schema.n_features)), [0])
    stump.set_params(**template.get_params())
    return [_convert(tree, copy(stump), fitted) for tree in in_memory(fitted.forest).trees]


def _refuse_what_cannot_be_held(fitted: Fitted) -> None:
    reasons = dict.fromkeys(
        fitted.too_fine,
        "has thresholds finer than float32, to which scikit-learn's trees round every value. "
        "Subtract an offset from it, or convert it to float32, before fitting",
    )
    parts = dict.fromkeys(range(fitted.schema.n_features, fitted.schema.n_encoded), DATETIME)
    for feature, kind in (fitted.schema.kinds | parts).items():
        reasons[feature] = (
            f"has {'categorical' if feature in fitted.schema.categories else kind} splits, which "
            "scikit-learn's trees cannot hold. Encode it as small numbers before fitting"
        )
    for tree in fitted.forest.trees if reasons else ():
        if len(refused := np.intersect1d(tree.feature, list(reasons))):
            feature = int(refused[0])
            raise UnavailableError(f"Column {fitted.schema.label(feature)} {reasons[feature]}.")


def _convert(tree: Tree, estimator: Any, fitted: Fitted) -> Any:
    target = fitted.target
    estimator.random_state = tree.seed % 2**32
    estimator.n_features_in_, estimator.n_outputs_ = fitted.schema.n_features, target.n_outputs
    estimator.max_features_ = fitted.settings.max_features
    if target.classes:  # as in scikit-learn, a forest's trees know their classes by number
        codes = [np.arange(n, dtype=np.float64) for n in target.n_classes]
        counts = np.array(target.n_classes, np.intp)
        one_output = target.n_outputs == 1
        estimator.classes_, estimator.n_classes_ = (
            (codes[0], counts[0]) if one_output else (codes, counts)
        )
    estimator.tree_ = _structure(tree, fitted, estimator.tree_)
    return estimator


def _structure(tree: Tree, fitted: Fitted, stump: Any) -> Any:
    # scikit-learn has no public way to make a tree from arrays, so the stump's pickle is refilled.
    structure_class, (n_features, _, _, *later_arguments), state = stump.__reduce__()

    is_split, left = tree.is_split, tree.left_children()
    nodes = np.zeros(tree.n_nodes, state["nodes"].dtype)
    nodes["left_child"], nodes["right_child"] = left, np.where(is_split, left + 1, LEAF)
    nodes["feature"] = np.where(is_split, tree.feature, UNDEFINED)
    nodes["threshold"] = UNDEFINED
    nodes["threshold"][is_split] = tree.threshold
    nodes["missing_go_to_left"][is_split] = tree.missing_left
    if "split_kind" in nodes.dtype.names:  # since scikit-learn 1.10; 0 is a numeric split
        nodes["split_kind"] = np.where(is_split, 0, LEAF)
    nodes["impurity"] = tree.node_impurities()
    nodes["n_node_samples"] = tree.node_rows()
    nodes["weighted_n_node_samples"] = tree.node_weights()

    target, flat = fitted.target, tree.node_values()
    widths = np.array(target.n_classes or [1] * target.n_outputs, np.intp)
    values = np.zeros((tree.n_nodes, target.n_outputs, widths.max()))
    values[:, np.arange(widths.max()) < widths[:, None]] = flat

    structure = structure_class(n_features, widths, target.n_outputs, *later_arguments)
    depth = len(tree.nodes_by_depth()) - 1
    structure.__setstate__(
        {"max_depth": depth, "node_count": tree.n_nodes, "nodes": nodes, "values": values}
    )
    return structure
