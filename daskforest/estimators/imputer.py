"""missForest: each column's missing values are predicted from the other columns, in rounds."""

from collections.abc import Collection, Iterator
from dataclasses import KW_ONLY, dataclass
from functools import partial
from math import inf
from typing import Any, NamedTuple, Self

import dask
import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from daskforest.estimators.base import BaseForest
from daskforest.estimators.columns import categorical_columns
from daskforest.estimators.forests import RandomForestClassifier, RandomForestRegressor
from daskforest.estimators.parameters import check_options
from daskforest.estimators.rows import checked_table, column_survey
from daskforest.estimators.training import fit_forest
from daskforest.graph.blocks import Blocks, array_of, is_lazy, summarise
from daskforest.graph.mapping import map_forest
from daskforest.graph.runner import Runner
from daskforest.graph.tasks import share
from daskforest.tables import containers
from daskforest.tables.imputation import (
    Step,
    apply_step,
    apply_steps,
    encode_dense,
    other_features,
    restore,
)
from daskforest.tables.schema import Schema
from daskforest.tables.survey import Survey, learn_schema

MOST_CATEGORIES = 1000


class ColumnForest(NamedTuple):
    column: int
    estimator: BaseForest

    def step(self) -> Step:
        fitted = self.estimator.fitted_
        return Step(self.column, fitted.schema, fitted.forest, fitted.target)


@dataclass(frozen=True, eq=False, repr=False)
class Imputation:
    """All that an imputer's fit learns."""

    schema: Schema
    rounds: list[list[ColumnForest]]  # of the columns that had missing values
    complete: list[ColumnForest]  # of those that had none, but may in later rows
    constants: dict[int, float]  # for the columns that have no forest


