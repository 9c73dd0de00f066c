import pickle
from dataclasses import replace
from types import SimpleNamespace

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm, truncnorm
from sklearn.base import clone

import daskforest
from daskforest import CausalForest
from daskforest.core.analysis.effects import BAG_SIZE
from daskforest.core.tree.sampling import FILLING, SPLITTING
from daskforest.estimators import causal_fit
from daskforest.graph.plan import TASK_MEMORY_KEY
from tests import reference


def study(n, seed=0, dose=False):
    """X, y, w and the effects. Column 1 raises both y and the treatment."""
    rng = np.random.default_rng(seed)
    X = rng.random((n, 3))
    w = X[:, 1] + rng.normal(0, 0.5, n) if dose else 1.0 * (rng.random(n) < 0.25 + X[:, 1] / 2)
    effects = 1 + 2.0 * (X[:, 0] > 0.5)
    return X, 4 * X[:, 1] + effects * w + rng.normal(size=n), w, effects


def raw_table(n):
    X, y, w, _ = study(n)
    rng = np.random.default_rng(1)
    town = rng.integers(0, 8, n)
    table = pd.DataFrame(X, columns=[*"abc"]).assign(town=np.array([*"stuvwxyz"])[town])
    table.loc[::7, "c"] = np.nan
    return table.assign(y=y + 6 * (town % 2) * (w - 0.5), treated=w > 0, key=np.arange(n) % 10)


def fit_table(table, **options):
    model = CausalForest(12, random_state=0, **options)
    return model.fit(table[[*"abc", "town"]], table["y"], treatment=table["treated"])


@pytest.fixture(scope="module")
def watched():
    """A weighted fit on groups, with the residuals that it centred y and w to."""
    (X, y, w, _), rng, centrings = study(400), np.random.default_rng(2), []
    weights, groups = rng.choice([0, 1, 2.0], 400, p=[0.1, 0.6, 0.3]), np.arange(400) // 2
    real = causal_fit._predict_out_of_bag

    def record(model, table, values, *rest):
        found = real(model, table, values, *rest)
        centrings.append(values - found[0])
        centrings[-1] *= np.ptp((w, y)[len(centrings) - 1][weights > 0]) / np.ptp(values)
        return found

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(causal_fit, "_predict_out_of_bag", record)
        model = CausalForest(44, min_samples_leaf=2, random_state=0)
        model.fit(X, y, weights, treatment=w, groups=groups)
    sampler = model.fitted_.sample_record.sampler()
    roles = np.array([sampler.counts(tree.seed) for tree in model.forest_.trees])
    w_residual, y_residual = centrings
    return SimpleNamespace(
        model=model,
        X=X,
        treated=w,
        y=y_residual,
        w=w_residual,
        weights=weights,
        groups=groups,
        roles=roles,
    )


def neighbour_weights(fit, points):
    """Trees x points x rows: the filling rows of the last node on a point's path that has any."""
    shares = np.zeros((len(fit.model), len(points), len(fit.X)))
    for tree, roles, ours in zip(fit.model.forest_.trees, fit.roles, shares, strict=True):
        by_node = [reference.rows_by_node(tree, rows) for rows in (points, fit.X)]
        for visitors, rows in zip(*by_node, strict=True):
            weights = fit.weights * (roles == FILLING) * np.isin(np.arange(len(fit.X)), rows)
            if weights.any():
                ours[visitors] = weights / weights.sum()
    return shares


def local_fit(fit, alpha):
    """Weighted least squares: the slope, each row's error in it, and the variance of w."""
    y, w = fit.y - alpha @ fit.y, fit.w - alpha @ fit.w
    slope = (alpha @ (w * y)) / (alpha @ (w * w))
    return slope, w * (y - slope * w), alpha @ (w * w)


def test_effects_and_intervals_follow_their_definitions(watched):
    model, points = watched.model, study(6, seed=5)[0]
    bags = np.arange(len(model)) // BAG_SIZE
    same_bag, n_bags = bags[:, None] == bags, bags[-1] + 1
    overall = np.average(watched.w * watched.y, weights=watched.weights)
    overall /= np.average(watched.w**2, weights=watched.weights)
    oob = np.nan_to_num(model.oob_prediction_, nan=overall)
    expected = []
    for by_tree in neighbour_weights(watched, points).swapaxes(0, 1):
        alpha = by_tree.mean(axis=0)
        slope, errors, w_variance = local_fit(watched, alpha)
        products = np.outer(by_tree @ errors, by_tree @ errors)
        between = products[same_bag].mean()
        covariance = products[same_bag & ~np.eye(len(model), dtype=bool)].mean()
        noise = max(between, between - covariance) * np.sqrt(2 / n_bags)
        variance = truncnorm.mean(-covariance / noise, np.inf, covariance, noise) + between / n_bags
        margin = norm.ppf(0.95) * np.sqrt(variance) / w_variance
        bias = np.average(oob, weights=alpha * watched.w**2) - slope
        expected.append([slope, slope - margin - max(bias, 0), slope + margin - min(bias, 0)])
    found = np.c_[model.predict(points), model.predict_interval(points, 0.9)]
    np.testing.assert_allclose(found, expected, rtol=1e-7)


