"""Cut Parquet files into blocks of row groups."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from fsspec import AbstractFileSystem

TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())


@dataclass(frozen=True)
class ParquetBlock:
    fragment: ds.ParquetFileFragment
    schema: pa.Schema  # of the whole table, with the columns that folders such as year=2024 give

    @property
    def names(self) -> list[str]:
        """An index that pandas stored without a name is a column without one."""
        return ["" if name.startswith("__index_level_") else name for name in self.schema.names]

    def read(self, requests: list[tuple[str, str]]) -> list[pa.ChunkedArray]:
        table = self.fragment.to_table(self.schema, columns=list(dict(requests)), use_threads=False)
        return [_convert(table[name], kind) for name, kind in requests]

    def no_rows(self, requests: list[tuple[str, str]]) -> list[pa.ChunkedArray]:
        table = self.schema.empty_table()
        return [_convert(table[name], kind) for name, kind in requests]


def _convert(column: pa.ChunkedArray, kind: str) -> pa.ChunkedArray:
    """Parquet knows its types, so only a request for text changes one."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if kind != "text":
        return column
    return pc.if_else(column.is_null(nan_is_null=True), None, column.cast(pa.string()))


def parquet_blocks(
    filesystem: AbstractFileSystem, paths: list[str], root: str, block_size: int
) -> list[ParquetBlock]:
    dataset = ds.dataset(
        paths, format="parquet", filesystem=filesystem, partitioning="hive", partition_base_dir=root
    )
    fragments = list(dataset.get_fragments())
    # A column may be integers in one file and floats, for a gap, in the next.
    schemas = [dataset.schema, *(fragment.physical_schema for fragment in fragments)]
    schema = pa.unify_schemas(schemas, promote_options="permissive")
    blocks = []
    for fragment in fragments:
        if absent := set(fragments[0].physical_schema.names) ^ set(fragment.physical_schema.names):
            raise ValueError(
                f"column {min(absent)!r} is in only one of {fragments[0].path} and {fragment.path}"
            )
        sizes = [max(g.total_byte_size, 8 * g.num_rows * len(schema)) for g in fragment.row_groups]
        step = max(1, block_size // max([1, *sizes]))
        for first in range(0, max(1, len(sizes)), step):
            groups = list(range(len(sizes)))[first : first + step]
            blocks.append(ParquetBlock(fragment.subset(row_group_ids=groups), schema))
    return blocks


def stored_kind(dtype: pa.DataType) -> str:
    if pa.types.is_boolean(dtype):
        return "boolean"
    if pa.types.is_timestamp(dtype) or pa.types.is_date(dtype):
        return "datetime"
    if pa.types.is_duration(dtype):
        return "duration"
    if pa.types.is_dictionary(dtype) or dtype in TEXT_TYPES:
        return "text"
    return "number"  # the estimator refuses what is not
