import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

import daskforest
from daskforest import RandomSurvivalForest, load, oob_importance, save
from daskforest.core.analysis.survival import Outcomes
from daskforest.graph.survival import _leaves_with_borrowed
from daskforest.tables import survival
from tests.graph.test_sharded import assert_same_trees

N = 1200
rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "dose": np.where(rng.random(N) < 0.1, np.nan, rng.normal(size=N)),
        "noise": rng.normal(size=N),
        "ward": rng.choice([*"abcdefgh"], N),
    }
)
lives = rng.exponential(100 * np.exp(X["dose"].fillna(0) + 2 * X["ward"].isin([*"beg"])))
ends = rng.uniform(0, 900, N)
y = pd.DataFrame({"died": lives <= ends, "days": np.minimum(lives, ends).round()})
events, times = y["died"].to_numpy(), y["days"].to_numpy()
structured = np.array(y.to_records(index=False))


def forest(**parameters):
    return RandomSurvivalForest(**{"n_estimators": 30, "random_state": 0} | parameters)


@pytest.fixture(scope="module")
def model():
    return forest(oob_score=True).fit(X, y)


def test_curves_are_the_means_of_the_leaves_estimates(model):
    asked, leaves = np.array([300, 0, 41.5, 300, np.inf, 7]), model.apply(X)
    grid, hazards = np.unique(times[events]), []
    for tree, drawn in enumerate(model.estimators_samples_):
        together = leaves[:20, tree, None] == leaves[drawn, tree]
        died = together * 1 @ (events[drawn, None] & (times[drawn, None] == grid))
        hazards.append(died / np.maximum(together * 1 @ (times[drawn, None] >= grid), 1))
    so_far = np.array(hazards)[:, :, None] * (grid <= asked[:, None])
    np.testing.assert_equal(model.unique_times_, grid)
    found = model.predict_survival_function(X[:20], asked)
    np.testing.assert_allclose(found, (1 - so_far).prod(axis=3).mean(axis=0), atol=1e-12)
    found = model.predict_cumulative_hazard_function(X[:20], asked)
    np.testing.assert_allclose(found, so_far.sum(axis=3).mean(axis=0))
    np.testing.assert_allclose(model.predict(X), model.predict_cumulative_hazard_function(X).sum(1))


def test_out_of_bag_risks_come_from_the_trees_that_did_not_draw_a_row(model):
    risks = np.column_stack(
        [
            t.node_values()[at, 0]
            for t, at in zip(model.forest_.trees, model.apply(X).T, strict=True)
        ]
    )
    for tree, drawn in enumerate(model.estimators_samples_):
        risks[drawn, tree] = np.nan
    np.testing.assert_allclose(model.oob_prediction_, np.nanmean(risks, axis=1))
    assert model.oob_score_ == Outcomes.of(events, times).concordance(model.oob_prediction_)
    assert 0.72 < model.oob_score_ < model.score(X, y)


def test_trees_order_categories_by_their_hazard(model):
    for tree in model.forest_.trees:
        positions = tree.category_orders()[2]
        assert set(positions[[1, 4, 6]]) == {0, 1, 2}


def test_importance_finds_the_features_that_matter(model):
    found = oob_importance(model, X, y, n_repeats=2)
    assert found.metric == "1 - concordance"
    assert found.importances_mean[[0, 2]].min() > 0.05 > 0.01 > abs(found.importances_mean[1])
    together = oob_importance(model, X, y, features=[["dose", "ward"]]).importances_mean
    assert together > found.importances_mean.max()


def test_sparse_rows_are_shuffled_as_dense_ones():
    dense = X[["dose", "noise"]].fillna(0).clip(lower=0).to_numpy()
    fitted = forest(n_estimators=3).fit(dense, y)
    sparse, alone = scipy.sparse.csr_array(dense), fitted.forest_[:1]
    expected = alone.leaves(np.c_[dense[::-1, 0], dense[:, 1]])[:, 0]
    np.testing.assert_equal(
        _leaves_with_borrowed(alone, sparse, sparse[::-1], np.array([0])), expected
    )
    curves = (fitted.predict_survival_function(rows, [50]) for rows in (sparse.tocoo(), dense))
    np.testing.assert_equal(*curves)


@pytest.mark.parametrize("form", [structured, y.to_numpy(float), y.to_numpy().tolist()])
def test_every_form_of_y_gives_the_same_trees(model, form):
    assert forest().fit(X, form).forest_.trees == model.forest_.trees
    assert model.score(X, form) == model.score(X, y)


