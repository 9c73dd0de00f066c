"""The one fit, in steps that a search can repeat: encode the rows, grow trees, finish."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from statistics import median_low
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from daskforest.core.analysis.quantiles import LeafSamples, join_leaf_samples
from daskforest.core.tree.forest import Forest
from daskforest.core.tree.sampling import Sampling, tree_seeds
from daskforest.core.tree.settings import TreeSettings
from daskforest.core.tree.structure import Tree
from daskforest.estimators.auto_size import (
    FEWEST_PILOTS,
    best_node_size,
    count_pilots,
    grow_enough,
    node_sizes,
)
from daskforest.estimators.calibration import MOST_TREES, calibrate
from daskforest.estimators.drawing import (
    apply_weights,
    warn_of_drowned_outputs,
    weigh_classes,
)
from daskforest.estimators.fitted import Fitted, SampleRecord
from daskforest.estimators.out_of_bag import out_of_bag_bias, score_out_of_bag
from daskforest.estimators.parameters import (
    balances_each_sample,
    check_parameters,
    choose_seed,
)
from daskforest.estimators.rescaling import RescalingTrainer
from daskforest.estimators.rows import Encoded, inspect_rows, read_rows
from daskforest.estimators.scoring import check_scoring
from daskforest.estimators.storing import (
    check_store,
    claim_store,
    open_store,
    recorded_seed,
    write_index,
)
from daskforest.estimators.trials import Trial, error_measure, fold_masks
from daskforest.graph.blocks import is_lazy
from daskforest.graph.dataset import Dataset
from daskforest.graph.leaves import gather_leaf_samples
from daskforest.graph.rows import join_labels
from daskforest.graph.runner import Runner
from daskforest.graph.storing import grow_into
from daskforest.graph.training import Trainer
from daskforest.storage.forest import as_forest, batches, trees_or_records
from daskforest.tables import precision, weights

TREES_IF_AUTO = 100  # what settings are chosen for, before the number of trees is
AUTO_FOLDS = 3


def fit_forest(
    model: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    groups: Any = None,
    *,
    with_intervals: bool = True,
) -> Fitted:
    """Leaves `model` as it is, so that a fit which fails changes nothing."""
    earlier = getattr(model, "fitted_", None) if model.warm_start else None
    with start_training(model, X, y, sample_weight, groups, earlier) as training:
        settings = training.choose_settings(model)
        trees = training.grow_forest(model, settings)
        if earlier is not None and len(trees) == len(earlier.forest):
            warnings.warn(
                "Warm-start fitting without increasing n_estimators does not fit new trees.",
                stacklevel=3,
            )
        fitted = training.finish(model, settings, trees, with_intervals)
    write_index(model, fitted)
    return fitted


@contextmanager
def start_training(
    model: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    groups: Any = None,
    earlier: Fitted | None = None,
    treatment: Any = None,
) -> Iterator[Training]:
    """`earlier` is the fit that a warm start adds to."""
    check_parameters(model)
    if earlier is not None:
        _check_warm_start(model, earlier)
    with _runner(model, X, y, sample_weight, groups, treatment) as runner:
        rows = read_rows(runner, model, X, y, sample_weight, groups, earlier, treatment)
        yield Training(model, rows, earlier)


@contextmanager
def training_rows(
    model: Any, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
) -> Iterator[Dataset]:
    """A fitted model's own training rows, encoded again. Any other rows are refused."""
    check_is_fitted(model)
    fitted = model.fitted_
    if fitted.sample_record is None:
        raise ValueError(
            "This model has no out-of-bag rows: its trees were merged, or warm-started on other "
            "rows. Fit it in one go."
        )
    with _runner(model, X, y, sample_weight, groups) as runner:
        data = read_rows(runner, model, X, y, sample_weight, groups, fitted).data
        data = apply_weights(data, weigh_classes(model, data, fitted.target))
        known = fitted.sample_record.fingerprint
        if differing := [name for name in known if data.fingerprint[name] != known[name]]:
            raise ValueError(
                f"These are not the model's training rows: they differ in {', '.join(differing)}. "
                "Pass the same X, y, sample_weight and groups as to fit, in the same order. After "
                "a merge or a sort, a Dask frame keeps its order only if it is persisted."
            )
        yield data


