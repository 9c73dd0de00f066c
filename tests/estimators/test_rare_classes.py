from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import metrics
from sklearn.base import clone

import daskforest
from daskforest import RandomForestClassifier, RandomForestRegressor


def rare_events(n_rows=3000, share=0.02, seed=0):
    rng = np.random.default_rng(seed)
    y = (rng.random(n_rows) < share).astype(int)
    return rng.normal(size=(n_rows, 4)) + np.outer(y, [1.5, 1, 0, 0]), y


def forest(n_estimators=30, **options):
    return RandomForestClassifier(n_estimators, random_state=0, **options)


@pytest.mark.parametrize("replace", [True, False])
def test_balanced_samples_hold_as_many_of_each_class(replace):
    X, y = rare_events()
    model = forest(max_samples="balanced", replace=replace, oob_score="roc_auc").fit(X, y)
    each = y.sum() if replace else round(0.632 * y.sum())
    for rows, tree in zip(model.estimators_samples_, model.forest_.trees, strict=True):
        assert np.bincount(y[rows]).tolist() == [each, each]
        assert tree.leaf_rows.sum() == len(set(rows))
        assert replace or len(set(rows)) == len(rows)
    assert not np.isnan(model.oob_decision_function_).any()
    X_new, y_new = rare_events(20_000, seed=1)
    held_out = metrics.roc_auc_score(y_new, model.predict_proba(X_new)[:, 1])
    assert model.oob_score_ == pytest.approx(held_out, abs=0.05)
    assert metrics.balanced_accuracy_score(y_new, model.predict(X_new)) > 0.75


