import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from PIL import Image
from sklearn import config_context
from sklearn.datasets import make_moons

from daskforest import RandomForestClassifier, RandomForestRegressor, diagnose, oob_importance, tune
from daskforest.inspection import plots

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


@pytest.mark.parametrize(("quantiles", "band"), [(True, "interval"), (False, "of trees")])
def test_the_fit_says_what_its_band_is(wave, ax, quantiles, band):
    model = RandomForestRegressor(5, quantiles=quantiles, random_state=0).fit(*wave)
    plots.plot_fit(model, da.from_array(wave[0], 70), wave[1], ax=ax)
    x, fit = ax.lines[-1].get_data()
    np.testing.assert_array_equal(fit, model.predict(x[:, None]))
    assert ax.collections[0].get_label().endswith(band)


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


def test_a_tree_names_the_levels_that_go_left(ax):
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
