import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import daskforest
from daskforest import RandomForestRegressor


def forest(n_estimators=25, **options):
    return RandomForestRegressor(n_estimators, random_state=0, **options)


@pytest.mark.parametrize("options", [{}, {"replace": False}, {"max_leaf_nodes": 20}])
@pytest.mark.parametrize(("scale", "weight"), [(2.0**-565, 1), (2.0**494, 2.0**329)])
def test_extreme_targets_give_the_results_of_ordinary_ones(numbers, options, scale, weight):
    X, y, _ = numbers
    weights = 1 + np.arange(300) % 2 / 2

    def results(y, weights):
        model = forest(oob_score=True, **options).fit(X, y, weights)
        diagnosis = daskforest.diagnose(model, X, y, sample_weight=weights)
        importances = daskforest.oob_importance(model, X, y, sample_weight=weights)
        grid = {"max_features": [1, 3], "min_samples_split": [2, 40], "sample_weight": weights}
        errors = daskforest.tune(forest(5, **options), X, y, **grid).results_["error"]
        relative = [*importances.importances_mean, *importances.importances_se, *errors]
        scores = model.oob_score_, model.score(X, y, weights), diagnosis.rho
        return model, [*model.feature_importances_, *scores, *np.divide(relative, diagnosis.sigma2)]

    (usual, expected), (extreme, found) = results(y, weights), results(y * scale, weights * weight)
    assert_allclose(found, expected)
    assert_array_equal(extreme.predict(X), usual.predict(X) * scale)
    assert_array_equal(extreme.predict_interval(X), usual.predict_interval(X) * scale)


def test_errors_come_in_the_targets_units_or_name_their_own(numbers):
    X, y, _ = numbers
    usual, huge, tiny = (
        daskforest.diagnose(forest().fit(X, y * scale), X, y * scale)
        for scale in (1, 2.0**490, 2.0**-600)
    )
    assert (huge.metric, huge.sigma2) == ("squared error", pytest.approx(usual.sigma2 * 2.0**980))
    assert tiny.metric == "squared error of y / 2**-597"
    assert tiny.sigma2 == pytest.approx(usual.sigma2 / 64)


@pytest.mark.parametrize("name", ["ccp_alpha", "min_impurity_decrease"])
def test_costs_are_rescaled_with_the_targets(numbers, name, tmp_path):
    X, y, _ = numbers
    usual = forest(3, **{name: 0.02}).fit(X, y)
    huge = forest(3, store=tmp_path / "store", **{name: 0.02 * 2.0**800}).fit(X, y * 2.0**400)
    assert_array_equal(huge.predict(X), usual.predict(X) * 2.0**400)


@pytest.mark.parametrize("n_draws", [300_000, 3_000_000])
def test_groups_may_be_drawn_very_often(numbers, rng, n_draws):
    X, y, _ = numbers
    options = {"sample_weight": rng.uniform(1, 2, 300), "groups": np.arange(300) % 3}
    model = forest(3, max_samples=n_draws).fit(X, y, **options)
    assert model.score(X, y) > 0.98
    expected = n_draws / 3 * options["sample_weight"].sum()
    assert model.forest_.trees[0].node_weights()[0] == pytest.approx(expected, rel=0.01)


def test_a_sample_of_too_many_rows_is_refused():
    with pytest.raises(ValueError, match=r"the limit is 1\.1e\+12"):
        forest(max_samples=2**32 - 1).fit(np.zeros((999, 1)), np.zeros(999), groups=np.zeros(999))


@pytest.mark.filterwarnings("error")
def test_an_output_that_drowns_another_is_named(numbers):
    X, y, _ = numbers
    forest(2).fit(X, pd.DataFrame({"mass": y + 1e12, "dose": 5 * X[:, 2], "constant": 1.0}))
    with pytest.warns(UserWarning, match="'mass' drowns that of output 'dose'"):
        forest(2).fit(X, pd.DataFrame({"mass": y * 1e12, "dose": 1e-3 * X[:, 2]}))
