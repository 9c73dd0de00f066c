"""A table that stays in blocks gives the very trees that a whole table gives."""

import dask
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import clone

from daskforest import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from daskforest.core.tree import upper_nodes
from daskforest.graph import plan

N = 1200
rng = np.random.default_rng(0)
category = rng.integers(0, 9, N)
X = pd.DataFrame(
    {
        "normal": rng.normal(size=N),
        "missing": np.where(rng.random(N) < 0.3, np.nan, rng.normal(size=N)),
        "ties": rng.integers(0, 4, N),
        "category": pd.Categorical.from_codes(
            np.where(rng.random(N) < 0.1, -1, category), [*"abcdefghi"]
        ),
        "tails": rng.choice([-np.inf, -1, 1, 1, 1, np.inf], N) * np.exp(40 * rng.normal(size=N)),
        "sorted": 1.7e9 + np.arange(N),
        "only_missing_vary": np.where(rng.random(N) < 0.4, np.nan, 5.0),
        "constant": np.zeros(N),
    }
)
number = (
    X["normal"]
    + X["missing"].fillna(2)
    + np.sin(2 * category)
    + (X["tails"] > 1)
    + X["only_missing_vary"].isna()
    + rng.normal(size=N)
).to_numpy()
two, five = number > 1.5, np.digitize(number, [0, 1, 2, 3])
weights = rng.uniform(size=N) * (rng.random(N) < 0.8)
signs = [1, 1, -1, 0, 0, 0, -1, 0]

CASES = {
    "two classes": (RandomForestClassifier(), two, {}),
    "five classes": (RandomForestClassifier(), five, {}),
    "noise": (RandomForestClassifier(), rng.integers(0, 2, N), {}),
    "one class": (RandomForestClassifier(), np.zeros(N, int), {}),
    "entropy": (RandomForestClassifier(criterion="entropy"), two, {}),
    "entropy, five classes": (RandomForestClassifier(criterion="entropy"), five, {}),
    "two label columns": (RandomForestClassifier(), np.c_[two, five], {}),
    "regression": (RandomForestRegressor(), number, {}),
    "offset and outlier": (RandomForestRegressor(), np.r_[1e15, 1e9 + number[1:]], {}),
    "two outputs": (RandomForestRegressor(), np.c_[number, five], {}),
    "poisson": (RandomForestRegressor(criterion="poisson"), five, {}),
    "weights": (RandomForestRegressor(), number, {"sample_weight": weights}),
    "weights, no bootstrap": (
        RandomForestRegressor(bootstrap=False),
        number,
        {"sample_weight": weights},
    ),
    "no replacement": (RandomForestClassifier(replace=False), five, {"sample_weight": weights}),
    "groups": (RandomForestClassifier(), two, {"groups": np.arange(N) % 97}),
    "few draws": (RandomForestClassifier(max_samples=40), two, {}),
    "balanced": (RandomForestClassifier(class_weight="balanced"), five, {}),
    "balanced samples": (RandomForestClassifier(class_weight="balanced_subsample"), five, {}),
    "one feature a split": (RandomForestClassifier(max_features=1), two, {}),
    "shallow": (RandomForestRegressor(max_depth=2), number, {}),
    "large leaves": (RandomForestRegressor(min_samples_leaf=70), number, {}),
    "heavy leaves": (RandomForestClassifier(min_weight_fraction_leaf=0.1), five, {}),
    "large splits": (RandomForestClassifier(min_samples_split=300), two, {}),
    "least gain": (RandomForestRegressor(min_impurity_decrease=0.05), number, {}),
    "few leaves": (RandomForestRegressor(max_leaf_nodes=4), number, {}),
    "some leaves": (RandomForestRegressor(max_leaf_nodes=30), number, {}),
    "pruned": (RandomForestClassifier(ccp_alpha=0.004), five, {}),
    "monotonic": (RandomForestRegressor(monotonic_cst=signs), number, {}),
    "monotonic classes": (RandomForestClassifier(monotonic_cst=signs), two, {}),
    "extra trees": (ExtraTreesClassifier(max_features=1), five, {}),
    "extra regression": (ExtraTreesRegressor(), number, {}),
}


def assert_same_trees(model, X, y, task_memory="10kB", **fit):
    replicated = clone(model).fit(X, y, **fit)
    with dask.config.set({"daskforest.task-memory": task_memory, "scheduler": "synchronous"}):
        sharded = clone(model).fit(X, y, **fit)
    assert (replicated.plan_.kind, sharded.plan_.kind) == ("replicated", "sharded")
    for found, expected in zip(sharded.forest_.trees, replicated.forest_.trees, strict=True):
        np.testing.assert_equal(found.arrays(), expected.arrays())
        assert found == expected


@pytest.mark.parametrize("case", CASES)
def test_both_plans_grow_the_same_trees(case, monkeypatch):
    monkeypatch.setattr(upper_nodes, "MAX_OPEN_ROWS", 60)  # several rounds, as when large
    model, y, fit = CASES[case]
    assert_same_trees(clone(model).set_params(n_estimators=3, random_state=0), X, y, **fit)


@pytest.mark.parametrize("case", ["five classes", "two outputs"])
@pytest.mark.parametrize("task_memory", ["60kB", "600kB"])
def test_trees_that_take_many_passes_to_gather(case, task_memory, monkeypatch):
    monkeypatch.setattr(plan, "TASK_BYTES", (1, 1))
    model, y, _ = CASES[case]
    rows = np.random.default_rng(1).integers(N, size=16_000)
    long = X.iloc[rows].assign(sorted=np.arange(len(rows)))
    model = clone(model).set_params(n_estimators=2, random_state=0, n_jobs=1)
    assert_same_trees(model, long, y[rows], task_memory)


def test_splits_of_no_gain_are_settled_alike(monkeypatch):
    monkeypatch.setattr(upper_nodes, "MAX_OPEN_ROWS", 60)
    grid = np.indices((24, 24)).reshape(2, -1).T.astype(np.float32)
    model = RandomForestClassifier(2, bootstrap=False, random_state=0)
    assert_same_trees(model, grid, grid.sum(1) % 2, "4kB")


def test_a_node_draws_on_until_a_feature_varies():
    wide = np.zeros((600, 40), np.float32)
    wide[:, 17], wide[:, 31] = number[:600], category[:600]
    assert_same_trees(RandomForestClassifier(3, random_state=0), wide, five[:600], "20kB")


def test_equal_rows_make_a_large_leaf():
    assert_same_trees(RandomForestRegressor(2, random_state=0), X[["ties"]], number, "1kB")


@pytest.mark.parametrize("model", [RandomForestClassifier, ExtraTreesClassifier])
def test_sparse_tables_are_sharded_too(model):
    values = np.c_[number, five, category, X["normal"]] * (rng.random((N, 4)) < 0.4)
    assert_same_trees(model(3, random_state=0), scipy.sparse.csr_array(values), two, "5kB")


def test_what_cannot_be_sharded_is_refused_with_the_way_out():
    with (
        dask.config.set({"daskforest.task-memory": "10kB"}),
        pytest.raises(ValueError, match="squared_error"),
    ):
        RandomForestRegressor(criterion="absolute_error").fit(X, number)
