"""The tasks of the sharded plan. Each reads one group of shards, or what such tasks gave.

Trees are known by their place in the batch that is being grown, and nodes by their `UpperNodes`.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import accumulate, chain, pairwise, product, starmap
from typing import Any, NamedTuple

import numpy as np

from daskforest import __version__
from daskforest.core.tree.block import Block, join_blocks, unranked
from daskforest.core.tree.categories import Orders
from daskforest.core.tree.fit import grow_node, make_trees
from daskforest.core.tree.grower import GrowerPool
from daskforest.core.tree.node_arrays import NodeArrays
from daskforest.core.tree.nodes import root_nodes
from daskforest.core.tree.passes import Answer, Question, visit
from daskforest.core.tree.ranking import RankedColumns, join_columns
from daskforest.core.tree.recipe import Recipe
from daskforest.core.tree.sampling import Offset, Sample, Sampler
from daskforest.core.tree.structure import narrowed
from daskforest.core.tree.thresholds import SortedValues
from daskforest.core.tree.upper_nodes import TreeContext, UpperNodes
from daskforest.graph.rows import Rows
from daskforest.graph.workers import check_version

NodeId = tuple[int, int]  # the tree, and the node in it
Questions = list[tuple[Orders | None, dict[int, Question]]]  # by tree
Answers = dict[NodeId, Answer]


@dataclass(frozen=True, eq=False)
class Job:
    recipe: Recipe
    keep: Callable
    growers: GrowerPool = field(default_factory=GrowerPool)
    version: str = __version__


class Shard(NamedTuple):
    block: Block
    sampler: Sampler


def make_shard(recipe: Recipe, labels: Rows, offset: Offset, columns: Any, start: int) -> Shard:
    """`columns` is the raw rows, or ranked columns in which these rows begin at `start`."""
    if recipe.splitter.is_ranked:
        X = join_columns(columns.map(lambda piece: piece.rows(start, start + len(labels))))
    else:
        X = RankedColumns(unranked(columns.X), None)
    block = Block(*X, labels.X, recipe.criterion.encode(labels.y, recipe.settings))
    return Shard(block, labels.sampler(recipe.sampling, offset))


@dataclass(frozen=True)
class NodeSamples:
    """For each shard of a group and each tree, the rows of its nodes. Also the last answers."""

    by_shard: list[list[dict[int, Sample]]]
    answers: Answers = field(default_factory=dict)

    def __sizeof__(self) -> int:
        return sum(sample.rows.nbytes + sample.weights.nbytes for sample in self._samples())

    def __reduce__(self) -> tuple:
        """As two arrays: Dask takes as long to spill a small array as a large one."""
        samples = self._samples() or [Sample(np.empty(0, np.uint32), np.empty(0, np.uint8), 1.0)]
        rows, weights, _ = zip(*samples, strict=True)
        shapes = [
            [{node: (len(one.rows), one.unit) for node, one in nodes.items()} for nodes in trees]
            for trees in self.by_shard
        ]
        return _unpack_samples, (
            np.concatenate(rows),
            np.concatenate(weights),
            shapes,
            self.answers,
        )

    def _samples(self) -> list[Sample]:
        return [one for trees in self.by_shard for nodes in trees for one in nodes.values()]


def _unpack_samples(
    rows: np.ndarray, weights: np.ndarray, shapes: list[list[dict]], answers: Answers
) -> NodeSamples:
    spans = _spans(n for trees in shapes for nodes in trees for n, _ in nodes.values())

    def sample(unit: float) -> Sample:
        span = next(spans)
        return Sample(rows[span].copy(), weights[span].copy(), unit)  # each is freed on its own

    by_shard = [
        [{node: sample(unit) for node, (_, unit) in nodes.items()} for nodes in trees]
        for trees in shapes
    ]
    return NodeSamples(by_shard, answers)


def draw_samples(shards: Sequence[Shard], seeds: Sequence[int]) -> NodeSamples:
    def draw(sampler: Sampler, seed: int) -> dict[int, Sample]:
        rows, weights, unit = sampler.sample(seed)
        return {0: Sample(rows, narrowed(weights), unit)} if len(rows) else {}

    return NodeSamples([[draw(shard.sampler, seed) for seed in seeds] for shard in shards])


def change_samples(
    function: Callable, shards: Sequence[Shard], held: NodeSamples, by_tree: Sequence
) -> NodeSamples:
    """Each root's sample becomes `function(block, sample, by_tree[tree])`."""
    return NodeSamples(
        [
            [
                {0: function(shard.block, n[0], arg)} if n else {}
                for n, arg in zip(t, by_tree, strict=True)
            ]
            for shard, t in zip(shards, held.by_shard, strict=True)
        ]
    )


