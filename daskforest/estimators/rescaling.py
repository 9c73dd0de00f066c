"""Growing trees on targets so large or small that their squares would overflow or vanish."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from toolz import compose

from daskforest.core.analysis.node_values import scale_values
from daskforest.core.tree.sampling import Sampling
from daskforest.core.tree.settings import TreeSettings
from daskforest.core.tree.structure import Tree
from daskforest.graph.dataset import Dataset
from daskforest.graph.training import Trainer
from daskforest.tables.weights import rescale_targets

PROHIBITIVE = 1e200  # a cost that no split of rescaled targets can pay


class RescalingTrainer(Trainer):
    """Counts the targets in a power of two, which changes no split.

    The trees' values are turned back. Their gains and impurities cannot be, and stay in that unit.
    """

    def __init__(self, data: Dataset, sampling: Sampling, settings: TreeSettings) -> None:
        self._unit = float(data.survey.target_units.max())
        super().__init__(data.amend(rescale_targets, self._unit), sampling, settings)

    def grow(
        self,
        settings: TreeSettings,
        seeds: Sequence[int],
        keep: Callable[[list[Tree]], list] | None = None,
    ) -> list:
        def rescaled(cost: float) -> float:
            second_unit = self._unit if settings.criterion == "squared_error" else 1.0
            return min(cost / self._unit / second_unit, PROHIBITIVE)

        decrease, price = rescaled(settings.min_impurity_decrease), rescaled(settings.ccp_alpha)
        settings = replace(settings, min_impurity_decrease=decrease, ccp_alpha=price)
        turn_back = partial(scale_values, factor=self._unit)
        return super().grow(settings, seeds, compose(keep or list, turn_back))
