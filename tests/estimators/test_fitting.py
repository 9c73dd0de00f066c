import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import accuracy_score, mean_absolute_error, r2_score

from daskforest import RandomForestClassifier, RandomForestRegressor
from daskforest.estimators.training import training_rows
from daskforest.graph.training import Trainer

pytestmark = pytest.mark.filterwarnings("ignore:.*never out of bag")


def classifier(n_estimators=10, **options):
    return RandomForestClassifier(n_estimators, **{"random_state": 0} | options)


def regressor(n_estimators=10, **options):
    return RandomForestRegressor(n_estimators, **{"random_state": 0} | options)


@pytest.mark.parametrize(
    ("options", "weight", "n_drawn"),
    [
        ({}, 2, 300),
        ({"max_samples": 40}, 2, 40),
        ({"max_samples": 0.5}, 1, 150),
        ({"max_samples": 0.5}, 2, 300),
        ({"max_samples": 1.5}, 1, 450),
        ({"replace": False}, 2, 190),
        ({"replace": False, "max_samples": 0.5}, 2, 150),
        ({"bootstrap": False}, 2, 300),
    ],
)
def test_how_many_rows_a_tree_draws(numbers, options, weight, n_drawn):
    model = regressor(2, **options).fit(*numbers[:2], sample_weight=weight)
    for drawn, tree in zip(model.estimators_samples_, model.forest_.trees, strict=True):
        assert len(drawn) == n_drawn
        assert len(set(drawn)) == tree.leaf_rows.sum()
        assert len(set(drawn)) == n_drawn or (model.replace and model.bootstrap)


