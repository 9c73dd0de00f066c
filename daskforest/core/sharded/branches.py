"""Growing the nodes below a trunk from their gathered rows, with the ordinary grower."""

from copy import deepcopy
from typing import NamedTuple

import numpy as np

from daskforest.core.cart.drafts import Draft, finish
from daskforest.core.cart.growing import Grower
from daskforest.core.cart.levels import with_category_orders
from daskforest.core.cart.ranking import rank_table
from daskforest.core.cart.ranks import frozen
from daskforest.core.sharded.shares import NodeId
from daskforest.core.tree.sampling import Sample
from daskforest.core.tree.settings import TreeSettings
from daskforest.core.tree.structure import Tree


class Bud(NamedTuple):
    """A node below the trunk, with all that growing it needs but its rows."""

    place: NodeId
    node: np.ndarray
    unit: float
    tree_weight: float
    category_orders: dict[int, np.ndarray]

    @property
    def n_rows(self) -> int:
        return int(self.node["rows"][0])


class Nursery:
    """Grows buds of up to `most_rows` rows. Threads may share it."""

    def __init__(self, settings: TreeSettings, most_rows: int) -> None:
        self._settings, self._most_rows = settings, most_rows
        # Fresh working space costs a page fault for every page, so tasks hand theirs on.
        self._idle: list[Grower] = []

    def __reduce__(self) -> tuple:
        return Nursery, (self._settings, self._most_rows)

    def grow(self, bud: Bud, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Draft | Tree:
        settings = self._settings
        table = with_category_orders(frozen(rank_table(X)), bud.category_orders)
        try:
            grower = self._idle.pop()
            grower.change_targets(y)
        except IndexError:
            grower = Grower(table, y, settings, self._most_rows)
        bag = Sample(np.arange(len(y), dtype=np.uint32), weights, bud.unit)
        draft = grower.grow(table, bag, bud.node, bud.tree_weight)
        branch: Draft | Tree
        if is_cut_back_whole(settings):
            branch = deepcopy(draft)
        else:
            branch = finish(draft, settings, bud.place[0], bud.unit, {})
        self._idle.append(grower)
        return branch


def is_cut_back_whole(settings: TreeSettings) -> bool:
    """Then no branch can be finished alone."""
    return bool(settings.max_leaf_nodes or settings.ccp_alpha)
