import copy
import io
import json
import pickle
import struct
import tracemalloc
import zlib

import fsspec
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import daskforest
from daskforest import RandomForestClassifier, RandomForestRegressor
from daskforest.estimators.packing import pack_model
from daskforest.storage.container import ModelFileError, write_container

thorough = settings(max_examples=300, deadline=None, derandomize=True, database=None)
pytestmark = pytest.mark.filterwarnings("ignore")

ODD_NUMBERS = [-(2**31), -2, -1, 0, 1, 2, 3, 5, 127, 255, 2**31 - 1, 2**62]
ODD_VALUES = [*ODD_NUMBERS, 10**30, 0.5, 1e300, None, True, "", "x", [], [[]], ["x"], {}, {"9": 1}]


@pytest.fixture(scope="module", params=["classes", "quantiles"])
def packed(request, table):
    X, y = table
    options = {"n_estimators": 2, "max_depth": 3, "oob_score": True, "random_state": 0}
    if request.param == "classes":
        model = RandomForestClassifier(**options).fit(X, y // 10, groups=np.arange(len(y)) // 2)
    else:
        model = RandomForestRegressor(**options, quantiles=True).fit(X, y, np.abs(y))
    description, sections = pack_model(model)
    return description, list(sections)


def written(description, sections):
    write_container(file := io.BytesIO(), description, sections)
    return file.getvalue()


def load(data):
    fsspec.filesystem("memory").pipe("/damaged", bytes(data))
    return daskforest.load("memory://damaged")


def signed(body):
    return bytes(body) + struct.pack("<I", zlib.crc32(body))


def refused_or_sound(data, X):
    """Whatever loads must be safe to walk, and load must not allocate much either way."""
    tracemalloc.start()
    try:
        model = load(data)
    except ModelFileError:
        return
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 20_000_000
    if model.fitted_.schema.names not in (tuple(X.columns), None):
        return
    try:
        leaves = model.apply(X)
    except ValueError as error:  # the columns are now of other kinds
        assert "Column" in str(error)
        return
    for tree, reached in zip(model.forest_.trees, leaves.T, strict=True):
        assert not tree.is_split[reached].any()
    assert len(model.predict(X)) == len(X)
    assert model.feature_importances_.shape == (X.shape[1],)
    if model.leaf_samples_ and model.quantiles:
        assert np.isfinite(model.predict_quantiles(X, [0.5])).all()


@thorough
@given(data=st.data())
def test_any_cut_or_changed_byte_is_refused(packed, data):
    good = written(*packed)
    at = data.draw(st.integers(0, len(good) - 1))
    changed = bytes([good[at] ^ data.draw(st.integers(1, 255))])
    for bad in (good[:at], good[:at] + changed + good[at + 1 :], good + changed):
        with pytest.raises(ModelFileError):
            load(bad)


@thorough
@given(data=st.data())
def test_changed_bytes_under_a_right_checksum(packed, table, data):
    body = bytearray(written(*packed)[:-4])
    body[data.draw(st.integers(0, len(body) - 1))] = data.draw(st.integers(0, 255))
    refused_or_sound(signed(body), table[0])


@thorough
@given(data=st.data())
def test_wrong_arrays_in_a_well_formed_file(packed, table, data):
    description, sections = copy.deepcopy(packed)
    section = data.draw(st.sampled_from([section for section in sections if section]))
    name = data.draw(st.sampled_from(sorted(section)))
    array, change = section[name], data.draw(st.sampled_from(["item"] * 4 + ["type", "size"]))
    if change == "item" and array.size:
        value = data.draw(st.sampled_from([*ODD_NUMBERS, np.nan, np.inf]))
        array = array.astype(np.result_type(array, np.min_scalar_type(value)))
        array.flat[data.draw(st.integers(0, array.size - 1))] = value
    elif change == "type":
        array = array.astype(data.draw(st.sampled_from(["?", "i1", "u1", "u8", "f2", "f8", "U3"])))
    else:
        array = data.draw(st.sampled_from([array[:-1], array[:0], array.repeat(2, 0)]))
    section[name] = array
    refused_or_sound(written(description, sections), table[0])


def places(value):
    """Every container in a JSON value, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@settings(thorough, max_examples=600)
@given(data=st.data())
def test_wrong_header_in_a_well_formed_file(packed, table, data):
    good = written(*packed)
    stored, size = struct.unpack_from("<QQ", good, 12)
    header = json.loads(pa.decompress(good[28 : 28 + stored], size, "zstd", asbytes=True))
    part = header[data.draw(st.sampled_from(["model", "model", "sections"]))]
    choices = list(places(part))
    container, key = choices[data.draw(st.integers(0, len(choices) - 1))]
    container[key] = data.draw(st.sampled_from(ODD_VALUES))

    text = json.dumps(header).encode()
    frame = pa.compress(text, "zstd", asbytes=True)
    body = good[:12] + struct.pack("<QQ", len(frame), len(text)) + frame + good[28 + stored : -4]
    refused_or_sound(signed(body), table[0])


@pytest.mark.parametrize(
    ("name", "at", "value", "fault"),
    [
        ("feature", 0, 5, "unknown feature"),
        ("feature", 0, -2, "unknown feature"),
        ("feature", -1, 0, "do not form a tree"),
        ("threshold", 0, np.nan, "threshold"),
        ("value_column", 0, 100, "no output"),
        ("value_count", -1, 0, "counts"),
        ("leaf_weight", 0, 0, "weight"),
        ("category_position", 0, 5, "category out of range"),
        ("category_count", 0, 4, "orders categories"),
        ("ordered_features", 0, 0, "orders categories"),
    ],
)
def test_each_wrong_index_is_named(packed, name, at, value, fault):
    description, sections = copy.deepcopy(packed)
    tree = sections[-1]
    tree |= {"ordered_features": [4], "category_count": [5], "category_position": [0, 1, 2, 3, 4]}
    tree |= {key: np.array(array) for key, array in tree.items()}
    load(written(description, sections))
    tree[name][at] = value
    with pytest.raises(ModelFileError, match=fault):
        load(written(description, sections))


def test_node_that_is_its_own_child_is_refused(packed):
    description, sections = copy.deepcopy(packed)
    feature = sections[-1]["feature"]
    feature[[0, -1]] = feature[[-1, 0]]
    with pytest.raises(ModelFileError, match="do not form a tree"):
        load(written(description, sections))


def test_other_files_are_named_for_what_they_are(packed):
    good = written(*packed)
    for data, message in [
        (b"", "not a daskforest model"),
        (pickle.dumps([1]), "not a daskforest model"),
        (good[:-9], "damaged or cut short"),
        (good[:8] + b"\77" + good[9:], "version 63.*Upgrade"),
        (signed(good[:20] + struct.pack("<Q", 2**40) + good[28:-4]), "claims more data"),
    ]:
        with pytest.raises(ModelFileError, match=message):
            load(data)
