"""Calendar parts, parameters that name columns, and single rows."""

import datetime as dt
import pickle
from operator import attrgetter
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import daskforest
from daskforest import RandomForestRegressor
from daskforest.tables import containers, few_rows


def regressor(seed=0, **options):
    return RandomForestRegressor(10, random_state=seed, **options)


@pytest.fixture
def demand(rng):
    """Six weeks of hours. Demand is high by day, and higher still at weekends."""
    when = pd.Series(pd.date_range("2024-03-04", periods=24 * 42, freq="h", tz="Europe/Paris"))
    X = pd.DataFrame({"noise": rng.random(len(when)), "when": when})
    return X, when.dt.hour.between(8, 18) * (1.0 + (when.dt.day_of_week > 4))


def test_calendar_parts_carry_over_to_later_weeks(demand):
    X, y = demand  # the clocks change between training and test
    scores = [
        regressor(date_parts=on).fit(X[:600], y[:600]).score(X[600:], y[600:])
        for on in (True, False)
    ]
    assert scores[0] > 0.8
    assert scores[1] < 0.1


def test_only_parts_that_vary_are_offered_however_the_table_is_split(demand):
    X, y = demand
    model = regressor().fit(X[:600], y[:600])
    parts = ["day of year", "day of month", "day of week", "hour"]
    assert model.fitted_.schema.date_parts == tuple((1, part) for part in parts)
    lazy = regressor().fit(dd.from_pandas(X[:600], 30), y[:600])
    assert lazy.forest_.trees == model.forest_.trees
    encoded = model.fitted_.schema.encode(X.assign(when=X.when.dt.tz_convert("Asia/Tokyo")))
    assert_array_equal(encoded[:, -2:], np.c_[X.when.dt.day_of_week, X.when.dt.hour])


def test_every_tool_speaks_of_the_column(demand):
    X, y = demand
    model = regressor().fit(X, y)
    assert model.n_features_in_ == 2
    assert_allclose(model.feature_importances_, [0, 1], atol=0.02)
    importances = daskforest.oob_importance(model, X, y)
    assert importances.names == ["noise", "when"]
    assert_allclose(importances.importances_mean, [0, 2 * y.var()], atol=0.1)
    values = daskforest.shap_values(model, X[:30])
    assert values.shape == (30, 2)
    assert_allclose(
        values.sum(axis=1) + daskforest.shap_base_value(model), model.predict(X[:30]), atol=1e-6
    )
    for export in (daskforest.to_sklearn, daskforest.to_onnx):
        with pytest.raises(ValueError, match="'when'"):
            export(model)


def test_parts_survive_files_and_merging(demand, tmp_path):
    X, y = demand
    day, weeks = regressor().fit(X[:24], y[:24]), regressor(1).fit(X, y)
    both = daskforest.merge([day, weeks])
    assert_allclose(both.predict(X), (day.predict(X) + weeks.predict(X)) / 2)
    for model in (weeks, both):
        daskforest.save(model, tmp_path / "model")
        assert_array_equal(daskforest.load(tmp_path / "model").predict(X), model.predict(X))


def test_max_features_counts_the_parts(demand):
    model = regressor(max_features=None).fit(*demand)
    assert model.fitted_.settings.max_features == model.fitted_.schema.n_encoded == 7


@pytest.mark.parametrize("constraints", [{"when": 1}, [0, 1], {1: 1}])
def test_a_constrained_time_has_no_parts(demand, constraints):
    X, y = demand
    model = regressor(monotonic_cst=constraints).fit(X, y + np.arange(len(y)) / 500)
    steps = np.diff(model.predict(X.assign(noise=0.5)))
    assert steps.min() >= 0 < steps.max()


def test_constraints_by_name(demand, tmp_path):
    X, y = demand
    by_name = regressor(monotonic_cst={"noise": -1}).fit(X, y)
    assert by_name.forest_.trees == regressor(monotonic_cst=[-1, 0]).fit(X, y).forest_.trees
    daskforest.save(by_name, tmp_path / "model")
    assert daskforest.load(tmp_path / "model").monotonic_cst == {"noise": -1}
    with pytest.raises(ValueError, match="monotonic_cst holds 'nose'"):
        regressor(monotonic_cst={"nose": 1}).fit(X, y)