class Training:
    """Encoded rows, ready for any number of forests that draw from them in the same way."""

    def __init__(self, model: Any, rows: Encoded, earlier: Fitted | None) -> None:
        self.schema, self.target, self._earlier = rows.schema, rows.target, earlier
        self._settings = model._tree_settings(self.schema, self.target, rows.data.n_rows)
        self.class_weights = weigh_classes(model, rows.data, self.target)
        self.data = apply_weights(rows.data, self.class_weights)
        self.sampling = model._sampling(self.data, self.target)
        self.measure = error_measure(self.data, self.target, self.sampling)
        self._store = open_store(model, earlier)
        earlier_seed = earlier.seed if earlier else recorded_seed(self._store, model)
        self.seed = choose_seed(model.random_state, earlier_seed)
        if model.oob_score or model.n_estimators == "auto":
            self._check_out_of_bag()
        check_scoring(model.oob_score, self.target)
        self._reusable: dict[TreeSettings, list[Tree]] = {}

    @cached_property
    def _trainer(self) -> Trainer:
        trainer = Trainer if self.measure.unit == 1 else RescalingTrainer
        return trainer(self.data, self.sampling, self._settings)

    def resampled(self, model: Any) -> Training:
        """The same rows, drawn as `model` says."""
        sampling = model._sampling(self.data, self.target)
        if sampling == self.sampling:
            return self
        return self.varied(self.data, sampling, self._settings, self.seed)

    def varied(
        self, data: Dataset, sampling: Sampling, settings: TreeSettings, seed: int
    ) -> Training:
        """Another forest's training on the same X."""
        other = copy(self)
        other.data, other.sampling, other.seed = data, sampling, seed
        other._settings, other._reusable = settings, {}
        other.measure = error_measure(data, self.target, sampling)
        vars(other).pop("_trainer", None)
        return other

    def settings(self, model: Any) -> TreeSettings:
        return model._tree_settings(self.schema, self.target, self.data.n_rows)

    def choose_settings(self, model: Any) -> TreeSettings:
        """With `min_samples_split="auto"` resolved, by truncating the first few trees."""
        settings, sizes = self.settings(model), node_sizes(self.data.n_rows)
        if model.min_samples_split != "auto" or len(sizes) == 1:
            return settings
        if self._earlier is not None:
            return replace(settings, min_samples_split=self._earlier.settings.min_samples_split)
        n_trees = TREES_IF_AUTO if model.n_estimators == "auto" else model.n_estimators
        folds = None if self.is_fair_out_of_bag(model) else list(self.fold_masks(AUTO_FOLDS))
        n_pilots, sums = FEWEST_PILOTS if folds or self._store else count_pilots(n_trees), []
        for trial in self.trials(model, folds):
            pilots = trial.grow(settings, 0, n_pilots)
            sums.append(trial.sums(pilots, sizes))
        size = best_node_size(sizes, np.sum(sums, axis=0), n_trees)
        if folds is None and size == settings.min_samples_split:
            self.reuse(settings, pilots)
        return replace(settings, min_samples_split=size)

    def is_fair_out_of_bag(self, model: Any) -> bool:
        """Whether the rows that `model` leaves out of bag can stand for the table."""
        sampling = model._sampling(self.data, self.target)
        return sampling.leaves_rows_out and not out_of_bag_bias(self.data, sampling, self.target)

    def fold_masks(self, cv: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return fold_masks(self.data, self.target, cv, self.seed)

    def trials(
        self, model: Any, folds: list[tuple[np.ndarray, np.ndarray]] | None
    ) -> Iterator[Trial]:
        """One that is scored out of bag, or one for each fold's masks of training and test rows."""
        if folds is None:
            training = self.resampled(model)
            yield Trial(training._grow, self.data, training.sampling, self.measure)
        for trained, tested in folds or ():
            yield Trial(self._on_fold(model, trained)._grow, self.data, tested, self.measure)

    def _on_fold(self, model: Any, trained: np.ndarray) -> Training:
        model = clone(model).set_params(random_state=self.seed, store=None)
        by_weight = model.bootstrap and model.replace and not self.data.survey.n_groups
        if by_weight and model.max_samples is None:
            model.max_samples = int(trained.sum())
        if self.target.classes and not balances_each_sample(model):
            model.class_weight = None  # the rows' weights hold it already
        data = self.data.amend(weights.keep_rows, trained)
        if not data.survey.max_weight:
            raise ValueError("A fold of cv has no training row with a positive weight.")
        return Training(model, Encoded(data, self.schema, self.target), None)

    def reuse(self, settings: TreeSettings, trees: list[Tree]) -> None:
        """Spare `grow_forest` the first trees, which a trial grew from the same rows."""
        self._reusable = {settings: trees}

    def grow_forest(self, model: Any, settings: TreeSettings) -> list:
        """As many trees as `model` asks for, beginning with those of a warm start's earlier fit."""
        if self._store is not None:
            check_store(self._store, model, self, settings)
        old = [] if self._earlier is None else trees_or_records(self._earlier.forest)

        def grow(start: int, stop: int) -> list:
            return old[start:stop] + self.grow(settings, max(start, len(old)), stop)

        if model.n_estimators != "auto":
            return grow(0, model.n_estimators)
        if self.is_fair_out_of_bag(model):
            return max(old, grow_enough(grow, next(self.trials(model, None))), key=len)
        trials = self.trials(model, list(self.fold_masks(AUTO_FOLDS)))
        counts = [len(grow_enough(partial(trial.grow, settings), trial)) for trial in trials]
        return grow(0, max(median_low(counts), len(old)))

    def grow(self, settings: TreeSettings, start: int, stop: int) -> list:
        """The trees numbered from `start` up to `stop`, or their records if there is a store."""
        if self._store is None:
            ready = self._reusable.get(settings, [])
            return ready[start:stop] + self._grow(settings, max(start, len(ready)), stop)
        folder, seeds = claim_store(self._store, self, settings), tree_seeds(self.seed, start, stop)
        return grow_into(folder, self.data.runner, self._trainer, settings, seeds)

    def _grow(self, settings: TreeSettings, start: int, stop: int) -> list[Tree]:
        seeds = tree_seeds(self.seed, start, stop, self.sampling.bag_size)
        return self._trainer.grow(settings, seeds)

    def finish(
        self, model: Any, settings: TreeSettings, trees: list, with_intervals: bool = True
    ) -> Fitted:
        """The fitted state for the trees of `grow_forest`."""
        forest, plan = as_forest(trees), self._trainer.plan
        fitted = Fitted(
            forest,
            self.schema,
            self.target,
            settings,
            self.seed,
            plan,
            self._record_samples(self.fits_in_memory) if self._draws_as_before() else None,
            self._too_fine(forest),
            leaf_samples=self._leaf_samples(forest) if getattr(model, "quantiles", False) else None,
        )
        return model._finish_fit(self, fitted, with_intervals)

    @property
    def fits_in_memory(self) -> bool:
        """Whether the model may keep something for each row."""
        return self._trainer.plan.kind != "sharded" or not self.data.lazy

    def add_out_of_bag(self, model: Any, fitted: Fitted, with_intervals: bool) -> Fitted:
        """A regressor's calibration, and the score and predictions if they were asked for."""
        warn_of_drowned_outputs(self.data, self.target)
        forest = fitted.forest
        if with_intervals and fitted.sample_record and self._can_calibrate():
            calibration = calibrate(self.data, forest, self.sampling, fitted.leaf_samples)
            fitted = replace(fitted, calibration=calibration)
        if not model.oob_score:
            return fitted
        score, values = score_out_of_bag(
            self.data,
            forest,
            self.sampling,
            self.target,
            self.class_weights,
            scoring=None if isinstance(model.oob_score, bool | np.bool_) else model.oob_score,
            gather=self.fits_in_memory,
        )
        return replace(fitted, oob_score=score, oob_values=values)

    def _can_calibrate(self) -> bool:
        if self.target.classes or not self.sampling.leaves_rows_out:
            return False
        return not out_of_bag_bias(self.data, self.sampling, self.target, MOST_TREES)

    def _draws_as_before(self) -> bool:
        if self._earlier is None:
            return True
        sample_record, now = self._earlier.sample_record, (self.sampling, self.data.fingerprint)
        return (
            sample_record is not None and (sample_record.sampling, sample_record.fingerprint) == now
        )

    def _check_out_of_bag(self) -> None:
        if not self._draws_as_before():
            raise ValueError(
                "Out-of-bag scores need every tree to draw from the same rows in the same way, "
                "and this warm start changes the rows or the draw. Set oob_score=False and a "
                "number for n_estimators, or warm_start=False."
            )
        if not self.sampling.leaves_rows_out:
            raise ValueError(
                "No row can be out of bag when replace=False and max_samples takes them all. "
                "Lower max_samples."
            )

    def _record_samples(self, in_memory: bool) -> SampleRecord:
        fingerprint = self.data.fingerprint
        sample_record = SampleRecord(self.sampling, self.data.n_rows, fingerprint)
        if not (fingerprint["sample_weight"] or fingerprint["groups"] or self.sampling.class_draws):
            return sample_record
        if not in_memory:
            return replace(sample_record, kept=False)
        y, row_weights, groups = join_labels(*inspect_rows(self.data, weights.labels_of))
        n_classes = len(self.sampling.class_draws)
        classes = y[:, 0].astype(np.min_scalar_type(n_classes)) if n_classes else None
        return replace(sample_record, weights=row_weights, groups=groups, classes=classes)

    def _too_fine(self, forest: Forest) -> tuple[int, ...]:
        found = set(self._earlier.too_fine if self._earlier else ())
        if crowded := self.data.on_first_rows(precision.crowded_features):
            for batch in batches(forest):
                thresholds = precision.thresholds_on(crowded, batch.trees)
                found.update(*inspect_rows(self.data, precision.split_too_finely, thresholds))
                if found.issuperset(crowded):
                    break
        return tuple(sorted(found))

    def _leaf_samples(self, forest: Forest) -> LeafSamples:
        if self._earlier is None or self._draws_as_before():
            return gather_leaf_samples(self.data, forest)
        old, new = self._earlier.leaf_samples, forest[len(self._earlier.forest) :]
        if old is None:
            raise ValueError(
                "quantiles=True needs the rows of the earlier trees, which were fitted without "
                "it. Set warm_start=False."
            )
        return join_leaf_samples([old, gather_leaf_samples(self.data, new)]) if len(new) else old


def _runner(model: Any, *inputs: Any) -> Runner:
    return Runner(model.n_jobs, model.verbose, lazy=any(map(is_lazy, inputs)))


def _check_warm_start(model: Any, earlier: Fitted) -> None:
    if model.n_estimators != "auto" and model.n_estimators < len(earlier.forest):
        raise ValueError(
            f"n_estimators={model.n_estimators} must be at least the {len(earlier.forest)} trees "
            "already fitted when warm_start=True."
        )