def test_out_of_bag_effects_and_their_averages_follow_their_definitions(watched):
    model, weights, y, w = watched.model, watched.weights, watched.y, watched.w
    rows = np.flatnonzero((weights > 0) & (watched.roles == 0).any(axis=0))[:10]
    by_row = neighbour_weights(watched, watched.X[rows]).swapaxes(0, 1)
    for row, by_tree in zip(rows, by_row, strict=True):
        alpha = by_tree[watched.roles[:, row] == 0].mean(axis=0)
        assert model.oob_prediction_[row] == pytest.approx(local_fit(watched, alpha)[0])

    def standard_error(errors):
        by_group = np.bincount(watched.groups, weights * errors)
        n_groups = len(np.unique(watched.groups[weights > 0]))
        return np.sqrt((by_group**2).sum() * n_groups / (n_groups - 1)) / weights.sum()

    slope, w_variance = weights @ (w * y) / (weights @ w**2), np.average(w**2, weights=weights)
    error = standard_error(w * (y - slope * w)) / w_variance
    assert model.average_effect("overlap") == pytest.approx((slope, error))
    effects, chance = np.nan_to_num(model.oob_prediction_, nan=slope), model.propensity_
    inverse = np.where(watched.treated, 1 / chance, -1 / (1 - chance))
    scores = effects + inverse * (y - effects * w)
    mean = np.average(scores, weights=weights)
    borrowed = max(1 - np.average(inverse * w, weights=weights), 0) * error
    error = np.hypot(standard_error(scores - mean), borrowed)
    assert model.average_effect() == pytest.approx((mean, error))


def test_splits_see_only_their_own_rows_and_groups_stay_whole(watched):
    for tree, roles in zip(watched.model.forest_.trees, watched.roles, strict=True):
        splitting = watched.X[(roles == SPLITTING) & (watched.weights > 0)]
        counts = [len(rows) for rows in reference.rows_by_node(tree, splitting)]
        assert tree.node_rows().tolist() == counts
    assert (watched.roles[:, ::2] == watched.roles[:, 1::2]).all()


@pytest.mark.parametrize("dose", [False, True])
def test_confounded_effects_are_recovered(dose):
    (X, y, w, own), (new, _, _, effects) = study(3000, dose=dose), study(300, seed=1)
    model = CausalForest(200, random_state=0).fit(X, y, treatment=w)
    estimate, error = model.average_effect()
    assert abs(estimate - own.mean()) < 3 * error < 0.2 < np.polyfit(w, y, 1)[0] - own.mean()
    assert np.abs(model.predict(new) - effects).mean() < 0.2
    lower, upper = model.predict_interval(new).T
    assert np.mean((lower < effects) & (effects < upper)) > 0.88
    assert np.median(upper - lower) < 1.2
    assert model.feature_importances_.argmax() == 0


def test_units_change_nothing_else():
    X, y, w, _ = study(300)
    model = CausalForest(16, random_state=0)
    plain = clone(model).fit(X, y, treatment=w)
    model.fit(X, y * 2.0**400, treatment=w / 2.0**100)
    np.testing.assert_allclose(model.predict_interval(X), plain.predict_interval(X) * 2.0**500)
    assert model.average_effect() == pytest.approx(np.multiply(plain.average_effect(), 2.0**500))


def test_categories_are_ordered_by_their_effects():
    model = fit_table(raw_table(1200), max_depth=1)
    for tree in model.forest_.trees:
        assert len(set((tree.category_orders()[3] < 4) == np.arange(8) % 2)) == 1


