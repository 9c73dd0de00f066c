"""`daskforest train`."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dask.system import CPU_COUNT
from pyarrow import types

from daskforest.cli.cluster import local_cluster
from daskforest.cli.describing import describe
from daskforest.cli.parameters import make_estimator
from daskforest.cli.parquet_blocks import TEXT_TYPES
from daskforest.cli.readings import feature_reading, target_reading
from daskforest.cli.report import say
from daskforest.cli.shaping import training_rows
from daskforest.cli.spelling import AS_IS, CATEGORY
from daskforest.cli.survey import Summary, survey
from daskforest.cli.table import Table
from daskforest.estimators.storing import write_index
from daskforest.graph.plan import SURELY_FITS, choose_plan
from daskforest.graph.workers import Capacity, active_client, local_memory
from daskforest.io.model_file import save
from daskforest.storage.atomic import check_writable
from daskforest.tables.text import DEFAULT_FORMATS, FORMATS

MOST_INFERRED_CLASSES = 30  # among whole numbers; text and true/false are always classes


def train(
    table: Table,
    target: str | None,
    event: str | None,
    treatment: str | None,
    output: str | None,
    store: str | None,
    task: str | None,
    ignore: tuple[str, ...],
    include: tuple[str, ...],
    categorical: tuple[str, ...],
    weights: str | None,
    groups: str | None,
    extra_trees: bool,
    **parameters: str | None,
) -> dict[str, Any]:
    if output:
        table.refuse_to_overwrite(output)
        check_writable(output)  # now, not after an hour of training
    task = _task_of_options(task, target, event, treatment, groups)
    given = {"y": target, "event": event, "treatment": treatment}
    given |= {"sample_weight": weights, "groups": groups}
    roles = {role: table.find([name])[0] for role, name in given.items() if name is not None}
    target, ignored = roles.get("y"), {*table.find(ignore), *roles.values()}
    if target is not None and target in (roles.get("event"), roles.get("treatment")):
        raise ValueError(f"{target!r} cannot be the target and also the event or the treatment")
    if unnamed := table.unnamed - ignored:
        say(
            "note", f"a column without a name, such as a saved index, is left out: {min(unnamed)!r}"
        )
    features = [name for name in table.names if name not in ignored | unnamed]
    as_text = {*table.find(categorical), roles.get("groups")}

    names = list(dict.fromkeys([*roles.values(), *features]))
    # The first is the target, if there is one. Its survey also counts the rows.
    summaries = survey(table, [n for n in names if n == names[0] or _needs_survey(table, n)])
    features = _without_row_numbers(features, summaries, {*table.find(include), *as_text})
    if not features:
        goal = "" if target is None else f" {target!r}"
        raise ValueError(f"{table.paths[0]} has no column to learn{goal} from")
    if (
        target is not None and table.head(target, AS_IS).type == pa.binary()
    ):  # as some writers store text
        as_text.add(target)
    readings = {}
    for name in dict.fromkeys([*roles.values(), *features]):
        if name in as_text or not table.is_csv:
            readings[name] = CATEGORY if name in as_text else AS_IS
        elif name in roles.values():
            is_quantity = name != target or task not in (None, "classification")
            readings[name] = target_reading(table.spelling, name, summaries[name], is_quantity)
        else:
            readings[name] = feature_reading(table.spelling, name, summaries[name])

    labels, whole_labels = summaries[names[0]], None
    if target is not None:
        some_labels = table.convert(pa.chunked_array([labels.extremes]), target, readings[target])
        task = _settle_task(task, target, labels, some_labels.drop_null().unique())
        whole_labels = task == "classification" and _are_whole(some_labels)
    model = make_estimator(str(task), extra_trees, parameters | {"store": store and repr(store)})
    if named := [name for name in features if name in as_text]:
        others = model.categorical_features
        others = others if isinstance(others, list | tuple) else ()  # else None or "from_dtype"
        model.set_params(categorical_features=[*others, *named])
    shape = partial(training_rows, list(readings), table.is_csv, whole_labels)
    with ExitStack() as stack:
        n_rows = labels.n_rows if target is None else labels.n_values
        frame = _place(table.frame(list(readings.items()), shape), n_rows, stack)
        columns = {role: frame[name] for role, name in roles.items()}
        if columns.pop("event", None) is not None:
            columns["y"] = frame[[roles["event"], target]]
        model.fit(frame[features], **columns)
        _keep_spelling(model, table, [readings[name] for name in features])
        if output:
            save(model, output)
    report = describe(model)
    return report | {"rows_without_label": labels.n_rows - report["rows"], "model": output or store}


def _task_of_options(
    task: str | None,
    target: str | None,
    event: str | None,
    treatment: str | None,
    groups: str | None,
) -> str | None:
    """The task, unless only the target's values can tell it."""
    for flag, column, its_task in (
        ("--event", event, "survival"),
        ("--treatment", treatment, "causal"),
    ):
        if column is not None and (task := task or its_task) != its_task:
            raise ValueError(f"{flag} does not apply to {task}")
        if column is None and task == its_task:
            raise ValueError(f"--task {task} needs {flag}")
    if task == "isolation" and (target, groups) != (None, None):
        raise ValueError("isolation takes no --target or --groups; --ignore leaves a column out")
    return task