def measure_samples(
    function: Callable,
    merge: Callable,
    shards: Sequence[Shard],
    held: NodeSamples,
    by_tree: Sequence,
) -> list[list]:
    """For each tree, the merged `function(block, sample, by_tree[tree])`, if it has rows here."""
    results: list[list] = [[] for _ in by_tree]
    for shard, trees in zip(shards, held.by_shard, strict=True):
        for found, nodes, argument in zip(results, trees, by_tree, strict=True):
            if nodes:
                found[:] = [reduce(merge, found, function(shard.block, nodes[0], argument))]
    return results


def start_trees(job: Job, trees: list[tuple[TreeContext, int]], max_rows: int) -> list[UpperNodes]:
    with job.growers.borrow(job.recipe) as grower:
        return [UpperNodes(grower, tree, root_nodes([tree.seed]), n, max_rows) for tree, n in trees]


def list_questions(trees: list[UpperNodes]) -> Questions:
    return [(upper.tree.orders, upper.questions) for upper in trees]


def answer_questions(
    job: Job, shards: Sequence[Shard], held: NodeSamples, questions: Questions
) -> NodeSamples:
    by_shard, answers = [[dict(nodes) for nodes in trees] for trees in held.by_shard], Answers()
    asking = [(tree, *pair) for tree, pair in enumerate(questions) if pair[1]]
    with job.growers.borrow(job.recipe) as grower:
        for shard, trees in zip(shards if asking else [], by_shard, strict=False):
            plain_view = shard.block.view(None, job.recipe.settings)
            for tree, orders, asked in asking:
                view = shard.block.view(orders, job.recipe.settings) if orders else plain_view
                found = visit(grower, view, trees[tree], asked)
                _merge_into(answers, {(tree, n): found[n] for n in found}, job, questions)
    return NodeSamples(by_shard, answers)


def merge_answers(job: Job, questions: Questions, *parts: Answers) -> Answers:
    merged = Answers()
    for part in parts:
        _merge_into(merged, part, job, questions)
    return merged


def _merge_into(merged: Answers, more: Answers, job: Job, questions: Questions) -> None:
    for (tree, node), answer in more.items():
        if (tree, node) in merged:
            answer = questions[tree][1][node].merge(job.recipe, merged[tree, node], answer)
        merged[tree, node] = answer


def advance_trees(job: Job, trees: list[UpperNodes], *parts: Answers) -> list[UpperNodes]:
    answers = merge_answers(job, list_questions(trees), *parts)
    trees = [upper.copy() if upper.questions else upper for upper in trees]  # tasks are pure
    with job.growers.borrow(job.recipe) as grower:
        for tree, upper in enumerate(trees):
            if upper.questions:
                upper.advance(grower, {node: answers[tree, node] for node in upper.questions})
    return trees


def subtree_sizes(trees: list[UpperNodes]) -> dict[NodeId, int] | None:
    """The rows of each subtree, once no upper node has a question left."""
    if any(upper.questions for upper in trees):
        return None
    nodes = ((tree, node) for tree, upper in enumerate(trees) for node in upper.subtrees)
    return {(tree, node): int(trees[tree].nodes[node][0].n_rows) for tree, node in nodes}


@dataclass(frozen=True)
class Piece:
    """Rows of some subtrees, end to end: many small arrays are slow to store or send."""

    block: Block
    weights: np.ndarray
    spans: dict[NodeId, slice]

    def __sizeof__(self) -> int:
        return self.block.__sizeof__() + self.weights.nbytes


