"""A forest as a recipe: how rows are sampled, what a split maximises, which thresholds are tried,
and what a leaf holds. The grower and the Dask graph take it as given."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskforest.core.tree.criteria.absolute_error import AbsoluteError, Medians, SortedSearch
from daskforest.core.tree.criteria.base import Criterion
from daskforest.core.tree.criteria.causal import Moments, TreatmentEffect
from daskforest.core.tree.criteria.classes import Entropy, Gini
from daskforest.core.tree.criteria.isolation import IsolatingSplitter, Isolation, PathLengths
from daskforest.core.tree.criteria.numbers import Poisson, SquaredError
from daskforest.core.tree.criteria.survival import Hazards, LogRank
from daskforest.core.tree.features import BestSplitter, RandomSplitter, Splitter
from daskforest.core.tree.leaves import ClassShares, LeafModel, Means
from daskforest.core.tree.sampling import Sampling
from daskforest.core.tree.search import HistogramSearch
from daskforest.core.tree.seeds import FEATURES, derive_seed, shuffled
from daskforest.core.tree.settings import TreeSettings
from daskforest.core.tree.stopping import Rules, make_rules
from daskforest.core.tree.table import TableShape


class Registration(NamedTuple):
    criterion: type[Criterion]
    leaves: type[LeafModel]
    search: type[HistogramSearch | SortedSearch] = HistogramSearch
    splitter: Splitter | None = None  # if the settings have no say


# By the name that `criterion=` takes. The leaf model decides which estimators accept it.
CRITERIA = {
    "gini": Registration(Gini, ClassShares),
    "entropy": Registration(Entropy, ClassShares),
    "squared_error": Registration(SquaredError, Means),
    "poisson": Registration(Poisson, Means),
    "absolute_error": Registration(AbsoluteError, Medians, SortedSearch),
    "treatment_effect": Registration(TreatmentEffect, Moments),
    "log_rank": Registration(LogRank, Hazards),
    "isolation": Registration(Isolation, PathLengths, splitter=IsolatingSplitter()),
}


@dataclass(frozen=True)
class Recipe:
    sampling: Sampling
    criterion: type[Criterion]
    splitter: Splitter
    search: type[HistogramSearch | SortedSearch]
    leaves: type[LeafModel]
    settings: TreeSettings
    shape: TableShape

    @property
    def width(self) -> int:
        """The columns of a tree's values."""
        return self.leaves.width(self.settings, self.shape.n_outputs)

    def rules(self, tree_seed: int, tree_weight: float) -> Rules:
        hidden = np.zeros(0, bool)
        if n_seen := self.settings.features_per_tree:
            hidden = shuffled(derive_seed(tree_seed, FEATURES), self.shape.n_features) >= n_seen
        return make_rules(self.settings, tree_weight, hidden)


def make_recipe(sampling: Sampling, settings: TreeSettings, shape: TableShape) -> Recipe:
    criterion, leaves, search, splitter = CRITERIA[settings.criterion]
    if splitter is None:
        splitter = RandomSplitter() if settings.random_splits else BestSplitter()
    return Recipe(sampling, criterion, splitter, search, leaves, settings, shape)
