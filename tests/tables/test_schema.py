import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from daskforest.tables import categories
from daskforest.tables.containers import as_table
from daskforest.tables.survey import learn_schema, merge_surveys, survey_columns

NAN = np.nan


def learn(*blocks):
    blocks = [as_table(block) for block in blocks]

    def survey(counted=()):
        return merge_surveys(*(survey_columns(block, counted) for block in blocks))

    return learn_schema(blocks[0], survey(), survey)


def encode(schema, X):
    return schema.encode(schema.match(X))


def column(values, dtype=None):
    return pd.DataFrame({"x": pd.Series(values, dtype=dtype)})


ARROW = pa.table(
    {
        "text": ["oak", None, "ash"],
        "category": pa.array(["b", "a", None]).dictionary_encode(),
        "flag": [True, None, False],
        "count": [None, 2, 3],
        "real": [0.1, np.inf, None],
        "when": [dt.datetime(1970, 1, 1, 0, 0, 1), None, dt.datetime(1969, 12, 31, 23, 59, 59)],
        "day": [dt.date(1970, 1, 2), None, dt.date(1970, 1, 1)],
        "lasted": [dt.timedelta(seconds=2), dt.timedelta(0), None],
        "hour": [dt.time(0, 1), None, dt.time(0, 0)],
        "price": [Decimal("1.10"), None, Decimal("0.07")],
    }
)
EXPECTED = [
    [1, 1, 1, NAN, 0.1, 1e6, 864e8, 2e6, 6e7, 1.1],
    [NAN, 0, NAN, 2, np.inf, NAN, NAN, 0, NAN, NAN],
    [0, NAN, 0, 3, NAN, -1e6, 0, NAN, 0, 0.07],
]
FORMS = {
    "arrow": ARROW,
    "arrow in chunks": pa.concat_tables([ARROW[:1], ARROW[1:]]),
    "record batch": ARROW.to_batches()[0],
    "pandas": ARROW.to_pandas(),
    "pandas nullable": ARROW.to_pandas().convert_dtypes(),
    "pandas on arrow": ARROW.to_pandas(types_mapper=pd.ArrowDtype),
    "pandas objects": ARROW.to_pandas().astype(object),
    "polars": pl.from_arrow(ARROW),
    "polars lazy": pl.from_arrow(ARROW).lazy(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_library_gives_the_same_numbers(form):
    assert learn(FORMS[form]) == learn(ARROW)
    assert_array_equal(encode(learn(ARROW), FORMS[form]), EXPECTED)


@pytest.mark.parametrize("rows", [slice(0, 0), slice(0, 1), slice(1, 2), slice(2, 3)])
def test_a_row_is_encoded_alike_alone_when_its_types_are_inferred_afresh(rows):
    alone = pd.DataFrame(ARROW[rows].to_pydict())
    assert_array_equal(encode(learn(ARROW), alone), np.array(EXPECTED)[rows])


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([1, 2**24], "int64", np.float32),
        ([1, 2**24 + 1], "int64", np.float64),
        ([0.5, NAN], "float64", np.float32),
        ([0.5] * 100 + [0.1], "float64", np.float64),
        ([1e300, 1], "float64", np.float64),
    ],
)
def test_float32_is_used_only_where_it_loses_nothing(values, dtype, expected):
    frame = column(values, dtype).assign(text="a")
    matrix = encode(learn(frame), frame)
    assert matrix.dtype == expected
    assert_array_equal(matrix[:, 0], values)


def test_float_matrices_are_not_copied():
    for X in (np.ones((3, 2)), np.ones((3, 2), np.float32, order="F"), sp.eye_array(3).tocsc()):
        assert encode(learn(X), X) is X


def test_repeated_sparse_entries_are_summed_without_touching_the_input():
    X = sp.csr_matrix(([1.0, 2.0, 4.0], [1, 0, 1], [0, 3]), (1, 2))
    assert_array_equal(encode(learn(X), X).data, [2, 5])
    assert_array_equal(X.data, [1, 2, 4])


def test_a_frame_of_sparse_columns_stays_sparse():
    frame = pd.DataFrame(np.eye(3)).astype(pd.SparseDtype(float, 0))
    assert_array_equal(encode(learn(frame), frame).toarray(), np.eye(3))


def test_masked_values_are_missing():
    X = np.ma.array([[1, 2]], mask=[[False, True]])
    assert_array_equal(encode(learn(X), X), [[1, NAN]])


