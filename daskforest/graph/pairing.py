"""Reading X together with whatever else has a value for each row, so that the rows stay paired.

Dask promises no order for the rows that come out of a shuffle (a merge, a sort, a new index). Two
selections from one frame, turned into tasks apart, are shuffled apart and come out in two orders.
So frames are joined in one task for each partition first. Inputs whose order is not then the same
by construction must give evidence: their indexes agree, and both reads give the same rows.
"""

import re
import warnings
import zlib
from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from toolz import identity

from daskforest.graph.blocks import (
    Blocks,
    Origin,
    count_rows,
    is_lazy,
    is_sparse,
    join_tables,
    summarise,
)
from daskforest.graph.runner import Runner
from daskforest.graph.tasks import graph_of, tasks

CHECKED_ROWS = 256  # of a block of a table; no reordering worth the name leaves them all in place

# Shuffles, as expressions and as tasks. Their order depends on timing, or on how the optimiser
# has partitioned their input.
_SHUFFLE_EXPRESSIONS = {"SimpleShuffle", "HashJoinP2P", "BroadcastJoin"}
_SHUFFLE_TASKS = re.compile(
    r"zpartd|(shuffle|hash-join)-transfer|(group|split|inter)-\w*(shuffle|broadcastjoin)"
)
_PERSIST = "Persist the table first (`table = table.persist()`), and take them all from that."


class _Lineage(NamedTuple):
    """The steps that decide the order of an input's rows."""

    shuffles: frozenset[str]
    steps: frozenset[str] | None = None  # all that may move a row; None if they are not known


class _Mark(NamedTuple):
    """What the first read notes of a block."""

    checksum: int | None
    labels: tuple[int, int] | None  # sums of its index's hashes: plain, and times the positions
    identifies_rows: bool


def read_together(
    runner: Runner, inputs: Mapping[str, Any], surveys: Mapping[str, tuple] | None = None
) -> tuple[dict[str, Blocks], dict[str, list]]:
    """Each input's blocks, paired by row position, and the results of its survey.

    A survey is `(function,)` or `(function, merge)`, as in `summarise`. All share one read with
    the checks. Whatever is later made of the blocks must be computed in one graph.
    """
    blocks, lineages = _as_blocks(inputs)
    jobs = {name: (blocks[name], *survey) for name, survey in (surveys or {}).items()}
    first, *others = lineages.values()
    any_lazy = any(each.lazy for each in blocks.values())
    if not any_lazy:
        _warn_if_indexes_disagree(inputs)
    in_one_order = all(first.steps and lineage == first for lineage in others)
    marked = list(blocks.values()) if any_lazy and not in_one_order else []
    results = summarise(runner, *jobs.values(), *((each, _mark) for each in marked))
    if marked:
        marks = dict(zip(blocks, results[len(jobs) :], strict=True))
        blocks = _checked(blocks, lineages, marks)
    return blocks, dict(zip(jobs, results, strict=False))


def in_repeatable_order(blocks: dict[str, Blocks]) -> dict[str, Blocks]:
    """The blocks of `read_together`, for work that keeps X and the others in separate tasks.

    After the loss of a worker a shuffle is run again, and gives another order. So its rows are
    sorted by their values in X; those that tie have the same prediction.
    """
    origin = blocks["X"].origin
    joined = join_tables(list(blocks.values())) if origin and origin.shuffled else None
    if joined is None:
        return blocks
    tuples = joined.map(_sort_by_values, list(blocks)).parts
    return {
        name: Blocks(tasks("select", getitem, [(part, at) for part in tuples]), None, lazy=True)
        for at, name in enumerate(blocks)
    }


def _sort_by_values(partitions: tuple, names: list[str]) -> tuple:
    check_lengths(dict(zip(names, map(len, partitions), strict=True)))
    X = partitions[names.index("X")]
    order = pd.util.hash_pandas_object(X, index=False).to_numpy().argsort()
    return tuple(partition.iloc[order] for partition in partitions)


def check_lengths(lengths: Mapping[str, int]) -> None:
    (first, n_rows), *others = lengths.items()
    for name, length in others:
        if length != n_rows:
            raise ValueError(
                f"{first} and {name} have inconsistent numbers of samples: "
                f"{first} has {n_rows} rows and {name} has {length}."
            )


