"""Options read from the estimators' own parameters."""

import ast
from typing import Any

import click

from daskforest import estimators

ESTIMATORS = {
    ("classification", False): estimators.RandomForestClassifier,
    ("classification", True): estimators.ExtraTreesClassifier,
    ("regression", False): estimators.RandomForestRegressor,
    ("regression", True): estimators.ExtraTreesRegressor,
    ("survival", False): estimators.RandomSurvivalForest,
    ("causal", False): estimators.CausalForest,
    ("isolation", False): estimators.IsolationForest,
}
WORDS = {"true": True, "false": False, "none": None}


def estimator_options() -> list[click.Option]:
    by_task = {task: make_estimator(task, False, {}).get_params() for task, _ in ESTIMATORS}
    options = []
    for name in sorted(set().union(*by_task.values())):
        defaults = [f"{each[name]} for {task}" for task, each in by_task.items() if name in each]
        flags = [_flag(name), *["--seed"] * (name == "random_state")]
        options.append(click.Option(flags, metavar="VALUE", help=f"{', '.join(defaults)}."))
    return options


def make_estimator(task: str, extra_trees: bool, options: dict[str, str | None]) -> Any:
    if (task, extra_trees) not in ESTIMATORS:
        raise ValueError(f"--extra-trees does not apply to {task}")
    model = ESTIMATORS[task, extra_trees]()
    given = {name: _value(text) for name, text in options.items() if text is not None}
    if foreign := given.keys() - model.get_params().keys():
        raise ValueError(f"{_flag(min(foreign))} does not apply to {task}; see also --task")
    model.set_params(**given)
    if "oob_score" not in model.get_params():
        return model
    leaves_rows_out = model.bootstrap and (model.replace or model.max_samples is not None)
    return model.set_params(oob_score=given.get("oob_score", leaves_rows_out))


def task_of(model: Any) -> str:
    return next(task for (task, _), kind in ESTIMATORS.items() if isinstance(model, kind))


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _value(text: str) -> Any:
    """A number, list or dict as Python writes it, or else a word."""
    try:
        return ast.literal_eval(text)
    except ValueError, SyntaxError:
        return WORDS.get(text.lower(), text)
