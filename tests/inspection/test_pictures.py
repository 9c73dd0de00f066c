import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from PIL import Image
from sklearn import config_context
from sklearn.datasets import make_moons
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from daskforest import (
    RandomForestClassifier,
    RandomForestRegressor,
    diagnose,
    explain,
    oob_importance,
    partial_dependence,
    tune,
)
from daskforest.inspection import plots
from daskforest.inspection.plots.style import number

AWKWARD = r"<script>$\oops$"


@pytest.fixture
def ax():
    plt.switch_backend("agg")
    figure, ax = plt.subplots(figsize=(3, 2))
    yield ax
    figure.canvas.draw()
    plt.close("all")


@pytest.fixture(scope="module")
def moons():
    X, y = make_moons(200, noise=0.2, random_state=0)
    X, y = pd.DataFrame(X, columns=[AWKWARD, "up"]), np.array([AWKWARD, "plain"])[y]
    return RandomForestClassifier(8, random_state=0).fit(X, y), X, y


@pytest.fixture(scope="module")
def wave():
    X = np.random.default_rng(0).random((200, 1))
    return X, np.sin(6 * X[:, 0])


def test_the_boundary_lies_under_the_points(moons, ax):
    model, X, y = moons
    frame = dd.from_pandas(X.assign(unused="text", label=y), npartitions=3)
    assert plots.plot_boundary(model, frame, frame["label"], resolution=30, ax=ax) is ax
    assert ax.images[0].get_array().shape == (30, 30, 4)
    np.testing.assert_array_equal(ax.collections[-1].get_offsets(), X[y == "plain"])
    assert ax.get_xlabel() == AWKWARD


def test_a_regressor_of_two_features_is_drawn_as_a_surface(moons, ax):
    X = moons[1]
    model = RandomForestRegressor(3, random_state=0).fit(X, X["up"])
    plots.plot_boundary(model, X, X["up"], resolution=30, ax=ax)
    np.testing.assert_array_equal(ax.collections[-1].get_array(), X["up"])


@pytest.mark.parametrize("options", [{}, {"quantiles": True}, {"bootstrap": False}])
def test_the_fit_says_what_its_band_is(wave, ax, options):
    model = RandomForestRegressor(20, random_state=0, **options).fit(*wave)
    plots.plot_fit(model, da.from_array(wave[0], 70), wave[1], ax=ax)
    x, fit = ax.lines[-1].get_data()
    np.testing.assert_array_equal(fit, model.predict(x[:, None]))
    band = ax.collections[0]
    if model.bootstrap:
        assert band.get_label() == "90% interval"
        drawn = band.get_paths()[0].vertices[:, 1]
        assert set(drawn) == set(model.predict_interval(x[:, None]).ravel())
    else:
        assert band.get_label() == "middle 90% of trees"


def test_a_picture_that_cannot_hold_the_model_is_refused(moons, friedman):
    with pytest.raises(ValueError, match="2 numeric feature"):
        plots.plot_boundary(RandomForestRegressor(1).fit(*friedman), *friedman)
    with pytest.raises(ValueError, match="needs a regressor"):
        plots.plot_fit(*moons)


def test_the_error_curve_shows_the_measurements_and_the_formula(moons, ax):
    diagnosis = diagnose(*moons)
    measured, formula, _ = plots.plot_error_curve(diagnosis, ax=ax).lines
    np.testing.assert_array_equal(measured.get_ydata(), diagnosis.oob_curve)
    assert formula.get_ydata()[0] == pytest.approx(diagnosis.sigma2)


def test_tuning_is_shown_at_the_best_node_size(friedman, ax):
    estimator = RandomForestRegressor(5, random_state=0)
    tuning = tune(estimator, *friedman, max_features=[1.0, 1, "sqrt"], max_depth=[2, None])
    k, error = plots.plot_tuning(tuning, ax=ax).lines[0].get_data()
    assert list(k) == [1, 2, 6]
    assert min(error) == tuning.best_error_


def test_the_most_important_feature_is_on_top(moons, ax):
    importances = oob_importance(*moons)
    plots.plot_importances(importances, ax=ax)
    assert ax.patches[-1].get_width() == importances.importances_mean.max()


def test_a_tree_names_the_categories_that_go_left(ax):
    X = pd.DataFrame({AWKWARD: ["ash", "elm", "fir", "oak", "yew"] * 60})
    y = X[AWKWARD].isin(["ash", "oak"])
    plots.plot_tree(RandomForestClassifier(1, bootstrap=False).fit(X, y), ax=ax)
    root, left, _ = (text.get_text() for text in ax.texts)
    assert "{ash, oak}" in root
    assert ("False" if "not in" in root else "True") in left


def test_animations_save_as_gif_and_play_in_a_notebook(moons, wave, ax, tmp_path):
    plots.animate_boundary(*moons, frames=3, ax=ax).save(tmp_path / "moons.gif")
    with Image.open(tmp_path / "moons.gif") as gif:
        assert gif.n_frames == 3
    assert len(moons[0]) == 8
    model = RandomForestRegressor(4, quantiles=True, random_state=0).fit(*wave)
    html = plots.animate_fit(model, *wave, frames=2, ax=ax)._repr_html_()
    assert html.count("data:image/png") == 2
    assert ax.get_title("left") == "4 trees"


