import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from daskforest import (
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    diagnose,
    tune,
)
from daskforest.graph import residuals


@pytest.mark.parametrize(
    "options", [{}, {"min_samples_leaf": 3}, {"max_leaf_nodes": 30}, {"ccp_alpha": 0.02}]
)
def test_every_setting_scores_as_a_forest_fitted_with_it(friedman, options):
    estimator = RandomForestRegressor(6, random_state=0, **options)
    grid = {"max_features": [2, 1.0], "min_samples_split": [4, 0.05], "max_depth": [3, None]}
    found = tune(estimator, *friedman, **grid)
    assert len(found.results_) == 8
    for row in found.results_.to_dict("records"):
        model = clone(estimator).set_params(**{name: row[name] for name in grid}).fit(*friedman)
        alone = diagnose(model, *friedman)
        assert (row["error"], row["rho"], row["sigma2"]) == pytest.approx(
            (alone.oob_error, alone.rho, alone.sigma2)
        )
    assert found.best_error_ == found.results_["error"].min()
    assert not hasattr(estimator, "fitted_")


def test_truncation_holds_for_many_classes(friedman):
    X, y = friedman[0], friedman[1].round()
    estimator = RandomForestClassifier(5, max_features=2, random_state=0)
    found = tune(estimator, X, y, max_features=[2], min_samples_split=[2, 9, 200])
    for size, error in zip([2, 9, 200], found.results_["error"], strict=True):
        model = clone(estimator).set_params(min_samples_split=size).fit(X, y)
        assert error == pytest.approx(diagnose(model, X, y).oob_error)


def test_the_best_estimator_is_the_one_that_fit_gives(friedman):
    X, y = friedman[0], friedman[1] + 10 * np.random.default_rng(0).normal(size=1200)
    estimator = RandomForestRegressor(20, random_state=0, oob_score=True, quantiles=True)
    found = tune(estimator, X, y)
    assert found.best_params_["min_samples_split"] > 6  # so it was scored by truncation
    best, refitted = found.best_estimator_, clone(found.best_estimator_).fit(X, y)
    assert list(best.forest_.trees) == list(refitted.forest_.trees)
    assert best.oob_score_ == refitted.oob_score_
    np.testing.assert_array_equal(best.predict_quantiles(X), refitted.predict_quantiles(X))
    assert diagnose(best, X, y).oob_error == pytest.approx(found.best_error_, rel=1e-12)


def test_cross_validation_scores_as_separate_fits_do(friedman):
    X, y = friedman
    estimator = RandomForestRegressor(3, bootstrap=False, random_state=0)
    found = tune(estimator, X, y, max_features=[3], min_samples_split=[2, 30], cv=KFold(3))
    for size, error in zip([2, 30], found.results_["error"], strict=True):
        model = clone(estimator).set_params(max_features=3, min_samples_split=size)
        predicted = cross_val_predict(model, X, y, cv=KFold(3))
        assert error == pytest.approx(np.mean((predicted - y) ** 2))
    refitted = clone(found.best_estimator_).fit(X, y)
    assert list(found.best_estimator_.forest_.trees) == list(refitted.forest_.trees)


