"""From class_weight, groups, max_samples and replace to the draw that each tree makes."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np

from daskforest.core.tree.sampling import Sampling, weight_unit
from daskforest.estimators.rows import inspect_rows
from daskforest.graph.dataset import Dataset
from daskforest.tables import weights
from daskforest.tables.targets import Target

SHARE_WITHOUT_REPLACEMENT = 0.632  # as many distinct rows as a bootstrap holds
LARGEST_WEIGHT = 1e100
MAX_DRAWS = 2**32 - 1  # beyond the table's own length


def weigh_classes(model: Any, data: Dataset, target: Target) -> list[np.ndarray] | None:
    """Each output's class weights, or None if they are all 1 or left to each tree."""
    class_weight = getattr(model, "class_weight", None)
    if class_weight is None or (class_weight == "balanced_subsample" and model.bootstrap):
        return None
    if isinstance(class_weight, str):
        blocks = inspect_rows(data, weights.class_totals, target.n_classes, _unit(data))
        found = [_balanced(np.sum(totals, axis=0)) for totals in zip(*blocks, strict=True)]
    else:
        dicts = [class_weight] if isinstance(class_weight, dict) else class_weight
        if len(dicts) != target.n_outputs or not all(isinstance(each, dict) for each in dicts):
            raise ValueError(
                f"class_weight must be a list of dicts, one for each of the {target.n_outputs} "
                f"outputs, but is {class_weight!r}."
            )
        found = list(map(_looked_up, dicts, target.classes))
    return None if all((each == 1).all() for each in found) else found


def apply_weights(data: Dataset, class_weights: list[np.ndarray] | None) -> Dataset:
    """Class weights folded into the rows' weights, and groups with no weight taken out."""
    if class_weights:
        data = data.amend(weights.weigh_classes, class_weights)
        if not data.survey.max_weight:
            raise ValueError("class_weight leaves every row with a weight of zero.")
    if not 1 / LARGEST_WEIGHT <= data.survey.max_weight <= LARGEST_WEIGHT:
        raise ValueError(
            f"The largest weight is {data.survey.max_weight:g}, but must lie between "
            f"{1 / LARGEST_WEIGHT:g} and {LARGEST_WEIGHT:g}. Rescale the weights."
        )
    if data.survey.n_groups and data.fingerprint["sample_weight"]:
        kept = np.unique(np.concatenate(inspect_rows(data, weights.weighted_groups)))
        if len(kept) < data.survey.n_groups:
            data = data.amend(weights.keep_groups, kept)
    return data


def choose_sampling(model: Any, data: Dataset) -> Sampling:
    if not model.bootstrap:
        return data.sampling(0, True)
    sampling, asked = data.sampling(1, bool(model.replace)), model.max_samples
    by_weight = sampling.replace and not data.survey.n_groups
    n_units = data.n_rows if by_weight else sampling.population_size
    if isinstance(asked, Integral):
        n_draws = int(asked)
    elif asked is None:
        n_draws = n_units if sampling.replace else round(SHARE_WITHOUT_REPLACEMENT * n_units)
    elif by_weight:
        n_draws = _share_of_weight(asked, data)
    else:
        n_draws = max(int(asked * n_units), 1)
    if n_draws > n_units and not sampling.replace:
        units = "groups" if data.survey.n_groups else "rows"
        raise ValueError(
            f"max_samples={asked} asks for {n_draws} {units} without replacement, but only "
            f"{n_units} have weight. Lower max_samples, or set replace=True."
        )
    if n_draws > max(n_units, MAX_DRAWS):
        raise ValueError(
            f"max_samples={asked} asks for {n_draws:,} draws for each tree. A fraction is taken "
            "of the total weight: give the number of draws as an int."
        )
    return sampling._replace(n_draws=n_draws)


def _share_of_weight(share: float, data: Dataset) -> int:
    weighted = data.fingerprint["sample_weight"]
    total = sum(inspect_rows(data, weights.total_weight, _unit(data))) if weighted else data.n_rows
    n_draws = max(int(share * total), 1)
    if n_draws < max(10, data.n_rows ** (1 / 3)):
        warnings.warn(
            f"max_samples={share} of a total weight of {total:g} is a low number of draws "
            f"({n_draws}) for each tree. Give max_samples as an int to set the number directly.",
            stacklevel=2,
        )
    return n_draws


def _unit(data: Dataset) -> float:
    return weight_unit(data.survey.max_weight, data.n_rows)


def _balanced(totals: np.ndarray) -> np.ndarray:
    even = totals.sum() / np.count_nonzero(totals)
    return np.divide(even, totals, out=np.ones(len(totals)), where=totals > 0)


def _looked_up(class_weight: dict, classes: np.ndarray) -> np.ndarray:
    labels = classes.tolist()
    unweighted = [label for label in labels if label not in class_weight]
    # A fold may lack a class, and a class may lack a weight. Both at once is a misspelt label.
    if unweighted and not class_weight.keys() <= set(labels):
        raise ValueError(
            f"The classes {unweighted} are not in class_weight, which names "
            f"{[label for label in class_weight if label not in labels]} instead."
        )
    found = np.array([class_weight.get(label, 1.0) for label in labels], np.float64)
    if not (np.isfinite(found) & (found >= 0)).all():
        raise ValueError(f"class_weight must be finite and not negative, but is {class_weight}.")
    return found
