"""The forests, with scikit-learn's conventions."""

from daskforest.estimators.causal import CausalForest
from daskforest.estimators.forests import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)

__all__: list[str] = [
    "CausalForest",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
]
