"""The one fit, in steps that a search can repeat: encode the rows, grow trees, finish."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from daskforest.core.analysis.quantiles import LeafSamples, join_leaf_samples
from daskforest.core.tree.forest import Forest
from daskforest.core.tree.sampling import tree_seeds
from daskforest.core.tree.settings import TreeSettings
from daskforest.estimators.auto_size import grow_enough
from daskforest.estimators.drawing import apply_weights, choose_sampling, weigh_classes
from daskforest.estimators.fitted import Fitted, SampleRecord
from daskforest.estimators.out_of_bag import score_out_of_bag
from daskforest.estimators.parameters import check_parameters, choose_seed, tree_settings
from daskforest.estimators.quantiles import collect_leaf_samples
from daskforest.estimators.rows import Encoded, inspect_rows, read_rows
from daskforest.estimators.storing import (
    check_store,
    claim_store,
    open_store,
    recorded_seed,
    write_index,
)
from daskforest.graph.blocks import is_lazy
from daskforest.graph.dataset import Dataset
from daskforest.graph.runner import Runner
from daskforest.graph.storing import grow_into
from daskforest.graph.training import Trainer
from daskforest.storage.forest import as_forest, batches, trees_or_records
from daskforest.tables import precision, weights


def fit_forest(model: Any, X: Any, y: Any, sample_weight: Any, groups: Any) -> Fitted:
    """Leaves `model` as it is, so that a fit which fails changes nothing."""
    earlier = getattr(model, "fitted_", None) if model.warm_start else None
    old = [] if earlier is None else trees_or_records(earlier.forest)
    with start_training(model, X, y, sample_weight, groups, earlier) as training:

        def grow(settings: TreeSettings, start: int, stop: int) -> list:
            return old[start:stop] + training.grow(settings, max(start, len(old)), stop)

        grow_more = partial(grow, training.settings(model))
        if model.n_estimators == "auto":
            trees = max(old, grow_enough(grow_more, training), key=len)
        else:
            trees = grow_more(0, model.n_estimators)
        if len(trees) == len(old):
            warnings.warn(
                "Warm-start fitting without increasing n_estimators does not fit new trees.",
                stacklevel=3,
            )
        fitted = training.finish(model, trees)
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
) -> Iterator["Training"]:
    """`earlier` is the fit that a warm start adds to."""
    check_parameters(model)
    if earlier is not None:
        _check_warm_start(model, earlier)
    with _runner(model, X, y, sample_weight, groups) as runner:
        yield Training(
            model, read_rows(runner, model, X, y, sample_weight, groups, earlier), earlier
        )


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
                "Pass the same X, y, sample_weight and groups as to fit, in the same order."
            )
        yield data


class Training:
    """Encoded rows, ready for any number of forests that draw from them in the same way."""

    def __init__(self, model: Any, rows: Encoded, earlier: Fitted | None) -> None:
        self.schema, self.target, self._earlier = rows.schema, rows.target, earlier
        settings = tree_settings(model, self.schema, self.target, rows.data.n_rows)
        self._class_weights = weigh_classes(model, rows.data, self.target)
        self.data = apply_weights(rows.data, self._class_weights)
        self.sampling = choose_sampling(model, self.data)
        self._store = open_store(model, earlier)
        earlier_seed = earlier.seed if earlier else recorded_seed(self._store, model)
        self.seed = choose_seed(model.random_state, earlier_seed)
        if self._store is not None:
            check_store(self._store, model, self)
        if model.oob_score or model.n_estimators == "auto":
            self._check_out_of_bag()
        self._trainer = Trainer(self.data, self.sampling, settings)

    def settings(self, model: Any) -> TreeSettings:
        return tree_settings(model, self.schema, self.target, self.data.n_rows)

    def grow(self, settings: TreeSettings, start: int, stop: int) -> list:
        """The trees numbered from `start` up to `stop`, or their records if there is a store."""
        seeds = tree_seeds(self.seed, start, stop)
        if self._store is None:
            return self._trainer.grow(settings, seeds)
        folder = claim_store(self._store, self, settings)
        return grow_into(folder, self.data.runner, self._trainer, settings, seeds)

    def finish(self, model: Any, trees: list) -> Fitted:
        """The fitted state for `trees`, which begin with those of a warm start's earlier fit."""
        forest, plan = as_forest(trees), self._trainer.plan
        in_memory = plan.kind != "sharded" or not self.data.lazy
        fitted = Fitted(
            forest,
            self.schema,
            self.target,
            self.settings(model),
            self.seed,
            plan,
            self._record_samples(in_memory) if self._draws_as_before() else None,
            self._too_fine(forest),
            leaf_samples=self._leaf_samples(forest) if getattr(model, "quantiles", False) else None,
        )
        if not model.oob_score:
            return fitted
        score, values = score_out_of_bag(
            self.data,
            forest,
            self.sampling,
            self.target,
            self._class_weights,
            metric=model.oob_score if callable(model.oob_score) else None,
            gather=in_memory,
        )
        return replace(fitted, oob_score=score, oob_values=values)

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
        if not self.sampling.replace and self.sampling.n_draws == self.sampling.population_size:
            raise ValueError(
                "No row can be out of bag when replace=False and max_samples takes them all. "
                "Lower max_samples."
            )

    def _record_samples(self, in_memory: bool) -> SampleRecord:
        fingerprint = self.data.fingerprint
        sample_record = SampleRecord(self.sampling, self.data.n_rows, fingerprint)
        if not (fingerprint["sample_weight"] or fingerprint["groups"]):
            return sample_record
        if not in_memory:
            return replace(sample_record, kept=False)
        row_weights, groups = (
            None if blocks[0] is None else np.concatenate(blocks)
            for blocks in zip(*inspect_rows(self.data, weights.weights_and_groups), strict=True)
        )
        return replace(sample_record, weights=row_weights, groups=groups)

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
            return collect_leaf_samples(forest, self)
        old, new = self._earlier.leaf_samples, forest[len(self._earlier.forest) :]
        if old is None:
            raise ValueError(
                "quantiles=True needs the rows of the earlier trees, which were fitted without "
                "it. Set warm_start=False."
            )
        return join_leaf_samples([old, collect_leaf_samples(new, self)]) if len(new) else old


def _runner(model: Any, *inputs: Any) -> Runner:
    return Runner(model.n_jobs, model.verbose, lazy=any(map(is_lazy, inputs)))


def _check_warm_start(model: Any, earlier: Fitted) -> None:
    if model.n_estimators != "auto" and model.n_estimators < len(earlier.forest):
        raise ValueError(
            f"n_estimators={model.n_estimators} must be at least the {len(earlier.forest)} trees "
            "already fitted when warm_start=True."
        )
