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
}
WORDS = {"true": True, "false": False, "none": None}


def estimator_options() -> list[click.Option]:
    defaults: dict[str, dict[str, Any]] = {}
    for (task, extra_trees), estimator in ESTIMATORS.items():
        for name, default in estimator().get_params().items():
            if not extra_trees:
                defaults.setdefault(name, {})[task] = default
    return [
        click.Option(
            [_flag(name), *["--seed"] * (name == "random_state")],
            metavar="VALUE",
            help=", ".join(f"{task}: {default}" for task, default in by_task.items()),
        )
        for name, by_task in defaults.items()
    ]


def make_estimator(task: str, extra_trees: bool, options: dict[str, str | None]) -> Any:
    model = ESTIMATORS[task, extra_trees]()
    given = {name: _value(text) for name, text in options.items() if text is not None}
    if foreign := given.keys() - model.get_params().keys():
        raise ValueError(f"{_flag(min(foreign))} does not apply to {task}; see also --task")
    model.set_params(**given)
    leaves_rows_out = model.bootstrap and (model.replace or model.max_samples is not None)
    return model.set_params(oob_score=given.get("oob_score", leaves_rows_out))


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _value(text: str) -> Any:
    """A number, list or dict as Python writes it, or else a word."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return WORDS.get(text.lower(), text)
