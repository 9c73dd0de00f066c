from itertools import product

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from scipy import sparse
from sklearn import inspection

import daskforest
from daskforest import RandomForestClassifier, RandomForestRegressor, partial_dependence
from daskforest.tables import distribution


def brute_force(model, X, dependence):
    """Outputs x rows x points, by predicting an altered table for each point."""
    predict = getattr(model, "predict_proba", model.predict)
    points = product(*dependence.grid_values)
    tables = (X.assign(**dict(zip(dependence.feature_names, at, strict=True))) for at in points)
    return np.array([predict(table).reshape(len(X), -1) for table in tables]).T


@pytest.fixture(scope="module")
def grades(shops):
    X, _, label = shops
    return RandomForestClassifier(4, random_state=0).fit(X, label), X[:60]


@pytest.mark.parametrize("features", [[0], [3, 1]])
@pytest.mark.parametrize("task", ["number", "two numbers", "two classes", "three classes"])
def test_numbers_give_what_scikit_learn_gives(friedman, task, features):
    X, y = friedman[0][:300].copy(), friedman[1][:300]
    X[:, 1] = (X[:, 1] * 3).round()
    targets = {
        "number": y,
        "two numbers": np.c_[y, X[:, 3]],
        "two classes": y > 14,
        "three classes": np.digitize(y, [12, 16]),
    }
    estimator = RandomForestClassifier if "classes" in task else RandomForestRegressor
    model = estimator(4, random_state=0).fit(X, targets[task])
    options = {"kind": "both", "grid_resolution": 7, "percentiles": (0.1, 1.0)}
    found = partial_dependence(model, X, features, **options)
    expected = inspection.partial_dependence(model, X, features, method="brute", **options)
    for axis, expected_axis in zip(found.grid_values, expected.grid_values, strict=True):
        np.testing.assert_allclose(axis, expected_axis, rtol=1e-14)
    np.testing.assert_array_equal(found.individual, expected.individual)
    np.testing.assert_allclose(found.average, expected.average, atol=1e-12)


@pytest.mark.parametrize("features", ["town", "size", ["size", "town"], [2, "town", 1]])
def test_categories_and_missing_values_match_brute_force(grades, features):
    model, X = grades
    X = X.assign(town=X["town"].mask(X["noise"] < 0.1))
    found = partial_dependence(model, X, features, kind="both", grid_resolution=3)
    expected = brute_force(model, X, found)
    np.testing.assert_array_equal(found.individual.reshape(expected.shape), expected)
    np.testing.assert_allclose(found.to_frame().T, expected.mean(axis=1), atol=1e-12)
    for name, axis in zip(found.feature_names, found.grid_values, strict=True):
        assert pd.isna(axis).tolist() == [False] * (len(axis) - 1) + [name != "noise"]


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_a_time_moves_with_all_that_is_read_from_it(zone):
    when = pd.date_range("2021-01-01", periods=400, freq="7h", tz=zone)
    X = pd.DataFrame({"noise": np.arange(400) % 7, "when": when})
    model = RandomForestRegressor(4, random_state=0).fit(X, when.hour + when.month / 10)
    found = partial_dependence(model, X, "when", kind="individual", grid_resolution=9)
    assert when[0] < found.grid_values[0][0] < found.grid_values[0][-1] < when[-1]
    np.testing.assert_array_equal(found.individual, brute_force(model, X, found))


def test_categories_keep_their_type_and_values_may_be_given(shops):
    X = shops[0].assign(town=pd.Categorical(pd.factorize(shops[0]["town"])[0] * 10))
    model = RandomForestRegressor(3, random_state=0).fit(X, shops[1])
    whole = partial_dependence(model, X, "town").to_frame()
    assert whole.index.tolist() == [0, 10, 20, 30, 40, 50]
    some = partial_dependence(model, X, "town", custom_values={"town": [30, 10]}).to_frame()
    pd.testing.assert_frame_equal(some, whole.loc[[30, 10]])


def test_a_column_that_is_nearly_constant_shows_its_whole_range():
    X = np.r_[np.zeros(500), np.arange(1, 11)][:, None]
    found = partial_dependence(RandomForestRegressor(2).fit(X, X[:, 0]), X, 0, grid_resolution=3)
    assert found.grid_values[0].tolist() == [0, 5, 10]


