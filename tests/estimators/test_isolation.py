import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn.utils.estimator_checks import check_estimator

from daskforest import IsolationForest, load, merge, neighbors, oob_importance, save
from tests.graph.test_sharded import assert_same_trees

N = 1200
rng = np.random.default_rng(0)
numbers = rng.standard_t(4, size=(N, 3))
table = pd.DataFrame(numbers, columns=[*"abc"]).assign(
    c=lambda rows: rows["c"].where(rng.random(N) < 0.9),
    kind=rng.choice([*"pqrst"], N, p=[0.25, 0.25, 0.01, 0.25, 0.24]),
)


@pytest.mark.parametrize(
    "parameters", [{}, {"max_features": 1}, {"max_samples": 0.05, "bootstrap": True}]
)
def test_scores_tend_to_scikit_learns(parameters):
    ours, theirs = (
        forest(n_estimators=size, random_state=0, **parameters).fit(numbers)
        for forest, size in ((IsolationForest, 1000), (ensemble.IsolationForest, 200))
    )
    assert np.abs(ours.score_samples(numbers) - theirs.score_samples(numbers)).mean() < 0.01
    assert (ours.max_samples_, ours.offset_) == (theirs.max_samples_, theirs.offset_)


def test_scikit_learns_checks():
    resampled = "a row of weight 2 is drawn otherwise than two rows are"
    failing = {
        f"check_sample_weight_equivalence_on_{kind}_data": resampled for kind in ("dense", "sparse")
    }
    check_estimator(IsolationForest(20), expected_failed_checks=failing, on_skip=None)


def test_contamination_sets_the_share_of_outliers():
    model = IsolationForest(contamination=0.05, random_state=0)
    labels = model.fit_predict(table)
    assert (labels == -1).sum() == 60
    np.testing.assert_equal(labels == -1, model.decision_function(table) < 0)
    weights = rng.random(N) * (table["a"] > 0)
    outliers = model.fit(table, sample_weight=weights).predict(table) == -1
    assert np.average(outliers, weights=weights) == pytest.approx(0.05, abs=0.005)
    for tree in model.forest_.trees:  # rows of no weight are never drawn
        assert (tree.threshold[tree.feature[tree.is_split] == 0] > 0).all()


def test_a_rare_category_stands_out_and_a_missing_value_does_not():
    scores = pd.Series(IsolationForest(400, random_state=0).fit(table).score_samples(table))
    by_kind = scores.groupby(table["kind"]).mean()
    assert by_kind["r"] < by_kind.drop("r").min() - 0.02
    assert np.ptp(by_kind.drop("r")) < 0.02  # the first and last are like the others
    assert scores[table["c"].isna()].mean() > scores.mean()


@pytest.mark.parametrize("rows", [np.ones((1, 2)), np.ones((700, 2))])
def test_equal_rows_are_no_outliers(rows):
    assert (IsolationForest().fit_predict(rows) == 1).all()


@pytest.mark.parametrize("parameters", [{}, {"max_samples": 1.0, "max_features": 2}])
def test_both_plans_grow_the_same_trees(parameters):
    assert_same_trees(IsolationForest(3, random_state=0, **parameters), table, None)


def test_dask_input_on_a_cluster(client):
    for local, lazy in (table, dd.from_pandas(table, 5)), (numbers, da.from_array(numbers, 500)):
        one, other = (
            IsolationForest(9, contamination=0.1, random_state=0).fit(X) for X in (local, lazy)
        )
        assert (one.forest_.trees, one.offset_) == (other.forest_.trees, other.offset_)
        np.testing.assert_equal(np.asarray(other.predict(lazy).compute()), one.predict(local))


def test_files_and_warm_starts(tmp_path):
    model = IsolationForest(20, contamination=0.1, random_state=0).fit(table)
    save(model, tmp_path / "model")
    grown = IsolationForest(5, contamination=0.1, random_state=0, warm_start=True).fit(table)
    for other in load(tmp_path / "model"), grown.set_params(n_estimators=20).fit(table):
        np.testing.assert_equal(other.decision_function(table), model.decision_function(table))
    with pytest.raises(ValueError, match="depths cannot be compared"):
        grown.set_params(n_estimators=21, max_samples=50).fit(table)


def test_bad_input_and_tools():
    for name, value in ("contamination", 0.6), ("max_samples", None), ("max_features", "sqrt"):
        with pytest.raises(ValueError, match=name):
            IsolationForest(**{name: value}).fit(table)
    with pytest.warns(UserWarning, match="more than the 1200 rows"):
        model = IsolationForest(5, max_samples=5000).fit(table)
    with pytest.raises(TypeError, match="oob_importance does not apply to IsolationForest"):
        oob_importance(model, table, table["a"])
    with pytest.raises(TypeError, match="merge does not apply to IsolationForest"):
        merge([model, model])
    assert neighbors(model, table, table[:1], k=1)[1].tolist() == [[1.0]]
