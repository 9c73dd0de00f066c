"""All that a fit learns, as plain values."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from daskforest.core.analysis.intervals import Calibration
from daskforest.core.analysis.quantiles import LeafSamples
from daskforest.core.tree.forest import Forest
from daskforest.core.tree.sampling import Population, Sampler, Sampling
from daskforest.core.tree.settings import TreeSettings
from daskforest.graph.plan import Plan
from daskforest.tables.schema import Schema
from daskforest.tables.targets import Target


class UnavailableError(ValueError, AttributeError):
    """This model cannot give the attribute. Being an AttributeError keeps `hasattr` working."""


@dataclass(frozen=True, eq=False)
class SampleRecord:
    """What it takes to recognise the training rows, and to repeat each tree's draw from them."""

    sampling: Sampling
    n_rows: int
    fingerprint: dict[str, str | None]  # of the encoded X, y, sample_weight and groups
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    kept: bool = (
        True  # False if the draw needs those, or the classes, but they stayed on the cluster
    )
    classes: np.ndarray | None = None  # the rows' codes, if the samples are stratified

    def population(self) -> Population:
        return Population(self.n_rows, self.weights, self.groups, classes=self.classes)

    def sampler(self) -> Sampler:
        return Sampler(self.sampling, self.population())


@dataclass(frozen=True, eq=False, repr=False)
class Fitted:
    forest: Forest
    schema: Schema
    target: Target
    settings: TreeSettings
    seed: int
    plan: Plan
    sample_record: (
        SampleRecord | None
    )  # None unless every tree drew in the same way from the same rows
    too_fine: tuple[int, ...] = ()  # features with a split between values equal as float32
    oob_score: float | None = None
    oob_values: Any = None  # rows by value columns; a lazy Dask array under the sharded plan
    leaf_samples: LeafSamples | None = None
    calibration: Calibration | None = None  # a regressor's, if it has out-of-bag rows
    extras: dict[str, np.ndarray] = field(default_factory=dict)  # what only its kind learns