@pytest.mark.parametrize("declared", [["code"], [1], [False, True], np.array([1])])
def test_categorical_features(rng, declared):
    X = pd.DataFrame({"size": rng.random(400), "code": rng.integers(0, 12, 400)})
    y = X.code % 3
    expected = regressor().fit(X.astype({"code": "category"}), y)
    tables = [X, dd.from_pandas(X, 3), *([] if declared[0] == "code" else [X.to_numpy()])]
    for table in tables:
        model = regressor(categorical_features=declared).fit(table, y)
        assert model.forest_.trees == expected.forest_.trees
        assert_array_equal(model.is_categorical_, [False, True])
        assert_array_equal(model.predict(X.to_numpy()), expected.predict(X))


def test_declared_text_is_a_category_whatever_it_spells():
    X = pd.DataFrame({"x": ["1.5", "2.5", "?"]})
    assert regressor(categorical_features=["x"]).fit(X, [1, 2, 3]).is_categorical_[0]
    assert not regressor(categorical_features="from_dtype").fit(X, [1, 2, 3]).is_categorical_[0]
    for wrong, message in [(["y"], "holds 'y'"), ([1], "holds 1"), ([True, False], "2 entries")]:
        with pytest.raises(ValueError, match=f"categorical_features.*{message}"):
            regressor(categorical_features=wrong).fit(X, [1, 2, 3])


def test_columns_read_on_threads_give_the_same_model_warning_and_error(frame, monkeypatch):
    expected = regressor(n_jobs=1).fit(frame, frame.felled).predict(frame)
    monkeypatch.setattr(containers, "_THREADED_ROWS", 0)
    model = regressor(n_jobs=3).fit(frame, frame.felled)
    assert_array_equal(model.predict(frame), expected)
    text = frame.columns[model.is_categorical_][0]
    with pytest.warns(UserWarning, match=f"column '{text}', most rows"):
        model.predict(frame.assign(**{text: "unheard of"}))
    with pytest.raises(ValueError, match=r"'height'.*'tall'"):
        model.predict(frame.assign(height="tall"))


def test_one_row_in_any_form(frame, rng):
    X = frame.assign(day=frame.seen.dt.strftime("%d/%m/%Y"), code=rng.integers(0, 5, len(frame)))
    model = regressor(categorical_features=["code"]).fit(X, rng.random(len(X)))
    schema, expected = model.fitted_.schema, model.predict(X)
    assert_array_equal(model.predict(X.to_dict("records")), expected)
    assert_array_equal(model.predict(X.to_dict("list")), expected)
    for at, record in enumerate(X[:25].to_dict("records")):
        reordered = {"extra": [], **dict(reversed(record.items()))}
        for row in (X[at : at + 1], X.iloc[at], record, reordered):
            assert_array_equal(model.predict(row), expected[[at]])
            encoded = few_rows.encode_few_rows(schema, row)
            assert_array_equal(encoded, schema.encode(X[at : at + 1]))


@pytest.mark.parametrize("n_rows", [2, 7, 32])
def test_a_few_rows_are_encoded_as_many_are(frame, rng, n_rows):
    X = frame.assign(code=rng.integers(0, 5, len(frame)))
    model = regressor(categorical_features=["code"]).fit(X, rng.random(len(X)))
    schema, expected = model.fitted_.schema, model.predict(X)
    some = X[:n_rows]
    arrow = pa.Table.from_pandas(some, preserve_index=False)
    others = some.to_dict("records"), some.to_numpy(object), arrow, pl.from_arrow(arrow)
    for rows in some, some.iloc[:, ::-1], *others:
        assert_array_equal(few_rows.encode_few_rows(schema, rows), schema.encode(some))
        assert_array_equal(model.predict(rows), expected[:n_rows])
    records = some.to_dict("records")
    records[1] = dict(reversed(records[1].items()))
    assert_array_equal(model.predict(records), expected[:n_rows])
    assert_array_equal(model.predict(some.astype({"seen": str})), expected[:n_rows])


@pytest.mark.parametrize("has_blocks", [True, False])
def test_the_rows_of_a_frame_of_every_type(has_blocks, monkeypatch):
    times = pd.date_range("2024-03-01", periods=3, unit="us")
    columns = {"a": [0.1, 0.2, None], "big": [2**60 + 1] * 3, "b": [3.0, 4, 5], "t": times}
    columns |= {"u": times[::-1], "zoned": times.tz_localize("Asia/Tokyo"), "gap": times - times[0]}
    columns |= {"list": [[1, 2], [], None], "flag": [True, False, True]}
    for dtype in "str", "string[python]", "category", object, pd.ArrowDtype(pa.string()):
        columns[str(dtype)] = pd.Series(["x", None, "y"], dtype=dtype)
    for dtype in "Int8", "Float32", "boolean", "int64[pyarrow]", "Sparse[float]":
        columns[dtype] = pd.Series([1, 0, None]).astype(dtype)
    if not has_blocks:
        monkeypatch.setattr(few_rows, "_values_of", attrgetter("renamed"))
    frame = pd.DataFrame(columns)
    alone = [few_rows.rows_of(frame[at : at + 1])[0] for at in range(3)]
    for at, row in [*enumerate(alone), *enumerate(few_rows.rows_of(frame))]:
        for found, name in zip(row, frame, strict=True):
            expected = frame[name].iloc[at]
            assert pd.isna(found) if pd.isna(expected) is True else found == expected


