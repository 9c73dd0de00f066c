"""The sharded plan, as one block of rows sees it.

A block holds its *share* of each node that is too large for one task. It is told how to move rows
among nodes, and is asked for sums over them. Its answers merge exactly with the other blocks'.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from daskforest.core.cart.weighting import balance
from daskforest.core.jit import read_only
from daskforest.core.sharded.reading import UNORDERED, Block, LevelOrders, read_lines
from daskforest.core.tree.sampling import Sample, Sampler, sample_space
from daskforest.core.tree.structure import narrowed

NodeId = tuple[int, int]  # the tree's key, and the node's place in its trunk
Answer = list[tuple[Callable, Any]]  # each part comes with the function that merges a list of them


class Share(NamedTuple):
    rows: np.ndarray
    weights: np.ndarray  # narrowed, since the shares of many trees are held at once
    unit: float
    category_orders: LevelOrders = UNORDERED

    @property
    def bag(self) -> Sample:
        return Sample(self.rows, self.weights.astype(np.int64), self.unit)

    def part(self, chosen: np.ndarray) -> "Share":
        items = np.flatnonzero(chosen)
        return self._replace(rows=self.rows.take(items), weights=self.weights.take(items))


@dataclass(frozen=True)
class Shares:
    by_node: dict[NodeId, Share]  # only where the block has rows

    def __sizeof__(self) -> int:
        return sum(share.rows.nbytes + share.weights.nbytes for share in self.by_node.values())


class Question(NamedTuple):
    node: NodeId
    answer: Callable[[Block, Share], Answer]
    n_bytes: int = 0  # of the answer, roughly


class Move(NamedTuple):
    node: NodeId
    divide: Callable[[Block, Share], Sequence[Share]]
    into: Sequence[NodeId]


def draw_shares(sampler: Sampler, keys: Iterable[int]) -> Shares:
    by_node, space = {}, sample_space(sampler.population.n_rows)
    for key in keys:
        rows, weights, unit = sampler.sample(key, space)
        if len(rows):
            by_node[key, 0] = Share(rows.copy(), narrowed(weights), unit)
    return Shares(by_node)


def make_moves(block: Block, shares: Shares, moves: Iterable[Move]) -> Shares:
    by_node = dict(shares.by_node)
    for move in moves:
        if move.node in by_node:
            parts = zip(move.into, move.divide(block, by_node.pop(move.node)), strict=True)
            by_node.update((node, share) for node, share in parts if len(share.rows))
    return Shares(by_node)


def answer_all(block: Block, shares: Shares, questions: Iterable[Question]) -> dict[NodeId, Answer]:
    held = shares.by_node
    return {q.node: q.answer(block, held[q.node]) for q in questions if q.node in held}


def merge_answers(*blocks: dict[NodeId, Answer]) -> dict[NodeId, Answer]:
    merged = {}
    for node in set().union(*blocks):
        by_part = zip(*(answers[node] for answers in blocks if node in answers), strict=True)
        merged[node] = [(parts[0][0], parts[0][0]([v for _, v in parts])) for parts in by_part]
    return merged


def drop(block: Block, share: Share) -> list[Share]:
    return []


def route(node: tuple[int, float, bool], block: Block, share: Share) -> list[Share]:
    feature, threshold, missing_left = node
    (values,) = read_values(block, share, [feature])
    threshold = np.float64(threshold)  # a Python float would be rounded to the values' type
    left = ~(values > threshold) if missing_left else values <= threshold
    return [share.part(left), share.part(~left)]


def rebalance(totals: list[np.ndarray], block: Block, share: Share) -> list[Share]:
    bag = balance(share.bag, block.y, totals)
    return [share._replace(weights=bag.weights, unit=bag.unit)]


def set_category_orders(orders: LevelOrders, block: Block, share: Share) -> list[Share]:
    return [share._replace(category_orders=orders)]


def read_values(block: Block, share: Share, features: Sequence[int] | np.ndarray) -> np.ndarray:
    values = np.empty((len(features), len(share.rows)), np.promote_types(block.columns.dtype, "f4"))
    read_lines(
        block.source(share.rows, share.category_orders), read_only(np.array(features)), values
    )
    return values
