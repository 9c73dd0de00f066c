"""What the out-of-bag tools share."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from daskforest.core.analysis.residuals import ErrorMeasure
from daskforest.core.tree.sampling import Sampling
from daskforest.estimators.out_of_bag import out_of_bag_bias
from daskforest.estimators.training import training_rows
from daskforest.estimators.trials import error_measure
from daskforest.graph.dataset import Dataset

SMALLEST_SQUARED = 1e-140  # errors of smaller targets would round to zero


def reported(measure: ErrorMeasure) -> tuple[str, float]:
    """The name of the error, and the factor that turns it into the user's units if it can."""
    if measure.n_classes:
        return "Brier score", 1.0
    if measure.unit < SMALLEST_SQUARED:
        return f"squared error of y / 2**{math.log2(measure.unit):.0f}", 1.0
    return "squared error", measure.unit**2


@contextmanager
def out_of_bag_rows(
    model: Any, X: Any, y: Any, sample_weight: Any, groups: Any
) -> Iterator[tuple[Dataset, Sampling, ErrorMeasure]]:
    """The model's training rows, how its trees drew from them, and how they count in an error."""
    fitted = model._fitted
    if fitted.sample_record is not None and not fitted.sample_record.sampling.leaves_rows_out:
        raise ValueError(
            "This model has no out-of-bag rows, because every tree saw every row. "
            "Fit it with bootstrap=True and, if replace=False, a smaller max_samples."
        )
    with training_rows(model, X, y, sample_weight, groups) as data:
        sampling = fitted.sample_record.sampling
        if bias := out_of_bag_bias(data, sampling, fitted.target, len(fitted.forest)):
            raise ValueError(f"This model cannot be measured out of bag. {bias}")
        yield data, sampling, error_measure(data, fitted.target, sampling)
