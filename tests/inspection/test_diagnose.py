import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from sklearn.datasets import make_friedman1
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from daskforest import (
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    diagnose,
    oob_importance,
)
from daskforest.estimators import auto_size


def naive_diagnosis(model, X, truth, weights):
    residuals = model.predict_per_tree(X).reshape(len(X), len(model), -1) - truth[:, None]
    squares, products, errors, kept = [], [], [], []
    sample_record = [set(rows) for rows in model.estimators_samples_]
    for row in range(len(X)):
        unseen = residuals[row, [row not in bag for bag in sample_record]]
        if len(unseen):
            errors.append((np.sum(unseen.mean(axis=0) ** 2), weights[row]))
        if len(unseen) > 1:
            gram = unseen @ unseen.T
            squares.append(gram.diagonal().mean())
            products.append(gram[~np.eye(len(gram), dtype=bool)].mean())
            kept.append(weights[row])
    sigma2 = np.average(squares, weights=kept)
    error, error_weights = zip(*errors, strict=True)
    return sigma2, np.average(products, weights=kept) / sigma2, np.average(error, 0, error_weights)


@pytest.mark.parametrize("extra", [None, "sample_weight", "groups"])
def test_a_regressor_is_measured_as_the_definitions_say(friedman, extra):
    X, y = friedman
    given = {extra: np.arange(len(y)) % (4 if extra == "sample_weight" else 90)} if extra else {}
    model = RandomForestRegressor(8, random_state=0).fit(X, y, **given)
    found = diagnose(model, X, y, **given)
    expected = naive_diagnosis(model, X, y[:, None], given.get("sample_weight", np.ones(len(y))))
    assert (found.sigma2, found.rho, found.oob_error) == pytest.approx(expected)


def test_a_classifier_is_measured_by_brier_score(shops):
    X, _, label = shops
    model = RandomForestClassifier(8, random_state=0).fit(X, label)
    found = diagnose(model, X, label)
    expected = naive_diagnosis(model, X, label[:, None] == model.classes_, np.ones(len(X)))
    assert (found.sigma2, found.rho, found.oob_error) == pytest.approx(expected)


def test_several_outputs_are_averaged(friedman):
    X, y = friedman
    Y = np.column_stack([y, 3 * X[:, 0]])
    model = RandomForestRegressor(8, random_state=0).fit(X, Y)
    sigma2, rho, error = naive_diagnosis(model, X, Y, np.ones(len(X)))
    found = diagnose(model, X, Y)
    assert (found.sigma2, found.rho, found.oob_error) == pytest.approx((sigma2 / 2, rho, error / 2))


def test_the_formula_foretells_the_test_error():
    X, y = make_friedman1(10_000, noise=1.0, random_state=0)
    X_test, y_test = make_friedman1(10_000, noise=1.0, random_state=1)
    model = RandomForestRegressor(100, random_state=0).fit(X, y)
    found, by_tree = diagnose(model, X, y), model.predict_per_tree(X_test)
    for n_trees in (1, 10, 100):
        forests = by_tree.reshape(len(y_test), -1, n_trees).mean(axis=2)
        measured = np.mean((forests - y_test[:, None]) ** 2)
        assert found.expected_error(n_trees) == pytest.approx(measured, rel=0.05)
    assert found.trees_seen[-1] == pytest.approx(37, abs=1.5)
    assert found.oob_curve == pytest.approx(found.expected_error(found.trees_seen), rel=0.1)


def test_more_features_a_split_make_trees_more_alike():
    X, y = make_friedman1(2000, noise=1.0, random_state=0)
    few, every = (
        diagnose(RandomForestRegressor(30, max_features=k, random_state=0).fit(X, y), X, y)
        for k in (3, 10)
    )
    assert every.rho > few.rho
    assert every.sigma2 < few.sigma2


def test_a_constant_target_has_no_error(friedman):
    X, y = friedman[0], np.full(1200, 7.0)
    found = diagnose(RandomForestRegressor(5, random_state=0).fit(X, y), X, y)
    assert (found.expected_error(10), found.enough_trees) == (0, 1)


def test_chunks_and_clusters_change_no_bit(shops, client):
    X, y, _ = shops
    model = RandomForestRegressor(8, random_state=0).fit(X, y)
    local = diagnose(model, X, y)
    lazy = diagnose(model, dd.from_pandas(X, npartitions=7), da.from_array(y, 500))
    assert (lazy.sigma2, lazy.rho) == (local.sigma2, local.rho)
    np.testing.assert_array_equal(lazy.oob_curve, local.oob_curve)


@pytest.mark.parametrize("tool", [diagnose, oob_importance])
def test_only_the_training_rows_of_a_bagged_model_are_accepted(friedman, tool):
    X, y = friedman
    model = RandomForestRegressor(3, random_state=0).fit(X, y)
    for rows, given in [((X[::-1], y[::-1]), {}), ((X, y + 1), {}), ((X, y), {"groups": y > 9})]:
        with pytest.raises(ValueError, match="not the model's training rows"):
            tool(model, *rows, **given)
    for unbagged in (
        RandomForestRegressor(2, bootstrap=False),
        RandomForestRegressor(2, replace=False, max_samples=1.0),
    ):
        with pytest.raises(ValueError, match="no out-of-bag rows"):
            tool(unbagged.fit(X, y), X, y)
    with pytest.raises(NotFittedError):
        tool(ExtraTreesRegressor(), X, y)
    with pytest.raises(TypeError, match="daskforest's forests"):
        tool("a forest", X, y)


def test_one_tree_has_no_correlation(friedman):
    with pytest.raises(ValueError, match="two trees"):
        diagnose(RandomForestRegressor(1).fit(*friedman), *friedman)


def test_auto_stops_at_the_first_batch_that_is_enough(friedman):
    model = RandomForestRegressor("auto", random_state=0).fit(*friedman)
    n_trees = len(model)
    assert n_trees % auto_size.BATCH == 0
    found = diagnose(model, *friedman)
    assert (1 - found.rho) * found.sigma2 / n_trees < 0.01 * found.expected_error(n_trees)

    fewer = RandomForestRegressor(n_trees - auto_size.BATCH, random_state=0).fit(*friedman)
    assert diagnose(fewer, *friedman).enough_trees > len(fewer)
    assert list(model.forest_.trees[: len(fewer)]) == list(fewer.forest_.trees)


def test_auto_gives_one_forest_on_any_cluster(shops, request):
    X, _, label = shops
    local = RandomForestClassifier("auto", random_state=0).fit(X, label)
    request.getfixturevalue("client")
    lazy = RandomForestClassifier("auto", random_state=0)
    lazy.fit(dd.from_pandas(X, npartitions=5), label)
    assert list(lazy.forest_.trees) == list(local.forest_.trees)


def test_auto_stops_early_when_the_error_is_negligible():
    x = np.linspace(0, 1, 1000)
    assert len(RandomForestRegressor("auto", random_state=0).fit(x[:, None], x)) == auto_size.BATCH


def test_auto_says_when_it_reaches_its_cap(friedman, monkeypatch):
    monkeypatch.setattr(auto_size, "MOST_TREES", 100)
    with pytest.warns(ConvergenceWarning, match="cap of 100"):
        assert len(RandomForestRegressor("auto", max_features=1).fit(*friedman)) == 100


def test_auto_needs_rows_to_leave_out():
    with pytest.raises(ValueError, match="out-of-bag rows"):
        RandomForestRegressor("auto").fit([[1.0]], [2.0])
