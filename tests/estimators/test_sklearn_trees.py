import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_diabetes
from sklearn.tree import DecisionTreeClassifier, ExtraTreeRegressor, export_text

from daskforest import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor


def test_the_trees_are_real_and_agree_with_the_forest(numbers, rng):
    X, y, _ = numbers
    X[rng.random(X.shape) < 0.1] = np.nan
    model = RandomForestClassifier(5, random_state=0).fit(X, np.digitize(y, [-1, 1]))
    trees = model.estimators_
    assert {type(tree) for tree in trees} == {DecisionTreeClassifier}
    assert_allclose(np.mean([t.predict_proba(X) for t in trees], axis=0), model.predict_proba(X))
    assert_array_equal(np.transpose([tree.apply(X) for tree in trees]), model.apply(X))
    importances = np.mean([tree.feature_importances_ for tree in trees], axis=0)
    assert_allclose(importances, model.feature_importances_, atol=1e-6)
    assert "feature_0" in export_text(trees[0])


def test_float64_values_on_a_grid_go_the_same_way():
    X, y = load_diabetes(return_X_y=True)  # many values lie midway between two others
    model = RandomForestRegressor(10, random_state=0).fit(X, y)
    assert_array_equal(np.transpose([tree.apply(X) for tree in model]), model.apply(X))


def test_several_outputs(numbers):
    X, y, labels = numbers
    model = ExtraTreesRegressor(3, random_state=0).fit(X, np.column_stack([y, -y]))
    assert type(model[0]) is ExtraTreeRegressor
    assert_allclose(np.mean([tree.predict(X) for tree in model], axis=0), model.predict(X))
    model = RandomForestClassifier(1).fit(X, np.column_stack([labels, np.digitize(y, [-1, 1])]))
    assert_allclose(np.hstack(model[0].predict_proba(X)), np.hstack(model.predict_proba(X)))


def test_float32_values_beside_a_threshold_go_the_same_way(numbers):
    X, y, _ = numbers
    model = RandomForestRegressor(1, random_state=0).fit(X[:, :1], y)
    near = model.forest_.trees[0].threshold.astype(np.float32)
    rows = np.concatenate([near, np.nextafter(near, np.inf), np.nextafter(near, -np.inf)])[:, None]
    assert_array_equal(model[0].apply(rows), model.apply(rows)[:, 0])


def test_decision_path_is_the_trees_own(numbers):
    X, y, _ = numbers
    model = RandomForestRegressor(4, random_state=0).fit(X, y)
    paths, starts = model.decision_path(X)
    expected = [tree.decision_path(X) for tree in model]
    assert_array_equal(paths.toarray(), sp.hstack(expected).toarray())
    assert_array_equal(np.diff(starts), [each.shape[1] for each in expected])


def test_a_long_float64_table_is_not_refused(rng):
    X = rng.random((30_000, 1))
    assert len(np.unique(X.astype(np.float32))) < len(X)
    assert len(RandomForestClassifier(1).fit(X, rng.random(30_000) < 0.5).estimators_) == 1


@pytest.mark.parametrize(
    ("x", "reason"),
    [
        (1_700_000_000 + np.arange(60), "finer than float32"),
        (np.concatenate([np.arange(-29, 1), [1e-50], np.arange(1, 30)]), "finer than float32"),
        (np.concatenate([np.arange(-28, 2), [1 + 1e-12], np.arange(2, 31)]), "finer than float32"),
        (np.arange(1, 61) * 1e100, "finer than float32"),
        (["ash"] * 30 + ["elm"] * 30, "categorical"),
        (pd.date_range("2024", periods=60), "datetime"),
    ],
)
def test_trees_that_cannot_be_held_are_refused_by_name(x, reason):
    model = RandomForestClassifier(2, bootstrap=False)
    model.fit(pd.DataFrame({"x": x}), np.arange(60) >= 30)
    with pytest.raises(ValueError, match=f"'x'.*{reason}"):
        model.estimators_  # noqa: B018
    assert len(model) == 2


def test_timestamps_that_are_split_only_between_distant_values_are_held():
    X = 1_700_000_000 + np.append(np.arange(30), 10_000 + np.arange(30))[:, None]
    y = np.arange(60) >= 30
    assert_array_equal(RandomForestClassifier(1).fit(X, y)[0].predict(X), y)
