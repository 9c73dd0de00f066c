from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import combinations
from math import comb
from unittest.mock import Mock

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from daskforest import (
    RandomForestClassifier,
    RandomForestRegressor,
    explain,
    merge,
    shap_base_value,
    shap_values,
)
from daskforest.core.analysis import shap
from daskforest.core.tree.forest import Forest
from daskforest.graph.threads import run_pipelined


def brute_force(tree, row, columns):
    """Shapley's formula over every subset, where an unknown feature follows the training rows."""
    weights, values, left = tree.node_weights(), tree.node_values(), tree.left_children()

    def worth(known, node=0):
        feature, child = tree.feature[node], left[node]
        if feature < 0:
            return values[node]
        if columns[feature] not in known:
            return sum(weights[c] * worth(known, c) for c in (child, child + 1)) / weights[node]
        x, split = row[feature], child // 2
        if np.isnan(x):
            return worth(known, child + (not tree.missing_left[split]))
        if feature in tree.category_orders():
            x = tree.category_orders()[feature][int(x)]
        return worth(known, child + (x > tree.threshold[split]))

    n = max(columns) + 1
    return [
        sum(
            (worth({*others, feature}) - worth(others)) / (n * comb(n - 1, size))
            for size in range(n)
            for others in combinations(set(range(n)) - {feature}, size)
        )
        for feature in range(n)
    ]


def assert_matches_brute_force(model, X):
    rows, columns = model.fitted_.schema.encode(X), model.fitted_.schema.source_columns
    expected = np.mean(
        [[brute_force(tree, row, columns) for row in rows] for tree in model.forest_.trees], 0
    )
    found = shap_values(model, X)
    np.testing.assert_allclose(found.reshape(expected.shape), expected, atol=1e-12)
    return found


def test_a_regressor_matches_brute_force(friedman):
    X, y = friedman[0][:, :5], friedman[1]
    model = RandomForestRegressor(2, max_depth=6, random_state=0).fit(X, y)
    assert assert_matches_brute_force(model, X[:4]).shape == (4, 5)


def test_classes_categories_and_missing_values_match_brute_force(shops):
    X, _, label = shops
    model = RandomForestClassifier(3, max_depth=5, random_state=0).fit(X, label)
    assert any(tree.category_orders() for tree in model.forest_.trees)
    rows = X[:6].assign(size=[0.2, np.nan] * 3, town=["ash", "elm", "oak", "yew", "new", None])
    found = assert_matches_brute_force(model, rows)
    assert found.shape == (6, 3, 3)
    np.testing.assert_allclose(
        found.sum(axis=1) + shap_base_value(model), model.predict_proba(rows), atol=1e-12
    )


def test_values_add_up_for_trees_that_know_different_categories(shops):
    X, y, _ = shops
    parts = X["town"] < "oak", X["town"] > "elm"
    model = merge(RandomForestRegressor(2, random_state=0).fit(X[rows], y[rows]) for rows in parts)
    total = shap_values(model, X[:30]).sum(axis=1) + shap_base_value(model)
    np.testing.assert_allclose(total, model.predict(X[:30]))


def test_weights_and_several_outputs_match_brute_force(friedman):
    X, Y = friedman[0][:, :4], np.column_stack([friedman[1], friedman[0][:, 0] > 0.5])
    model = RandomForestRegressor(2, max_depth=4, bootstrap=False, random_state=0)
    assert assert_matches_brute_force(model.fit(X, Y, X[:, 1]), X[:3]).shape == (3, 4, 2)


@pytest.mark.parametrize("depth", [60, 300])
def test_values_add_up_on_a_path_of_many_features(depth):
    X, y = np.eye(depth + 1), np.random.default_rng(0).normal(size=depth + 1)
    model = RandomForestRegressor(1, bootstrap=False, min_samples_split=2, random_state=0).fit(X, y)
    assert model.forest_.trees[0].node_depths().max() == depth
    rows = np.vstack([X[::10], np.zeros(depth + 1), np.ones(depth + 1)])
    total = shap_values(model, rows).sum(axis=1) + shap_base_value(model)
    np.testing.assert_allclose(total, model.predict(rows), atol=1e-10)


def test_a_chain_thousands_deep_is_explained():
    X, y = np.arange(3000.0)[:, None], np.arange(3000) % 2
    model = RandomForestClassifier(1, bootstrap=False).fit(X, y)
    np.testing.assert_allclose(shap_values(model, X[-4:])[:, 0, 1], [-0.5, 0.5] * 2, atol=1e-10)


def test_an_offset_in_y_changes_nothing(friedman):
    X, y = friedman[0], friedman[1].round()
    plain, shifted = (
        shap_values(RandomForestRegressor(1, max_depth=4, random_state=0).fit(X, y + at), X[:9])
        for at in (0, 1e9)
    )
    np.testing.assert_allclose(shifted, plain, atol=1e-6)


def test_a_tree_without_splits_credits_nothing(friedman):
    model = RandomForestRegressor(2).fit(friedman[0], np.full(1200, 3.0))
    assert not shap_values(model, friedman[0][:3]).any()
    assert shap_base_value(model) == 3


def test_any_input_gives_the_same_bits(friedman, no_compute):
    X, y = friedman
    model = RandomForestRegressor(3, max_depth=6, random_state=0).fit(X, y)
    expected = shap_values(model, X[:300])
    with no_compute():
        lazy = shap_values(model, da.from_array(X[:300], ((0, 1, 170, 129), 3)))
    assert lazy.shape == expected.shape
    np.testing.assert_array_equal(lazy.compute(), expected)
    np.testing.assert_array_equal(shap_values(model, sparse.csr_array(X[:300])), expected)


