"""Censored times: splits by log-rank scores, and leaves that hold a hazard.

A row's log-rank score is 1 if it had the event, less its node's cumulative hazard at its time. The
scores sum to zero, and their sum on one side of a split is the log-rank test's "observed minus
expected". Squared error on them maximises that over its permutation variance (Hothorn and Lausen).

A row's *code* is twice the number of event times up to its own, plus 1 if it is censored. Codes
sort as rows leave the risk set. A node's summary lists only the codes that it holds.
"""

from typing import NamedTuple, Self

import numpy as np

from daskforest.core.arrays.buffers import buffer
from daskforest.core.arrays.grouping import GroupingSpace, sum_by_key
from daskforest.core.arrays.moving import take
from daskforest.core.arrays.vectors import vectorised
from daskforest.core.jit import compiled_methods
from daskforest.core.tree.criteria.relabelling import LabelRange, RelabellingCriterion
from daskforest.core.tree.leaves import Entries, LeafModel
from daskforest.core.tree.nodes import NodeRows, NodeStats, Record
from daskforest.core.tree.settings import TreeSettings

U = np.uint64
CODE_BITS = 15
MAX_TIMES = 2 ** (CODE_BITS - 1) - 1
CODES, WEIGHTS = range(2)  # the rows of a summary
_LOWEST_SCORE = -31.0  # a cumulative hazard is at most about the logarithm of the number of rows


def pack_outcomes(codes: np.ndarray, table_scores: np.ndarray) -> np.ndarray:
    """One int32 for a row to carry: its code, below its score in the whole table.

    As a number it is then nearly that score, by which trees order categories.
    """
    share = (np.maximum(table_scores, _LOWEST_SCORE) - _LOWEST_SCORE) / (1 - _LOWEST_SCORE)
    return (share * (2 ** (31 - CODE_BITS) - 1)).astype(np.int32) << CODE_BITS | codes


def had_event(outcomes: np.ndarray) -> np.ndarray:
    return outcomes % 2 == 0


class _Hazard(NamedTuple):
    """A node's Nelson-Aalen estimate."""

    n_codes: np.ndarray  # one number: how much of the summary is in use
    steps: np.ndarray  # beside the summary: the share of those at risk who have the event
    score_of: np.ndarray  # by code
    row_codes: np.ndarray
    grouping: GroupingSpace


@compiled_methods
class LogRank(RelabellingCriterion):
    model: _Hazard

    @classmethod
    def create(cls, settings: TreeSettings, n_outputs: int, n_rows: int) -> Self:
        n_codes = 2 * settings.n_times + 2
        hazard = _Hazard(
            np.zeros(1, np.int64),
            np.zeros(n_codes),
            np.zeros(n_codes),
            buffer(n_rows, dtype=np.int32),
            GroupingSpace.create(n_codes),
        )
        return cls.around(np.zeros((2, n_codes), np.int64), hazard, settings, n_rows)

    @staticmethod
    def encode(y: np.ndarray, settings: TreeSettings) -> np.ndarray:
        """The first output is what `pack_outcomes` gave."""
        return np.ascontiguousarray(y.T[:1], np.int32)

    @staticmethod
    def merge(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        codes, weights = np.hstack([a, b])
        merged = np.empty((2, len(codes)), np.int64)
        return merged[:, : sum_by_key(codes, weights, len(codes), None, merged)].copy()

    def copy_summary(self) -> np.ndarray:
        return self.summary[:, : self.model.n_codes[0]].copy()

    def restore_summary(self, summary: np.ndarray) -> None:
        self.model.n_codes[0] = summary.shape[1]
        self.summary[:, : summary.shape[1]] = summary

    def read_codes(self, rows: NodeRows) -> None:
        for i in vectorised(0, len(rows.ids)):
            self.model.row_codes[i] = rows.targets[0][i] & (1 << CODE_BITS) - 1

    def summarise(self, rows: NodeRows) -> None:
        self.read_codes(rows)
        hazard, codes, n = self.model, self.model.row_codes, len(rows.ids)
        hazard.n_codes[0] = sum_by_key(codes, rows.weights, n, hazard.grouping, self.summary)

    def fit_node(self) -> LabelRange:
        hazard, codes, weights = self.model, self.summary[CODES], self.summary[WEIGHTS]
        weight = 0
        for i in range(U(hazard.n_codes[0])):
            weight += weights[i]
        at_risk, cumulative, low, high = weight, 0.0, np.inf, -np.inf
        for i in range(U(hazard.n_codes[0])):
            is_event = 1 - (codes[i] & 1)
            hazard.steps[i] = step = float(weights[i] * is_event) / float(at_risk)
            cumulative, at_risk = cumulative + step, at_risk - weights[i]
            hazard.score_of[U(codes[i])] = score = is_event - cumulative
            low, high = min(low, score), max(high, score)
        return LabelRange(float(weight), low, high)

    def relabel(self, rows: NodeRows) -> None:
        self.read_codes(rows)
        take(self.model.score_of, self.model.row_codes, len(rows.ids), self.labels[0])


@compiled_methods
class Hazards(LeafModel):
    """Column 0 is the risk: the cumulative hazard, summed over all the table's event times.

    Column j is the hazard at the j-th of those times. A leaf lists only its own events.
    """

    @staticmethod
    def width(settings: TreeSettings, n_outputs: int) -> int:
        return 1 + settings.n_times

    def write(self, criterion: LogRank, stats: NodeStats, node: Record, out: Entries) -> None:
        hazard, summary, first = criterion.model, criterion.summary, U(node.value_start)
        at, width, risk, squares = first + U(1), len(hazard.steps) // 2, 0.0, 0.0
        for i in range(U(hazard.n_codes[0])):
            code, step = summary[CODES, i], hazard.steps[i]
            score = hazard.score_of[U(code)]
            squares += score * score * summary[WEIGHTS, i]
            if step > 0:
                out.columns[at], out.values[at] = code >> 1, step
                at, risk = at + U(1), risk + step * (width - (code >> 1))
        out.columns[first], out.values[first] = 0, risk
        node.value_count, node.impurity = at - first, squares / stats.weight
