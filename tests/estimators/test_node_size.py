import dask.array as da
import numpy as np
import pytest
from sklearn.base import clone

import daskforest
from daskforest import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor


def table(noise, seed=0, n_rows=1000):
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 3))
    return X, np.sin(9 * X[:, 0]) + X[:, 1] + noise * rng.normal(size=n_rows)


@pytest.mark.parametrize("make", [RandomForestRegressor, ExtraTreesRegressor])
@pytest.mark.parametrize(("noise", "sizes"), [(0, [2, 6]), (2, [25, 50, 100, 250])])
def test_auto_gives_the_forest_of_a_size_that_suits_the_noise(make, noise, sizes):
    X, y = table(noise)
    model = make(20, min_samples_split="auto", random_state=0).fit(X, y)
    assert model.min_samples_split_ in sizes
    fixed = clone(model).set_params(min_samples_split=model.min_samples_split_).fit(X, y)
    assert model.forest_.trees == fixed.forest_.trees
    if noise:
        new = table(noise, seed=1)
        assert model.score(*new) > make(20, random_state=0).fit(X, y).score(*new) + 0.03


def test_auto_is_the_same_on_a_cluster_in_a_store_and_from_a_file(client, tmp_path):
    X, y = table(2)
    model = RandomForestClassifier(60, min_samples_split="auto", random_state=0)
    stored = clone(model).set_params(store=tmp_path / "store")
    size = model.fit(X, y > 0.5).min_samples_split_
    for _ in "fit", "resume":
        stored.fit(da.from_array(X, (300, 3)), y > 0.5)
    assert list(stored.forest_.trees) == list(model.forest_.trees)
    loaded = daskforest.load(tmp_path / "store")
    assert (loaded.min_samples_split, loaded.min_samples_split_) == ("auto", size)
    exported = daskforest.to_sklearn(loaded)
    assert exported.min_samples_split == exported.estimators_[0].min_samples_split == size > 2


def test_a_warm_start_keeps_the_size_and_tiny_tables_work():
    model = RandomForestRegressor(5, min_samples_split="auto", warm_start=True, random_state=0)
    size = model.fit(*table(2)).min_samples_split_
    assert model.set_params(n_estimators=8).fit(*table(0)).min_samples_split_ == size
    assert clone(model).fit([[0]], [1]).min_samples_split_ == 2
