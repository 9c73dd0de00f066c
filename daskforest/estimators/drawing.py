"""From class_weight, groups, max_samples and replace to the sample that each tree draws."""

import math
import warnings
from numbers import Integral, Real
from typing import Any

import numpy as np

from daskforest.core.tree.sampling import Sampling, weight_unit
from daskforest.estimators.parameters import balances_each_sample, is_stratified
from daskforest.estimators.rows import inspect_rows
from daskforest.graph.dataset import Dataset
from daskforest.tables import scores, weights
from daskforest.tables.targets import Target

SHARE_WITHOUT_REPLACEMENT = 0.632  # as many distinct rows as a bootstrap holds
LARGEST_WEIGHT = 1e100
MAX_DRAWS = 2**32 - 1  # beyond the table's own length
MAX_GROUPED_ROWS = 2**40  # in one tree's sample, counting repeats
EXACT_SUM = 2**52  # the most units of weight that a tree can add up
FEW_DRAWS = 10
DROWNED = 30  # times an output's standard deviation: it then has a thousandth of the say


def weigh_classes(model: Any, data: Dataset, target: Target) -> list[np.ndarray] | None:
    """Each output's class weights, or None if they are all 1 or left to each tree."""
    class_weight = getattr(model, "class_weight", None)
    if class_weight is None or balances_each_sample(model):
        return None
    if is_stratified(model):
        raise ValueError(
            "class_weight and a max_samples by class would both set how much each class counts. "
            "Drop class_weight, and give max_samples more or fewer rows of each class."
        )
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
        found = list(map(_looked_up, dicts, target.classes, strict=True))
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


def choose_sampling(model: Any, data: Dataset, target: Target) -> Sampling:
    if not model.bootstrap:
        return data.sampling(0, True)
    if is_stratified(model):
        return _stratified(model, data, target)
    sampling, asked = data.sampling(1, bool(model.replace)), model.max_samples
    by_weight = sampling.replace and not data.survey.n_groups
    n_units = data.n_rows if by_weight else sampling.population_size
    if isinstance(asked, Integral):
        n_draws = int(asked)
    elif asked is None:
        n_draws = _usual_draws(n_units, sampling.replace)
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
    sampling = sampling._replace(n_draws=n_draws)
    return _with_room_for_repeats(sampling, data) if data.survey.n_groups else sampling


def warn_of_drowned_outputs(data: Dataset, target: Target) -> None:
    """A split's gain is summed over the outputs, so they count by their variances."""
    if target.classes or target.n_outputs == 1:
        return
    units = data.survey.target_units
    tallies = inspect_rows(data, scores.tally_targets, target, units)
    deviations = np.sqrt(scores.total_spread(tallies) / sum(t.weight for t in tallies)) * units
    names, widest = target.names or range(target.n_outputs), deviations.argmax()
    if len(drowned := np.flatnonzero((deviations > 0) & (deviations * DROWNED < deviations.max()))):
        warnings.warn(
            f"The variance of output {names[widest]!r} drowns that of output "
            f"{names[drowned[0]]!r}, which has almost no say in the splits: their standard "
            f"deviations are {deviations[widest]:.3g} and {deviations[drowned[0]]:.3g}. Put the "
            "outputs on one scale, as TransformedTargetRegressor can, or fit a forest for each.",
            stacklevel=2,
        )


def sampling_weights(sampling: Sampling) -> np.ndarray | None:
    """For a stratified sample, how much more often than its share each class is drawn."""
    if not sampling.class_draws:
        return None
    shares = np.maximum(sampling.class_sizes, 1) / sampling.population_size
    return np.divide(sampling.class_draws, sampling.n_draws) / shares


def _usual_draws(n_rows: int, replace: bool) -> int:
    return n_rows if replace else round(SHARE_WITHOUT_REPLACEMENT * n_rows)