@dataclass(eq=False, repr=False)
class ForestImputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Fill missing numbers, categories and times with random forests, by missForest's method.

    Each round fits a forest for every column that has missing values, fewest first, and predicts
    them from the other columns as filled so far. `transform` applies the same forests in turn.

    Parameters
    ----------
    n_estimators : int, default=100
        The number of trees in each forest.
    max_iter : int, default=10
        The most rounds.
    tol : float, default=0.03
        Stop after a round that moves the filled values less than this, on average. A number's
        move is its squared change over its column's variance, and a changed category counts 1.
        A round that moves them no less than the one before is dropped, and also ends the fit.
    skip_complete : bool, default=False
        Whether to fit no forest for a column with no missing value. Later rows then get its mean
        or its commonest category, as they do for any column of over 1,000 categories.
    max_depth : int or None, default=None
        The greatest depth of a tree.
    min_samples_leaf : int or float, default=1
        The fewest distinct rows in a leaf. A float is a share of the rows.
    max_samples : int, float or None, default=None
        The number of rows that each tree draws. A float is a share.
    categorical_features : array-like or None, default=None
        Columns to read as categories whatever their type, as for the forests.
    n_jobs : int or None, default=None
        The number of threads when there is no Dask client. None is every core.
    random_state : int, RandomState or None, default=None
        The seed.

    Attributes
    ----------
    n_iter_ : int
        The number of rounds kept.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : array of str
        Their names, if they have any.

    Examples
    --------
    >>> import pandas as pd
    >>> from daskforest import ForestImputer
    >>> X = pd.DataFrame({"kind": ["cat", "dog"] * 20, "kg": [4.0, 20.0] * 20})
    >>> new = pd.DataFrame({"kind": [None, "cat"], "kg": [19.0, None]})
    >>> ForestImputer(random_state=0).fit(X).transform(new)
      kind    kg
    0  dog  19.0
    1  cat   4.0
    """

    n_estimators: int = 100
    _: KW_ONLY
    max_iter: int = 10
    tol: float = 0.03
    skip_complete: bool = False
    max_depth: int | None = None
    min_samples_leaf: int | float = 1
    max_samples: int | float | None = None
    categorical_features: Any = None
    n_jobs: int | None = None
    random_state: Any = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Grow the forests, on the active Dask client or else on this machine's threads.

        Parameters
        ----------
        X : table
            Any table that the forests take. Dask input is persisted as numbers during the fit.
        y : None, default=None
            Ignored.

        Returns
        -------
        ForestImputer
            This imputer.

        Examples
        --------
        >>> from daskforest import ForestImputer
        >>> ForestImputer(10).fit([[1.0, 2.0], [2.0, None], [3.0, 6.0]]).n_iter_
        1
        """
        check_options(self)
        schema, values = _read(self, X)
        self.imputation_ = _Fit(self, schema, values).run()
        return self

    def transform(self, X: Any) -> Any:
        """Fill the missing values, and leave all others as they are.

        Parameters
        ----------
        X : table
            Rows with the columns of the fit.

        Returns
        -------
        table
            Those columns: as a pandas frame for any frame, and otherwise in the container of X.
            Lazy for Dask input.

        Examples
        --------
        >>> from daskforest import ForestImputer
        >>> imputer = ForestImputer(10).fit([[1.0, 2.0], [3.0, 6.0]] * 20)
        >>> imputer.transform([[3.0, float("nan")]])
        array([[3., 6.]])
        """
        learnt, schema = self._learnt, self._learnt.schema
        table = schema.match(X, type(self).__name__)
        in_rounds = [forest for forests in learnt.rounds for forest in forests]
        # The rounds' forests never saw a missing value in a complete column, so those come first.
        forests = learnt.complete + in_rounds + learnt.complete
        return map_forest(
            partial(apply_steps, schema, learnt.constants),
            [forest.step() for forest in forests],
            table,
            encode=partial(encode_dense, schema),
            finish=partial(restore, schema),
            meta=_meta(schema, table) if is_lazy(table) else None,
            n_jobs=self.n_jobs,
            cost=len(forests[0].estimator) / 10 if forests else 0,
            label="Imputing",
        )

    @property
    def _learnt(self) -> Imputation:
        check_is_fitted(self)
        return self.imputation_

    @property
    def n_iter_(self) -> int:
        return len(self._learnt.rounds)

    @property
    def n_features_in_(self) -> int:
        return self._learnt.schema.n_features

    @property
    def feature_names_in_(self) -> np.ndarray:
        if self._learnt.schema.names is None:
            raise AttributeError("feature_names_in_ needs a fit on a table with named columns.")
        return np.array(self._learnt.schema.names, object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _read(imputer: ForestImputer, X: Any) -> tuple[Schema, Any]:
    """The table's schema, and its encoded rows as a NumPy array or a persisted Dask one."""
    table = checked_table(X)
    blocks = Blocks.of(table)
    categorical = categorical_columns(imputer.categorical_features, Schema.of(table))
    with Runner(imputer.n_jobs, lazy=blocks.lazy) as runner:

        def survey(counted: Collection[int]) -> Survey:
            return summarise(runner, (blocks, *column_survey(counted)))[0][0]

        schema = learn_schema(table, survey(categorical), survey, categorical, lambda *_: True)
    if not blocks.n_rows:
        raise ValueError("X has no rows.")
    encoded = blocks.map(partial(encode_dense, schema))
    if not encoded.lazy:
        return schema, encoded.parts[0]
    chunks = tuple(encoded.lengths or ()), (schema.n_encoded,)
    return schema, array_of(encoded.parts, chunks, np.float64).persist()


def _meta(schema: Schema, table: Any) -> Any:
    no_rows = np.empty((0, schema.n_features))
    if not containers.is_frame(table):
        from dask.array.utils import meta_from_array

        block = meta_from_array(table)
        return restore(schema, no_rows, no_rows.astype(block.dtype))
    from dask.dataframe.utils import make_meta

    return restore(schema, no_rows, make_meta(table))


class _Fit:
    """The rounds, on encoded rows. A tree takes missing values, so they need no first guess."""

    def __init__(self, imputer: ForestImputer, schema: Schema, values: Any) -> None:
        self.imputer, self.schema, self.values = imputer, schema, values
        self.missing, self.usable = np.isnan(values), np.isfinite(values)
        self.n_missing, self.n_usable = dask.compute(self.missing.sum(0), self.usable.sum(0))
        self.random = check_random_state(imputer.random_state)

    def run(self) -> Imputation:
        order = np.argsort(self.n_missing[: self.schema.n_features], kind="stable").tolist()
        columns = [column for column in order if self.n_usable[column]]
        constants = {c: self._typical_value(c) for c in columns if not self._gets_forest(c)}
        incomplete = [c for c in columns if c not in constants and self.n_missing[c]]
        rounds = list(self._rounds(incomplete))
        complete = [self._grow(c) for c in columns if c not in constants and not self.n_missing[c]]
        return Imputation(self.schema, rounds, complete, constants)

    def _gets_forest(self, column: int) -> bool:
        is_skipped = self.imputer.skip_complete and not self.n_missing[column]
        n_categories = len(self.schema.categories.get(column, ()))
        return self.schema.n_features > 1 and not is_skipped and n_categories <= MOST_CATEGORIES

    def _known_values(self, column: int) -> Any:
        return self.values[:, column][self.usable[:, column]]

    def _typical_value(self, column: int) -> float:
        known = self._known_values(column)
        if column in self.schema.categories:
            return float(np.argmax(np.asarray(np.bincount(known.astype(np.intp)))))
        return float(known.mean())

    def _rounds(self, columns: list[int]) -> Iterator[list[ColumnForest]]:
        last_move = inf
        for number in range(self.imputer.max_iter):
            before, forests = self.values, []
            for column in columns:
                forests.append(self._grow(column))
                self._fill(forests[-1].step())
            move = self._move(before, columns) if number else inf
            if number and move >= last_move:
                self.values = before
                return
            yield forests
            if move < self.imputer.tol or len(columns) < 2:  # a lone column has nothing to gain
                return
            last_move = move

    def _grow(self, column: int) -> ColumnForest:
        imputer, schema = self.imputer, self.schema
        others = other_features(schema, column)
        is_category = column in schema.categories
        unordered = np.flatnonzero(np.take(schema.n_categories or [0], others, mode="clip"))
        estimator = (RandomForestClassifier if is_category else RandomForestRegressor)(
            imputer.n_estimators,
            max_depth=imputer.max_depth,
            min_samples_leaf=imputer.min_samples_leaf,
            max_samples=imputer.max_samples,
            categorical_features=unordered.tolist() or None,
            n_jobs=imputer.n_jobs,
            random_state=int(self.random.randint(2**31)),
        )
        rows = self.values[self.usable[:, column]]
        X, y = rows[:, others], rows[:, column]
        estimator.fitted_ = fit_forest(estimator, X, y, with_intervals=False)
        return ColumnForest(column, estimator)

    def _fill(self, step: Step) -> None:
        if not is_lazy(self.values):
            self.values = apply_step(self.values, self.missing, self.schema, step)
            return
        shared = share(self.schema, "schema"), share(step, "forest")
        filled = self.values.map_blocks(apply_step, self.missing, *shared, meta=np.empty((0, 0)))
        self.values = filled.persist()

    def _move(self, before: Any, columns: list[int]) -> float:
        """How far a filled value has moved since `before`, on average."""
        total = 0
        for column in columns:
            rows = self.missing[:, column]
            change = np.where(rows, self.values[:, column], 0) - np.where(
                rows, before[:, column], 0
            )
            if column in self.schema.categories:
                total += (change != 0).sum()
            else:
                variance = self._known_values(column).var()
                total += (change**2).sum() / np.where(variance > 0, variance, inf)
        return float(total / self.n_missing[columns].sum())
