import json

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import daskforest
from daskforest import ForestImputer, RandomForestRegressor
from daskforest.estimators import imputer as imputer_module
from daskforest.io.imputer_file import pack_imputer, unpack_imputer


def with_holes(table, share=0.15):
    return table.mask(np.random.default_rng(1).random(table.shape) < share)


@pytest.fixture(scope="module")
def numbers():
    """Three noisy views of one quantity, whole and with holes."""
    rng = np.random.default_rng(0)
    whole = pd.DataFrame(rng.normal(size=(300, 1)) + 0.1 * rng.normal(size=(300, 3)))
    return whole.to_numpy(), with_holes(whole).to_numpy()


@pytest.fixture(scope="module")
def animals():
    """Every column follows from any other."""
    kind = np.arange(240) % 3
    whole = pd.DataFrame(
        {
            "name": np.array(["cat", "dog", "emu"])[kind],
            "kg": np.array([4.5, 20.5, 40.5], np.float32)[kind],
            "legs": pd.array(np.array([4, 4, 2])[kind], "Int8"),
            "barks": pd.array(kind == 1, "boolean"),
            "pen": pd.Categorical(np.array([7, 8, 9])[kind]),
            "size": pd.cut(kind, 3),
            "fed": pd.to_datetime(["2020-01-01", "2021-06-01", "2022-01-01"], utc=True)[kind],
        },
        index=np.arange(240) // 2,
    )
    return whole, with_holes(whole, 0.1)


@pytest.fixture(scope="module")
def fitted(animals):
    return ForestImputer(5, random_state=0).fit(animals[1])


@parametrize_with_checks([ForestImputer(2, n_jobs=1)])
def test_it_keeps_scikit_learns_conventions(estimator, check):
    check(estimator)


def test_it_matches_rounds_of_plain_fits(numbers):
    X, random = numbers[1], np.random.RandomState(0)
    expected, missing = X.copy(), np.isnan(X)
    for column in list(np.argsort(missing.sum(axis=0), kind="stable")) * 2:
        others, rows = np.delete(expected, column, axis=1), missing[:, column]
        forest = RandomForestRegressor(3, random_state=random.randint(2**31))
        expected[rows, column] = forest.fit(others[~rows], X[~rows, column]).predict(others[rows])
    found = ForestImputer(3, max_iter=2, random_state=0).fit_transform(X)
    np.testing.assert_array_equal(found, expected)


def test_new_rows_are_filled_well_also_in_a_column_that_was_complete(numbers):
    whole, X = numbers
    train = np.column_stack([whole[:200, 0], X[:200, 1:]])
    rows = 200 + np.flatnonzero(np.isnan(X[200:]).sum(axis=1) == 1)
    imputer = ForestImputer(20, random_state=0).fit(train)
    errors = (imputer.transform(X[rows]) - whole[rows])[np.isnan(X[rows])]
    assert errors.std() < 0.25
    assert 2 <= imputer.n_iter_ < 10
    skipping = ForestImputer(2, skip_complete=True).fit(train)
    assert skipping.transform([[np.nan, 1, 1]])[0, 0] == pytest.approx(train[:, 0].mean())


def test_a_frame_comes_back_in_its_own_types(animals, fitted):
    whole, X = animals
    before, found = X.copy(), fitted.transform(X)
    pd.testing.assert_frame_equal(X, before)
    pd.testing.assert_frame_equal(found.mask(X.isna()), X)
    assert found.notna().all(axis=None)
    assert (found == whole)[X.isna()].drop(columns="fed").stack().dropna().mean() > 0.9
    assert (found["fed"] - whole["fed"])[X["fed"].isna()].abs().median() < pd.Timedelta(days=1)


def test_unknown_categories_stay_and_blank_columns_get_their_type(animals, fitted):
    rows = animals[0][:2].assign(name=["yak", None], pen=np.nan, extra=1)
    found = fitted.transform(rows.iloc[:, ::-1])
    assert list(found.columns) == list(fitted.get_feature_names_out()) == list(animals[0].columns)
    assert found["name"].tolist() == ["yak", "dog"]
    assert found["pen"].tolist() == [7, 8]
    assert fitted.transform(rows.assign(name=np.nan))["name"].tolist() == ["cat", "dog"]


