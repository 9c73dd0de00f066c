"""One forest from several that were trained apart."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.base import clone

from daskforest.core.analysis.quantiles import join_leaf_samples
from daskforest.core.tree.forest import Forest
from daskforest.core.tree.structure import Tree
from daskforest.estimators.fitted import Fitted
from daskforest.estimators.packing import estimator_name
from daskforest.graph.storing import in_memory
from daskforest.tables.schema import Schema


def merge(models: Iterable[Any]) -> Any:
    """Join forests that were trained apart.

    Each tree goes on treating as missing the categories that its own model never saw. Out-of-bag
    results are dropped.

    Parameters
    ----------
    models : iterable of estimators
        Fitted forests of one class, with the same columns and classes.

    Returns
    -------
    estimator
        A forest of all their trees, in order, with the first one's parameters.

    Examples
    --------
    >>> from daskforest import RandomForestRegressor, merge
    >>> X, y = [[0], [1]], [2.0, 4.0]
    >>> len(merge(RandomForestRegressor(5, random_state=seed).fit(X, y) for seed in (0, 1)))
    10
    """
    models = list(models)
    if not models:
        raise ValueError("merge needs at least one model.")
    first = _traits(models[0])
    for number, model in enumerate(models[1:], start=1):
        for trait, value in _traits(model).items():
            if value != first[trait]:
                raise ValueError(
                    f"Cannot merge models that differ in {trait}: model 0 has "
                    f"{first[trait]!r:.200}, and model {number} has {value!r:.200}."
                )
    parts = [replace(model.fitted_, forest=in_memory(model.forest_)) for model in models]
    _warn_of_repeats(parts)

    schema = replace(parts[0].schema, categories=_all_categories(parts))
    trees = [tree for part in parts for tree in _trees_for(schema, part)]
    samples = [part.leaf_samples for part in parts if part.leaf_samples]
    merged = clone(models[0]).set_params(n_estimators=len(trees), oob_score=False, store=None)
    merged.fitted_ = replace(
        parts[0],
        forest=Forest(trees),
        schema=schema,
        settings=replace(parts[0].settings, n_categories=schema.n_categories),
        sample_record=None,
        too_fine=tuple(sorted({feature for part in parts for feature in part.too_fine})),
        oob_score=None,
        oob_values=None,
        leaf_samples=join_leaf_samples(samples) if samples else None,
    )
    return merged


def _traits(model: Any) -> dict[str, Any]:
    name, fitted = estimator_name(model), model._fitted
    schema = fitted.schema
    return {
        "type": name,
        "columns": schema.names or schema.n_features,
        "the kinds of their columns": {schema.label(at): kind for at, kind in schema.kinds.items()},
        "the number of outputs": fitted.target.n_outputs,
        "classes": [classes.tolist() for classes in fitted.target.classes],
        "quantiles": fitted.leaf_samples is not None,
        "monotonic_cst": fitted.settings.monotonic,  # one free tree would break the promise
    }


def _warn_of_repeats(parts: list[Fitted]) -> None:
    first_trees = [part.forest.trees[0] for part in parts]
    if any(tree in first_trees[:at] for at, tree in enumerate(first_trees)):
        warnings.warn(
            "Some of these models have the same trees, and repeats add nothing. "
            "Train each with its own random_state.",
            stacklevel=3,
        )


def _all_categories(parts: list[Fitted]) -> dict[int, pa.Array]:
    return {
        feature: pa.concat_arrays([part.schema.categories[feature] for part in parts]).unique()
        for feature in parts[0].schema.categories
    }


def _trees_for(schema: Schema, part: Fitted) -> list[Tree]:
    """The part's trees, for the codes of a larger vocabulary."""
    old_codes = {
        feature: pc.index_in(categories, part.schema.categories[feature]).fill_null(-1).to_numpy()
        for feature, categories in schema.categories.items()
        if not categories.equals(part.schema.categories[feature])
    }
    return [_recoded(tree, old_codes) if old_codes else tree for tree in part.forest.trees]


def _recoded(tree: Tree, old_codes: dict[int, np.ndarray]) -> Tree:
    orders = tree.category_orders()
    for feature, codes in old_codes.items():
        # A tree with no order of its own splits on the old codes, which so become its order.
        own = orders.get(feature)
        orders[feature] = codes if own is None else np.where(codes < 0, -1, own.astype(int)[codes])
    features = sorted(orders)
    counts = [len(orders[feature]) for feature in features]
    positions = np.concatenate([orders[feature] for feature in features])
    return replace(
        tree,
        ordered_features=np.array(features, np.int32),
        category_count=np.array(counts, np.int32),
        category_position=positions.astype(np.min_scalar_type(-max(counts) - 1)),
    )