def _as_blocks(inputs: Mapping[str, Any]) -> tuple[dict[str, Blocks], dict[str, _Lineage]]:
    frames = {name: data for name, data in inputs.items() if _is_dask_frame(data)}
    joined = _join(frames)
    blocks, lineages = {}, {}
    for name, data in inputs.items():
        blocks[name], lineages[name] = joined.get(name) or _alone(data)
    return blocks, lineages


def _is_dask_frame(data: Any) -> bool:
    return is_lazy(data) and not hasattr(data, "chunks")


def _alone(data: Any) -> tuple[Blocks, _Lineage]:
    blocks = Blocks.of(data)
    keys = graph_of(blocks.parts) if blocks.lazy else ()
    names = {str(key[0] if isinstance(key, tuple) else key) for key in keys}
    return blocks, _Lineage(frozenset(filter(_SHUFFLE_TASKS.search, names)))


def _join(frames: dict[str, Any]) -> dict[str, tuple[Blocks, _Lineage]]:
    """Nothing, unless the frames have the same number of partitions also once optimised."""
    if len(frames) < 2 or len({frame.npartitions for frame in frames.values()}) > 1:
        return {}
    joined, operands = _as_tuples(list(frames.values()))
    if len({_trace(operand).shuffles for operand in operands}) > 1:
        # The optimiser gave each selection its own narrower copy of a shuffle.
        joined, operands = _as_tuples(_with_shared_steps_fenced(list(frames.values())))
    if len(operands) != len(frames) or len({operand.npartitions for operand in operands}) > 1:
        return {}
    tuples = joined.to_delayed()
    found = {}
    for at, (name, operand) in enumerate(zip(frames, operands, strict=True)):
        parts = tasks("select", getitem, [(part, at) for part in tuples])
        lineage = _trace(operand)
        origin = Origin(tuples, at, shuffled=bool(lineage.shuffles))
        found[name] = Blocks(parts, None, lazy=True, origin=origin), lineage
    return found


def _as_tuples(frames: list) -> tuple[Any, list]:
    """A collection of tuples of partitions, and each frame's expression as optimised in it."""
    import dask.dataframe as dd

    joined = dd.map_partitions(
        _as_tuple,
        *frames,
        meta=(None, object),
        align_dataframes=False,
        enforce_metadata=False,
        transform_divisions=False,
        token="pair-rows",
    )
    return joined, joined.optimize(fuse=False).expr.dependencies()


def _with_shared_steps_fenced(frames: list) -> list:
    """The frames, with a function after the last step that they share: no rewrite passes that."""
    from dask.dataframe.dask_expr import new_collection

    shared = set.intersection(*({step._name for step in frame.expr.walk()} for frame in frames))
    candidates = [step for step in frames[0].expr.walk() if step._name in shared]
    last = max(candidates, key=lambda step: len(list(step.walk())), default=None)
    if last is None or not _is_dask_frame(table := new_collection(last)):
        return frames
    fence = table.map_partitions(identity, meta=table._meta, enforce_metadata=False).expr
    return [new_collection(frame.expr.substitute(last, fence)) for frame in frames]


def _as_tuple(*partitions: Any) -> tuple:
    return partitions


def _trace(expression: Any) -> _Lineage:
    shuffles, steps, seen, pending = set(), set(), set(), [expression]
    while pending:
        step = pending.pop()
        if step._name in seen:
            continue
        seen.add(step._name)
        kinds = {kind.__name__ for kind in type(step).__mro__}
        if kinds & _SHUFFLE_EXPRESSIONS:
            shuffles.add(step._name)
        if not kinds & {"Elemwise", "Filter"}:
            steps.add(step._name)
        # A total or a small table that is sent to every partition moves no rows.
        broadcasts = "Blockwise" in kinds and step.npartitions > 1
        pending += [one for one in step.dependencies() if not broadcasts or one.npartitions > 1]
    return _Lineage(frozenset(shuffles), frozenset(steps))


