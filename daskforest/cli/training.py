"""`daskforest train`."""

import unicodedata
import warnings
from contextlib import ExitStack
from functools import partial
from typing import Any

from dask.system import CPU_COUNT

from daskforest.cli.cluster import local_cluster
from daskforest.cli.describing import describe
from daskforest.cli.labels import Labels, survey_labels
from daskforest.cli.parameters import make_estimator
from daskforest.cli.report import say
from daskforest.cli.shaping import training_rows
from daskforest.cli.table import Table
from daskforest.graph.plan import SURELY_FITS, choose_plan
from daskforest.graph.workers import Capacity, active_client, local_memory
from daskforest.io.model_file import save
from daskforest.storage.atomic import check_writable


def train(
    table: Table,
    target: str,
    output: str,
    task: str | None,
    ignore: tuple[str, ...],
    categorical: tuple[str, ...],
    weights: str | None,
    groups: str | None,
    extra_trees: bool,
    **parameters: str | None,
) -> dict[str, Any]:
    table.refuse_to_overwrite(output)
    check_writable(output)  # now, not after an hour of training
    given = {"y": target, "sample_weight": weights, "groups": groups}
    roles = {role: table.find([name])[0] for role, name in given.items() if name is not None}
    target, unused = roles["y"], {"", *table.find(ignore), *roles.values()}
    features = [name for name in table.names if name not in unused]
    if not features:
        raise ValueError(f"{table.paths[0]} has no column to learn {target!r} from")
    if "" in table.names:
        say("note", "a column without a name is left out")

    names = list(dict.fromkeys([*roles.values(), *features]))
    as_text = {*table.find(categorical), roles.get("groups")}
    kinds = dict.fromkeys(names, "text") | table.kinds([n for n in names if n not in as_text])
    labels = survey_labels(table, target, kinds[target])
    task = _settle_task(task, labels, target, kinds[target])
    model = make_estimator(task, extra_trees, parameters)
    if task == "classification" and labels.padded and kinds[target] == "number":
        kinds[target] = "text"
    whole_labels = task == "classification" and kinds[target] == "number" and labels.whole

    frame = table.frame(
        list(kinds.items()), partial(training_rows, names, table.is_csv, whole_labels)
    )
    with ExitStack() as stack:
        frame = _place(frame, labels.n_labelled, stack)
        model.fit(frame[features], **{role: frame[name] for role, name in roles.items()})
        save(model, output)
    _warn_of_lookalikes(model.fitted_.schema)
    return describe(model) | {
        "rows_without_label": labels.n_rows - labels.n_labelled,
        "model": output,
    }


def _settle_task(task: str | None, labels: Labels, target: str, kind: str) -> str:
    if not labels.n_labelled:
        raise ValueError(
            f"no row has a value for {target!r}" if labels.n_rows else "DATA has no rows"
        )
    if kind in ("datetime", "duration") or (task == "regression" and kind == "text"):
        raise ValueError(
            f"{target!r} holds {kind} values: regression needs numbers, and classification needs "
            "text (see --categorical), whole numbers or true and false"
        )
    if task is None:
        task = labels.infer_task(kind)
        say("note", f"inferred {task} from {target!r}; --task overrides this")
    return task


def _place(frame: Any, n_rows: int, stack: ExitStack) -> Any:
    """A small table is read once and kept. One too large for threads goes where it can spill."""
    n_bytes = 8 * n_rows * len(frame.columns)
    if n_bytes <= SURELY_FITS:
        return frame.persist()
    if active_client() is None:
        machine = Capacity(CPU_COUNT, local_memory(), CPU_COUNT)
        if choose_plan(n_rows, n_bytes, machine, on_cluster=False).kind == "sharded":
            say("note", "the table may not fit in memory, so it will spill to temporary files")
            stack.enter_context(local_cluster(local_memory()))
    return frame


def _warn_of_lookalikes(schema: Any) -> None:
    for feature, levels in schema.categories.items():
        seen: dict[str, str] = {}
        for level in levels.to_pylist():
            key = unicodedata.normalize("NFKC", level).casefold().rstrip(".")
            if seen.setdefault(key, level) != level:
                warnings.warn(
                    f"column {schema.label(feature)} has both {seen[key]!r} and {level!r}, "
                    "which count as different values",
                    stacklevel=1,
                )
                break
