"""A causal forest's treatment, which travels as the last column of y."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from daskforest.core.analysis.effects import LEAF_WIDTH
from daskforest.graph.rows import Rows
from daskforest.tables.targets import LARGEST_TARGET, Target


@dataclass(frozen=True, eq=False)
class Outcome(Target):
    @classmethod
    def learn(cls, n_outputs: int, surveys: list) -> Self:
        if n_outputs > 1:
            raise ValueError(
                f"CausalForest takes one outcome, but y has {n_outputs} columns. Fit one for each."
            )
        return cls(n_outputs)

    @property
    def width(self) -> int:
        return LEAF_WIDTH


def encode_treatment(block: Any) -> np.ndarray:
    values = np.asarray(block)
    if pd.isna(values).any():
        raise ValueError("treatment contains NaN or missing values. Drop those rows.")
    try:
        if values.dtype.kind in "cmM":
            raise TypeError(f"it holds {values.dtype}")
        values = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"treatment must hold numbers or booleans ({error}). For labels, say which is the "
            'treated one, as in treatment=(arm == "drug").'
        ) from None
    if not (np.abs(values) <= LARGEST_TARGET).all():
        raise ValueError(f"treatment contains infinity or a value beyond ±{LARGEST_TARGET}.")
    return values


def survey_treatment(block: Any) -> None:
    encode_treatment(block)


def set_targets(rows: Rows, y: np.ndarray) -> Rows:
    return replace(rows, y=rows.part_of(y))
