"""Text that spells numbers or times, through `fit` and `predict`."""

import datetime as dt
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from dask import delayed
from numpy.testing import assert_array_equal

from daskforest import RandomForestClassifier, RandomForestRegressor
from daskforest.tables import categories

NAN = np.nan
FRACTIONS = [f"{value:.3f}" for value in np.random.default_rng(0).uniform(0, 100, 400)]
DAYS = pd.date_range("2021-11-20", periods=60)


def fit(X, y=None):
    y = np.arange(len(X)) if y is None else y
    return RandomForestRegressor(2, random_state=0).fit(X, y)


def column(values, dtype=None):
    return pd.DataFrame({"x": pd.Series(values, dtype=dtype)})


def read(values, later=None):
    """The kind that a fit gives to the column, and its numbers or those of later values."""
    schema = fit(column(values)).fitted_.schema
    encoded = schema.encode(column(values if later is None else later))
    return schema.kinds.get(0, "number"), encoded[:, 0]


def partitioned(*parts):
    frames = [column(part) for part in parts]
    return dd.from_delayed(list(map(delayed, frames)), frames[0][:0], verify_meta=False)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["130", "165", "?", "98"], [130, 165, NAN, 98]),
        (["29.85", " ", "108.15"], [29.85, NAN, 108.15]),
        ([" 1.5", "+2 ", "−3e2", "N/A", "#DIV/0!", "-inf"], [1.5, 2, -300, NAN, NAN, -np.inf]),
        ([130, "?", 98.5, None], [130, NAN, 98.5, NAN]),
        (["TRUE", "false", "null"], [1, 0, NAN]),
        (["1.0", "2.0"], [1, 2]),
    ],
)
def test_numbers_among_missing_markers(values, expected):
    kind, numbers = read(values)
    assert kind == "number"
    assert_array_equal(numbers, expected)
    assert_array_equal(read(values, ["131", "--"])[1], [131, NAN])


@pytest.mark.parametrize(
    "spell",
    [
        "{:,.2f}".format,
        "${:,.2f}".format,
        "{:.2f}%".format,
        lambda value: f"{value:.2f}".replace(".", ","),
        lambda value: f"{value:,.2f} €".translate(str.maketrans(",.", ".,")),
    ],
)
def test_numbers_with_marks_and_units(spell):
    numbers = np.arange(50) * 100.25
    assert_array_equal(read(list(map(spell, numbers)))[1], numbers)


@pytest.mark.parametrize(
    ("values", "stray"),
    [
        (FRACTIONS, "about 12"),
        (FRACTIONS, "<0.5"),
        (list(map(str, range(500))), "about 12"),
        (list(DAYS.strftime("%Y-%m-%d")), "2021-02-30"),
        (list(DAYS.strftime("%Y-%m-%d")), "today"),
    ],
)
def test_a_stray_among_many_quantities_is_named(values, stray):
    with pytest.raises(ValueError, match=f"Column 'x'.*'{stray}'"):
        fit(column([*values, stray]))
    with pytest.raises(ValueError, match=f"Column 'x'.*'{stray}'"):
        fit(column([*values, "?"])).predict(column([stray]))


@pytest.mark.parametrize(
    "values",
    [
        [str(n * 137) for n in range(150)] + [f"PC {17500 + n}" for n in range(40)],
        ["3.1", "3.10", "3.2", "3.9"],
        ["3.1", "3.10", "?"],
        ["007", "7", "?"],
        ["1", "2", "3", "4+"],
        ["1,2", "1,3", "2"],
        [str(10001 + n) for n in range(100)] + ["SW1A"],
        [str(2**60 + n) for n in range(3)] + ["?"],
        ["NA", "EU", "none"],
        [f"{n // 4:02}.{n % 4 + 1}" for n in range(80)] + ["A", "B"],
    ],
)
def test_codes_and_labels_stay_apart(values):
    kind, codes = read(values * 2, values)
    assert kind == "category"
    assert sorted(codes) == list(range(len(values)))


@pytest.mark.parametrize(
    "spelling",
    ["%Y-%m-%d", "%Y/%m/%d", "%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y", "%m/%d/%Y %H:%M", "%d %b %Y"],
)
def test_dates_as_text_are_times(spelling):
    text = list(DAYS.strftime(spelling))
    kind, times = read([*text, "?"])
    assert kind == "datetime"
    assert_array_equal(times, [*read(DAYS)[1], NAN])
    assert read(text, [text[12]])[1] == times[12]  # alone, 2 December could be 12 February


@pytest.mark.parametrize(
    "values", [["01/02/2022", "03/04/2022"], [f"{n},500" for n in range(1, 50)]]
)
def test_two_readings_are_refused(values):
    with pytest.raises(ValueError, match="'x' can be read in two ways"):
        fit(column(values))


