"""Bringing the contents of an older model file up to today's format, a version at a time."""

from daskforest.storage.container import Section


def upgrade(version: int, description: dict, sections: list[Section]) -> None:
    for migrate in _MIGRATIONS[version - 1 :]:
        migrate(description, sections)


def _from_version_1(description: dict, sections: list[Section]) -> None:
    _rename(description, tree_keys="tree_seeds", bags="sample_record")
    _rename(description["schema"], levels="categories")
    description["schema"].update(other_labels=None, ordered=[], formats={}, date_parts=[], zones={})
    description["parameters"]["date_parts"] = False
    _rename(description["settings"], random_cuts="random_splits")
    if description["sample_record"] is not None:
        _rename(description["sample_record"]["sampling"], n_tickets="population_size")
    for tree in sections[2:]:
        _rename(tree, level_count="category_count", level_position="category_position")


def _rename(entries: dict, **new_names: str) -> None:
    for old, new in new_names.items():
        entries[new] = entries.pop(old)


_MIGRATIONS = [_from_version_1]
