"""Divide Parquet files into blocks of row groups, whose columns have one type in every file."""

import re
from dataclasses import dataclass
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from fsspec import AbstractFileSystem
from pyarrow import types

TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())
# Nanoseconds, the default for Spark's INT96 times, wrap round outside the years 1677 to 2262.
_FORMAT = ds.ParquetFileFormat(coerce_int96_timestamp_unit="us")
_NO_KEY = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class ParquetBlock:
    fragment: ds.ParquetFileFragment
    keys: dict[str, str | None]  # from folders such as year=2024
    schema: pa.Schema  # of the whole table

    def read(self, names: list[str]) -> list[pa.ChunkedArray]:
        stored = [name for name in dict.fromkeys(names) if name not in self.keys]
        table = self.fragment.to_table(columns=stored, use_threads=False)
        columns = {name: table[name] for name in stored}
        for name, key in self.keys.items():
            columns[name] = pa.chunked_array([pa.repeat(pa.scalar(key, pa.string()), len(table))])
        return [self._conform(name, columns[name]) for name in names]

    def _conform(self, name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
        dtype = self.schema.field(name).type
        if column.type == dtype:
            return column
        if types.is_floating(column.type):
            column = pc.if_else(column.is_nan(), None, column)
        if column.null_count == len(column):
            return pa.chunked_array([pa.nulls(len(column), dtype)])
        if _is_number(column.type) and not (_is_number(dtype) or dtype == pa.string()):
            raise ValueError(
                f"column {name!r} holds numbers in {self.fragment.path}, and {dtype} elsewhere"
            )
        if types.is_dictionary(column.type) and not types.is_dictionary(dtype):
            column = column.cast(pa.dictionary(pa.int32(), dtype))
        return column.cast(dtype, safe=not types.is_floating(dtype))


def parquet_blocks(
    filesystem: AbstractFileSystem, paths: list[str], root: str, block_size: int
) -> list[ParquetBlock]:
    fragments = list(ds.dataset(paths, format=_FORMAT, filesystem=filesystem).get_fragments())
    first = fragments[0]
    for fragment in fragments:
        if absent := set(first.physical_schema.names) ^ set(fragment.physical_schema.names):
            raise ValueError(
                f"column {min(absent)!r} is in only one of {first.path} and {fragment.path}"
            )
    schemas = [fragment.physical_schema for fragment in fragments]
    fields = {
        name: _common_type({schema.field(name).type for schema in schemas})
        for name in first.physical_schema.names
    }
    # Polars keeps a key in the files as well, and there it has its type.
    keys = [_folder_keys(path.removeprefix(root)) for path in paths]
    key_names = dict.fromkeys(name for found in keys for name in found if name not in fields)
    fields |= {name: _key_type({found.get(name) for found in keys}) for name in key_names}
    schema = pa.schema(fields, first.physical_schema.metadata)

    blocks = []
    for fragment, found in zip(fragments, keys, strict=True):
        own_keys = {name: found.get(name) for name in key_names}
        sizes = [max(g.total_byte_size, 8 * g.num_rows * len(schema)) for g in fragment.row_groups]
        step = max(1, block_size // max([1, *sizes]))
        for start in range(0, max(1, len(sizes)), step):
            groups = list(range(len(sizes)))[start : start + step]
            blocks.append(ParquetBlock(fragment.subset(row_group_ids=groups), own_keys, schema))
    return blocks


def _folder_keys(path: str) -> dict[str, str | None]:
    pairs = re.findall(r"([^/=]+)=([^/]*)/", path)
    return {unquote(name): None if key == _NO_KEY else unquote(key) for name, key in pairs}


def _key_type(keys: set[str | None]) -> pa.DataType:
    """Integers only if that loses nothing, as it would of 007."""
    whole = all(key is None or re.fullmatch(r"0|-?[1-9]\d{0,17}", key) for key in keys)
    return pa.int64() if whole else pa.string()


def _common_type(found: set[pa.DataType]) -> pa.DataType:
    """Writers give a column with no values the type null or float, whatever it has elsewhere."""
    found = {dtype for dtype in found if not _is_number(dtype)} or found
    values = {dtype.value_type if types.is_dictionary(dtype) else dtype for dtype in found}
    if values.isdisjoint(TEXT_TYPES):
        schemas = [pa.schema({"column": dtype}) for dtype in values]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    if all(map(types.is_dictionary, found)):
        return pa.dictionary(pa.int32(), pa.string(), all(dtype.ordered for dtype in found))
    return pa.binary() if values <= {pa.binary(), pa.large_binary()} else pa.string()


def _is_number(dtype: pa.DataType) -> bool:
    tests = types.is_integer, types.is_floating, types.is_decimal, types.is_null
    return any(test(dtype) for test in tests)


def unnamed_indexes(schema: pa.Schema) -> set[str]:
    """The columns in which pandas saved an index that had no name."""
    columns = (schema.pandas_metadata or {}).get("columns", [])
    return {column["field_name"] for column in columns if column["name"] is None}