def _checked(
    blocks: dict[str, Blocks], lineages: dict[str, _Lineage], marks: dict[str, list[_Mark]]
) -> dict[str, Blocks]:
    """The blocks, which now refuse to be read with other rows than they first had."""
    check_lengths({name: each.n_rows for name, each in blocks.items()})
    labels = {name: _join_labels(marks[name], each.lengths or []) for name, each in blocks.items()}
    first, *others = blocks
    for name in others:
        if lineages[name].shuffles == lineages[first].shuffles:
            continue
        identified = all(mark.identifies_rows for mark in marks[first] + marks[name])
        if not (identified and labels[name] == labels[first]):
            raise ValueError(
                f"The rows of {first} and {name} cannot be paired: Dask shuffles them apart (for a "
                f"merge, a sort or a new index), and keeps no order in doing so. {_PERSIST}"
            )
    if pair := _find_disagreement(labels):
        raise ValueError(
            f"{_disagreement(*pair)} so the rows cannot be paired by position. Take both from one "
            "Dask frame: dd.from_pandas sorts a frame by its index, unless sort=False."
        )
    shuffles = {lineage.shuffles for lineage in lineages.values()}
    if len(shuffles) == 1 and any(shuffles):  # each read has its own order, the same for all
        return blocks
    return {name: _guarded(name, each, marks[name]) for name, each in blocks.items()}


def _guarded(name: str, blocks: Blocks, marks: list[_Mark]) -> Blocks:
    if not blocks.lazy:
        return blocks
    calls = [(part, name, mark.checksum) for part, mark in zip(blocks.parts, marks, strict=True)]
    return replace(blocks, parts=tasks("check-rows", _unchanged, calls), origin=None)


def _unchanged(block: Any, name: str, checksum: int) -> Any:
    if _checksum(block) != checksum:
        raise ValueError(
            f"{name} changed between two reads, so its rows cannot be paired with the other "
            f"inputs. If it is random, fix its seed, or else persist it. {_PERSIST}"
        )
    return block


def _mark(block: Any) -> _Mark:
    index = _index_of(block)
    if index is None:
        return _Mark(_checksum(block), None, False)
    # A merge numbers its rows afresh, in whatever order they came.
    renumbered = not any(index.names) and index.is_monotonic_increasing and len(index) > 1
    return _Mark(_checksum(block), _hash_labels(index), index.is_unique and not renumbered)


def _checksum(block: Any) -> int | None:
    n_rows = count_rows(block)
    rows = slice(None, None, max(n_rows // CHECKED_ROWS, 1))
    if is_sparse(block):
        values = block.tocsr()[rows].data
    elif isinstance(block, pd.DataFrame | pd.Series):
        values = block.iloc[rows].to_numpy()
    elif isinstance(block, np.ndarray):
        values = np.asarray(block[rows])
    else:  # only a local table comes in another form, and that is not read again
        return None
    return zlib.crc32(_as_bytes(values), n_rows % 2**32)


def _as_bytes(values: np.ndarray) -> bytes:
    if values.dtype.kind in "OT":
        return repr(values.tolist()).encode()
    return values.tobytes()


def _index_of(data: Any) -> pd.Index | None:
    return data.index if isinstance(data, pd.DataFrame | pd.Series) else None


def _hash_labels(index: pd.Index) -> tuple[int, int]:
    hashes = pd.util.hash_pandas_object(index, categorize=False).to_numpy()
    return int(hashes.sum()), int(hashes @ np.arange(len(hashes), dtype=np.uint64))


def _join_labels(marks: list[_Mark], lengths: list[int]) -> tuple[int, int] | None:
    """What `_hash_labels` would give for the whole index."""
    plain = placed = 0
    for mark, start in zip(marks, accumulate(lengths, initial=0), strict=False):
        if mark.labels is None:
            return None
        plain += mark.labels[0]
        placed += mark.labels[1] + start * mark.labels[0]
    return plain % 2**64, placed % 2**64


def _find_disagreement(labels: Mapping[str, tuple[int, int] | None]) -> tuple[str, str] | None:
    """Two inputs whose indexes hold the same labels in different orders."""
    seen: dict[int, tuple[str, int]] = {}
    for name, hashes in labels.items():
        if hashes is not None:
            other, order = seen.setdefault(hashes[0], (name, hashes[1]))
            if order != hashes[1]:
                return other, name
    return None


def _disagreement(first: str, second: str) -> str:
    return f"The indexes of {first} and {second} hold the same labels in different orders,"


def _warn_if_indexes_disagree(inputs: Mapping[str, Any]) -> None:
    indexes = {name: data.index for name, data in inputs.items() if _index_of(data) is not None}
    first = next(iter(indexes.values()), None)
    if all(index.equals(first) for index in indexes.values()):
        return
    if pair := _find_disagreement({name: _hash_labels(index) for name, index in indexes.items()}):
        warnings.warn(
            f"{_disagreement(*pair)} and the rows are paired by position. To pair them by label, "
            f"pass {pair[1]}.loc[{pair[0]}.index].",
            stacklevel=2,
        )