@pytest.mark.parametrize(("bootstrap", "cv"), [(True, None), (True, 3), (False, None)])
def test_groups_keep_repeated_measurements_from_flattering_the_score(bootstrap, cv):
    rng = np.random.default_rng(0)
    X, y = rng.random((100, 3)).repeat(5, axis=0), rng.normal(size=100).repeat(5)
    estimator = RandomForestRegressor(10, bootstrap=bootstrap, random_state=0)
    grid = {"max_features": [2], "min_samples_split": [2], "cv": cv}
    assert tune(estimator, X, y, **grid).best_error_ < 0.3
    assert tune(estimator, X, y, groups=np.arange(500) // 5, **grid).best_error_ > 0.7


@pytest.mark.parametrize("cv", [None, 2])
def test_rows_without_weight_are_not_scored(cv):
    rng = np.random.default_rng(0)
    X, weights = rng.random((400, 1)), np.arange(400) % 2
    y = np.where(weights, X[:, 0] > 0.5, rng.random(400) > 0.5)
    estimator = RandomForestClassifier(10, class_weight="balanced", random_state=0)
    assert tune(estimator, X, y, sample_weight=weights, cv=cv).best_error_ < 0.05


@pytest.mark.parametrize("cv", [None, 2])
def test_a_dask_frame_on_a_cluster_gives_the_same_search(shops, cv, request):
    X, _, label = shops
    estimator = RandomForestClassifier(6, random_state=0)
    grid = {"max_features": [1, 2], "min_samples_split": [2, 20], "cv": cv}
    local = tune(estimator, X, label, **grid)
    request.getfixturevalue("client")
    lazy = tune(estimator, dd.from_pandas(X, npartitions=3), da.from_array(label, 500), **grid)
    assert lazy.results_.equals(local.results_)
    assert (lazy.best_estimator_.predict(X) == local.best_estimator_.predict(X)).all()


@pytest.mark.parametrize("cv", [None, 2])
def test_threads_and_blocks_scored_apart_change_no_bit(shops, cv, monkeypatch):
    X, _, labels = shops

    def search(n_jobs):
        model = RandomForestClassifier(12, n_jobs=n_jobs, random_state=0)
        return tune(model, X, labels, max_features=[1], scoring="neg_log_loss", cv=cv).results_

    monkeypatch.setattr(residuals, "MASK_ENTRIES", 1)  # several batches of trees
    alone, on_threads = search(1), search(5)
    monkeypatch.setattr(residuals, "SURELY_FITS", 0)
    assert alone.equals(on_threads)
    assert alone.equals(search(2))


def test_auto_sizes_the_winner(friedman):
    estimator = RandomForestRegressor("auto", random_state=0)
    best = tune(estimator, *friedman, max_features=3, min_samples_split=[20, 40]).best_estimator_
    assert list(best.forest_.trees) == list(clone(best).fit(*friedman).forest_.trees)


@pytest.mark.parametrize(
    "grid",
    [{"max_features": []}, {"min_samples_split": [1]}, {"max_samples": [0]}, {"scoring": r2_score}],
)
def test_a_bad_grid_is_refused_before_any_row_is_read(grid, no_compute):
    with no_compute(), pytest.raises(ValueError, match=next(iter(grid))):
        tune(RandomForestRegressor(), da.ones((9, 2)), da.ones(9), **grid)


def test_leaf_and_sample_sizes_are_searched_by_a_scorer(friedman):
    X, y = friedman[0], friedman[1] > 20
    estimator = RandomForestClassifier(25, oob_score="average_precision", random_state=0)
    grid = {"max_features": [2], "min_samples_split": [2, 30], "min_samples_leaf": [1, 5]}
    grid["max_samples"] = [0.3, "balanced"]
    found = tune(estimator, X, y, scoring="average_precision", **grid)
    for row in found.results_.to_dict("records"):
        model = clone(estimator).set_params(**{name: row[name] for name in grid}).fit(X, y)
        assert row["score"] == pytest.approx(model.oob_score_, abs=1e-4)
    assert (len(found.results_), found.best_score_) == (8, found.results_["score"].max())
    refitted = clone(estimator).set_params(**found.best_params_).fit(X, y)
    assert found.best_estimator_.forest_.trees == refitted.forest_.trees


def test_a_pipeline_is_searched_and_comes_back_fitted(shops):
    X, y, _ = shops
    encoder = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
    pipeline = make_pipeline(encoder, RandomForestRegressor(5, random_state=0))
    found = tune(pipeline, X, y, min_samples_split=[2, 20])
    assert found.results_["k"].max() == 8
    assert not hasattr(encoder, "transformers_")
    refitted = pipeline.set_params(**found.best_params_).fit(X, y)
    np.testing.assert_array_equal(found.best_estimator_.predict(X), refitted.predict(X))


def test_steps_that_learn_from_y_never_see_the_rows_that_are_scored():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 2000)), rng.normal(size=60)
    forest = ExtraTreesRegressor(10, max_features=3, min_samples_split=6, random_state=0)
    pipeline = make_pipeline(SelectKBest(f_regression), forest)
    grid = {"max_features": [3], "min_samples_split": [6], "scoring": "r2"}
    assert tune(pipeline, X, y, **grid).best_score_ < 0
    expected = cross_val_score(pipeline, X, y, cv=KFold(3)).mean()
    assert tune(pipeline, X, y, cv=KFold(3), **grid).best_score_ == pytest.approx(expected)