@pytest.mark.parametrize("values", [DAYS.date, [dt.time(n // 3, n) for n in range(60)]])
def test_python_times_in_a_dask_frame(values):
    frame, y = column(values), np.arange(60)
    lazy, local = fit(dd.from_pandas(frame, 3), y), fit(frame, y)
    assert lazy.fitted_.schema == local.fitted_.schema
    assert lazy.forest_.trees == local.forest_.trees


def test_more_fractions_than_a_category_may_have(monkeypatch):
    monkeypatch.setattr(categories, "MAX_CATEGORIES", 150)
    monkeypatch.setattr(categories, "SAMPLED_VALUES", 50)
    text, y = column(FRACTIONS), np.arange(400)
    for X in (text, dd.from_pandas(text, 4)):
        assert fit(X, y).forest_.trees == fit(text.astype(float), y).forest_.trees
    with pytest.raises(ValueError, match=r"Column 'x'.*'about 12'"):
        fit(column([*FRACTIONS, "about 12"]))


@pytest.mark.parametrize(
    ("parts", "clean"),
    [
        ([[1, 2, 3], ["4", "5", "6"]], [1, 2, 3, 4, 5, 6]),
        ([["?", "?"], [1.5, 2.5], ["4", "?"]], [NAN, NAN, 1.5, 2.5, 4, NAN]),
        ([[1, 2, 2], ["a", "2", "b"], [3.0, NAN]], ["1", "2", "2", "a", "2", "b", "3", None]),
        ([[NAN, NAN], ["10001", "10002"]], [None, None, "10001", "10002"]),
        ([DAYS[:30], DAYS[30:].strftime("%Y-%m-%d")], DAYS),
    ],
)
def test_partitions_of_different_types_give_the_clean_forest(parts, clean):
    y = np.arange(len(clean))
    for X in (partitioned(*parts), partitioned(*parts).map_partitions(lambda part: part)):
        model, expected = fit(X, y), fit(column(clean), y)
        assert model.fitted_.schema == expected.fitted_.schema
        assert model.forest_.trees == expected.forest_.trees
        assert_array_equal(model.predict(X).compute(), expected.predict(column(clean)))


def test_a_stray_in_a_partition_of_its_own_is_named():
    X = partitioned(list(map(float, FRACTIONS)), ["about 12"])
    with pytest.raises(ValueError, match=r"Column 'x'.*'about 12'"):
        fit(X, np.arange(401))


def test_an_ordered_categorical_is_split_in_its_order():
    scale = ["low", "mid", "high", "top"]
    values = ["low", "mid", "top"] * 40
    frame = column(values, pd.CategoricalDtype(scale, ordered=True))
    pieces = [pd.Categorical(values[:2], scale[:2], True), frame.x[2:].array]
    y = frame.x.cat.codes.to_numpy() % 3  # best split as {low, top} and {mid}, if that were allowed
    expected = fit(column(frame.x.cat.codes), y)
    enum = pl.DataFrame({"x": pl.Series(values, dtype=pl.Enum(scale))})
    for X in (frame, enum, dd.from_pandas(frame, 3), partitioned(*pieces)):
        model = fit(X, y)
        assert model.forest_.trees == expected.forest_.trees
        assert_array_equal(model.predict(column(scale)), expected.predict(column(range(4))))


def test_partitions_that_disagree_on_an_order_are_refused():
    up, down = (pd.Categorical(["a", "b"], order, True) for order in (["a", "b"], ["b", "a"]))
    with pytest.raises(ValueError, match=r"'x'.*disagree on the order"):
        fit(partitioned(up, down), np.arange(4))


def test_mostly_unseen_categories_are_warned_of(client):
    model = fit(column(["ash", "elm", None] * 5))
    unseen = column(["Ash", "Elm", "elm"])
    with pytest.warns(UserWarning, match="column 'x', most rows"):
        assert_array_equal(model.predict(unseen), model.predict(column([None, None, "elm"])))
    with pytest.warns(UserWarning, match="column 'x', most rows"):
        model.predict(dd.from_pandas(unseen, 1)).compute()
        client.run_on_scheduler(int)  # the warning travels by way of the scheduler
    with warnings.catch_warnings(action="error"):
        model.predict(column(["yew", "elm", None, None, None]))


def test_lookalikes_are_warned_of():
    with pytest.warns(UserWarning, match=r"y has both 'ckd' and 'ckd\\t'"):
        RandomForestClassifier(2).fit(np.eye(3), ["ckd", "ckd\t", "notckd"])
    with pytest.warns(UserWarning, match="'x' has both 'ELY' and 'Ely'"):
        fit(column(["Ely", "ELY", "York"]))
