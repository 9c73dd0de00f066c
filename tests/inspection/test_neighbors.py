import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest

import daskforest
from daskforest import RandomForestClassifier, RandomForestRegressor, neighbors


def assert_nearest(found, model, X_train, X, k):
    """Against the whole matrix of proximities."""
    proximities = (model.apply(X)[:, None] == model.apply(X_train)).mean(axis=2)
    positions = np.argsort(-proximities, axis=1, kind="stable")[:, :k]
    np.testing.assert_array_equal(found[0], positions)
    np.testing.assert_array_equal(found[1], np.take_along_axis(proximities, positions, axis=1))


@pytest.mark.parametrize(("n_trees", "depth", "k"), [(1, None, 20), (9, None, 5), (30, 2, 400)])
def test_neighbors_match_the_whole_matrix(shops, n_trees, depth, k):
    X, _, label = shops
    model = RandomForestClassifier(n_trees, max_depth=depth, random_state=0)
    model.fit(X[:400], label[:400])
    assert_nearest(neighbors(model, X[:400], X[300:], k), model, X[:400], X[300:], k)


@pytest.mark.parametrize(("lazy_train", "lazy"), [(True, True), (True, False), (False, True)])
def test_chunks_change_nothing(friedman, no_compute, lazy_train, lazy):
    X, rows = friedman[0][:200], friedman[0][190:220]
    model = RandomForestRegressor(3, random_state=0).fit(X, friedman[1][:200])
    train = da.from_array(X, ((0, 2, *[18] * 11), 3)) if lazy_train else X
    if lazy:
        with no_compute():
            found = neighbors(model, train, da.from_array(rows, ((9, 0, 21), 6)), k=20)
        assert found[0].shape == (30, 20)
    else:
        found = neighbors(model, train, rows, k=20)
    assert_nearest(dask.compute(*found), model, X, rows, 20)


def test_a_loaded_model_searches_frames_on_a_cluster(shops, client, tmp_path):
    X, y, _ = shops
    daskforest.save(RandomForestRegressor(5, random_state=0).fit(X, y), tmp_path / "model")
    model = daskforest.load(tmp_path / "model")
    found = dask.compute(*neighbors(model, dd.from_pandas(X, 3), dd.from_pandas(X[50:90], 2)))
    assert_nearest(found, model, X, X[50:90], 5)
    assert found[0].index.equals(X.index[50:90])


def test_more_neighbors_than_rows_are_refused(shops):
    X, y, _ = shops
    model = RandomForestRegressor(1).fit(X, y)
    for train in X[:4], dd.from_pandas(X[:4], 2):
        with pytest.raises(ValueError, match="only 4 rows"):
            neighbors(model, train, X[:2])
    with pytest.raises(ValueError, match="positive integer"):
        neighbors(model, X, X, k=0)