def test_any_container_gives_the_same_result(friedman):
    X = friedman[0][:100]
    model = RandomForestRegressor(3, random_state=0).fit(*friedman)
    expected = partial_dependence(model, X, 0, kind="both")
    for table in sparse.csc_array(X), pl.DataFrame(X), da.from_array(X, ((0, 1, 99), 4)):
        found = partial_dependence(model, table, 0, kind="both")
        np.testing.assert_array_equal(found.individual, expected.individual)
        np.testing.assert_allclose(found.average, expected.average)


def test_curves_of_dask_input_are_lazy(grades, no_compute):
    model, X = grades
    options = {"kind": "individual", "custom_values": {"size": [0.2, None]}}
    with no_compute():
        lazy = partial_dependence(model, dd.from_pandas(X, 3), "size", **options).individual
    expected = partial_dependence(model, X, "size", **options).individual
    np.testing.assert_array_equal(lazy.compute(), expected)


def test_a_loaded_model_is_read_on_a_cluster(grades, client, tmp_path):
    model, X = grades
    daskforest.save(model, tmp_path / "model")
    loaded = daskforest.load(tmp_path / "model")
    found = partial_dependence(loaded, dd.from_pandas(X, 3), ["town", "size"], grid_resolution=4)
    expected = partial_dependence(model, X, ["town", "size"], grid_resolution=4)
    pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame())


def test_counts_of_many_values_stay_small_and_keep_their_quantiles(monkeypatch):
    monkeypatch.setattr(distribution, "MOST_VALUES", 100)
    blocks = [[pd.Series(1, np.r_[np.arange(at, 10_000, 5), np.nan])] for at in range(5)]
    [counts] = distribution.add_counts(*blocks)
    assert (len(counts), counts.sum(), counts[np.nan]) == (101, 10_005, 5)
    found = distribution.quantiles(counts.iloc[:-1], np.array([0.05, 0.95]))
    np.testing.assert_allclose(found, [500, 9500], atol=101)


@pytest.mark.parametrize(
    ("features", "options", "cause"),
    [
        ("twon", {}, "'twon', which is neither"),
        (3, {}, "3, which is neither"),
        (["town", 0], {}, "different columns"),
        ("town", {"kind": "mean"}, "kind must"),
        ("size", {"grid_resolution": 1}, "grid_resolution must"),
        ("size", {"percentiles": (5, 95)}, "percentiles must"),
        ("size", {"custom_values": {"town": ["ash"]}}, "not among the features"),
        ("town", {"custom_values": {"town": ["ahs"]}}, "no value 'ahs'"),
        ([1, 2], {"custom_values": {1: range(1001), 2: range(1000)}}, "1,001,000 points"),
    ],
)
def test_bad_arguments_are_named(grades, features, options, cause):
    with pytest.raises(ValueError, match=cause):
        partial_dependence(*grades, features, **options)


def test_the_empty_cells_of_a_raster_do_not_count(friedman):
    X = friedman[0][:40].copy()
    X[:10] = np.nan
    model = RandomForestRegressor(3, random_state=0).fit(*friedman)
    found = partial_dependence(model, xr.DataArray(X.reshape(5, 8, 6), dims=("y", "x", "band")), 0)
    np.testing.assert_allclose(found.average, partial_dependence(model, X[10:], 0).average)


def test_a_stored_forest_gives_what_one_in_memory_gives(shops, tmp_path):
    X, y, _ = shops
    held, stored = (
        RandomForestRegressor(4, max_depth=5, random_state=0, store=store).fit(X, y)
        for store in (None, tmp_path / "store")
    )
    expected = partial_dependence(held, X[:30], "town", kind="both")
    for table in X[:30], dd.from_pandas(X[:30], 2):
        found = partial_dependence(stored, table, "town", kind="both")
        np.testing.assert_allclose(found.average, expected.average)
        np.testing.assert_array_equal(np.asarray(found.individual), expected.individual)
    for tool in daskforest.explain, daskforest.shap_values:
        found, expected = (tool(model, X[:3]) for model in (stored, held))
        np.testing.assert_array_equal(
            *(getattr(each, "values", each) for each in (found, expected))
        )
    np.testing.assert_array_equal(*(daskforest.neighbors(m, X, X[:3]) for m in (stored, held)))


@pytest.mark.parametrize("custom_values", [None, {"size": [1]}])
def test_no_rows_have_no_average(grades, custom_values):
    with pytest.raises(ValueError, match="no rows"):
        partial_dependence(grades[0], grades[1][:0], "size", custom_values=custom_values)
