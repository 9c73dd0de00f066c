import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import daskforest
from daskforest import RandomForestClassifier, RandomForestRegressor, merge


def fit(X, y, n_trees=3, seed=0, **parameters):
    return RandomForestRegressor(n_trees, random_state=seed, **parameters).fit(X, y)


def test_merged_forest_is_the_mean_of_all_the_trees(table):
    X, y = table
    first, second = fit(X[:150], y[:150], 30, oob_score=True), fit(X[150:], y[150:], 10, seed=1)
    merged = merge(iter([first, second]))
    assert merged.n_estimators == len(merged) == 40
    assert_allclose(merged.predict(X), 0.75 * first.predict(X) + 0.25 * second.predict(X))
    assert not hasattr(merged, "oob_score_")
    assert len(first) == 30


def test_each_tree_treats_categories_that_it_never_saw_as_missing(table, tmp_path):
    X, y = table
    parts = [fit(X[rows], y[rows]) for rows in (X.wood != "ash", ~X.wood.isin(["oak", "elm"]))]
    parts.append(fit(X[X.wood.isin(["ash", "oak"])], y[X.wood.isin(["ash", "oak"])]))
    daskforest.save(merge(parts), tmp_path / "merged")
    merged = daskforest.load(tmp_path / "merged")
    assert_array_equal(merged.apply(X), np.hstack([part.apply(X) for part in parts]))
    shap_values = [daskforest.shap_values(model, X[:30]) for model in (merged, *parts)]
    assert_allclose(shap_values[0], np.mean(shap_values[1:], axis=0), atol=1e-9)


def test_quantiles_draw_on_the_rows_of_both(numbers):
    X, y = numbers
    merged = merge([fit(X, y, quantiles=True), fit(X, y + 100, quantiles=True)])
    low, high = merged.predict_quantiles(X, [0.25, 0.75]).T
    assert low.max() < 50 < high.min()


def test_repeated_trees_are_pointed_out(numbers):
    with pytest.warns(UserWarning, match="its own random_state"):
        merge([fit(*numbers), fit(*numbers)])


def test_models_that_do_not_go_together(table):
    X, y = table
    two, three = (RandomForestClassifier(1).fit(X, y.astype(int) % n) for n in (2, 3))
    for models, message in [
        ([], "at least one"),
        ([fit(X, y), two], "differ in type"),
        ([two, three], r"differ in classes.*\[0, 1, 2\]"),
        ([fit(X, y), fit(X.rename(columns={"a": "z"}), y)], "differ in columns.*'z'"),
        ([fit(X, y), fit(X.assign(wood=1), y)], "kinds.*wood"),
        ([fit(X, y), fit(X, y, quantiles=True)], "differ in quantiles"),
    ]:
        with pytest.raises(ValueError, match=message):
            merge(models)
