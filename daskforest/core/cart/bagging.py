"""Bootstrap plus tree: everything that one task does."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from daskforest.core.cart.drafts import finish, root_node
from daskforest.core.cart.growing import Grower
from daskforest.core.cart.levels import LevelCodes, with_category_orders
from daskforest.core.cart.medians import MEDIAN_WEIGHT_BITS
from daskforest.core.cart.ranks import RankedTable, frozen
from daskforest.core.cart.weighting import balance, class_weights, coarsen
from daskforest.core.tree.sampling import Sampler, SampleSpace, sample_space
from daskforest.core.tree.settings import TreeSettings
from daskforest.core.tree.structure import Tree


class _Tools(NamedTuple):
    """One thread's working space."""

    settings: TreeSettings
    grower: Grower
    levels: LevelCodes
    sample_space: SampleSpace


class TrainingTable:
    """All that a tree needs. y is rows x outputs: class codes or numbers. Threads may share it."""

    def __init__(self, ranked: RankedTable, y: np.ndarray, sampler: Sampler) -> None:
        self.ranked, self.y, self.sampler = frozen(ranked), y, sampler
        # Fresh working space costs a page fault for every page, so tasks hand theirs on.
        self._idle: list[_Tools] = []

    def __reduce__(self) -> tuple:
        return TrainingTable, (self.ranked, self.y, self.sampler)

    def __sizeof__(self) -> int:
        return sum(part.nbytes for part in (*self.ranked, self.y) if isinstance(part, np.ndarray))

    def grow_trees(self, settings: TreeSettings, keys: Iterable[int]) -> list[Tree]:
        """Draw a bag and grow a tree for each key."""
        y, trees = self.y, []
        _, grower, levels, space = tools = self._tools_for(settings)
        for key in keys:
            bag = self.sampler.sample(key, space)
            if settings.balance_classes:
                bag = balance(bag, y, class_weights(bag, y, settings.n_classes))
            if settings.criterion == "absolute_error":
                bag = coarsen(bag, MEDIAN_WEIGHT_BITS)
            orders = levels.orders(bag, key)
            table = with_category_orders(self.ranked, orders)
            draft = grower.grow(table, bag, root_node(key), float(bag.weights.sum()))
            trees.append(finish(draft, settings, key, bag.unit, orders))
        self._idle.append(tools)
        return trees

    def _tools_for(self, settings: TreeSettings) -> _Tools:
        try:
            tools = self._idle.pop()
            if tools.settings == settings:
                return tools
        except IndexError:
            pass
        parts = self.ranked, self.y, settings
        n_rows = len(self.y)
        return _Tools(settings, Grower(*parts, n_rows), LevelCodes(*parts), sample_space(n_rows))
