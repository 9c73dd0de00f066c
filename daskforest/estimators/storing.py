"""A fit with `store=`: whether the store is this fit's to use, and the index that ends it."""

import json
from dataclasses import asdict
from typing import Any, Protocol

from daskforest import __version__
from daskforest.core.tree.sampling import Sampling
from daskforest.core.tree.settings import TreeSettings
from daskforest.estimators.fitted import Fitted
from daskforest.estimators.packing import pack_index, pack_schema, pack_target
from daskforest.graph.dataset import Dataset
from daskforest.storage.forest import StoredForest, seeds_of
from daskforest.storage.store import INDEX, Store, TreeFolder, digest
from daskforest.tables.schema import Schema
from daskforest.tables.targets import Target

REMEDY = (
    "Nothing was changed. Give another store, or delete this one. A search or cross-validation "
    "makes many fits, so leave store=None there."
)


class TrainingRows(Protocol):
    """What decides a fit's trees, beside their settings."""

    data: Dataset
    schema: Schema
    target: Target
    sampling: Sampling
    seed: int


def open_store(model: Any, earlier: Fitted | None) -> Store | None:
    """The model's store, if it has one. `earlier` is the fit that a warm start adds to."""
    store = None if model.store is None else Store.at(model.store)
    if earlier is not None:
        forest = earlier.forest
        holder = forest.folder.store if isinstance(forest, StoredForest) else None
        if repr(holder) != repr(store):
            raise ValueError(
                f"A warm start keeps trees where they are: the earlier fit had store={holder}, "
                f"and this one has store={store}. Set it back, or set warm_start=False."
            )
        if isinstance(forest, StoredForest) and not forest.folder.seeds() >= set(seeds_of(forest)):
            raise ValueError(
                f"Trees of the earlier fit are gone from the store {store}. Set warm_start=False "
                "to grow them again."
            )
    return store


def recorded_seed(store: Store | None, model: Any) -> int | None:
    """A fit with no `random_state` goes on with the seed that it drew when it began."""
    fit = store.recorded_fit() if store and model.random_state is None else None
    return fit["seed"] if fit else None


def check_store(store: Store, model: Any, training: TrainingRows, settings: TreeSettings) -> None:
    """Refuse a store that holds another fit, or more than this fit would leave there."""
    recorded = store.recorded_fit()
    if recorded is None:
        return
    fit = _describe(training, settings)
    if differing := [name for name in fit if fit[name] != recorded.get(name)]:
        raise ValueError(
            f"The store {store} holds a fit that differs from this one in "
            f"{', '.join(differing)}. {REMEDY}"
        )
    _check_loses_nothing(store, model, model.n_estimators)


def claim_store(store: Store, training: TrainingRows, settings: TreeSettings) -> TreeFolder:
    own = store.claim(_describe(training, settings))
    return tree_folder(store, own, training.schema, training.target)


def tree_folder(store: Store, fit_id: str, schema: Schema, target: Target) -> TreeFolder:
    return TreeFolder(
        store, fit_id, schema.n_encoded, schema.n_categories, target.width, target.is_dense
    )


def write_index(model: Any, fitted: Fitted) -> None:
    if isinstance(fitted.forest, StoredForest):
        folder = fitted.forest.folder
        _check_loses_nothing(folder.store, model, len(fitted.forest))
        folder.store.write(INDEX, *pack_index(model, fitted, folder.fit_id))


def _describe(training: TrainingRows, settings: TreeSettings) -> dict[str, Any]:
    """All that decides the trees or their meaning, as it reads back from JSON."""
    target, fingerprint = training.target, training.data.fingerprint
    labels = [list(map(str, classes)) for classes in target.classes]
    fit = {
        "version": __version__,
        **fingerprint,
        "columns": digest(pack_schema(training.schema)),
        "target": digest([pack_target(target), labels]),
        "sampling": training.sampling._asdict(),
        "seed": training.seed,
        **{name: value for name, value in asdict(settings).items() if name != "n_categories"},
    }
    return json.loads(json.dumps(fit, default=lambda number: number.item()))


def _check_loses_nothing(store: Store, model: Any, n_trees: int | str) -> None:
    if INDEX not in store.names():
        return
    _, finished, _ = store.read(INDEX)
    extras = [name for name in ("oob_score", "quantiles") if finished["parameters"].get(name)]
    lost = [f"{name}=True" for name in extras if not getattr(model, name)]
    if not isinstance(n_trees, str) and n_trees < len(finished["tree_seeds"]):
        lost.append(f"{len(finished['tree_seeds'])} trees")
    if lost:
        raise ValueError(
            f"The store {store} holds a finished model with {' and '.join(lost)}, and this fit "
            f"would replace it with less. {REMEDY}"
        )