def _stratified(model: Any, data: Dataset, target: Target) -> Sampling:
    asked, replace = model.max_samples, bool(model.replace)
    if len(target.classes) != 1:
        raise ValueError(
            f"max_samples={asked!r} draws rows by class, which needs a classifier with one output."
        )
    if data.survey.n_groups:
        raise ValueError(
            f"max_samples={asked!r} draws rows by class, but with groups the trees draw whole "
            'groups. Use class_weight="balanced_subsample" instead.'
        )
    labels, sampling = target.classes[0].tolist(), data.sampling(1, replace)
    n_rows = data.class_sizes(len(labels), False, sampling.weight_unit)
    if asked == "balanced":
        rarest = min(filter(None, n_rows))
        draws = [_usual_draws(rarest, replace) if size else 0 for size in n_rows]
        if rarest < FEW_DRAWS:
            warnings.warn(
                f'max_samples="balanced" gives each tree only {max(draws)} rows of each class, '
                f"because class {labels[n_rows.index(rarest)]!r} has {rarest}. Give a dict of "
                'counts, or use class_weight="balanced_subsample".',
                stacklevel=2,
            )
    else:
        _check_labels("max_samples", asked, labels)
        draws = [
            _class_draws(label, asked.get(label), size, replace)
            for label, size in zip(labels, n_rows, strict=True)
        ]
    return sampling._replace(
        n_draws=sum(draws),
        class_draws=tuple(draws),
        class_sizes=data.class_sizes(len(labels), replace, sampling.weight_unit),
    )


def _class_draws(label: Any, asked: Any, n_rows: int, replace: bool) -> int:
    if asked is None:
        return _usual_draws(n_rows, replace)
    if not (isinstance(asked, Real) and 0 < float(asked) < math.inf):
        raise ValueError(
            f"max_samples must give each class a count or a share above 0, but gives class "
            f"{label!r} {asked!r}."
        )
    n_draws = int(asked) if isinstance(asked, Integral) else max(int(float(asked) * n_rows), 1)
    if n_rows and n_draws > (MAX_DRAWS if replace else n_rows):
        reason = f"the limit is {MAX_DRAWS:,}" if replace else f"replace=False and it has {n_rows}"
        raise ValueError(f"max_samples asks for {n_draws} rows of class {label!r}, but {reason}.")
    return n_draws if n_rows else 0


def _with_room_for_repeats(sampling: Sampling, data: Dataset) -> Sampling:
    """Each draw of a group adds all of its weight, so very many need a coarser unit of weight."""
    repeats = sampling.n_draws / sampling.population_size
    if repeats * data.n_rows > MAX_GROUPED_ROWS:
        raise ValueError(
            f"max_samples asks for {sampling.n_draws:,} groups, or {repeats * data.n_rows:.2g} "
            f"rows for each tree, and the limit is {MAX_GROUPED_ROWS:.2g}. Lower max_samples."
        )
    if not data.survey.weighted or repeats <= 1:
        return sampling
    most_repeats = repeats + 8 * math.sqrt(repeats) + 16  # further is as good as impossible
    unit = sampling.weight_unit
    total = sum(inspect_rows(data, weights.total_weight, unit))
    while most_repeats * (total / unit + data.n_rows) > EXACT_SUM:
        unit *= 2
    return sampling._replace(weight_unit=unit)


def _share_of_weight(share: float, data: Dataset) -> int:
    weighted = data.fingerprint["sample_weight"]
    total = sum(inspect_rows(data, weights.total_weight, _unit(data))) if weighted else data.n_rows
    n_draws = max(int(share * total), 1)
    if n_draws < max(FEW_DRAWS, data.n_rows ** (1 / 3)):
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


def _check_labels(name: str, by_class: dict, labels: list) -> None:
    absent = [label for label in labels if label not in by_class]
    # A fold may lack a class, and a class may lack an entry. Both at once is a misspelt label.
    if absent and not by_class.keys() <= set(labels):
        raise ValueError(
            f"The classes {absent} are not in {name}, which names "
            f"{[label for label in by_class if label not in labels]} instead."
        )


def _looked_up(class_weight: dict, classes: np.ndarray) -> np.ndarray:
    labels = classes.tolist()
    _check_labels("class_weight", class_weight, labels)
    found = np.array([class_weight.get(label, 1.0) for label in labels], np.float64)
    if not (np.isfinite(found) & (found >= 0)).all():
        raise ValueError(f"class_weight must be finite and not negative, but is {class_weight}.")
    return found
