"""A fitted model as JSON values and plain arrays."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import chain
from typing import Any

import numpy as np

from daskforest import __version__, estimators
from daskforest.estimators.fitted import Fitted, SampleRecord
from daskforest.estimators.parameters import check_parameters
from daskforest.storage.container import Section
from daskforest.storage.forest import leaf_counts, seeds_of, tree_sizes
from daskforest.tables.schema import Schema
from daskforest.tables.targets import Target


def estimator_name(model: Any) -> str:
    for name in estimators.__all__:
        if isinstance(model, getattr(estimators, name)):
            return name
    raise TypeError(f"Expected one of daskforest's forests, but got a {type(model).__name__}.")


def pack_model(model: Any) -> tuple[dict, Iterator[Section]]:
    """The sections are the model's own arrays, its quantile samples, and then each tree."""
    estimator_name(model)
    description, sections = _pack_all_but_trees(model, model._fitted)
    return description, chain(sections, (tree.arrays() for tree in model.forest_.trees))


def pack_index(model: Any, fitted: Fitted, fit_id: str) -> tuple[dict, list[Section]]:
    """A store's index has the trees' sizes where a model file has the trees."""
    description, sections = _pack_all_but_trees(model, fitted)
    sizes = {
        "n_bytes": np.array(tree_sizes(fitted.forest), np.int64),
        "n_leaves": np.array(leaf_counts(fitted.forest), np.int64),
    }
    return description | {"fit": fit_id}, [*sections, sizes]


def pack_schema(schema: Schema) -> dict[str, Any]:
    return schema.__getstate__()


def pack_target(target: Target) -> dict[str, Any]:
    return {
        "n_outputs": target.n_outputs,
        "names": target.names,
        "classes": list(map(_text_labels, target.classes)),
    }


def _pack_all_but_trees(model: Any, fitted: Fitted) -> tuple[dict, list[Section]]:
    name = estimator_name(model)
    check_parameters(model)  # loading does, and now the cause is easier to mend
    schema, target, sample_record = fitted.schema, fitted.target, fitted.sample_record
    calibration = fitted.calibration.arrays() if fitted.calibration else {}
    arrays = {
        "oob_values": fitted.oob_values,  # left out if it is a lazy recipe over the user's data
        "weights": sample_record and sample_record.weights,
        "groups": sample_record and sample_record.groups,
        **{f"calibration_{name}": array for name, array in calibration.items()},
        "row_classes": sample_record and sample_record.classes,
        **{f"classes_{at}": each for at, each in enumerate(target.classes) if each.dtype != object},
        **{f"target_{name}": array for name, array in target.arrays().items()},
        **{f"extra_{name}": array for name, array in fitted.extras.items()},
    }
    settings = asdict(fitted.settings)
    del settings["n_classes"], settings["n_categories"]  # the target and the schema say them
    description = {
        "written_by": f"daskforest {__version__}",
        "estimator": name,
        "parameters": _parameters(model, name, fitted.seed),
        "schema": pack_schema(schema),
        "target": pack_target(target),
        "settings": settings,
        "seed": fitted.seed,
        "plan": asdict(fitted.plan),
        "sample_record": sample_record and _sample_record(sample_record),
        "too_fine": fitted.too_fine,
        "oob_score": None if fitted.oob_score is None else repr(float(fitted.oob_score)),
        "tree_seeds": [f"{seed:016x}" for seed in seeds_of(fitted.forest)],
    }
    return description, [
        {name: array for name, array in arrays.items() if isinstance(array, np.ndarray)},
        fitted.leaf_samples.arrays() if fitted.leaf_samples else {},
    ]


def _parameters(model: Any, name: str, seed: int) -> dict[str, Any]:
    """Code and generators cannot be stored, so what they gave stands in for them."""
    values = {key: getattr(model, key) for key in getattr(estimators, name)().get_params()}
    values.pop("store", None)  # it may hold credentials, and a file or a store can be moved
    if callable(model.oob_score):
        values["oob_score"] = True
    if isinstance(values["random_state"], np.random.RandomState):
        values["random_state"] = seed
    return {key: as_json(value) for key, value in values.items()}


def as_json(value: Any) -> Any:
    if isinstance(value, dict):  # JSON's own keys can only be text
        return {"items": as_json(list(value.items()))}
    if isinstance(value, list | tuple):
        return list(map(as_json, value))
    return value.tolist() if hasattr(value, "tolist") else value


def _text_labels(classes: np.ndarray) -> list[str] | None:
    if classes.dtype != object:
        return None
    if not all(isinstance(label, str) for label in classes):
        raise ValueError(
            f"A model file cannot hold labels of type {type(classes[0]).__name__}. "
            "Convert y to text, numbers or NumPy datetimes, and fit again."
        )
    return classes.tolist()


def _sample_record(sample_record: SampleRecord) -> dict[str, Any]:
    return {
        "sampling": sample_record.sampling._asdict(),
        "n_rows": sample_record.n_rows,
        "fingerprint": sample_record.fingerprint,
        "kept": sample_record.kept,
    }