def test_numbers_as_text_come_back_as_numbers():
    X = pd.DataFrame({"a": ["1.5", "2.5"] * 20 + ["?"], "b": [0, 1] * 20 + [1]})
    assert ForestImputer(3, random_state=0).fit_transform(X)["a"].tolist()[-2:] == [2.5, 2.5]


def test_columns_that_no_forest_can_fill(monkeypatch):
    monkeypatch.setattr(imputer_module, "MOST_CATEGORIES", 2)
    X = pd.DataFrame({"many": [*"aabbbcc", None], "blank": np.nan, "far": [np.inf, 1, 1, None] * 2})
    found = ForestImputer(2, random_state=0).fit_transform(X)
    assert found["many"].tolist() == [*"aabbbccb"]
    assert found["blank"].isna().all()
    assert found["far"].tolist() == [np.inf, 1, 1, 1] * 2
    assert ForestImputer().fit_transform([[1], [np.nan], [2]]).tolist() == [[1], [1.5], [2]]


def test_any_container_gives_the_same_numbers(numbers, no_compute):
    X = numbers[1]
    imputer = ForestImputer(2, max_iter=2, random_state=0)
    expected = imputer.fit_transform(X)
    np.testing.assert_array_equal(imputer.fit_transform(sparse.csr_array(X)).toarray(), expected)
    np.testing.assert_array_equal(imputer.fit_transform(pl.DataFrame(X)), expected)
    chunked = da.from_array(X, ((0, 100, 200), 2))
    imputer.fit(chunked)
    with no_compute():
        lazy = imputer.transform(chunked)
    np.testing.assert_array_equal(lazy.compute(), expected)


def test_a_dask_frame_is_learnt_and_filled_on_the_cluster(animals, client, no_compute):
    X = animals[1][["name", "kg", "legs"]]
    frame = dd.from_pandas(X, 3)
    imputer = ForestImputer(2, max_iter=2, random_state=0).fit(frame)
    with no_compute():
        lazy = imputer.transform(frame)
    expected = ForestImputer(2, max_iter=2, random_state=0).fit_transform(X)
    found = lazy.compute()
    assert lazy.dtypes.tolist() == found.dtypes.tolist()
    pd.testing.assert_frame_equal(found, expected, check_dtype=False)


def test_it_feeds_a_pipeline(numbers):
    pipeline = make_pipeline(ForestImputer(5, random_state=0), Ridge())
    assert pipeline.fit(numbers[1], numbers[0][:, 0]).score(numbers[1], numbers[0][:, 0]) > 0.95


def test_it_survives_save_and_load(animals, fitted, tmp_path):
    daskforest.save(fitted, tmp_path / "imputer")
    loaded = daskforest.load(tmp_path / "imputer")
    assert (loaded.get_params(), loaded.n_iter_) == (fitted.get_params(), fitted.n_iter_)
    pd.testing.assert_frame_equal(loaded.transform(animals[1]), fitted.transform(animals[1]))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda file: file["rounds"][0][0].update(column=99), "no such column"),
        (lambda file: file.update(constants={"0": "3.0"}), "unknown category"),
        (lambda file: file["rounds"].pop(), "more than its forests"),
    ],
)
def test_a_file_whose_parts_disagree_is_refused(fitted, damage, cause):
    description, sections = pack_imputer(fitted)
    description = json.loads(json.dumps(description))
    damage(description)
    with pytest.raises(ValueError, match=cause):
        unpack_imputer(description, list(sections))


@pytest.mark.parametrize("bad", [{"max_iter": 0}, {"tol": -1}, {"n_estimators": 0}])
def test_a_bad_parameter_is_named(numbers, bad):
    with pytest.raises(ValueError, match=f"{next(iter(bad))}.*ForestImputer"):
        ForestImputer(**bad).fit(numbers[1])
