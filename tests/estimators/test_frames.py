import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from dask import delayed
from numpy.testing import assert_array_equal

from daskforest import RandomForestClassifier, RandomForestRegressor


def classifier(n_estimators=8, **options):
    return RandomForestClassifier(n_estimators, random_state=0, **options)


def fit(frame):
    return classifier().fit(frame.drop(columns="t"), frame["t"])


def test_every_library_gives_the_same_forest(frame):
    expected, polars, arrow = fit(frame), pl.from_pandas(frame), pa.table(frame)
    assert expected.score(frame, frame["t"]) > 0.95
    assert_array_equal(expected.feature_names_in_, frame.columns[:-1])
    for X, y in [(polars.drop("t"), polars["t"]), (arrow.drop_columns("t"), arrow["t"])]:
        model = classifier().fit(X, y)
        assert model.forest_.trees == expected.forest_.trees
        assert model.fitted_.target.names == ("t",) or isinstance(y, pa.ChunkedArray)
        assert_array_equal(model.predict(X), expected.predict(frame))


@pytest.fixture
def woods():
    parts = [
        pd.DataFrame({"tree": pd.Categorical(names * 20)})
        for names in (["ash", "elm"], ["elm", "oak"])
    ]
    X = dd.from_delayed(list(map(delayed, parts)), parts[0][:0], verify_meta=False)
    return classifier().fit(X, [0, 1] * 20 + [1, 2] * 20)


def test_partitions_made_categorical_alone_share_one_vocabulary(woods):
    names = ["oak", "ash", "elm"]
    alone = [woods.predict(pd.DataFrame({"tree": pd.Categorical([name])}))[0] for name in names]
    assert alone == woods.predict(pd.DataFrame({"tree": names})).tolist() == [2, 0, 1]


def test_a_new_category_is_missing():
    X = pd.DataFrame({"tree": ["ash", "oak", None] * 20})
    model = classifier().fit(X, [0, 1, 2] * 20)
    assert_array_equal(model.predict(pd.DataFrame({"tree": ["yew", "a", None, None]})), [2] * 4)


def test_columns_are_matched_by_name(frame, no_compute):
    model = fit(frame)
    shuffled = frame[frame.columns[::-1]].assign(extra=[{}] * len(frame))
    assert_array_equal(model.predict_proba(shuffled), model.predict_proba(frame.iloc[:, :-1]))
    lacking = frame.drop(columns="rings")
    for X in (lacking, pl.from_pandas(lacking), dd.from_pandas(lacking, 2)):
        with no_compute(), pytest.raises(ValueError, match="'rings'"):
            model.predict(X)


def test_an_identifier_is_cheap_and_tells_out_of_bag_rows_nothing(rng):
    y = np.repeat([0, 1], 1000)  # sorted, so the order of the identifiers gives the label away
    X = pd.DataFrame({"noise": rng.random(2000), "id": [f"row-{n:05}" for n in range(2000)]})
    with pytest.warns(UserWarning, match="'id' has mostly values that occur once"):
        model = classifier(30, oob_score=True).fit(X, y)
    assert model.oob_score_ == pytest.approx(0.5, abs=0.05)
    assert len(pickle.dumps(model)) < 1.2 * len(
        pickle.dumps(classifier(30, oob_score=True).fit(X[["noise"]], y))
    )


def test_many_categories_leak_no_out_of_bag_label(rng):
    X = pd.DataFrame({"code": rng.integers(0, 600, 2000).astype(str)})
    model = classifier(30, oob_score=True).fit(X, rng.integers(0, 2, 2000))
    assert model.oob_score_ == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("index", [[f"row {n:03}" for n in range(320)], np.arange(320) // 7])
def test_lazy_predictions_keep_the_index(frame, index, no_compute):
    model, frame = fit(frame), frame.set_axis(index)
    lazy = dd.from_pandas(frame, 4)
    with no_compute():
        predicted, shares = model.predict(lazy), model.predict_proba(lazy)
        joined = lazy.assign(label=predicted, yes=shares["yes"])
    assert predicted.divisions == shares.divisions == lazy.divisions
    joined = joined.compute()
    assert_array_equal(joined.index, index)
    assert_array_equal(joined["label"], model.predict(frame))
    assert_array_equal(joined["yes"], model.predict_proba(frame)[:, 1])


@pytest.mark.parametrize("form", [sp.csr_matrix, sp.csc_array, sp.coo_array])
def test_sparse_input_gives_the_dense_forest(numbers, form):
    X, y, _ = numbers
    X = np.where(np.abs(X) > 0.8, X, 0)
    dense, sparse = (
        RandomForestRegressor(25, random_state=0, oob_score=True).fit(each, y)
        for each in (X, form(X))
    )
    assert sparse.forest_.trees == dense.forest_.trees
    assert sparse.oob_score_ == dense.oob_score_
    assert_array_equal(sparse.predict(form(X)), dense.predict(X))


def test_sparse_input_is_never_made_dense(rng):
    n = 100_000  # 80 GB if dense
    X = sp.eye_array(n, format="csr")
    model = classifier(1, max_depth=2).fit(X, rng.integers(0, 2, n))
    assert model.predict(X).shape == (n,)


@pytest.mark.parametrize("dtype", ["str", "string[python]", "category"])
@pytest.mark.parametrize("n_partitions", [0, 3])
def test_text_labels_and_groups_of_any_type_give_the_same_forest(dtype, n_partitions, rng):
    words = {
        "y": rng.choice(["pear", "fig", "Äpfel"], 200),
        "g": rng.choice(list("qwertyuiop"), 200),
    }
    plain = pd.DataFrame({"x": rng.random(200), **words}).astype({"y": object, "g": object})
    typed = plain.astype({"y": dtype, "g": dtype})
    if dtype == "category":
        typed["y"] = typed.y.cat.set_categories(["pear", "unused", "Äpfel", "fig"])
    expected = classifier().fit(plain[["x"]], plain.y.to_numpy(), groups=plain.g.to_numpy())
    given = dd.from_pandas(typed, n_partitions) if n_partitions else typed
    model = classifier().fit(given[["x"]], given.y, groups=given.g)
    assert model.classes_.tolist() == ["fig", "pear", "Äpfel"]
    assert model.classes_.dtype == expected.classes_.dtype
    assert model.forest_.trees == expected.forest_.trees
    typed.loc[7, "y"] = None
    with pytest.raises(ValueError, match="y contains NaN or missing"):
        classifier().fit(typed[["x"]], typed.y)
