"""A fitted model from JSON values and arrays, none of which is trusted."""

import math
from dataclasses import fields
from typing import Any

import numpy as np
import pyarrow as pa

from daskforest import estimators
from daskforest.core.analysis.intervals import Calibration
from daskforest.core.analysis.quantiles import LeafSamples
from daskforest.core.tree.forest import Forest
from daskforest.core.tree.sampling import Sampling, measure_classes, measure_population
from daskforest.core.tree.settings import TreeSettings
from daskforest.core.tree.structure import Tree
from daskforest.estimators.base import ForestClassifier
from daskforest.estimators.fitted import Fitted, SampleRecord
from daskforest.estimators.parameters import check_parameters
from daskforest.estimators.storing import tree_folder
from daskforest.graph.plan import Plan
from daskforest.storage.container import Section, require
from daskforest.storage.forest import StoredForest, StoredTree
from daskforest.storage.store import FIT_ID, Store, TreeFolder
from daskforest.storage.tree_checks import check_tree
from daskforest.tables.columns import CATEGORY, DATETIME, DURATION, NUMBER, TEXT
from daskforest.tables.dates import PARTS
from daskforest.tables.schema import Schema
from daskforest.tables.targets import Target
from daskforest.tables.text import FORMATS

ESTIMATORS = {name: getattr(estimators, name) for name in estimators.__all__}
MOST_FEATURES = 2**31 - 1
MOST_POPULATION = 2**53


def unpack_model(description: dict, sections: list[Section], store: Store | None = None) -> Any:
    """With a `store`, these are the contents of its index."""
    parameters = {key: from_json(value) for key, value in description["parameters"].items()}
    model = ESTIMATORS[description["estimator"]](**parameters)
    check_parameters(model)

    arrays, samples, *tree_sections = sections
    schema = unpack_schema(**description["schema"])
    target = _target(arrays, model, **description["target"])
    seeds = [_integer(int(seed, 16), 0, 2**64 - 1) for seed in description["tree_seeds"]]
    if store is None:
        require("fit" not in description, "it is the index of a store, so load its folder")
        forest = _forest(seeds, tree_sections, schema, target)
    else:
        require(FIT_ID.fullmatch(description["fit"]), "it names no fit")
        folder = tree_folder(store, description["fit"], schema, target)
        forest = _stored_forest(folder, seeds, *tree_sections)
    leaf_samples = LeafSamples(**samples) if samples else None
    if leaf_samples:
        leaf_samples.check(forest)
    sample_record = (
        None
        if description["sample_record"] is None
        else _sample_record(arrays, **description["sample_record"])
    )
    oob_score, oob_values = description["oob_score"], arrays.get("oob_values")
    if oob_values is not None:
        fits = sample_record and oob_values.shape == (sample_record.n_rows, forest.width)
        require(fits and oob_values.dtype.kind == "f", "the out-of-bag values do not fit the rows")

    model.fitted_ = Fitted(
        forest,
        schema,
        target,
        _settings(description["settings"], schema, target),
        _integer(description["seed"], 0, 2**64 - 1),
        Plan(*_texts([description["plan"]["kind"], description["plan"]["reason"]])),
        sample_record,
        tuple(_integer(at, 0, schema.n_encoded - 1) for at in description["too_fine"]),
        None if oob_score is None else float(oob_score),
        oob_values,
        leaf_samples,
        _calibration(arrays, forest.width, leaf_samples is not None),
        _named(arrays, "extra_"),
    )
    model._check_loaded()
    return model


def from_json(value: Any) -> Any:
    if isinstance(value, dict):
        return dict(value["items"])
    return list(map(from_json, value)) if isinstance(value, list) else value


def _named(arrays: Section, prefix: str) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}


def _calibration(arrays: Section, width: int, has_quantiles: bool) -> Calibration | None:
    if "calibration_scores" not in arrays:
        return None
    calibration = Calibration(*(arrays[f"calibration_{one.name}"] for one in fields(Calibration)))
    calibration.check(width, has_quantiles)
    return calibration


def _integer(value: Any, least: int, greatest: int) -> int:
    is_allowed = type(value) is int and least <= value <= greatest
    require(is_allowed, f"{value!r:.40} stands where an integer of {least} to {greatest} belongs")
    return value


def _texts(values: Any) -> tuple[str, ...]:
    is_text = isinstance(values, list) and all(isinstance(value, str) for value in values)
    require(is_text, "a list of names holds something else")
    return tuple(values)


def _distinct_texts(values: Any) -> tuple[str, ...]:
    require(len(set(_texts(values))) == len(values), "a column or a category is named twice")
    return tuple(values)


def unpack_schema(
    n_features: int,
    names: list | None,
    kinds: dict,
    categories: dict,
    other_labels: list | None,
    ordered: list,
    formats: dict,
    date_parts: list,
    zones: dict,
    missing: list | None = None,
) -> Schema:
    _integer(n_features, 1, MOST_FEATURES)
    for labels in (names, other_labels):
        require(
            labels is None or len(labels) == n_features, "the features do not match their names"
        )
    # Code goes over every column of a table with categories, so their number needs a bound.
    require(names or not kinds or n_features <= 2**20, "it has too many columns")

    def by_column(entries: dict) -> dict[int, Any]:
        return {_integer(int(at), 0, n_features - 1): entry for at, entry in entries.items()}

    schema = Schema(
        n_features,
        None if names is None else _distinct_texts(names),
        by_column(kinds),
        {at: pa.array(_distinct_texts(texts), TEXT) for at, texts in by_column(categories).items()},
        None if other_labels is None else _distinct_texts(other_labels),
        tuple(_integer(at, 0, n_features - 1) for at in ordered),
        by_column(formats),
        tuple((_integer(at, 0, n_features - 1), part) for at, part in date_parts),
        by_column(zones),
        _texts(missing or []),
    )
    _check_columns(schema)
    return schema


