import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from scipy import sparse

from daskforest import RandomForestClassifier, RandomForestRegressor, oob_importance
from daskforest.graph import permutation


@pytest.fixture(scope="module")
def line():
    """Shuffling x raises the squared error of a * x by 2 a² var(x): here 4.5 and 0.5."""
    X = np.random.default_rng(0).uniform(0, 3**0.5, (4000, 3))
    X = X[X[:, 0].argsort()]  # sorted rows defeat any shuffle that stays inside a block
    y = 3 * X[:, 0] + X[:, 1]
    return RandomForestRegressor(10, max_features=1.0, random_state=0).fit(X, y), X, y


@pytest.mark.parametrize("pool_rows", [permutation.POOL_ROWS, 1000])
def test_importance_is_the_rise_in_squared_error(line, pool_rows, monkeypatch):
    monkeypatch.setattr(permutation, "POOL_ROWS", pool_rows)
    found = oob_importance(*line, n_repeats=2)
    assert found.importances_mean == pytest.approx([4.5, 0.5, 0], rel=0.06, abs=0.001)
    assert found.importances_se == pytest.approx(found.importances.std(axis=1, ddof=1) / 10**0.5)
    assert list(found.to_frame().index) == ["x0", "x1", "x2"]


def test_noise_with_many_values_is_unimportant(shops):
    X, _, label = shops
    X = X.assign(code=np.random.default_rng(1).integers(300, size=len(X)).astype(str))
    model = RandomForestClassifier(40, random_state=0).fit(X, label)
    found = oob_importance(model, X, label).to_frame()["importance"]
    assert found[["code", "noise"]].abs().max() < 0.02
    assert found[["town", "size"]].min() > 0.2
    assert model.feature_importances_[2:].min() > 0.05  # which impurity would have missed


def test_twin_columns_are_judged_together(shops):
    X, y, _ = shops
    X = X.assign(twin=X["size"])
    model = RandomForestRegressor(20, random_state=0).fit(X, y)
    found = oob_importance(model, X, y, features=["size", 3, ["size", "twin"]])
    assert found.names == ["size", "twin", "size + twin"]
    assert found.importances_mean[2] > found.importances_mean[:2].sum()
    named = oob_importance(model, X, y, features={"both": ["twin", "size"]})
    assert named.names == ["both"]
    assert named.importances_mean[0] == pytest.approx(found.importances_mean[2])


def test_rows_without_weight_take_no_part(line):
    _, X, y = line
    weights = np.arange(len(y)) % 2
    X, y = np.where(weights[:, None], X, 99.0), np.where(weights, y, -99.0)
    model = RandomForestRegressor(10, max_features=1.0, random_state=0).fit(X, y, weights)
    found = oob_importance(model, X, y, sample_weight=weights)
    assert found.importances_mean == pytest.approx([4.5, 0.5, 0], rel=0.1, abs=0.002)


def test_sparse_input_gives_what_dense_input_does(friedman):
    X, y = np.where(friedman[0] < 0.6, 0, friedman[0]), friedman[1]
    model = RandomForestRegressor(4, random_state=0).fit(X, y)
    found = oob_importance(model, sparse.csc_array(X), y)
    np.testing.assert_allclose(found.importances, oob_importance(model, X, y).importances)


def test_chunks_and_clusters_change_no_bit(shops, request):
    X, y, _ = shops
    groups = np.arange(len(y)) // 4
    model = RandomForestRegressor(4, random_state=0).fit(X, y, groups=groups)
    local = oob_importance(model, X, y, groups=groups)
    request.getfixturevalue("client")
    lazy = oob_importance(model, dd.from_pandas(X, npartitions=7), y, groups=da.from_array(groups))
    np.testing.assert_array_equal(lazy.importances, local.importances)


@pytest.mark.parametrize("features", [["height"], [3], [-1], [], [[]], [True]])
def test_unknown_features_are_refused(line, features):
    with pytest.raises(ValueError, match="features"):
        oob_importance(*line, features=features)
