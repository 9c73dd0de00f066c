"""One pass over DATA that learns what a command must know of its columns before it uses them."""

from dataclasses import dataclass
from functools import reduce

import dask
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from daskforest.cli.spelling import AS_IS
from daskforest.cli.table import Table
from daskforest.tables.text import PLAIN, read_text

N_EXTREMES = 200


@dataclass(frozen=True)
class Run:
    """Enough of a column of whole numbers to tell whether it numbers the rows."""

    least: int
    greatest: int
    rises: bool
    sum_of_squares: int  # modulo 2**64

    def __add__(self, later: Run) -> Run:
        return Run(
            least=min(self.least, later.least),
            greatest=max(self.greatest, later.greatest),
            rises=self.rises and later.rises and self.greatest < later.least,
            sum_of_squares=(self.sum_of_squares + later.sum_of_squares) % 2**64,
        )


@dataclass(frozen=True)
class Summary:
    """Of a column, or of a block of it. Those of blocks add up to the same in any division."""

    n_rows: int
    n_values: int
    # The least and the greatest distinct values. Among text, that is where 007, 31/01/2024 and
    # stray words sort, which are the values that settle a format.
    extremes: pa.Array
    is_plain: bool  # every value is a number as programs write them
    run: Run | None

    def __add__(self, later: Summary) -> Summary:
        if not (self.n_rows and later.n_rows):
            return self if self.n_rows else later
        return Summary(
            n_rows=self.n_rows + later.n_rows,
            n_values=self.n_values + later.n_values,
            extremes=_extremes(pa.concat_arrays([self.extremes, later.extremes])),
            is_plain=self.is_plain and later.is_plain,
            run=self.run and later.run and self.run + later.run,
        )

    @property
    def is_complete(self) -> bool:
        """Whether the extremes are all the distinct values that there are."""
        return len(self.extremes) < 2 * N_EXTREMES

    @property
    def numbers_the_rows(self) -> bool:
        """Whole numbers that only rise, or consecutive ones in any order."""
        if not (run := self.run) or self.n_rows < 3:
            return False
        squares = _sum_of_squares(run.greatest) - _sum_of_squares(run.least - 1)
        is_consecutive = run.greatest - run.least + 1 == self.n_rows
        return run.rises or (is_consecutive and squares % 2**64 == run.sum_of_squares)


def survey(table: Table, names: list[str]) -> dict[str, Summary]:
    if not names:
        return {}
    blocks = dask.compute(*table.parts([(name, AS_IS) for name in names], _summarise_all))
    columns = zip(*blocks, strict=True)
    return {name: reduce(Summary.__add__, each) for name, each in zip(names, columns, strict=True)}


def _summarise_all(columns: list[pa.ChunkedArray]) -> list[Summary]:
    return [summarise(column) for column in columns]


def summarise(column: pa.ChunkedArray) -> Summary:
    if types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    values = column.filter(pc.invert(column.is_null(nan_is_null=True))).combine_chunks()
    numbers = _plain_numbers(values)
    run = _run(numbers) if numbers is not None and len(values) == len(column) else None
    n_values = len(values) if numbers is None else np.count_nonzero(~np.isnan(numbers))
    return Summary(len(column), int(n_values), _extremes(values), numbers is not None, run)


def _plain_numbers(values: pa.Array) -> np.ndarray | None:
    if types.is_integer(values.type) or types.is_floating(values.type):
        return values.to_numpy(zero_copy_only=False)
    if values.type != pa.string():
        return None
    try:
        read_text(values[:16], PLAIN)  # the head nearly always settles a column of words
        return read_text(values, PLAIN)
    except ValueError:
        return None


def _extremes(values: pa.Array) -> pa.Array:
    distinct = values.unique()
    if len(distinct) <= 2 * N_EXTREMES:
        return distinct
    ends = [select(distinct, N_EXTREMES) for select in (pc.bottom_k_unstable, pc.top_k_unstable)]
    return distinct.take(pa.concat_arrays(ends))


def _run(numbers: np.ndarray) -> Run | None:
    if not len(numbers) or not ((numbers == np.floor(numbers)) & (abs(numbers) < 2.0**53)).all():
        return None
    whole = numbers.astype(np.int64)
    return Run(
        least=int(whole.min()),
        greatest=int(whole.max()),
        rises=bool((np.diff(whole) > 0).all()),
        sum_of_squares=int(np.square(whole.view(np.uint64)).sum()),
    )


def _sum_of_squares(last: int) -> int:
    return last * (last + 1) * (2 * last + 1) // 6