def test_a_fitted_model_shows_a_summary_with_names_as_text(moons):
    model = moons[0]
    html = model._repr_mimebundle_()["text/html"]
    assert '<td style="text-align: left">200</td>' in html
    assert "&lt;script&gt;" in html
    assert "<script>" not in html
    assert "RandomForestClassifier" in RandomForestClassifier()._repr_html_()
    with config_context(display="text"):
        assert list(model._repr_mimebundle_()) == ["text/plain"]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (181_250.5, "181,250"),
        (1999.5, "1999.5"),
        (-0.000125, "-0.000125"),
        (-0.0, "0"),
        (2e20, "2e+20"),
    ],
)
def test_numbers_are_written_as_people_write_them(value, text):
    assert number(value) == text


@pytest.fixture(scope="module")
def sales(shops):
    X = shops[0].assign(
        town=shops[0]["town"].replace({"ash": AWKWARD, "elm": None}),
        day=pd.date_range("2020-01-01", periods=1200, tz="Europe/Paris"),
        wait=pd.to_timedelta(np.arange(1200) % 9, "s"),
    )
    return RandomForestRegressor(3, max_depth=6, random_state=0).fit(X, shops[1]), X[:150]


def test_dependence_is_a_line_over_some_rows_curves_with_missing_values_apart(sales, ax):
    found = partial_dependence(sales[0], dd.from_pandas(sales[1], 2), "size", kind="both")
    *curves, line, dot = plots.plot_partial_dependence(found, ax=ax).lines
    assert len(curves) == 2 * 75
    np.testing.assert_array_equal([*line.get_ydata(), *dot.get_ydata()], found.average[0])
    assert ax.get_xticks()[-1] == dot.get_xdata()[0] > line.get_xdata().max()
    assert ax.get_xticklabels()[-1].get_text() == "missing"


@pytest.mark.parametrize("other", ["day", "wait", "noise"])
def test_dependence_on_a_pair_is_a_heat_map(sales, ax, other):
    found = partial_dependence(*sales, [other, "town"], grid_resolution=5)
    plots.plot_partial_dependence(found, ax=ax)
    np.testing.assert_array_equal(ax.collections[0].get_array(), found.average[0].T)
    towns = [label.get_text() for label in ax.get_yticklabels()]
    assert towns == [AWKWARD, "fir", "oak", "pine", "yew", "missing"]


def test_dependence_has_a_line_for_each_class(shops, ax):
    X, _, label = shops
    model = RandomForestClassifier(2, max_depth=3).fit(X, label)
    plots.plot_partial_dependence(partial_dependence(model, X, "town"), ax=ax)
    assert [text.get_text() for text in ax.get_legend().texts] == ["high", "low", "mid"]
    with pytest.raises(ValueError, match="output="):
        plots.plot_partial_dependence(partial_dependence(model, X, ["town", "size"]))


def test_shap_draws_an_explanation_with_text_times_and_missing_values(sales, ax):
    import shap

    model, X = sales
    explanation = explain(model, X.replace({AWKWARD: "ash"}))
    labels = shap.plots.waterfall(explanation[0], show=False).get_yticklabels()
    assert any("2020-01-01" in label.get_text() for label in labels)
    assert "town" in str(shap.plots.beeswarm(explanation, show=False).get_yticklabels())
    scatter = shap.plots.scatter(explanation[:, "town"], color=explanation, show=False)
    assert "missing" in [label.get_text() for label in scatter.get_xticklabels()]


def test_points_keep_their_labels_after_a_shuffle(moons, ax):
    model, X, y = moons
    frame = dd.from_pandas(X.assign(label=y, key=np.arange(200) % 9), 4).set_index("key")
    plots.plot_boundary(model, frame[list(X)], frame["label"], resolution=5, ax=ax)
    assert sorted(ax.collections[-1].get_offsets()[:, 1]) == sorted(X["up"][y == "plain"])


def test_tuning_by_a_scorer_shows_the_score_that_won(moons, ax):
    pipeline = make_pipeline(StandardScaler(), RandomForestClassifier(30, random_state=0))
    tuning = tune(pipeline, *moons[1:], scoring="roc_auc")
    line, star = plots.plot_tuning(tuning, ax=ax).lines
    assert list(line.get_xdata()) == [1, 2]
    assert star.get_ydata()[0] == max(line.get_ydata()) == tuning.best_score_


def test_a_tree_writes_times_and_their_parts(ax):
    X = pd.DataFrame(
        {"when": pd.date_range("2021-03-01", periods=400, freq="12h", tz="Asia/Tokyo")}
    )
    y = 10 * (X["when"] > "2021-04-15") + (X["when"].dt.hour > 0)
    model = RandomForestRegressor(1, bootstrap=False, max_features=None).fit(X, y)
    root, left = (
        text.get_text().split("\n")[0] for text in plots.plot_tree(model, ax=ax).texts[:2]
    )
    assert root.startswith("when ≤ 2021-04-15 06:0")
    assert left == "when (hour) ≤ 6"
