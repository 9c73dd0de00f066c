import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from daskforest import RandomForestClassifier, RandomForestRegressor


def classifier(n_estimators=6, **options):
    return RandomForestClassifier(n_estimators, random_state=0, **options)


def regressor(n_estimators=6, **options):
    return RandomForestRegressor(n_estimators, random_state=0, **options)


def test_every_tree_draws_from_all_chunks():
    x = da.linspace(0, 1, 4000, chunks=1000)
    assert_allclose(regressor().fit(x[:, None], x).predict([[0], [1]]), [0, 1], atol=0.01)


def test_classes_are_gathered_from_all_chunks():
    y = da.from_array(np.array([0, 1, 1, 2, 7, 7]), chunks=2)
    model = classifier().fit(y[:, None], y)
    assert_array_equal(model.classes_, [0, 1, 2, 7])
    assert model.predict_proba(y[:, None]).compute().shape == (6, 4)


@pytest.mark.parametrize("chunks", [((30, 60), 4), (90, 1), (45, 3)])
def test_chunks_need_not_line_up(numbers, rng, chunks):
    X, y, weights = numbers[0][:90], numbers[1][:90], rng.random(90)
    lazy = da.from_array(X, chunks), da.from_array(y, ((60, 30),)), da.from_array(weights, 45)
    assert regressor().fit(*lazy).forest_.trees == regressor().fit(X, y, weights).forest_.trees


def test_unequal_totals_are_both_given():
    with pytest.raises(ValueError, match=r"90 rows.* 80"):
        regressor().fit(da.ones((90, 2), chunks=30), da.ones(80, chunks=40))


def test_labels_that_change_between_reads_are_refused():
    labels = iter([[0, 1], [0, 5]])
    y = da.from_delayed(dask.delayed(lambda: np.array(next(labels)))(), (2,), int)
    with pytest.raises(ValueError, match="changed between two reads"):
        classifier().fit(np.eye(2), y)


def test_parquet_files_give_the_forest_that_pandas_gives(frame, tmp_path, client):
    dd.from_pandas(frame, 16).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path)
    model = classifier().fit(lazy.drop(columns="t"), lazy["t"])
    expected = classifier().fit(frame.drop(columns="t"), frame["t"])
    assert model.forest_.trees == expected.forest_.trees
    assert_array_equal(model.predict(lazy).compute(), expected.predict(frame))
    assert model.score(lazy, lazy["t"]) == expected.score(frame, frame["t"])


@pytest.mark.parametrize("as_array", [False, True])
def test_empty_partitions_of_unknown_size(frame, as_array, no_compute):
    frame = frame.assign(n=np.arange(320.0))
    lazy, kept = dd.from_pandas(frame, 4).query("80 <= n < 240"), frame.query("80 <= n < 240")
    names = ["height", "n"] if as_array else ["height", "n", "tree", "seen", "rings"]
    X = lazy[names].to_dask_array() if as_array else lazy[names]
    model, expected = classifier().fit(X, lazy["t"]), classifier().fit(kept[names], kept["t"])
    with no_compute():
        predicted = model.predict(X)
    assert_array_equal(predicted.compute(), expected.predict(kept[names]))


@pytest.mark.parametrize("dtype", [str, object])
@pytest.mark.parametrize("method", ["predict", "predict_proba", "predict_log_proba", "apply"])
def test_lazy_results_are_as_declared(frame, dtype, method, no_compute):
    X = frame[["height"]]
    call = getattr(classifier().fit(X, frame["t"].to_numpy().astype(dtype)), method)
    with no_compute():
        array, table = call(da.from_array(X.to_numpy(), 100)), call(dd.from_pandas(X, 3))
    assert (array.shape, array.dtype) == (array.compute().shape, array.compute().dtype)
    assert np.all(table.dtypes == table.compute().dtypes)
    assert_array_equal(array.compute(), call(X))
    assert_array_equal(table.compute(), call(X))


def test_several_outputs_stay_lazy(numbers, no_compute):
    X, y, labels = numbers
    model = classifier().fit(X, np.column_stack([labels, np.digitize(y, [-1, 1])]))
    with no_compute():
        predicted, shares = model.predict(da.from_array(X, 99)), model.predict_proba(da.asarray(X))
    assert_array_equal(predicted.compute(), model.predict(X))
    for lazy, local in zip(shares, model.predict_proba(X), strict=True):
        assert_array_equal(lazy.compute(), local)


def test_each_argument_is_read_at_most_twice(frame, rng):
    reads = []

    def read(start):
        reads.append(start)
        return frame[start : start + 80]

    frame = frame.assign(weight=rng.random(320), wood=rng.integers(0, 40, 320))
    lazy = dd.from_map(read, range(0, 320, 80), meta=frame[:0])
    model = classifier(30, oob_score=True, class_weight="balanced")
    model.fit(lazy[["tree", "height"]], lazy["t"], lazy["weight"], groups=lazy["wood"])
    assert max(map(reads.count, reads)) <= 2 * 4  # Dask may read each of the four selections apart
    local = classifier(30, oob_score=True, class_weight="balanced")
    local.fit(frame[["tree", "height"]], frame["t"], frame["weight"], groups=frame["wood"])
    assert model.forest_.trees == local.forest_.trees
    assert model.oob_score_ == local.oob_score_


def test_out_of_bag_results_stay_lazy_under_the_sharded_plan(rng, client):
    X, weights = rng.normal(size=(3000, 3)), rng.random(3000)
    y = X[:, 0] + rng.normal(size=3000)
    options = {"oob_score": True, "max_depth": 3, "max_samples": 300}
    expected = regressor(**options).fit(X, y, weights)
    with dask.config.set({"daskforest.task-memory": "40kB"}):
        model = regressor(**options).fit(*(da.from_array(each, 700) for each in (X, y, weights)))
    assert model.plan_.kind == "sharded"
    assert model.oob_score_ == pytest.approx(expected.oob_score_, abs=1e-12)
    assert isinstance(model.oob_prediction_, da.Array)
    assert_array_equal(model.oob_prediction_.compute(), expected.oob_prediction_)
    assert not hasattr(model, "estimators_samples_")
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), expected.predict(X))