def _spans(lengths: Iterable[int]) -> Iterator[slice]:
    return starmap(slice, pairwise(accumulate(lengths, initial=0)))


def gather_rows(
    shards: Sequence[Shard], held: NodeSamples, first_shard: int, nodes: list[NodeId]
) -> list[Piece]:
    """A piece for each shard that has rows of these nodes."""
    pieces = []
    for shard, trees in zip(shards, held.by_shard[first_shard:], strict=False):
        samples = {(tree, node): trees[tree][node] for tree, node in nodes if node in trees[tree]}
        if samples:
            rows, weights, _ = zip(*samples.values(), strict=True)
            spans = dict(zip(samples, _spans(map(len, rows)), strict=True))
            block = shard.block.take(np.concatenate(rows))
            pieces.append(Piece(block, np.concatenate(weights), spans))
    return pieces


def select_rows(gathered: Sequence[list[Piece]], nodes: list[NodeId]) -> list[Piece]:
    """The rows of these nodes, in one piece or none. Only one gathered part is open at a time."""
    pieces = [piece for part in gathered for piece in _join_rows_of(nodes, part)]
    return _join_rows_of(nodes, pieces) if len(pieces) > 1 else pieces


def _join_rows_of(nodes: list[NodeId], pieces: list[Piece]) -> list[Piece]:
    blocks, weights, lengths = [], [], Counter[NodeId]()
    for node, piece in product(nodes, pieces):
        if span := piece.spans.get(node):
            blocks.append(piece.block.part(span))
            weights.append(piece.weights[span])
            lengths[node] += span.stop - span.start
    spans = dict(zip(lengths, _spans(lengths.values()), strict=True))
    return [Piece(join_blocks(blocks), np.concatenate(weights), spans)] if blocks else []


def grow_subtrees(
    job: Job, trees: list[UpperNodes], nodes: list[NodeId], selected: Sequence[list[Piece]]
) -> dict[NodeId, NodeArrays]:
    check_version(__version__, "A worker", wanted=job.version)
    pieces, grown = list(chain(*selected)), {}
    with job.growers.borrow(job.recipe) as grower:
        for tree, node in nodes:
            (piece,), upper = _join_rows_of([(tree, node)], pieces), trees[tree]
            rows = np.arange(len(piece.block), dtype=np.uint32)
            sample, root = Sample(rows, piece.weights, upper.tree.unit), upper.nodes[node]
            grown[tree, node] = grow_node(grower, piece.block, upper.tree, root, sample)
    return grown


def assemble_trees(
    trees: list[UpperNodes], wanted: range, grown: Sequence[dict[NodeId, NodeArrays]]
) -> list[NodeArrays]:
    subtrees = {node: arrays for part in grown for node, arrays in part.items()}
    return [
        trees[tree].assemble({node: subtrees[tree, node] for node in trees[tree].subtrees})
        for tree in wanted
    ]


def find_thresholds(values: Sequence[SortedValues], trees: list[NodeArrays]) -> list[tuple]:
    """For each tree, the splits that these values can give thresholds to, and those."""
    thresholds = [grown.threshold.copy() for grown in trees]
    for some in values:
        for grown, out in zip(trees, thresholds, strict=True):
            some.set_thresholds(grown.neighbours, out)
    found = [
        np.isnan(t.threshold) & ~np.isnan(new) for t, new in zip(trees, thresholds, strict=True)
    ]
    return [(splits, new[splits]) for splits, new in zip(found, thresholds, strict=True)]


def finish_trees(
    job: Job, upper: list[UpperNodes], wanted: range, trees: list[NodeArrays], *found: list[tuple]
) -> list:
    finished = []
    for tree, grown, *parts in zip(wanted, trees, *found, strict=True):
        thresholds = grown.threshold.copy()
        for splits, values in parts:
            thresholds[splits] = values
        grown = grown._replace(threshold=thresholds)
        context = upper[tree].tree
        finished += make_trees(job.recipe, [context.seed], context.orders, grown, grown.ends())
    return job.keep(finished)
