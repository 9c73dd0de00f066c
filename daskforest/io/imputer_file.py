"""An imputer in a model file: its own description, and its forests as models end to end."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from daskforest import __version__
from daskforest.estimators.imputer import ColumnForest, ForestImputer, Imputation
from daskforest.estimators.packing import as_json, pack_model, pack_schema
from daskforest.estimators.parameters import check_options
from daskforest.io.unpacking import from_json, unpack_model, unpack_schema
from daskforest.storage.container import Section, require
from daskforest.tables.imputation import other_features
from daskforest.tables.schema import Schema

IMPUTER = "ForestImputer"


def pack_imputer(imputer: ForestImputer) -> tuple[dict, Iterator[Section]]:
    learnt, sections = imputer._learnt, list[Section]()
    check_options(imputer)

    def pack(forest: ColumnForest) -> dict:
        (model, own_sections), start = pack_model(forest.estimator), len(sections)
        sections.extend(own_sections)
        return {"column": forest.column, "n_sections": len(sections) - start, "model": model}

    parameters = imputer.get_params()
    if isinstance(imputer.random_state, np.random.RandomState):
        parameters["random_state"] = None
    description = {
        "written_by": f"daskforest {__version__}",
        "estimator": IMPUTER,
        "parameters": {name: as_json(value) for name, value in parameters.items()},
        "schema": pack_schema(learnt.schema),
        "constants": {column: repr(value) for column, value in learnt.constants.items()},
        "rounds": [list(map(pack, forests)) for forests in learnt.rounds],
        "complete": list(map(pack, learnt.complete)),
    }
    return description, iter(sections)


def unpack_imputer(description: dict, sections: list[Section]) -> ForestImputer:
    parameters = {name: from_json(value) for name, value in description["parameters"].items()}
    imputer = ForestImputer(**parameters)
    check_options(imputer)
    schema, unread = unpack_schema(**description["schema"]), iter(sections)

    def unpack(entry: dict) -> ColumnForest:
        estimator = unpack_model(entry["model"], list(islice(unread, entry["n_sections"])))
        column, target = entry["column"], estimator.fitted_.target
        _check_values(schema, column, target.classes[0] if target.classes else np.empty(0))
        fits = estimator.n_features_in_ == len(other_features(schema, column))
        is_right_kind = bool(target.classes) == (column in schema.categories)
        require(
            fits and is_right_kind and target.n_outputs == 1, "a forest does not fit its column"
        )
        return ColumnForest(column, estimator)

    constants = {int(column): float(value) for column, value in description["constants"].items()}
    for column, value in constants.items():
        _check_values(schema, column, np.array([value]))
    rounds = [list(map(unpack, forests)) for forests in description["rounds"]]
    complete = list(map(unpack, description["complete"]))
    require(next(unread, None) is None, "it holds more than its forests")
    imputer.imputation_ = Imputation(schema, rounds, complete, constants)
    return imputer


def _check_values(schema: Schema, column: int, values: np.ndarray) -> None:
    require(type(column) is int and 0 <= column < schema.n_features, "it fills no such column")
    if column in schema.categories:
        codes = np.arange(len(schema.categories[column]))
        require(np.isin(values, codes).all(), "it fills a column with an unknown category")