def test_one_instant_is_one_number_in_any_unit_zone_or_as_text():
    times = pd.Series(pd.to_datetime(["2024-03-01 12:00:01", None]))
    schema, expected = learn(column(times)), [[1709294401e6], [NAN]]
    forms = [times.dt.as_unit(unit) for unit in ("s", "ms", "us", "ns")]
    forms += [times.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"), times.astype("string")]
    for form in forms:
        assert_array_equal(encode(schema, column(form)), expected)


def test_a_vocabulary_holds_the_values_seen_in_any_block():
    unused = pd.CategoricalDtype(["yew", "oak", "elm"])
    schema = learn(
        column(["elm", "ash"], "category"), column(["elm", "oak"], unused), column([NAN])
    )
    assert schema.categories[0].to_pylist() == ["ash", "elm", "oak"]


def test_categories_of_numbers_keep_their_order_and_match_in_any_type():
    schema = learn(column([10, 2, 2**60 + 1, 2**60], "category"))
    assert_array_equal(encode(schema, column([2**60 + 1, 2**60])).ravel(), [3, 2])
    for later in (column([2.0, 10.0, NAN, 3.0]), column(["2", "10", None, "3"])):
        assert_array_equal(encode(schema, later).ravel(), [0, 1, NAN, NAN])


@pytest.mark.parametrize(
    "values",
    [
        pd.cut(pd.Series([1, 9, 1]), 2),
        pd.Series([1, "a", 1], dtype=object),
        pd.Series([False, True, False], dtype="category"),
        pd.Series([b"a", b"b", b"a"]),
    ],
)
def test_unusual_categories(values):
    assert_array_equal(encode(learn(column(values)), column(values)).ravel(), [0, 1, 0])


def test_text_that_spells_fractions_is_numeric_but_codes_are_not():
    frame = pd.DataFrame({"price": ["1.5", "10", None], "postcode": ["02139", "10001", None]})
    assert_array_equal(encode(learn(frame), frame), [[1.5, 0], [10, 1], [NAN, NAN]])


def test_booleans_match_the_text_that_dask_makes_of_them():
    flags, text = column([True, None, False]), column(["True", None, "False"])
    for fitted, later in [(flags, text), (text, flags)]:
        assert_array_equal(encode(learn(fitted), later).ravel(), [1, NAN, 0])


def test_lists_and_arrays_of_mixed_rows():
    rows = [[30, "b"], [4, "a"]]
    for X in (rows, np.array(rows), np.array(rows, object)):
        assert_array_equal(encode(learn(X), X), [[30, 1], [4, 0]])


def test_identifiers_are_missing_and_repeated_values_are_kept():
    frame = column([f"id{n}" for n in range(100)] + ["guest"] * 2)
    with pytest.warns(UserWarning, match="'x' has mostly values that occur once"):
        schema = learn(frame)
    assert_array_equal(encode(schema, frame).ravel(), [NAN] * 100 + [0, 0])


def test_a_column_with_no_values_has_no_type():
    nothing = column([None, None], "string")
    assert np.isnan(encode(learn(nothing), column(["ash", "elm"]))).all()
    assert np.isnan(encode(learn(nothing), column([1.5]))).all()
    assert_array_equal(encode(learn(nothing, column([2])), column([3])), [[3]])


def test_a_column_past_the_limit_on_categories_is_left_unused(monkeypatch):
    monkeypatch.setattr(categories, "MAX_CATEGORIES", 3)
    for blocks in (["abcd"], ["ab", "cd"]):
        with pytest.warns(UserWarning, match="'x' has more than"):
            schema = learn(*(column(list(block)) for block in blocks))
        assert np.isnan(encode(schema, column(list("abcd")))).all()


@pytest.mark.parametrize(
    ("fitted", "later"),
    [
        ([1.0, 2.0], ["1", "many"]),
        (["ash", "elm"], [0, 1]),
        (pd.to_datetime(["2024-01-01"]), [1.7e9]),
        (pd.to_datetime(["2024-01-01"]), ["01/02/2024"]),
        ([1.0], pd.to_datetime(["2024-01-01"])),
    ],
)
def test_a_column_that_changes_type_is_named(fitted, later):
    with pytest.raises(ValueError, match="Column 'x'"):
        encode(learn(column(fitted)), column(later))


@pytest.mark.parametrize("values", [[[1], [2]], [{"a": 1}, 2.0], [1j, 2j]])
def test_a_column_of_other_things_is_named(values):
    with pytest.raises(TypeError, match="Column 'x' holds"):
        learn(column(values))


def test_ambiguous_column_names_are_refused():
    with pytest.raises(ValueError, match="more than one column named 'a'"):
        learn(pd.DataFrame([[1, 2]], columns=["a", "a"]))
    with pytest.raises(ValueError, match="more than one column named 'x'"):
        learn(column([1])).match(pd.DataFrame([[1, 2]], columns=["x", "x"]))
    with pytest.raises(TypeError, match="all text"):
        learn(pd.DataFrame([[1, 2]], columns=["a", 0]))