@pytest.mark.parametrize("share_of_large", [0.5, 1])
def test_threads_that_share_large_trees_change_no_bit(friedman, share_of_large, monkeypatch):
    X, y = friedman
    model = RandomForestRegressor(8, random_state=0).fit(X, y)
    usual = shap_values(deepcopy(model), X[:40])
    trees = sorted(model.forest_.trees, key=lambda tree: -tree.n_nodes)
    monkeypatch.setattr(shap, "LARGE_TREE", trees[int(8 * share_of_large) - 1].n_nodes)
    forest = Forest([trees[0], *trees[:0:-1]])  # the first tree decides how threads share
    model.fitted_ = replace(model.fitted_, forest=forest)
    used = Mock(wraps=run_pipelined)
    monkeypatch.setattr("daskforest.inspection.shap.run_pipelined", used)
    on_threads = shap_values(model.set_params(n_jobs=3), X[:40])
    assert used.call_args.kwargs == {"n_threads": 3}
    np.testing.assert_allclose(on_threads, usual, atol=1e-12)
    np.testing.assert_array_equal(on_threads, shap_values(model, da.from_array(X[:40], (9, 6))))
    so_far = None
    for part in forest[:3], forest[3:]:
        so_far = shap.sum_shap_values(np.arange(6), part, X[:40], so_far)
    np.testing.assert_array_equal(on_threads, so_far[..., 0] / 8)


def test_a_dask_frame_is_explained_on_the_cluster(shops, client):
    X, y, label = shops
    frame = dd.from_pandas(X[:50], npartitions=3)
    regressor = RandomForestRegressor(3, max_depth=5, random_state=0).fit(X, y)
    found = shap_values(regressor, frame).compute()
    assert list(found.columns) == list(X.columns)
    np.testing.assert_array_equal(found, shap_values(regressor, X[:50]))
    classifier = RandomForestClassifier(3, max_depth=5, random_state=0).fit(X, label)
    found = shap_values(classifier, frame).compute()
    np.testing.assert_array_equal(found, shap_values(classifier, X[:50]))


def test_rows_explained_one_at_a_time_get_the_same_values():
    X = np.random.default_rng(0).normal(size=(200, 4))
    model = RandomForestRegressor(3, random_state=0).fit(X, X[:, 0] + X[:, 1] * X[:, 2])
    together = shap_values(model, X[:20])
    apart = np.concatenate([shap_values(model, X[i : i + 1]) for i in range(20)])
    np.testing.assert_allclose(apart, together, atol=1e-12)
    model.fit(X, -X[:, 3])
    explained = shap_values(model, X[:1]).sum() + shap_base_value(model)
    assert explained == pytest.approx(model.predict(X[:1])[0])


def test_a_large_forest_is_kept_prepared_only_for_few_rows(friedman, monkeypatch):
    X, y = friedman
    monkeypatch.setattr(shap, "SMALL_FOREST", 0)
    model = RandomForestRegressor(3, n_jobs=2, random_state=0).fit(X, y)
    shap_values(model, X[:300])
    assert model.forest_ not in shap._kept
    shap_values(model, X[:1])
    assert model.forest_ in shap._kept


def test_threads_may_explain_rows_of_one_model_at_once(friedman):
    X, y = friedman
    model = RandomForestRegressor(50, max_depth=6, random_state=0).fit(X, y)
    pieces = [X[start : start + 1 + start % 2] for start in range(100)]
    expected = [shap_values(model, rows) for rows in pieces]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal([*pool.map(partial(shap_values, model), pieces)], expected)


def test_a_time_and_its_calendar_parts_are_known_or_unknown_together():
    when = pd.date_range("2021-01-01", periods=300, freq="7h")
    X = pd.DataFrame({"when": when, "a": np.arange(300) % 5, "b": np.arange(300) % 7})
    y = when.hour * when.day_of_week * X["a"] + 9 * X["b"]
    model = RandomForestRegressor(2, max_depth=6, random_state=0).fit(X, y)
    assert assert_matches_brute_force(model, X[:4]).shape == (4, 3)


def test_an_explanation_has_names_and_the_rows_own_values(shops, no_compute):
    X, _, label = shops
    model = RandomForestClassifier(3, max_depth=5, random_state=0).fit(X, label)
    rows = X[:4].assign(town=["ash", "new", None, "yew"], extra=1).iloc[:, ::-1]
    with no_compute():
        lazy = explain(model, dd.from_pandas(rows, 2))
    for found in explain(model, rows), lazy.compute():
        np.testing.assert_array_equal(found.values, shap_values(model, rows))
        assert (found.feature_names, found.output_names) == (list(X), list(model.classes_))
        assert found.data[:, 0].tolist() == ["ash", "new", "missing", "yew"]
        np.testing.assert_array_equal(found.data[:, 1:].astype(float), X[:4].iloc[:, 1:])
        mid = found[:, :, "mid"]
        total = mid.base_values + mid.values.sum(axis=1)
        np.testing.assert_allclose(total, model.predict_proba(rows)[:, 2], atol=1e-12)


def test_an_explanation_of_an_array_is_all_numbers(friedman):
    X = friedman[0][:5]
    model = RandomForestRegressor(2, max_depth=3).fit(*friedman)
    for found in explain(model, sparse.csr_array(X)), explain(model, da.from_array(X, 2)).compute():
        np.testing.assert_array_equal(found.data, X, strict=True)
        np.testing.assert_allclose(found.base_values + found.values.sum(axis=1), model.predict(X))
