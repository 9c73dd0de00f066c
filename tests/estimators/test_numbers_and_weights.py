import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from daskforest import RandomForestClassifier, RandomForestRegressor


def classifier(n_estimators=10, **options):
    return RandomForestClassifier(n_estimators, random_state=0, **options)


def regressor(n_estimators=10, **options):
    return RandomForestRegressor(n_estimators, random_state=0, **options)


@pytest.mark.parametrize("dtype", ["int64", "float64", "datetime64[s]", "datetime64[ns]"])
@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
def test_timestamps_keep_their_precision(dtype, container):
    x = (1_700_000_000 + np.arange(60)).astype(dtype)
    X, y = container(x[:, None]), x >= x[30]
    assert classifier(bootstrap=False).fit(X, y).score(X, y) == 1


def test_scale_changes_nothing(numbers):
    X, y, _ = numbers
    expected, tiny = regressor().fit(X, y).predict(X), 2.0**-40
    assert_array_equal(regressor().fit(X * tiny, y).predict(X * tiny), expected)
    assert_array_equal(regressor().fit(X, y * tiny).predict(X), expected * tiny)


def test_a_large_offset_does_not_hide_a_step():
    x = np.linspace(0, 1, 200)
    model = regressor().fit(x[:, None], 1e12 + (x > 0.5))
    assert_allclose(model.predict([[0.2], [0.8]]) - 1e12, [0, 1], atol=0.01)


def test_an_outlier_does_not_spoil_rows_far_from_it():
    x = np.linspace(0, 1, 400)
    y, far = np.sin(6 * x), x < 0.8
    errors = [
        np.abs(regressor().fit(x[:, None], targets).predict(x[far, None]) - y[far]).mean()
        for targets in (y, np.append(y[:-1], 1e15))
    ]
    assert errors[1] < 1.2 * errors[0]


def test_infinities_are_extremes_apart_from_nan():
    x = np.repeat([-np.inf, -1, 1, np.inf, np.nan], 10)
    model = classifier(bootstrap=False).fit(x[:, None], np.repeat(range(5), 10))
    assert_array_equal(model.predict(x[::10, None]), range(5))
    model = classifier(bootstrap=False).fit(x[10:30, None], x[10:30] > 0)
    assert_array_equal(model.predict([[-np.inf], [np.inf]]), [False, True])


@pytest.mark.parametrize(
    ("make", "y", "weights", "cause"),
    [
        (regressor, [0, np.nan, 1], None, "y contains NaN"),
        (regressor, [0, np.inf, 1], None, "y contains infinity"),
        (regressor, ["a", "b", "c"], None, "y must be numeric"),
        (classifier, [0, np.nan, 1], None, "y contains NaN"),
        (classifier, ["a", None, "b"], None, "y contains NaN or missing"),
        (classifier, [0, np.inf, 1], None, "y contains infinity"),
        (classifier, [0, 0.5, 1], None, "continuous"),
        (classifier, [0, 1, 1], [1, -1, 1], "negative"),
        (classifier, [0, 1, 1], [1, np.nan, 1], "sample_weight contains NaN"),
        (classifier, [0, 1, 1], [0, 0, 0], "zero for all rows"),
        (classifier, [0, 1, 1], [1e-320] * 3, "Rescale the weights"),
    ],
)
def test_bad_targets_and_weights_are_named(make, y, weights, cause):
    with pytest.raises(ValueError, match=cause):
        make().fit([[0], [1], [2]], y, weights)


def test_being_missing_can_decide_the_label():
    x = np.repeat([5.0, np.nan], 40)
    assert classifier().fit(x[:, None], np.isnan(x)).score(x[:, None], np.isnan(x)) == 1


@pytest.mark.parametrize(("split", "larger"), [(20, True), (80, False)])
def test_nan_first_met_at_predict_follows_the_larger_child(split, larger):
    x = np.arange(100)
    assert classifier(bootstrap=False).fit(x[:, None], x >= split).predict([[np.nan]]) == larger


@pytest.mark.parametrize("options", [{}, {"bootstrap": False}, {"replace": False}])
def test_weights_of_all_ones_change_nothing(numbers, options):
    X, y, _ = numbers
    plain, weighted = regressor(**options).fit(X, y), regressor(**options).fit(X, y, np.ones(300))
    assert plain.forest_.trees == weighted.forest_.trees


@pytest.mark.parametrize("options", [{}, {"bootstrap": False}, {"replace": False}])
def test_rows_of_zero_weight_are_ignored(rng, options):
    X, y, weights = rng.random((1000, 3)), np.full(1000, 1e9), np.zeros(1000)
    y[[3, 700]], weights[[3, 700]] = [1, 2], [0.5, 4]
    predicted = regressor(**options).fit(X, y, weights).predict(X)
    assert 1 <= predicted.min() <= predicted.max() <= 2


def test_rows_never_out_of_bag_are_counted_and_left_out(numbers):
    X, _, y = numbers
    with pytest.warns(UserWarning, match="never out of bag") as caught:
        model = classifier(3, oob_score=True).fit(X, y)
    never = np.all([np.isin(range(300), drawn) for drawn in model.estimators_samples_], axis=0)
    assert str(caught[0].message).startswith(f"{never.sum()} of 300 rows")
    assert_array_equal(np.isnan(model.oob_decision_function_).all(axis=1), never)
    right = model.oob_decision_function_[~never].argmax(axis=1) == y[~never]
    assert model.oob_score_ == pytest.approx(right.mean())


def test_the_out_of_bag_score_is_weighted(rng):
    X, weights = rng.normal(size=(400, 2)), np.repeat([0, 1], 200)
    y = np.where(weights, X[:, 0] > 0, rng.random(400) < 0.5)
    assert classifier(100, oob_score=True).fit(X, y, weights).oob_score_ > 0.97


def test_xor_is_learnt_though_no_first_split_gains():
    X = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (5, 1))
    y = X[:, 0] ^ X[:, 1]
    assert classifier(bootstrap=False).fit(X, y).score(X, y) == 1


def test_the_one_column_that_varies_is_found():
    X, y = np.zeros((50, 100)), np.arange(50) % 2
    X[:, 63] = y
    assert classifier(1, bootstrap=False).fit(X, y).score(X, y) == 1


def test_a_chain_thousands_deep():
    X, y = np.arange(3000)[:, None], np.arange(3000) % 2
    model = pickle.loads(pickle.dumps(classifier(1, bootstrap=False).fit(X, y)))
    assert model.score(X, y) == 1
    assert model.estimators_[0].get_depth() > 2000


def test_size_does_not_grow_as_nodes_times_classes(rng):
    model = classifier(1).fit(rng.random((20_000, 2)), rng.integers(0, 1000, 20_000))
    n_nodes = model.forest_.trees[0].n_nodes
    assert max(len(pickle.dumps(model)), sys.getsizeof(model.forest_)) < 100 * n_nodes


def test_an_identifier_taken_for_labels_is_refused():
    with pytest.raises(ValueError, match="60,000 classes"):
        RandomForestClassifier().fit(np.zeros((60_000, 1)), np.arange(60_000))
