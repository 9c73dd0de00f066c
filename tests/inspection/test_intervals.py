import pickle
from copy import copy
from dataclasses import replace

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest

from daskforest import RandomForestClassifier, RandomForestRegressor

LEVELS = [0.9, 0, 0.13, 0.5, 1]


def meinshausen(parts, model, X):
    """`parts` gives, for each tree, the rows, targets and weights that it was fitted on."""
    leaves = model.apply(X)
    targets = np.concatenate([y for _, y, _ in parts])
    shared = [
        (model.apply(rows)[:, tree] == leaves[:, [tree]]) * weights
        for tree, (rows, _, weights) in enumerate(parts)
    ]
    mass = np.hstack([one / one.sum(axis=1, keepdims=True) for one in shared])
    order = targets.argsort()
    below = mass[:, order].cumsum(axis=1) / len(parts)
    reached = [(below > 0) & (below >= level - 1e-12) for level in LEVELS]
    return targets[order][np.argmax(reached, axis=2)].T


@pytest.fixture(scope="module")
def model(friedman):
    return RandomForestRegressor(5, quantiles=True, random_state=0).fit(*friedman)


@pytest.mark.parametrize("weights", [np.ones(1200), np.arange(1200) % 3], ids=["even", "weighted"])
def test_quantiles_are_those_of_the_rows_that_share_a_leaf(friedman, weights):
    X, y = friedman
    model = RandomForestRegressor(5, quantiles=True, random_state=0).fit(X, y, weights)
    expected = meinshausen([(X, y, weights)] * 5, model, X[:50] + 0.01)
    np.testing.assert_array_equal(model.predict_quantiles(X[:50] + 0.01, LEVELS), expected)


@pytest.mark.parametrize("scale", [1e-310, 1e306])
def test_the_scale_of_the_weights_does_not_matter(model, friedman, scale):
    samples = replace(model.leaf_samples_, weights=np.full(1200, scale))
    scaled = copy(model)
    scaled.fitted_ = replace(model.fitted_, leaf_samples=samples)
    X = friedman[0][:50]
    np.testing.assert_array_equal(scaled.predict_quantiles(X), model.predict_quantiles(X))


def test_large_leaves_give_the_same_quantiles_as_the_definition(friedman):
    X, y = friedman
    model = RandomForestRegressor(5, max_depth=2, quantiles=True, random_state=0).fit(X, y)
    expected = meinshausen([(X, y, 1)] * 5, model, X[:50])
    np.testing.assert_array_equal(model.predict_quantiles(X[:50], LEVELS), expected)


def test_each_output_has_its_own_quantiles(friedman):
    X, Y = friedman[0], np.column_stack([friedman[1], -friedman[0][:, 0]])
    model = RandomForestRegressor(3, quantiles=True, random_state=0).fit(X, Y)
    expected = [meinshausen([(X, y, 1)] * 3, model, X[:20]) for y in Y.T]
    np.testing.assert_array_equal(model.predict_quantiles(X[:20], LEVELS), np.stack(expected, 1))


def test_trees_added_on_other_rows_keep_their_own(friedman):
    X, y = friedman
    model = RandomForestRegressor(2, quantiles=True, warm_start=True, random_state=0)
    model.fit(X[:500], y[:500]).set_params(n_estimators=3).fit(X[500:], y[500:])
    model.leaf_samples_.check(model.forest_)
    expected = meinshausen([(X[:500], y[:500], 1)] * 2 + [(X[500:], y[500:], 1)], model, X[:20])
    np.testing.assert_array_equal(model.predict_quantiles(X[:20], LEVELS), expected)


def test_intervals_cover_what_they_promise():
    rng = np.random.default_rng(0)
    X = rng.random((20_000, 5))
    y = np.sin(6 * X[:, 0]) + (0.1 + X[:, 0]) * rng.normal(size=len(X))
    model = RandomForestRegressor(min_samples_leaf=10, quantiles=True, random_state=0)
    low, high = model.fit(X[:10_000], y[:10_000]).predict_quantiles(X[10_000:], [0.05, 0.95]).T
    assert 0.87 <= np.mean((low <= y[10_000:]) & (y[10_000:] <= high)) <= 0.93
    assert np.corrcoef(high - low, X[10_000:, 0])[0, 1] > 0.9


def test_dask_input_on_a_cluster_gives_the_same_intervals(shops, request):
    X, y, _ = shops
    local = RandomForestRegressor(4, quantiles=True, random_state=0).fit(X, y)
    request.getfixturevalue("client")
    frame = dd.from_pandas(X, npartitions=3)
    lazy = RandomForestRegressor(4, quantiles=True, random_state=0).fit(frame, y)
    found = lazy.predict_quantiles(frame).compute()
    assert list(found.columns) == [0.05, 0.5, 0.95]
    np.testing.assert_array_equal(found, local.predict_quantiles(X))
    np.testing.assert_array_equal(lazy.predict_quantiles(frame, 0.5).compute(), found[0.5])
    np.testing.assert_array_equal(lazy.predict_per_tree(frame).compute(), local.predict_per_tree(X))


def test_a_pickle_holds_no_derived_index(friedman):
    model = RandomForestRegressor(5, quantiles=True, random_state=0).fit(*friedman)
    size, expected = len(pickle.dumps(model.leaf_samples_)), model.predict_quantiles(friedman[0])
    assert len(pickle.dumps(model.leaf_samples_)) == size
    restored = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(restored.predict_quantiles(friedman[0]), expected)


@pytest.mark.parametrize("levels", [[5, 95], [np.nan], [], [[0.5]]])
def test_bad_levels_are_refused(model, friedman, levels):
    with pytest.raises(ValueError, match="from 0 to 1"):
        model.predict_quantiles(friedman[0], levels)


def test_quantiles_must_be_asked_for_at_fit(friedman):
    with pytest.raises(ValueError, match="quantiles=True"):
        RandomForestRegressor(1).fit(*friedman).predict_quantiles(friedman[0])


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("leaves", lambda a: a + 30_000),
        ("leaves", np.zeros_like),
        ("leaves", lambda a: a[1:]),
        ("leaves", lambda a: a.astype(np.int16)),
        ("first_row", lambda a: a + 1),
        ("first_row", lambda a: a - 1),
        ("row_count", lambda a: a + 2**62),
        ("weights", np.zeros_like),
        ("weights", lambda a: a * np.inf),
        ("targets", lambda a: a * np.nan),
        ("targets", np.ravel),
    ],
)
def test_damaged_samples_are_caught(model, name, damage):
    samples = model.leaf_samples_
    samples.check(model.forest_)
    with pytest.raises(ValueError, match="quantile samples"):
        replace(samples, **{name: damage(getattr(samples, name))}).check(model.forest_)


def test_the_trees_average_to_the_forest(model, friedman, shops):
    by_tree = model.predict_per_tree(da.from_array(friedman[0], 500))
    assert by_tree.shape == (1200, 5)
    np.testing.assert_allclose(by_tree.mean(axis=1), model.predict(friedman[0]))
    X, _, label = shops
    classifier = RandomForestClassifier(4, random_state=0).fit(X, label)
    assert classifier.predict_per_tree(X).shape == (1200, 4, 3)
    np.testing.assert_allclose(classifier.predict_per_tree(X).mean(1), classifier.predict_proba(X))