def _keep_spelling(model: Any, table: Table, readings: list[str]) -> None:
    """Forgotten at predict, --missing -999 or --decimal , would silently give other numbers."""
    schema = model.fitted_.schema
    converted = FORMATS.keys() - DEFAULT_FORMATS.values()
    formats = {at: reading for at, reading in enumerate(readings) if reading in converted}
    missing = tuple(filter(None, table.spelling.missing))
    if formats or missing:
        schema = replace(schema, formats=schema.formats | formats, missing=missing)
        model.fitted_ = replace(model.fitted_, schema=schema)
        write_index(model, model.fitted_)


def _needs_survey(table: Table, name: str) -> bool:
    """Parquet knows its types, which leaves only the question of row numbers."""
    dtype = table.head(name, AS_IS).type
    return table.is_csv or types.is_integer(dtype) or name.casefold() == "id"


def _without_row_numbers(
    features: list[str], summaries: dict[str, Summary], wanted: set[str | None]
) -> list[str]:
    """On rows sorted by label, a row's number would be the best feature, and of no use later."""
    kept = []
    for name in features:
        if name not in wanted and name in summaries and summaries[name].numbers_the_rows:
            if name.casefold() == "id":
                say("note", f"{name!r} only numbers the rows, and is left out; --include keeps it")
                continue
            say("note", f"{name!r} may only number the rows; if so, leave it out with --ignore")
        kept.append(name)
    return kept


def _settle_task(task: str | None, target: str, labels: Summary, distinct: pa.Array) -> str:
    if not len(distinct):
        raise ValueError(
            f"no row has a value for {target!r}" if labels.n_rows else "DATA has no rows"
        )
    is_text = distinct.type in TEXT_TYPES
    of_numbers = None if task == "classification" else task
    if types.is_temporal(distinct.type) or (of_numbers and is_text):
        raise ValueError(
            f"{target!r} holds {'text' if is_text else 'times'}: "
            f"{of_numbers or 'regression'} needs numbers, and "
            "classification needs text (see --categorical), whole numbers or true and false"
        )
    if task is None:
        few = len(distinct) <= min(MOST_INFERRED_CLASSES, max(2, labels.n_values // 2))
        is_class = is_text or types.is_boolean(distinct.type) or (few and _are_whole(distinct))
        task = "classification" if is_class else "regression"
        say("note", f"inferred {task} from {target!r}; --task overrides this")
    return task


def _are_whole(labels: pa.Array | pa.ChunkedArray) -> bool:
    if not (types.is_floating(labels.type) or types.is_decimal(labels.type)):
        return types.is_integer(labels.type)
    numbers = pc.drop_null(labels).cast(pa.float64()).to_numpy()
    return bool(((numbers == np.floor(numbers)) & (np.abs(numbers) < 2**53)).all())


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
