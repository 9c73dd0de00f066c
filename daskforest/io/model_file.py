"""Saving and loading fitted models, without pickle."""

import os
from typing import Any

import fsspec

from daskforest.estimators.imputer import ForestImputer
from daskforest.estimators.packing import pack_model
from daskforest.io.imputer_file import IMPUTER, pack_imputer, unpack_imputer
from daskforest.io.migrations import upgrade
from daskforest.io.unpacking import unpack_model
from daskforest.storage.atomic import replacing
from daskforest.storage.container import (
    ModelFileError,
    read_container,
    read_verified,
    refusing_faults,
    write_container,
)
from daskforest.storage.store import INDEX, Store


def save(model: Any, path: str | os.PathLike, **storage_options: Any) -> None:
    """Write a fitted model to one file. If that fails, an earlier file is kept.

    Parameters
    ----------
    model : estimator
        A fitted forest or imputer. A forest in a store is copied a few trees at a time.
    path : str or path
        A path or an fsspec URL.
    **storage_options
        Options of the file system, such as credentials. They are not saved.

    Examples
    --------
    >>> from daskforest import RandomForestRegressor, save
    >>> save(RandomForestRegressor(5).fit([[0], [1]], [2.0, 4.0]), "memory://saved.forest")
    """
    pack = pack_imputer if isinstance(model, ForestImputer) else pack_model
    description, sections = pack(model)
    with replacing(path, **storage_options) as file:
        write_container(file, description, sections)


def load(path: str | os.PathLike | fsspec.FSMap, **storage_options: Any) -> Any:
    """Read a file that `save` wrote, or open a store without reading its trees.

    Parameters
    ----------
    path : str, path or fsspec.FSMap
        The path or fsspec URL of a file, or what a fit was given as `store`.
    **storage_options
        Options of the file system, such as credentials.

    Returns
    -------
    estimator
        The fitted forest or imputer.

    Raises
    ------
    ValueError
        If it is no model, is damaged, or is a store whose fit has not finished.

    Examples
    --------
    >>> from daskforest import RandomForestRegressor, load, save
    >>> save(RandomForestRegressor(5).fit([[0], [1]], [2.0, 4.0]), "memory://five.forest")
    >>> len(load("memory://five.forest"))
    5
    """
    place = Store.at(path, **storage_options)
    filesystem = place.filesystem
    if not filesystem.isfile(place.root) and place.names():
        model = _open_store(place)
        return model.set_params(
            store=filesystem.get_mapper(place.root) if storage_options else path
        )
    with filesystem.open(place.root) as file:
        body = read_verified(file, str(place))
    with refusing_faults(str(place)):
        version, description, sections = read_container(body)
        upgrade(version, description, sections)
        unpack = unpack_imputer if description["estimator"] == IMPUTER else unpack_model
        return unpack(description, sections)


def _open_store(store: Store) -> Any:
    if INDEX not in store.names():
        raise ModelFileError(
            f"The fit in {store} has not finished. Run the same fit again to resume it."
            if store.fit_ids()
            else f"{store} is a folder, and not a daskforest store."
        )
    version, description, sections = store.read(INDEX)
    with refusing_faults(f"{store}/{INDEX}"):
        upgrade(version, description, sections)
        return unpack_model(description, sections, store)
