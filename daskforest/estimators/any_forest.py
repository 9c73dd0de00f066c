"""What every kind of forest has, and the points at which a kind may depart from the one fit."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from daskforest.core.tree.sampling import Sampling
from daskforest.core.tree.settings import TreeSettings
from daskforest.estimators.attributes import FittedAttributes
from daskforest.estimators.drawing import choose_sampling
from daskforest.estimators.fitted import Fitted
from daskforest.estimators.parameters import Option, tree_settings
from daskforest.estimators.prediction import map_rows, trace_paths
from daskforest.estimators.summary import SummaryMixin
from daskforest.estimators.training import Training
from daskforest.graph.dataset import Dataset
from daskforest.graph.mapping import Walk, find_leaves
from daskforest.graph.storing import in_memory
from daskforest.tables.schema import Schema
from daskforest.tables.targets import Target


class AnyForest(FittedAttributes, SummaryMixin, BaseEstimator):
    """A kind declares its parameters as a dataclass. Those that it lacks have these values."""

    criterion: str
    max_depth: Any = None
    min_samples_split: Any = 2
    min_samples_leaf: Any = 1
    min_weight_fraction_leaf: float = 0.0
    max_leaf_nodes: Any = None
    min_impurity_decrease: float = 0.0
    bootstrap: bool = True
    oob_score: Any = False
    warm_start: bool = False
    ccp_alpha: float = 0.0
    max_samples: Any = None
    monotonic_cst: Any = None
    replace: bool = True
    store: Any = None

    _random_splits: ClassVar[bool] = False
    _always_draws: ClassVar[bool] = False  # a sample for each tree, whatever `bootstrap` says
    _options: ClassVar[dict[str, list[Option]]] = {}  # where they are not the usual ones
    _target_type: ClassVar[type[Target]] = Target
    _tools: ClassVar[tuple[str, ...] | None] = ()  # the functions that take it; None for all
    _entries: ClassVar[str] = ""  # for its docstring: parameters and attributes of its own
    # Code that routes groups to a splitter alone must keep working.
    __metadata_request__fit: ClassVar[dict] = {"groups": False}

    def _tree_settings(self, schema: Schema, target: Target, n_rows: int) -> TreeSettings:
        return tree_settings(self, schema, target, n_rows)

    def _sampling(self, data: Dataset, target: Target) -> Sampling:
        return choose_sampling(self, data, target)

    def _finish_fit(self, training: Training, fitted: Fitted, with_intervals: bool) -> Fitted:
        """Add what is learnt from the grown trees, while the rows are still at hand."""
        return fitted

    def _check_loaded(self) -> None:
        """Raise if what a file gave for `fitted_.extras` or the settings cannot be right."""

    def _prediction_columns(self) -> tuple[list[str], Walk, Callable[[np.ndarray], np.ndarray]]:
        """What the command writes: names, a walk, and from its result to rows x names."""
        raise NotImplementedError

    def apply(self, X: Any) -> Any:
        """Find the leaf that each row reaches in each tree.

        Parameters
        ----------
        X : array, sparse matrix or table
            Rows with the training table's columns.

        Returns
        -------
        array of shape (n_rows, n_trees)
            The leaves' node numbers. Lazy for Dask input.

        Examples
        --------
        >>> from daskforest import ExtraTreesRegressor
        >>> model = ExtraTreesRegressor(3).fit([[0], [1]], [2.0, 4.0])
        >>> model.apply([[1]]).tolist()
        [[2, 2, 2]]
        """
        return map_rows(self, X, find_leaves, shape=(len(self),), dtype=np.int32, dims=("tree",))

    def decision_path(self, X: Any) -> tuple[Any, np.ndarray]:
        """Find the nodes that each row passes.

        Parameters
        ----------
        X : array, sparse matrix or table
            Rows with the training table's columns.

        Returns
        -------
        indicator : sparse matrix of shape (n_rows, n_nodes)
            1 where a row passes a node.
        n_nodes_ptr : ndarray of shape (n_trees + 1,)
            Each tree's first column in it.

        Examples
        --------
        >>> from daskforest import ExtraTreesRegressor
        >>> model = ExtraTreesRegressor(3).fit([[0], [1]], [2.0, 4.0])
        >>> model.decision_path([[1]])[0].toarray().tolist()
        [[1, 0, 1, 1, 0, 1, 1, 0, 1]]
        """
        table = self._fitted.schema.match(X, type(self).__name__)
        return trace_paths(list(in_memory(self.forest_).trees), np.asarray(self.apply(table)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


def check_is_forest(model: Any, tool: str) -> None:
    if not isinstance(model, AnyForest):
        kind = f"{type(model).__module__}.{type(model).__name__}"
        raise TypeError(f"Expected one of daskforest's forests, but got a {kind}.")
    if model._tools is not None and tool not in model._tools:
        raise TypeError(
            f"{tool} does not apply to {type(model).__name__}. "
            "It takes the forests that classify or regress."
        )
