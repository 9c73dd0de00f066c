import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from daskforest import RandomForestClassifier, RandomForestRegressor, shap_values

BANDS = ["red", "nir", "slope"]


@pytest.fixture
def scene(rng):
    values = rng.random((3, 12, 20))
    values[:, :2, :3] = np.nan  # no data at all
    values[0, 5, 5] = np.nan
    coords = {"band": BANDS, "y": np.arange(12) * -30.0, "x": np.arange(20) * 30.0, "crs": 4326}
    return xr.DataArray(values, coords, ("band", "y", "x"))


@pytest.fixture
def cells(scene):
    return pd.DataFrame(scene.values.reshape(3, -1).T, columns=BANDS)


def classifier():
    return RandomForestClassifier(5, random_state=0)


FORMS = {
    "array": lambda scene: scene,
    "reordered": lambda scene: scene.isel(band=[2, 0, 1]).transpose("y", "band", "x"),
    "dataset": lambda scene: scene.to_dataset("band")[BANDS[::-1]].assign(n=("t", [1]), proj=0),
    "tiles": lambda scene: scene.chunk(band=1, y=5, x=8),
    "dataset in tiles": lambda scene: scene.to_dataset("band").chunk(y=7, x=11),
    "undecoded": lambda scene: scene.fillna(-9999).assign_attrs(_FillValue=-9999),
}


@pytest.mark.parametrize("form", FORMS)
def test_results_lie_on_the_cells(scene, cells, form, no_compute):
    model = classifier().fit(cells, np.where(cells.nir > 0.5, "wood", "field"))
    X, empty = FORMS[form](scene), cells.isna().all(axis=1).to_numpy()
    with no_compute():
        labels, shares, reasons = model.predict(X), model.predict_proba(X), shap_values(model, X)
    assert bool(labels.chunks) == bool(shares.chunks) == ("tiles" in form)
    assert labels.coords.equals(scene.isel(band=0, drop=True).coords)
    assert labels.dims == ("y", "x")
    assert_array_equal(labels.isnull().values.ravel(), empty)
    assert_array_equal(labels.values.ravel()[~empty], model.predict(cells)[~empty])
    expected = np.where(empty, np.nan, model.predict_proba(cells)[:, 1])
    assert_array_equal(shares.sel({"class": "wood"}).values.ravel(), expected)
    assert_allclose(reasons.values.reshape(-1, 3, 2)[~empty], shap_values(model, cells)[~empty])


@pytest.mark.parametrize("form", ["array", "tiles", "dataset in tiles"])
def test_a_fit_takes_the_cells_that_have_data_and_a_label(scene, cells, form):
    y = (2 * scene.sel(band="nir", drop=True)).fillna(0).where(scene.x < 400)
    kept = cells.notna().any(axis=1) & y.notnull().values.ravel()
    expected = RandomForestRegressor(5, random_state=0).fit(cells[kept], y.values.ravel()[kept])
    for given in (y.T, y.values):
        model = RandomForestRegressor(5, random_state=0).fit(FORMS[form](scene), given)
        assert model.forest_.trees == expected.forest_.trees
    assert_array_equal(model.feature_names_in_, BANDS)
    score = expected.score(cells[kept], y.values.ravel()[kept])
    assert model.score(FORMS[form](scene), y.T) == score
    with pytest.raises(ValueError, match="y is not on the coordinates"):
        model.fit(scene, y[::-1])


def test_bands_are_never_matched_by_position_if_both_sides_name_them(scene, cells):
    y = cells.nir > 0.5
    named, unnamed = classifier().fit(cells, y), classifier().fit(cells.to_numpy(), y)
    numbered = scene.assign_coords(band=[1, 2, 3])
    for X in (numbered, scene.assign_coords(band=["red", "green", "slope"])):
        with pytest.raises(ValueError, match=r"lacks.*'nir'"):
            named.predict(X)
    assert unnamed.predict(numbered).equals(named.predict(scene.drop_vars("band")))
    by_number = classifier().fit(numbered, y)
    assert by_number.predict(numbered[::-1]).equals(by_number.predict(numbered))


def test_tiles_on_a_cluster(scene, cells, client):
    model = classifier().fit(cells, cells.nir > 0.5)
    assert model.predict(scene.chunk(y=5, x=8)).compute().equals(model.predict(scene))
