"""The forests, with scikit-learn's conventions."""

from daskforest.estimators.causal import CausalForest
from daskforest.estimators.forests import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from daskforest.estimators.isolation import IsolationForest
from daskforest.estimators.survival import RandomSurvivalForest

__all__: list[str] = [
    "CausalForest",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "IsolationForest",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "RandomSurvivalForest",
]
