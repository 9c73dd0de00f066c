"""The files of a store: the record of its one fit, a file for each tree, and an index.

docs/stores.md is the specification.
"""

import hashlib
import io
import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import fsspec

from daskforest.core.tree.structure import Tree
from daskforest.storage.atomic import replacing_on
from daskforest.storage.container import (
    ModelFileError,
    Section,
    read_container,
    read_verified,
    refusing_faults,
    require,
    write_container,
)
from daskforest.storage.tree_checks import check_tree

INDEX = "index"
FIT_ID = re.compile(r"[0-9a-f]{16}")
_FIT_FILE = re.compile(rf"fit-({FIT_ID.pattern})\.json")
_TREE_FILE = re.compile(r"([0-9a-f]{16})\.tree")


@dataclass(frozen=True, repr=False)
class Store:
    filesystem: fsspec.AbstractFileSystem
    root: str

    @classmethod
    def at(cls, place: str | os.PathLike | fsspec.FSMap, **storage_options: Any) -> Store:
        if isinstance(place, fsspec.FSMap):
            return cls(place.fs, place.root)
        return cls(*fsspec.url_to_fs(os.fspath(place), **storage_options))

    def __repr__(self) -> str:
        """Without the file system's options, which may be credentials."""
        return self.filesystem.unstrip_protocol(self.root).removeprefix("file://")

    def path(self, name: str) -> str:
        return f"{self.root.rstrip('/')}/{name}"

    def names(self, folder: str = "") -> list[str]:
        """What a folder holds now, apart from hidden files and unfinished ones."""
        path = self.path(folder).rstrip("/")
        self.filesystem.invalidate_cache()  # other processes write here
        if not self.filesystem.isdir(path):
            return []
        names = (entry.rpartition("/")[2] for entry in self.filesystem.ls(path, detail=False))
        return sorted(
            n for n in names if n and not n.startswith(".") and not n.endswith(".partial")
        )

    def read(self, name: str) -> tuple[int, dict, list[Section]]:
        self.filesystem.invalidate_cache(self.path(name))  # a listing may be older than the file
        data = self.filesystem.cat_file(self.path(name))
        body = read_verified(io.BytesIO(data), f"{self}/{name}")
        with refusing_faults(f"{self}/{name}"):
            return read_container(body)

    def write(self, name: str, description: dict, sections: Iterable[Section]) -> None:
        with replacing_on(self.filesystem, self.path(name)) as file:
            write_container(file, description, sections)

    def fit_ids(self) -> list[str]:
        return [found[1] for found in map(_FIT_FILE.fullmatch, self.names()) if found]

    def recorded_fit(self) -> dict | None:
        """What decides the trees of the fit that this store belongs to. None if it is unused."""
        if ids := self.fit_ids():
            text = self.filesystem.cat_file(self.path(_fit_file(ids[0])))
            with refusing_faults(f"{self}/{_fit_file(ids[0])}"):
                fit = json.loads(text)
                require(digest(fit) == ids[0], "it has been changed")
            return fit
        if self.names() or self.filesystem.isfile(self.root):
            raise ValueError(f"{self} exists and is not a store. Give a new or empty folder.")
        return None

    def claim(self, fit: dict) -> str:
        """Record the fit and return its id, unless another fit got here first."""
        own = digest(fit)
        path = self.path(_fit_file(own))
        if not self.fit_ids():
            self.filesystem.makedirs(self.root, exist_ok=True)
            with replacing_on(self.filesystem, path) as file:
                file.write(_as_bytes(fit))
        # Of two fits that write their records at once, at least the later one sees the other's.
        if (ids := self.fit_ids()) != [own]:
            if own in ids:
                self.filesystem.rm_file(path)
            raise ValueError(f"Another fit has just taken the store {self}. Give each its own.")
        self.filesystem.makedirs(self.path(f"trees-{own}"), exist_ok=True)
        return own


class TreeSize(NamedTuple):
    n_bytes: int
    n_leaves: int

    @classmethod
    def of(cls, tree: Tree) -> TreeSize:
        return cls(tree.__sizeof__(), len(tree.leaf_rows))


@dataclass(frozen=True)
class TreeFolder:
    """One fit's trees, and what a tree from there must agree with before a kernel may walk it."""

    store: Store
    fit_id: str
    n_features: int
    n_categories: tuple[int, ...]  # as in `TreeSettings`
    width: int
    is_regression: bool

    def seeds(self) -> set[int]:
        found = map(_TREE_FILE.fullmatch, self.store.names(f"trees-{self.fit_id}"))
        return {int(name[1], 16) for name in found if name}

    def write(self, trees: list[Tree]) -> list[TreeSize]:
        self._check_reachable()
        for tree in trees:
            self.store.write(self._name(tree.seed), self._header(tree.seed), [tree.arrays()])
        return list(map(TreeSize.of, trees))

    def read(self, seed: int) -> Tree:
        name = self._name(seed)
        try:
            _, header, sections = self.store.read(name)
        except FileNotFoundError:
            self._check_reachable()
            fault = f"{self.store}/{name} is missing. The same fit grows it again."
            raise ModelFileError(fault) from None
        with refusing_faults(f"{self.store}/{name}"):
            (arrays,) = sections
            require(header == self._header(seed), "it holds another tree")
            tree = Tree(seed, self.width, **arrays)
            n_categories = {feature: n for feature, n in enumerate(self.n_categories) if n}
            check_tree(tree, self.n_features, n_categories, dense=self.is_regression)
        return tree

    def measure(self, seed: int) -> TreeSize | None:
        """None unless the tree is there and whole."""
        try:
            return TreeSize.of(self.read(seed))
        except ModelFileError:
            return None

    def _check_reachable(self) -> None:
        if self.fit_id not in self.store.fit_ids():
            raise FileNotFoundError(
                f"The store {self.store} has been removed or replaced, or this machine cannot see "
                "it. A store must be a shared folder or a URL that the client and every worker "
                "reach."
            )

    def _name(self, seed: int) -> str:
        return f"trees-{self.fit_id}/{seed:016x}.tree"

    def _header(self, seed: int) -> dict:
        return {"fit": self.fit_id, "tree_seed": f"{seed:016x}"}


def digest(value: Any) -> str:
    return hashlib.sha256(_as_bytes(value)).hexdigest()[:16]


def _as_bytes(value: Any) -> bytes:
    return json.dumps(value, indent=1, sort_keys=True).encode()


def _fit_file(fit_id: str) -> str:
    return f"fit-{fit_id}.json"