def test_dask_input_on_a_cluster(model, client):
    frame = dd.from_pandas(X.join(y), 5)
    lazy_X, lazy_y = frame[list(X)], frame[list(y)]
    fitted = forest(oob_score=True).fit(lazy_X, lazy_y)
    assert (fitted.forest_.trees, fitted.oob_score_) == (model.forest_.trees, model.oob_score_)
    assert forest().fit(lazy_X, da.from_array(structured, 500)).forest_.trees == model.forest_.trees
    curves = fitted.predict_survival_function(lazy_X, [30, 90])
    assert list(curves.columns) == [30, 90]
    np.testing.assert_equal(
        curves.compute().to_numpy(), model.predict_survival_function(X, [30, 90])
    )
    assert fitted.score(lazy_X, lazy_y) == model.score(X, y)
    found = oob_importance(fitted, lazy_X, lazy_y).importances
    with dask.config.set(scheduler="synchronous"):
        np.testing.assert_equal(found, oob_importance(model, X, y).importances)


@pytest.mark.parametrize(
    ("parameters", "fit"),
    [
        ({}, {}),
        ({"max_depth": 2}, {}),
        ({"max_leaf_nodes": 12}, {"groups": np.arange(N) % 97}),
        ({"bootstrap": False}, {"sample_weight": rng.random(N) * (rng.random(N) < 0.8)}),
    ],
)
def test_both_plans_grow_the_same_trees(parameters, fit):
    assert_same_trees(forest(n_estimators=2, **parameters), X, y, **fit)


def test_too_many_times_are_thinned_alike_in_any_chunks(model, monkeypatch):
    monkeypatch.setattr(survival, "MAX_TIMES", 60)
    whole = forest(oob_score=True).fit(X, y)
    chunked = forest().fit(dd.from_pandas(X, 7), dd.from_pandas(y, 7))
    assert whole.forest_.trees == chunked.forest_.trees
    assert (len(whole.unique_times_), whole.unique_times_[-1]) == (60, times[events].max())
    assert whole.oob_score_ == pytest.approx(model.oob_score_, abs=0.02)


def test_files_stores_and_warm_starts(model, tmp_path):
    save(model, tmp_path / "model")
    forest(store=tmp_path / "store", oob_score=True).fit(X, y)
    grown = forest(n_estimators=10, warm_start=True).fit(X, y)
    grown.set_params(n_estimators=30, oob_score=True).fit(X, y)
    for other in load(tmp_path / "model"), load(tmp_path / "store"), grown:
        np.testing.assert_equal(*(m.predict_survival_function(X[:9]) for m in (other, model)))
        np.testing.assert_equal(other.oob_prediction_, model.oob_prediction_)
        assert oob_importance(other, X, y).importances.shape == (3, 30)


def test_cross_validation():
    assert cross_val_score(forest(n_estimators=10), X, structured, cv=2).min() > 0.7


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (y.assign(died=False), "no events"),
        (y.assign(days=times - 1), "negative time"),
        (y.assign(days=np.inf), "limit"),
        (y.assign(days=y["days"].where(events)), "time in y has NaN"),
        (y.assign(days=pd.to_timedelta(times, "D")), "unit such as days"),
        (y.assign(died="yes"), "event in y must be a number"),
        (y[["days", "died"]], "order is event, and then time"),
        (times, "two columns"),
        (y.assign(more=1), "two columns"),
    ],
)
def test_bad_outcomes_are_named(bad, cause):
    with pytest.raises(ValueError, match=cause):
        forest().fit(X, bad)


def test_other_bad_input_is_named(model):
    for asked in [-1], [np.nan], [], ["soon"], [[1, 2]]:
        with pytest.raises(ValueError, match="times must be"):
            model.predict_survival_function(X, asked)
    with pytest.raises(ValueError, match="no events among"):
        forest().fit(X, y, sample_weight=~events)
    with pytest.raises(ValueError, match="no pair of rows"):
        model.score(X, y.assign(died=False))
    with pytest.raises(ValueError, match="inconsistent numbers"):
        model.score(X, y[:9])
    for name in "n_estimators", "min_samples_split", "oob_score", "max_samples":
        with pytest.raises(ValueError, match=name):
            clone(model).set_params(**{name: "auto"}).fit(X, y)


@pytest.mark.parametrize(
    ("tool", "n_tables"),
    [("diagnose", 2), ("tune", 2), ("shap_values", 1), ("to_sklearn", 0), ("to_onnx", 0)],
)
def test_tools_refuse_it_by_name(model, tool, n_tables):
    with pytest.raises(TypeError, match=f"{tool} does not apply to RandomSurvivalForest"):
        getattr(daskforest, tool)(model, *[X, y][:n_tables])
