import pickle

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import SelectFromModel
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from daskforest import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)

FORESTS = [RandomForestClassifier, RandomForestRegressor, ExtraTreesClassifier, ExtraTreesRegressor]


def expected_failures(model):
    """scikit-learn's own random forests fail these too."""
    checks = [f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse")]
    reason = "a bootstrap of weighted rows is not a bootstrap of repeated rows"
    return dict.fromkeys(checks, reason) if model.bootstrap else {}


@parametrize_with_checks([make(5) for make in FORESTS], expected_failed_checks=expected_failures)
def test_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("make", FORESTS)
def test_parameters_and_defaults_are_scikit_learns(make):
    expected = getattr(ensemble, make.__name__)().get_params() | {"replace": True}
    expected |= {"categorical_features": None, "date_parts": True, "store": None}
    if not is_classifier(make()):
        expected["quantiles"] = False
    if make is RandomForestRegressor:
        expected |= {"min_samples_split": 6, "max_features": 0.7}
    assert make().get_params() == expected
    assert all(f"{name} : " in make.__doc__ for name in expected)


@pytest.mark.parametrize("make", FORESTS[:2])
def test_every_public_attribute_is_there(make, numbers):
    X, _, y = numbers
    ours, theirs = (
        each(25, oob_score=True).fit(X, y) for each in (make, getattr(ensemble, make.__name__))
    )
    public = {name for name in dir(theirs) if not name.startswith("_")}
    absent = {name for name in public if not hasattr(ours, name)}
    assert absent == (set() if is_classifier(ours) else {"class_weight"})  # always None there


@pytest.mark.parametrize(
    "options",
    [
        {"max_depth": 3},
        {"min_samples_split": 0.3},
        {"min_samples_leaf": 0.1},
        {"min_weight_fraction_leaf": 0.1},
        {"min_impurity_decrease": 0.05},
        {"max_leaf_nodes": 7},
        {"ccp_alpha": 0.05},
        {"criterion": "poisson", "min_samples_leaf": 20},
        {"criterion": "absolute_error", "max_depth": 2},
        {"monotonic_cst": [1, 0, 0, -1], "min_samples_leaf": 20},
    ],
    ids=str,
)
def test_with_nothing_random_the_tree_is_scikit_learns(numbers, rng, options):
    X, y, weights = numbers[0].astype(np.float32), numbers[1] + 9, rng.random(300)
    options = {"bootstrap": False, "max_features": None, "min_samples_split": 10} | options
    ours = RandomForestRegressor(1, **options).fit(X, y, weights)
    theirs = ensemble.RandomForestRegressor(1, **options).fit(X, y, weights)
    assert_allclose(ours.predict(X), theirs.predict(X))
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-6)


@pytest.mark.parametrize(
    "class_weight", ["balanced", "balanced_subsample", {0: 3.0}, {0: 2, 1: 0.5}]
)
def test_class_weights_are_scikit_learns(numbers, rng, class_weight):
    X, y, weights = numbers[0].astype(np.float32), 1 * (numbers[1] > 1), rng.random(300)
    options = {"bootstrap": False, "max_features": None, "max_depth": 1}
    ours, theirs = (
        make(1, class_weight=class_weight, **options).fit(X, y, weights)
        for make in (RandomForestClassifier, ensemble.RandomForestClassifier)
    )
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-7)


@pytest.mark.parametrize("class_weight", ["balanced", [{0: 2, 1: 1}, {0: 1, 1: 3, 2: 1}]])
def test_several_outputs_are_scikit_learns(numbers, class_weight):
    X = numbers[0].astype(np.float32)
    y = np.column_stack([numbers[2], np.digitize(X[:, 2], [-1, 1])])
    options = {"bootstrap": False, "max_features": None, "max_depth": 2}
    ours, theirs = (
        make(1, class_weight=class_weight, **options).fit(X, y)
        for make in (RandomForestClassifier, ensemble.RandomForestClassifier)
    )
    assert ours.n_classes_ == theirs.n_classes_
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert_allclose(np.hstack(ours.predict_proba(X)), np.hstack(theirs.predict_proba(X)), atol=1e-7)


def test_a_search_over_a_pipeline(numbers):
    X, y, _ = numbers
    pipeline = make_pipeline(StandardScaler(), RandomForestRegressor(5, random_state=0))
    search = GridSearchCV(pipeline, {"randomforestregressor__max_depth": [1, 6]}, cv=2).fit(X, y)
    assert search.best_params_ == {"randomforestregressor__max_depth": 6}


def test_calibration_on_a_raw_frame(frame):
    X, y = frame[["tree", "height"]], frame["t"]
    model = CalibratedClassifierCV(RandomForestClassifier(5, random_state=0), cv=2).fit(X, y)
    assert model.score(X, y) > 0.9


def test_inspection_and_selection_find_the_signal(numbers):
    X, y, _ = numbers
    model = RandomForestRegressor(10, random_state=0).fit(X, y)
    assert (np.diff(partial_dependence(model, X, [0], grid_resolution=4)["average"]) > 0).all()
    assert permutation_importance(model, X, y, n_repeats=1).importances_mean.argmax() == 0
    assert SelectFromModel(model, prefit=True).get_support()[0]


@pytest.mark.parametrize("wanted", [False, True])
def test_metadata_is_routed(numbers, rng, wanted):
    X, y, _ = numbers
    metadata = {"sample_weight": rng.random(300), "groups": np.arange(300) // 10}
    with sklearn.config_context(enable_metadata_routing=True):
        model = RandomForestRegressor(2).set_fit_request(sample_weight=True)
        model.set_score_request(sample_weight=True)
        if wanted:
            model.set_fit_request(groups=True)
        folds = cross_validate(
            model, X, y, cv=GroupKFold(2), params=metadata, return_estimator=True
        )
    sample_record = folds["estimator"][0].fitted_.sample_record
    assert sample_record.weights is not None
    assert (sample_record.groups is not None) == wanted


def test_friedman_mse_is_a_deprecated_name(numbers):
    X, y, _ = numbers
    model = RandomForestRegressor(2, random_state=0)
    with pytest.warns(FutureWarning, match="friedman_mse"):
        old = clone(model).set_params(criterion="friedman_mse").fit(X, y)
    assert old.forest_.trees == model.fit(X, y).forest_.trees
    assert len(old.estimators_) == 2


def test_reading_estimators_leaves_the_pickle_small(numbers):
    model = RandomForestRegressor(5).fit(*numbers[:2])
    before = pickle.dumps(model)
    assert len(model) == len(list(model)) == 5
    assert model[1] is model.estimators_[1]
    assert len(pickle.dumps(model)) == len(before)
