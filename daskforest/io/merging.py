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
from daskforest.core.tree.structure import LEAF, Tree
from daskforest.estimators.any_forest import check_is_forest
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

    schema = _joint_schema([part.schema for part in parts])
    trees = [tree for part in parts for tree in _trees_for(schema, part)]
    samples = [part.leaf_samples for part in parts if part.leaf_samples]
    signs = parts[0].settings.monotonic
    signs += (0,) * (schema.n_encoded - len(signs)) if signs else ()
    merged = clone(models[0]).set_params(n_estimators=len(trees), oob_score=False, store=None)
    merged.fitted_ = replace(
        parts[0],
        forest=Forest(trees),
        schema=schema,
        settings=replace(parts[0].settings, n_categories=schema.n_categories, monotonic=signs),
        sample_record=None,
        too_fine=tuple(sorted({feature for part in parts for feature in part.too_fine})),
        oob_score=None,
        oob_values=None,
        calibration=None,
        leaf_samples=join_leaf_samples(samples) if samples else None,
    )
    return merged


def _traits(model: Any) -> dict[str, Any]:
    check_is_forest(model, "merge")
    name, fitted = estimator_name(model), model._fitted
    schema = fitted.schema
    return {
        "type": name,
        "columns": schema.column_names,
        "the kinds of their columns": {schema.label(at): kind for at, kind in schema.kinds.items()},
        "the formats of their text": {schema.label(at): f for at, f in schema.formats.items()},
        "the number of outputs": fitted.target.n_outputs,
        "classes": [classes.tolist() for classes in fitted.target.classes],
        "quantiles": fitted.leaf_samples is not None,
        # One free tree would break the promise.
        "monotonic_cst": fitted.settings.monotonic[: schema.n_features],
    }


def _warn_of_repeats(parts: list[Fitted]) -> None:
    first_trees = [part.forest.trees[0] for part in parts]
    if any(tree in first_trees[:at] for at, tree in enumerate(first_trees)):
        warnings.warn(
            "Some of these models have the same trees, and repeats add nothing. "
            "Train each with its own random_state.",
            stacklevel=3,
        )


def _joint_schema(schemas: list[Schema]) -> Schema:
    first, zones = schemas[0], dict[int, str | None]()
    for schema in schemas:
        for at, _ in schema.date_parts:
            if zones.setdefault(at, schema.zones.get(at)) != schema.zones.get(at):
                raise ValueError(
                    f"Cannot merge models that differ in the time zone of {first.label(at)}."
                )
    categories = {
        at: pa.concat_arrays([schema.categories[at] for schema in schemas]).unique()
        for at in first.categories
    }
    return replace(
        first,
        categories=categories,
        # Categories that were added at the end are no longer in their declared order.
        ordered=tuple(
            at for at in first.ordered if all(s.categories[at] == categories[at] for s in schemas)
        ),
        date_parts=tuple(dict.fromkeys(part for schema in schemas for part in schema.date_parts)),
        zones={at: zone for at, zone in zones.items() if zone},
    )


def _trees_for(schema: Schema, part: Fitted) -> list[Tree]:
    """The part's trees, for larger vocabularies and more calendar parts."""
    old_codes = {
        feature: pc.index_in(categories, part.schema.categories[feature]).fill_null(-1).to_numpy()
        for feature, categories in schema.categories.items()
        if not categories.equals(part.schema.categories[feature])
    }
    trees = [_recoded(tree, old_codes) if old_codes else tree for tree in part.forest.trees]
    if part.schema.date_parts == schema.date_parts:
        return trees
    places = [schema.n_features + schema.date_parts.index(each) for each in part.schema.date_parts]
    features = np.r_[: schema.n_features, places, LEAF].astype(
        np.min_scalar_type(-schema.n_encoded)
    )
    return [replace(tree, feature=features[tree.feature]) for tree in trees]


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