def _check_columns(schema: Schema) -> None:
    kinds = schema.kinds
    require(set(kinds.values()) <= {CATEGORY, DATETIME, DURATION}, "a column is of unknown kind")
    categorical = {at for at, kind in kinds.items() if kind == CATEGORY}
    require(
        schema.categories.keys() == categorical >= set(schema.ordered),
        "the columns do not match their categories",
    )
    for at, format in schema.formats.items():
        require(FORMATS.get(format) == kinds.get(at, NUMBER), "a column has an unknown format")
    for at, part in schema.date_parts:
        require(kinds.get(at) == DATETIME and part in PARTS, "a calendar part is unknown")
    _texts(list(schema.zones.values()))


def _target(
    arrays: Section, model: Any, n_outputs: int, names: list | None, classes: list
) -> Target:
    is_classifier = isinstance(model, ForestClassifier)
    _integer(n_outputs, 1, MOST_FEATURES)
    require(
        len(classes) == n_outputs * is_classifier and (names is None or len(names) == n_outputs),
        "the outputs do not match their classes or names",
    )
    labels = tuple(
        arrays[f"classes_{at}"] if texts is None else np.array(_texts(texts), object)
        for at, texts in enumerate(classes)
    )
    for each in labels:
        is_sorted = each.ndim == 1 and len(each) and (each[:-1] < each[1:]).all()
        require(is_sorted, "the classes are not distinct and in order")
    texts = None if names is None else _texts(names)
    return model._target_type(n_outputs, labels, texts, **_named(arrays, "target_"))


def _forest(seeds: list[int], sections: list[Section], schema: Schema, target: Target) -> Forest:
    require(len(seeds) == len(sections) > 0, "the trees do not match their seeds")
    n_categories = {feature: len(categories) for feature, categories in schema.categories.items()}
    trees = []
    for seed, arrays in zip(seeds, sections, strict=True):
        trees.append(Tree(seed, target.width, **arrays))
        check_tree(trees[-1], schema.n_encoded, n_categories, dense=target.is_dense)
    return Forest(trees)


def _stored_forest(folder: TreeFolder, seeds: list[int], sizes: Section) -> StoredForest:
    require(seeds, "it has no trees")
    by_tree = zip(seeds, sizes["n_bytes"].tolist(), sizes["n_leaves"].tolist(), strict=True)
    return StoredForest(
        [
            StoredTree(folder, seed, _integer(n_bytes, 1, 2**53), _integer(n_leaves, 1, 2**53))
            for seed, n_bytes, n_leaves in by_tree
        ]
    )


def _settings(stored: dict, schema: Schema, target: Target) -> TreeSettings:
    _integer(stored["max_features"], 1, schema.n_encoded)
    stored = stored | {"monotonic": tuple(stored["monotonic"])}
    return TreeSettings(**stored, n_classes=target.n_classes, n_categories=schema.n_categories)


def _sample_record(
    arrays: Section, sampling: dict, n_rows: int, fingerprint: dict, kept: bool
) -> SampleRecord:
    by_class: dict[str, Any] = {
        name: tuple(_integer(count, 0, MOST_POPULATION) for count in sampling.get(name, ()))
        for name in ("class_draws", "class_sizes")
    }
    n_draws, replace, population_size, unit, *_ = draws = Sampling(**sampling | by_class)
    _integer(n_rows, 1, MOST_POPULATION), _integer(population_size, 1, MOST_POPULATION)
    _integer(n_draws, 0, MOST_POPULATION if replace else population_size)
    require(
        type(replace) is type(kept) is bool
        and type(unit) is float
        and math.frexp(unit)[0] == 0.5
        and fingerprint.keys() == {"X", "y", "sample_weight", "groups"},
        "the record of the training rows is wrong",
    )
    weights, groups = arrays.get("weights"), arrays.get("groups")
    if weights is not None:
        usable = weights.shape == (n_rows,) and weights.dtype == np.float64 and weights.min() >= 0
        require(usable and weights.sum() <= MOST_POPULATION * unit, "the rows' weights are wrong")
    classes = arrays.get("row_classes")
    sample_record = SampleRecord(draws, n_rows, fingerprint, weights, groups, kept, classes)
    if draws.class_draws or draws.class_sizes:
        _check_strata(sample_record)
    if groups is not None:
        usable = groups.shape == (n_rows,) and groups.dtype.kind == "i" and groups.min() >= -1
        require(
            usable and groups.max() == population_size - 1 < n_rows, "the rows' groups are wrong"
        )
    elif kept and n_draws:
        held = measure_population(sample_record.population(), replace, unit)
        require(held == population_size, "the record of the draws does not fit the rows")
    return sample_record


def _check_strata(record: SampleRecord) -> None:
    sampling, classes, n_classes = record.sampling, record.classes, len(record.sampling.class_sizes)
    usable = len(sampling.class_draws) == n_classes and record.groups is None
    usable = usable and sum(sampling.class_draws) == sampling.n_draws
    if usable and record.kept:
        require(
            classes is not None
            and classes.dtype in (np.uint8, np.uint16)
            and classes.shape == (record.n_rows,),
            "the rows' classes are wrong",
        )
        sizes = measure_classes(
            record.population(), sampling.replace, sampling.weight_unit, n_classes
        )
        usable = tuple(sizes) == sampling.class_sizes
    require(usable, "the record of the draws does not fit the classes")
