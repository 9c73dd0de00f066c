import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import daskforest
from daskforest import ExtraTreesRegressor, RandomForestRegressor
from daskforest.core.analysis.quantiles import find_unseen_quantiles


def fan(n_rows, seed=0):
    """Skewed noise that grows with the first feature."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 3))
    return X, 3 * X[:, 1] + X[:, 0] ** 2 * rng.exponential(size=n_rows)


def forest(n_estimators=40, **options):
    return RandomForestRegressor(n_estimators, random_state=0, **options)


def covered(bounds, y):
    return (bounds[..., 0] <= y) & (y <= bounds[..., 1])


def test_even_intervals_are_a_quantile_of_the_out_of_bag_residuals():
    X, y = fan(299)
    residuals = np.sort(np.abs(forest(oob_score=True).fit(X, y).oob_prediction_ - y))
    model = forest().fit(X, y)
    expected = model.predict(X)[:, None] + residuals[269] * np.array([-1, 1])
    assert_allclose(model.predict_interval(X), expected)


@pytest.mark.parametrize("quantiles", [False, True])
def test_intervals_cover_new_rows(quantiles):
    model, (X, y) = forest(100, quantiles=quantiles).fit(*fan(7000)), fan(7000, seed=1)
    for coverage in 0.5, 0.9:
        bounds = model.predict_interval(X, coverage)
        standard_error = np.sqrt(coverage * (1 - coverage) * (1 / 6000 + 1 / 7000))
        assert covered(bounds, y).mean() == pytest.approx(coverage, abs=3.5 * standard_error)
    widths = np.diff(bounds).ravel()
    ratio = widths[X[:, 0] > 0.8].mean() / widths[X[:, 0] < 0.2].mean()
    assert ratio > 5 if quantiles else ratio == pytest.approx(1)


@pytest.mark.parametrize("quantiles", [False, True])
def test_intervals_cover_new_groups(quantiles):
    X, y = fan(800)
    model = forest(quantiles=quantiles)
    model.fit(X.repeat(4, axis=0), y.repeat(4), groups=np.arange(3200) // 4)
    X, y = fan(4000, seed=1)
    assert covered(model.predict_interval(X), y).mean() == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("quantiles", [False, True])
def test_each_output_is_calibrated_on_the_rows_that_have_weight(quantiles):
    (X, y), weights = fan(3000), np.arange(3000) % 2
    outputs = np.column_stack([np.where(weights, y, 99), -4 * y])
    model, (X, y) = forest(quantiles=quantiles).fit(X, outputs, weights), fan(3000, seed=1)
    bounds = model.predict_interval(X)
    assert bounds.shape == (3000, 2, 2)
    assert_allclose(covered(bounds, np.outer(y, [1, -4])).mean(axis=0), 0.9, atol=0.03)


def test_a_training_rows_quantiles_leave_out_its_group_and_the_trees_that_drew_it(rng):
    (X, y), weights, groups = fan(60), rng.uniform(1, 2, 60), np.arange(60) // 2
    model = forest(25, quantiles=True).fit(X, y, weights, groups=groups)
    leaves = model.apply(X)
    drawn = np.transpose([np.isin(range(60), rows) for rows in model.estimators_samples_])
    unseen_leaves = np.where(drawn, -1, leaves)
    levels = np.array([0.31, 0.83])
    found = find_unseen_quantiles(levels, model.leaf_samples_, unseen_leaves, groups, groups)
    for row in range(60):
        mass = (leaves == leaves[row]) * (weights * (groups != groups[row]))[:, None]
        mass = (mass[:, ~drawn[row]] / mass[:, ~drawn[row]].sum(axis=0)).sum(axis=1)
        assert_array_equal(
            found[row, 0], np.quantile(y, levels, weights=mass, method="inverted_cdf")
        )


@pytest.mark.parametrize("quantiles", [False, True])
def test_intervals_are_lazy_and_the_same_from_any_plan_or_file(quantiles, request, tmp_path):
    X, y = fan(7000)
    table = pd.DataFrame(X).add_prefix("x").assign(y=y)
    features = ["x0", "x1", "x2"]
    expected = forest(2, quantiles=quantiles).fit(table[features], y).predict_interval(table)

    request.getfixturevalue("client")
    lazy, model = dd.from_pandas(table, npartitions=3), forest(2, quantiles=quantiles)
    with dask.config.set({"daskforest.task-memory": "200kB"}):
        daskforest.save(model.fit(lazy[features], lazy.y), tmp_path / "model")
    assert model.plan_.kind == "sharded"
    with request.getfixturevalue("no_compute")():
        bounds = daskforest.load(tmp_path / "model").predict_interval(lazy)
    assert list(bounds.columns) == ["lower", "upper"]
    assert_array_equal(bounds.compute(), expected)


def test_intervals_that_cannot_be_calibrated_are_refused():
    X, y = fan(50)
    merged = daskforest.merge([forest(2).fit(X, y), forest(2).fit(X, -y)])
    for model in merged, ExtraTreesRegressor(2).fit(X, y):
        with pytest.raises(ValueError, match="bootstrap=True"):
            model.predict_interval(X)
    for coverage, cause in (90, "between 0 and 1"), (0.99, "at least 99 out-of-bag rows"):
        with pytest.raises(ValueError, match=cause):
            forest().fit(X, y).predict_interval(X, coverage)


@pytest.mark.filterwarnings("error")
def test_a_monotonic_constraint_is_obeyed_or_said_to_bind_only_the_mean():
    X, y = fan(300)
    line = np.column_stack([np.full(50, 0.5), np.linspace(0, 1, 50), np.full(50, 0.5)])
    bounds = forest(monotonic_cst=[0, 1, 0]).fit(X, y).predict_interval(line)
    assert (np.diff(bounds, axis=0) >= 0).all()
    model = forest(monotonic_cst=[0, 1, 0], quantiles=True).fit(X, y)
    for method in model.predict_quantiles, model.predict_interval:
        with pytest.warns(UserWarning, match="binds only the mean"):
            method(line)
