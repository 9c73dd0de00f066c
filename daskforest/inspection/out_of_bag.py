"""What the out-of-bag tools share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sklearn.base import is_classifier

from daskforest.core.tree.sampling import Sampling
from daskforest.estimators.base import BaseForest
from daskforest.estimators.training import training_rows
from daskforest.graph.dataset import Dataset


def check_is_forest(model: Any) -> None:
    if not isinstance(model, BaseForest):
        kind = f"{type(model).__module__}.{type(model).__name__}"
        raise TypeError(f"Expected one of daskforest's four estimators, but got a {kind}.")


def leaves_rows_out(sampling: Sampling) -> bool:
    return sampling.n_draws > 0 and (
        sampling.replace or sampling.n_draws < sampling.population_size
    )


def metric_name(model: Any) -> str:
    return "Brier score" if is_classifier(model) else "squared error"


@contextmanager
def out_of_bag_rows(
    model: Any, X: Any, y: Any, sample_weight: Any, groups: Any
) -> Iterator[tuple[Dataset, Sampling]]:
    """The model's training rows, and how its trees drew from them."""
    check_is_forest(model)
    sample_record = model._fitted.sample_record
    if sample_record is not None and not leaves_rows_out(sample_record.sampling):
        raise ValueError(
            "This model has no out-of-bag rows, because every tree saw every row. "
            "Fit it with bootstrap=True and, if replace=False, a smaller max_samples."
        )
    with training_rows(model, X, y, sample_weight, groups) as data:
        yield data, sample_record.sampling