def test_weights_are_draw_probabilities(numbers):
    model = regressor(20).fit(*numbers[:2], np.repeat([0, 1, 3], 100))
    shares = np.bincount(np.concatenate(model.estimators_samples_) // 100) / 6000
    assert_allclose(shares, [0, 0.25, 0.75], atol=0.02)


@pytest.mark.parametrize("class_weight", ["balanced", "balanced_subsample"])
def test_balancing_evens_the_classes(class_weight):
    X, y = np.zeros((1000, 1)), np.arange(1000) < 100
    shares = classifier(class_weight=class_weight).fit(X, y).predict_proba(X[:1])
    assert_allclose(shares, 0.5, atol=0.02)


@pytest.mark.parametrize("replace", [True, False])
def test_groups_are_drawn_whole_and_keep_the_score_honest(rng, replace):
    X, y = rng.random((100, 3)).repeat(4, axis=0), (rng.random(100) < 0.5).repeat(4)
    groups = np.char.add("patient ", np.arange(100).repeat(4).astype(str))
    model = classifier(30, oob_score=True, replace=replace)
    assert model.fit(X, y).oob_score_ > 0.95
    assert model.fit(X, y, groups=groups).oob_score_ < 0.65
    counts = np.bincount(model.estimators_samples_[0], minlength=400).reshape(100, 4)
    assert (counts == counts[:, :1]).all()


def test_groups_without_weight_are_never_drawn(numbers):
    weights, groups = np.arange(300) >= 280, np.arange(300) // 10
    model = regressor().fit(*numbers[:2], weights, groups=groups)
    assert all(len(drawn) == 20 and drawn.min() >= 280 for drawn in model.estimators_samples_)


def test_out_of_bag_predictions_come_from_the_trees_that_missed_the_row(rng):
    X, weights = rng.normal(size=(1200, 2)).astype(np.float32), rng.uniform(1, 2, 1200)
    y = X + rng.normal(size=X.shape) + [0, 100]
    model = regressor(40, oob_score=True, max_depth=3).fit(X, y, weights)
    missed = np.array([~np.isin(range(1200), drawn) for drawn in model.estimators_samples_])
    by_tree = np.array([tree.predict(X) for tree in model])
    expected = (by_tree * missed[..., None]).sum(axis=0) / missed.sum(axis=0)[:, None]
    assert_allclose(model.oob_prediction_, expected)
    assert model.oob_score_ == pytest.approx(r2_score(y, expected, sample_weight=weights))
    assert regressor(40, max_depth=3).fit(X, y, weights).forest_.trees == model.forest_.trees


def test_a_metric_of_ones_own(numbers, rng):
    X, y, weights = *numbers[:2], rng.uniform(1, 1.2, 300)
    model = regressor(40, oob_score=mean_absolute_error).fit(X, y, weights)
    assert model.oob_score_ == mean_absolute_error(y, model.oob_prediction_, sample_weight=weights)
    model = regressor(40, oob_score=lambda a, b: np.abs(a - b).max()).fit(X, y, weights)
    assert model.oob_score_ == np.abs(y - model.oob_prediction_).max()


def test_text_labels_are_scored_row_by_row():
    X, y = [[0], [1], [2]], ["a", "b", "b"]
    model = RandomForestClassifier(3, bootstrap=False).fit(X, y)
    assert model.score(X, ["a", "b", "new"], sample_weight=[1, 2, 1]) == 0.75
    with pytest.raises(ValueError, match="X has 3 rows and y has 1"):
        model.score(X, ["a"])


def test_class_weights_do_not_weigh_the_score(numbers):
    X, _, y = numbers
    model = classifier(60, oob_score=True, class_weight={0: 2, 1: 1}).fit(X, y)
    predicted = model.oob_decision_function_.argmax(axis=1)
    assert model.oob_score_ == pytest.approx(accuracy_score(y, predicted))


def test_out_of_bag_shares_of_several_outputs(numbers):
    X, _, y = numbers
    model = classifier(30, oob_score=True).fit(X, np.column_stack([y, X[:, 2] > 0, 1 - y]))
    assert model.oob_decision_function_.shape == (300, 2, 3)
    assert model.oob_score_ > 0.8


@pytest.mark.parametrize("seed", [lambda: 3, lambda: np.random.RandomState(3)])
def test_growing_in_steps_equals_growing_at_once(numbers, seed):
    X, y, _ = numbers
    at_once = regressor(9, random_state=seed(), oob_score=True).fit(X, y)
    in_steps = regressor(random_state=seed(), oob_score=True, warm_start=True)
    for n_trees in (2, 5, 9):
        in_steps.set_params(n_estimators=n_trees).fit(X, y)
    assert in_steps.forest_.trees == at_once.forest_.trees
    assert_array_equal(in_steps.oob_prediction_, at_once.oob_prediction_)
    with pytest.warns(UserWarning, match="does not fit new trees"):
        in_steps.fit(X, y)
    with pytest.raises(ValueError, match="at least the 9 trees"):
        in_steps.set_params(n_estimators=4).fit(X, y)


def test_a_warm_start_on_other_rows_keeps_classes_but_has_no_samples(numbers):
    X, _, y = numbers
    model = classifier(2, warm_start=True).fit(X, y).set_params(n_estimators=4)
    with pytest.raises(ValueError, match="label 2"):
        model.fit(X, y + 1)
    with pytest.raises(ValueError, match="same rows"):
        model.set_params(oob_score=True).fit(X[:99], y[:99])
    model.set_params(oob_score=False).fit(X[y == 1], y[y == 1])
    assert (model.predict_proba(X)[:, 1] >= 0.5).all()
    assert not hasattr(model, "estimators_samples_")


def test_only_the_training_rows_in_order_are_recognised(numbers):
    X, y, _ = numbers
    model = regressor(1).fit(X, y)
    with training_rows(model, X.tolist(), y, np.ones(300)) as data:
        assert data.n_rows == 300
    for other in [(X[::-1], y[::-1]), (X, y + 1), (X, y, np.full(300, 2))]:
        with pytest.raises(ValueError, match="not the model's"), training_rows(model, *other):
            pass


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_an_interrupted_fit_leaves_the_earlier_state(numbers, frame, monkeypatch, error):
    def stop(*args):
        raise error

    X, _, y = numbers
    model = classifier().fit(X, y)
    before = vars(model).copy()
    monkeypatch.setattr(Trainer, "grow", stop)
    with pytest.raises(error):
        model.fit(frame[["tree"]], frame["t"])
    assert vars(model) == before


def test_a_failing_metric_leaves_the_model_unfitted(numbers):
    model = regressor(oob_score=lambda a, b: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.fit(*numbers[:2])
    assert not hasattr(model, "n_features_in_")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_estimators": 0}, "'n_estimators' parameter"),
        ({"criterion": "poisson"}, "'gini'"),
        ({"max_features": 1.5}, "'max_features' parameter"),
        ({"min_samples_split": 1}, "'min_samples_split' parameter"),
        ({"n_jobs": 0}, "'n_jobs' parameter"),
        ({"bootstrap": False, "oob_score": True}, "bootstrap=True"),
        ({"bootstrap": False, "max_samples": 5}, "bootstrap=True"),
        ({"bootstrap": False, "n_estimators": "auto"}, "bootstrap=True"),
        ({"replace": False, "max_samples": 999}, "only 320"),
        ({"replace": False, "max_samples": 1.0, "oob_score": True}, "No row can be out of bag"),
        ({"max_samples": 1e12}, "draws for each tree"),
        ({"class_weight": {"yse": 2}}, "'yse'"),
        ({"class_weight": {"yes": -1}}, "not negative"),
        ({"class_weight": {"yes": 0, "no": 0}}, "weight of zero"),
        ({"monotonic_cst": [1]}, "2 features"),
        ({"monotonic_cst": [0, 2]}, "only -1, 0 and 1"),
        ({"monotonic_cst": [1, 0]}, "'tree'"),
    ],
    ids=str,
)
def test_bad_parameters_are_refused_before_any_tree_is_grown(frame, monkeypatch, options, message):
    monkeypatch.delattr(Trainer, "grow")
    with pytest.raises(ValueError, match=message):
        classifier(**options).fit(frame[["tree", "height"]], frame["t"])
