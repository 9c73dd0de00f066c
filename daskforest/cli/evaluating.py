"""`daskforest evaluate`. Scores are summed block by block, so that rows need not be kept."""

import math
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from daskforest.cli.parameters import task_of
from daskforest.cli.readings import later_readings, target_reading
from daskforest.cli.report import say
from daskforest.cli.scoring import open_model, score_blocks
from daskforest.cli.shaping import has_label, respell
from daskforest.cli.spelling import AS_IS
from daskforest.cli.survey import survey
from daskforest.cli.table import Table
from daskforest.core.analysis.survival import Outcomes
from daskforest.tables.survival import events_and_times
from daskforest.tables.text import ISO, PLAIN


class ClassScores:
    def __init__(self, classes: np.ndarray) -> None:
        self.format = {"O": None, "U": None, "M": ISO}.get(classes.dtype.kind, PLAIN)
        self.classes = pa.array(classes)
        # The last place is for labels that the model has never seen, and so always gets wrong.
        self.rows, self.right = np.zeros((2, len(classes) + 1))
        self.squared_error = 0.0

    def add(self, labels: pa.Array, shares: np.ndarray) -> None:
        n_classes = len(self.classes)
        if self.format is None:
            labels = respell(labels, self.classes)
        elif self.format == PLAIN:
            labels = labels.cast(pa.float64(), safe=False)
        known = self.classes.cast(labels.type, safe=False)
        codes = pc.index_in(labels, known).fill_null(n_classes).to_numpy()
        self.rows += np.bincount(codes, minlength=n_classes + 1)
        self.right += np.bincount(codes, codes == shares.argmax(axis=1), n_classes + 1)
        seen = np.flatnonzero(codes < n_classes)
        self.squared_error += (shares**2).sum() - 2 * shares[seen, codes[seen]].sum() + len(codes)

    def report(self) -> dict[str, float]:
        if self.rows[-1]:
            say("note", f"rows with a label that the model does not know: {self.rows[-1]:,.0f}")
        present = self.rows > 0
        return {
            "accuracy": self.right.sum() / self.rows.sum(),
            "balanced_accuracy": (self.right[present] / self.rows[present]).mean(),
            "brier_score": self.squared_error / self.rows.sum(),
        }


class RegressionScores:
    format = PLAIN

    def __init__(self) -> None:
        self.blocks: list[tuple] = []

    def add(self, labels: pa.Array, values: np.ndarray) -> None:
        y = labels.cast(pa.float64(), safe=False).to_numpy()
        errors = y - values[:, 0]
        self.blocks.append((len(y), y.mean(), y.var(), (errors**2).mean(), np.abs(errors).mean()))

    def report(self) -> dict[str, float]:
        rows, means, variances, squared, absolute = np.transpose(self.blocks)
        shares = rows / rows.sum()
        variance, error = shares @ (variances + (means - shares @ means) ** 2), shares @ squared
        return {
            "r2": 1 - error / variance if variance else math.nan,
            "rmse": math.sqrt(error),
            "mae": shares @ absolute,
        }


class SurvivalScores:
    """Concordance compares every pair of rows, so three numbers of each are kept."""

    format = PLAIN

    def __init__(self) -> None:
        self.blocks: list[tuple] = []

    def add(self, events: pa.Array, labels: pa.Array, values: np.ndarray) -> None:
        y = pd.DataFrame({"event": events.to_pandas(), "time": labels.to_pandas()})
        self.blocks.append((*events_and_times(y), values[:, 0]))

    def report(self) -> dict[str, float]:
        events, times, risks = map(np.concatenate, zip(*self.blocks, strict=True))
        return {
            "events": int(events.sum()),
            "concordance": Outcomes.of(events, times).concordance(risks),
        }


def evaluate(
    table: Table, model_path: str, target: str | None, event: str | None
) -> dict[str, Any]:
    model, table = open_model(model_path, table)
    trained, task = model.fitted_.target, task_of(model)
    if task in ("causal", "isolation"):
        raise ValueError(
            f"evaluate does not apply to {type(model).__name__}, which predicts no column of "
            "DATA: use predict"
        )
    if event is not None and task != "survival":
        raise ValueError(f"--event does not apply to {task}")
    given = {"--event": event, "--target": target} if task == "survival" else {"--target": target}
    if trained.n_outputs > len(given):
        raise ValueError("evaluate scores one target, but this model has several: use predict")
    if None in given.values() and not trained.names:
        raise ValueError(f"the model does not know its target's name: pass {' and '.join(given)}")
    names = [trained.names[at] if name is None else name for at, name in enumerate(given.values())]
    *events, target = table.find(names)

    scores: Any = SurvivalScores() if events else RegressionScores()
    scores = ClassScores(trained.classes[0]) if trained.classes else scores
    n_rows = n_labelled = 0
    requests = [(name, _event_reading(table, name)) for name in events]
    requests += later_readings(table, {target: scores.format}).items()
    for values, columns in score_blocks(model, table, requests):
        labels = columns[-1]
        labelled = np.asarray(has_label(labels))
        n_rows, n_labelled = n_rows + len(labels), n_labelled + int(labelled.sum())
        if labelled.any():
            scores.add(*(column.filter(labelled) for column in columns), values[labelled])
    if not n_labelled:
        raise ValueError(f"no row has a value for {target!r}")
    return {"rows": n_labelled, "rows_without_label": n_rows - n_labelled, **scores.report()}


def _event_reading(table: Table, name: str) -> str:
    if not table.is_csv:
        return AS_IS
    return target_reading(table.spelling, name, survey(table, [name])[name], is_quantity=True)