def test_a_dict_gives_counts_and_shares_by_class_and_survives_a_file(rng, tmp_path):
    X, y = rng.random((300, 2)), np.repeat(["a", "b", "c"], 100)
    weights = np.arange(300) % 2 * 0.7
    model = forest(20, max_samples={"a": 7, "b": 0.5}, oob_score="f1_macro").fit(X, y, weights)
    daskforest.save(model, tmp_path / "model")
    loaded = daskforest.load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    assert_array_equal(loaded.estimators_samples_, model.estimators_samples_)
    for rows in loaded.estimators_samples_:
        assert np.bincount(rows // 100).tolist() == [7, 25, 50]
        assert weights[rows].all()
    assert daskforest.diagnose(loaded, X, y, sample_weight=weights).oob_error > 0


@pytest.mark.parametrize("replace", [True, False])
def test_stratified_samples_are_the_same_under_both_plans(replace, client):
    X, y = rare_events(share=0.2)
    X, y, weights = X[np.argsort(y)], np.sort(y), np.arange(3000) % 3 * 1.0
    model = forest(2, max_samples="balanced", replace=replace, oob_score="roc_auc")
    with pytest.warns(UserWarning, match="More trees"):
        local = clone(model).fit(X, y, weights)
        with dask.config.set({"daskforest.task-memory": "100kB"}):
            model.fit(da.from_array(X, (700, 4)), da.from_array(y, 1100), weights)
    assert (local.plan_.kind, model.plan_.kind) == ("replicated", "sharded")
    assert model.forest_.trees == local.forest_.trees
    assert model.oob_score_ == local.oob_score_


@pytest.mark.parametrize(
    ("model", "fit_options", "cause"),
    [
        (RandomForestRegressor(max_samples="balanced"), {}, "needs a classifier"),
        (forest(max_samples="balanced"), {"groups": np.arange(3000) // 3}, "whole groups"),
        (forest(max_samples="balanced", class_weight={1: 5}), {}, "Drop class_weight"),
        (forest(max_samples={"1": 5}), {}, "not in max_samples"),
        (forest(max_samples={1: 0}), {}, "above 0"),
        (forest(max_samples={1: 500}, replace=False), {}, "500 rows of class 1"),
        (forest(oob_score="auc"), {}, "scorer's name"),
        (RandomForestRegressor(oob_score="roc_auc"), {}, "cannot score this y"),
    ],
)
def test_impossible_requests_are_named(model, fit_options, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(*rare_events(), **fit_options)


def test_importances_of_a_balanced_forest_count_the_rare_class():
    X, y = rare_events()
    found = daskforest.oob_importance(forest(max_samples="balanced").fit(X, y), X, y)
    assert found.importances_mean[0] > 0.08 > 2 * found.importances_mean[2:].max()


@pytest.mark.parametrize(
    ("options", "weight"),
    [
        ({"class_weight": "balanced"}, 1),
        ({"class_weight": {"rare": 15}}, 1),
        ({}, 50),
        ({"max_samples": {"usual": 100, "rare": 1.0}, "replace": False}, 1),
    ],
)
def test_a_class_that_is_in_every_sample_gives_no_score(options, weight):
    X, y = rare_events()
    y, weights = np.array(["usual", "rare"])[y], np.where(y, weight, 1)
    with pytest.warns(UserWarning, match="class 'rare'.*max_samples") as caught:
        model = forest(oob_score=True, **options).fit(X, y, weights)
    assert np.isnan(model.oob_score_)
    assert not any("More trees" in str(one.message) for one in caught)
    for tool in daskforest.diagnose, daskforest.oob_importance:
        with pytest.raises(ValueError, match="class 'rare'"):
            tool(model, X, y, sample_weight=weights)


def test_heavy_rows_of_a_regression_give_no_score_but_uneven_weights_do(numbers, rng):
    X, y, _ = numbers
    model = RandomForestRegressor(60, oob_score=True, random_state=0)
    with pytest.warns(UserWarning, match="% of the weight"):
        assert np.isnan(model.fit(X, y, np.where(y > 4, 200, 1)).oob_score_)
    assert model.fit(X, y, rng.uniform(1, 5, 300)).oob_score_ > 0.8


@pytest.mark.parametrize(
    "cure",
    [{"max_samples": "balanced"}, {"class_weight": "balanced_subsample"}, {"replace": False}],
)
def test_the_cures_give_a_score(cure):
    model = forest(oob_score="roc_auc", **{"class_weight": "balanced"} | cure)
    assert 0.65 < model.fit(*rare_events()).oob_score_ < 0.95


def test_searches_use_folds_where_a_class_is_in_every_sample():
    X, y = rare_events(1500)
    model = forest(class_weight="balanced")
    found = daskforest.tune(model, X, y, max_features=[2], min_samples_split=[2])
    X_new, y_new = rare_events(20_000, seed=1)
    errors = 2 * (found.best_estimator_.predict_proba(X_new)[:, 1] - y_new) ** 2
    held_out = (errors[y_new == 0].mean() + errors[y_new == 1].mean()) / 2
    assert found.best_error_ == pytest.approx(held_out, rel=0.25)

    sized = forest("auto", class_weight="balanced").fit(X, y)
    assert len(sized) <= 100
    assert sized.forest_.trees[:30] == model.fit(X, y).forest_.trees


@pytest.mark.parametrize(
    ("scoring", "metric"),
    [
        *((metric, metric) for metric in (metrics.roc_auc_score, metrics.average_precision_score)),
        *((metric, metric) for metric in (metrics.log_loss, metrics.brier_score_loss)),
        (partial(metrics.roc_auc_score, max_fpr=0.5),) * 2,
        ("average_precision", metrics.average_precision_score),
        ("neg_log_loss", lambda *given, **more: -metrics.log_loss(*given, **more)),
        (metrics.get_scorer("roc_auc"), metrics.roc_auc_score),
        ("f1", lambda y, p, **more: metrics.f1_score(y, p > 0.5, **more)),
        (metrics.f1_score, lambda y, p, **more: metrics.f1_score(y, p > 0.5, **more)),
    ],
)
def test_metrics_get_the_predictions_that_they_take(scoring, metric):
    X, y = rare_events(400, 0.2)
    weights = 1 + np.arange(400) % 2
    model = forest(40, oob_score=scoring).fit(X, y, weights)
    expected = metric(y, model.oob_decision_function_[:, 1], sample_weight=weights)
    assert model.oob_score_ == pytest.approx(expected)


def test_scorers_take_text_labels_many_classes_and_quantities(numbers):
    X, y = rare_events(400, 0.2)
    model = forest(oob_score="average_precision").fit(X, np.array(["ok", "fraud"])[y])
    expected = metrics.average_precision_score(y, model.oob_decision_function_[:, 0])
    assert model.oob_score_ == pytest.approx(expected)

    X, y, _ = numbers
    three = np.digitize(y, [-1, 1])
    model = forest(oob_score=metrics.log_loss).fit(X, three)
    assert model.oob_score_ == pytest.approx(metrics.log_loss(three, model.oob_decision_function_))
    with pytest.raises(ValueError, match="roc_auc_ovr"):
        forest(oob_score="roc_auc").fit(X, three)

    model = RandomForestRegressor(30, oob_score="neg_mean_absolute_error", random_state=0).fit(X, y)
    assert model.oob_score_ == pytest.approx(-np.abs(model.oob_prediction_ - y).mean())