@pytest.mark.parametrize(
    "change",
    [
        {"rings": "2"},
        {"seen": dt.date(2024, 2, 1)},
        {"seen": dt.datetime(2024, 2, 1, 23, 59, 59, 999_999)},
        {"seen": dt.datetime(2024, 2, 1, 1, tzinfo=dt.timezone(dt.timedelta(hours=9)))},
        {"height": np.float16(1)},
    ],
)
def test_one_row_of_other_types(frame, change):
    model = regressor().fit(frame, frame.felled)
    row = frame.iloc[0].to_dict() | change
    assert_array_equal(model.predict(row), model.predict(pd.DataFrame([row] * 40))[:1])
    assert_array_equal(model.predict(pd.Series(row)), model.predict(row))
    if "seen" in change:
        schema = model.fitted_.schema
        assert_array_equal(
            few_rows.encode_few_rows(schema, row), schema.encode(pd.DataFrame([row]))
        )


def test_a_wrong_row_is_refused(frame):
    model, row = regressor().fit(frame, frame.felled), frame.iloc[0]
    with pytest.raises(ValueError, match=r"lacks.*'rings'"):
        model.predict(row.drop("rings").to_dict())
    with pytest.raises(ValueError, match=r"'height'.*'tall'"):
        model.predict(row.to_dict() | {"height": "tall"})
    for time in "2024-01-01", "12024-01-01":
        with pytest.raises(ValueError, match="'height' is a number"):
            model.predict(frame[:1].assign(height=np.array([time], "M8[us]")))
    with pytest.raises(ValueError, match="320 features"):
        model.predict(frame.height)


def test_the_state_holds_no_arrow_arrays(frame):
    import skops.io

    model = regressor().fit(frame, frame.felled)
    model.predict(frame[:1])
    assert b"pyarrow" not in pickle.dumps(model)
    stored = skops.io.dumps(model)
    loaded = skops.io.loads(stored, trusted=skops.io.get_untrusted_types(data=stored))
    assert_array_equal(loaded.predict(frame), model.predict(frame))


def test_a_file_keeps_how_the_columns_are_read(tmp_path):
    days = pd.date_range("2021-11-20", periods=60).strftime("%d/%m/%Y")
    scale = pd.Categorical(["low", "mid", "high"] * 20, ["low", "mid", "high"], ordered=True)
    X = pd.DataFrame({2023: days, 2024: scale})
    model = regressor(monotonic_cst={2024: 1}).fit(X, np.arange(60))
    daskforest.save(model, tmp_path / "model")
    loaded = daskforest.load(tmp_path / "model")
    assert loaded.fitted_.schema == model.fitted_.schema
    assert loaded.predict({2024: "low", 2023: "02/12/2021"}) == model.predict(X)[12]


def test_a_file_of_version_1_reads_its_columns_as_it_did():
    """Today a fit would read each of these columns in another way."""
    model = daskforest.load(Path(__file__).parents[1] / "io/fixtures/columns-1.forest")
    later = pd.DataFrame(
        {
            "power": ["130", "131", "?", "98"],
            "day": ["2024-01-02", "2024-01-09", "2024-01-06", None],
            "version": ["3.1", "3.10", "3.2", "3.9"],
            "scale": ["low", "mid", "high", "mid"],
            "when": pd.to_datetime(["2024-01-02", "2024-01-07", "2024-01-12", "2025-01-01"]),
        }
    )
    as_then = [7.972077922077923, 21.520833333333332, 22.952380952380953, 26.696825396825396]
    assert_array_equal(model.predict(later), as_then)
    assert_array_equal(model.is_categorical_, [True, True, False, True, False])
    assert not model.date_parts


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_few_rows_of_floats_are_encoded_as_many_are(dtype):
    X = np.random.default_rng(0).integers(3, size=(60, 2)).astype(dtype) * 5
    for categorical in None, [1]:
        model = RandomForestRegressor(3, categorical_features=categorical).fit(X, X @ [1, 2])
        assert_array_equal(model.predict(X[:4]), model.predict(X)[:4])
        with pytest.raises(ValueError, match="X has 1 features"):
            model.predict(X[:4, :1])