def test_a_sharded_frame_on_a_cluster_gives_the_local_model(client):
    table = raw_table(1100)
    frame = dd.from_pandas(table, npartitions=3)
    with dask.config.set({TASK_MEMORY_KEY: "12 kB"}):  # which also cuts the forest inside a bag
        sharded = fit_table(frame, min_samples_leaf=20)
        bounds = sharded.predict_interval(frame).compute()
    local = fit_table(table, min_samples_leaf=20)
    assert (local.plan_.kind, sharded.plan_.kind) == ("replicated", "sharded")
    assert sharded.forest_.trees == local.forest_.trees
    assert sharded.average_effect() == local.average_effect()
    assert list(bounds) == ["lower", "upper"]
    np.testing.assert_array_equal(bounds, local.predict_interval(table))


def test_the_treatment_stays_paired_with_its_rows():
    table = raw_table(600).assign(y=lambda table: 5.0 * table["treated"])
    keys = dd.from_pandas(pd.DataFrame({"key": range(10)}), npartitions=2)
    merged = dd.from_pandas(table, npartitions=3).merge(keys, on="key", broadcast=False)
    assert fit_table(merged).average_effect().estimate == pytest.approx(5, abs=0.2)
    X, y, w, _ = study(300)
    model = CausalForest(8, random_state=0)
    chunked = clone(model).fit(da.from_array(X, 70), y, treatment=da.from_array(w, 110))
    assert chunked.forest_.trees == model.fit(X, y, treatment=w).forest_.trees


def test_it_is_saved_and_loaded(tmp_path):
    table, path = raw_table(300), tmp_path / "model.forest"
    model = fit_table(table)
    daskforest.save(model, path)
    for loaded in daskforest.load(path), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(loaded.predict_interval(table), model.predict_interval(table))
        np.testing.assert_array_equal(loaded.propensity_, model.propensity_)
        assert loaded.average_effect() == model.average_effect()
    model.fitted_ = replace(model.fitted_, extras=model.fitted_.extras | {"scale": np.ones(3)})
    daskforest.save(model, path)
    with pytest.raises(ValueError, match="estimates are wrong"):
        daskforest.load(path)


@pytest.mark.parametrize("dose", [False, True])
def test_poor_overlap_is_named(dose):
    X, y, w, _ = study(1500, dose=dose)
    table, w = pd.DataFrame(X, columns=["a", "b", "age"]), np.where(X[:, 2] > 0.7, 0, w)
    with pytest.warns(UserWarning, match=r"Poor overlap.* [23]\d% of the rows.*'age'"):
        model = CausalForest(16, random_state=0).fit(table, y, treatment=w)
    with pytest.warns(UserWarning, match="Poor overlap"):
        model.average_effect()
    assert np.isfinite(model.average_effect("overlap")).all()


@pytest.mark.filterwarnings("error")
def test_a_rare_random_treatment_is_not_poor_overlap():
    X, y, _, _ = study(3000)
    w = np.random.default_rng(3).random(3000) < 0.03
    estimate, error = CausalForest(16, random_state=0).fit(X, y, treatment=w).average_effect()
    assert abs(estimate) < 3 * error


X, y, w, _ = study(200)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"treatment": np.ones(200)}, "treatment never varies: it is 1"),
        ({"sample_weight": 1 - w}, "treatment never varies: it is 0"),
        ({"treatment": np.arange(200) < 2}, "hardly varies: it is 0 in all rows but 2"),
        ({"treatment": None}, "requires a treatment"),
        ({"treatment": np.where(w, "drug", "placebo")}, "numbers or booleans"),
        ({"treatment": np.where(w, np.nan, 0)}, "treatment contains NaN"),
        ({"treatment": np.where(w, np.inf, 0)}, "treatment contains infinity"),
        ({"treatment": w[1:]}, "X has 200 rows and treatment has 199"),
        ({"treatment": np.c_[w, w]}, "treatment must be 1D"),
        ({"y": np.c_[y, y]}, "one outcome"),
        ({"X": np.c_[X, w]}, "no overlap.*column 3"),
        ({"treatment": X[:, 2] > 0.5}, "no overlap.*column 2"),
        ({"groups": np.arange(200) % 3}, "at least 8 groups"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        CausalForest(8).fit(**{"X": X, "y": y, "treatment": w} | change)


def test_tools_for_predictions_refuse_it():
    model = CausalForest(8).fit(X, y, treatment=w)
    calls = {
        "oob_importance": (model, X, y),
        "diagnose": (model, X, y),
        "tune": (model, X, y),
        "shap_values": (model, X),
        "partial_dependence": (model, X, 0),
        "to_sklearn": (model,),
        "to_onnx": (model,),
        "merge": ([model, model],),
    }
    for tool, arguments in calls.items():
        with pytest.raises(TypeError, match=f"{tool} does not apply to CausalForest"):
            getattr(daskforest, tool)(*arguments)
