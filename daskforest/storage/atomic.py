"""Writing a file so that readers see all of it or none of it."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import IO, Any
from uuid import uuid4

import fsspec
from fsspec.implementations.local import LocalFileSystem


def replacing(url: str | os.PathLike, **storage_options: Any) -> AbstractContextManager[IO[bytes]]:
    """A file that takes the place of `url` only if the block succeeds."""
    check_writable(url, **storage_options)
    return replacing_on(*fsspec.url_to_fs(os.fspath(url), **storage_options))


@contextmanager
def replacing_on(filesystem: fsspec.AbstractFileSystem, path: str) -> Iterator[IO[bytes]]:
    is_local = isinstance(filesystem, LocalFileSystem)
    if is_local:
        path = os.path.realpath(path)
    draft = f"{path}.{uuid4().hex[:8]}.partial"
    try:
        with filesystem.open(draft, "wb") as file:
            if is_local and os.path.exists(path):
                os.chmod(draft, os.stat(path).st_mode)  # a private file stays private
            yield file
            if is_local:
                file.flush()
                os.fsync(file.fileno())
        (os.replace if is_local else filesystem.mv)(draft, path)
    except BaseException:
        with suppress(Exception):  # the first error is the one to report
            filesystem.rm_file(draft)
        raise


def check_writable(url: str | os.PathLike, **storage_options: Any) -> None:
    filesystem, path = fsspec.url_to_fs(os.fspath(url), **storage_options)
    if filesystem.isdir(path):  # on an object store, the draft would be moved beneath it
        raise IsADirectoryError(f"cannot write {path}: it is a folder, not a regular file")
    if not isinstance(filesystem, LocalFileSystem):
        return
    path = os.path.realpath(path)
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError(f"cannot write {path}: it exists, and is not a regular file")
    if not os.access(os.path.dirname(path), os.W_OK):
        raise OSError(f"cannot write {path}: its folder does not exist or is read-only")
