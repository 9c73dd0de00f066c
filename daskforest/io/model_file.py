"""Saving and loading fitted models, without pickle."""

import os
from typing import Any

import fsspec

from daskforest.estimators.packing import pack_model
from daskforest.io.migrations import upgrade
from daskforest.io.unpacking import unpack_model
from daskforest.storage.atomic import replacing
from daskforest.storage.container import (
    ModelFileError,
    read_container,
    read_verified,
    write_container,
)

# How wrong contents fail, beside the checks: a missing key, a list where a number belongs...
_FAULTS = (ArithmeticError, AttributeError, LookupError, OSError, RecursionError, TypeError)


def save(model: Any, path: str | os.PathLike, **storage_options: Any) -> None:
    """Write a fitted model to a path or an fsspec URL. If that fails, an earlier file is kept."""
    description, sections = pack_model(model)
    with replacing(path, **storage_options) as file:
        write_container(file, description, sections)


def load(path: str | os.PathLike, **storage_options: Any) -> Any:
    """Read a model that `save` wrote. Any other file raises `ModelFileError`, a ValueError."""
    name = os.fspath(path)
    filesystem, place = fsspec.url_to_fs(name, **storage_options)
    with filesystem.open(place) as file:
        body = read_verified(file, name)
    try:
        version, description, sections = read_container(body)
        upgrade(version, description, sections)
        return unpack_model(description, sections)
    except (ValueError, *_FAULTS) as error:
        fault = error if isinstance(error, ValueError) else repr(error)
        raise ModelFileError(f"{name} is not a valid model file: {fault}") from error
